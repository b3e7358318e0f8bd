//! Samples from the rows of CSV, TSV and Parquet files.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::{Reader, Source};
use crate::data::binding::requested;
use crate::data::convert::check_range;
use crate::data::files::extension_of;
use crate::data::labels::Labels;
use crate::data::numbers::is_number;
use crate::data::table::{Content, Table};
use crate::data::{ColumnNames, Sample, SampleKind, SampleOptions};
use crate::error::{Error, Result, bail, error};
use crate::flag::{INPUT, TOKENIZER};
use crate::ir::Tensor;
use crate::model::Input;
use crate::wording::list;

struct Rows {
    inputs: Vec<Input>,
    tables: Vec<BoundTable>,
    /// The table and row of each item.
    items: Vec<(usize, usize)>,
    /// `None` if a row fills the inputs whole.
    batch: Option<usize>,
}

struct BoundTable {
    table: Table,
    /// The columns of each input.
    columns: Vec<Vec<usize>>,
}

pub fn open(files: &[PathBuf], inputs: &[Input], options: &SampleOptions, notes: &mut Vec<String>) -> Result<Source> {
    let mut reader = Rows { inputs: inputs.to_vec(), tables: Vec::new(), items: Vec::new(), batch: batch_of(inputs) };
    for file in files {
        let mut table = read_numbers(file, inputs)?;
        notes.append(&mut table.notes);
        if table.rows.is_empty() {
            continue;
        }
        let columns = reader.columns_for(&table, options, notes).map_err(|error| error.in_file(file.display()))?;
        reader.items.extend((0..table.rows.len()).map(|row| (reader.tables.len(), row)));
        reader.tables.push(BoundTable { table, columns });
    }
    let files = reader.tables.iter().map(|bound| (bound.table.path.clone(), bound.table.rows.len())).collect();
    let batch = reader.batch.unwrap_or(1);
    Ok(Source::batched(reader, files, batch))
}

/// The rows in a batch, if all inputs start with one batch axis.
fn batch_of(inputs: &[Input]) -> Option<usize> {
    let &[batch, _, ..] = inputs.iter().map(Input::dims).max_by_key(|dims| dims.len())? else { return None };
    inputs.iter().all(|input| input.dims().first() == Some(&batch)).then(|| batch.unwrap_or(1))
}

fn read_numbers(file: &Path, inputs: &[Input]) -> Result<Table> {
    let needs_tokenizer = error!("the samples are text, not rows of numbers")
        .in_file(file.display())
        .help(format!("pass the model's tokenizer with {TOKENIZER} tokenizer.json"));
    let extension = extension_of(file);
    if matches!(extension.as_str(), "jsonl" | "ndjson") {
        return Err(needs_tokenizer);
    }
    match Table::read(file, Content::Numbers) {
        Ok(table) if !holds_prose(&table, inputs) => Ok(table),
        Err(error) if extension != "txt" => Err(error),
        _ => Err(needs_tokenizer),
    }
}

fn holds_prose(table: &Table, inputs: &[Input]) -> bool {
    let Some(row) = table.rows.last() else { return false };
    let takes_tokens = inputs.iter().all(|input| !input.ty.is_float());
    let words = row.cells.iter().filter(|cell| !is_number(cell)).count();
    words == row.cells.len() || takes_tokens && 2 * words >= row.cells.len()
}

impl BoundTable {
    fn column_names(&self) -> ColumnNames {
        let names = |columns: &Vec<usize>| columns.iter().map(|&column| self.table.columns[column].clone()).collect();
        self.columns.iter().map(names).collect()
    }
}

impl Rows {
    /// The columns of `table` that feed each input. A table with a header follows the first such table.
    fn columns_for(&self, table: &Table, options: &SampleOptions, notes: &mut Vec<String>) -> Result<Vec<Vec<usize>>> {
        if !table.has_header {
            return self.bind(table, options);
        }
        let first = self.tables.iter().find(|first| first.table.has_header);
        if let Some(first) = first.filter(|first| first.table.columns == table.columns) {
            return Ok(first.columns.clone());
        }
        let names = first.map(BoundTable::column_names).or_else(|| options.column_order.clone());
        let Some(names) = names else { return self.bind(table, options) };

        if let Some(columns) = columns_named(table, &names) {
            if self.bind(table, options).is_ok_and(|bound| bound != columns) {
                let (file, names) = (table.path.display(), list(names.concat()));
                notes.push(format!("the columns of {file} are matched by name to the order {names}"));
            }
            return Ok(columns);
        }
        match first {
            Some(first) if options.bindings().is_empty() => Err(other_columns(table, first)),
            None if options.bindings().is_empty() => {
                let (file, names) = (table.path.display(), list(names.concat()));
                notes.push(format!("{file} lacks some of the columns {names}, so its own are taken in their order"));
                self.bind(table, options)
            }
            _ => self.bind(table, options),
        }
    }

    /// By `--input`; by the inputs' names, if there are several; or else all columns that hold data.
    fn bind(&self, table: &Table, options: &SampleOptions) -> Result<Vec<Vec<usize>>> {
        let mut bound = Vec::new();
        for (input, key) in self.inputs.iter().zip(requested(&self.inputs, &options.bindings())?) {
            let row_dims = &input.dims()[usize::from(self.batch.is_some())..];
            let width: Option<usize> = row_dims.iter().copied().product();
            if width.is_none() && row_dims.len() > 1 {
                bail!("input {input} is {}, and a row does not tell its sizes", input.ty);
            }
            let columns: Vec<_> = match key {
                Some(key) => columns_in(table, key)?,
                None if self.inputs.len() > 1 => {
                    (0..table.columns.len()).filter(|&column| is_named_after(&table.columns[column], input)).collect()
                }
                None => data_columns(table, width, options),
            };
            if columns.is_empty() || width.is_some_and(|width| width != columns.len()) {
                return Err(wrong_width(table, input, width, columns.len()));
            }
            bound.push(columns);
        }
        Ok(bound)
    }

    fn tensor(&self, index: usize, items: &[(usize, usize)]) -> Result<Tensor> {
        let input = &self.inputs[index];
        let scalar = input.scalar()?;
        let mut numbers = Vec::new();
        for &(table, row) in items {
            let BoundTable { table, columns } = &self.tables[table];
            let row = &table.rows[row];
            for &column in &columns[index] {
                let number = table.number(row, column)?;
                check_range(number, scalar).map_err(|error| table.error(row, error.message()))?;
                numbers.push(number);
            }
        }
        let mut shape: Vec<_> = input.dims().iter().map(|dim| dim.unwrap_or(numbers.len() / items.len())).collect();
        if let Some(batch) = self.batch {
            shape[0] = batch;
        }
        if shape.iter().product::<usize>() != numbers.len() {
            bail!("the rows of one batch differ in length");
        }
        Ok(Tensor::from_numbers(scalar, &shape, numbers))
    }
}

/// The columns that hold neither ids nor labels, for an input of `width` numbers.
fn data_columns(table: &Table, width: Option<usize>, options: &SampleOptions) -> Vec<usize> {
    let mut columns: Vec<_> = (0..table.columns.len()).filter(|&column| !table.is_index(column)).collect();
    let named = options.label_column.as_ref().and_then(|name| table.column(name).ok());
    let Some(labels) = named.or(table.label_column()) else { return columns };
    // Beside `x` and `z`, a `y` is a coordinate. Under --no-labels, a `class` may be a feature too.
    let may_be_feature = options.no_labels || named.is_none() && table.columns[labels].eq_ignore_ascii_case("y");
    if !may_be_feature || width != Some(columns.len()) {
        columns.retain(|&column| column != labels);
    }
    columns
}

/// `None` unless `table` has exactly one column of each of these names.
fn columns_named(table: &Table, names: &ColumnNames) -> Option<Vec<Vec<usize>>> {
    let only = |name: &String| {
        let is_repeated = table.columns.iter().filter(|column| *column == name).count() > 1;
        if is_repeated { None } else { table.column_named(name) }
    };
    names.iter().map(|names| names.iter().map(only).collect()).collect()
}

/// Whether a column is called `x`, `x0` or `x_0` for an input `x`.
fn is_named_after(column: &str, input: &Input) -> bool {
    let stem = column.trim_end_matches(|letter: char| letter.is_ascii_digit()).trim_end_matches(['_', '.']);
    input.is_called(column) || input.is_called(stem)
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

fn wrong_width(table: &Table, input: &Input, width: Option<usize>, found: usize) -> Error {
    let wanted = width.map_or("some".to_owned(), |width| width.to_string());
    error!("input {input} takes {wanted} numbers from each row, but {found} columns go to it")
        .note(format!("the columns are {}", list(&table.columns)))
        .help(format!("choose them with {INPUT} {}=FIRST..LAST, or list them between commas", input.names[0]))
}

fn other_columns(table: &Table, first: &BoundTable) -> Error {
    error!("this table's columns are not those of {}", first.table.path.display())
        .note(format!("there the inputs come from {}", list(first.column_names().concat())))
        .note(format!("here the columns are {}", list(&table.columns)))
        .help(format!("give the columns the same names, or choose them by number with {INPUT} ARG=FIRST..LAST"))
}

impl Reader for Rows {
    fn kind(&self) -> SampleKind {
        SampleKind::Rows
    }

    fn read(&self, items: Range<usize>) -> Result<Sample> {
        let items = &self.items[items];
        let inputs = (0..self.inputs.len()).map(|index| self.tensor(index, items)).collect::<Result<_>>()?;
        let (table, row) = (&self.tables[items[0].0].table, items[0].1);
        Ok(Sample { name: format!("{}:{}", table.path.display(), table.rows[row].line), inputs })
    }

    fn labels(&self, name: Option<&str>) -> Result<Option<Labels>> {
        let mut found = Vec::new();
        for BoundTable { table, columns } in &self.tables {
            let column = match name {
                Some(name) => table.column(name).ok(),
                None => table.label_column().filter(|column| !columns.concat().contains(column)),
            };
            let Some(column) = column else { return Ok(None) };
            found.push((table, column));
        }
        Labels::from_columns(&found).map(Some)
    }

    fn tables(&self) -> Vec<&Table> {
        self.tables.iter().map(|bound| &bound.table).collect()
    }

    fn column_names(&self) -> Option<ColumnNames> {
        self.tables.iter().find(|bound| bound.table.has_header).map(BoundTable::column_names)
    }
}
