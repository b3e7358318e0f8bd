//! CSV and TSV files as spreadsheets save them: any separator, titles, totals, empty rows and columns.
//! Parquet and JSON Lines files become the same tables.

mod header;
mod parquet;
mod records;
mod split;
mod totals;

use std::path::{Path, PathBuf};

pub use parquet::rows as parquet_rows;
pub use records::{JsonRow, MESSAGE_KEYS, Records};

use super::files::extension_of;
use super::labels::is_label_name;
use super::numbers::{DecimalMark, is_number};
use super::{binding, read_text};
use crate::error::{Error, Result};
use crate::wording::list;

pub struct Table {
    pub path: PathBuf,
    /// The name of each column; its number from 1, if there is no header.
    pub columns: Vec<String>,
    pub has_header: bool,
    pub rows: Vec<Row>,
    /// Which lines were taken for something other than data.
    pub notes: Vec<String>,
    mark: DecimalMark,
}

pub struct Row {
    pub line: u32,
    pub cells: Vec<String>,
}

/// What a table is expected to hold, which decides what can separate cells or head a column.
#[derive(Clone, Copy)]
pub enum Content {
    Numbers,
    Labels,
    /// With a test for the usual names of a column of text.
    Text(fn(&str) -> bool),
}

impl Content {
    fn is_text(self) -> bool {
        matches!(self, Self::Text(_))
    }

    fn is_heading(self, cell: &str) -> bool {
        matches!(self, Self::Text(is_heading) if is_heading(cell))
    }
}

impl Table {
    pub fn read(path: &Path, content: Content) -> Result<Self> {
        if extension_of(path) == "parquet" {
            return parquet::read(path, content);
        }
        let mut rows = split::rows_of(&read_text(&path.into())?, path, content);
        let width = split::usual_width(&rows);
        let mut skipped: Vec<_> = rows.drain(..header::count_titles(&rows, width, content)).collect();

        let mut table = Self { has_header: false, ..Self::new(path, Vec::new(), rows) };
        table.make_rectangular(width)?;
        table.mark = DecimalMark::of(table.rows.iter().flat_map(|row| &row.cells).map(String::as_str));
        table.take_header(content);
        skipped.extend(table.take_totals(content));
        table.drop_empty_unnamed_columns();

        if !skipped.is_empty() {
            let lines = list(skipped.iter().map(|row| row.line));
            table.notes.push(format!("passed over as a title or a total in {}: line {lines}", path.display()));
        }
        Ok(table)
    }

    /// A table of cells that are already apart.
    pub fn new(path: &Path, columns: Vec<String>, rows: Vec<Row>) -> Self {
        Self { path: path.to_owned(), columns, has_header: true, rows, notes: Vec::new(), mark: DecimalMark::Point }
    }

    /// Gives every row `width` cells, and then drops the columns that are empty throughout.
    fn make_rectangular(&mut self, width: usize) -> Result<()> {
        if let Some(row) = self.rows.iter().find(|row| row.cells.iter().skip(width).any(|cell| !cell.is_empty())) {
            return Err(self.error(row, format!("this row has {} cells, but the others have {width}", row.cells.len())));
        }
        for row in &mut self.rows {
            row.cells.resize(width, String::new());
        }
        self.columns = vec![String::new(); width];
        self.drop_empty_unnamed_columns();
        Ok(())
    }

    /// Such a column is a margin, or held only the word beside a total.
    fn drop_empty_unnamed_columns(&mut self) {
        for column in (0..self.columns.len()).rev() {
            let is_named = self.has_header && !self.columns[column].is_empty();
            if is_named || !self.cells(column).all(str::is_empty) {
                continue;
            }
            self.columns.remove(column);
            for row in &mut self.rows {
                row.cells.remove(column);
            }
        }
        if !self.has_header {
            self.columns = (1..=self.columns.len()).map(|number| number.to_string()).collect();
        }
    }

    pub fn cells(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        self.rows.iter().map(move |row| row.cells[column].as_str())
    }

    /// The column of this name; in another case if none has it exactly.
    pub fn column_named(&self, name: &str) -> Option<usize> {
        let exact = self.columns.iter().position(|column| column == name);
        exact.or_else(|| self.columns.iter().position(|column| column.eq_ignore_ascii_case(name)))
    }

    /// The column of this name, or of this number from 1.
    pub fn column(&self, name: &str) -> Result<usize> {
        if let Some(column) = self.column_named(name) {
            return Ok(column);
        }
        match name.parse::<usize>() {
            Ok(number) if (1..=self.columns.len()).contains(&number) => Ok(number - 1),
            _ => binding::position_of(name, &self.columns.iter().map(String::as_str).collect::<Vec<_>>()),
        }
    }

    pub fn label_column(&self) -> Option<usize> {
        self.columns.iter().rposition(|name| is_label_name(name))
    }

    /// Whether a column is the index that pandas writes.
    pub fn is_unnamed(&self, column: usize) -> bool {
        let name = &self.columns[column];
        name.is_empty() || name.eq_ignore_ascii_case("unnamed: 0") || name.starts_with("__index_level_")
    }

    /// Whether a column only numbers or names the rows.
    pub fn is_index(&self, column: usize) -> bool {
        const NAMES: [&str; 5] = ["id", "idx", "index", "row_id", "sample_id"];
        self.is_unnamed(column) || NAMES.iter().any(|name| self.columns[column].eq_ignore_ascii_case(name))
    }

    pub fn number(&self, row: &Row, column: usize) -> Result<f64> {
        let cell = &row.cells[column];
        if let Some(number) = self.mark.parse(cell) {
            return Ok(number);
        }
        let (name, shown) = (self.columns[column].escape_debug(), cell.chars().take(40).collect::<String>());
        if cell.is_empty() {
            return Err(self.error(row, format!("column `{name}` is empty in this row")));
        }
        if is_number(cell) {
            return Err(self
                .error(row, format!("{shown:?} in column `{name}` may hold a decimal mark or a thousands separator"))
                .help("save the numbers with decimal points and without separators"));
        }
        Err(self.error(row, format!("{shown:?} in column `{name}` is not a number")))
    }

    pub fn error(&self, row: &Row, message: impl Into<String>) -> Error {
        Error::new(message).at_line(row.line, None).in_file(self.path.display())
    }
}
