//! Finds the rows that sum up a table's data, and so are no samples.

use super::{Content, Row, Table};
use crate::data::numbers::is_number;

const SUMMARY_WORDS: [&str; 14] = [
    "total", "totals", "subtotal", "sum", "overall", "mean", "average", "avg", "median", "min", "max", "std", "stdev",
    "count",
];

/// Whether a cell says something like `Grand Total`, `Sum:` or `Average of all`.
fn is_summary_title(cell: &str) -> bool {
    let words: Vec<_> = cell.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    words.len() <= 4 && words.iter().any(|word| SUMMARY_WORDS.iter().any(|known| word.eq_ignore_ascii_case(known)))
}

impl Table {
    /// Removes the totals, subtotals and means, and returns them.
    pub(super) fn take_totals(&mut self, content: Content) -> Vec<Row> {
        let columns = self.title_columns(content);
        let has_title = |row: &mut Row| columns.iter().any(|&column| is_summary_title(&row.cells[column]));
        let mut totals: Vec<_> = self.rows.extract_if(.., has_title).collect();

        if self.ends_with_bare_total() || self.ends_without_its_number() {
            totals.extend(self.rows.pop());
        } else if matches!(content, Content::Numbers) && totals.is_empty() && !self.rows.is_empty() {
            let ends = [self.rows.len() - 1, 0];
            totals.extend(ends.into_iter().find(|&row| self.sums_the_others(row)).map(|row| self.rows.remove(row)));
        }
        totals.sort_by_key(|row| row.line);
        totals
    }

    /// The columns in which a word such as `mean` titles its row, and is neither a class nor a sentence.
    fn title_columns(&self, content: Content) -> Vec<usize> {
        let holds_titles = |&column: &usize| {
            let mut others = self.cells(column).filter(|cell| !is_summary_title(cell)).peekable();
            let is_minority = 2 * others.clone().count() >= self.rows.len();
            let names_rows = self.is_index(column) && matches!(content, Content::Numbers);
            others.peek().is_some()
                && is_minority
                && (names_rows || others.all(|cell| cell.is_empty() || is_number(cell)))
        };
        (0..self.columns.len()).filter(holds_titles).collect()
    }

    /// Whether the last row, and no other, starts with `Total` or `Grand Total`.
    fn ends_with_bare_total(&self) -> bool {
        let is_total = |row: &Row| {
            let title = row.cells[0].trim_end_matches(':').to_lowercase();
            ["total", "totals", "sum", "grand total"].contains(&title.as_str())
        };
        self.rows.split_last().is_some_and(|(last, others)| is_total(last) && !others.iter().any(is_total))
    }

    /// Whether an id column numbers every row but the last, which is then a total in any language.
    fn ends_without_its_number(&self) -> bool {
        let Some((last, others @ [_, _, ..])) = self.rows.split_last() else { return false };
        (0..self.columns.len())
            .filter(|&column| self.is_index(column))
            .any(|column| !is_number(&last.cells[column]) && others.iter().all(|row| is_number(&row.cells[column])))
    }

    /// Whether each number in the row at `position` is the sum of its column's other numbers.
    fn sums_the_others(&self, position: usize) -> bool {
        /// A short table may add up by chance.
        const FEWEST_ROWS: usize = 5;
        /// The cells were rounded after they were summed.
        const TOLERANCE: f64 = 0.005;
        if self.rows.len() < FEWEST_ROWS {
            return false;
        }
        let mut is_outsized = false;
        for column in (0..self.columns.len()).filter(|&column| !self.is_index(column)) {
            let Some(total) = self.mark.parse(&self.rows[position].cells[column]) else { continue };
            let others = self.cells(column).enumerate().filter(|&(row, _)| row != position);
            let (mut sum, mut peak) = (0.0, 0f64);
            for number in others.filter_map(|(_, cell)| self.mark.parse(cell)) {
                sum += number;
                peak = peak.max(number.abs());
            }
            let adds_up = (sum - total).abs() <= TOLERANCE * total.abs().max(peak);
            if !adds_up && Some(column) != self.label_column() {
                return false;
            }
            is_outsized |= adds_up && total.abs() > peak;
        }
        is_outsized
    }
}
