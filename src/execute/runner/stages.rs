//! Cuts an entry point into stages, so that each large weight has one to itself.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::products;
use crate::error::Result;
use crate::ir::{Extractor, Function, Index, Operation, Value};
use crate::model::Constants;
use crate::model::units::marks;

/// A smaller weight is not worth the calls that a stage of its own takes.
const LEAST_ELEMENTS: usize = 1 << 16;

pub struct Stage {
    pub function: Function,
    /// It is one product with a weight, and takes the inputs of many calls on a new first axis.
    pub is_stacked: bool,
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    pub observed: Vec<Value>,
    /// The entry point's arguments that no earlier stage reads, with their positions.
    pub new_arguments: Vec<(usize, Value)>,
    /// The entry point's results that it gives, with their positions.
    pub results: Vec<(usize, Value)>,
    /// What no later stage reads.
    pub dead: Vec<Value>,
    /// What a call holds afterwards, with a dynamic axis counted as 1.
    pub live_bytes: usize,
}

pub fn cut(function: &Function, observed: &HashSet<Value>) -> Result<Vec<Stage>> {
    let index = Index::new(function);
    let constants = Constants::new(&index);
    let (body, extractor) = (function.body(), Extractor::new(function));
    let lives = lives(&constants);
    let ranges = ranges(&constants, &lives);

    let mut stages: Vec<Stage> = Vec::new();
    let (mut unseen, mut unread) =
        (observed.clone(), function.arguments().iter().copied().zip(0..).collect::<HashMap<_, _>>());
    let mut live_bytes = 0;
    for (number, range) in ranges.iter().enumerate() {
        let operations = &body.operations[range.clone()];
        let is_born_here =
            |value: &Value| lives.get(value).is_some_and(|life| range.contains(&life.start.wrapping_sub(1)));
        // Results that are constants or arguments come from the last stage.
        let gives = |value: &Value| {
            is_born_here(value) || number + 1 == ranges.len() && lives.get(value).is_none_or(|life| life.start == 0)
        };
        let results: Vec<_> = body.returned().iter().copied().enumerate().filter(|(_, value)| gives(value)).collect();

        let mut inputs: Vec<_> = results.iter().map(|&(_, value)| value).collect();
        for op in operations {
            op.each_use(&mut |value| inputs.push(value));
        }
        inputs.retain(|value| lives.contains_key(value) && !is_born_here(value));
        let outlasts = |value: &Value| lives.get(value).is_some_and(|life| life.end > range.end);
        let mut outputs: Vec<_> = operations.iter().flat_map(|op| &op.results).copied().filter(outlasts).collect();
        outputs.extend(results.iter().map(|&(_, value)| value));
        for values in [&mut inputs, &mut outputs] {
            values.sort();
            values.dedup();
        }

        let whole = extractor.extract(&inputs, &outputs)?;
        let defined = whole
            .operations()
            .into_iter()
            .flat_map(|op| op.results.iter().chain(op.blocks().flat_map(|block| &block.arguments)));
        let observed = inputs.iter().chain(defined).copied().filter(|value| unseen.remove(value)).collect();
        let new_arguments: Vec<_> = inputs.iter().filter_map(|value| Some((unread.remove(value)?, *value))).collect();
        let dead: Vec<_> = inputs.iter().chain(&outputs).copied().filter(|value| !outlasts(value)).collect();

        let bytes = |value: &Value| 4 * index.ty(*value).dims().unwrap_or_default().iter().flatten().product::<usize>();
        let taken_on =
            new_arguments.iter().map(|(_, value)| value).chain(outputs.iter().filter(|own| !inputs.contains(own)));
        live_bytes = (live_bytes + taken_on.map(bytes).sum::<usize>()).saturating_sub(dead.iter().map(bytes).sum());
        let stacked = products::stacked(&whole).filter(|_| operations.len() == 1 && new_arguments.is_empty());
        stages.push(Stage {
            is_stacked: stacked.is_some(),
            function: stacked.unwrap_or(whole),
            inputs,
            outputs,
            observed,
            new_arguments,
            results,
            dead,
            live_bytes,
        });
    }
    Ok(stages)
}

/// For each value of the body that is no constant: from the position after its definition to that after its last use.
fn lives(constants: &Constants) -> HashMap<Value, Range<usize>> {
    let function = constants.index.function;
    let (operations, end) = (&function.body().operations, function.body().operations.len() - 1);
    let mut lives: HashMap<_, _> = function.arguments().iter().map(|&argument| (argument, 0..0)).collect();
    for (position, op) in operations[..end].iter().enumerate() {
        op.each_use(&mut |value| _ = lives.entry(value).and_modify(|life| life.end = position + 1));
        let varies = |result: &&Value| op.attribute(marks::NAME).is_some() || !constants.is_constant(**result);
        let mut reads_live = false;
        op.each_use(&mut |value| reads_live |= lives.contains_key(&value));
        for &result in op.results.iter().filter(|result| reads_live || varies(result)) {
            lives.insert(result, position + 1..position + 1);
        }
    }
    for result in function.body().returned() {
        if let Some(life) = lives.get_mut(result).filter(|life| life.start == 0) {
            life.end = end;
        }
    }
    lives
}

/// The positions of each stage. There is at least one, and none holds only constants.
fn ranges(constants: &Constants, lives: &HashMap<Value, Range<usize>>) -> Vec<Range<usize>> {
    let operations = &constants.index.function.body().operations;
    let end = operations.len() - 1;
    let passes_tensors = lives.keys().all(|&value| constants.index.ty(value).rank().is_some());
    let has_large_weight = |op: &Operation| {
        let is_large = |&value: &Value| {
            !lives.contains_key(&value) && constants.index.ty(value).element_count() >= Some(LEAST_ELEMENTS)
        };
        matches!(op.stablehlo(), "dot" | "dot_general" | "convolution" | "gather") && op.operands.iter().any(is_large)
    };
    let (mut ranges, mut start, mut has_work) = (Vec::new(), 0, false);
    for (position, op) in operations[..end].iter().enumerate().filter(|_| passes_tensors) {
        if !op.results.iter().any(|result| lives.contains_key(result)) {
            continue;
        }
        if !has_large_weight(op) {
            has_work = true;
            continue;
        }
        if has_work {
            ranges.push(start..position);
        }
        ranges.push(position..position + 1);
        (start, has_work) = (position + 1, false);
    }
    ranges.push(start..end);
    ranges
}
