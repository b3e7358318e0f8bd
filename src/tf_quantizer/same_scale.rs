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
    let mut links: HashMap<Value, Vec<Value>> = HashMap::new();
    for op in operations.iter().filter(|op| is_same_scale(op) || op.quant() == "stats") {
        let members: Vec<_> = op
            .operands
            .iter()
            .chain(&op.results)
            .copied()
            .filter(|&value| index.ty(value).is_float() && !is_fixed(value))
            .collect();
        for pair in members.windows(2) {
            links.entry(pair[0]).or_default().push(pair[1]);
            links.entry(pair[1]).or_default().push(pair[0]);
        }
    }
    let is_stats = |value: &Value| index.definition(*value).is_some_and(|op| op.quant() == "stats");
    let (mut seen, mut classes) = (HashSet::new(), Vec::new());
    for start in operations.iter().flat_map(|op| op.results.iter().copied()).filter(is_stats) {
        let (mut members, mut pending) = (Vec::new(), vec![start]);
        while let Some(value) = pending.pop() {
            if seen.insert(value) {
                members.push(value);
                pending.extend(links.get(&value).into_iter().flatten());
            }
        }
        let deciding: Vec<_> =
            members.iter().copied().filter(|value| is_stats(value) && !dropped.contains(value)).collect();
        if !deciding.is_empty() {
            classes.push(Class { members, deciding });
        }
    }
    classes
}

/// TensorFlow's rule: a range flows down through operations with one float operand, and a range
/// that then remains on a result replaces those of the operands.
fn redundant_stats(index: &Index, operations: &[&Operation]) -> HashSet<Value> {
    let stats_of = |value: &Value| index.definition(*value).filter(|op| op.quant() == "stats").map(|_| *value);
    let measured: Vec<_> = (operations.iter().filter(|op| op.quant() == "stats"))
        .filter_map(|stats| {
            let op = index.definition(stats.operands[0]).filter(|op| is_same_scale(op))?;
            let floats: Vec<_> = op.operands.iter().copied().filter(|&operand| index.ty(operand).is_float()).collect();
            Some((stats.results[0], floats))
        })
        .collect();
    let mut dropped: HashSet<_> = measured
        .iter()
        .filter(|(_, floats)| matches!(&floats[..], [only] if stats_of(only).is_some()))
        .map(|(stats, _)| *stats)
        .collect();
    let mut overruled = HashSet::new();
    for (stats, floats) in measured.iter().rev() {
        if !dropped.contains(stats) || overruled.contains(stats) {
            overruled.extend(floats.iter().filter_map(stats_of));
        }
    }
    dropped.extend(overruled);
    dropped
}
