//! The commands, and the options that each takes. The flags themselves are the fields of [`Options`].

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{Arg, Args, Parser, Subcommand};

use super::export::Export;
use crate::options::values::{self, choice};
use crate::options::{
    CarriedState, Evaluation, Machine, ModelOptions, Options, OutputForm, Precision, Reading, Shard, Verify,
};
use crate::targets::TARGETS;

const EXAMPLES: &str = "\
Examples:
  quantize --calib data/ model.mlir
  quantize --calib data/ --eval test/ --labels labels.npy --report report.html model.mlir
  quantize --calib data/ --target iree model.mlir
  quantize --calib data/ model.onnx -o model.int8.onnx
  quantize --calib data/ --io-type int8 model.mlir -o model.tflite
  quantize --calib data/ --preset w4a8 --target-sqnr 26 model.mlir
  quantize --calib data/ --max-size 90MB model.mlir -o model.mlirbc
  quantize --preset w4 --weights model.safetensors model.mlir
  quantize --calib chat.jsonl --preset w4 HuggingFaceTB/SmolLM2-360M-Instruct
  quantize --calib text.txt --tokenizer tokenizer.json prefill.mlir decode.mlir

Exit status: 0 done, 1 bad input or failed check, 2 bad usage, 3 accuracy target missed, model unfit for use,\nor the runtime disagrees.";

/// Post-training quantization for StableHLO, MHLO, TensorFlow and ONNX models
#[derive(Parser)]
#[command(name = "quantize", version, after_help = EXAMPLES, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, arg_required_else_help = true)]
pub struct CommandLine {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub quantize: Quantize,
    /// Print no progress, notes or summary
    #[arg(short, long, global = true, help_heading = "Machine")]
    pub quiet: bool,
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

fn with_targets(flag: Arg) -> Arg {
    flag.value_parser(PossibleValuesParser::new(
        TARGETS.iter().map(|target| PossibleValue::new(target.name).help(target.help)),
    ))
}

#[derive(Args)]
#[command(mut_arg("target", with_targets))]
pub struct Quantize {
    /// The float model: MLIR text, bytecode, ONNX, or a Hugging Face name or folder; - is stdin. Several files are its entry points, named by their stems
    #[arg(required = true, value_name = "MODEL")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub options: Options,
    #[command(flatten)]
    pub export: Export,
    #[command(flatten)]
    pub parts: Parts,
}

#[derive(Args)]
pub struct Inspect {
    #[arg(value_name = "MODEL")]
    pub file: PathBuf,
    /// Print JSON
    #[arg(long, conflicts_with = "spec_template")]
    pub json: bool,
    /// Print a commented spec file to edit
    #[arg(long)]
    pub spec_template: bool,
    #[command(flatten)]
    pub precision: Precision,
    #[command(flatten)]
    pub export: Export,
    #[command(flatten)]
    pub model: ModelOptions,
    #[command(flatten)]
    pub machine: Machine,
}

#[derive(Args)]
pub struct Calibrate {
    #[arg(value_name = "MODEL")]
    pub file: PathBuf,
    /// Calibration samples: a folder or a file
    #[arg(long, value_name = "PATH")]
    pub calib: PathBuf,
    /// The statistics file to write
    #[arg(short, long, value_name = "STATS")]
    pub output: PathBuf,
    /// Run only every Nth sample, starting at number I; I counts from 0
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    #[command(flatten)]
    pub model: ModelOptions,
    #[command(flatten, next_help_heading = "Samples")]
    pub reading: Reading,
    #[command(flatten)]
    pub machine: Machine,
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
    pub machine: Machine,
}

#[derive(Args)]
#[command(mut_arg("eval", |eval| eval.required(true)))]
pub struct Compare {
    /// The float model, or a file for each of its entry points
    #[arg(required = true)]
    pub float: Vec<PathBuf>,
    pub quantized: PathBuf,
    #[command(flatten)]
    pub export: Export,
    #[command(flatten)]
    pub evaluation: Evaluation,
    /// Exit with status 3 if an output has less SQNR than this
    #[arg(long, value_name = "DB", value_parser = values::number, allow_negative_numbers = true, help_heading = "Gate")]
    pub target_sqnr: Option<f64>,
    /// Exit with status 3 if top-1 drops, or perplexity rises, by more than this; needs labels
    #[arg(long, value_name = "POINTS", value_parser = values::number, help_heading = "Gate")]
    pub max_drop: Option<f64>,
    /// Also run a module that was written for xla or iree in that runtime; exit with status 3 if it disagrees [default: never]
    #[arg(long, value_name = "WHEN", value_parser = choice::<Verify>(), help_heading = "Gate")]
    pub verify: Option<Verify>,
    #[command(flatten)]
    pub model: ModelOptions,
    #[command(flatten)]
    pub carried: CarriedState,
    #[command(flatten, next_help_heading = "Samples")]
    pub reading: Reading,
    #[command(flatten)]
    pub machine: Machine,
}

#[derive(Args)]
pub struct Run {
    #[arg(value_name = "MODEL")]
    pub file: PathBuf,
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
    pub model: ModelOptions,
    #[command(flatten)]
    pub carried: CarriedState,
    #[command(flatten)]
    pub parts: Parts,
    #[command(flatten, next_help_heading = "Samples")]
    pub reading: Reading,
    #[command(flatten)]
    pub machine: Machine,
}

#[derive(Args)]
#[command(mut_arg("target", with_targets))]
pub struct Convert {
    #[arg(value_name = "MODEL")]
    pub file: PathBuf,
    /// Where the result goes; .mlirbc is bytecode, .onnx is for ONNX Runtime, .tflite for LiteRT, - is stdout
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    pub output: PathBuf,
    #[command(flatten)]
    pub form: OutputForm,
    /// Run the written file in XLA, IREE or LiteRT; exit with status 3 if that disagrees with our engine [default: QUANTIZE_VERIFY, or auto]
    #[arg(long, value_name = "WHEN", value_parser = choice::<Verify>(), help_heading = "Accuracy")]
    pub verify: Option<Verify>,
    #[command(flatten)]
    pub model: ModelOptions,
    #[command(flatten)]
    pub export: Export,
    #[command(flatten)]
    pub parts: Parts,
    #[command(flatten)]
    pub machine: Machine,
}

#[derive(Args)]
pub struct Bench {
    /// The float model, or a file for each of its entry points
    #[arg(required = true)]
    pub float: Vec<PathBuf>,
    /// In the default form, or as written for the same target
    pub quantized: PathBuf,
    /// The compiler: xla, which needs Python with jax, or iree, which needs its command-line tools
    #[arg(long, value_name = "NAME")]
    pub target: String,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub model: ModelOptions,
    #[command(flatten)]
    pub machine: Machine,
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct Parts {
    /// Take the parts between `// -----` lines one by one
    #[arg(long)]
    pub split_input_file: bool,
}
