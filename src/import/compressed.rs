//! A `dot_general` whose operands have block scales or structured sparsity, as a plain one whose
//! operands are expanded first.

use crate::emitter::{Emitter, MULTIPLY, SUBTRACT, Size, fixed};
use crate::error::Result;
use crate::ir::{Attribute, Attributes, Operation, Scalar, Value};

const SCALING: &str = "block_scaling_config";
const SPARSITY: &str = "sparsity_config";

pub fn has_compressed_operand(op: &Operation) -> bool {
    op.attribute(SCALING).is_some() || op.attribute(SPARSITY).is_some()
}

pub fn plain_dot(e: &mut Emitter, op: &Operation) -> Result<Vec<Value>> {
    let (&[lhs, rhs, ..], &[result]) = (&op.operands[..], &op.results[..]) else {
        return Err(op.error("needs two operands and one result"));
    };
    // Scaled numbers may not fit a narrow type, whether that of an operand or of the result.
    let scalar = match e.scalar_of(result) {
        scalar if op.attribute(SCALING).is_some() && scalar != Scalar::F64 => Scalar::F32,
        scalar => scalar,
    };

    let mut dot = op.clone();
    dot.operands.clear();
    for (side, operand) in [("lhs", lhs), ("rhs", rhs)] {
        let config = |name| Some(Config { op, fields: op.attribute(name)?.as_fields()?.get(side)?.as_fields()? });
        let mut operand = e.convert(operand, scalar);
        if let Some(scaling) = config(SCALING) {
            operand = dequantized(e, operand, &scaling)?;
        }
        if let Some(sparsity) = config(SPARSITY) {
            operand = densified(e, operand, &sparsity)?;
        }
        dot.operands.push(operand);
    }

    for name in [SCALING, SPARSITY, "algorithm"] {
        dot.remove(name);
    }
    let ty = e.values[result].with_element(scalar);
    dot.results = vec![e.values.add(ty)];
    Ok(e.emit(dot).results.clone())
}

/// How one operand of `op` is scaled, or how it is sparse.
struct Config<'a> {
    op: &'a Operation,
    fields: &'a Attributes,
}

impl Config<'_> {
    fn number(&self, name: &str) -> Result<usize> {
        let number = self.fields.get(name).and_then(Attribute::as_integer).and_then(|number| number.try_into().ok());
        number.ok_or_else(|| self.op.error(format!("lacks a valid `{name}`")))
    }

    /// The operand whose position the field `name` gives. It has an axis for each axis of `like`.
    fn operand(&self, e: &Emitter, name: &str, like: Value) -> Result<Value> {
        match self.op.operands.get(self.number(name)?) {
            Some(&operand) if e.rank(operand) == e.rank(like) => Ok(operand),
            _ => Err(self.op.error(format!("has a `{name}` that names no operand of rank {}", e.rank(like)))),
        }
    }

    /// One axis's entry in a list, where zero stands for the default.
    fn entry(&self, name: &str, axis: usize) -> Option<usize> {
        self.fields.axes(name)?.get(axis).copied().filter(|&entry| entry > 0)
    }
}

/// `(operand - zero_point) * scale`.
fn dequantized(e: &mut Emitter, mut operand: Value, scaling: &Config) -> Result<Value> {
    if scaling.fields.get("zero_idx").and_then(Attribute::as_integer).is_some_and(|position| position >= 0) {
        let zero_points = per_element(e, "zero_idx", operand, scaling)?;
        operand = e.binary(SUBTRACT, operand, zero_points);
    }
    let scales = per_element(e, "scale_idx", operand, scaling)?;
    Ok(e.binary(MULTIPLY, operand, scales))
}

/// Repeats the number of each block for all its elements in `operand`.
///
/// A block is one or more chunks of `step` adjacent elements, which start `stride` apart. So
/// `stride / step` blocks interleave, and such a round of blocks repeats along the axis.
fn per_element(e: &mut Emitter, field: &str, operand: Value, scaling: &Config) -> Result<Value> {
    let op = scaling.op;
    let (numbers, scalar) = (scaling.operand(e, field, operand)?, e.scalar_of(operand));
    let mut numbers = e.convert(numbers, scalar);
    for axis in 0..e.rank(operand) {
        let misfit = || op.error(format!("has blocks that do not fit axis {axis} of their operand"));
        let (length, blocks) = match (e.dims(operand)[axis], e.dims(numbers)[axis]) {
            (None, None) | (Some(0), Some(0)) => continue,
            (Some(length), Some(blocks @ 1..)) => (length, blocks),
            _ => return Err(misfit()),
        };
        let block = scaling.entry("block_sizes", axis).unwrap_or(length / blocks);
        let step = scaling.entry("steps", axis).unwrap_or(block);
        let stride = scaling.entry("strides", axis).unwrap_or(step);
        if block == 0
            || block.max(stride) > i32::MAX as usize
            || !block.is_multiple_of(step)
            || !stride.is_multiple_of(step)
        {
            return Err(misfit());
        }
        let (chunks, interleaved) = (block / step, stride / step);
        let rounds = length.div_ceil(chunks * stride);
        if rounds * interleaved > blocks {
            return Err(misfit());
        }

        numbers = e.stretch(op, numbers, axis, Size::ZERO, Size::of(rounds * interleaved))?;
        if block > 1 {
            let split = [rounds, 1, interleaved, 1];
            let repeated = repeat_along(e, op, numbers, axis, &split, &[rounds, chunks, interleaved, step])?;
            let sizes = with_axis_as(e, numbers, axis, &[rounds * chunks * stride]);
            numbers = e.reshape_to(repeated, &sizes);
        }
        numbers = e.stretch(op, numbers, axis, Size::ZERO, Size::of(length))?;
    }
    Ok(numbers)
}

/// Puts each stored value in its slot of a group of zeros. The slots of a group are `stride` apart.
fn densified(e: &mut Emitter, stored: Value, sparsity: &Config) -> Result<Value> {
    let op = sparsity.op;
    let indices = sparsity.operand(e, "idx", stored)?;
    let axis = sparsity.number("dimension")?;
    let slots = sparsity.number("block_size")?;
    let stride = sparsity.number("stride")?;
    if sparsity.number("num_non_zero")? != 1 {
        return Err(op.error("keeps several values of each sparse group, but StableHLO allows only one"));
    }
    let length = e.dims(stored).get(axis).copied().flatten();
    let length = length
        .filter(|length| stride > 0 && length % stride == 0 && e.dims(indices) == e.dims(stored))
        .ok_or_else(|| op.error(format!("has sparse groups that do not fit axis {axis} of their operand")))?;

    let (split, grouped) = ([length / stride, 1, stride], [length / stride, slots, stride]);
    let indices = e.convert(indices, Scalar::I32);
    let indices = repeat_along(e, op, indices, axis, &split, &grouped)?;
    let values = repeat_along(e, op, stored, axis, &split, &grouped)?;
    let sizes = e.sizes(values);
    let positions = e.positions(&sizes, axis + 1, Scalar::I32);
    let is_kept = e.compare("EQ", indices, positions);
    let zeros = e.filled_like(0.0, values);
    let dense = e.select(is_kept, values, zeros);

    let sizes = with_axis_as(e, stored, axis, &[length * slots]);
    Ok(e.reshape_to(dense, &sizes))
}

/// Splits `axis` into axes of the sizes `split`, and broadcasts those to the sizes `grown`.
fn repeat_along(
    e: &mut Emitter,
    op: &Operation,
    value: Value,
    axis: usize,
    split: &[usize],
    grown: &[usize],
) -> Result<Value> {
    let (split, sizes) = (with_axis_as(e, value, axis, split), with_axis_as(e, value, axis, grown));
    crate::limits::check_size(&fixed(&sizes).unwrap_or(grown.to_vec()), 0).map_err(|error| op.locate(error))?;
    let value = e.reshape_to(value, &split);
    Ok(e.spread_last(value, &sizes))
}

/// The sizes of `value`, with `parts` in the place of `axis`.
fn with_axis_as(e: &Emitter, value: Value, axis: usize, parts: &[usize]) -> Vec<Size> {
    let mut sizes = e.sizes(value);
    sizes.splice(axis..=axis, parts.iter().copied().map(Size::of));
    sizes
}
