//! One matrix product for the rows of many calls. A single row would wait for memory, not for arithmetic.

use super::backend::Executable;
use super::program::{Program, StageId};
use super::run_state::RunState;
use super::runner::Watcher;
use super::spill::Spill;
use crate::engine;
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

pub(super) fn run_stacked<W: Watcher>(
    program: &Program,
    id: StageId,
    executable: &dyn Executable,
    runs: &mut [RunState<W>],
    spill: &Spill,
) -> Result<()> {
    struct Place {
        run: usize,
        call: usize,
    }
    let (mut places, mut inputs) = (Vec::new(), Vec::new());
    for (number, run) in runs.iter_mut().enumerate() {
        for call in run.calls_ready_for(program, id) {
            places.push(Place { run: number, call });
            inputs.extend(run.enter(program, id, call)?);
        }
    }
    let rows: usize = inputs[0].shape().iter().rev().skip(1).product();
    let chunks: Vec<_> = inputs.chunks(ROWS_AT_ONCE.div_ceil(rows.max(1))).collect();

    let mut places = places.into_iter().peekable();
    let multiply = |chunk: usize| Ok(executable.run(&[Tensor::stacked(chunks[chunk])])?.remove(0));
    engine::map_samples(chunks.len(), multiply, |chunk, products| {
        for row in 0..chunks[chunk].len() {
            let Some(Place { run, call }) = places.next() else { break };
            runs[run].leave(program, id, call, vec![products.part(row..row + 1).reshaped(&products.shape()[1..])]);
            if places.peek().is_none_or(|next| next.run != run) {
                spill.fit(&mut runs[run]);
            }
        }
        Ok(())
    })
}
