//! Gathers statistics for later, and merges those of several machines.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::context::{Context, run_job};
use super::files::{self, OutputFile, OutputKind};
use super::load::read_statistics;
use super::samples::{LabelSource, Loader};
use super::{Finished, ModelSource};
use crate::calibrate::{self, Shards};
use crate::data::SampleOptions;
use crate::error::{Result, bail, error};
use crate::flag::{self, CALIB};
use crate::options::{InputFile, Options, Samples, Shard};

/// What [`calibrate`] has seen. It stands for the samples in a later job, with any preset.
pub struct Statistics {
    pub(crate) content: calibrate::Statistics,
    kept_files: Arc<[PathBuf]>,
}

impl Statistics {
    /// For the option `stats`, and for [`merge`].
    pub fn to_input(&self) -> Result<InputFile> {
        InputFile::in_memory("stats", &self.content.encode())
    }

    /// The files that they were gathered from, which a later job should keep too.
    pub fn inputs(&self) -> &[PathBuf] {
        &self.kept_files
    }

    /// Writes them, but never over one of those files.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        files::save(path.as_ref(), OutputKind::Statistics, &self.content.encode(), &self.kept_files)
    }
}

/// Runs the samples in `options.calib`, or the share of them that `options.shard` names.
pub fn calibrate(model: impl Into<ModelSource>, options: &Options) -> Result<Finished<Statistics>> {
    let model = model.into();
    run_job(&[&model], options, |context| {
        let file = claim(context)?;
        let [Samples { entry: None, file: source }] = &options.calib[..] else {
            return Err(error!("calibrating takes one set of samples in {CALIB}, for one entry point").of_usage());
        };
        context.messages.uses(&[flag::CALIB, flag::SHARD]);
        let statistics = model.with_module(|module| {
            let network = options.model.unnamed().network(module, &mut context.messages)?;
            let mut loader = Loader::new(&network.model, &SampleOptions::new(&options.reading), &mut context.messages);
            let mut samples = loader.load(source, LabelSource::None)?;
            if let Some(Shard { index, count }) = options.shard {
                samples = samples.subset((index..samples.len()).step_by(count));
            }
            loader.screen(&samples)?;
            drop(loader);
            let (shards, column_order) = (Shards::new(options.shard), samples.column_names());
            Ok(calibrate::Statistics { shards, column_order, ..network.calibrate(&samples, context.progress)? })
        })?;
        finish(statistics, file, context)
    })
}

/// Joins the statistics of shards, or .npz files with the results of an instrumented module.
pub fn merge(parts: &[InputFile], options: &Options) -> Result<Finished<Statistics>> {
    run_job(&[&ModelSource::Files(parts.to_vec())], options, |context| {
        let (file, warnings) = (claim(context)?, &mut context.messages.warnings);
        let Some((first, others)) = parts.split_first() else { bail!("there are no files to merge") };
        let mut merged = read_statistics(first)?;
        let mut digests = vec![merged.digest()];
        for part in others {
            let statistics = read_statistics(part)?;
            let digest = statistics.digest();
            if statistics.samples > 0 && digests.contains(&digest) {
                warnings.push(format!("{part} repeats an earlier file, so its samples count twice"));
            }
            digests.push(digest);
            merged.merge(&statistics).map_err(|error| error.in_file(part))?;
        }
        if let Some(missing) = merged.shards.describe_missing() {
            warnings.push(format!("the merged statistics lack {missing}, so their ranges may be too narrow"));
        }
        finish(merged, file, context)
    })
}

fn claim(context: &mut Context) -> Result<Option<OutputFile>> {
    context.messages.uses(&[flag::OUTPUT]);
    context.options.output.as_ref().map(|path| context.outputs.claim(path, OutputKind::Statistics)).transpose()
}

fn finish(content: calibrate::Statistics, file: Option<OutputFile>, context: &Context) -> Result<Statistics> {
    if let Some(mut file) = file {
        file.write_bytes(content.encode())?;
        file.finish()?;
    }
    Ok(Statistics { content, kept_files: context.kept_files() })
}
