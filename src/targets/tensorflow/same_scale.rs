//! Spreads ranges through the operations whose float operands and results must share one type.

use std::collections::{HashMap, HashSet};

use crate::ir::{Index, Operation, Value};

pub fn is_same_scale(op: &Operation) -> bool {
    match op.name.split_once('.').unwrap_or_default() {
        ("stablehlo", name) => {
            matches!(
                name,
                "reshape"
                    | "dynamic_reshape"
                    | "transpose"
                    | "slice"
                    | "dynamic_slice"
                    | "broadcast_in_dim"
                    | "concatenate"
                    | "pad"
                    | "gather"
                    | "select"
                    | "reduce_window"
            ) && !sums(op)
        }
        ("tf", name) => matches!(
            name,
            "AvgPool"
                | "MaxPool"
                | "Concat"
                | "ConcatV2"
                | "ExpandDims"
                | "Identity"
                | "IdentityN"
                | "PadV2"
                | "Reshape"
                | "Select"
                | "SelectV2"
                | "Squeeze"
                | "Transpose"
        ),
        _ => false,
    }
}

/// A window's sum leaves the range of its input, so it cannot share the input's type.
fn sums(op: &Operation) -> bool {
    op.blocks().flat_map(|block| &block.operations).any(|inner| matches!(inner.stablehlo(), "add" | "multiply"))
}

/// Values that share one type, and the stats ops, by their results, whose ranges that type must hold.
#[derive(Default)]
pub struct Class {
    pub members: Vec<Value>,
    pub deciding: Vec<Value>,
}

/// The classes that have a stats op. `is_fixed` tells constants, which take a type at each use.
pub fn classes(index: &Index, is_fixed: impl Fn(Value) -> bool) -> Vec<Class> {
    let operations = index.function.operations();
    let dropped = redundant_stats(index, &operations);
    let links = links(index, &operations, is_fixed);
    let (mut seen, mut classes) = (HashSet::new(), Vec::new());
    for stats in operations.iter().filter(|op| op.quant() == "stats") {
        let (mut members, mut pending) = (Vec::new(), stats.results.clone());
        while let Some(value) = pending.pop() {
            if seen.insert(value) {
                members.push(value);
                pending.extend(links.get(&value).into_iter().flatten());
            }
        }
        let decides = |value: &Value| is_stats(index, *value) && !dropped.contains(value);
        let deciding: Vec<_> = members.iter().copied().filter(decides).collect();
        if !deciding.is_empty() {
            classes.push(Class { members, deciding });
        }
    }
    classes
}

fn is_stats(index: &Index, value: Value) -> bool {
    index.definition(value).is_some_and(|op| op.quant() == "stats")
}

/// For each value, its neighbours among those that must have its type.
fn links(index: &Index, operations: &[&Operation], is_fixed: impl Fn(Value) -> bool) -> HashMap<Value, Vec<Value>> {
    let mut links: HashMap<Value, Vec<Value>> = HashMap::new();
    for op in operations.iter().filter(|op| is_same_scale(op) || op.quant() == "stats") {
        let values = op.operands.iter().chain(&op.results).copied();
        let members: Vec<_> = values.filter(|&value| index.ty(value).is_float() && !is_fixed(value)).collect();
        for pair in members.windows(2) {
            links.entry(pair[0]).or_default().push(pair[1]);
            links.entry(pair[1]).or_default().push(pair[0]);
        }
    }
    links
}

/// TensorFlow's rule: a range flows down through operations with one float operand, and a range
/// that then remains on a result replaces those of the operands.
fn redundant_stats(index: &Index, operations: &[&Operation]) -> HashSet<Value> {
    // Each stats op on the result of a same-scale operation, with that operation's float operands.
    let mut measured = Vec::new();
    let mut dropped = HashSet::new();
    for stats in operations.iter().filter(|op| op.quant() == "stats") {
        let Some(op) = index.definition(stats.operands[0]).filter(|op| is_same_scale(op)) else { continue };
        let floats: Vec<_> = op.operands.iter().copied().filter(|&operand| index.ty(operand).is_float()).collect();
        if matches!(floats[..], [only] if is_stats(index, only)) {
            dropped.insert(stats.results[0]);
        }
        measured.push((stats.results[0], floats));
    }

    let mut overruled = HashSet::new();
    for (stats, floats) in measured.iter().rev() {
        if !dropped.contains(stats) || overruled.contains(stats) {
            overruled.extend(floats.iter().copied().filter(|&operand| is_stats(index, operand)));
        }
    }
    dropped.extend(overruled);
    dropped
}
