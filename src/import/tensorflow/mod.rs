//! The TensorFlow dialect.
//!
//! `structure` runs before inlining, and turns calls and variables into their plain equivalents.
//! The other files each translate one family of operations.

mod control;
mod elementwise;
mod images;
mod layers;
pub mod messages;
mod movement;
mod nodes;
mod quantized;
mod reductions;
mod slicing;
mod structure;
mod windows;

pub use nodes::{callee_of, is_lifted, is_tagged, lifted_name, node_of, tag_nodes, unit_operands};

pub use structure::{finish, is_tensorflow, prepare};

use super::translate::Translation;
use crate::emitter::{Emitter, operands};
use crate::error::Result;
use crate::import::translate::require_ranks;
use crate::ir::{Attribute, Element, Operation, Type, Value};

pub fn translate(e: &mut Emitter, name: &str, op: &Operation) -> Translation {
    match name {
        "Const" => return Ok(quantized::constant(op)?.map(|data| vec![e.known_constant(data)])),
        // A variable stands for its value.
        "Identity"
        | "IdentityN"
        | "ReadVariableOp"
        | "StopGradient"
        | "PreventGradient"
        | "Snapshot"
        | "CheckNumerics"
        | "EnsureShape"
        | "PlaceholderWithDefault"
        | "XlaSharding"
        | "TPUReplicatedInput"
        | "TPUReplicatedOutput" => {
            return Ok(Some(op.operands.clone()));
        }
        // A cast of a variable or a list only changes what its type says about the contents.
        "Cast" if op.results.iter().any(|&result| is_handle(&e.values[result])) => {
            return Ok(Some(op.operands.clone()));
        }
        // Its other results are statistics, which only TensorFlow's calibration reads.
        "CustomAggregator" => return Ok(Some(vec![operands::<1>(op)?[0]; op.results.len()])),
        "AssignVariableOp" | "AssignAddVariableOp" | "AssignSubVariableOp" => {
            return Err(op
                .error("changes a variable, so the model has state")
                .help("export it for inference, with training=False"));
        }
        _ => {}
    }
    if op.results.is_empty() {
        return Ok(None);
    }
    require_ranks(e, op)?;
    let families = [
        elementwise::translate,
        layers::translate,
        windows::translate,
        movement::translate,
        slicing::translate,
        reductions::translate,
        images::translate,
        control::translate,
        quantized::translate,
    ];
    families.into_iter().find_map(|family| family(e, name, op).transpose()).transpose()
}

fn is_handle(ty: &Type) -> bool {
    matches!(ty.element(), Some(Element::Opaque(name)) if name.starts_with("!tf_type.resource") || name.starts_with("!tf_type.variant"))
}

fn one(result: Value) -> Translation {
    Ok(Some(vec![result]))
}

fn integer(op: &Operation, name: &str, default: i64) -> Result<i64> {
    Ok(op.optional(name, Attribute::as_integer)?.unwrap_or(default))
}

fn float(op: &Operation, name: &str, default: f64) -> Result<f64> {
    Ok(op.optional(name, Attribute::as_float)?.unwrap_or(default))
}

fn flag(op: &Operation, name: &str) -> bool {
    op.attribute(name).and_then(Attribute::as_integer).is_some_and(|value| value != 0)
}

fn is_channels_first(op: &Operation) -> bool {
    op.attribute("data_format").and_then(Attribute::as_str).is_some_and(|format| format.starts_with("NC"))
}

fn require_rank(e: &Emitter, op: &Operation, value: Value, ranks: impl std::ops::RangeBounds<usize>) -> Result<usize> {
    let rank = e.rank(value);
    if ranks.contains(&rank) { Ok(rank) } else { Err(op.error(format!("cannot take {}", e.values[value]))) }
}
