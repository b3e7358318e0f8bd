//! Samples from the rows of CSV and TSV files.

use std::ops::Range;
use std::path::PathBuf;

use super::{Reader, Source};
use crate::dataset::binding::requested;
use crate::dataset::convert::check_range;
use crate::dataset::files::extension_of;
use crate::dataset::labels::Labels;
use crate::dataset::numbers::is_number;
use crate::dataset::table::{Style, Table};
use crate::dataset::{Input, Sample, SampleOptions};
use crate::error::{Error, Result, bail, error};
use crate::ir::Tensor;
use crate::wording::list;

struct Rows {
    inputs: Vec<Input>,
    /// Each table, and the columns of each input.
    tables: Vec<(Table, Vec<Vec<usize>>)>,
    /// The table and row of each item.
    items: Vec<(usize, usize)>,
    /// `None` if a row fills the inputs whole.
    batch: Option<usize>,
}

pub fn open(files: &[PathBuf], inputs: &[Input], options: &SampleOptions, notes: &mut Vec<String>) -> Result<Source> {
    let batch = match inputs.iter().map(Input::dims).max_by_key(|dims| dims.len()) {
        Some(&[batch, _, ..]) if inputs.iter().all(|input| input.dims().first() == Some(&batch)) => {
            Some(batch.unwrap_or(1))
        }
        _ => None,
    };
    let keys = requested(inputs, &options.bindings);
    let mut tables = Vec::new();
    for file in files {
        let is_json = matches!(extension_of(file).as_str(), "jsonl" | "ndjson");
        let table = Table::read(file, Style { spaces_separate: true, is_heading: |_| false });
        let table = match table {
            Ok(table) if !is_json && !holds_prose(&table, inputs) => table,
            Err(error) if !is_json && extension_of(file) != "txt" => return Err(error),
            _ => return Err(needs_tokenizer().in_file(file.display())),
        };
        notes.extend(table.skipped_note());
        if !table.rows.is_empty() {
            let columns = bind(&table, inputs, keys.as_ref().map_err(Error::clone)?, batch.is_some());
            let columns = columns.map_err(|error| error.in_file(file.display()))?;
            tables.push((table, columns));
        }
    }
    let files = tables.iter().map(|(table, _)| (table.path.clone(), table.rows.len())).collect();
    let items = tables
        .iter()
        .enumerate()
        .flat_map(|(index, (table, _))| (0..table.rows.len()).map(move |row| (index, row)))
        .collect();
    Ok(Source::batched(Rows { inputs: inputs.to_vec(), tables, items, batch }, files, batch.unwrap_or(1)))
}

fn needs_tokenizer() -> Error {
    error!("the samples are text, not rows of numbers")
        .help("pass the model's tokenizer with --tokenizer tokenizer.json")
}

fn holds_prose(table: &Table, inputs: &[Input]) -> bool {
    let takes_tokens = inputs.iter().all(|input| !input.ty.is_float());
    table.rows.last().is_some_and(|row| {
        let words = row.cells.iter().filter(|cell| !is_number(cell)).count();
        words == row.cells.len() || takes_tokens && 2 * words >= row.cells.len()
    })
}

fn bind(table: &Table, inputs: &[Input], keys: &[Option<&str>], is_batched: bool) -> Result<Vec<Vec<usize>>> {
    let all = || 0..table.columns.len();
    let mut bound = Vec::new();
    for (input, key) in inputs.iter().zip(keys) {
        let width: Option<usize> = input.dims()[usize::from(is_batched)..].iter().copied().product();
        let is_named = |&column: &usize| {
            let name = &table.columns[column];
            input.is_called(name)
                || input.is_called(name.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches(['_', '.']))
        };
        let columns: Vec<_> = match key {
            Some(key) => columns_in(table, key)?,
            None if inputs.len() > 1 => all().filter(is_named).collect(),
            // Beside `x` and `z`, a `y` is a coordinate.
            None if width == Some(all().len()) && table.column("y").is_ok() => all().collect(),
            None => all().filter(|&column| Some(column) != table.label_column() && !table.is_index(column)).collect(),
        };
        let free_axes = input.dims()[usize::from(is_batched)..].len();
        if width.is_none() && free_axes > 1 {
            bail!("input {input} is {}, and a row does not tell its sizes", input.ty);
        }
        if columns.is_empty() || width.is_some_and(|width| width != columns.len()) {
            let wanted = width.map_or("some".to_owned(), |width| width.to_string());
            return Err(error!(
                "input {input} takes {wanted} numbers from each row, but {} columns go to it",
                columns.len()
            )
            .note(format!("the columns are {}", list(&table.columns)))
            .help(format!("choose them with --input {}=FIRST..LAST, or list them between commas", input.names[0])));
        }
        bound.push(columns);
    }
    Ok(bound)
}

/// `age,height` or `2..9`.
fn columns_in(table: &Table, list: &str) -> Result<Vec<usize>> {
    let mut columns = Vec::new();
    for part in list.split(',').map(str::trim) {
        let (first, last) = part.split_once("..").unwrap_or((part, part));
        columns.extend(table.column(first)?..=table.column(last)?);
    }
    Ok(columns)
}

impl Reader for Rows {
    fn read(&self, items: Range<usize>) -> Result<Sample> {
        let items = &self.items[items];
        let mut inputs = Vec::new();
        for (index, input) in self.inputs.iter().enumerate() {
            let scalar = input.scalar()?;
            let mut numbers = Vec::new();
            for &(table, row) in items {
                let (table, columns) = &self.tables[table];
                let row = &table.rows[row];
                for &column in &columns[index] {
                    let number = table.number(row, column)?;
                    check_range(number, scalar).map_err(|error| table.error(row, error.message()))?;
                    numbers.push(number);
                }
            }
            let size = |(axis, dim): (usize, &Option<usize>)| match self.batch {
                Some(batch) if axis == 0 => batch,
                _ => dim.unwrap_or(numbers.len() / items.len()),
            };
            let shape: Vec<_> = input.dims().iter().enumerate().map(size).collect();
            if shape.iter().product::<usize>() != numbers.len() {
                bail!("the rows of one batch differ in length");
            }
            inputs.push(Tensor::from_numbers(scalar, &shape, numbers));
        }
        let (table, row) = (&self.tables[items[0].0].0, items[0].1);
        Ok(Sample { name: format!("{}:{}", table.path.display(), table.rows[row].line), inputs })
    }

    fn labels(&self, name: Option<&str>) -> Result<Option<Labels>> {
        let tables = self.tables.iter().map(|(table, columns)| {
            (table, table.label_column().filter(|label| !columns.iter().flatten().any(|column| column == label)))
        });
        Labels::from_columns(tables, name)
    }
}
