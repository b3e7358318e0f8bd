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
mod bench;
mod bit_planes;
mod budget;
mod calibrate;
mod choice;
mod cli;
mod dataset;
mod driver;
mod encode;
mod engine;
mod equalize;
mod error;
mod fold;
#[cfg(fuzzing)]
pub mod fuzzing;
mod import;
mod ir;
mod layers;
mod limits;
mod litert;
mod lower;
mod passes;
mod patterns;
mod pipeline;
mod progress;
mod python;
mod recipe;
mod refine;
mod report;
mod rewrite;
mod rotate;
mod runner;
mod search;
mod solve;
mod spec;
mod stages;
mod state;
mod storage;
mod syntax;
mod tensorflow;
mod tf_quantizer;
mod units;
mod verify;
mod wording;

pub use api::{Element, Module, Quantizer, Report, Sample};
#[doc(hidden)]
pub use cli::{Allocator, hosted, main};
pub use error::{Error, Result};
pub use limits::Cancel;
pub use ndarray;
