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
//!
//! Each command of the command line is a function here, and each flag a field of [`Options`].
//!
//! ```
//! use quantize::{Effort, Options};
//!
//! let mut options = Options::default();
//! options.calib = vec!["calibration/digits/calib.npy".into()];
//! options.effort = Some(Effort::Quick);
//! options.form.target = Some("litert".into());
//! let delivery = quantize::quantize("examples/digits/model.mlir", &options)?.result;
//! let mut tflite = Vec::new();
//! delivery.module.write(&mut tflite)?;
//! assert_eq!(&tflite[4..8], b"TFL3");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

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

use quantize_base::{budget, choice, error, flag, limits, progress, wording};
use {quantize_emitter as emitter, quantize_engine as engine, quantize_ir as ir, quantize_syntax as syntax};

#[doc(hidden)]
pub use cli::{main, run_program};
pub use error::{Error, Result};
#[doc(hidden)]
pub use execute::{host, release_freed_memory};
pub use flag::Notation;
pub use ir::CastDialect;
pub use job::{
    Delivery, EffectiveWeight, EffectiveWeights, Finished, Listing, Messages, ModelSource, Module, Quantizer, Report,
    Results, Signature, Speeds, Statistics, WantedText, bench, calibrate, compare, convert, inspect, merge, quantize,
    run, signatures, wanted_text,
};
#[doc(hidden)]
pub use job::{files::remove_drafts, memory::Allocator, run_task};
pub use limits::Cancel;
pub use model::state::Link;
pub use ndarray;
pub use options::spec::{Effort, Granularity, Preset, Refinement, Rotate, Scales};
pub use options::{
    Binding, Caller, CarriedState, Cluster, Device, Element, Evaluation, Form, ImagePreprocess, ImageSize, InputFile,
    IoType, Machine, ModelOptions, Options, OutputForm, Precision, Reading, Sample, Samples, Shard, TextLayout, Verify,
};
pub use progress::{Progress, WholeJob};
pub use solve::Method;
pub use targets::python::set_python;
