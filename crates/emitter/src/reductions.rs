//! Means, softmax and searches along axes.

use quantize_base::error::Result;
use quantize_ir::{Attribute, Operation, Scalar, Value, other_axes};

use super::{ADD, DIVIDE, Emitter, MAXIMUM, MINIMUM, SUBTRACT, Size};

/// The least and the greatest value of a type.
pub fn extremes(scalar: Scalar) -> [f64; 2] {
    let count = 2f64.powi(scalar.bits() as i32);
    let below = |limit: f64| (limit - 1.0).min(limit.next_down()).floor();
    match scalar {
        Scalar::Float(_) => [f64::NEG_INFINITY, f64::INFINITY],
        _ if scalar.is_unsigned() => [0.0, below(count)],
        _ => [-count / 2.0, below(count / 2.0)],
    }
}

/// Narrow floats are summed in `f32`.
pub fn mean(e: &mut Emitter, x: Value, axes: &[usize]) -> Value {
    let (scalar, sizes) = (e.scalar_of(x), e.sizes(x));
    let wide = if scalar.is_float() && scalar.bits() < 32 { Scalar::F32 } else { scalar };
    let x = e.convert(x, wide);
    let sum = e.reduce(ADD, x, 0.0, axes);
    let count = match e.product(&axes.iter().map(|&axis| sizes[axis]).collect::<Vec<_>>()) {
        Size::Fixed(count) => e.scalar(wide, count as f64),
        count => e.size_value(count, wide),
    };
    let mean = e.combine(DIVIDE, sum, count);
    e.convert(mean, scalar)
}

/// The first position along `axis` of the value that `fold` picks.
pub fn position_of(
    e: &mut Emitter,
    (fold, initial): (&'static str, f64),
    x: Value,
    axis: usize,
    scalar: Scalar,
) -> Value {
    let (sizes, others) = (e.sizes(x), (0..e.rank(x)).filter(|&other| other != axis).collect::<Vec<_>>());
    let best = e.reduce(fold, x, initial, &[axis]);
    let best = e.spread(best, &others, &sizes);
    let (is_best, positions) = (e.compare("EQ", x, best), e.positions(&sizes, axis, Scalar::I32));
    let is_nan = e.compare("NE", x, x);
    let is_best = e.select(is_nan, is_nan, is_best);
    let never = e.filled_like(i32::MAX.into(), positions);
    let candidates = e.select(is_best, positions, never);
    let first = e.reduce(MINIMUM, candidates, i32::MAX.into(), &[axis]);
    e.convert(first, scalar)
}

/// The `k` largest elements along the last axis, and their positions.
pub fn largest(e: &mut Emitter, op: &Operation, x: Value, k: i64) -> Result<[Value; 2]> {
    let mut dims = e.dims(x);
    *dims.last_mut().ok_or_else(|| op.error("cannot take a scalar"))? = usize::try_from(k).ok();
    let ty = e.values[x].with_dims(dims);
    let results = [ty.clone(), ty.with_element(Scalar::I32)].map(|ty| e.values.add(ty));
    e.emit(Operation::new("chlo.top_k", &[x], &results).with("k", Attribute::i64(k)));
    let sizes = [&e.sizes(x)[..e.rank(x) - 1], &[Size::Fixed(k)]].concat();
    Ok(results.map(|result| e.with_sizes(result, &sizes)))
}

pub fn softmax(e: &mut Emitter, x: Value, axis: usize, is_log: bool) -> Value {
    let (sizes, others) = (e.sizes(x), other_axes(e.rank(x), &[axis]));
    let peak = e.reduce(MAXIMUM, x, f64::NEG_INFINITY, &[axis]);
    let peak = e.spread(peak, &others, &sizes);
    let shifted = e.binary(SUBTRACT, x, peak);
    let powers = e.unary("stablehlo.exponential", shifted);
    let total = e.reduce(ADD, powers, 0.0, &[axis]);
    let (step, lhs, rhs) =
        if is_log { (SUBTRACT, shifted, e.unary("stablehlo.log", total)) } else { (DIVIDE, powers, total) };
    let rhs = e.spread(rhs, &others, &sizes);
    e.binary(step, lhs, rhs)
}
