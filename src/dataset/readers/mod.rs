//! One reader for each kind of sample file.

mod arrays;
mod corpus;
mod cut;
mod images;
mod rows;
mod tokens;

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::files::{self, Kind};
use super::labels::Labels;
use super::{Input, Sample, SampleOptions};
use crate::error::{Result, bail};

pub trait Reader: Send + Sync {
    /// The sample that these items make.
    fn read(&self, items: Range<usize>) -> Result<Sample>;

    /// The labels under `name`, or else those that the data holds under a usual name.
    fn labels(&self, _name: Option<&str>) -> Result<Option<Labels>> {
        Ok(None)
    }
}

pub struct Source {
    pub reader: Box<dyn Reader>,
    /// The items of each sample.
    pub samples: Vec<Range<usize>>,
    /// Each file and the number of its items.
    pub files: Vec<(PathBuf, usize)>,
}

pub fn open(path: &Path, inputs: &[Input], options: &SampleOptions, notes: &mut Vec<String>) -> Result<Source> {
    let source = match files::find(path, options.tokenizer.is_some(), notes)? {
        (Kind::Arrays, files) => arrays::open(&files, inputs, options, notes),
        (Kind::Images, files) => images::open(path, files, inputs, options),
        (Kind::Text, files) => match &options.tokenizer {
            Some(tokenizer) => tokens::open(&files, tokenizer, inputs, options, notes),
            None => rows::open(&files, inputs, options, notes),
        },
    };
    let source = source.map_err(|error| error.in_file(path.display()))?;
    let (used, items) = (source.samples.iter().map(Range::len).sum::<usize>(), source.items());
    match (used, items) {
        (_, 0) => bail!("{} holds no samples", path.display()),
        (0, _) => bail!("{} has too few rows to fill one batch of the model: {items}", path.display()),
        _ if used < items => notes.push(format!(
            "{} of the {items} rows of {} fill no batch and are left out",
            items - used,
            path.display()
        )),
        _ => {}
    }
    Ok(source)
}

impl Source {
    /// Groups the items of `files` in full batches.
    fn batched(reader: impl Reader + 'static, files: Vec<(PathBuf, usize)>, batch: usize) -> Self {
        let mut source = Self { reader: Box::new(reader), samples: Vec::new(), files };
        let count = source.items().checked_div(batch).unwrap_or(0);
        source.samples = (0..count).map(|index| index * batch..(index + 1) * batch).collect();
        source
    }

    pub fn in_memory(samples: Vec<Sample>) -> Self {
        let files = samples.iter().map(|sample| (PathBuf::from(&sample.name), 1)).collect();
        Self::batched(samples, files, 1)
    }

    pub fn items(&self) -> usize {
        self.files.iter().map(|(_, items)| items).sum()
    }
}

impl Reader for Vec<Sample> {
    fn read(&self, items: Range<usize>) -> Result<Sample> {
        Ok(self[items.start].clone())
    }
}
