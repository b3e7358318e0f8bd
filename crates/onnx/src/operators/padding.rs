//! `Pad`, with a number or with the tensor's own elements.

use quantize_base::error::Result;
use quantize_emitter::movement::mirror;
use quantize_emitter::{Emitter, MAXIMUM, MINIMUM, Size, of};
use quantize_ir::{Scalar, Value};

use super::Rule::One;
use super::{Node, Rules};

pub const RULES: Rules = &[("Pad", One(pad))];

fn pad(e: &mut Emitter, node: &Node) -> Result<Value> {
    let (mut x, rank) = node.input(0).map(|x| (x, e.rank(x)))?;
    let axes = node.integers(e, 3)?.map_or(Ok((0..rank).collect()), |listed| node.axes(&listed, rank))?;
    let counts = e.list(&node.op, node.input(1)?, 2 * axes.len())?;
    let mut padding = vec![[Size::ZERO; 3]; rank];
    for (position, &axis) in axes.iter().enumerate() {
        padding[axis] = [counts[position], counts[position + axes.len()], Size::ZERO];
    }
    if node.text("mode", "constant") == "constant" {
        let given = node.optional(2).filter(|&fill| e.values[fill].element_count() != Some(0));
        let fill = if given.is_some() { node.single(e, 2)? } else { None }.unwrap_or_else(|| e.number_like(0.0, x));
        let fill = e.convert(fill, e.scalar_of(x));
        return Ok(e.pad(x, fill, &padding));
    }
    // What negative counts cut off is gone before anything is repeated.
    let [cuts, padding] = [MINIMUM, MAXIMUM]
        .map(|side| padding.iter().map(|ends| ends.map(|end| e.calculate(side, end, Size::ZERO))).collect::<Vec<_>>());
    let zero = e.number_like(0.0, x);
    x = e.pad(x, zero, &cuts);
    for (axis, [before, after, _]) in padding.into_iter().enumerate().filter(|(_, ends)| *ends != [Size::ZERO; 3]) {
        x = pad_with_own_elements(e, node, x, axis, [before, after])?;
    }
    Ok(x)
}

fn pad_with_own_elements(e: &mut Emitter, node: &Node, x: Value, axis: usize, ends: [Size; 2]) -> Result<Value> {
    let (mode, size) = (node.text("mode", ""), e.sizes(x)[axis]);
    let is_inside = |end: &Size| end.dim().is_some_and(|end| end > 0 && size.dim().is_none_or(|size| end < size));
    if mode == "reflect" && ends.iter().all(is_inside) {
        let mut all_ends = vec![Size::ZERO; 2 * e.rank(x)];
        all_ends[2 * axis..][..2].copy_from_slice(&ends);
        return mirror(e, &node.op, x, &all_ends, true);
    }
    let length = e.sum(&[size, ends[0], ends[1]]);
    let (counted, [before, size]) =
        (e.iota(length, Scalar::I32), [ends[0], size].map(|size| e.size_value(size, Scalar::I32)));
    let places = e.compute(of(counted) - before);
    let mut wrapped = |period| {
        let period = e.compute(period);
        let [places, period] = e.aligned([places, period]);
        (e.floor_remainder(places, period), period)
    };
    let sources = match mode {
        "edge" => of(places).max(0.0).min(of(size) - 1.0),
        "wrap" => of(wrapped(of(size)).0),
        "reflect" => {
            let (phase, period) = wrapped((of(size) * 2.0 - 2.0).max(1.0));
            of(phase).min(of(period) - phase)
        }
        _ => return Err(node.unknown("mode")),
    };
    let sources = e.compute(sources);
    e.take(&node.op, x, sources, axis, 0)
}
