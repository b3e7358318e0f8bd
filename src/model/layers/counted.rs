//! Recognises a loop whose number of trips is known, and the counters in its state.

use std::collections::{HashMap, HashSet};

use crate::ir::{Attribute, Block, GatherDimensions, Index, Operation, Value};
use crate::model::Constants;
use crate::model::units::marks;

/// What unrolling may make of a function.
pub const MOST_OPERATIONS: usize = 1 << 18;

pub struct CountedLoop {
    pub trips: usize,
    /// Of all trips together.
    pub operations: usize,
    /// For each value of the state.
    pub counters: Vec<Option<Counter>>,
    /// The results of the gathers that pick matrices from a layer's part of a stack. They become units on unrolling.
    pub experts: Vec<Value>,
}

#[derive(Clone, Copy)]
pub struct Counter {
    first: f64,
    step: f64,
}

impl Counter {
    pub fn at(self, trip: usize) -> f64 {
        self.first + self.step * trip as f64
    }

    fn of(index: &Index, op: &Operation, slot: usize) -> Option<Self> {
        let body = body_of(op);
        let ty = index.ty(body.arguments[slot]);
        if ty.rank() != Some(0) || !ty.scalar()?.is_integer() {
            return None;
        }
        let add = index.definition(body.returned()[slot]).filter(|add| add.stablehlo() == "add")?;
        let side = add.operands.iter().position(|&operand| operand == body.arguments[slot])?;
        Some(Self { first: index.splat(op.operands[slot])?, step: index.splat(add.operands[1 - side])? })
    }
}

pub fn body_of(op: &Operation) -> &Block {
    &op.regions[1].blocks[0]
}

impl CountedLoop {
    pub fn of(index: &Index, op: &Operation) -> Option<Self> {
        if op.stablehlo() != "while" || !op.is_pure() {
            return None;
        }
        let (condition, body) = (&op.regions[0].blocks[0], body_of(op));
        let keeps_its_type = |slot: usize| {
            let ty = index.ty(op.results[slot]);
            let others = [op.operands[slot], body.arguments[slot], body.returned()[slot]];
            ty.rank().is_some() && others.iter().all(|&value| index.ty(value) == ty)
        };
        if !(0..op.results.len()).all(keeps_its_type) {
            return None;
        }
        let counters: Vec<_> = (0..op.results.len()).map(|slot| Counter::of(index, op, slot)).collect();

        let compare = index.definition(condition.returned()[0]).filter(|op| op.stablehlo() == "compare")?;
        if !matches!(compare.attribute("comparison_direction")?, Attribute::Enum { case, .. } if case == "LT") {
            return None;
        }
        let slot = condition.arguments.iter().position(|&argument| argument == compare.operands[0])?;
        let counter = counters[slot].filter(|counter| counter.step == 1.0)?;
        let trips = (index.splat(compare.operands[1])? - counter.first) as usize;

        let mut per_trip = 0usize;
        body.walk(&mut |_| per_trip += 1);
        let operations = per_trip.saturating_mul(trips);
        if trips == 0 || operations > MOST_OPERATIONS || counters.iter().all(Option::is_some) {
            return None;
        }
        Some(Self { trips, operations, counters, experts: Vec::new() })
    }
}

/// The counted loops that pick a weight from a stack, and those that we rolled, by their first results.
/// A loop inside another of them is left for later.
pub fn stacked_loops(constants: &Constants) -> HashMap<Value, CountedLoop> {
    let index = constants.index;
    let operations = index.function.operations();
    let (mut loops, mut loop_of_counter, mut wanted) = (HashMap::new(), HashMap::new(), HashSet::new());
    for op in &operations {
        let Some(counted) = CountedLoop::of(index, op) else { continue };
        let arguments = body_of(op).arguments.iter().zip(&counted.counters);
        loop_of_counter
            .extend(arguments.filter(|(_, counter)| counter.is_some()).map(|(&value, _)| (value, op.results[0])));
        if op.attribute(marks::TRIPS).is_some() {
            wanted.insert(op.results[0]);
        }
        loops.insert(op.results[0], counted);
    }
    if loops.is_empty() {
        return loops;
    }

    let ours = wanted.clone();
    for op in operations.iter().filter(|op| op.attribute(marks::NAME).is_none() && gathers_matrices(index, op)) {
        for owner in loops_behind(constants, op.operands[0], &loop_of_counter).unwrap_or_default() {
            if let Some(counted) = loops.get_mut(&owner).filter(|_| !ours.contains(&owner)) {
                counted.experts.push(op.results[0]);
                wanted.insert(owner);
            }
        }
    }
    for op in operations.iter().filter(|op| op.attribute(marks::NAME).is_some()) {
        let picking: Vec<_> =
            op.operands.iter().map(|&operand| loops_behind(constants, operand, &loop_of_counter)).collect();
        // If no operand depends on the samples, the loop runs over constant inputs, and not over layers.
        if picking.iter().all(Option::is_some) {
            continue;
        }
        let is_matrix = |value: Value| {
            index.ty(value).shape().is_some_and(|shape| shape.iter().filter(|&&size| size > 1).count() > 1)
        };
        for (&operand, pick_of_operand) in op.operands.iter().zip(picking) {
            if is_matrix(operand) && index.ty(operand).is_float() {
                wanted.extend(pick_of_operand.into_iter().flatten());
            }
        }
    }
    for op in &operations {
        if op.results.first().is_some_and(|result| wanted.contains(result)) {
            body_of(op).walk(&mut |inner| wanted.retain(|result| !inner.results.contains(result)));
        }
    }
    loops.retain(|result, _| wanted.contains(result));
    loops
}

fn gathers_matrices(index: &Index, op: &Operation) -> bool {
    if op.stablehlo() != "gather" || marks::Step::of(op).is_some() || !index.ty(op.results[0]).is_float() {
        return false;
    }
    let (Ok(dimensions), Some(dims)) = (GatherDimensions::of(op), index.ty(op.results[0]).dims()) else { return false };
    dimensions.offset_dims.iter().filter(|&&axis| dims[axis] > Some(1)).count() > 1
}

/// The loops whose counters slice `value` from a stack. `None` if it depends on anything else but plain constants.
fn loops_behind(constants: &Constants, value: Value, loop_of_counter: &HashMap<Value, Value>) -> Option<Vec<Value>> {
    let (mut pending, mut seen, mut loops) = (vec![value], HashSet::new(), Vec::new());
    let mut is_sliced = false;
    while let Some(value) = pending.pop() {
        if !seen.insert(value) || constants.is_plain(value) {
            continue;
        }
        if let Some(&owner) = loop_of_counter.get(&value) {
            loops.push(owner);
            continue;
        }
        let op = constants.index.definition(value)?;
        if !op.regions.is_empty() || op.is_dequantize() || op.attribute(marks::NAME).is_some() {
            return None;
        }
        is_sliced |= op.stablehlo() == "dynamic_slice";
        pending.extend(&op.operands);
    }
    Some(if is_sliced { loops } else { Vec::new() })
}
