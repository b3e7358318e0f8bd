//! Cuts the text of a table into rows and cells.

use std::path::Path;

use super::{Content, Row};
use crate::data::files::extension_of;
use crate::data::numbers::is_number;

/// The rows that are not empty.
pub fn rows_of(text: &str, path: &Path, content: Content) -> Vec<Row> {
    let by_extension = if extension_of(path) == "csv" { b',' } else { b'\t' };
    split(text, separator_of(text, content).unwrap_or(by_extension))
}

/// The separator that cuts most of the first rows into equally many cells.
fn separator_of(text: &str, content: Content) -> Option<u8> {
    const LINES: usize = 200;
    let head = &text[..text.match_indices('\n').nth(LINES).map_or(text.len(), |(end, _)| end)];
    let candidates: &[u8] = if content.is_text() { b"|,;\t" } else { b" |,;\t" };
    let scored = candidates.iter().filter_map(|&separator| Some((agreement(head, separator, content)?, separator)));
    // The last of equals wins: `1,5;2,5` has two cells.
    scored.max_by_key(|&(rows, _)| rows).map(|(_, separator)| separator)
}

/// How many rows `separator` gives the usual number of cells; `None` if it makes no table.
fn agreement(text: &str, separator: u8, content: Content) -> Option<usize> {
    let rows = split(text, separator);
    let (first, last, width) = (rows.first()?, rows.last()?, usual_width(&rows));
    let agreeing = rows.iter().filter(|row| row.cells.len() == width).count();
    let is_prose = separator == b' ' && !last.cells.iter().any(|cell| is_number(cell));
    // Under a lone heading, each comma belongs to its cell.
    let is_one_column = first.cells.len() == 1 && content.is_heading(&first.cells[0]);
    (width > 1 && 2 * agreeing > rows.len() && !is_prose && !is_one_column).then_some(agreeing)
}

#[derive(Clone, Copy, PartialEq)]
enum Quotes {
    EncloseCells,
    AreText,
}

fn split(text: &str, separator: u8) -> Vec<Row> {
    if separator == b'\t' {
        // GLUE's files have no quoting: a sentence may just begin with a quotation mark.
        let rows = parse(text, separator, Quotes::AreText);
        let mut widths = rows.iter().map(|row| row.cells.len()).skip_while(|&width| width == 1);
        let is_rectangular = widths.next().is_none_or(|first| widths.all(|width| width == first));
        if is_rectangular && rows.iter().flat_map(|row| &row.cells).any(|cell| has_stray_quote(cell)) {
            return rows;
        }
    }
    parse(text, separator, Quotes::EncloseCells)
}

/// Whether a cell starts with a quotation mark that does not enclose it.
fn has_stray_quote(cell: &str) -> bool {
    let Some(rest) = cell.strip_prefix('"') else { return false };
    rest.strip_suffix('"').is_none_or(|inner| inner.replace("\"\"", "").contains('"'))
}

fn parse(text: &str, separator: u8, quotes: Quotes) -> Vec<Row> {
    let mut format = csv::ReaderBuilder::new();
    format.delimiter(separator).has_headers(false).flexible(true).quoting(quotes == Quotes::EncloseCells);
    let (mut line, mut counted) = (1, 0);
    let mut rows = Vec::new();
    // Reading cannot fail: the text is in memory and is UTF-8, and rows may differ in length.
    for record in format.from_reader(text.as_bytes()).into_records().flatten() {
        // A record's position is that of the empty lines before it.
        let start = record.position().map_or(counted, |position| position.byte() as usize);
        let start = start + text[start..].bytes().take_while(|&byte| byte == b'\n').count();
        line += text[counted..start].matches('\n').count() as u32;
        counted = start;

        let cells = record.iter().map(str::trim).filter(|cell| separator != b' ' || !cell.is_empty());
        let cells: Vec<_> = cells.map(str::to_owned).collect();
        let is_fence = matches!(&cells[..], [only] if only.starts_with("```"));
        if !is_fence && cells.iter().any(|cell| !cell.is_empty()) {
            rows.push(Row { line, cells });
        }
    }
    rows
}

pub fn usual_width(rows: &[Row]) -> usize {
    most_common(rows.iter().map(|row| row.cells.len()))
}

/// The largest of the most frequent.
pub fn most_common(counts: impl Iterator<Item = usize>) -> usize {
    let mut counts: Vec<_> = counts.collect();
    counts.sort_unstable();
    counts.chunk_by(usize::eq).max_by_key(|run| run.len()).map_or(0, |run| run[0])
}
