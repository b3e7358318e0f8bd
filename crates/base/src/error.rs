//! The one error type: what went wrong, where, and what to do about it.

use std::fmt;
use std::path::Path;

/// The result of anything that bad input can make fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, worded for the person who ran the tool.
#[derive(Clone, Debug)]
pub struct Error(Box<Parts>);

#[derive(Clone, Debug, Default)]
struct Parts {
    message: String,
    file: Option<String>,
    line: Option<(u32, Option<u32>)>,
    notes: Vec<String>,
    help: Option<String>,
    is_usage: bool,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Parts { message: message.into(), ..Parts::default() }))
    }

    /// A failed file operation; `action` is a verb such as "read".
    pub fn io(action: &str, path: &Path, cause: &std::io::Error) -> Self {
        Self::new(format!("cannot {action} {}: {cause}", path.display()))
    }

    /// Names the file at fault, unless a deeper layer already has.
    pub fn in_file(mut self, file: impl fmt::Display) -> Self {
        self.0.file.get_or_insert_with(|| file.to_string());
        self
    }

    /// Names the module that a line number refers to. An error without a line is not about it.
    pub fn in_module(self, file: impl fmt::Display) -> Self {
        if self.0.line.is_some() { self.in_file(file) } else { self }
    }

    /// Points at a line and perhaps a column, both counted from 1, unless a deeper layer has.
    pub fn at_line(mut self, line: u32, column: Option<u32>) -> Self {
        if self.0.file.is_none() {
            self.0.line.get_or_insert((line, column));
        }
        self
    }

    /// Adds a detail, such as the values found or quoted source. It may span lines.
    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.0.notes.push(note.into());
        self
    }

    /// Says what to do, unless a deeper layer already has.
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help.get_or_insert_with(|| help.into());
        self
    }

    /// Blames the options themselves, whatever the model and the samples are.
    pub fn of_usage(mut self) -> Self {
        self.0.is_usage = true;
        self
    }

    /// Whether an option is unknown, has a bad value, or does not go with another.
    pub fn is_usage(&self) -> bool {
        self.0.is_usage
    }

    /// The line at fault, if there is one.
    pub fn line(&self) -> Option<u32> {
        self.0.line.map(|(line, _)| line)
    }

    /// The cause in one line, without its place or advice.
    pub fn message(&self) -> &str {
        &self.0.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Parts { message, file, line, notes, help, .. } = &*self.0;
        f.write_str(message)?;
        match (file, line) {
            (Some(file), Some((line, _))) => write!(f, "\n  --> {file}:{line}")?,
            (Some(file), None) => write!(f, "\n  --> {file}")?,
            (None, Some((line, _))) => write!(f, "\n  --> line {line}")?,
            (None, None) => {}
        }
        if let Some((_, Some(column))) = line {
            write!(f, ":{column}")?;
        }
        for text in notes.iter().flat_map(|note| note.lines()) {
            write!(f, "\n  {text}")?;
        }
        help.iter().try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

impl std::error::Error for Error {}

/// Builds an [`Error`] from a format string.
#[macro_export]
macro_rules! format_error {
    ($($format:tt)*) => { $crate::error::Error::new(format!($($format)*)) };
}

/// Returns an [`Error`] built from a format string.
#[macro_export]
macro_rules! bail {
    ($($format:tt)*) => { return Err($crate::error::Error::new(format!($($format)*))) };
}

pub use crate::{bail, format_error as error};

/// Up to three of `candidates` that look most like `typed`, for "did you mean" advice.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let mut scored: Vec<_> =
        candidates.into_iter().map(|name| (strsim::normalized_damerau_levenshtein(typed, name), name)).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    scored.dedup_by_key(|(_, name)| *name);
    scored.into_iter().take(3).map(|(_, name)| name).collect()
}
