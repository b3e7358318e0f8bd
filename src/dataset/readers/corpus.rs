//! Finds the sentences in text, table and JSON Lines files.

use std::path::Path;

use serde_json::Value;

use crate::dataset::files::extension_of;
use crate::dataset::numbers::is_number;
use crate::dataset::read_text;
use crate::dataset::table::{Content, Row, Table};
use crate::error::{Result, error};
use crate::wording::list;

/// What `--input` calls the two sentences.
pub const SENTENCE_KEYS: [&str; 2] = ["text", "text_pair"];

/// The columns that well-known data sets keep their text in, pairs first.
const USUAL_COLUMNS: &[&[&str]] = &[
    &SENTENCE_KEYS,
    &["sentence1", "sentence2"],
    &["question1", "question2"],
    &["text1", "text2"],
    &["text_a", "text_b"],
    &["premise", "hypothesis"],
    &["question", "sentence"],
    &["question", "context"],
    &["question", "passage"],
    &["query", "passage"],
    &["text"],
    &["sentence"],
    &["content"],
    &["review"],
    &["prompt"],
];

pub struct Corpus {
    pub table: Table,
    /// One column, or two for pairs.
    pub columns: Vec<usize>,
}

impl Corpus {
    /// `chosen` holds the columns that the user named, if any.
    pub fn read(path: &Path, chosen: &[&str], notes: &mut Vec<String>) -> Result<Self> {
        let mut table = match extension_of(path).as_str() {
            "txt" => plain_lines(path)?,
            "jsonl" | "ndjson" => json_lines(path)?,
            _ => Table::read(path, Content::Text(is_usual_heading))?,
        };
        notes.append(&mut table.notes);

        let columns = text_columns(&table, chosen)?;
        if let Some(row) = table.rows.iter().find(|row| columns.iter().all(|&column| row.cells[column].is_empty())) {
            let name = table.columns[columns[0]].escape_debug();
            return Err(table.error(row, format!("this row has no text in `{name}`")));
        }
        Ok(Self { table, columns })
    }

    /// All sentences, one on each line.
    pub fn running_text(&self) -> String {
        let mut lines = Vec::new();
        for row in &self.table.rows {
            lines.extend(self.columns.iter().map(|&column| row.cells[column].as_str()));
        }
        lines.join("\n")
    }
}

fn is_usual_heading(cell: &str) -> bool {
    USUAL_COLUMNS.iter().copied().flatten().any(|name| cell.eq_ignore_ascii_case(name))
}

fn text_columns(table: &Table, chosen: &[&str]) -> Result<Vec<usize>> {
    if !chosen.is_empty() {
        return chosen.iter().map(|name| table.column(name)).collect();
    }
    let usual = USUAL_COLUMNS.iter().find_map(|names| names.iter().map(|name| table.column_named(name)).collect());
    usual.map_or_else(|| prose_columns(table), Ok)
}

fn prose_columns(table: &Table) -> Result<Vec<usize>> {
    let is_prose = |&column: &usize| {
        Some(column) != table.label_column()
            && !table.is_index(column)
            && !table.cells(column).all(|cell| cell.is_empty() || is_number(cell))
    };
    let mut columns: Vec<_> = (0..table.columns.len()).filter(is_prose).collect();
    if columns.len() > 1 {
        columns.retain(|&column| table.cells(column).any(|cell| cell.contains(' ')));
    }
    if table.rows.is_empty() || columns.len() == 1 || columns.len() == 2 && !table.has_header {
        return Ok(columns);
    }
    Err(error!("cannot tell which column holds the text")
        .note(format!("the columns are {}", list(&table.columns)))
        .help("name it with --input text=COLUMN, and a second sentence with --input text_pair=COLUMN"))
}

fn numbered_lines(text: &str) -> impl Iterator<Item = (u32, &str)> {
    (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty())
}

fn plain_lines(path: &Path) -> Result<Table> {
    let text = read_text(path)?;
    let rows = numbered_lines(&text).map(|(line, text)| Row { line, cells: vec![text.to_owned()] });
    Ok(Table::new(path, vec![SENTENCE_KEYS[0].to_owned()], rows.collect()))
}

fn json_lines(path: &Path) -> Result<Table> {
    let mut columns: Vec<String> = Vec::new();
    let mut rows = Vec::new();
    for (line, text) in numbered_lines(&read_text(path)?) {
        let fault = |problem: &str| error!("this line is not {problem}").at_line(line, None).in_file(path.display());
        let fields = match serde_json::from_str(text).map_err(|cause| fault("valid JSON").note(cause.to_string()))? {
            Value::Object(fields) => fields.into_iter().collect(),
            text @ Value::String(_) => vec![(SENTENCE_KEYS[0].to_owned(), text)],
            _ => return Err(fault("a JSON object or string")),
        };
        let mut cells = Vec::new();
        for (name, value) in fields {
            let cell = match value {
                Value::String(text) => text,
                Value::Number(_) | Value::Bool(_) => value.to_string(),
                _ => continue,
            };
            let column = columns.iter().position(|known| *known == name).unwrap_or(columns.len());
            if column == columns.len() {
                columns.push(name);
            }
            cells.resize(columns.len(), String::new());
            cells[column] = cell;
        }
        rows.push(Row { line, cells });
    }
    for row in &mut rows {
        row.cells.resize(columns.len(), String::new());
    }
    Ok(Table::new(path, columns, rows))
}
