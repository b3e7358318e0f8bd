//! What the targets that take MLIR share.

pub mod bench;
mod bit_planes;
pub mod lower;
pub mod sample_shapes;
pub mod storage;

use std::path::Path;

use super::{Content, Lowered, Written};
use crate::error::Result;
use crate::import;
use crate::ir::Module;
use crate::model::Model;
use crate::rewrite::QuantizedModel;
use lower::Lowering;
use storage::Access;

pub const EXTENSIONS: &[&str] = &["mlir", "mlirbc"];

/// Whether the compiler that gets a module has Shardy.
#[derive(Clone, Copy, PartialEq)]
pub enum Shardings {
    InEffect,
    Dormant,
}

pub fn lowered(model: &QuantizedModel, lowering: Lowering) -> Result<Lowered> {
    let mut model = model.graph.clone();
    let notes = lower::lower(&mut model, lowering)?;
    Ok(Lowered { model, notes })
}

/// `graph` as it is read back once it has been saved in the qcast form.
pub fn as_saved(mut graph: Model) -> Result<Lowered> {
    let notes = lower::lower(&mut graph, Lowering::default())?;
    let entry = (!graph.is_joined()).then(|| graph.function.name.clone());
    let model = match entry {
        Some(entry) => import::import(graph.into_module(), Some(&entry))?,
        None => import::import_all(graph.into_module(), &mut Vec::new())?,
    };
    Ok(Lowered { model, notes })
}

/// The last step on a finished module. `notes` are those of lowering it.
pub fn written(mut module: Module, mut notes: Vec<String>, shardings: Shardings, access: Access) -> Result<Written> {
    notes.extend(import::settle_shardings(&mut module, shardings == Shardings::InEffect)?);
    notes.extend(import::notes_on_new_operations(&module));
    Ok(Written { notes, ..Content::Module { module, access }.into() })
}

/// As a shell would need it.
pub fn quoted(path: &Path) -> String {
    let text = path.display().to_string();
    if text.chars().all(|letter| letter.is_alphanumeric() || "/._-+=:".contains(letter)) {
        return text;
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
