//! How one set of samples is read.

use serde::{Deserialize, Serialize};

use crate::flag::{self, Flag};
use crate::options::{Binding, InputFile, Reading};

/// For each input, the names of the table columns that feed it.
pub type ColumnNames = Vec<Vec<String>>;

#[derive(Clone, Default)]
pub struct SampleOptions {
    pub reading: Reading,
    pub no_labels: bool,
    /// More text to calibrate a language model on.
    pub extra_text: Option<InputFile>,
    /// The quantized model rounds its state, so a text must go through that to show the loss.
    pub has_narrow_state: bool,
    /// A column that holds labels under a name of its own, and so feeds no input.
    pub label_column: Option<String>,
    /// The columns of another set of the same job. A table that has them all is read in their order.
    pub column_order: Option<ColumnNames>,
}

impl SampleOptions {
    pub fn new(reading: &Reading) -> Self {
        Self { reading: reading.clone(), ..Self::default() }
    }

    pub fn limit(&self) -> Option<usize> {
        self.reading.limit.map(usize::from)
    }

    /// Each argument that the user has bound, and its key.
    pub fn bindings(&self) -> Vec<(String, String)> {
        self.reading.input.iter().map(|Binding { argument, key }| (argument.clone(), key.clone())).collect()
    }
}

/// What a set of samples is made from.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum SampleKind {
    Arrays,
    Images,
    Sounds,
    Rows,
    Text,
}

impl SampleKind {
    /// The options that its reader follows.
    pub fn options(self) -> &'static [Flag<'static>] {
        match self {
            Self::Arrays | Self::Rows => &[flag::LIMIT, flag::INPUT],
            Self::Images => &[flag::LIMIT, flag::IMAGE_PREPROCESS, flag::MEAN, flag::STD, flag::RESIZE, flag::CROP],
            Self::Sounds => &[flag::LIMIT],
            Self::Text => &[flag::LIMIT, flag::INPUT, flag::TOKENIZER, flag::TEXT_LAYOUT],
        }
    }
}
