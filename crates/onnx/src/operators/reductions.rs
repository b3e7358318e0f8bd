//! Sums, searches and softmax along axes.

use quantize_base::error::Result;
use quantize_emitter::layers::running_total;
use quantize_emitter::reductions::{extremes, largest, mean, position_of, softmax};
use quantize_emitter::{ADD, Emitter, MAXIMUM, MINIMUM, MULTIPLY, axis_in, of};
use quantize_ir::{Scalar, Value};

use super::Rule::{Many, One};
use super::elementwise::{ABS, EXP, LOG, SQRT, widened};
use super::movement::{as_matrix, move_axis, with_unit_axes};
use super::{Node, Rules};
use crate::import::FLATTENS;

pub const RULES: Rules = &[
    (
        "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp",
        One(reduce),
    ),
    ("GlobalAveragePool", One(|e, node| pool_globally(e, node, node.ranked(e, 0, 2..)?, "ReduceMean"))),
    ("GlobalMaxPool", One(|e, node| pool_globally(e, node, node.ranked(e, 0, 2..)?, "ReduceMax"))),
    ("ArgMax ArgMin", One(search)),
    ("Softmax LogSoftmax Hardmax", One(|e, node| normalize(e, node, node.input(0)?, node.flag(FLATTENS)))),
    ("CumSum CumProd", One(running)),
    ("TopK", Many(top_k)),
];

/// What the operator `kind` makes of these `axes`, which are dropped.
pub fn reduced(e: &mut Emitter, kind: &str, input: Value, axes: &[usize]) -> Value {
    let scalar = e.scalar_of(input);
    let [lowest, highest] = extremes(scalar);
    let x = match kind {
        "ReduceMax" => return e.reduce(MAXIMUM, input, lowest, axes),
        "ReduceMin" => return e.reduce(MINIMUM, input, highest, axes),
        "ReduceMean" => return mean(e, input, axes),
        "ReduceProd" if let Some(sizes) = e.known_contents(input).filter(|_| e.rank(input) == 1 && axes == [0]) => {
            let product = e.product(&sizes);
            return e.size_value(product, scalar);
        }
        "ReduceProd" => return e.reduce(MULTIPLY, input, 1.0, axes),
        "ReduceL2" | "ReduceLogSum" | "ReduceLogSumExp" if scalar.is_integer() => e.convert(input, Scalar::F64),
        _ => widened(e, input),
    };
    let sum = |e: &mut Emitter, terms| {
        let terms = e.compute(terms);
        of(e.reduce(ADD, terms, 0.0, axes))
    };
    let result = match kind {
        "ReduceL1" => sum(e, of(x).then(ABS)),
        "ReduceSumSquare" => sum(e, of(x) * x),
        "ReduceL2" => sum(e, of(x) * x).then(SQRT),
        "ReduceLogSum" => sum(e, of(x)).then(LOG),
        "ReduceLogSumExp" => {
            // A finite peak keeps infinities from cancelling.
            let peak = e.reduce(MAXIMUM, x, f32::MIN.into(), axes);
            let peak = e.with_number(MINIMUM, peak, f32::MAX.into());
            let spread = with_unit_axes(e, peak, axes);
            sum(e, (of(x) - spread).then(EXP)).then(LOG) + peak
        }
        _ => sum(e, of(x)),
    };
    let result = e.compute(result);
    e.convert(result, scalar)
}

fn with_kept_axes(e: &mut Emitter, node: &Node, result: Value, axes: &[usize]) -> Value {
    if node.int("keepdims", 1) != 0 { with_unit_axes(e, result, axes) } else { result }
}

fn reduce(e: &mut Emitter, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let mut axes = node.axes(&node.integers(e, 1)?.unwrap_or_default(), e.rank(x))?;
    if axes.is_empty() && !node.flag("noop_with_empty_axes") {
        axes.extend(0..e.rank(x));
    }
    axes.sort_unstable();
    let result = reduced(e, node.kind(), x, &axes);
    Ok(with_kept_axes(e, node, result, &axes))
}

pub fn pool_globally(e: &mut Emitter, node: &Node, x: Value, kind: &str) -> Result<Value> {
    let axes: Vec<_> = (2..e.rank(x)).collect();
    let result = reduced(e, kind, x, &axes);
    Ok(with_kept_axes(e, node, result, &axes))
}

fn search(e: &mut Emitter, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let (axis, [lowest, highest]) = (node.axis(0, e.rank(x))?, extremes(e.scalar_of(x)));
    let fold = if node.kind() == "ArgMax" { (MAXIMUM, lowest) } else { (MINIMUM, highest) };
    let position = if node.flag("select_last_index") {
        let (reversed, size) = (e.reverse(x, &[axis]), e.sizes(x)[axis]);
        let (from_end, size) = (position_of(e, fold, reversed, axis, Scalar::I64), e.size_value(size, Scalar::I64));
        e.compute(of(size) - 1.0 - from_end)
    } else {
        position_of(e, fold, x, axis, Scalar::I64)
    };
    Ok(with_kept_axes(e, node, position, &[axis]))
}

/// A softmax or its kin. One that `flattens` spans all axes from its own on.
pub fn normalize(e: &mut Emitter, node: &Node, input: Value, flattens: bool) -> Result<Value> {
    let (mut axis, sizes, scalar) = (node.axis(-1, e.rank(input))?, e.sizes(input), e.scalar_of(input));
    let mut x = widened(e, input);
    if flattens && axis + 1 < sizes.len() {
        (x, axis) = (as_matrix(e, x, axis), 1);
    }
    let result = if node.kind() == "Hardmax" {
        let best = position_of(e, (MAXIMUM, f64::NEG_INFINITY), x, axis, Scalar::I32);
        let (best, row_sizes) = (with_unit_axes(e, best, &[axis]), e.sizes(x));
        let positions = e.positions(&row_sizes, axis, Scalar::I32);
        e.compute(of(positions).is("EQ", best))
    } else {
        softmax(e, x, axis, node.kind() == "LogSoftmax")
    };
    let result = e.convert(result, scalar);
    Ok(e.reshape_to(result, &sizes))
}

fn running(e: &mut Emitter, node: &Node) -> Result<Value> {
    let [x, axis] = node.first()?;
    let axis = axis_in(&node.op, e.integer(&node.op, axis)?, e.rank(x))?;
    let fold = if node.kind() == "CumSum" { (ADD, 0.0) } else { (MULTIPLY, 1.0) };
    running_total(e, &node.op, fold, x, axis, [node.flag("reverse"), node.flag("exclusive")])
}

fn top_k(e: &mut Emitter, node: &Node) -> Result<Vec<Value>> {
    let [x, count] = node.first()?;
    let (axis, count) = (node.axis(-1, e.rank(x))?, e.integer(&node.op, count)?);
    if count < 0 || e.sizes(x)[axis].fixed().is_some_and(|size| size < count) {
        return Err(node.error(format!("cannot take {count} elements of {}", e.values[x])));
    }
    let last = e.rank(x) - 1;
    let inversion = if e.values[x].is_float() { "stablehlo.negate" } else { "stablehlo.not" };
    let ordered = |e: &mut Emitter, value| if node.int("largest", 1) != 0 { value } else { e.unary(inversion, value) };
    let rows = move_axis(e, x, axis, last);
    let rows = ordered(e, rows);
    let [values, positions] = largest(e, &node.op, rows, count)?;
    Ok([ordered(e, values), e.convert(positions, Scalar::I64)].map(|result| move_axis(e, result, last, axis)).into())
}
