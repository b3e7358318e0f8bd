//! Lowers operations to a graph of kernels, and schedules it as a program.

mod blocks;
mod codes;
mod contraction;
mod control;
mod epilogue;
mod graph;
mod lowering;
mod program;
mod quantized;
mod schedule;
mod weights;

use std::collections::{HashMap, HashSet};

pub use codes::mark_cast_rows;
pub use program::{Context, Program};

use crate::Precision;
use lowering::Lowering;
use quantize_base::error::{Result, error};
use quantize_ir::{Attribute, Block, Element, Function, Operation, Scalar, Type, Value, Values};
use quantize_syntax::{advise_downgrade, is_from_unknown_release};

/// Shows its operand to the observer.
const OBSERVE: &str = "engine.observe";

/// `function` with an [`OBSERVE`] after the definition of each of `observed`.
pub fn with_observations(function: &Function, observed: &[Value]) -> Function {
    fn insert(block: &mut Block, positions: &HashMap<Value, usize>) {
        let observations = |values: &[Value]| -> Vec<_> {
            let observe = |value: &Value| {
                Some(
                    Operation::new(OBSERVE, &[*value], &[])
                        .with("position", Attribute::i64(*positions.get(value)? as i64)),
                )
            };
            values.iter().filter_map(observe).collect()
        };
        for mut op in std::mem::replace(&mut block.operations, observations(&block.arguments)) {
            for inner in op.blocks_mut() {
                insert(inner, positions);
            }
            let following = observations(&op.results);
            block.operations.push(op);
            block.operations.extend(following);
        }
    }
    let mut function = function.clone();
    insert(function.body_mut(), &observed.iter().copied().zip(0..).collect());
    function
}

/// The program that runs `operations` on `arguments`. Calls must have been inlined.
pub fn lower(
    values: &Values,
    arguments: &[Value],
    operations: &[&Operation],
    results: &[Value],
    precision: Precision,
) -> Result<Program> {
    let mut refused = Vec::new();
    let program =
        Lowering::new(values, precision, &mut refused).block(arguments, operations.iter().copied(), results, &[]);
    let Some(first) = refused.first() else { return program };
    let mut error = match refused.len() {
        1 => error!("cannot run `{}`", first.what),
        count => error!("cannot run {count} kinds of operation, first `{}`", first.what),
    };
    for refusal in &refused {
        let others =
            if refusal.count > 1 { format!(" and in {} other places", refusal.count - 1) } else { String::new() };
        let place = refusal.origin.position.map_or(String::new(), |position| format!(" at line {}", position.line));
        error = error.note(format!("`{}`{place}{others}: {}", refusal.what, refusal.reason));
    }
    if is_from_unknown_release(&first.origin.name) {
        error = advise_downgrade(error);
    }
    Err(first.origin.locate(error).help("export the model for one device, in StableHLO operations only"))
}

/// The values that the regions of `op` read from outside.
pub fn captured(op: &Operation) -> Vec<Value> {
    let (mut seen, mut captured) = (HashSet::new(), Vec::new());
    for block in op.blocks() {
        seen.extend(&block.arguments);
        block.walk(&mut |inner| {
            captured.extend(inner.operands.iter().filter(|&&operand| seen.insert(operand)));
            seen.extend(inner.results.iter().chain(inner.blocks().flat_map(|block| &block.arguments)));
        });
    }
    captured
}

/// The tensors that a value of type `ty` consists of.
pub fn leaves(ty: &Type) -> Vec<&Type> {
    match ty {
        Type::Tuple(members) => members.iter().flat_map(leaves).collect(),
        Type::Element(Element::Opaque(text)) if text.ends_with(".token") => Vec::new(),
        _ => vec![ty],
    }
}

/// The type of the data of a tensor.
pub fn stored(ty: &Type) -> Result<Scalar> {
    ty.element().and_then(Element::stored).ok_or_else(|| error!("cannot compute with values of type {ty}"))
}

/// Whether a tensor of `shape` can have type `ty`.
pub fn admits(ty: &Type, shape: &[usize]) -> bool {
    let fits = |(dim, size): (&Option<usize>, &usize)| dim.is_none_or(|dim| dim == *size);
    ty.dims().is_none_or(|dims| dims.len() == shape.len() && dims.iter().zip(shape).all(fits))
}
