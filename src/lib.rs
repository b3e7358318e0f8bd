//! Post-training quantization for MLIR models: StableHLO, MHLO and the TensorFlow dialect.
//!
//! ```
//! use quantize::ndarray::array;
//! use quantize::{Module, Quantizer};
//!
//! let module = Module::parse(
//!     "func.func @main(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
//!        %w = stablehlo.constant dense<[[1.0, -0.3], [0.7, 0.9]]> : tensor<2x2xf32>
//!        %y = stablehlo.dot %x, %w : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
//!        return %y : tensor<1x2xf32>
//!      }",
//! )?;
//! let samples = [array![[0.5f32, -1.0]], array![[2.0, 0.25]]];
//! let (quantized, report) = Quantizer::new().emit("qdq")?.quantize(module, samples)?;
//! assert!(report.sqnr_db() > Some(35.0));
//! quantized.write(std::io::stdout())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

mod api;
mod calibrate;
mod cli;
mod data;
mod encode;
mod execute;
#[cfg(fuzzing)]
pub mod fuzzing;
mod import;
mod job;
mod model;
mod options;
mod pipeline;
mod refine;
mod report;
mod rewrite;
mod search;
mod solve;
mod targets;
#[cfg(test)]
mod tests;
mod transform;

use quantize_base::{budget, choice, error, limits, progress, wording};
use {quantize_engine as engine, quantize_ir as ir, quantize_syntax as syntax};

pub use api::{Element, Module, Quantizer, Report, Sample};
#[doc(hidden)]
pub use cli::{Allocator, hosted, main};
pub use error::{Error, Result};
pub use limits::Cancel;
pub use ndarray;
