//! Post-training quantization for MLIR models.

mod dataset;
mod engine;
mod error;
mod ir;
mod syntax;

pub use error::{Error, Result};
