//! Parquet files as tables.

use std::fs::File;
use std::panic::{UnwindSafe, catch_unwind};
use std::path::Path;

use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;

use super::records::{JsonRow, MESSAGE_KEYS, Records};
use super::{Content, Table};
use crate::error::{Error, Result, error};

/// A row's number, from 1, stands for its line.
pub fn read(path: &Path, content: Content) -> Result<Table> {
    Ok(read_with(path, |file| records_in(file, content))?.into_table(path))
}

pub fn rows(path: &Path) -> Result<Vec<JsonRow>> {
    // Some writers do not mark their strings as such.
    let as_json =
        |field: Field| if matches!(field, Field::Bytes(_)) { text_of(&field).into() } else { field.to_json_value() };
    read_with(path, |file| {
        let mut rows = Vec::new();
        for (line, row) in (1..).zip(SerializedFileReader::new(file)?.get_row_iter(None)?) {
            let fields = row?.into_columns().into_iter().map(|(name, field)| (name, as_json(field)));
            rows.push(JsonRow { line, fields: fields.collect() });
        }
        Ok(rows)
    })
}

fn read_with<T>(path: &Path, read: impl FnOnce(File) -> Result<T, ParquetError> + UnwindSafe) -> Result<T> {
    let file = File::open(path).map_err(|cause| Error::io("read", path, &cause))?;
    // The crate panics on a few rare types, and on some damage.
    let cause = match catch_unwind(|| read(file)) {
        Ok(Ok(content)) => return Ok(content),
        Ok(Err(cause)) => cause.to_string(),
        Err(_) => "it is damaged, or has a column of a rare type".to_owned(),
    };
    Err(error!("cannot read {} as a Parquet file: {cause}", path.display())
        .help("write it again with columns of numbers and strings, and with Snappy or Zstandard"))
}

fn records_in(file: File, content: Content) -> Result<Records, ParquetError> {
    let reader = SerializedFileReader::new(file)?;
    let mut records = Records::default();
    for (number, row) in (1..).zip(reader.get_row_iter(None)?) {
        let mut cells = Vec::new();
        for (name, field) in row?.into_columns() {
            if content.is_text() {
                cells.push((name, text_of(&field)));
            } else {
                add_cells(name, &field, &mut cells);
            }
        }
        records.add(number, cells);
    }
    Ok(records)
}

/// A list `x` becomes the columns `x_0`, `x_1` and so on, and a struct one for each of its fields.
fn add_cells(name: String, field: &Field, cells: &mut Vec<(String, String)>) {
    match field {
        Field::ListInternal(list) => {
            for (position, element) in list.elements().iter().enumerate() {
                add_cells(format!("{name}_{position}"), element, cells);
            }
        }
        Field::Group(group) => {
            for (key, member) in group.get_column_iter() {
                add_cells(format!("{name}.{key}"), member, cells);
            }
        }
        _ => cells.push((name, text_of(field))),
    }
}

fn text_of(field: &Field) -> String {
    match field {
        Field::Null | Field::MapInternal(_) => String::new(),
        Field::Str(text) => text.clone(),
        // Some writers do not mark their strings as such.
        Field::Bytes(bytes) => bytes.as_utf8().unwrap_or("(binary data)").to_owned(),
        Field::Float16(number) => number.to_f64().to_string(),
        Field::Float(number) => f64::from(*number).to_string(),
        Field::Double(number) => number.to_string(),
        Field::ListInternal(list) => {
            let is_text = |element: &&Field| matches!(element, Field::Str(_) | Field::Group(_));
            list.elements().iter().filter(is_text).map(text_of).collect::<Vec<_>>().join("\n")
        }
        Field::Group(group) => {
            let message = group.get_column_iter().find(|(key, _)| MESSAGE_KEYS.contains(&key.as_str()));
            message.map_or(String::new(), |(_, text)| text_of(text))
        }
        other => other.to_string(),
    }
}
