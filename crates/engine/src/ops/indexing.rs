//! Gather and scatter.

use super::Call;
use super::body::Bound;
use super::movement::clamped;
use crate::copy;
use crate::view::{View, offsets};
use quantize_base::error::Result;
use quantize_ir::{Attribute, GatherDimensions, inverse_permutation, other_axes, pick, require, row_major_strides};

/// Calls `visit` with where each slice starts in an operand of that `rank`, before any clamping.
fn each_start(axes: &GatherDimensions, indices: &View, rank: usize, mut visit: impl FnMut(&[i64])) {
    let batch_axes = other_axes(indices.rank(), &[axes.index_vector_dim]);
    let (numbers, strides) = (indices.integers(), row_major_strides(&indices.shape));
    let step = strides.get(axes.index_vector_dim).copied().unwrap_or(0);
    let batch_shape = pick(&indices.shape, &batch_axes);
    let batch_strides = row_major_strides(&batch_shape);
    let mut start = vec![0; rank];
    for (number, first) in offsets(&batch_shape, &pick(&strides, &batch_axes)).into_iter().enumerate() {
        for (position, &axis) in axes.start_index_map.iter().enumerate() {
            start[axis] = numbers[first + position * step];
        }
        for (&axis, &source) in axes.operand_batching_dims.iter().zip(&axes.start_indices_batching_dims) {
            let source = source - usize::from(source > axes.index_vector_dim);
            start[axis] = (number / batch_strides[source] % batch_shape[source]) as i64;
        }
        visit(&start);
    }
}

/// The axes of a gather's result or a scatter's updates: those that count slices, then the others.
fn slices_first(axes: &GatherDimensions, rank: usize) -> Vec<usize> {
    [other_axes(rank, &axes.offset_dims), axes.offset_dims.clone()].concat()
}

pub fn gather(Call { op, inputs, shape, .. }: Call) -> Result<View> {
    let (operand, axes) = (&inputs[0], GatherDimensions::of(op)?);
    if shape.contains(&0) {
        return Ok(operand.permuted(&[]).broadcast(&[], shape));
    }
    require!(op, operand.len() > 0, "cannot take elements from an empty tensor");
    let sizes = op.required("slice_sizes", Attribute::as_axes)?;
    let mut starts = Vec::new();
    each_start(&axes, &inputs[1], operand.rank(), |start| {
        let offset =
            |axis: usize| clamped(start[axis], sizes[axis].max(1), operand.shape[axis]) * operand.strides[axis];
        starts.push((0..start.len()).map(offset).sum());
    });
    let kept = axes.window_axes(operand.rank());
    let window = operand.restrided(pick(&sizes, &kept), pick(&operand.strides, &kept), 0);
    let order = slices_first(&axes, shape.len());
    Ok(copy::windows_at(&window, &starts).reshaped(&pick(shape, &order)).permuted(&inverse_permutation(&order)))
}

pub fn scatter(Call { op, mut inputs, shape, results, bodies }: Call) -> Result<Vec<View>> {
    let axes = GatherDimensions::of_scatter(op)?;
    let updates = inputs.split_off(results.len() + 1);
    let order = slices_first(&axes, updates[0].rank());
    let mut sizes = vec![1; shape.len()];
    for (axis, &from) in axes.window_axes(shape.len()).into_iter().zip(&axes.offset_dims) {
        sizes[axis] = updates[0].shape[from];
    }
    let (strides, window_strides) = (row_major_strides(shape), row_major_strides(&sizes));
    let window = offsets(&sizes, &strides);
    let mut targets = Vec::with_capacity(updates[0].len());
    each_start(&axes, &inputs[results.len()], shape.len(), |start| {
        // An element that lands outside the operand is dropped.
        let target = |element: usize| {
            (0..shape.len()).try_fold(0, |position, axis| {
                let index = start[axis].saturating_add((element / window_strides[axis] % sizes[axis]) as i64);
                Some(position + usize::try_from(index).ok().filter(|&index| index < shape[axis])? * strides[axis])
            })
        };
        match window.last().and_then(|_| target(0).zip(target(window.len() - 1))) {
            Some((first, _)) => targets.extend(window.iter().map(|offset| Some(first + offset))),
            None => targets.extend((0..window.len()).map(target)),
        }
    });
    let updates: Vec<_> = updates.iter().map(|update| update.permuted(&order)).collect();
    let operands = bodies[0].promote(&inputs[..results.len()])?;
    drop(inputs);
    combine_at(operands, &targets, &bodies[0].promote(&updates)?, &bodies[0])
}

/// Combines each element of `updates`, in row-major order, into its position of `operands`.
pub fn combine_at(operands: Vec<View>, targets: &[Option<usize>], updates: &[View], body: &Bound) -> Result<Vec<View>> {
    // No position occurs twice in a round, so a round is one application of the body.
    let mut visits = vec![0u32; operands[0].len()];
    let mut rounds: Vec<[Vec<usize>; 2]> = Vec::new();
    for (source, target) in targets.iter().enumerate().filter_map(|(source, target)| Some((source, (*target)?))) {
        let round = visits[target] as usize;
        visits[target] += 1;
        rounds.resize_with(rounds.len().max(round + 1), Default::default);
        rounds[round][0].push(target);
        rounds[round][1].push(source);
    }
    let shape = operands[0].shape.clone();
    let updates: Vec<_> = updates.iter().map(View::contiguous).collect();
    let mut results: Vec<_> =
        operands.into_iter().map(|operand| View::row_major(operand.into_copy(), &shape)).collect();
    for [targets, sources] in rounds {
        let old = results.iter().map(|result| copy::take(result, &targets));
        let combined = body.apply(old.chain(updates.iter().map(|update| copy::take(update, &sources))).collect())?;
        let write = |(result, combined): (View, &View)| {
            let mut buffer = result.into_copy();
            copy::put(combined, &mut buffer, &targets);
            View::row_major(buffer, &shape)
        };
        results = results.into_iter().zip(&combined).map(write).collect();
    }
    Ok(results)
}
