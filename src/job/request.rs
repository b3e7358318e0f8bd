//! What goes into a job, and what comes out.

use std::fmt;
use std::path::PathBuf;

use super::{Messages, ModelOptions, SpecFile, StatisticsFile};
use crate::data::SampleOptions;
use crate::ir::{Module, Tensor};
use crate::options::spec::Flags;
use crate::refine::{Journal, Refinement};
use crate::report::Report;
use crate::search::Goal;
use crate::targets::mlir::lower::Output;
use crate::targets::verify::Trial;
use crate::wording::list;

/// All that the main job is asked to do. The default is what the command line does without flags.
#[derive(Default)]
pub struct Request {
    pub model: ModelOptions,
    pub flags: Flags,
    pub spec: Option<SpecFile>,
    pub statistics: Option<StatisticsFile>,
    pub calibration: Option<SampleSource>,
    pub evaluation: Evaluation,
    pub sample_options: SampleOptions,
    pub output: Output,
    /// For IREE: one for each open axis, or one for all lengths. Without any, the samples decide.
    pub open_sizes: Vec<usize>,
    pub full_integer: bool,
    pub quantize_state: bool,
    pub tune: bool,
    pub without: Vec<Refinement>,
    pub tf_compatible: bool,
    pub goal: Option<Goal>,
    /// A folder for finished work, from which an interrupted job resumes. The caller removes it.
    pub journal: Option<Journal>,
    pub container: Container,
    /// The caller is going to run the written file in its runtime.
    pub wants_trial: bool,
}

/// Where the weights of a module are going to be written. A limit on the size is about that file.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Container {
    #[default]
    WeightsFile,
    Bytecode,
    Text,
}

/// What `compare` is asked to do.
pub struct Comparison {
    /// What messages and the report call the float module, and the quantized one.
    pub names: [String; 2],
    pub model: ModelOptions,
    pub evaluation: Evaluation,
    pub sample_options: SampleOptions,
    pub goals: Vec<Goal>,
    /// The caller is going to run the quantized module in its runtime.
    pub wants_trial: bool,
}

#[derive(Clone)]
pub enum SampleSource {
    /// A file or a folder.
    Files(PathBuf),
    /// Files or folders, each for the entry point of its name. One has no name at most.
    ByEntry(Vec<(Option<String>, PathBuf)>),
    /// Each entry has one tensor for each argument of the model.
    Memory(Vec<Vec<Tensor>>),
}

impl fmt::Display for SampleSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Files(path) => path.display().fmt(f),
            Self::ByEntry(sets) => f.write_str(&list(sets.iter().map(|(_, path)| path.display()))),
            Self::Memory(_) => f.write_str("the samples"),
        }
    }
}

/// How the result is measured.
#[derive(Default)]
pub struct Evaluation {
    /// Without them, the calibration samples serve.
    pub samples: Option<SampleSource>,
    pub labels: LabelSource,
    pub detail: Detail,
}

#[derive(Clone, Default, PartialEq)]
pub enum LabelSource {
    /// Whatever the samples hold under a usual name. If that does not fit, it is dropped with a note.
    #[default]
    Guessed,
    /// A file, a folder, a column or a key. If that does not fit, the job fails.
    Named(PathBuf),
    None,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Detail {
    /// The outputs; on only a few samples, if those are unlabelled calibration samples.
    #[default]
    Summary,
    /// The outputs, on all samples.
    Outputs,
    /// Each unit too.
    Units,
}

/// The result of the main job.
#[derive(Default)]
pub struct Delivery {
    pub module: Module,
    /// `None` for the instrumented form, and under `tf_compatible` if nothing was to be measured.
    pub report: Option<Report>,
    /// A spec that gives the same module again. `None` for those two modes.
    pub spec: Option<String>,
    /// With `full_integer`: each kind of operation between the units that stays float, and how often.
    pub still_float: Option<Vec<(String, usize)>>,
    /// Under `tf_compatible`.
    pub prepared: Option<crate::targets::tensorflow::UnitCounts>,
    /// For a .tflite output. It takes the place of `module`.
    pub tflite: Option<crate::targets::litert::File>,
    /// If the request wants one.
    pub trial: Option<Trial>,
    pub messages: Messages,
}
