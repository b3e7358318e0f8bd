//! The right answers that accuracy is measured against.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::Path;

use super::files::{Kind, kind_of, stem_of};
use super::numbers::is_number;
use super::open_arrays;
use super::readers::Source;
use super::table::{Style, Table};
use crate::error::{Result, bail, error};
use crate::ir::Tensor;
use crate::wording::list;

/// Class numbers, in rows of equal length.
pub struct Labels {
    values: Vec<i64>,
    rows: usize,
    /// Whether a row belongs to a sample, and not to an item.
    is_per_sample: bool,
    pub note: Option<String>,
}

pub fn is_label_name(name: &str) -> bool {
    ["label", "labels", "target", "targets", "class", "class_id", "y"]
        .iter()
        .any(|known| name.eq_ignore_ascii_case(known))
}

impl Labels {
    pub fn new(values: Vec<i64>, rows: usize) -> Self {
        Self { values, rows, is_per_sample: false, note: None }
    }

    pub fn read(place: &Path, source: &Source) -> Result<Self> {
        if place.is_dir() {
            let files = source.files.iter().map(|(file, items)| (file.as_path(), *items));
            return Self::from_subfolders(place, files)
                .ok_or_else(|| error!("the samples do not lie in class subfolders of this folder"));
        }
        if !place.exists() {
            let column = source.reader.labels(Some(&place.to_string_lossy()))?;
            return column.ok_or_else(|| error!("--labels names no file, and no column or key of the samples"));
        }
        if kind_of(place) != Some(Kind::Arrays) {
            return Self::from_table(
                &Table::read(place, Style { spaces_separate: true, is_heading: |_| false })?,
                source,
            );
        }
        let arrays = open_arrays(place)?;
        let Some(array) = arrays.iter().find(|array| arrays.len() == 1 || is_label_name(&array.name)) else {
            bail!("none of these arrays is called `labels`: {}", list(arrays.iter().map(|array| &array.name)));
        };
        Ok(Self::new(Self::classes_in(&array.read()?)?, array.shape.first().copied().unwrap_or(1)))
    }

    /// Float rows that each hold a single 1 are one-hot classes.
    pub fn classes_in(tensor: &Tensor) -> Result<Vec<i64>> {
        let numbers: Vec<_> = tensor.numbers().collect();
        if let [_, classes @ (2..)] = *tensor.shape()
            && tensor.scalar().is_float()
        {
            let hot = |row: &[f64]| {
                row.iter().position(|&x| x == 1.0).filter(|_| row.iter().filter(|&&x| x != 0.0).count() == 1)
            };
            if let Some(classes) = numbers.chunks(classes).map(|row| Some(hot(row)? as i64)).collect() {
                return Ok(classes);
            }
        }
        numbers.into_iter().map(class_of).collect()
    }

    /// The first folder below `root` is each file's class.
    pub fn from_subfolders<'a>(root: &Path, files: impl Iterator<Item = (&'a Path, usize)>) -> Option<Self> {
        let root = std::path::absolute(root).ok()?;
        let mut names = Vec::new();
        for (file, items) in files {
            let file = std::path::absolute(file).ok()?;
            let class = file.parent()?.strip_prefix(&root).ok()?.iter().next()?.to_string_lossy().into_owned();
            names.extend(std::iter::repeat_n(class, items));
        }
        let numbers: Option<Vec<_>> = names.iter().map(|name| name.parse().ok()).collect();
        let labels = numbers.map_or_else(
            || Self::from_names(names.iter().map(String::as_str)),
            |numbers| Self::new(numbers, names.len()),
        );
        names.iter().any(|name| *name != names[0]).then_some(labels)
    }

    /// Numbers classes in the order of their names, as torchvision and scikit-learn do.
    fn from_names<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Self {
        let mut classes: Vec<_> = names.clone().collect();
        let rows = classes.len();
        classes.sort_unstable();
        classes.dedup();
        let values = names.map(|name| classes.partition_point(|class| *class < name) as i64).collect();
        let numbered = list(classes.iter().enumerate().map(|(number, class)| format!("{class} = {number}")));
        Self {
            note: Some(format!("classes are numbered in the order of their names: {numbered}")),
            ..Self::new(values, rows)
        }
    }

    /// The column `name` of each table, or else its usual label column.
    pub fn from_columns<'a>(
        tables: impl Iterator<Item = (&'a Table, Option<usize>)>,
        name: Option<&str>,
    ) -> Result<Option<Self>> {
        let columns = tables.map(|(table, usual)| Some((table, name.map_or(usual, |name| table.column(name).ok())?)));
        let Some(columns) = columns.collect::<Option<Vec<_>>>() else { return Ok(None) };
        let cells = columns.iter().flat_map(|&(table, column)| table.cells(column));
        if cells.clone().all(|cell| !cell.is_empty() && !is_number(cell)) {
            return Ok(Some(Self::from_names(cells)));
        }
        let mut values = Vec::new();
        for &(table, column) in &columns {
            for row in &table.rows {
                values.push(class_of(table.number(row, column)?).map_err(|error| table.error(row, error.message()))?);
            }
        }
        Ok(Some(Self::new(values, cells.count())))
    }

    fn from_table(table: &Table, source: &Source) -> Result<Self> {
        let columns = || 0..table.columns.len();
        let stems: HashSet<_> = source.files.iter().map(|(file, _)| stem_of(file)).collect();
        let names_files = |&column: &usize| {
            table
                .cells(column)
                .take(1)
                .any(|cell| kind_of(cell.as_ref()).is_some() || !is_number(cell) && stems.contains(cell))
        };
        let files = columns().find(names_files);
        let candidates: Vec<_> = columns().filter(|&column| Some(column) != files && !table.is_index(column)).collect();
        let column = match (table.label_column(), &candidates[..]) {
            (Some(column), _) | (None, &[column]) => column,
            _ if table.rows.is_empty() => bail!("the file holds no labels"),
            // All labels on one line, or one row of labels for each sample.
            (None, _) if !table.has_header && files.is_none() && (table.rows.len() == 1 || candidates.len() > 2) => {
                let cells =
                    table.rows.iter().flat_map(|row| columns().map(move |column| class_of(table.number(row, column)?)));
                return Ok(Self::new(cells.collect::<Result<_>>()?, table.rows.len()));
            }
            _ => return Err(error!("cannot tell which column holds the labels").help("head it `label`")),
        };
        let labels = Self::from_columns([(table, Some(column))].into_iter(), None)?
            .ok_or_else(|| error!("the file holds no labels"))?;
        match files {
            Some(files) => labels.by_file(table.cells(files), source),
            None => Ok(labels),
        }
    }

    /// Puts the labels of the `named` files in the order of the samples.
    fn by_file<'a>(self, named: impl Iterator<Item = &'a str>, source: &Source) -> Result<Self> {
        let by_name: HashMap<_, _> =
            named.map(|name| name.replace('\\', "/").trim_start_matches("./").to_owned()).zip(&self.values).collect();
        let mut values = Vec::new();
        for (file, items) in &source.files {
            let path = file.to_string_lossy().replace('\\', "/");
            let tails = [&path[..]].into_iter().chain(path.match_indices('/').map(|(slash, _)| &path[slash + 1..]));
            let Some(&&label) = tails.chain([&stem_of(file)[..]]).find_map(|name| by_name.get(name)) else {
                bail!("no row gives the label of {}", file.display());
            };
            values.extend(std::iter::repeat_n(label, *items));
        }
        Ok(Self { rows: values.len(), values, ..self })
    }

    /// Checks that there are labels for every item or sample.
    pub fn fitted(self, source: &Source) -> Result<Self> {
        let (items, count) = (source.items(), self.values.len());
        let is_even = count > 0 && count.is_multiple_of(self.rows);
        match self.rows {
            rows if is_even && rows == items => Ok(self),
            _ if count == items => Ok(Self { rows: items, ..self }),
            rows if is_even && rows == source.samples.len() => Ok(Self { is_per_sample: true, ..self }),
            rows => Err(error!("there are {} labels for {items} samples", rows.min(count))
                .help("give one for each sample, in natural name order")),
        }
    }

    pub fn of(&self, sample: usize, items: Range<usize>) -> Vec<i64> {
        let width = self.values.len() / self.rows;
        let rows = if self.is_per_sample { sample..sample + 1 } else { items };
        self.values[rows.start * width..rows.end * width].to_vec()
    }
}

fn class_of(number: f64) -> Result<i64> {
    if number.fract() != 0.0 {
        bail!("the label {number} is not a class number");
    }
    Ok(number as i64)
}
