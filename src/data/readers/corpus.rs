//! Finds the sentences in text, table, JSON Lines and Parquet files.

use serde_json::{Map, Value};

use crate::data::files::extension_of;
use crate::data::numbers::is_number;
use crate::data::read_text;
use crate::data::table::{Content, JsonRow, MESSAGE_KEYS, Records, Row, Table};
use crate::error::{Result, error};
use crate::flag::INPUT;
use crate::options::InputFile;
use crate::wording::{count, list};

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
    &["messages"],
    &["conversations"],
    &["conversation"],
];

/// In data for tuning, one text lies in several columns: a request, perhaps more about it, and its answer.
const REQUESTS: [&str; 2] = ["prompt", "instruction"];
const ANSWERS: [&str; 5] = ["completion", "response", "output", "answer", "chosen"];
const AHEAD_OF_ANSWERS: [&str; 6] = ["system", "prompt", "instruction", "question", "context", "input"];

pub struct Corpus {
    pub table: Table,
    /// One column, or two for pairs.
    pub columns: Vec<usize>,
}

impl Corpus {
    /// `chosen` holds the columns that the user named, if any.
    pub fn read(file: &InputFile, chosen: &[&str], notes: &mut Vec<String>) -> Result<Self> {
        let table = match extension_of(file.name()).as_str() {
            "txt" => plain_lines(file)?,
            "jsonl" | "ndjson" => table_of(file, json_lines(file)?),
            _ => Table::read(file.name(), Content::Text(is_usual_heading))?,
        };
        Self::of_table(table, chosen, notes)
    }

    pub fn of_table(mut table: Table, chosen: &[&str], notes: &mut Vec<String>) -> Result<Self> {
        notes.append(&mut table.notes);

        let columns = text_columns(&mut table, chosen, notes)?;
        let mut corpus = Self { table, columns };
        notes.extend(corpus.drop_rows_without_text()?);
        Ok(corpus)
    }

    /// Gives a note on them. If most rows have their text elsewhere, the column is the wrong one.
    fn drop_rows_without_text(&mut self) -> Result<Option<String>> {
        let is_empty = |row: &mut Row| self.columns.iter().all(|&column| row.cells[column].trim().is_empty());
        let dropped: Vec<_> = self.table.rows.extract_if(.., is_empty).collect();
        let Some(first) = dropped.first() else { return Ok(None) };
        let (table, name) = (&self.table, self.table.columns[self.columns[0]].escape_debug());
        let has_other_text = |row: &&Row| row.cells.iter().any(|cell| is_sentence(cell));
        if dropped.iter().filter(has_other_text).count() > table.rows.len() {
            let (dropped, all) = (dropped.len(), dropped.len() + table.rows.len());
            return Err(table
                .error(first, format!("{dropped} of the {all} rows have no text in `{name}`"))
                .note(format!("the columns are {}", list(&table.columns)))
                .help(format!("name another with {INPUT} text=COLUMN, or keep each row's text in the same column")));
        }
        let (rows, lines) = (count(dropped.len(), "row"), list(dropped.iter().map(|row| row.line)));
        Ok(Some(format!("passed over in {}: {rows} without text in `{name}`, at line {lines}", table.path.display())))
    }

    /// The line of each row, and its sentences, one on each line.
    pub fn texts(&self) -> impl Iterator<Item = (u32, String)> {
        let sentences =
            |row: &Row| self.columns.iter().map(|&column| &*row.cells[column]).collect::<Vec<_>>().join("\n");
        self.table.rows.iter().map(move |row| (row.line, sentences(row)))
    }

    pub fn running_text(&self) -> String {
        self.texts().map(|(_, text)| text).collect::<Vec<_>>().join("\n")
    }
}

fn is_usual_heading(cell: &str) -> bool {
    USUAL_COLUMNS.iter().copied().flatten().chain(&REQUESTS).any(|name| cell.eq_ignore_ascii_case(name))
}

fn is_sentence(cell: &str) -> bool {
    cell.trim().contains(' ')
}

/// It may add a column to `table`.
fn text_columns(table: &mut Table, chosen: &[&str], notes: &mut Vec<String>) -> Result<Vec<usize>> {
    if !chosen.is_empty() {
        return chosen.iter().map(|name| table.column(name)).collect();
    }
    let usual: Option<Vec<_>> =
        USUAL_COLUMNS.iter().find_map(|names| names.iter().map(|name| table.column_named(name)).collect());
    let parts = parts_of_exchange(table);
    if usual.is_none() && !parts.is_empty() {
        notes.extend(note_on_unread_text(table, &parts));
        return Ok(vec![join_columns(table, &parts)]);
    }
    let columns = usual.map_or_else(|| prose_columns(table), Ok)?;
    notes.extend(note_on_unread_text(table, &columns));
    Ok(columns)
}

/// The columns of a request and its answer, in the order in which a model reads them. Empty for other data.
fn parts_of_exchange(table: &Table) -> Vec<usize> {
    let named = |names: &[&str]| names.iter().filter_map(|name| table.column_named(name)).collect::<Vec<_>>();
    let (ahead, mut answers) = (named(&AHEAD_OF_ANSWERS), named(&ANSWERS));
    // Without a request, an `output` or `answer` of single words is a class.
    let has_request = !named(&REQUESTS).is_empty();
    answers.retain(|&column| has_request || table.cells(column).any(is_sentence));
    let is_exchange = has_request || !ahead.is_empty() && !answers.is_empty();
    if is_exchange { [ahead, answers].concat() } else { Vec::new() }
}

/// Adds a column with the cells of `parts` as one text, and gives its position.
fn join_columns(table: &mut Table, parts: &[usize]) -> usize {
    for row in &mut table.rows {
        let mut text = String::new();
        for part in parts.iter().map(|&column| &row.cells[column]).filter(|part| !part.is_empty()) {
            if !text.is_empty() && !text.ends_with(char::is_whitespace) && !part.starts_with(char::is_whitespace) {
                text.push(' ');
            }
            text += part;
        }
        row.cells.push(text);
    }
    let names: Vec<_> = parts.iter().map(|&column| table.columns[column].as_str()).collect();
    table.columns.push(names.join(" + "));
    table.columns.len() - 1
}

fn note_on_unread_text(table: &Table, read: &[usize]) -> Option<String> {
    let is_unread = |column: &usize| !read.contains(column) && Some(*column) != table.label_column();
    let holds_text = |&column: &usize| table.cells(column).any(is_sentence);
    let unread: Vec<_> = (0..table.columns.len()).filter(is_unread).filter(holds_text).collect();
    let names = |columns: &[usize]| list(columns.iter().map(|&column| format!("`{}`", table.columns[column])));
    (!unread.is_empty()).then(|| {
        let (file, read, unread) = (table.path.display(), names(read), names(&unread));
        format!("the text of {file} is that of {read}, without {unread}; {INPUT} text=COLUMN chooses another")
    })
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
        .help(format!("name it with {INPUT} text=COLUMN, and a second sentence with {INPUT} text_pair=COLUMN")))
}

fn numbered_lines(text: &str) -> impl Iterator<Item = (u32, &str)> {
    (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty())
}

fn plain_lines(file: &InputFile) -> Result<Table> {
    let text = read_text(file)?;
    let rows = numbered_lines(&text).map(|(line, text)| Row { line, cells: vec![text.to_owned()] });
    Ok(Table::new(file.name(), vec![SENTENCE_KEYS[0].to_owned()], rows.collect()))
}

pub fn json_lines(file: &InputFile) -> Result<Vec<JsonRow>> {
    let mut rows = Vec::new();
    for (line, text) in numbered_lines(&read_text(file)?) {
        let fault = |problem: &str| error!("this line is not {problem}").at_line(line, None).in_file(file);
        let fields = match serde_json::from_str(text).map_err(|cause| fault("valid JSON").note(cause.to_string()))? {
            Value::Object(fields) => fields,
            text @ Value::String(_) => Map::from_iter([(SENTENCE_KEYS[0].to_owned(), text)]),
            _ => return Err(fault("a JSON object or string")),
        };
        rows.push(JsonRow { line, fields });
    }
    Ok(rows)
}

pub fn table_of(file: &InputFile, rows: Vec<JsonRow>) -> Table {
    let mut records = Records::default();
    for JsonRow { line, fields } in rows {
        records.add(line, fields.into_iter().map(|(name, value)| (name, text_of(&value))).collect());
    }
    records.into_table(file.name())
}

/// A list of strings, or of the messages of a chat, is one text.
pub fn text_of(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
        Value::Array(items) => {
            items.iter().filter(|item| item.is_string() || item.is_object()).map(text_of).collect::<Vec<_>>().join("\n")
        }
        Value::Object(fields) => MESSAGE_KEYS.iter().find_map(|key| fields.get(*key)).map_or(String::new(), text_of),
    }
}
