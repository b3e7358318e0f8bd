//! Operations whose sizes are operands. Most become their static twin once those are known.

use super::{ShapeRule, kernel, movement, random};
use crate::view::View;
use quantize_base::error::Result;
use quantize_base::limits::check_size;
use quantize_ir::{Attribute, Operation, Scalar, require};

pub fn run(rule: &ShapeRule, mut inputs: Vec<View>, results: &[Scalar]) -> Result<Vec<View>> {
    let op = &*rule.op;
    let sizes = |view: &View| {
        let sizes = view.integers();
        let shape: Vec<_> = sizes.iter().filter_map(|&size| usize::try_from(size).ok()).collect();
        let fits = |dims: &Vec<Option<usize>>| {
            dims.len() == shape.len() && dims.iter().zip(&shape).all(|(dim, size)| dim.is_none_or(|dim| dim == *size))
        };
        let is_valid = shape.len() == sizes.len() && rule.declared.as_ref().is_none_or(fits);
        require!(op, is_valid, "was given the shape {sizes:?}, which its result cannot have");
        check_size(&shape, 0).map(|()| shape)
    };
    // The twin, the operands that it keeps, and the attributes that the others become.
    let (twin, kept, attributes): (_, _, &[&str]) = match (op.stablehlo(), &inputs[..]) {
        ("dynamic_reshape", _) => ("stablehlo.reshape", 1, &[]),
        ("dynamic_broadcast_in_dim", _) => ("stablehlo.broadcast_in_dim", 1, &[]),
        ("dynamic_iota", _) => ("stablehlo.iota", 0, &[]),
        ("real_dynamic_slice", _) => ("stablehlo.slice", 1, &["start_indices", "limit_indices", "strides"]),
        ("dynamic_pad", _) => ("stablehlo.pad", 2, &["edge_padding_low", "edge_padding_high", "interior_padding"]),
        ("dynamic_gather", _) => ("stablehlo.gather", 2, &["slice_sizes"]),
        ("dynamic_conv", _) => ("stablehlo.convolution", 2, &["padding"]),
        ("rng", [a, b, shape]) => return Ok(vec![random::sample(op, a, b, &sizes(shape)?)?]),
        ("set_dimension_size", [input, size]) => {
            let (axis, size) = (op.required("dimension", Attribute::as_integer)? as usize, size.integers());
            let is_inside = |&size: &usize| input.shape.get(axis).is_some_and(|&bound| size <= bound);
            let size = size.first().and_then(|&size| usize::try_from(size).ok()).filter(is_inside);
            let size = size.ok_or_else(|| op.error("was given a size beyond its operand's"))?;
            return Ok(vec![input.clone().sliced(axis, 0, size, 1)]);
        }
        (_, [like]) => return Ok(vec![movement::constant(op, results[0])?.permuted(&[]).broadcast(&[], &like.shape)]),
        _ => return Err(op.error("has the wrong number of operands")),
    };
    let given = inputs.split_off(kept);
    let mut twin = Operation { name: twin.into(), ..op.clone() };
    for (name, view) in attributes.iter().zip(&given) {
        twin.set(name, Attribute::i64_array(view.integers()));
    }
    let declared = match attributes {
        [] => Some(sizes(&given[0])?.into_iter().map(Some).collect()),
        _ => rule.declared.clone(),
    };
    if twin.stablehlo() == "slice"
        && let Some(dims) = &declared
    {
        clamp_starts(&mut twin, &inputs[0].shape, dims.len())?;
    }
    kernel(rule.with(twin, declared), results, Vec::new())?(inputs)
}

/// JAX writes a `dynamic_slice` of dynamic size this way, and counts on a slice being moved inside.
fn clamp_starts(slice: &mut Operation, shape: &[usize], rank: usize) -> Result<()> {
    let mut starts = slice.required("start_indices", Attribute::as_integers)?;
    let mut limits = slice.required("limit_indices", Attribute::as_integers)?;
    for ((start, limit), &size) in starts.iter_mut().zip(&mut limits).zip(shape).take(rank) {
        let length = limit.saturating_sub(*start);
        *start = (*start).min((size as i64).saturating_sub(length)).max(0);
        *limit = start.saturating_add(length);
    }
    slice.set("start_indices", Attribute::i64_array(starts));
    slice.set("limit_indices", Attribute::i64_array(limits));
    Ok(())
}
