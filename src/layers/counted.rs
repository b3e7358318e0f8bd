//! Recognises a loop whose number of trips is known, and the counters in its state.

use std::collections::HashSet;

use crate::ir::{Attribute, Block, Index, Operation, Value};
use crate::units::{Constants, Unit};

/// Deeper than any model, and short of the loops that run over time.
const MOST_TRIPS: usize = 256;

/// What unrolling one loop may make.
const MOST_OPERATIONS: usize = 1 << 18;

pub struct CountedLoop {
    pub trips: usize,
    /// For each value of the state.
    pub counters: Vec<Option<Counter>>,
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

        let mut operations = 0;
        body.walk(&mut |_| operations += 1);
        let is_worthwhile = (2..=MOST_TRIPS).contains(&trips) && trips * operations <= MOST_OPERATIONS;
        (is_worthwhile && counters.iter().any(Option::is_none)).then_some(Self { trips, counters })
    }

    /// True if `unit` multiplies by a matrix that the counters of this loop, `op`, pick from a stack.
    pub fn picks_weight_of(&self, constants: &Constants, op: &Operation, unit: &Unit) -> bool {
        let Some((_, view)) = unit.weight().filter(|(_, view)| view.rows() > 1) else { return false };
        let arguments = body_of(op).arguments.iter().zip(&self.counters);
        let counters: Vec<_> = arguments.filter(|(_, counter)| counter.is_some()).map(|(&value, _)| value).collect();
        let slices = view.path.iter().filter(|step| step.stablehlo() == "dynamic_slice");
        let starts: Vec<_> = slices.flat_map(|slice| &slice.operands[1..]).copied().collect();
        follows_from(constants, starts, &counters)
    }
}

/// True if the `pending` values depend on some of `counters`, and on nothing else but constants.
fn follows_from(constants: &Constants, mut pending: Vec<Value>, counters: &[Value]) -> bool {
    let mut seen = HashSet::new();
    while let Some(value) = pending.pop() {
        if !seen.insert(value) || counters.contains(&value) || constants.is_constant(value) {
            continue;
        }
        match constants.index.definition(value) {
            Some(op) if op.regions.is_empty() => pending.extend(&op.operands),
            _ => return false,
        }
    }
    counters.iter().any(|counter| seen.contains(counter))
}
