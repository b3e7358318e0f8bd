//! Post-training quantization for MLIR models.

mod calibrate;
mod cli;
mod dataset;
mod encode;
mod engine;
mod error;
mod fold;
mod import;
mod ir;
mod lower;
mod pipeline;
mod progress;
mod refine;
mod report;
mod rewrite;
mod search;
mod solve;
mod spec;
mod stages;
mod syntax;
mod tensorflow;
mod tf_quantizer;
mod units;
mod wording;

#[doc(hidden)]
pub use cli::main;
pub use error::{Error, Result};
