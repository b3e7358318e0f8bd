//! Streams samples from files and binds them to a model's arguments.
//!
//! Each kind of file has a reader that numbers its *items*: images, sentences or rows. A sample is
//! a run of items that fills the model's batch. Opening reads only enough to count them.

mod arrays;
mod binding;
mod convert;
mod extended;
mod files;
mod labels;
mod lookups;
mod made_up;
mod numbers;
mod options;
mod readers;
mod runs;
mod screening;
mod table;
mod text;
mod weights;

use std::sync::Arc;

#[cfg(fuzzing)]
pub use arrays::tfrecord;
use arrays::{Array, open_arrays};
pub use arrays::{WEIGHTS_DIGEST, checkpoint_companions, checkpoint_files, read_arrays, write_npz};
use convert::convert;
pub use files::{holds_text, sample_files};
pub use labels::Labels;
pub use lookups::vocabulary_sizes;
pub use made_up::made_up_tensor;
pub use options::{ColumnNames, SampleKind, SampleOptions};
pub use readers::{template_files, tokenizer_file};
pub use runs::{Call, CallLabels, PackedSamples, Purpose, Run, TokenBudget, open_steps, open_text};
pub use screening::screen;
pub use text::read_text;
pub use weights::Checkpoint;

use crate::error::{Error, Result};
use crate::ir::Tensor;
use crate::model::Input;
use crate::options::InputFile;
use readers::Source;

/// The arguments of one run.
#[derive(Clone, Debug)]
pub struct Sample {
    /// What messages call it, such as `calib/0003.npz` or `rows.csv:17`.
    pub name: String,
    pub inputs: Vec<Tensor>,
}

impl Sample {
    /// Where a NaN that shows up in a run of this sample comes from.
    pub fn cause_of_nan(&self, inputs: &[Input]) -> String {
        match inputs.iter().zip(&self.inputs).find(|(_, tensor)| holds_nan(tensor)) {
            Some((input, _)) => format!("its input {input} holds a NaN"),
            None if self.inputs.iter().any(holds_nan) => "one of its inputs holds a NaN".to_owned(),
            None => "the model computes a NaN from it".to_owned(),
        }
    }
}

pub fn holds_nan(tensor: &Tensor) -> bool {
    tensor.scalar().is_float() && tensor.to_f32().iter().any(|value| value.is_nan())
}

/// Samples in a fixed order, read when they are asked for. Clones are cheap.
#[derive(Clone)]
pub struct Dataset {
    source: Arc<Source>,
    /// Positions among the source's samples.
    chosen: Vec<usize>,
    labelling: Labelling,
    /// The source's reader, if its samples are runs of calls.
    runs: Option<Arc<runs::Runs>>,
}

#[derive(Clone)]
enum Labelling {
    None,
    Fitted(Arc<Labels>),
    /// The samples seemed to hold labels, which do not fit for this reason.
    Dropped(Error),
}

impl Dataset {
    /// Opens a file or a folder of samples for a model that takes `inputs`, and adds to `notes` what
    /// the user should know about how the files were read.
    pub fn open(file: &InputFile, inputs: &[Input], options: &SampleOptions, notes: &mut Vec<String>) -> Result<Self> {
        readers::open(file, inputs, options, notes).map(Self::whole)
    }

    /// Samples that fit the model as they are.
    pub fn from_samples(samples: Vec<Sample>) -> Self {
        Self::whole(Source::from_samples(samples))
    }

    fn whole(source: Source) -> Self {
        let chosen = (0..source.samples.len()).collect();
        Self { chosen, source: Arc::new(source), labelling: Labelling::None, runs: None }
    }

    pub fn len(&self) -> usize {
        self.chosen.len()
    }

    pub fn kind(&self) -> SampleKind {
        self.source.reader.kind()
    }

    /// The columns that feed each input, if the samples are tables with a header.
    pub fn column_names(&self) -> Option<ColumnNames> {
        self.source.reader.column_names()
    }

    pub fn load(&self, index: usize) -> Result<Sample> {
        self.source.reader.read(self.source.samples[self.chosen[index]].clone())
    }

    /// The samples at these positions.
    pub fn subset(&self, indices: impl IntoIterator<Item = usize>) -> Self {
        let chosen = indices.into_iter().map(|index| self.chosen[index]).collect();
        Self { source: self.source.clone(), chosen, labelling: self.labelling.clone(), runs: self.runs.clone() }
    }

    /// At most `count` samples, evenly spaced, so that data sorted by class stays balanced.
    pub fn spread(&self, count: usize) -> Self {
        let count = count.min(self.len());
        self.subset((0..count).map(|step| step * self.len() / count))
    }

    /// Up to `most` rows of a batch of free size: as one sample, and as a sample each. `None` if no
    /// such batch has several rows.
    pub fn rows_together_and_apart(&self, most: usize) -> Result<Option<(Sample, Vec<Sample>)>> {
        let Source { reader, samples, has_free_batches, .. } = &*self.source;
        let Some(batch) = samples.iter().find(|items| *has_free_batches && items.len() > 1) else { return Ok(None) };
        let rows = batch.start..batch.end.min(batch.start + most);
        let apart = rows.clone().map(|row| reader.read(row..row + 1)).collect::<Result<_>>()?;
        Ok(Some((reader.read(rows)?, apart)))
    }

    /// The whole set, with each row of a batch of free size as a sample of its own.
    pub fn row_by_row(&self) -> Self {
        let samples = (0..self.source.items()).map(|row| row..row + 1).collect();
        Self::whole(Source { samples, ..(*self.source).clone() })
    }

    /// The labels that the samples hold under a usual name.
    pub fn find_labels(&self) -> Result<Option<Labels>> {
        Ok(self.source.reader.labels(None)?.map(Labels::guessed))
    }

    /// The labels in a file, in a folder's class subfolders, or in the column or key of that name.
    pub fn read_labels(&self, place: &InputFile) -> Result<Labels> {
        labels::read(place, &self.source)
    }

    /// Attaches `labels`, if they fit the samples and a model whose first output has the shape
    /// `scores` on the first of them.
    pub fn with_labels(&self, labels: Labels, scores: &[usize], notes: &mut Vec<String>) -> Result<Self> {
        let labels = labels.fitted(&self.source, scores, notes)?;
        Ok(Self { labelling: Labelling::Fitted(Arc::new(labels)), ..self.clone() })
    }

    pub fn with_dropped_labels(self, reason: Error) -> Self {
        Self { labelling: Labelling::Dropped(reason), ..self }
    }

    pub fn has_labels(&self) -> bool {
        matches!(self.labelling, Labelling::Fitted(_)) || self.calling().is_some_and(|calling| calling.has_labels)
    }

    pub fn has_guessed_labels(&self) -> bool {
        matches!(&self.labelling, Labelling::Fitted(labels) if labels.is_guessed)
    }

    pub fn why_labels_were_dropped(&self) -> Option<&Error> {
        if let Labelling::Dropped(reason) = &self.labelling { Some(reason) } else { None }
    }

    /// One label for each row of a sample's class scores, which have the shape `scores`. A negative
    /// one marks a row that does not count. `None` if the set has no labels.
    pub fn labels(&self, index: usize, scores: &[usize]) -> Result<Option<Vec<i64>>> {
        let Labelling::Fitted(labels) = &self.labelling else { return Ok(None) };
        labels.for_scores(self.source.samples[self.chosen[index]].clone(), scores).map(Some)
    }
}
