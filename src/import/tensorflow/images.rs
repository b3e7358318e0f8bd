//! Resizing, and the operations that trade pixels for channels or for a batch.

use super::windows::{padding_of, steps};
use super::{flag, integer, is_channels_first, one, require_rank};
use crate::emitter::layers::Window;
use crate::emitter::movement::shuffle;
use crate::emitter::{ADD, DIVIDE, Emitter, MAXIMUM, MINIMUM, MULTIPLY, SUBTRACT, Size, operands};
use crate::error::Result;
use crate::import::translate::Translation;
use crate::ir::{Operation, Scalar, Value};

pub fn translate(e: &mut Emitter, name: &str, op: &Operation) -> Translation {
    one(match name {
        "ResizeBilinear" | "ResizeNearestNeighbor" => {
            let [mut x, sizes] = operands(op)?;
            require_rank(e, op, x, 4..=4)?;
            x = e.cast(x, e.scalar_of(op.results[0]));
            for (axis, size) in (1..).zip(e.list(op, sizes, 2)?) {
                x = resize(e, op, x, axis, size, name == "ResizeBilinear")?;
            }
            x
        }
        "DepthToSpace" | "SpaceToDepth" => trade_depth(e, op, name == "DepthToSpace")?,
        "SpaceToBatchND" | "BatchToSpaceND" => trade_batch(e, op, name == "BatchToSpaceND")?,
        "ExtractImagePatches" => patches(e, op)?,
        _ => return Ok(None),
    })
}

fn resize(e: &mut Emitter, op: &Operation, x: Value, axis: usize, size: Size, is_linear: bool) -> Result<Value> {
    let (has_corners, has_centres) = (flag(op, "align_corners"), flag(op, "half_pixel_centers"));
    let extent = e.sizes(x)[axis];
    let [mut old, mut new] = [extent, size].map(|size| e.size_value(size, Scalar::F32));
    let last = e.with_number(SUBTRACT, old, 1.0);
    if has_corners {
        new = e.with_number(SUBTRACT, new, 1.0);
        (old, new) = (last, e.with_number(MAXIMUM, new, 1.0));
    }
    let (scale, counted) = (e.binary(DIVIDE, old, new), e.iota(size, Scalar::F32));
    let centres = e.with_number(ADD, counted, if has_centres { 0.5 } else { 0.0 });
    let positions = e.combine(MULTIPLY, centres, scale);
    let read = |e: &mut Emitter, positions: Value, rounding: &'static str| {
        let whole = e.unary(rounding, positions);
        let whole = e.combine(MINIMUM, whole, last);
        let whole = e.with_number(MAXIMUM, whole, 0.0);
        let indices = e.convert(whole, Scalar::I32);
        e.take(op, x, indices, axis, 0)
    };
    if !is_linear {
        return read(e, positions, if has_corners { "stablehlo.round_nearest_afz" } else { "stablehlo.floor" });
    }
    let positions = e.with_number(SUBTRACT, positions, if has_centres { 0.5 } else { 0.0 });
    let (lower, upper) = (read(e, positions, "stablehlo.floor")?, read(e, positions, "stablehlo.ceil")?);
    let whole = e.unary("stablehlo.floor", positions);
    let fraction = e.binary(SUBTRACT, positions, whole);
    let (fraction, rise) = (e.spread_along(fraction, axis, lower), e.binary(SUBTRACT, upper, lower));
    let share = e.binary(MULTIPLY, rise, fraction);
    Ok(e.binary(ADD, lower, share))
}

fn trade_depth(e: &mut Emitter, op: &Operation, to_space: bool) -> Result<Value> {
    let [mut x] = operands(op)?;
    require_rank(e, op, x, 4..=4)?;
    if is_channels_first(op) {
        x = e.transpose(x, &[0, 2, 3, 1]);
    }
    let block = Size::Fixed(integer(op, "block_size", 2)?);
    let (input_sizes, area) = (e.sizes(x), e.product(&[block, block]));
    let (on_sides, on_depth) = if to_space { (MULTIPLY, DIVIDE) } else { (DIVIDE, MULTIPLY) };
    let [height, width] = [input_sizes[1], input_sizes[2]].map(|side| e.calculate(on_sides, side, block));
    let depth = e.calculate(on_depth, input_sizes[3], area);
    let parts = if to_space {
        [input_sizes[0], input_sizes[1], input_sizes[2], block, block, depth]
    } else {
        [input_sizes[0], height, block, width, block, input_sizes[3]]
    };
    let result = shuffle(e, x, &parts, &[0, 1, 3, 2, 4, 5], &[input_sizes[0], height, width, depth]);
    Ok(if is_channels_first(op) { e.transpose(result, &[0, 3, 1, 2]) } else { result })
}

fn trade_batch(e: &mut Emitter, op: &Operation, to_space: bool) -> Result<Value> {
    let [mut x, blocks, ends] = operands(op)?;
    let blocks = e.contents(op, blocks)?;
    let (count, area) = (blocks.len(), e.product(&blocks));
    let rank = require_rank(e, op, x, count + 1..)?;
    let mut padding = vec![[Size::ZERO; 3]; rank];
    for (index, end) in e.list(op, ends, 2 * count)?.into_iter().enumerate() {
        padding[1 + index / 2][index % 2] = if to_space { e.calculate(SUBTRACT, Size::ZERO, end) } else { end };
    }
    let zero = e.number_like(0.0, x);
    if !to_space {
        x = e.pad(x, zero, &padding);
    }
    let input_sizes = e.sizes(x);
    let mut sizes = input_sizes.clone();
    sizes[0] = e.calculate(if to_space { DIVIDE } else { MULTIPLY }, input_sizes[0], area);
    for axis in 0..count {
        sizes[axis + 1] = e.calculate(if to_space { MULTIPLY } else { DIVIDE }, input_sizes[axis + 1], blocks[axis]);
    }

    // In space the axes are batch, (side, block) pairs, rest. In the batch: blocks, batch, sides, rest.
    let (batch, sides) = if to_space { (sizes[0], &input_sizes[1..]) } else { (input_sizes[0], &sizes[1..]) };
    let in_batch = [&blocks[..], &[batch], sides].concat();
    let pairs = (0..count).flat_map(|axis| [count + 1 + axis, axis]);
    let order: Vec<_> = [count].into_iter().chain(pairs).chain(2 * count + 1..rank + count).collect();
    if to_space {
        let whole = shuffle(e, x, &in_batch, &order, &sizes);
        return Ok(e.pad(whole, zero, &padding));
    }
    let in_space: Vec<_> = order.iter().map(|&axis| in_batch[axis]).collect();
    Ok(shuffle(e, x, &in_space, &crate::ir::inverse_permutation(&order), &sizes))
}

fn patches(e: &mut Emitter, op: &Operation) -> Result<Value> {
    const MOST_PIXELS: usize = 1 << 14;
    let [x] = operands(op)?;
    let rank = require_rank(e, op, x, 4..=4)?;
    let window = Window {
        sizes: steps(op, "ksizes", rank)?,
        strides: steps(op, "strides", rank)?,
        dilations: steps(op, "rates", rank)?,
    };
    if window.sizes[1] * window.sizes[2] > MOST_PIXELS {
        return Err(op.error(format!("has patches of more than {MOST_PIXELS} pixels")));
    }
    let (zero, padding) = (e.number_like(0.0, x), padding_of(&window, e, op, &e.sizes(x))?);
    let mut shifted = vec![e.pad(x, zero, &padding)];
    for axis in [1, 2] {
        let mut next = Vec::new();
        for (&x, offset) in shifted.iter().flat_map(|x| (0..window.sizes[axis]).map(move |offset| (x, offset))) {
            let start = (offset * window.dilations[axis]) as i64;
            let limit = e.calculate(ADD, e.sizes(x)[axis], Size::Fixed(start + 1 - window.reach(axis)));
            next.push(e.slice_axis(op, x, axis, [Size::Fixed(start), limit], window.strides[axis] as i64)?);
        }
        shifted = next;
    }
    e.join(op, &shifted, 3)
}
