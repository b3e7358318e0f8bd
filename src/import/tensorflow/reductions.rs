//! Sums, means and searches along axes.

use super::{flag, one};
use crate::import::emitter::{ADD, AND, DIVIDE, Emitter, MAXIMUM, MINIMUM, MULTIPLY, OR, Size, axis_in, operands};
use crate::import::translate::Translation;
use crate::ir::{Attribute, Operation, Scalar, Value};

pub fn translate(e: &mut Emitter, name: &str, op: &Operation) -> Translation {
    if !matches!(name, "Sum" | "Mean" | "Prod" | "Max" | "Min" | "All" | "Any" | "ArgMax" | "ArgMin" | "TopKV2") {
        return Ok(None);
    }
    let [x, axes] = operands(op)?;
    if name == "TopKV2" {
        return top_k(e, op, x, e.integer(op, axes)?);
    }
    let axes = e.integers(op, axes)?.into_iter().map(|axis| axis_in(op, axis, e.rank(x)));
    let mut axes = axes.collect::<Result<Vec<_>, _>>()?;
    axes.sort_unstable();
    axes.dedup();
    let [lowest, highest] = extremes(e.scalar_of(x));
    let reduced = match (name, &axes[..]) {
        (_, []) => x,
        ("Prod", _) if let Some(sizes) = e.known_contents(x).filter(|_| e.rank(x) == 1) => {
            let product = e.product(&sizes);
            e.size_value(product, e.scalar_of(x))
        }
        ("Sum", _) => e.reduce(ADD, x, 0.0, &axes),
        ("Mean", _) => mean(e, x, &axes),
        ("Prod", _) => e.reduce(MULTIPLY, x, 1.0, &axes),
        ("Max", _) => e.reduce(MAXIMUM, x, lowest, &axes),
        ("Min", _) => e.reduce(MINIMUM, x, highest, &axes),
        ("All", _) => e.reduce(AND, x, 1.0, &axes),
        ("Any", _) => e.reduce(OR, x, 0.0, &axes),
        ("ArgMax", &[axis]) => position_of(e, (MAXIMUM, lowest), x, axis, e.scalar_of(op.results[0])),
        ("ArgMin", &[axis]) => position_of(e, (MINIMUM, highest), x, axis, e.scalar_of(op.results[0])),
        _ => return Err(op.error("takes one axis")),
    };
    if !flag(op, "keep_dims") {
        return one(reduced);
    }
    let mut sizes = e.sizes(reduced);
    for &axis in axes.iter() {
        sizes.insert(axis, Size::ONE);
    }
    one(e.reshape_to(reduced, &sizes))
}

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
fn position_of(e: &mut Emitter, (fold, initial): (&'static str, f64), x: Value, axis: usize, scalar: Scalar) -> Value {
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

fn top_k(e: &mut Emitter, op: &Operation, x: Value, k: i64) -> Translation {
    let mut dims = e.dims(x);
    *dims.last_mut().ok_or_else(|| op.error("cannot take a scalar"))? = usize::try_from(k).ok();
    let ty = e.values[x].with_dims(dims);
    let results = [ty.clone(), ty.with_element(Scalar::I32)].map(|ty| e.values.add(ty));
    e.emit(Operation::new("chlo.top_k", &[x], &results).with("k", Attribute::i64(k)));
    let index_type = op.results.get(1).map_or(Scalar::I32, |&indices| e.scalar_of(indices));
    Ok(Some(vec![results[0], e.convert(results[1], index_type)]))
}
