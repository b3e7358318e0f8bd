//! Tables from rows whose cells have names, as in JSON Lines and Parquet files.

use std::collections::HashMap;
use std::path::Path;

use super::{Row, Table};

/// Where a message of a chat keeps its text.
pub const MESSAGE_KEYS: [&str; 3] = ["content", "value", "text"];

/// A row whose lists and structs are still whole.
pub struct JsonRow {
    pub line: u32,
    pub fields: serde_json::Map<String, serde_json::Value>,
}

#[derive(Default)]
pub struct Records {
    /// In the order in which they first appear.
    columns: Vec<String>,
    positions: HashMap<String, usize>,
    rows: Vec<Row>,
}

impl Records {
    /// A row without a value is passed over, as an empty line is.
    pub fn add(&mut self, line: u32, named_cells: Vec<(String, String)>) {
        if named_cells.iter().all(|(_, cell)| cell.trim().is_empty()) {
            return;
        }
        let mut cells = vec![String::new(); self.columns.len()];
        for (name, cell) in named_cells {
            let position = *self.positions.entry(name).or_insert_with_key(|name| {
                self.columns.push(name.clone());
                self.columns.len() - 1
            });
            cells.resize(self.columns.len(), String::new());
            cells[position] = cell;
        }
        self.rows.push(Row { line, cells });
    }

    pub fn into_table(mut self, path: &Path) -> Table {
        for row in &mut self.rows {
            row.cells.resize(self.columns.len(), String::new());
        }
        Table::new(path, self.columns, self.rows)
    }
}
