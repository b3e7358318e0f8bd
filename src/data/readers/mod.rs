//! One reader for each kind of sample file.

mod arrays;
mod chat;
mod corpus;
mod cut;
mod documents;
mod images;
mod pixels;
mod rows;
mod sound;
mod token_roles;
mod tokenizer;
mod tokens;
mod waveforms;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

pub use chat::template_files;
pub use documents::{Document, documents};
pub use tokenizer::tokenizer_file;

use super::files::{self, FileKind};
use super::labels::Labels;
use super::table::Table;
use super::{ColumnNames, Sample, SampleKind, SampleOptions};
use crate::error::{Result, bail};
use crate::model::Input;
use crate::options::InputFile;

pub trait Reader: Send + Sync {
    fn kind(&self) -> SampleKind;

    /// The sample that these items make.
    fn read(&self, items: Range<usize>) -> Result<Sample>;

    /// The labels under `name`, or else those that the data holds under a usual name.
    fn labels(&self, name: Option<&str>) -> Result<Option<Labels>>;

    /// The tables whose rows are the items, if there are any.
    fn tables(&self) -> Vec<&Table> {
        Vec::new()
    }

    fn column_names(&self) -> Option<ColumnNames> {
        None
    }
}

#[derive(Clone)]
pub struct Source {
    pub reader: Arc<dyn Reader>,
    /// The items of each sample. There is at least one sample.
    pub samples: Vec<Range<usize>>,
    /// Each file and the number of its items.
    pub files: Vec<(PathBuf, usize)>,
    /// Whether the model takes any number of items, so that only the files decide how they are grouped.
    pub has_free_batches: bool,
}

pub fn open(set: &InputFile, inputs: &[Input], options: &SampleOptions, notes: &mut Vec<String>) -> Result<Source> {
    let tokenizer = options.reading.tokenizer.as_ref();
    let (kind, files) = files::find(set, tokenizer.is_some(), notes)?;
    let paths = || files.iter().map(|file| file.name().to_owned()).collect::<Vec<_>>();
    let source = match (kind, tokenizer) {
        (FileKind::Arrays, _) => arrays::open(&files, inputs, options, notes),
        (FileKind::Images, _) => images::open(set.name(), paths(), inputs, &options.reading, notes),
        (FileKind::Sounds, _) => waveforms::open(set.name(), paths(), inputs, notes),
        (FileKind::Text, Some(tokenizer)) => tokens::open(&files, tokenizer, inputs, options, notes),
        (FileKind::Text, None) => rows::open(&paths(), inputs, options, notes),
    };
    let source = source.map_err(|error| error.in_file(set))?;
    source.check_batches(&set.to_string(), notes)?;
    Ok(source)
}

impl Source {
    /// Groups the items of `files` in full batches.
    fn batched(reader: impl Reader + 'static, files: Vec<(PathBuf, usize)>, batch: usize) -> Self {
        let mut source = Self { reader: Arc::new(reader), samples: Vec::new(), files, has_free_batches: false };
        let count = source.items().checked_div(batch).unwrap_or(0);
        source.samples = (0..count).map(|index| index * batch..(index + 1) * batch).collect();
        source
    }

    pub fn items(&self) -> usize {
        self.files.iter().map(|(_, items)| items).sum()
    }

    /// Refuses a set without a full batch, and notes the items that are left over.
    fn check_batches(&self, name: &str, notes: &mut Vec<String>) -> Result<()> {
        let (used, items) = (self.samples.iter().map(Range::len).sum::<usize>(), self.items());
        if items == 0 {
            bail!("{name} holds no samples");
        }
        if used == 0 {
            bail!("{name} has too few rows to fill one batch of the model: {items}");
        }
        if used < items {
            notes.push(format!("{} of the {items} rows of {name} fill no batch and are left out", items - used));
        }
        Ok(())
    }
}

impl Source {
    pub fn from_samples(samples: Vec<Sample>) -> Self {
        let files = samples.iter().map(|sample| (PathBuf::from(&sample.name), 1)).collect();
        Self::batched(samples, files, 1)
    }
}

impl Reader for Vec<Sample> {
    fn kind(&self) -> SampleKind {
        SampleKind::Arrays
    }

    fn read(&self, items: Range<usize>) -> Result<Sample> {
        Ok(self[items.start].clone())
    }

    fn labels(&self, _: Option<&str>) -> Result<Option<Labels>> {
        Ok(None)
    }
}
