//! Post-training quantization for MLIR models.

mod error;
mod ir;

pub use error::{Error, Result};
