//! One matrix product for the rows of many calls. A single row would wait for memory, not for arithmetic.

use super::trip::Trip;
use super::{Program, Turn, Watcher};
use crate::engine::{self, Plan};
use crate::error::Result;
use crate::ir::{DotDimensions, Function, Tensor, Type};

/// Enough to hide the time that reading the weight takes.
const ROWS_AT_ONCE: usize = 128;

/// `function` with a new first axis on its argument and its result, if it is one product with a weight.
pub(super) fn stacked(function: &Function) -> Option<Function> {
    let (&[input], &[output]) = (function.arguments(), function.body().returned()) else { return None };
    let position = function.body().operations.iter().position(|op| op.results == [output])?;
    let op = &function.body().operations[position];
    let is_plain = |ty: &Type| ty.shape().is_some() && ty.scalar().is_some();
    if !matches!(op.stablehlo(), "dot" | "dot_general") || op.operands[0] != input || op.operands[1] == input {
        return None;
    }
    let mut dot = DotDimensions::of(op, &function.values).ok().filter(|dot| dot.batching[0].is_empty())?;
    if !is_plain(&function.values[input]) || !is_plain(&function.values[output]) {
        return None;
    }

    let mut stacked = function.clone();
    for axis in &mut dot.contracting[0] {
        *axis += 1;
    }
    let op = &mut stacked.body_mut().operations[position];
    op.name = "stablehlo.dot_general".into();
    op.set("dot_dimension_numbers", dot.to_attribute());
    for value in [input, output] {
        let ty = &function.values[value];
        stacked.values[value] = ty.with_dims([&[None], ty.dims()?].concat());
    }
    stacked.result_types = vec![stacked.values[output].clone()];
    Some(stacked)
}

pub(super) fn run_stacked<W: Watcher>(program: &Program, turn: Turn, plan: &Plan, trips: &mut [Trip<W>]) -> Result<()> {
    let (mut places, mut inputs) = (Vec::new(), Vec::new());
    for (number, trip) in trips.iter_mut().enumerate() {
        for call in trip.calls_at(program, turn) {
            places.push((number, call));
            inputs.extend(trip.enter(program, turn, call)?);
        }
    }
    let rows: usize = inputs[0].shape().iter().rev().skip(1).product();
    let calls_at_once = ROWS_AT_ONCE.div_ceil(rows.max(1));
    let chunks: Vec<_> = inputs.chunks(calls_at_once).collect();
    let stage = program.stage(turn);

    let multiply = |chunk: usize| Ok(plan.run(&[Tensor::stacked(chunks[chunk])])?.remove(0));
    engine::map_samples(chunks.len(), multiply, |chunk, products| {
        for (row, input) in chunks[chunk].iter().enumerate() {
            let (number, call) = places[chunk * calls_at_once + row];
            let output = products.part(row..row + 1).reshaped(&products.shape()[1..]);
            for (value, tensor) in [(stage.inputs[0], input), (stage.outputs[0], &output)] {
                if stage.observed.contains(&value) {
                    trips[number].watcher.observe(value, tensor);
                }
            }
            trips[number].leave(program, turn, call, vec![output]);
        }
        Ok(())
    })
}
