//! The files that a command reads, and so must never write.

use std::path::{Path, PathBuf};

use super::args::{Command, CommandLine, EvaluationArgs, ModelArgs, SampleArgs};
use super::entries::paths_in;
use super::output::is_standard_stream;
use crate::data;
use crate::targets::mlir::storage::ModuleFile;
use crate::targets::tensorflow::TfSpec;

/// Those that `line` names, and those that they lead to: a module's weights, a checkpoint's shards, a folder's
/// samples. What cannot be read is left to the command, which says why.
pub fn files_read_by(line: &CommandLine) -> Vec<PathBuf> {
    let mut inputs = Inputs::default();
    match &line.command {
        None => {
            let args = &line.quantize;
            inputs.add_model(&args.model, &args.source);
            inputs.add_samples(&paths_in(&args.calib), &args.samples);
            inputs.add_evaluation(&args.evaluation);
            inputs.add_spec(args.settings.spec.as_deref());
            inputs.files.extend(args.stats.clone());
        }
        Some(Command::Calibrate(args)) => {
            inputs.add_model([&args.model], &args.source);
            inputs.add_samples([&args.calib], &args.samples);
        }
        Some(Command::Merge(args)) => inputs.files.extend_from_slice(&args.stats),
        Some(Command::Compare(args)) => {
            inputs.add_model(args.float.iter().chain([&args.quantized]), &args.source);
            inputs.add_samples([], &args.samples);
            inputs.add_evaluation(&args.evaluation);
        }
        Some(Command::Run(args)) => {
            inputs.add_model([&args.model], &args.source);
            inputs.add_samples(&args.inputs, &args.samples);
        }
        Some(Command::Convert(args)) => inputs.add_model([&args.model], &args.source),
        // These write no file.
        Some(Command::Inspect(_) | Command::Bench(_) | Command::Completions { .. }) => {}
    }
    inputs.files.retain(|file| file.is_file());
    inputs.files
}

#[derive(Default)]
struct Inputs {
    files: Vec<PathBuf>,
}

impl Inputs {
    fn add_model<'a>(&mut self, modules: impl IntoIterator<Item = &'a PathBuf>, args: &ModelArgs) {
        for module in modules {
            if is_standard_stream(module) {
                // The shell may have redirected a file to it.
                self.files.push("/dev/stdin".into());
            } else {
                self.files.push(module.clone());
                self.files.extend(weights_of(module));
            }
        }
        for checkpoint in args.files() {
            self.files.push(checkpoint.clone());
            self.files.extend(data::checkpoint_files(checkpoint).unwrap_or_default());
            self.files.extend(data::checkpoint_companions(checkpoint));
        }
    }

    fn add_samples<'a>(&mut self, sets: impl IntoIterator<Item = &'a PathBuf>, args: &SampleArgs) {
        for set in sets {
            self.files.extend(data::sample_files(set));
        }
        self.files.extend(args.tokenizer.as_deref().map(data::tokenizer_file));
    }

    fn add_evaluation(&mut self, args: &EvaluationArgs) {
        for set in paths_in(&args.eval) {
            self.files.extend(data::sample_files(&set));
        }
        self.files.extend(args.labels.clone());
    }

    fn add_spec(&mut self, spec: Option<&Path>) {
        // A pipe can be read only once.
        let Some(spec) = spec.filter(|spec| spec.is_file()) else { return };
        self.files.push(spec.to_owned());
        if let Ok(Some(spec)) = TfSpec::read(spec) {
            for set in spec.sample_paths() {
                self.files.extend(data::sample_files(&set));
            }
        }
    }
}

/// The weights file of `module`, if it has one.
pub fn weights_of(module: &Path) -> Option<PathBuf> {
    /// A module without its weights is small, so a larger one need not be searched.
    const LARGEST_MODULE: u64 = 1 << 28;
    module.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() <= LARGEST_MODULE)?;
    ModuleFile::open(module).ok()?.weights_path()
}
