//! Labels from class folders and table columns, where classes may have names.

use std::path::Path;

use super::{Labels, class_of};
use crate::data::files::{subfolder_holding, subfolder_names};
use crate::data::numbers::is_number;
use crate::data::table::Table;
use crate::error::{Result, error};
use crate::wording::list;

/// Sorted by code point, as torchvision's `ImageFolder` and scikit-learn's `LabelEncoder` sort them.
pub struct ClassNames(Vec<String>);

impl ClassNames {
    fn new(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut names: Vec<String> = names.into_iter().map(Into::into).collect();
        names.sort_unstable();
        names.dedup();
        Self(names)
    }

    fn position(&self, name: &str) -> Option<i64> {
        Some(self.0.binary_search_by(|known| known.as_str().cmp(name)).ok()? as i64)
    }

    /// Turns the positions of names in `rows` into the classes of a model that has `classes` of them,
    /// and says how. A name's position is its class only if no name is absent.
    pub fn number(&self, rows: &mut [Vec<i64>], classes: usize) -> Result<String> {
        let Self(names) = self;
        let written: Option<Vec<i64>> = names.iter().map(|name| name.parse().ok()).collect();
        if names.len() == classes {
            let numbered = list(names.iter().enumerate().map(|(number, name)| format!("{name} = {number}")));
            let mut note = format!("classes are numbered in the order of their names: {numbered}");
            if written.is_some_and(|numbers| !numbers.is_sorted()) {
                note += ". That is ImageFolder's order, which differs from that of the numbers; \
                         for theirs, pad the names with zeros";
            }
            return Ok(note);
        }
        let Some(written) = written else {
            return Err(error!("there are {} class names, but the model has {classes} outputs", names.len())
                .note(format!("the names are {}, and their order does not tell which output is which", list(names)))
                .help("give each sample's class as a number, from 0"));
        };
        for label in rows.iter_mut().flatten() {
            *label = written[*label as usize];
        }
        Ok(format!(
            "there are {} class folders for {classes} outputs, so each folder's name is its class, \
             and not its place in the order as in ImageFolder",
            names.len()
        ))
    }
}

impl Labels {
    /// The first folder below `root` is each file's class. A folder without samples is a class too.
    /// `files` come with their numbers of items. `None` unless there are several such folders.
    pub(in crate::data) fn from_subfolders<'a>(
        root: &Path,
        files: impl Iterator<Item = (&'a Path, usize)>,
    ) -> Result<Option<Self>> {
        if !root.is_dir() {
            return Ok(None);
        }
        let names = ClassNames::new(subfolder_names(root)?);
        let (mut values, mut outside) = (Vec::new(), None);
        for (file, items) in files {
            match subfolder_holding(file, root).and_then(|folder| names.position(&folder)) {
                Some(class) => values.extend(std::iter::repeat_n(class, items)),
                None => outside = outside.or(Some(file)),
            }
        }
        if names.0.len() < 2 || values.is_empty() {
            return Ok(None);
        }
        if let Some(file) = outside {
            return Err(
                error!("{} lies in no class folder", file.display()).help("move it into one, or out of the set")
            );
        }
        Ok(Some(Self { names: Some(names), ..Self::from_list(values) }))
    }

    /// The cells of one column of each table: all numbers, or all names.
    pub(in crate::data) fn from_columns(columns: &[(&Table, usize)]) -> Result<Self> {
        let cells = || columns.iter().flat_map(|&(table, column)| table.cells(column));
        if cells().all(|cell| !cell.is_empty() && !is_number(cell)) {
            let names = ClassNames::new(cells());
            let labels = Self::from_list(cells().filter_map(|cell| names.position(cell)));
            return Ok(Self { names: Some(names), ..labels });
        }
        let mut values = Vec::new();
        for &(table, column) in columns {
            for row in &table.rows {
                let class = class_of(table.number(row, column)?);
                values.push(class.map_err(|error| table.error(row, error.message()))?);
            }
        }
        Ok(Self::from_list(values))
    }
}
