//! The options that say what is written, and whether it is then run.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use serde::{Deserialize, Serialize};
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use super::values::{self, choice, one_or_many};
use crate::ir::CastDialect;

/// What is written. Each target names those of these options that it takes.
#[derive(Args, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[command(next_help_heading = "Output form")]
#[serde(default)]
pub struct OutputForm {
    /// What the output holds [default: qcast]
    #[arg(long, value_name = "FORM", value_parser = choice::<Form>())]
    pub emit: Option<Form>,
    /// The runtime that the output is for
    #[arg(long, value_name = "NAME")]
    pub target: Option<String>,
    /// The prefix of qcast and dcast [default: that of the input's stats ops, or quant]
    #[arg(long, value_name = "NAME", value_parser = choice::<CastDialect>())]
    #[serde(deserialize_with = "values::by_name", serialize_with = "values::as_name")]
    pub cast_dialect: Option<CastDialect>,
    /// Keep the weights in this .safetensors file: parameters for IREE, else leading arguments; for ONNX, in this data file
    #[arg(long, value_name = "FILE")]
    pub external_weights: Option<PathBuf>,
    /// Never expand narrow weights to bytes at load: less memory, and less speed
    #[arg(long)]
    pub keep_weights_packed: bool,
    /// For IREE and .tflite: fix the model's open sizes, with a number for each, or one for all lengths [default for IREE: as needed, from the longest sample]
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    #[serde(deserialize_with = "one_or_many")]
    pub open_sizes: Vec<NonZeroUsize>,
    /// The type of a .tflite file's inputs and outputs [default: float]
    #[arg(long, value_name = "TYPE", value_parser = choice::<IoType>())]
    pub io_type: Option<IoType>,
    /// Let a .tflite file take as NHWC the images that the model takes as NCHW
    #[arg(long)]
    pub nhwc_input: bool,
    /// Fail if any operator of a .tflite file would compute in float
    #[arg(long)]
    pub require_integer: bool,
    /// Give a .onnx file signed codes without zero points, in ONNX's own operators, as TensorRT needs
    #[arg(long)]
    pub symmetric_qdq: bool,
    /// Give a .onnx file's weights all 8 bits, which x86 processors without VNNI compute wrongly
    #[arg(long)]
    pub vnni: bool,
    /// For a .gguf file: the same model in floats, as llama.cpp's convert_hf_to_gguf.py writes it
    #[arg(long, value_name = "FILE")]
    pub gguf_template: Option<PathBuf>,
    /// For vLLM: the float model's Hugging Face folder [default: the one that the model is read from]
    #[arg(long, value_name = "FOLDER")]
    pub checkpoint: Option<PathBuf>,
}

impl OutputForm {
    /// Each option that is set here, or else that of `other`.
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            emit: self.emit.or(other.emit),
            target: self.target.or(other.target),
            cast_dialect: self.cast_dialect.or(other.cast_dialect),
            external_weights: self.external_weights.or(other.external_weights),
            keep_weights_packed: self.keep_weights_packed || other.keep_weights_packed,
            open_sizes: if self.open_sizes.is_empty() { other.open_sizes } else { self.open_sizes },
            io_type: self.io_type.or(other.io_type),
            nhwc_input: self.nhwc_input || other.nhwc_input,
            require_integer: self.require_integer || other.require_integer,
            symmetric_qdq: self.symmetric_qdq || other.symmetric_qdq,
            vnni: self.vnni || other.vnni,
            gguf_template: self.gguf_template.or(other.gguf_template),
            checkpoint: self.checkpoint.or(other.checkpoint),
        }
    }
}

/// The ways to write a module for no runtime in particular.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, EnumMessage, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Form {
    /// The float module with its ranges as quantfork.stats
    Stats,
    /// qcast and dcast pairs, and integer weights; `convert` lowers it to the others
    #[default]
    Qcast,
    /// The same with stablehlo.uniform_quantize and uniform_dequantize
    Qdq,
    /// Contractions on quantized operands
    Fused,
    /// Plain integer operations, and no quantized type
    Integer,
    /// The float module, returning its statistics as extra results
    Instrumented,
}

/// The type of a file's inputs and outputs.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, EnumMessage, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum IoType {
    #[default]
    Float,
    Int8,
    Uint8,
}

/// When the written file is run in its runtime.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, EnumMessage, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Verify {
    /// If the runtime is installed, and compiling would not outlast the job
    #[default]
    Auto,
    /// However long it takes; fails at once if the runtime is not installed
    Always,
    /// Leave the file alone
    Never,
}
