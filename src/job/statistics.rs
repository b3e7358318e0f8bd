//! Gathers statistics for later, and merges those of several machines.

use std::path::{Path, PathBuf};

use super::samples::Loader;
use super::{LabelSource, Messages, ModelOptions, SampleSource, read_statistics};
use crate::calibrate::{Shard, Shards, Statistics};
use crate::data::SampleOptions;
use crate::error::{Result, bail};
use crate::ir::Module;
use crate::progress::Progress;

pub fn calibrate(
    module: Module,
    model: &ModelOptions,
    samples: &Path,
    options: &SampleOptions,
    shard: Option<Shard>,
    progress: &dyn Progress,
) -> Result<(Statistics, Messages)> {
    let mut messages = Messages::default();
    let network = model.network(module, &mut messages)?;

    let mut loader = Loader::new(&network.model, options, &mut messages);
    let mut samples = loader.load(&SampleSource::Files(samples.to_owned()), &LabelSource::None)?;
    if let Some(Shard { index, count }) = shard {
        samples = samples.subset((index..samples.len()).step_by(count));
    }
    loader.screen(&samples)?;
    drop(loader);
    messages.warnings.extend(options.unused_by(&[samples.kind()]));

    let statistics = network.calibrate(&samples, progress)?;
    Ok((Statistics { shards: Shards::new(shard), column_order: samples.column_names(), ..statistics }, messages))
}

pub fn merge(files: &[PathBuf]) -> Result<(Statistics, Messages)> {
    let Some((first, others)) = files.split_first() else { bail!("there are no files to merge") };
    let mut messages = Messages::default();
    let mut merged = read_statistics(first)?;
    let mut digests = vec![merged.digest()];
    for path in others {
        let statistics = read_statistics(path)?;
        let digest = statistics.digest();
        if statistics.samples > 0 && digests.contains(&digest) {
            messages.warnings.push(format!("{} repeats an earlier file, so its samples count twice", path.display()));
        }
        digests.push(digest);
        merged.merge(&statistics).map_err(|error| error.in_file(path.display()))?;
    }
    if let Some(missing) = merged.shards.describe_missing() {
        messages.warnings.push(format!("the merged statistics lack {missing}, so their ranges may be too narrow"));
    }
    Ok((merged, messages))
}
