//! Finds the routers of a mixture of experts.
//!
//! A router is a small weight whose scores choose what else computes. An error in any other weight moves the result a
//! little; one here sends the token to another expert.

use std::collections::HashSet;

use super::{Geometry, Unit, hidden_values};
use crate::ir::{Index, Operation, Value};

/// More scores than this are words or classes.
const MOST_EXPERTS: usize = 1024;

/// The way from the scores to the experts is short, so a longer search has strayed into the network.
const MOST_VISITS: usize = 128;

pub(super) fn mark_routers(index: &Index, units: &mut [Unit]) {
    if !index.function.operations().into_iter().any(|op| is_choice(index, op)) {
        return;
    }
    let (hidden, results) = (hidden_values(index, units), units.iter().map(|unit| unit.result).collect());
    for unit in units {
        let is_small = unit.weight().is_some_and(|(_, view)| view.channels() <= MOST_EXPERTS);
        let is_layer = !matches!(unit.geometry, Geometry::Gather(_));
        unit.is_router = is_layer && is_small && steers_others(index, unit.result, &hidden, &results);
    }
}

/// Top-k, an argsort, an argmax, or a comparison with the greatest score.
fn is_choice(index: &Index, op: &Operation) -> bool {
    let is_reduced = |&operand: &Value| {
        let source = index.source(operand, |op| op.is_broadcast() || op.is_rearrangement());
        index.definition(source).is_some_and(|op| op.stablehlo() == "reduce" && index.ty(source).is_float())
    };
    match op.stablehlo() {
        "sort" | "reduce" => op.results.len() > 1,
        "compare" => {
            op.operands.iter().any(is_reduced) && op.operands.iter().all(|&operand| index.splat(operand).is_none())
        }
        _ => op.name == "chlo.top_k" || op.callee().is_some_and(|name| name.contains("top_k")),
    }
}

/// Whether a choice among `scores` reaches another unit, or meets what other units have computed.
fn steers_others(index: &Index, scores: Value, hidden: &HashSet<Value>, units: &HashSet<Value>) -> bool {
    let elements = |value: Value| index.ty(value).dims().map(|dims| dims.iter().flatten().product::<usize>());
    let (mut derived, mut pending, mut choices) = (HashSet::from([scores]), vec![(scores, false)], HashSet::new());
    let mut meetings = Vec::new();
    while let Some((value, is_chosen)) = pending.pop() {
        for op in index.readers(value).filter(|op| !op.results.is_empty()) {
            if units.contains(&op.results[0]) {
                if is_chosen {
                    return true;
                }
                continue;
            }
            // Ahead of the choice, a sum with other activations of this size is a residual stream.
            let is_other = |operand: &Value| units.contains(operand) && *operand != scores;
            if !is_chosen && (op.operands.iter().any(is_other) || elements(op.results[0]) > elements(scores)) {
                continue;
            }
            meetings.extend(is_chosen.then_some(op));
            let is_chosen = is_chosen || is_choice(index, op);
            for &result in &op.results {
                let is_new = derived.insert(result) | (is_chosen && choices.insert(result));
                if is_new && derived.len() < MOST_VISITS {
                    pending.push((result, is_chosen));
                }
            }
        }
    }
    let is_foreign = |operand: &Value| hidden.contains(operand) && !derived.contains(operand);
    meetings.iter().any(|op| op.operands.iter().any(is_foreign))
}
