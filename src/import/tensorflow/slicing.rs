//! Slices, splits and gathers.

use super::{integer, one, require_rank};
use crate::emitter::movement::{from_front, slice_range, split};
use crate::emitter::{DIVIDE, Emitter, SUBTRACT, Size, axis_in, operands};
use crate::error::Result;
use crate::import::translate::Translation;
use crate::ir::{GatherDimensions, Operation, Value};

pub fn translate(e: &mut Emitter, name: &str, op: &Operation) -> Translation {
    let count = op.results.len();
    one(match (name, &op.operands[..]) {
        ("StridedSlice", _) => strided_slice(e, op)?,
        ("Slice", &[mut x, starts, lengths]) => {
            for (axis, (start, mut length)) in
                e.list(op, starts, e.rank(x))?.into_iter().zip(e.list(op, lengths, e.rank(x))?).enumerate()
            {
                if length == Size::Fixed(-1) {
                    length = e.calculate(SUBTRACT, e.sizes(x)[axis], start);
                }
                x = e.stretch(op, x, axis, start, length)?;
            }
            x
        }
        ("Split", &[axis, x]) => {
            let axis = axis_in(op, e.integer(op, axis)?, e.rank(x))?;
            let length = e.calculate(DIVIDE, e.sizes(x)[axis], Size::of(count));
            return split(e, op, x, axis, &vec![length; count]).map(Some);
        }
        ("SplitV", &[x, lengths, axis]) => {
            let (axis, mut lengths) = (axis_in(op, e.integer(op, axis)?, e.rank(x))?, e.list(op, lengths, count)?);
            if let Some(open) = lengths.iter().position(|&length| length == Size::Fixed(-1)) {
                lengths[open] = Size::ZERO;
                lengths[open] =
                    lengths.iter().fold(e.sizes(x)[axis], |left, &length| e.calculate(SUBTRACT, left, length));
            }
            return split(e, op, x, axis, &lengths).map(Some);
        }
        ("Unpack", &[x]) => {
            let axis = axis_in(op, integer(op, "axis", 0)?, e.rank(x))?;
            let parts = split(e, op, x, axis, &vec![Size::ONE; count])?;
            return Ok(Some(parts.into_iter().map(|part| e.squeeze(part, &[axis])).collect()));
        }
        ("Roll", &[mut x, shifts, axes]) => {
            for (shift, axis) in e.integers(op, shifts)?.into_iter().zip(e.integers(op, axes)?) {
                let axis = axis_in(op, axis, e.rank(x))?;
                let size = e.dims(x)[axis].ok_or_else(|| op.error("rolls a dynamic axis, which is not supported"))?;
                let moved = shift.rem_euclid(size.max(1) as i64) as usize;
                let parts = split(e, op, x, axis, &[Size::of(size - moved), Size::of(moved)])?;
                x = e.join(op, &[parts[1], parts[0]], axis)?;
            }
            x
        }
        ("Gather" | "GatherV2" | "ResourceGather", &[table, indices, ref axis @ ..]) => {
            let batch = integer(op, "batch_dims", 0)?;
            let batch = axis_in(op, if batch < 0 { batch - 1 } else { batch }, e.rank(indices) + 1)?;
            let axis = axis.first().map_or(Ok(batch as i64), |&axis| e.integer(op, axis))?;
            e.take(op, table, indices, axis_in(op, axis, e.rank(table))?, batch)?
        }
        ("GatherNd" | "ResourceGatherNd", &[table, indices]) => {
            let last = require_rank(e, op, indices, 1..)? - 1;
            let depth = e.dims(indices)[last].filter(|&depth| depth <= e.rank(table));
            let depth = depth.ok_or_else(|| op.error("has indices that do not fit its tensor"))?;
            let dimensions = GatherDimensions {
                offset_dims: (last..last + e.rank(table) - depth).collect(),
                collapsed_slice_dims: (0..depth).collect(),
                start_index_map: (0..depth).collect(),
                index_vector_dim: last,
                ..GatherDimensions::default()
            };
            e.gather(table, indices, &dimensions)
        }
        _ => return Ok(None),
    })
}

/// Python's indexing. Bit `i` of each mask says something about the `i`th subscript.
fn strided_slice(e: &mut Emitter, op: &Operation) -> Result<Value> {
    let [mut x, starts, ends, strides] = operands(op)?;
    let strides = e.integers(op, strides)?;
    let (starts, ends) = (e.list(op, starts, strides.len())?, e.list(op, ends, strides.len())?);
    let [open_start, open_end, ellipsis, new_axis, shrink] =
        ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"].map(|name| {
            let mask = integer(op, name, 0).unwrap_or(0);
            move |subscript: usize| mask >> subscript & 1 == 1
        });
    let consuming = (0..strides.len()).filter(|&subscript| !ellipsis(subscript) && !new_axis(subscript)).count();
    let mut skipped = require_rank(e, op, x, consuming..)? - consuming;
    // For each axis of the result, that of `x`; `None` for a new one.
    let (mut kept, mut axis) = (Vec::new(), 0);
    for (subscript, &stride) in strides.iter().enumerate() {
        if ellipsis(subscript) {
            kept.extend((axis..axis + skipped).map(Some));
            axis += std::mem::take(&mut skipped);
            continue;
        }
        if new_axis(subscript) {
            kept.push(None);
            continue;
        }
        if shrink(subscript) {
            let position = from_front(e, starts[subscript], e.sizes(x)[axis]);
            x = e.stretch(op, x, axis, position, Size::ONE)?;
        } else {
            let bounds = [(open_start(subscript), starts[subscript]), (open_end(subscript), ends[subscript])];
            x = slice_range(e, op, x, axis, bounds.map(|(is_open, bound)| (!is_open).then_some(bound)), stride)?;
            kept.push(Some(axis));
        }
        axis += 1;
    }
    let input_sizes = e.sizes(x);
    let sizes: Vec<_> = kept
        .into_iter()
        .map(|axis| axis.map_or(Size::ONE, |axis| input_sizes[axis]))
        .chain(input_sizes[axis..].iter().copied())
        .collect();
    Ok(e.reshape_to(x, &sizes))
}
