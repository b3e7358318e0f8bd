//! The files that a job reads, and so must never write.

use std::path::{Path, PathBuf};

use super::is_standard_stream;
use crate::data;
use crate::job::ModelSource;
use crate::options::{InputFile, Options};
use crate::targets::mlir::storage::ModuleFile;
use crate::targets::tensorflow::TfSpec;

/// Those that are named, and those that they lead to: a module's weights, a checkpoint's shards, a folder's samples.
/// What cannot be read is left to the job, which says why.
pub fn files_read(models: &[&ModelSource], options: &Options) -> Vec<PathBuf> {
    let on_disk = |file: &Option<InputFile>| file.as_ref().and_then(InputFile::on_disk).map(Path::to_owned);
    let mut files = Vec::new();
    for model in models {
        match model {
            ModelSource::Module(module) => files.extend_from_slice(&module.kept_files),
            ModelSource::Files(modules) => {
                files.extend(modules.iter().filter_map(InputFile::on_disk).flat_map(with_weights))
            }
        }
    }
    let sets = options.calib.iter().chain(&options.evaluation.eval).chain(&options.inputs);
    for set in sets.map(|set| &set.file).chain(&options.extra_calib) {
        files.extend(set.on_disk().map(data::sample_files).unwrap_or_default());
    }
    for checkpoint in [&options.model.weights, &options.model.names].into_iter().filter_map(on_disk) {
        files.extend(checkpoint_files(&checkpoint));
    }
    // A pipe can be read only once.
    if let Some(spec) = on_disk(&options.precision.spec).filter(|spec| spec.is_file()) {
        let sets = TfSpec::read(&spec).ok().flatten().map(|spec| spec.sample_paths()).unwrap_or_default();
        files.extend(sets.iter().flat_map(|set| data::sample_files(set)));
        files.push(spec);
    }
    if let Some(tokenizer) = on_disk(&options.reading.tokenizer) {
        files.push(data::tokenizer_file(&tokenizer));
        files.extend(data::template_files(&tokenizer));
    }
    files.extend(
        [&options.stats, &options.evaluation.labels, &options.reading.chat_template].into_iter().filter_map(on_disk),
    );
    files.extend(options.form.gguf_template.clone());
    for kept in options.caller.kept_files.iter().chain(&options.form.checkpoint) {
        files.extend(if kept.is_dir() { checkpoint_files(kept) } else { vec![kept.clone()] });
    }
    files.retain(|file| file.is_file());
    files
}

fn with_weights(module: &Path) -> Vec<PathBuf> {
    if is_standard_stream(module) {
        // The shell may have redirected a file to it.
        return vec!["/dev/stdin".into()];
    }
    // A pipe can be read only once.
    let file = module.is_file().then(|| ModuleFile::open(&module.into()).ok()).flatten();
    let data_files = file.map_or(Vec::new(), |file| file.data_files());
    [module.to_owned()].into_iter().chain(weights_of(module)).chain(data_files).collect()
}

fn checkpoint_files(checkpoint: &Path) -> Vec<PathBuf> {
    let mut files = data::checkpoint_companions(checkpoint);
    files.extend(data::checkpoint_files(checkpoint).unwrap_or_default());
    files.push(checkpoint.to_owned());
    files
}

/// The weights file of `module`, if it has one.
pub fn weights_of(module: &Path) -> Option<PathBuf> {
    /// A module without its weights is small, so a larger one need not be searched.
    const LARGEST_MODULE: u64 = 1 << 28;
    module.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() <= LARGEST_MODULE)?;
    ModuleFile::open(&module.into()).ok()?.weights_path()
}
