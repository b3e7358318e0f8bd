//! Tiles, splits, ranges and Python's slices.

use quantize_base::error::Result;
use quantize_ir::{Operation, Scalar, Value};

use super::{ADD, DIVIDE, Emitter, MAXIMUM, MINIMUM, MULTIPLY, SUBTRACT, Size};

pub fn tile(e: &mut Emitter, x: Value, counts: &[Size]) -> Value {
    let pairs: Vec<_> = counts.iter().copied().zip(e.sizes(x)).map(<[Size; 2]>::from).collect();
    let copies = e.spread(x, &(0..pairs.len()).map(|axis| 2 * axis + 1).collect::<Vec<_>>(), pairs.as_flattened());
    let sizes: Vec<_> = pairs.iter().map(|pair| e.product(pair)).collect();
    e.reshape_to(copies, &sizes)
}

/// Pads with the elements next to each end, in reverse. `ends` holds two counts for each axis.
pub fn mirror(e: &mut Emitter, op: &Operation, mut x: Value, ends: &[Size], skips_edge: bool) -> Result<Value> {
    let edge = Size::Fixed(skips_edge.into());
    for (axis, ends) in ends.chunks(2).enumerate().filter(|(_, ends)| **ends != [Size::ZERO; 2]) {
        let inner_end = e.calculate(SUBTRACT, e.sizes(x)[axis], edge);
        let last_start = e.calculate(SUBTRACT, inner_end, ends[1]);
        let [before, after] = [e.stretch(op, x, axis, edge, ends[0])?, e.stretch(op, x, axis, last_start, ends[1])?]
            .map(|part| e.reverse(part, &[axis]));
        x = e.join(op, &[before, x, after], axis)?;
    }
    Ok(x)
}

pub fn split(e: &mut Emitter, op: &Operation, x: Value, axis: usize, lengths: &[Size]) -> Result<Vec<Value>> {
    let mut start = Size::ZERO;
    let part = |&length| {
        let part = e.stretch(op, x, axis, start, length);
        start = e.calculate(ADD, start, length);
        part
    };
    lengths.iter().map(part).collect()
}

/// A position that counts from the end if it is negative.
pub fn from_front(e: &mut Emitter, position: Size, size: Size) -> Size {
    if matches!(position, Size::Fixed(0..) | Size::Axis(..)) || e.is_at_most(Size::ZERO, position) {
        return position;
    }
    let wrapped = e.calculate(ADD, size, position);
    if position.fixed().is_some() { wrapped } else { e.choose("LT", [position, Size::ZERO], wrapped, position) }
}

/// `x[start:end:stride]` along one axis.
pub fn slice_range(
    e: &mut Emitter,
    op: &Operation,
    mut x: Value,
    axis: usize,
    bounds: [Option<Size>; 2],
    stride: i64,
) -> Result<Value> {
    let step =
        stride.checked_abs().filter(|&step| step > 0).ok_or_else(|| op.error(format!("has the stride {stride}")))?;
    let size = e.sizes(x)[axis];
    let [start, end] = bounds.map(|bound| {
        let mut position = from_front(e, bound?, size);
        if stride < 0 {
            let last = e.calculate(SUBTRACT, size, Size::ONE);
            position = e.calculate(SUBTRACT, last, position);
        }
        let position = e.calculate(MAXIMUM, position, Size::ZERO);
        Some(if position == Size::ZERO { position } else { e.calculate(MINIMUM, position, size) })
    });
    if stride < 0 {
        x = e.reverse(x, &[axis]);
    }
    let start = start.unwrap_or(Size::ZERO);
    let end = end.map_or(e.sizes(x)[axis], |end| e.calculate(MAXIMUM, end, start));
    e.slice_axis(op, x, axis, [start, end], step)
}

/// The numbers from a start up to a limit, in steps. All three have rank 0.
pub fn counting(e: &mut Emitter, bounds @ [start, limit, step]: [Value; 3]) -> Value {
    let known = bounds.map(|bound| Some(e.data_of(bound)?.number_at(0)));
    let length = match known {
        [Some(start), Some(limit), Some(step)] => {
            Size::Fixed((((limit - start) / step).ceil() as i64).clamp(0, i32::MAX.into()))
        }
        [Some(0.0), _, Some(1.0)] if !e.values[limit].is_float() => {
            e.known_contents(limit).map_or(Size::Element(limit, 0), |list| list[0])
        }
        _ => {
            let [start, limit, step] = bounds.map(|bound| e.convert(bound, Scalar::F64));
            let span = e.binary(SUBTRACT, limit, start);
            let steps = e.binary(DIVIDE, span, step);
            let steps = e.unary("stablehlo.ceil", steps);
            let steps = e.with_number(MAXIMUM, steps, 0.0);
            Size::Element(e.convert(steps, Scalar::I32), 0)
        }
    };
    let counted = e.iota(length, e.scalar_of(start));
    let offsets = e.combine(MULTIPLY, counted, step);
    e.combine(ADD, offsets, start)
}

/// Splits the axes of `x` into `parts`, puts those in `order`, and joins them to `sizes`.
pub fn shuffle(e: &mut Emitter, x: Value, parts: &[Size], order: &[usize], sizes: &[Size]) -> Value {
    let split = e.reshape_to(x, parts);
    let moved = e.transpose(split, order);
    e.reshape_to(moved, sizes)
}
