//! Whole jobs, from a model and its options to a result in memory and the files that were asked for.
//!
//! These are the library's API, and the command line and Python call nothing else. A job prints nothing, and keeps no
//! state between calls.

mod bench;
mod compare;
mod context;
mod convert;
mod default_scales;
mod delivery;
mod effective_weights;
mod entry_samples;
mod extra_text;
pub mod files;
mod inspect;
mod load;
mod machines;
pub mod memory;
mod messages;
mod module;
mod onnx_input;
mod plan;
mod quantize;
mod quantizer;
mod report;
mod run;
mod samples;
mod saving;
mod statistics;
mod steps;
mod tf_compatible;
mod worker;

pub use bench::{Speeds, bench};
pub use compare::compare;
pub use context::within_limits;
pub use convert::convert;
pub use delivery::Delivery;
pub use effective_weights::{EffectiveWeight, EffectiveWeights};
pub use extra_text::{WantedText, wanted_text};
pub use inspect::{Listing, Signature, inspect, signatures};
pub use messages::{Finished, Messages};
pub use module::{ModelSource, Module};
pub use quantize::quantize;
pub use quantizer::Quantizer;
pub use report::Report;
pub use run::{Results, run, run_keeping};
pub use statistics::{Statistics, calibrate, merge};
pub use worker::run_task;
