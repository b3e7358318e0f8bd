//! Sums, means and searches along axes.

use super::{flag, one};
use crate::emitter::reductions::{extremes, largest, mean, position_of};
use crate::emitter::{ADD, AND, Emitter, MAXIMUM, MINIMUM, MULTIPLY, OR, Size, axis_in, operands};
use crate::import::translate::Translation;
use crate::ir::{Operation, Scalar, Value};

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

fn top_k(e: &mut Emitter, op: &Operation, x: Value, k: i64) -> Translation {
    let results = largest(e, op, x, k)?;
    let index_type = op.results.get(1).map_or(Scalar::I32, |&indices| e.scalar_of(indices));
    Ok(Some(vec![results[0], e.convert(results[1], index_type)]))
}
