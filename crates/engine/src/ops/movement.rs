//! Operations that move elements without computing on them.

use super::{Call, Kernel};
use crate::buffer::Buffer;
use crate::copy::{self, strides_in_order};
use crate::number::{Number, wrapped};
use crate::view::{View, offsets};
use quantize_base::error::{Result, bail};
use quantize_base::limits::check_size;
use quantize_ir::{Attribute, Operation, Scalar, Tensor, padded_size, require, row_major_strides};

/// The `value` of `op`, with elements of type `scalar`.
pub fn constant(op: &Operation, scalar: Scalar) -> Result<View> {
    let (data, shape) = match op.required("value", Some)? {
        Attribute::Elements(elements) => (elements.data().clone(), elements.shape()),
        Attribute::Float(bits, kind) => (Tensor::from_numbers(scalar, &[], [kind.decode(*bits)]), &[][..]),
        Attribute::MissingResource(key, _) => {
            let error = op.error(format!("has no data: its values were left out of the file, as `{key}`"));
            return Err(error.help("print the module again without eliding large constants"));
        }
        _ => return Ok(i64::write(scalar, &[], [op.required("value", Attribute::as_integer)?])),
    };
    let is_integer = |scalar: Scalar| scalar.is_integer() || scalar == Scalar::Bool;
    let is_alike = data.scalar() == scalar || is_integer(data.scalar()) && data.scalar().bytes() == scalar.bytes();
    require!(op, is_alike, "holds {}, but is declared {scalar}", data.scalar());
    check_size(shape, 0)?;
    let view = View::from(data.reinterpreted(scalar));
    Ok(if view.shape == shape { view } else { view.broadcast(&[], shape) })
}

pub fn transpose(call: Call) -> Result<View> {
    Ok(call.inputs[0].permuted(&call.op.required("permutation", Attribute::as_axes)?))
}

pub fn broadcast(Call { op, inputs, shape, .. }: Call) -> Result<View> {
    let axes = match op.stablehlo() {
        "broadcast" => (shape.len() - inputs[0].rank()..shape.len()).collect(),
        _ => op.required("broadcast_dimensions", Attribute::as_axes)?,
    };
    Ok(inputs[0].broadcast(&axes, shape))
}

/// Gives the operands of a `chlo.broadcast_*` the rank of the highest.
pub fn align_ranks(op: &Operation) -> Result<Kernel> {
    let given = op.optional("broadcast_dimensions", Attribute::as_axes)?;
    Ok(Box::new(move |inputs| {
        let rank = inputs.iter().map(View::rank).max().unwrap_or(0);
        inputs.iter().map(|view| with_rank(view, rank, given.as_deref())).collect()
    }))
}

/// `view` with more axes of size one. Its own go where `given` says, or else last.
fn with_rank(view: &View, rank: usize, given: Option<&[usize]>) -> Result<View> {
    let axes = match given {
        Some(axes) if view.rank() < rank => axes.to_vec(),
        _ => (rank - view.rank()..rank).collect(),
    };
    if axes.len() != view.rank() || !axes.is_sorted_by(|a, b| a < b) || axes.last() >= Some(&rank) {
        bail!("the broadcast dimensions {axes:?} do not fit an operand of shape {:?}", view.shape);
    }
    let mut shape = vec![1; rank];
    for (&axis, &size) in axes.iter().zip(&view.shape) {
        shape[axis] = size;
    }
    Ok(view.broadcast(&axes, &shape))
}

pub fn slice(Call { op, mut inputs, shape, .. }: Call) -> Result<View> {
    let (starts, steps) =
        (op.required("start_indices", Attribute::as_axes)?, op.required("strides", Attribute::as_axes)?);
    Ok((0..shape.len()).fold(inputs.remove(0), |view, axis| view.sliced(axis, starts[axis], shape[axis], steps[axis])))
}

/// The start nearest to `wanted` at which `length` elements fit in `size`.
pub fn clamped(wanted: i64, length: usize, size: usize) -> usize {
    (wanted.max(0) as usize).min(size - length)
}

pub fn dynamic_slice(Call { mut inputs, shape, .. }: Call) -> Result<View> {
    let mut view = inputs.remove(0);
    for (axis, start) in inputs.iter().enumerate() {
        let start = clamped(start.integers()[0], shape[axis], view.shape[axis]);
        view = view.sliced(axis, start, shape[axis], 1);
    }
    Ok(view)
}

pub fn dynamic_update_slice(Call { mut inputs, shape, .. }: Call) -> Result<View> {
    let (mut target, update, strides) = (inputs.remove(0).into_copy(), inputs.remove(0), row_major_strides(shape));
    let start = |axis: usize| clamped(inputs[axis].integers()[0], update.shape[axis], shape[axis]) * strides[axis];
    copy::write(&update, &mut target, &strides, (0..shape.len()).map(start).sum());
    Ok(View::row_major(target, shape))
}

pub fn reverse(call: Call) -> Result<View> {
    Ok(reversed(&call.inputs[0], &call.op.required("dimensions", Attribute::as_axes)?))
}

pub fn reversed(view: &View, axes: &[usize]) -> View {
    axes.iter().filter(|_| view.len() > 0).fold(view.clone(), |view, &axis| {
        let starts: Vec<_> = (0..view.shape[axis]).rev().map(|index| index * view.strides[axis]).collect();
        let mut order: Vec<_> = (1..view.rank()).collect();
        order.insert(axis, 0);
        copy::windows_at(&view.at(axis, 0), &starts).permuted(&order)
    })
}

pub fn concatenate(Call { op, inputs, shape, .. }: Call) -> Result<View> {
    let axis = op.required("dimension", Attribute::as_integer)? as usize;
    let largest = inputs.iter().max_by_key(|view| view.distinct()).unwrap_or(&inputs[0]);
    let order = if largest.shape[axis] > 1 { largest.memory_order() } else { (0..shape.len()).collect() };
    let (mut target, strides) =
        (Buffer::new(largest.scalar(), shape.iter().product()), strides_in_order(shape, &order));
    let mut start = 0;
    for part in &inputs {
        copy::write(part, &mut target, &strides, start);
        start += part.shape[axis] * strides[axis];
    }
    Ok(View::laid_out(target, shape, &order))
}

/// The padding of one axis: at its two ends, and between its elements.
pub type Padding = ([i64; 2], usize);

pub fn pad(Call { op, inputs, .. }: Call) -> Result<View> {
    let (low, high) = (
        op.required("edge_padding_low", Attribute::as_integers)?,
        op.required("edge_padding_high", Attribute::as_integers)?,
    );
    let interior = op.required("interior_padding", Attribute::as_axes)?;
    let padding: Vec<_> = (0..low.len()).map(|axis| ([low[axis], high[axis]], interior[axis])).collect();
    padded(&inputs[0], &inputs[1], &padding, &inputs[0].memory_order())
}

/// `view` amid copies of the scalar `filler`. If that takes a copy, it has its axes in `order`.
pub fn padded(view: &View, filler: &View, padding: &[Padding], order: &[usize]) -> Result<View> {
    if padding.iter().all(|&axis| axis == ([0, 0], 0)) {
        return Ok(view.clone());
    }
    let size = |(&size, &(ends, interior)): (&usize, &Padding)| {
        padded_size(size, ends, interior).max(0).try_into().unwrap_or(usize::MAX)
    };
    let shape: Vec<usize> = view.shape.iter().zip(padding).map(size).collect();
    check_size(&shape, view.scalar().bytes())?;
    let (mut target, strides) = (Buffer::new(view.scalar(), shape.iter().product()), strides_in_order(&shape, order));
    let (mut kept, mut steps, mut start) = (view.clone(), strides.clone(), 0);
    let mut border = filler.broadcast(&[], &shape);
    for &axis in order {
        let (low, step) = (i128::from(padding[axis].0[0]), padding[axis].1 as i128 + 1);
        // The first element that lands at or after `place`.
        let first_from = |place: i128| (place - low + step - 1).div_euclid(step).clamp(0, view.shape[axis] as i128);
        let (first, end) = (first_from(0), first_from(shape[axis] as i128));
        let (before, count) = ((low + first * step).clamp(0, shape[axis] as i128) as usize, (end - first) as usize);
        kept = kept.sliced(axis, first as usize, count, 1);
        // Only the margins need the filler, unless there are gaps.
        let is_solid = step == 1 || count <= 1;
        let after = if is_solid { before + count } else { before };
        copy::write(&border.clone().sliced(axis, 0, before, 1), &mut target, &strides, start);
        copy::write(
            &border.clone().sliced(axis, 0, border.shape[axis].saturating_sub(after), 1),
            &mut target,
            &strides,
            start + after * strides[axis],
        );
        border = border.sliced(axis, 0, after - before, 1);
        start += before * strides[axis];
        steps[axis] *= if is_solid { 1 } else { step as usize };
    }
    copy::write(&kept, &mut target, &steps, start);
    Ok(View::laid_out(target, &shape, order))
}

pub fn iota(Call { op, shape, results, .. }: Call) -> Result<View> {
    let axis = op.required("iota_dimension", Attribute::as_integer)? as usize;
    check_size(&shape[axis..=axis], results[0].bytes())?;
    let indices = match results[0] {
        Scalar::Float(_) | Scalar::Complex(_) => {
            f64::write(results[0], &[shape[axis]], (0..shape[axis]).map(|index| index as f64))
        }
        scalar => i64::write(scalar, &[shape[axis]], 0..shape[axis] as i64),
    };
    Ok(indices.broadcast(&[axis], shape))
}

pub fn dimension_size(Call { op, inputs, results, .. }: Call) -> Result<View> {
    Ok(View::number(results[0], inputs[0].shape[op.required("dimension", Attribute::as_integer)? as usize] as f64))
}

/// Reads the bits of each element as one of `scalar`, which is as wide.
pub fn bitcast(scalar: Scalar) -> Kernel {
    Box::new(move |inputs| Ok(vec![with_bits_of(&inputs[0], scalar, &inputs[0].shape)?]))
}

pub fn bitcast_convert(Call { inputs, shape, results, .. }: Call) -> Result<View> {
    with_bits_of(&inputs[0], results[0], shape)
}

/// A wider element is several narrow ones, the first in its lowest bits.
fn with_bits_of(view: &View, scalar: Scalar, shape: &[usize]) -> Result<View> {
    let total = shape.iter().product::<usize>() * scalar.bits() as usize;
    if view.len() * view.scalar().bits() as usize != total {
        bail!("{:?} elements of {} do not have the bits of {shape:?} elements of {scalar}", view.shape, view.scalar());
    }
    let word_bits = |scalar: Scalar| scalar.bits() as usize / if matches!(scalar, Scalar::Complex(_)) { 2 } else { 1 };
    let (from, to) = (word_bits(view.scalar()), word_bits(scalar));
    if from == to && from % 8 == 0 && view.scalar().bits() == scalar.bits() && view.shape == shape {
        return Ok(view.reinterpreted(scalar));
    }
    let (source, piece) = (view.to_tensor(), if from.max(to) % from.min(to) == 0 { from.min(to) } else { 1 });
    let piece_at = |bit: usize| source.bits_at(bit / from) >> (bit % from) & u64::MAX >> (64 - piece);
    let words =
        (0..total / to).map(|word| (0..to).step_by(piece).fold(0, |bits, bit| bits | piece_at(word * to + bit) << bit));
    let extended = |bits: u64| if scalar.is_integer() { wrapped(bits as i64, scalar) as u64 } else { bits };
    Ok(Tensor::from_bits(scalar, shape, words.map(extended)).into())
}

/// The row-major position of each element of a tensor of `shape`.
pub fn positions(shape: &[usize]) -> View {
    Tensor::new(shape, offsets(shape, &row_major_strides(shape)).into_iter().map(|position| position as i64).collect())
        .into()
}
