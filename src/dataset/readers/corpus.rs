//! Finds the sentences in text, table and JSON Lines files.

use std::path::Path;

use serde_json::Value;

use crate::dataset::files::extension_of;
use crate::dataset::numbers::is_number;
use crate::dataset::read_text;
use crate::dataset::table::{Row, Style, Table};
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
    pub fn read(path: &Path, chosen: &[&str]) -> Result<Self> {
        let is_heading = |cell: &str| USUAL_COLUMNS.concat().iter().any(|name| cell.eq_ignore_ascii_case(name));
        let table = match extension_of(path).as_str() {
            "txt" => {
                let rows = numbered_lines(&read_text(path)?)
                    .map(|(line, text)| Row { line, cells: vec![text.to_owned()] })
                    .collect();
                Table::new(path, vec![SENTENCE_KEYS[0].to_owned()], rows)
            }
            "jsonl" | "ndjson" => json_lines(path)?,
            _ => Table::read(path, Style { spaces_separate: false, is_heading })?,
        };
        let columns_called = |names: &[&str]| names.iter().map(|name| table.column(name)).collect::<Result<Vec<_>>>();
        let columns = match USUAL_COLUMNS.iter().find_map(|names| columns_called(names).ok()) {
            _ if !chosen.is_empty() => columns_called(chosen)?,
            Some(usual) => usual,
            None => prose_columns(&table)?,
        };
        if let Some(row) = table.rows.iter().find(|row| columns.iter().all(|&column| row.cells[column].is_empty())) {
            return Err(
                table.error(row, format!("this row has no text in `{}`", table.columns[columns[0]].escape_debug()))
            );
        }
        Ok(Self { table, columns })
    }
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
    rows.iter_mut().for_each(|row| row.cells.resize(columns.len(), String::new()));
    Ok(Table::new(path, columns, rows))
}
