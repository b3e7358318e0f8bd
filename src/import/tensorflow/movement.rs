//! Shapes, and the operations that rearrange, repeat, join or pad tensors.

use super::{integer, one, require_rank};
use crate::emitter::movement::{counting, mirror, tile};
use crate::emitter::{DIVIDE, Emitter, OR, SUBTRACT, Size, axis_in, operands};
use crate::error::Result;
use crate::import::translate::Translation;
use crate::ir::{Attribute, Operation, Scalar, Value};

pub fn translate(e: &mut Emitter, name: &str, op: &Operation) -> Translation {
    let scalar = e.scalar_of(op.results[0]);
    one(match (name, &op.operands[..]) {
        ("Shape" | "ShapeN" | "VariableShape", all) => {
            return Ok(Some(all.iter().map(|&x| e.vector(&e.sizes(x), scalar)).collect()));
        }
        ("Rank", &[x]) => e.size_value(Size::of(e.rank(x)), scalar),
        ("Size", &[x]) => {
            let count = e.product(&e.sizes(x));
            e.size_value(count, scalar)
        }
        ("BroadcastArgs", &[first, second]) => {
            let one = e.scalar(Scalar::F32, 1.0);
            let shaped = [e.contents(op, first)?, e.contents(op, second)?].map(|sizes| e.spread(one, &[], &sizes));
            let [common, _] = e.aligned(shaped);
            e.vector(&e.sizes(common), scalar)
        }
        ("Reshape", &[x, shape]) => reshape(e, x, e.contents(op, shape)?),
        ("ExpandDims", &[x, axis]) => e.unsqueeze(x, axis_in(op, e.integer(op, axis)?, e.rank(x) + 1)?),
        ("Squeeze", &[x]) => {
            let mut axes =
                axes_in(op, &op.optional("squeeze_dims", Attribute::as_integers)?.unwrap_or_default(), e.rank(x))?;
            if axes.is_empty() {
                axes = (0..e.rank(x)).filter(|&axis| e.dims(x)[axis] == Some(1)).collect();
            }
            e.squeeze(x, &axes)
        }
        ("Transpose", &[x, order]) => {
            e.list(op, order, e.rank(x))?;
            let order = axes_in(op, &e.integers(op, order)?, e.rank(x))?;
            e.transpose(x, &order)
        }
        ("ReverseV2", &[x, axes]) => e.reverse(x, &axes_in(op, &e.integers(op, axes)?, e.rank(x))?),
        ("ConcatV2", &[ref parts @ .., axis]) | ("Concat", &[axis, ref parts @ ..]) if !parts.is_empty() => {
            e.join(op, parts, axis_in(op, e.integer(op, axis)?, e.rank(parts[0]))?)?
        }
        ("Pack", parts @ &[first, ..]) => {
            let axis = axis_in(op, integer(op, "axis", 0)?, e.rank(first) + 1)?;
            for &part in parts.iter() {
                require_rank(e, op, part, axis..)?;
            }
            let parts: Vec<_> = parts.iter().map(|&part| e.unsqueeze(part, axis)).collect();
            e.join(op, &parts, axis)?
        }
        ("Fill", &[shape, x]) | ("BroadcastTo", &[x, shape]) => {
            let sizes = e.contents(op, shape)?;
            let rank = require_rank(e, op, x, ..=sizes.len())?;
            e.spread_any(x, &(sizes.len() - rank..sizes.len()).collect::<Vec<_>>(), &sizes)
        }
        ("Tile", &[x, counts]) => tile(e, x, &e.list(op, counts, e.rank(x))?),
        ("Range", _) => range(e, op)?,
        ("Pad" | "PadV2", &[x, ends, ref fill @ ..]) => {
            let padding: Vec<_> =
                e.list(op, ends, 2 * e.rank(x))?.chunks(2).map(|ends| [ends[0], ends[1], Size::ZERO]).collect();
            let fill = fill.first().copied().unwrap_or_else(|| e.number_like(0.0, x));
            e.pad(x, fill, &padding)
        }
        ("MirrorPad", &[x, ends]) => {
            let skips_edge = op.required("mode", Attribute::as_str)? == "REFLECT";
            mirror(e, op, x, &e.list(op, ends, 2 * e.rank(x))?, skips_edge)?
        }
        ("OneHot", &[indices, depth, on, off]) => {
            let axis = axis_in(op, integer(op, "axis", -1)?, e.rank(indices) + 1)?;
            let mut sizes = e.sizes(indices);
            sizes.insert(axis, e.list(op, depth, 1)?[0]);
            let classes = e.positions(&sizes, axis, e.scalar_of(indices));
            let indices =
                e.spread(indices, &(0..sizes.len()).filter(|&other| other != axis).collect::<Vec<_>>(), &sizes);
            let is_hot = e.compare("EQ", indices, classes);
            let [is_hot, on, off] = e.aligned([is_hot, on, off]);
            e.select(is_hot, on, off)
        }
        ("MatrixBandPart", &[x, below, above]) => band(e, op, x, [e.integer(op, below)?, e.integer(op, above)?])?,
        _ => return Ok(None),
    })
}

fn axes_in(op: &Operation, axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    axes.iter().map(|&axis| axis_in(op, axis, rank)).collect()
}

/// One of `sizes` may be -1, for whatever is left.
fn reshape(e: &mut Emitter, x: Value, mut sizes: Vec<Size>) -> Value {
    if let Some(open) = sizes.iter().position(|&size| size == Size::Fixed(-1)) {
        // Sizes on both sides cancel, so that the rest stays static beside a dynamic batch.
        let (mut extents, mut others) = (e.sizes(x), Vec::new());
        for (_, size) in sizes.iter().enumerate().filter(|(axis, _)| *axis != open) {
            match extents.iter().position(|known| known == size) {
                Some(twin) => _ = extents.remove(twin),
                None => others.push(*size),
            }
        }
        let (count, divisor) = (e.product(&extents), e.product(&others));
        sizes[open] = e.calculate(DIVIDE, count, divisor);
    }
    e.reshape_to(x, &sizes)
}

fn range(e: &mut Emitter, op: &Operation) -> Result<Value> {
    let bounds = operands(op)?;
    for &bound in bounds.iter() {
        require_rank(e, op, bound, ..=0)?;
    }
    Ok(counting(e, bounds))
}

/// Keeps this many diagonals below and above the main one; all, for a negative count.
fn band(e: &mut Emitter, op: &Operation, x: Value, counts: [i64; 2]) -> Result<Value> {
    let rank = require_rank(e, op, x, 2..)?;
    let [rows, columns] = [rank - 2, rank - 1].map(|axis| e.positions(&e.sizes(x), axis, Scalar::I32));
    let offset = e.binary(SUBTRACT, columns, rows);
    let [below, above] =
        counts.map(|count| if count < 0 { f64::from(i32::MAX) } else { count.min(i32::MAX.into()) as f64 });
    let (is_below, is_above) = (e.compare_with("LT", offset, -below), e.compare_with("GT", offset, above));
    let (is_outside, zeros) = (e.binary(OR, is_below, is_above), e.filled_like(0.0, x));
    Ok(e.select(is_outside, zeros, x))
}
