//! CSV and TSV files as spreadsheets save them: any separator, titles, empty rows and columns.

use std::path::{Path, PathBuf};

use super::files::extension_of;
use super::labels::is_label_name;
use super::numbers::{DecimalMark, is_number};
use super::{binding, read_text};
use crate::error::{Error, Result, error};

pub struct Table {
    pub path: PathBuf,
    /// The name of each column; its number from 1, if there is no header.
    pub columns: Vec<String>,
    pub has_header: bool,
    pub rows: Vec<Row>,
    /// What stood above or below the data.
    pub skipped: Vec<Row>,
    mark: DecimalMark,
}

pub struct Row {
    pub line: u32,
    pub cells: Vec<String>,
}

/// What a table is expected to hold, which decides what can separate cells or head a column.
#[derive(Clone, Copy)]
pub struct Style {
    pub spaces_separate: bool,
    pub is_heading: fn(&str) -> bool,
}

impl Table {
    pub fn read(path: &Path, style: Style) -> Result<Self> {
        let text = read_text(path)?;
        let mut rows = split(&text, separator_of(&text, path, style));
        let width = usual_width(&rows);
        let filled = |row: &Row| row.cells.iter().filter(|cell| !cell.is_empty()).count();
        let usual_filled = most_common(rows.iter().map(filled));
        let is_remark = |row: &Row| {
            let is_sparse =
                row.cells.len() != width || filled(row) == 1 && usual_filled > 2 || 2 * filled(row) <= usual_filled;
            is_sparse && !row.cells.iter().all(|cell| cell.is_empty() || is_number(cell))
        };
        let mut titles = rows.iter().take_while(|row| is_remark(row)).count();
        if width == 1 && style.spaces_separate && rows.last().is_some_and(|row| is_number(&row.cells[0])) {
            titles = rows.iter().take_while(|row| !is_number(&row.cells[0])).count().saturating_sub(1);
        }
        // A row of group names may stand above the one that names the columns.
        let is_header = |row: &Row| {
            row.cells.iter().all(|cell| !is_number(cell)) && row.cells.iter().any(|cell| (style.is_heading)(cell))
        };
        if let [group, header, ..] = &rows[titles..]
            && is_header(header)
            && !group.cells.iter().any(|cell| is_number(cell))
            && width > 1
        {
            titles += 1;
        }
        let mut skipped: Vec<_> = rows.drain(..titles).collect();
        skipped.extend(rows.pop_if(|row| ["total", "totals", "sum"].contains(&row.cells[0].to_lowercase().as_str())));

        let mut table = Self {
            path: path.to_owned(),
            columns: Vec::new(),
            has_header: false,
            rows,
            skipped,
            mark: DecimalMark::Unknown,
        };
        table.make_rectangular(width)?;
        table.take_header(style);
        table.mark = DecimalMark::of(table.rows.iter().flat_map(|row| &row.cells).map(String::as_str));
        Ok(table)
    }

    /// A table of cells that are already apart.
    pub fn new(path: &Path, columns: Vec<String>, rows: Vec<Row>) -> Self {
        Self { path: path.to_owned(), columns, has_header: true, rows, skipped: Vec::new(), mark: DecimalMark::Point }
    }

    /// Also drops the columns that are empty throughout.
    fn make_rectangular(&mut self, width: usize) -> Result<()> {
        if let Some(row) = self.rows.iter().find(|row| row.cells.iter().skip(width).any(|cell| !cell.is_empty())) {
            return Err(self.error(row, format!("this row has {} cells, but the others have {width}", row.cells.len())));
        }
        self.rows.iter_mut().for_each(|row| row.cells.resize(width, String::new()));
        let is_used: Vec<_> = (0..width).map(|column| self.cells(column).any(|cell| !cell.is_empty())).collect();
        for row in &mut self.rows {
            let mut is_used = is_used.iter();
            row.cells.retain(|_| is_used.next() == Some(&true));
        }
        Ok(())
    }

    fn take_header(&mut self, style: Style) {
        let Some(first) = self.rows.first() else { return };
        let heads = |(column, cell): (usize, &String)| {
            let is_above_numbers = self.rows.len() > 1 && self.cells(column).skip(1).take(3).all(is_number);
            is_label_name(cell) || (style.is_heading)(cell) || is_above_numbers && !is_number(cell)
        };
        // pandas numbers the columns of a frame that has no names.
        let is_numbering = first.cells.len() > 2
            && first.cells.iter().zip(0..).all(|(cell, number)| *cell == format!("{number}"))
            && self.rows.get(1).is_some_and(|row| row.cells.iter().any(|cell| cell.contains('.')));
        let has_gap = |cell: &String| ["", "NA", "N/A", "#N/A", "?", "null"].contains(&cell.as_str());
        let is_data = first.cells.iter().skip(1).any(has_gap) && first.cells.iter().any(|cell| is_number(cell));
        self.has_header = is_numbering || !is_data && first.cells.iter().enumerate().any(heads);
        self.columns = match self.has_header {
            true => self.rows.remove(0).cells,
            false => (1..=first.cells.len()).map(|number| number.to_string()).collect(),
        };
        // Files that were joined repeat their header.
        self.rows.retain(|row| !self.has_header || row.cells != self.columns);
    }

    pub fn cells(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        self.rows.iter().map(move |row| row.cells[column].as_str())
    }

    /// The column of this name, in any case, or of this number from 1.
    pub fn column(&self, name: &str) -> Result<usize> {
        let named = self.columns.iter().position(|column| column.eq_ignore_ascii_case(name));
        let numbered = || name.parse::<usize>().ok()?.checked_sub(1).filter(|&column| column < self.columns.len());
        let names = || self.columns.iter().map(String::as_str).collect::<Vec<_>>();
        named.or_else(numbered).map_or_else(|| binding::position_of(name, &names()), Ok)
    }

    pub fn label_column(&self) -> Option<usize> {
        self.columns.iter().rposition(|name| is_label_name(name))
    }

    /// Whether a column only numbers or names the rows.
    pub fn is_index(&self, column: usize) -> bool {
        ["", "id", "idx", "index", "unnamed: 0"].contains(&self.columns[column].to_lowercase().as_str())
    }

    pub fn number(&self, row: &Row, column: usize) -> Result<f64> {
        let (cell, name) = (&row.cells[column], self.columns[column].escape_debug());
        let shown: String = cell.chars().take(40).collect();
        self.mark.parse(cell).ok_or_else(|| match cell {
            _ if cell.is_empty() => self.error(row, format!("column `{name}` is empty in this row")),
            _ if is_number(cell) => self
                .error(row, format!("{shown:?} in column `{name}` may hold a decimal mark or a thousands separator"))
                .help("save the numbers with decimal points and without separators"),
            _ => self.error(row, format!("{shown:?} in column `{name}` is not a number")),
        })
    }

    pub fn error(&self, row: &Row, message: impl Into<String>) -> Error {
        error!("{}", message.into()).at_line(row.line, None).in_file(self.path.display())
    }

    pub fn skipped_note(&self) -> Option<String> {
        let lines = crate::wording::list(self.skipped.iter().map(|row| row.line));
        (!lines.is_empty())
            .then(|| format!("passed over as a title or a total in {}: line {lines}", self.path.display()))
    }
}

/// The separator that cuts most of the first rows into equally many cells.
fn separator_of(text: &str, path: &Path, style: Style) -> u8 {
    let head = &text[..text.match_indices('\n').nth(200).map_or(text.len(), |(end, _)| end)];
    let agreement = |separator: u8| {
        let rows = split(head, separator);
        let width = usual_width(&rows);
        let agreeing = rows.iter().filter(|row| row.cells.len() == width).count();
        let is_prose =
            separator == b' ' && rows.last().is_some_and(|row| !row.cells.iter().any(|cell| is_number(cell)));
        // Under a lone heading, each comma belongs to its cell.
        let is_one_column = rows.first().is_some_and(|row| row.cells.len() == 1 && (style.is_heading)(&row.cells[0]));
        (width > 1 && 2 * agreeing > rows.len() && !is_prose && !is_one_column).then_some(agreeing)
    };
    // The last of equals wins: `1,5;2,5` has two cells.
    let candidates = b" |,;\t".iter().copied().skip(usize::from(!style.spaces_separate));
    let best = candidates.filter_map(|separator| Some((agreement(separator)?, separator))).max_by_key(|found| found.0);
    best.map_or(if extension_of(path) == "csv" { b',' } else { b'\t' }, |found| found.1)
}

/// The rows that are not empty.
fn split(text: &str, separator: u8) -> Vec<Row> {
    let read = |quoting| {
        let mut format = csv::ReaderBuilder::new();
        format.delimiter(separator).has_headers(false).flexible(true).quoting(quoting);
        let (mut line, mut counted) = (1, 0);
        let mut rows = Vec::new();
        // Reading cannot fail: the text is in memory and is UTF-8, and rows may differ in length.
        for record in format.from_reader(text.as_bytes()).into_records().flatten() {
            let start = record.position().map_or(counted, |position| position.byte() as usize);
            let start = start + text[start..].bytes().take_while(|&byte| byte == b'\n').count();
            line += text[counted..start].matches('\n').count() as u32;
            counted = start;
            let cells = record.iter().map(str::trim).filter(|cell| separator != b' ' || !cell.is_empty());
            rows.push(Row { line, cells: cells.map(str::to_owned).collect() });
        }
        let is_fence = |row: &Row| matches!(&row.cells[..], [only] if only.starts_with("```"));
        rows.retain(|row| row.cells.iter().any(|cell| !cell.is_empty()) && !is_fence(row));
        rows
    };
    if separator == b'\t' {
        // GLUE's files have no quoting: a sentence may just begin with a quotation mark.
        let rows = read(false);
        let is_quoted =
            |cell: &str| cell.strip_suffix('"').is_some_and(|inner| !inner.replace("\"\"", "").contains('"'));
        let has_stray_quote = rows
            .iter()
            .flat_map(|row| &row.cells)
            .any(|cell| cell.strip_prefix('"').is_some_and(|rest| !is_quoted(rest)));
        if has_stray_quote
            && rows.iter().skip_while(|row| row.cells.len() == 1).is_sorted_by(|a, b| a.cells.len() == b.cells.len())
        {
            return rows;
        }
    }
    read(true)
}

fn usual_width(rows: &[Row]) -> usize {
    most_common(rows.iter().map(|row| row.cells.len()))
}

/// The largest of the most frequent.
fn most_common(counts: impl Iterator<Item = usize>) -> usize {
    let mut counts: Vec<_> = counts.collect();
    counts.sort_unstable();
    counts.chunk_by(usize::eq).max_by_key(|run| run.len()).map_or(0, |run| run[0])
}
