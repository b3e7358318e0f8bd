//! What a job is asked to do. The command line, Python and Rust each fill the same [`Options`].
//!
//! A field's name is its Python keyword, and with dashes its flag. Its comment is the flag's help. Scripts rely on
//! the names: add to them, and rename none.

mod check;
mod form;
mod input_file;
mod places;
mod reading;
mod samples;
pub mod spec;
mod store;
pub mod values;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use serde::{Deserialize, Serialize};

pub use check::{given_in, values_in};
pub use form::{Form, IoType, OutputForm, Verify};
pub use input_file::{InputFile, StoredArray};
pub use places::{Cluster, Device};
pub use reading::{Binding, ImagePreprocess, ImageSize, Reading, Shard, TextLayout};
pub use samples::{Element, Sample, Samples, for_numpy};

use crate::flag::Notation;
use crate::limits::Cancel;
use crate::model::state::Link;
use crate::progress::Progress;
use crate::solve::Method;
use spec::{Effort, Granularity, Preset, Refinement, Rotate, Scales};
use values::{choice, one_or_many};

/// All that a job can be asked. The default is what the command line does without flags, but that no file is written.
///
/// A job warns of each option that it has no use for. With serde, the fields of all groups stand side by side.
#[derive(Args, Clone, Default, Deserialize, Serialize)]
#[serde(default)]
#[allow(missing_docs, reason = "a comment on a group would become the command's help")]
pub struct Options {
    /// Calibration samples: a folder or a file; with NAME=, those of one entry point
    #[arg(long, value_name = "[NAME=]PATH")]
    #[serde(deserialize_with = "one_or_many")]
    pub calib: Vec<Samples>,
    /// For a language model with state: other text to fit on, in equal parts with that of --calib
    #[arg(long, value_name = "PATH")]
    pub extra_calib: Option<InputFile>,
    /// Statistics from `quantize calibrate` or from TensorFlow, in place of samples
    #[arg(long, value_name = "FILE")]
    pub stats: Option<InputFile>,
    /// Where the result goes; .mlirbc is bytecode, .onnx is for ONNX Runtime, .tflite for LiteRT, - is stdout [default: MODEL's stem plus .quant.mlir, .quant.onnx for an ONNX model, or .quant.mlirbc under --max-size]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    pub precision: Precision,
    /// How hard to work for accuracy [default: standard, or quick without samples]
    #[arg(long, value_name = "LEVEL", help_heading = "Precision", value_parser = choice::<Effort>())]
    pub effort: Option<Effort>,
    /// Leave out steps of the higher efforts
    #[arg(long, value_name = "STEP", value_delimiter = ',', help_heading = "Precision", value_parser = choice::<Refinement>())]
    #[serde(deserialize_with = "one_or_many")]
    pub without: Vec<Refinement>,
    /// Spread outliers over all channels with orthogonal transforms [default: off]
    #[arg(long, value_name = "WHERE", help_heading = "Precision", value_parser = choice::<Rotate>())]
    pub rotate: Option<Rotate>,
    /// Also quantize what lies between units and has an integer kernel
    #[arg(long, help_heading = "Precision")]
    pub full_integer: bool,
    /// Carry the state, such as a KV cache, as int8
    #[arg(long, help_heading = "Precision")]
    pub quantize_state: bool,
    /// Only add stats ops or casts to the module as it is written, with TensorFlow's placement and types
    #[arg(long, help_heading = "Precision")]
    pub tf_compatible: bool,
    /// Save the resolved setting of every unit
    #[arg(long, value_name = "FILE", help_heading = "Precision")]
    pub write_spec: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    pub form: OutputForm,
    /// Time each spelling of each unit shape with the target's compiler, and keep the fastest
    #[arg(long, help_heading = "Output form")]
    pub tune: bool,
    /// Run the written file in its runtime; exit with status 3 if that disagrees with our figures [default: QUANTIZE_VERIFY, or auto]
    #[arg(long, value_name = "WHEN", help_heading = "Accuracy", value_parser = choice::<Verify>())]
    pub verify: Option<Verify>,
    #[command(flatten)]
    #[serde(flatten)]
    pub evaluation: Evaluation,
    /// Raise units from the preset until the output keeps this SQNR
    #[arg(long, value_name = "DB", value_parser = values::number, allow_negative_numbers = true, help_heading = "Mixed precision")]
    pub target_sqnr: Option<f64>,
    /// Raise units until top-1 drops, or perplexity rises, by at most this much; needs labels
    #[arg(long, value_name = "POINTS", value_parser = values::number, help_heading = "Mixed precision")]
    pub max_drop: Option<f64>,
    /// The most accurate mix of widths within this average per weight, scales included
    #[arg(long, value_name = "BITS", value_parser = values::number, help_heading = "Mixed precision")]
    pub max_bits: Option<f64>,
    /// The most accurate mix of widths whose weights take at most this on disk, such as 90MB or 1.2GB
    #[arg(long, value_name = "BYTES", value_parser = values::size, help_heading = "Mixed precision")]
    #[serde(deserialize_with = "values::size_or_number")]
    pub max_size: Option<u64>,
    #[command(flatten)]
    #[serde(flatten)]
    pub model: ModelOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub carried: CarriedState,
    #[command(flatten, next_help_heading = "Samples")]
    #[serde(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    #[serde(flatten)]
    pub machine: Machine,

    /// For `calibrate`: the share of the samples to run.
    #[arg(skip)]
    pub shard: Option<Shard>,
    /// For `run`: the samples.
    #[arg(skip)]
    pub inputs: Option<Samples>,
    /// For `run`: how many runs of the first sample to time.
    #[arg(skip)]
    pub bench: Option<NonZeroUsize>,
    /// What no flag stands for.
    #[arg(skip)]
    #[serde(skip)]
    pub caller: Caller,
}

/// The settings of the units.
#[derive(Args, Clone, Default, Deserialize, Serialize)]
#[command(next_help_heading = "Precision")]
#[serde(default)]
pub struct Precision {
    /// Bits of weights and activations, or a format of small floats; wN alone, mxfp4 and nvfp4 are weight-only [default: w8a8]
    #[arg(long, value_name = "NAME", ignore_case = true, value_parser = values::preset())]
    #[serde(deserialize_with = "values::by_name")]
    pub preset: Option<Preset>,
    /// Which weights share a scale [default: channel, or group below 8 bits without static activations]
    #[arg(long, value_name = "KIND", value_parser = choice::<Granularity>())]
    pub weight_granularity: Option<Granularity>,
    /// Weights per scale, in groups [default: 32]
    #[arg(long, value_name = "N")]
    pub group_size: Option<NonZeroUsize>,
    /// Settings per unit: TOML, JSON, or one of TensorFlow's spec files
    #[arg(long, value_name = "FILE")]
    pub spec: Option<InputFile>,
    /// How ranges are chosen [default: auto]
    #[arg(long, value_name = "NAME", value_parser = choice::<Method>())]
    pub method: Option<Method>,
    /// The scales of activations [default: static; dynamic with a KV cache, or with attention in a .onnx or .tflite file]
    #[arg(long, value_name = "KIND", value_parser = choice::<Scales>())]
    pub activations: Option<Scales>,
}

/// How the result is measured.
#[derive(Args, Clone, Default, Deserialize, Serialize)]
#[command(next_help_heading = "Accuracy")]
#[serde(default)]
pub struct Evaluation {
    /// Samples to measure accuracy on: a folder or a file; with NAME=, those of one entry point
    #[arg(long, value_name = "[NAME=]PATH")]
    #[serde(deserialize_with = "one_or_many")]
    pub eval: Vec<Samples>,
    /// The class, or the next tokens, of each of those samples
    #[arg(long, value_name = "FILE")]
    pub labels: Option<InputFile>,
    /// Ignore the labels that the samples hold
    #[arg(long)]
    pub no_labels: bool,
    /// Write a report: .html, .json or .md; may be repeated
    #[arg(long, value_name = "FILE")]
    #[serde(deserialize_with = "one_or_many")]
    pub report: Vec<PathBuf>,
    /// Also measure each unit, as a report file does. That takes longer.
    #[arg(skip)]
    pub measure_units: bool,
    /// Without `eval` or labels, measure on all calibration samples instead of a few.
    #[arg(skip)]
    #[serde(skip)]
    pub measure_all: bool,
}

/// What comes with the model.
#[derive(Args, Clone, Default, Deserialize, Serialize)]
#[command(next_help_heading = "Model")]
#[serde(default)]
pub struct ModelOptions {
    /// Use only this function [default: all public ones; @main where a command takes one]
    #[arg(long, value_name = "NAME")]
    pub entry: Option<String>,
    /// Values for the arguments that are weights: .npz, .safetensors, or a sharded checkpoint's folder or index
    #[arg(long, value_name = "FILE")]
    pub weights: Option<InputFile>,
    /// A safetensors checkpoint whose keys name the layers
    #[arg(long, value_name = "FILE")]
    pub names: Option<InputFile>,
}

/// What one call hands to the next.
#[derive(Args, Clone, Default, Deserialize, Serialize)]
#[command(next_help_heading = "Model")]
#[serde(default)]
pub struct CarriedState {
    /// Feed a result back as the next call's argument: argN=outM, or ranges such as arg2..25=out1..24; may be repeated
    #[arg(long, value_name = "ARG=RESULT", value_delimiter = ',')]
    #[serde(deserialize_with = "one_or_many")]
    pub state: Vec<Link>,
}

/// What a job may use.
#[derive(Args, Clone, Copy, Default, Deserialize, Serialize)]
#[command(next_help_heading = "Machine")]
#[serde(default)]
pub struct Machine {
    /// Threads to use; results do not depend on it [default: all cores]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Memory to plan for, such as 8GB; results do not depend on it [default: 3/4 of the machine's or the container's]
    #[arg(long, value_name = "BYTES", value_parser = values::size)]
    #[serde(deserialize_with = "values::size_or_number")]
    pub memory: Option<u64>,
    /// What computes the layers; jax needs the Python package [default: cpu]
    #[arg(long, value_name = "NAME", value_parser = choice::<Device>())]
    pub device: Option<Device>,
    /// Calibrate and fit layers on a cluster; results do not depend on it; needs the Python package
    #[arg(long, value_name = "NAME", value_parser = choice::<Cluster>())]
    pub cluster: Option<Cluster>,
    /// Refuse a tensor with more elements [default: 2147483648]
    #[arg(long, value_name = "N")]
    pub max_elements: Option<usize>,
    /// Refuse a loop that makes more trips [default: 250000]
    #[arg(long, value_name = "N")]
    pub max_loop_trips: Option<usize>,
}

/// How a job deals with the program that runs it.
#[derive(Clone, Default)]
pub struct Caller {
    /// Lets another thread stop the job, which then returns an error.
    pub cancel: Cancel,
    /// Hears of each stage and step.
    pub progress: Option<Arc<dyn Progress>>,
    /// How messages write the names of options.
    pub notation: Notation,
    /// Files that the job must not overwrite, beside its own inputs. A folder stands for the checkpoint in it.
    pub kept_files: Vec<PathBuf>,
    /// The keywords of the options that the program has filled in by itself. They may go unused without a warning.
    pub implied: Vec<String>,
    /// Nothing will be saved of the result later, so the job need not list what it has read.
    pub is_one_off: bool,
}

impl Options {
    /// Each that names something to read.
    pub(crate) fn input_files(&mut self) -> impl Iterator<Item = &mut InputFile> {
        let sets = self.calib.iter_mut().chain(&mut self.evaluation.eval).chain(&mut self.inputs);
        let others = [
            &mut self.extra_calib,
            &mut self.stats,
            &mut self.precision.spec,
            &mut self.evaluation.labels,
            &mut self.model.weights,
            &mut self.model.names,
            &mut self.reading.tokenizer,
            &mut self.reading.chat_template,
        ];
        sets.map(|set| &mut set.file).chain(others.into_iter().flatten())
    }
}

impl Machine {
    /// Each limit that is set here, or else that of `other`.
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            threads: self.threads.or(other.threads),
            memory: self.memory.or(other.memory),
            max_elements: self.max_elements.or(other.max_elements),
            max_loop_trips: self.max_loop_trips.or(other.max_loop_trips),
            ..self
        }
    }
}

impl Evaluation {
    pub(crate) fn measures_units(&self) -> bool {
        self.measure_units || !self.report.is_empty()
    }
}
