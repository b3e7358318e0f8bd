//! ONNX Runtime's operators on weights of 2, 4 or 8 bits, which have a scale for each block.

use quantize_base::error::Result;
use quantize_emitter::{Emitter, MAXIMUM, Size, axis_in, of};
use quantize_ir::{Scalar, Tensor, Value};

use super::Rule::One;
use super::elementwise::{ABS, ROUND, plus};
use super::grid::{Grid, mark_rounded};
use super::indexing::wrapped;
use super::movement::with_unit_axes;
use super::{Node, Rules};
use crate::proto::unpack;

pub const RULES: Rules =
    &[("com.microsoft.MatMulNBits", One(product)), ("com.microsoft.GatherBlockQuantized", One(lookup))];

const BYTE: Scalar = Scalar::unsigned(8);

fn bits(node: &Node) -> Result<u32> {
    match node.int("bits", 4) {
        bits @ (2 | 4 | 8) => Ok(bits as u32),
        bits => Err(node.unsupported(format!("has weights of {bits} bits"))),
    }
}

/// The codes in the bytes of the input `position`, in this `shape`. Each row starts a byte, and may end with padding.
fn unpacked(e: &mut Emitter, node: &Node, position: usize, shape: &[usize]) -> Result<Value> {
    let (bytes, bits) = (node.constant(e, position)?.filter(|data| data.scalar() == BYTE), bits(node)?);
    let (&width, leading) = shape.split_last().unwrap_or((&0, &[]));
    let rows = leading.iter().product::<usize>();
    let fits = |bytes: &Tensor| {
        rows * width > 0 && bytes.len().is_multiple_of(rows) && bytes.len() / rows * 8 >= width * bits as usize
    };
    let bytes = bytes
        .filter(fits)
        .ok_or_else(|| node.error(format!("needs the bytes of {shape:?} codes as its input {position}")))?;
    let codes = bytes.data::<u8>().chunks(bytes.len() / rows).flat_map(|row| unpack(row, bits).take(width));
    Ok(e.known_constant(Tensor::from_vec(BYTE, shape, codes.collect()).parked(bytes.pager())))
}

/// The zero points at input 3, for scales of this `shape`. Without them, it is the middle code.
fn zero_points(e: &mut Emitter, node: &Node, shape: &[usize]) -> Result<Value> {
    match node.optional(3) {
        None => Ok(e.scalar(Scalar::F32, (1 << (bits(node)? - 1)).into())),
        Some(packed) if e.scalar_of(packed) == BYTE => unpacked(e, node, 3, shape),
        Some(floats) => Ok(e.reshape(floats, shape)),
    }
}

fn product(e: &mut Emitter, node: &Node) -> Result<Value> {
    node.refuse_extras(4..5, "K N bits block_size accuracy_level")?;
    let (mut x, [rows, columns, block]) =
        (node.ranked(e, 0, 1..)?, [node.count("N")?, node.count("K")?, node.count("block_size")?]);
    let (codes, shape) = (unpacked(e, node, 1, &[rows, columns])?, [rows, columns.div_ceil(block)]);
    let (scale, zero_point) = (e.reshape(node.input(2)?, &shape), Some(zero_points(e, node, &shape)?));
    let weights = Grid { scale, zero_point, axis: 1, block: Some(block) }.dequantize(e, node, codes)?;
    // ONNX Runtime has no integer kernel for zero points that are floats.
    if node.int("accuracy_level", 0) == 4 && node.optional(3).is_none_or(|zero_points| e.scalar_of(zero_points) == BYTE)
    {
        x = rounded_in_blocks(e, node, x, columns, block)?;
    }
    let product = e.einsum(&node.op, "...k,nk->...n", &[x, weights])?;
    Ok(plus(e, product, node.optional(5)))
}

/// `x` as the int8 kernels see it: with a symmetric scale for each block of its `columns`.
fn rounded_in_blocks(e: &mut Emitter, node: &Node, x: Value, columns: usize, block: usize) -> Result<Value> {
    let (sizes, last, blocks) = (e.sizes(x), e.rank(x) - 1, columns.div_ceil(block));
    let (wide, zero) = (e.convert(x, Scalar::F32), e.scalar(Scalar::F32, 0.0));
    let mut padding = vec![[Size::ZERO; 3]; sizes.len()];
    padding[last][1] = Size::of(blocks * block - columns);
    let padded = e.pad(wide, zero, &padding);
    let blocked = e.reshape_to(padded, &[&sizes[..last], &[Size::of(blocks), Size::of(block)]].concat());

    let magnitudes = e.unary(ABS, blocked);
    let peaks = e.reduce(MAXIMUM, magnitudes, 0.0, &[last + 1]);
    let peaks = with_unit_axes(e, peaks, &[last + 1]);
    let scales = e.compute((of(peaks) / 127.0).max(f64::from(f32::MIN_POSITIVE)));
    let rounded = e.compute((of(blocked) / scales).then(ROUND) * scales);
    mark_rounded(e, node);
    let whole = e.sizes(padded);
    let joined = e.reshape_to(rounded, &whole);
    let cut = e.slice_axis(&node.op, joined, last, [Size::ZERO, sizes[last]], 1)?;
    Ok(e.convert(cut, e.scalar_of(x)))
}

fn lookup(e: &mut Emitter, node: &Node) -> Result<Value> {
    node.refuse_extras(4.., "bits block_size gather_axis quantize_axis")?;
    let [mut codes, indices, scale] = node.first()?;
    let block = if node.flag("block_size") { node.count("block_size")? } else { 128 };
    let mut grid = Grid { scale, zero_point: node.optional(3), axis: node.int("quantize_axis", 1), block: Some(block) };
    let axis = axis_in(&node.op, node.int("gather_axis", 0), e.rank(codes))?;
    if e.scalar_of(codes) == BYTE {
        let shapes = e.values[codes].shape().zip(e.values[scale].shape());
        let (mut shape, scales) = shapes.ok_or_else(|| node.unsupported("has a table of open size"))?;
        shape[e.rank(codes) - 1] *= 8 / bits(node)? as usize;
        (codes, grid.zero_point) = (unpacked(e, node, 0, &shape)?, Some(zero_points(e, node, &scales)?));
    }
    let table = grid.dequantize(e, node, codes)?;
    let indices = wrapped(e, node, indices, &[e.sizes(table)[axis]])?;
    e.take(&node.op, table, indices, axis, 0)
}
