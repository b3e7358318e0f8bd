//! Sequences whose length is known before the model runs, as exporters write `split` and `unbind`.

use quantize_base::error::Result;
use quantize_emitter::{Emitter, Size, axis_in};
use quantize_ir::{Tensor, Type, Value};

use super::Rule::Scoped;
use super::movement::{joined, split_evenly, split_into, with_unit_axes};
use super::{Node, Rules};
use crate::import::Scope;

pub const RULES: Rules = &[
    ("SequenceEmpty SequenceConstruct SequenceInsert SequenceErase SplitToSequence", Scoped(make)),
    ("SequenceAt SequenceLength ConcatFromSequence", Scoped(|scope, e, node| Ok(vec![read(scope, e, node)?]))),
];

const LONGEST_SEQUENCE: usize = 4096;

fn items(scope: &Scope, node: &Node) -> Result<Vec<Value>> {
    scope.sequences.get(&node.input(0)?).cloned().ok_or_else(|| node.error("needs a sequence"))
}

fn make(scope: &mut Scope, e: &mut Emitter, node: &Node) -> Result<Vec<Value>> {
    let index = |position: usize| node.optional(position).map(|index| e.integer(&node.op, index)).transpose();
    let items = match node.kind() {
        "SequenceEmpty" => Vec::new(),
        "SequenceConstruct" => node.all()?,
        "SequenceInsert" => {
            let mut items = items(scope, node)?;
            let place = index(2)?.unwrap_or(items.len() as i64);
            items.insert(axis_in(&node.op, place, items.len() + usize::from(place >= 0))?, node.input(1)?);
            items
        }
        "SequenceErase" => {
            let mut items = items(scope, node)?;
            items.remove(axis_in(&node.op, index(1)?.unwrap_or(-1), items.len())?);
            items
        }
        _ => pieces(e, node)?,
    };
    if items.len() > LONGEST_SEQUENCE || items.iter().any(|item| scope.sequences.contains_key(item)) {
        return Err(node.unsupported(format!("makes a sequence of sequences, or of over {LONGEST_SEQUENCE} tensors")));
    }
    // The value only names the sequence, and no operation reads it.
    let sequence = e.values.add(Type::Tuple(Vec::new()));
    scope.sequences.insert(sequence, items);
    Ok(vec![sequence])
}

fn pieces(e: &mut Emitter, node: &Node) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let axis = node.axis(0, e.rank(x))?;
    let length = match node.optional(1) {
        Some(lengths) if e.rank(lengths) > 0 => return split_into(e, node, x, axis, &node.sizes(e, 1)?),
        Some(length) => Size::Fixed(e.integer(&node.op, length)?),
        None => Size::ONE,
    };
    let count = e.divide_up(e.sizes(x)[axis], length).dim().filter(|&count| count <= LONGEST_SEQUENCE);
    let count = count.ok_or_else(|| node.unsupported("makes a sequence of open length, or a very long one"))?;
    let parts = split_evenly(e, node, x, axis, count, length)?;
    let drops_axis = node.optional(1).is_none() && node.int("keepdims", 1) == 0;
    Ok(parts.into_iter().map(|part| if drops_axis { e.squeeze(part, &[axis]) } else { part }).collect())
}

fn read(scope: &Scope, e: &mut Emitter, node: &Node) -> Result<Value> {
    let mut items = items(scope, node)?;
    match node.kind() {
        "SequenceLength" => return Ok(e.known_constant(Tensor::new(&[], vec![items.len() as i64]))),
        "SequenceAt" => return Ok(items[axis_in(&node.op, e.integer(&node.op, node.input(1)?)?, items.len())?]),
        _ if items.is_empty() => return Err(node.error("has nothing to join")),
        _ => {}
    }
    for item in items.iter_mut().filter(|_| node.flag("new_axis")) {
        *item = with_unit_axes(e, *item, &[node.axis(0, e.rank(*item) + 1)?]);
    }
    joined(e, node, &items)
}
