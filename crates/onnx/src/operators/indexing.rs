//! Gathers and scatters.

use quantize_base::error::Result;
use quantize_emitter::movement::from_front;
use quantize_emitter::{ADD, DIVIDE, Emitter, MAXIMUM, MINIMUM, MULTIPLY, Size, of};
use quantize_ir::{Attribute, GatherDimensions, Operation, Scalar, Tensor, Value};

use super::Rule::One;
use super::movement::{equal_parts, with_unit_axes};
use super::{Node, Rules};

pub const RULES: Rules = &[
    ("Gather", One(gather)),
    ("GatherElements", One(|e, node| coordinates(e, node).and_then(|places| gather_at(e, node, places, 0)))),
    ("GatherND", One(gather_nd)),
    ("ScatterElements", One(|e, node| coordinates(e, node).and_then(|places| scatter_at(e, node, places)))),
    ("ScatterND", One(|e, node| vectors(e, node, 0).and_then(|places| scatter_at(e, node, places)))),
    ("TensorScatter", One(write_to_cache)),
    ("OneHot", One(one_hot)),
];

/// Makes negative `indices` count from the end of an axis. `sizes` has that of each element of their last axis, or one.
pub fn wrapped(e: &mut Emitter, node: &Node, indices: Value, sizes: &[Size]) -> Result<Value> {
    let scalar = e.scalar_of(indices);
    if !scalar.is_integer() {
        return Err(node.error(format!("has {} where it needs indices", e.values[indices])));
    }
    if let Some(data) = e.data_of(indices) {
        let places = || data.integers().zip(sizes.iter().cycle());
        if let Some((index, _)) =
            places().find(|(index, size)| size.fixed().is_some_and(|size| !(-size..size).contains(index)))
        {
            return Err(node.error(format!("has the index {index}, which is out of range")));
        }
        let from_start =
            |(index, size): (i64, &Size)| Some(if index < 0 { index + size.fixed()? } else { index } as u64);
        if let Some(known) = places().map(from_start).collect::<Option<Vec<_>>>() {
            return Ok(e.known_constant(Tensor::from_bits(scalar, data.shape(), known.into_iter())));
        }
    }
    let sizes = if let &[size] = sizes { e.size_value(size, scalar) } else { e.vector(sizes, scalar) };
    Ok(e.compute(of(indices).is("LT", 0.0).select(of(indices) + sizes, indices)))
}

fn gather(e: &mut Emitter, node: &Node) -> Result<Value> {
    let [x, indices] = node.first()?;
    let axis = node.axis(0, e.rank(x))?;
    let size = e.sizes(x)[axis];
    let places = wrapped(e, node, indices, &[size])?;
    if let Some([index @ Size::Fixed(_)]) = e.known_contents(indices).as_deref()
        && e.rank(indices) == 0
    {
        let start = from_front(e, *index, size);
        let slice = e.stretch(&node.op, x, axis, start, Size::ONE)?;
        return Ok(e.squeeze(slice, &[axis]));
    }
    e.take(&node.op, x, places, axis, 0)
}

/// The place in the first input that each element of the second stands for, along a new last axis.
fn coordinates(e: &mut Emitter, node: &Node) -> Result<Value> {
    let (x, rank) = node.input(0).map(|x| (x, e.rank(x)))?;
    let (axis, indices) = (node.axis(0, rank)?, node.ranked(e, 1, rank..=rank)?);
    let indices = wrapped(e, node, indices, &[e.sizes(x)[axis]])?;
    let (sizes, scalar) = (e.sizes(indices), e.scalar_of(indices));
    let mut parts = Vec::new();
    for other in 0..rank {
        let part = if other == axis { indices } else { e.positions(&sizes, other, scalar) };
        parts.push(with_unit_axes(e, part, &[rank]));
    }
    e.join(&node.op, &parts, rank)
}

/// The second input, whose last axis holds places in the first, after its `batch` axes.
fn vectors(e: &mut Emitter, node: &Node, batch: usize) -> Result<Value> {
    let (sizes, indices) = (e.sizes(node.input(0)?), node.ranked(e, 1, batch + 1..)?);
    let depth = e.dims(indices)[e.rank(indices) - 1].filter(|&depth| depth > 0 && batch + depth <= sizes.len());
    let depth = depth.ok_or_else(|| node.error("has indices that do not fit its tensor"))?;
    wrapped(e, node, indices, &sizes[batch..batch + depth])
}

pub fn dimensions(e: &Emitter, x: Value, places: Value, batch: usize) -> GatherDimensions {
    let last = e.rank(places) - 1;
    let indexed = batch..batch + e.dims(places)[last].unwrap_or(1);
    GatherDimensions {
        offset_dims: (last..last + e.rank(x) - indexed.end).collect(),
        collapsed_slice_dims: indexed.clone().collect(),
        operand_batching_dims: (0..batch).collect(),
        start_indices_batching_dims: (0..batch).collect(),
        start_index_map: indexed.collect(),
        index_vector_dim: last,
    }
}

fn gather_at(e: &mut Emitter, node: &Node, places: Value, batch: usize) -> Result<Value> {
    let x = node.input(0)?;
    let dimensions = dimensions(e, x, places, batch);
    Ok(e.gather(x, places, &dimensions))
}

fn gather_nd(e: &mut Emitter, node: &Node) -> Result<Value> {
    let batch = if node.flag("batch_dims") { node.count("batch_dims")? } else { 0 };
    let places = vectors(e, node, batch)?;
    gather_at(e, node, places, batch)
}

fn scatter_at(e: &mut Emitter, node: &Node, places: Value) -> Result<Value> {
    let [x, _, updates] = node.first()?;
    let combiner = match node.text("reduction", "none") {
        "none" => None,
        "add" | "mean" => Some(ADD),
        "mul" => Some(MULTIPLY),
        "max" => Some(MAXIMUM),
        "min" => Some(MINIMUM),
        _ => return Err(node.unknown("reduction")),
    };
    let result = scattered(e, node, [x, places, updates], combiner)?;
    if node.text("reduction", "") != "mean" {
        return Ok(result);
    }
    let [ones, more] = [x, updates].map(|like| e.filled_like(1.0, like));
    let counts = scattered(e, node, [ones, places, more], combiner)?;
    Ok(if e.values[x].is_float() { e.binary(DIVIDE, result, counts) } else { e.floor_divide(result, counts) })
}

/// Without a `combiner`, an update replaces what is there.
fn scattered(
    e: &mut Emitter,
    node: &Node,
    [x, places, updates]: [Value; 3],
    combiner: Option<&'static str>,
) -> Result<Value> {
    let number = e.values[x].with_dims(Vec::new());
    let body = e.region(&[number.clone(), number], |body, pair| {
        vec![combiner.map_or(pair[1], |name| body.binary(name, pair[0], pair[1]))]
    });
    let axes = dimensions(e, x, places, 0);
    let lists = [
        ("update_window_dims", axes.offset_dims),
        ("inserted_window_dims", axes.collapsed_slice_dims),
        ("scatter_dims_to_operand_dims", axes.start_index_map),
    ];
    let fields =
        lists.iter().filter(|(_, list)| !list.is_empty()).map(|(name, list)| (*name, Attribute::axis_list(list)));
    let fields = fields.chain([("index_vector_dim", Attribute::i64(axes.index_vector_dim as i64))]).collect();
    let mut scatter = Operation::new("stablehlo.scatter", &[x, places, updates], &[])
        .with("scatter_dimension_numbers", Attribute::Record("stablehlo.scatter".into(), fields));
    scatter.regions.push(body);
    let result = e.inferred(scatter, x, &node.op)?;
    Ok(e.shaped_like(result, &[x]))
}

/// Writes new tokens into a cache, from each row's own place on.
fn write_to_cache(e: &mut Emitter, node: &Node) -> Result<Value> {
    let (cache, rank) = node.ranked(e, 0, 2..).map(|cache| (cache, e.rank(cache)))?;
    let (axis, new, sizes) = (node.axis(-2, rank)?, node.ranked(e, 1, rank..=rank)?, e.sizes(cache));
    if axis == 0 {
        return Err(node.error("cannot write along the batch"));
    }
    let mut offsets = e.positions(&[sizes[0], sizes[axis]], 1, Scalar::I64);
    if let Some(starts) = node.optional_ranked(e, 2, 1..=1)? {
        let starts = with_unit_axes(e, starts, &[1]);
        offsets = e.compute(of(offsets) - starts);
    }
    let [length, count] = [sizes[axis], e.sizes(new)[axis]].map(|size| e.size_value(size, Scalar::I64));
    if node.text("mode", "linear") == "circular" {
        let [linear, length] = e.aligned([offsets, length]);
        offsets = e.floor_remainder(linear, length);
    }
    let is_new = e.compute(of(offsets).is("GE", 0.0) & of(offsets).is("LT", count));
    let (is_new, placed) = (e.spread(is_new, &[0, axis], &sizes), e.take(&node.op, new, offsets, axis, 1)?);
    Ok(e.select(is_new, placed, cache))
}

fn one_hot(e: &mut Emitter, node: &Node) -> Result<Value> {
    let ([indices, depth], values) = (node.first()?, node.ranked(e, 2, 1..=1)?);
    let (axis, mut sizes) = (node.axis(-1, e.rank(indices) + 1)?, e.sizes(indices));
    let known = e.data_of(depth).filter(|data| data.len() == 1).map(|data| Size::Fixed(data.number_at(0) as i64));
    let [indices, depth] = [indices, depth].map(|value| e.cast(value, Scalar::I64));
    sizes.insert(axis, known.map_or_else(|| e.list(&node.op, depth, 1).map(|list| list[0]), Ok)?);

    let (indices, depth) = (with_unit_axes(e, indices, &[axis]), e.size_value(sizes[axis], Scalar::I64));
    let classes = e.positions(&sizes, axis, Scalar::I64);
    let [off, on] = equal_parts(e, node, values)?;
    let is_hot = of(indices).is("EQ", classes) | (of(indices) + depth).is("EQ", classes);
    Ok(e.compute(is_hot.select(on, off)))
}
