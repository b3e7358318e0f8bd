//! Post-training quantization for MLIR models.

mod error;
mod ir;
mod syntax;

pub use error::{Error, Result};
