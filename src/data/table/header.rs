//! Finds what stands above a table's data: titles, and the row that names the columns.

use super::split::most_common;
use super::{Content, Row, Table};
use crate::data::labels::is_label_name;
use crate::data::numbers::is_number;

/// How many of the first rows stand above the header or the data.
pub fn count_titles(rows: &[Row], width: usize, content: Content) -> usize {
    let has_number = |row: &Row| row.cells.iter().any(|cell| is_number(cell));
    if width == 1 && !content.is_text() && rows.last().is_some_and(|row| is_number(&row.cells[0])) {
        // The last line above a single column of numbers is its header.
        return rows.iter().take_while(|row| !is_number(&row.cells[0])).count().saturating_sub(1);
    }

    let filled = |row: &Row| row.cells.iter().filter(|cell| !cell.is_empty()).count();
    let usual_filled = most_common(rows.iter().map(filled));
    let is_sparse =
        |row: &Row| row.cells.len() != width || filled(row) == 1 && usual_filled > 2 || 2 * filled(row) <= usual_filled;
    let has_words = |row: &Row| row.cells.iter().any(|cell| !cell.is_empty() && !is_number(cell));
    let titles = rows.iter().take_while(|row| is_sparse(row) && has_words(row)).count();

    // A row of group names may stand above the one that names the columns.
    let [groups, header, ..] = &rows[titles..] else { return titles };
    let is_header = !has_number(header) && header.cells.iter().any(|cell| content.is_heading(cell));
    titles + usize::from(width > 1 && is_header && !has_number(groups))
}

impl Table {
    /// Makes the first row the names of the columns, if that is what it holds.
    pub(super) fn take_header(&mut self, content: Content) {
        let Some(first) = self.rows.first() else { return };
        if !self.starts_with_words(content) {
            if !matches!(content, Content::Numbers) || !self.starts_with_numbered_columns() {
                return;
            }
            self.notes.push(format!(
                "line {} of {} is taken for the names of the columns; if it is a sample, add a header above it",
                first.line,
                self.path.display()
            ));
        }
        self.has_header = true;
        self.columns = self.rows.remove(0).cells;
        // Files that were joined repeat their header.
        self.rows.retain(|row| row.cells != self.columns);
    }

    fn starts_with_words(&self, content: Content) -> bool {
        const GAPS: [&str; 6] = ["", "NA", "N/A", "#N/A", "?", "null"];
        let first = &self.rows[0].cells;
        let has_gap = first.iter().skip(1).any(|cell| GAPS.contains(&cell.as_str()));
        if has_gap && first.iter().any(|cell| is_number(cell)) {
            return false;
        }
        first.iter().enumerate().any(|(column, cell)| {
            let is_above_numbers = self.rows.len() > 1 && self.cells(column).skip(1).take(3).all(is_number);
            is_label_name(cell) || content.is_heading(cell) || is_above_numbers && !is_number(cell)
        })
    }

    /// Whether the first row names the columns with numbers: years, wavelengths, or pandas' 0, 1, 2.
    fn starts_with_numbered_columns(&self) -> bool {
        let columns: Vec<_> = (0..self.columns.len()).filter_map(|column| self.numbers_in(column)).collect();
        let Some(rows_below) = columns.iter().map(|column| column.below.len()).min() else { return false };
        let names: Vec<_> = columns.iter().map(|column| column.first).collect();
        if names.len() < 2 || rows_below == 0 {
            return false;
        }
        let second: Vec<_> = columns.iter().map(|column| column.below[0]).collect();
        let are_years = names.iter().all(|&name| name.fract() == 0.0 && (1800.0..2200.0).contains(&name));
        let is_monotonic = names.is_sorted_by(|a, b| a < b) || names.is_sorted_by(|a, b| a > b);

        let stands_apart = rows_below >= 3 && columns.iter().all(NumberColumn::starts_far_from_the_rest);
        if stands_apart && (are_years || is_monotonic) {
            return true;
        }
        if names.len() < 3 || !count_evenly(&names) || count_evenly(&second) {
            return false;
        }
        let is_pandas_numbering = names[..2] == [0.0, 1.0] && second.iter().any(|number| number.fract() != 0.0);
        are_years || is_pandas_numbering || rows_below >= 8 && columns.iter().all(NumberColumn::is_mostly_fractions)
    }

    /// `None` unless the column starts with a number.
    fn numbers_in(&self, column: usize) -> Option<NumberColumn> {
        /// Enough to show what a column is like.
        const ROWS: usize = 200;
        let mut numbers = self.cells(column).take(ROWS).map(|cell| self.mark.parse(cell));
        Some(NumberColumn { first: numbers.next()??, below: numbers.flatten().collect() })
    }
}

struct NumberColumn {
    first: f64,
    below: Vec<f64>,
}

impl NumberColumn {
    fn starts_far_from_the_rest(&self) -> bool {
        let least = self.below.iter().copied().fold(f64::INFINITY, f64::min);
        let greatest = self.below.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        // The fewer the rows, the less their span says.
        let reach = (greatest - least).max(1.0) * (1.0 + 30.0 / self.below.len() as f64);
        self.first < least - reach || self.first > greatest + reach
    }

    fn is_mostly_fractions(&self) -> bool {
        2 * self.below.iter().filter(|number| number.fract() != 0.0).count() > self.below.len()
    }
}

/// Whether `numbers` are whole, and rise or fall in equal steps.
fn count_evenly(numbers: &[f64]) -> bool {
    let step = numbers[1] - numbers[0];
    let are_whole = numbers.iter().all(|number| number.fract() == 0.0);
    are_whole && step != 0.0 && numbers.windows(2).all(|pair| pair[1] - pair[0] == step)
}
