//! Streams samples from files and binds them to a model's arguments.
//!
//! Each kind of file has a reader that numbers its *items*: images, sentences or rows. A sample is
//! a run of items that fills the model's batch. Opening reads only enough to count them.

mod arrays;
mod binding;
mod convert;
mod files;
mod input;
mod labels;
mod numbers;
mod options;
mod readers;
mod table;
mod text;
mod weights;

use std::path::Path;
use std::sync::Arc;

#[cfg(fuzzing)]
pub use arrays::tfrecord;
use arrays::{Array, open_arrays};
pub use arrays::{read_arrays, write_npz};
pub use convert::convert;
pub use files::is_sample_file;
pub use input::{Input, inputs_of};
pub use options::SampleOptions;
pub use text::read_text;
pub use weights::read_weights;

use crate::error::Result;
use crate::ir::Tensor;
use labels::Labels;
use readers::Source;

/// The arguments of one run.
#[derive(Clone, Debug)]
pub struct Sample {
    /// What messages call it, such as `calib/0003.npz` or `rows.csv:17`.
    pub name: String,
    pub inputs: Vec<Tensor>,
}

impl Sample {
    /// The first of the model's `inputs` to which this sample gives a NaN.
    pub fn input_with_nan<'a>(&self, inputs: &'a [Input]) -> Option<&'a Input> {
        let found = inputs.iter().zip(&self.inputs).find(|(_, tensor)| tensor.numbers().any(f64::is_nan));
        found.map(|(input, _)| input)
    }
}

/// Samples in a fixed order, read when they are asked for. Clones are cheap.
#[derive(Clone)]
pub struct Dataset {
    source: Arc<Source>,
    /// Positions among the source's samples.
    chosen: Vec<usize>,
    labels: Option<Arc<Labels>>,
    notes: Vec<String>,
}

impl Dataset {
    /// Opens a file or a folder of samples for a model that takes `inputs`.
    pub fn open(path: &Path, inputs: &[Input], options: &SampleOptions) -> Result<Self> {
        let mut notes = Vec::new();
        let source = readers::open(path, inputs, options, &mut notes)?;
        // Labels that nobody asked for are a bonus, so a fault in them stops nothing.
        let labels = source.reader.labels(None).and_then(|found| found.map(|found| found.fitted(&source)).transpose());
        let labels = labels.unwrap_or_else(|error| {
            notes.push(format!("the labels in {} are not used: {}", path.display(), error.message()));
            None
        });
        let all = Self { notes, ..Self::whole(source) }.labelled(labels);
        Ok(all.spread(options.limit.unwrap_or(usize::MAX)))
    }

    pub fn from_samples(samples: Vec<Sample>) -> Self {
        Self::whole(Source::in_memory(samples))
    }

    fn whole(source: Source) -> Self {
        Self { chosen: (0..source.samples.len()).collect(), source: Arc::new(source), labels: None, notes: Vec::new() }
    }

    fn labelled(self, labels: Option<Labels>) -> Self {
        Self { labels: labels.map(Arc::new), ..self }
    }

    pub fn len(&self) -> usize {
        self.chosen.len()
    }

    pub fn is_empty(&self) -> bool {
        self.chosen.is_empty()
    }

    pub fn load(&self, index: usize) -> Result<Sample> {
        self.source.reader.read(self.source.samples[self.chosen[index]].clone())
    }

    /// The samples at these positions.
    pub fn subset(&self, indices: impl IntoIterator<Item = usize>) -> Self {
        Self { chosen: indices.into_iter().map(|index| self.chosen[index]).collect(), ..self.clone() }
    }

    /// At most `count` samples, evenly spaced, so that data sorted by class stays balanced.
    pub fn spread(&self, count: usize) -> Self {
        let count = count.min(self.len());
        self.subset((0..count).map(|step| step * self.len() / count))
    }

    /// What the user should know about how the files were read.
    pub fn notes(&self) -> Vec<String> {
        self.notes.iter().chain(self.labels.iter().flat_map(|labels| &labels.note)).cloned().collect()
    }

    /// Takes labels from a file, from a folder's class subfolders, or from the column of that name.
    pub fn with_labels(self, place: &Path) -> Result<Self> {
        let labels = Labels::read(place, &self.source).and_then(|labels| labels.fitted(&self.source));
        Ok(self.labelled(Some(labels.map_err(|error| error.in_file(place.display()))?)))
    }

    pub fn has_labels(&self) -> bool {
        self.labels.is_some()
    }

    /// The labels of a sample, in the order of its batch; none if the set has none.
    pub fn labels(&self, index: usize) -> Vec<i64> {
        let sample = self.chosen[index];
        self.labels.as_ref().map_or_else(Vec::new, |labels| labels.of(sample, self.source.samples[sample].clone()))
    }
}
