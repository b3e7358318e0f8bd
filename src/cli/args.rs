//! The command line, as plain data. Scripts rely on it: add to it, and rename nothing.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand};

use super::console::Console;
use super::entries::sample_source;
use super::output::has_extension;
use super::values::{binding, choice, finite, not_negative, preset, report, shard, size};
use crate::calibrate::Shard;
use crate::data::{ImagePreprocess, ImageSize, SampleOptions, TextLayout};
use crate::error::Result;
use crate::ir::CastDialect;
use crate::job::{Detail, Evaluation, LabelSource, ModelOptions, SpecFile};
use crate::model::state::Link;
use crate::options::spec::{Effort, Flags, Granularity, Preset, Rotate, Scales};
use crate::refine::Refinement;
use crate::report::render::Format;
use crate::solve::Method;
use crate::targets::litert::{self, IoType};
use crate::targets::mlir::lower::{Form, Output, Target};
use crate::targets::verify::Verify;

const EXAMPLES: &str = "\
Examples:
  quantize --calib data/ model.mlir
  quantize --calib data/ --eval test/ --labels labels.npy --report report.html model.mlir
  quantize --calib data/ --target iree model.mlir
  quantize --calib data/ --io-type int8 model.mlir -o model.tflite
  quantize --calib data/ --preset w4a8 --target-sqnr 26 model.mlir
  quantize --calib data/ --max-size 90MB model.mlir -o model.mlirbc
  quantize --preset w4 --weights model.safetensors model.mlir
  quantize --calib text.txt --tokenizer tokenizer.json prefill.mlir decode.mlir

Exit status: 0 done, 1 bad input or failed check, 2 bad usage, 3 accuracy target missed, model unfit for use,\nor the runtime disagrees.";

/// Post-training quantization for StableHLO, MHLO and TensorFlow models
#[derive(Parser)]
#[command(name = "quantize", version, after_help = EXAMPLES, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, arg_required_else_help = true)]
pub struct CommandLine {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub quantize: Quantize,
}

impl CommandLine {
    pub fn machine(&self) -> &MachineArgs {
        match &self.command {
            None | Some(Command::Completions { .. }) => &self.quantize.machine,
            Some(Command::Inspect(args)) => &args.machine,
            Some(Command::Calibrate(args)) => &args.machine,
            Some(Command::Merge(args)) => &args.machine,
            Some(Command::Compare(args)) => &args.machine,
            Some(Command::Run(args)) => &args.machine,
            Some(Command::Convert(args)) => &args.machine,
            Some(Command::Bench(args)) => &args.machine,
        }
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// List a model's units, with their shapes and settings
    Inspect(Inspect),
    /// Run samples and save their statistics, for any preset
    Calibrate(Calibrate),
    /// Join the statistics of shards, or the results of an instrumented module
    Merge(Merge),
    /// Measure what a quantized model has lost, and where
    Compare(Compare),
    /// Run a model, float or quantized
    Run(Run),
    /// Lower a quantized module to another form, or just read and print it
    Convert(Convert),
    /// Time a float model and its quantized twin with your own compiler
    Bench(Bench),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Quantize {
    /// The float model: MLIR text or bytecode; - is stdin. Several files are its entry points, named by their stems
    #[arg(required = true)]
    pub model: Vec<PathBuf>,
    /// Calibration samples: a folder or a file; with NAME=, those of one entry point
    #[arg(long, value_name = "[NAME=]PATH")]
    pub calib: Vec<PathBuf>,
    /// Statistics from `quantize calibrate` or from TensorFlow, in place of samples
    #[arg(long, value_name = "FILE")]
    pub stats: Option<PathBuf>,
    /// Where the result goes; .mlirbc is bytecode, .tflite is for LiteRT, - is stdout [default: MODEL's stem plus .quant.mlir, or .quant.mlirbc under --max-size]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub settings: SettingArgs,
    /// How hard to work for accuracy [default: standard, or quick without samples]
    #[arg(long, value_name = "LEVEL", help_heading = "Precision", value_parser = choice::<Effort>())]
    pub effort: Option<Effort>,
    /// Leave out steps of the higher efforts
    #[arg(long, value_name = "STEP", value_delimiter = ',', conflicts_with = "write_spec", help_heading = "Precision", value_parser = choice::<Refinement>())]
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
    #[arg(long, conflicts_with_all = ["goal", "full_integer", "write_spec", "quantize_state", "state"], help_heading = "Precision")]
    pub tf_compatible: bool,
    /// Save the resolved setting of every unit
    #[arg(long, value_name = "FILE", help_heading = "Precision")]
    pub write_spec: Option<PathBuf>,
    #[command(flatten)]
    pub form: FormArgs,
    /// Time each spelling of each unit shape with the target's compiler, and keep the fastest
    #[arg(long, requires = "target", conflicts_with = "tf_compatible", help_heading = "Output form")]
    pub tune: bool,
    #[command(flatten)]
    pub check: VerifyArgs,
    #[command(flatten)]
    pub evaluation: EvaluationArgs,
    /// Raise units from the preset until the output keeps this SQNR
    #[arg(long, value_name = "DB", group = "goal", value_parser = finite, allow_negative_numbers = true, help_heading = "Mixed precision")]
    pub target_sqnr: Option<f64>,
    /// Raise units until top-1 drops, or perplexity rises, by at most this much; needs labels
    #[arg(long, value_name = "POINTS", group = "goal", value_parser = not_negative, help_heading = "Mixed precision")]
    pub max_drop: Option<f64>,
    /// The most accurate mix of widths within this average per weight, scales included
    #[arg(long, value_name = "BITS", group = "goal", value_parser = not_negative, help_heading = "Mixed precision")]
    pub max_bits: Option<f64>,
    /// The most accurate mix of widths whose weights take at most this on disk, such as 90MB or 1.2GB
    #[arg(long, value_name = "BYTES", group = "goal", value_parser = size, help_heading = "Mixed precision")]
    pub max_size: Option<u64>,
    #[command(flatten)]
    pub source: ModelArgs,
    #[command(flatten)]
    pub carried: StateArgs,
    #[command(flatten)]
    pub parts: PartArgs,
    #[command(flatten, next_help_heading = "Samples")]
    pub samples: SampleArgs,
    #[command(flatten)]
    pub machine: MachineArgs,
}

#[derive(Args)]
pub struct Inspect {
    pub model: PathBuf,
    /// Print JSON
    #[arg(long, conflicts_with = "spec_template")]
    pub json: bool,
    /// Print a commented spec file to edit
    #[arg(long)]
    pub spec_template: bool,
    #[command(flatten)]
    pub settings: SettingArgs,
    #[command(flatten)]
    pub source: ModelArgs,
    #[command(flatten)]
    pub machine: MachineArgs,
}

#[derive(Args)]
pub struct Calibrate {
    pub model: PathBuf,
    /// Calibration samples: a folder or a file
    #[arg(long, value_name = "PATH")]
    pub calib: PathBuf,
    /// The statistics file to write
    #[arg(short, long, value_name = "STATS")]
    pub output: PathBuf,
    /// Run only every Nth sample, starting at number I; I counts from 0
    #[arg(long, value_name = "I/N", value_parser = shard)]
    pub shard: Option<Shard>,
    #[command(flatten)]
    pub source: ModelArgs,
    #[command(flatten, next_help_heading = "Samples")]
    pub samples: SampleArgs,
    #[command(flatten)]
    pub machine: MachineArgs,
}

#[derive(Args)]
pub struct Merge {
    /// Statistics files, or .npz files with the results of an instrumented module
    #[arg(required = true)]
    pub stats: Vec<PathBuf>,
    /// The statistics file to write
    #[arg(short, long, value_name = "STATS")]
    pub output: PathBuf,
    #[command(flatten)]
    pub machine: MachineArgs,
}

#[derive(Args)]
#[command(mut_arg("eval", |eval| eval.required(true)))]
pub struct Compare {
    /// The float model, or a file for each of its entry points
    #[arg(required = true)]
    pub float: Vec<PathBuf>,
    pub quantized: PathBuf,
    #[command(flatten)]
    pub evaluation: EvaluationArgs,
    /// Exit with status 3 if an output has less SQNR than this
    #[arg(long, value_name = "DB", value_parser = finite, allow_negative_numbers = true, help_heading = "Gate")]
    pub target_sqnr: Option<f64>,
    /// Exit with status 3 if top-1 drops, or perplexity rises, by more than this; needs labels
    #[arg(long, value_name = "POINTS", value_parser = not_negative, help_heading = "Gate")]
    pub max_drop: Option<f64>,
    /// Also run a module that was written for xla or iree in that runtime; exit with status 3 if it disagrees
    #[arg(long, value_name = "WHEN", default_value = "never", value_parser = choice::<Verify>(), help_heading = "Gate")]
    pub verify: Verify,
    #[command(flatten)]
    pub source: ModelArgs,
    #[command(flatten)]
    pub carried: StateArgs,
    #[command(flatten, next_help_heading = "Samples")]
    pub samples: SampleArgs,
    #[command(flatten)]
    pub machine: MachineArgs,
}

#[derive(Args)]
pub struct Run {
    pub model: PathBuf,
    /// Samples: a folder or a file
    #[arg(long, value_name = "PATH")]
    pub inputs: Option<PathBuf>,
    /// Save the results as out0, out1, ...; those of several samples are stacked
    #[arg(short, long, value_name = "FILE.npz")]
    pub output: Option<PathBuf>,
    /// Time this many runs of the first sample, and print `median_ms X`
    #[arg(long, value_name = "N")]
    pub bench: Option<NonZeroUsize>,
    #[command(flatten)]
    pub source: ModelArgs,
    #[command(flatten)]
    pub carried: StateArgs,
    #[command(flatten)]
    pub parts: PartArgs,
    #[command(flatten, next_help_heading = "Samples")]
    pub samples: SampleArgs,
    #[command(flatten)]
    pub machine: MachineArgs,
}

#[derive(Args)]
pub struct Convert {
    pub model: PathBuf,
    /// Where the result goes; .mlirbc is bytecode, .tflite is for LiteRT, - is stdout
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    pub output: PathBuf,
    #[command(flatten)]
    pub form: FormArgs,
    #[command(flatten)]
    pub check: VerifyArgs,
    #[command(flatten)]
    pub source: ModelArgs,
    #[command(flatten)]
    pub parts: PartArgs,
    #[command(flatten)]
    pub machine: MachineArgs,
}

#[derive(Args)]
pub struct Bench {
    /// The float model, or a file for each of its entry points
    #[arg(required = true)]
    pub float: Vec<PathBuf>,
    /// In the default form, or as written for the same target
    pub quantized: PathBuf,
    /// The compiler: xla, which needs Python with jax, or iree, which needs its command-line tools
    #[arg(long, value_name = "NAME", value_parser = choice::<Target>(), hide_possible_values = true)]
    pub target: Target,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub source: ModelArgs,
    #[command(flatten)]
    pub machine: MachineArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Precision")]
pub struct SettingArgs {
    /// Bits of weights and activations, or a format of small floats; wN alone, mxfp4 and nvfp4 are weight-only [default: w8a8]
    #[arg(long, value_name = "NAME", ignore_case = true, value_parser = preset())]
    pub preset: Option<Preset>,
    /// Which weights share a scale [default: channel, or group below 8 bits without static activations]
    #[arg(long, value_name = "KIND", value_parser = choice::<Granularity>())]
    pub weight_granularity: Option<Granularity>,
    /// Weights per scale, in groups [default: 32]
    #[arg(long, value_name = "N")]
    pub group_size: Option<NonZeroUsize>,
    /// Settings per unit: TOML, JSON, or one of TensorFlow's spec files
    #[arg(long, value_name = "FILE")]
    pub spec: Option<PathBuf>,
    /// How ranges are chosen [default: auto]
    #[arg(long, value_name = "NAME", value_parser = choice::<Method>())]
    pub method: Option<Method>,
    /// The scales of activations [default: static; dynamic with a KV cache, or with attention in a .tflite file]
    #[arg(long, value_name = "KIND", value_parser = choice::<Scales>())]
    pub activations: Option<Scales>,
}

impl SettingArgs {
    pub fn flags(&self, effort: Option<Effort>) -> Flags {
        let group_size = self.group_size.map(NonZeroUsize::get);
        Flags {
            preset: self.preset,
            granularity: self.weight_granularity,
            group_size,
            method: self.method,
            effort,
            scales: self.activations,
            ..Flags::default()
        }
    }

    pub fn read_spec(&self) -> Result<Option<SpecFile>> {
        self.spec.as_deref().map(SpecFile::read).transpose()
    }
}

#[derive(Args)]
#[command(next_help_heading = "Output form")]
pub struct FormArgs {
    /// What the output holds [default: qcast]
    #[arg(long, value_name = "FORM", conflicts_with = "target", value_parser = choice::<Form>())]
    pub emit: Option<Form>,
    /// The form and work-arounds that a compiler needs
    #[arg(long, value_name = "NAME", value_parser = choice::<Target>())]
    pub target: Option<Target>,
    /// The prefix of qcast and dcast [default: that of the input's stats ops, or quant]
    #[arg(long, value_name = "NAME", value_parser = choice::<CastDialect>())]
    pub cast_dialect: Option<CastDialect>,
    /// Keep the weights in this .safetensors file: parameters for IREE, else leading arguments
    #[arg(long, value_name = "FILE")]
    pub external_weights: Option<PathBuf>,
    /// Never expand narrow weights to bytes at load: less memory, and less speed
    #[arg(long)]
    pub keep_weights_packed: bool,
    /// For --target iree: fix the model's open sizes, with a number for each, or one for all lengths [default: as needed, from the longest sample]
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub open_sizes: Vec<usize>,
    /// The type of a .tflite file's inputs and outputs [default: float]
    #[arg(long, value_name = "TYPE", value_parser = choice::<IoType>())]
    pub io_type: Option<IoType>,
    /// Let a .tflite file take as NHWC the images that the model takes as NCHW
    #[arg(long)]
    pub nhwc_input: bool,
    /// Fail if any operator of a .tflite file would compute in float
    #[arg(long)]
    pub require_integer: bool,
}

impl FormArgs {
    /// What is written to `path`, whose extension picks the writer.
    pub fn output(&self, path: &Path) -> Output {
        let options = litert::Options {
            io_type: self.io_type.unwrap_or_default(),
            nhwc_input: self.nhwc_input,
            requires_integer: self.require_integer,
        };
        let tflite = has_extension(path, "tflite").then_some(options);
        Output {
            form: self.emit,
            // That target stands for the work-arounds of LiteRT's converter, which our own writer does not need.
            target: self.target.filter(|_| tflite.is_none()),
            dialect: self.cast_dialect,
            keeps_weights_packed: self.keep_weights_packed,
            tflite,
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Accuracy")]
pub struct VerifyArgs {
    /// Run the written file in XLA, IREE or LiteRT; exit with status 3 if that disagrees with our figures
    #[arg(long, value_name = "WHEN", default_value = "auto", env = "QUANTIZE_VERIFY", value_parser = choice::<Verify>())]
    pub verify: Verify,
}

#[derive(Args)]
#[command(next_help_heading = "Accuracy")]
pub struct EvaluationArgs {
    /// Samples to measure accuracy on: a folder or a file; with NAME=, those of one entry point
    #[arg(long, value_name = "[NAME=]PATH")]
    pub eval: Vec<PathBuf>,
    /// The class, or the next tokens, of each of those samples
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    /// Ignore the labels that the samples hold
    #[arg(long, conflicts_with = "labels")]
    pub no_labels: bool,
    /// Write a report: .html, .json or .md; may be repeated
    #[arg(long, value_name = "FILE", value_parser = report)]
    pub report: Vec<(PathBuf, Format)>,
}

impl EvaluationArgs {
    pub fn options(&self) -> Result<Evaluation> {
        let labels = match &self.labels {
            Some(place) => LabelSource::Named(place.clone()),
            None if self.no_labels => LabelSource::None,
            None => LabelSource::Guessed,
        };
        let detail = if self.report.is_empty() { Detail::Summary } else { Detail::Units };
        Ok(Evaluation { samples: sample_source("--eval", &self.eval)?, labels, detail })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    /// Use only this function [default: all public ones; @main where a command takes one]
    #[arg(long, value_name = "NAME")]
    pub entry: Option<String>,
    /// Values for the arguments that are weights: .npz, .safetensors, or a sharded checkpoint's folder or index
    #[arg(long, value_name = "FILE")]
    pub weights: Option<PathBuf>,
    /// A safetensors checkpoint whose keys name the layers
    #[arg(long, value_name = "FILE")]
    pub names: Option<PathBuf>,
}

impl ModelArgs {
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.weights.iter().chain(&self.names)
    }

    pub fn options(&self) -> ModelOptions {
        ModelOptions {
            entry: self.entry.clone(),
            weights: self.weights.clone(),
            names: self.names.clone(),
            state: Vec::new(),
        }
    }

    /// For a command that neither shows layers nor selects them.
    pub fn options_without_names(&self, console: &Console) -> ModelOptions {
        if self.names.is_some() {
            console.warn("--names has no effect, since this command uses no layer names");
        }
        ModelOptions { names: None, ..self.options() }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct StateArgs {
    /// Feed a result back as the next call's argument: argN=outM, or ranges such as arg2..25=out1..24; may be repeated
    #[arg(long, value_name = "ARG=RESULT", value_delimiter = ',')]
    pub state: Vec<Link>,
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct PartArgs {
    /// Take the parts between `// -----` lines one by one
    #[arg(long)]
    pub split_input_file: bool,
}

/// How files become samples.
#[derive(Args)]
#[command(next_help_heading = "Sample options")]
pub struct SampleArgs {
    /// Use at most N samples, spread evenly over the set
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub limit: Option<usize>,
    /// Bind an argument to an array's key, to table columns, or to a tokenizer output; may be repeated
    #[arg(long = "input", value_name = "ARG=KEY", value_parser = binding)]
    pub bindings: Vec<(String, String)>,
    /// How the pixels of image files are scaled
    #[arg(long, value_name = "NAME", value_parser = choice::<ImagePreprocess>())]
    pub image_preprocess: Option<ImagePreprocess>,
    /// Subtract this from pixels in 0..1: one number, or one per channel
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', allow_hyphen_values = true)]
    pub mean: Vec<f32>,
    /// Divide pixels by this, after --mean
    #[arg(long, value_name = "R,G,B", value_delimiter = ',')]
    pub std: Vec<f32>,
    /// Scale each image's shorter side to N, or the image to HxW [default: just cover the crop]
    #[arg(long, value_name = "N|HxW")]
    pub resize: Option<ImageSize>,
    /// Cut this size from the centre of each image [default: the model's input size]
    #[arg(long, value_name = "N|HxW")]
    pub crop: Option<ImageSize>,
    /// A Hugging Face tokenizer.json, for samples that are text
    #[arg(long, value_name = "FILE")]
    pub tokenizer: Option<PathBuf>,
    /// How text is cut [default: windows for a .txt file if the model takes no mask, else lines]
    #[arg(long, value_name = "HOW", value_parser = choice::<TextLayout>())]
    pub text_layout: Option<TextLayout>,
}

impl SampleArgs {
    pub fn options(&self) -> SampleOptions {
        SampleOptions {
            limit: self.limit,
            bindings: self.bindings.clone(),
            image_preprocess: self.image_preprocess,
            mean: self.mean.clone(),
            std: self.std.clone(),
            resize: self.resize,
            crop: self.crop,
            tokenizer: self.tokenizer.clone(),
            text_layout: self.text_layout,
            ..SampleOptions::default()
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Machine")]
pub struct MachineArgs {
    /// Threads to use; results do not depend on it [default: all cores]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Memory to plan for, such as 8GB; results do not depend on it [default: 3/4 of the machine's or the container's]
    #[arg(long, value_name = "BYTES", value_parser = size)]
    pub memory: Option<u64>,
    /// Refuse a tensor with more elements [default: 2147483648]
    #[arg(long, value_name = "N")]
    pub max_elements: Option<usize>,
    /// Refuse a loop that makes more trips [default: 250000]
    #[arg(long, value_name = "N")]
    pub max_loop_trips: Option<usize>,
    /// Print no progress, notes or summary
    #[arg(short, long)]
    pub quiet: bool,
}
