//! Operators that move elements to places that the data does not decide.

use quantize_base::error::Result;
use quantize_emitter::movement::{shuffle, slice_range, split, tile};
use quantize_emitter::{DIVIDE, Emitter, MULTIPLY, SUBTRACT, Size, axis_in, of};
use quantize_ir::{Scalar, Value, inverse_permutation, other_axes, pick};

use super::Rule::{Many, One};
use super::{Node, Rules};

pub const RULES: Rules = &[
    ("Transpose", One(transpose)),
    ("Flatten", One(flatten)),
    ("Squeeze", One(squeeze)),
    ("Unsqueeze", One(unsqueeze)),
    ("Concat", One(|e, node| joined(e, node, &node.all()?))),
    ("Split", Many(split_parts)),
    ("Slice", One(slice)),
    ("Tile", One(repeat)),
    ("DepthToSpace SpaceToDepth", One(trade_depth)),
    ("Trilu", One(triangle)),
    ("EyeLike", One(eye)),
];

fn transpose(e: &mut Emitter, node: &Node) -> Result<Value> {
    let (x, rank) = node.input(0).map(|x| (x, e.rank(x)))?;
    let order = node.ints("perm").map_or(Ok((0..rank).rev().collect()), |listed| node.axes(listed, rank))?;
    if order.len() != rank {
        return Err(node.error(format!("has a `perm` that does not fit {}", e.values[x])));
    }
    Ok(e.transpose(x, &order))
}

/// Moves axis `from` of `x` to the place `to`.
pub fn move_axis(e: &mut Emitter, x: Value, from: usize, to: usize) -> Value {
    let mut order = other_axes(e.rank(x), &[from]);
    order.insert(to, from);
    e.transpose(x, &order)
}

/// `x` as a matrix, whose columns are the axes from `axis` on.
pub fn as_matrix(e: &mut Emitter, x: Value, axis: usize) -> Value {
    let sizes = e.sizes(x);
    let matrix = [e.product(&sizes[..axis]), e.product(&sizes[axis..])];
    e.reshape_to(x, &matrix)
}

fn flatten(e: &mut Emitter, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let axis = node.axis(1, e.rank(x) + usize::from(node.int("axis", 1) >= 0))?;
    Ok(as_matrix(e, x, axis))
}

fn squeeze(e: &mut Emitter, node: &Node) -> Result<Value> {
    let (x, dims) = node.input(0).map(|x| (x, e.dims(x)))?;
    let axes = match node.integers(e, 1)?.filter(|listed| !listed.is_empty()) {
        Some(listed) => node.axes(&listed, dims.len())?,
        None => (0..dims.len()).filter(|&axis| dims[axis] == Some(1)).collect(),
    };
    if axes.iter().any(|&axis| dims[axis].is_some_and(|size| size != 1)) {
        return Err(node.error(format!("cannot drop the axes {axes:?} of {}", e.values[x])));
    }
    Ok(e.squeeze(x, &axes))
}

/// `x` with new `axes` of size one, which are counted in the result.
pub fn with_unit_axes(e: &mut Emitter, x: Value, axes: &[usize]) -> Value {
    let kept = other_axes(e.rank(x) + axes.len(), axes);
    let mut sizes = vec![Size::ONE; kept.len() + axes.len()];
    for (&axis, size) in kept.iter().zip(e.sizes(x)) {
        sizes[axis] = size;
    }
    // Compilers take a broadcast of open sizes more readily than a reshape.
    if e.values[x].shape().is_some() { e.reshape_to(x, &sizes) } else { e.spread(x, &kept, &sizes) }
}

fn unsqueeze(e: &mut Emitter, node: &Node) -> Result<Value> {
    let (x, listed) = (node.input(0)?, e.integers(&node.op, node.input(1)?)?);
    let axes = node.axes(&listed, e.rank(x) + listed.len())?;
    Ok(with_unit_axes(e, x, &axes))
}

/// Joins `parts`, of which there is at least one, along the node's `axis`.
pub fn joined(e: &mut Emitter, node: &Node, parts: &[Value]) -> Result<Value> {
    let axis = node.axis(0, e.rank(parts[0]))?;
    let filled: Vec<_> = parts.iter().copied().filter(|&part| e.dims(part).get(axis) != Some(&Some(0))).collect();
    if filled.iter().any(|&part| e.rank(part) != e.rank(parts[0])) {
        return Err(node.error("joins tensors of different ranks"));
    }
    if filled.is_empty() { Ok(parts[0]) } else { e.join(&node.op, &filled, axis) }
}

/// Cuts an axis into `count` parts of `length`, of which the last takes what is left.
pub fn split_evenly(
    e: &mut Emitter,
    node: &Node,
    x: Value,
    axis: usize,
    count: usize,
    length: Size,
) -> Result<Vec<Value>> {
    let mut lengths = vec![length; count.saturating_sub(1)];
    let taken = e.calculate(MULTIPLY, length, Size::of(lengths.len()));
    lengths.push(e.calculate(SUBTRACT, e.sizes(x)[axis], taken));
    split_into(e, node, x, axis, &lengths)
}

pub fn split_into(e: &mut Emitter, node: &Node, x: Value, axis: usize, lengths: &[Size]) -> Result<Vec<Value>> {
    let total = e.sum(lengths).fixed().zip(e.sizes(x)[axis].fixed());
    let is_negative = lengths.iter().any(|length| length.fixed().is_some_and(i64::is_negative));
    if is_negative || total.is_some_and(|(total, size)| total != size) {
        return Err(node.error(format!("has parts that do not add up to axis {axis} of {}", e.values[x])));
    }
    split(e, &node.op, x, axis, lengths)
}

/// `N` parts of one length, along the last axis.
pub fn equal_parts<const N: usize>(e: &mut Emitter, node: &Node, x: Value) -> Result<[Value; N]> {
    let last = axis_in(&node.op, -1, e.rank(x))?;
    let length = e.calculate(DIVIDE, e.sizes(x)[last], Size::of(N));
    let parts = split_into(e, node, x, last, &[length; N])?;
    Ok(std::array::from_fn(|position| parts[position]))
}

fn split_parts(e: &mut Emitter, node: &Node) -> Result<Vec<Value>> {
    let (x, count) = (node.input(0)?, node.proto.output.len());
    let axis = node.axis(0, e.rank(x))?;
    if let Some(lengths) = node.optional(1).filter(|&lengths| e.values[lengths].element_count() != Some(0)) {
        let lengths = e.list(&node.op, lengths, count)?;
        return split_into(e, node, x, axis, &lengths);
    }
    let length = e.divide_up(e.sizes(x)[axis], Size::of(count));
    split_evenly(e, node, x, axis, count, length)
}

fn slice(e: &mut Emitter, node: &Node) -> Result<Value> {
    /// Exporters write a number beyond this for "up to the end".
    const FAR: i64 = i32::MAX as i64;
    let (mut x, starts, ends) = (node.input(0)?, node.sizes(e, 1)?, node.sizes(e, 2)?);
    let axes = node.axes(&node.integers(e, 3)?.unwrap_or((0..starts.len() as i64).collect()), e.rank(x))?;
    let steps = node.integers(e, 4)?.unwrap_or(vec![1; starts.len()]);
    if [ends.len(), axes.len(), steps.len()] != [starts.len(); 3] {
        return Err(node.error("has starts, ends, axes and steps that differ in number"));
    }
    for (position, &axis) in axes.iter().enumerate() {
        let step = steps[position].clamp(-FAR, FAR);
        let [start, end] = [starts[position], ends[position]]
            .map(|bound| bound.fixed().map_or(bound, |bound| Size::Fixed(bound.clamp(-FAR, FAR))));
        let start = Some(start).filter(|&start| start != Size::Fixed(-FAR * step.signum()));
        let end = Some(end).filter(|&end| end != Size::Fixed(FAR * step.signum()));
        let size = e.sizes(x)[axis];
        x = match (start, end, step) {
            // The first or the last element of an open axis has a fixed size, since the axis is not empty.
            (Some(Size::ZERO), Some(Size::ONE), 1) if size.fixed().is_none() => {
                e.stretch(&node.op, x, axis, Size::ZERO, Size::ONE)?
            }
            (Some(Size::Fixed(-1)), None, 1) if size.fixed().is_none() => {
                let last = e.calculate(SUBTRACT, size, Size::ONE);
                e.stretch(&node.op, x, axis, last, Size::ONE)?
            }
            _ => slice_range(e, &node.op, x, axis, [start, end], step)?,
        };
    }
    Ok(x)
}

fn repeat(e: &mut Emitter, node: &Node) -> Result<Value> {
    let [x, counts] = node.first()?;
    let counts = e.list(&node.op, counts, e.rank(x))?;
    Ok(if counts.iter().all(|&count| count == Size::ONE) { x } else { tile(e, x, &counts) })
}

fn trade_depth(e: &mut Emitter, node: &Node) -> Result<Value> {
    let (x, block) = (node.ranked(e, 0, 4..=4)?, Size::of(node.count("blocksize")?));
    // From the parts of the deep tensor's axes to those of the wide one: batch, depth, row, block, column, block.
    let order = match node.text("mode", "DCR") {
        "DCR" => [0, 3, 4, 1, 5, 2],
        "CRD" => [0, 1, 4, 2, 5, 3],
        _ => return Err(node.unknown("mode")),
    };
    let (input_sizes, area) = (e.sizes(x), e.product(&[block, block]));
    if node.kind() == "DepthToSpace" {
        let depth = e.calculate(DIVIDE, input_sizes[1], area);
        let parts =
            pick(&[input_sizes[0], depth, input_sizes[2], block, input_sizes[3], block], &inverse_permutation(&order));
        let [height, width] = [input_sizes[2], input_sizes[3]].map(|side| e.calculate(MULTIPLY, side, block));
        return Ok(shuffle(e, x, &parts, &order, &[input_sizes[0], depth, height, width]));
    }
    let ([height, width], depth) = (
        [input_sizes[2], input_sizes[3]].map(|side| e.calculate(DIVIDE, side, block)),
        e.product(&[input_sizes[1], area]),
    );
    let parts = [input_sizes[0], input_sizes[1], height, block, width, block];
    Ok(shuffle(e, x, &parts, &inverse_permutation(&order), &[input_sizes[0], depth, height, width]))
}

/// The column of each element of a matrix, less its row.
fn diagonal_numbers(e: &mut Emitter, matrix: &[Size]) -> Value {
    let [rows, columns] = [0, 1].map(|axis| e.positions(matrix, axis, Scalar::I64));
    e.binary(SUBTRACT, columns, rows)
}

fn triangle(e: &mut Emitter, node: &Node) -> Result<Value> {
    let x = node.ranked(e, 0, 2..)?;
    let diagonals = diagonal_numbers(e, &e.sizes(x)[e.rank(x) - 2..]);
    let border = node.single(e, 1)?.map_or(of(0.0), of);
    Ok(e.compute(of(diagonals).is(if node.int("upper", 1) != 0 { "GE" } else { "LE" }, border).select(x, 0.0)))
}

fn eye(e: &mut Emitter, node: &Node) -> Result<Value> {
    let x = node.ranked(e, 0, 2..=2)?;
    let diagonals = diagonal_numbers(e, &e.sizes(x));
    let is_one = e.compare_with("EQ", diagonals, node.int("k", 0) as f64);
    Ok(e.convert(is_one, node.scalar("dtype")?.unwrap_or(e.scalar_of(x))))
}
