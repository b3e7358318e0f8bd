//! Images that grow: by data movement that repeats each pixel, or by a dot that interpolates along one axis.

use super::{Kind, Pattern};
use crate::engine::Plan;
use crate::ir::{DotDimensions, Extractor, Module, Operation, Scalar, Tensor, Value, other_axes, row_major_strides};
use crate::model::Constants;

#[derive(Clone, Debug, PartialEq)]
pub struct Interpolation {
    /// Of the input.
    pub axis: usize,
    /// What that axis grows to.
    pub size: usize,
    /// The outermost pixels keep their places. Otherwise the edges of the image do.
    pub aligns_corners: bool,
    /// For each axis of the output, the input's.
    pub permutation: Vec<usize>,
}

impl Interpolation {
    /// Of a dot whose constant operand holds the weights of a linear interpolation. Returns its other operand too.
    pub fn of(constants: &Constants, op: &Operation) -> Option<(Value, Self)> {
        /// No image is wider, and any larger matrix is a layer's.
        const LARGEST_SIZE: usize = 4096;
        let index = constants.index;
        if !matches!(op.stablehlo(), "dot" | "dot_general") {
            return None;
        }
        let dot = DotDimensions::of(op, &index.function.values).ok()?;
        let side = (0..2).find(|&side| constants.is_plain(op.operands[side]))?;
        let (input, shape) = (op.operands[1 - side], index.ty(op.operands[side]).shape()?);
        let (&[summed], &[axis], [_, _]) = (&dot.contracting[side][..], &dot.contracting[1 - side][..], &shape[..])
        else {
            return None;
        };
        let (rank, from, size) = (index.ty(input).rank()?, shape[summed], shape[1 - summed]);
        // Exporters compute the weights from positions, so a large stored matrix needs no closer look.
        let is_stored = constants.origin(op.operands[side]).is_some_and(|data| data.len() > LARGEST_SIZE);
        if !dot.batching[0].is_empty() || rank < 3 || from < 2 || size <= from || size > LARGEST_SIZE || is_stored {
            return None;
        }
        let weights = constants.get(op.operands[side]).ok()?.transposed(&[1 - summed, summed]);
        let aligns_corners = [false, true].into_iter().find(|&aligns| interpolates(&weights.to_f32(), from, aligns))?;
        if drift(from, size, aligns_corners) > MOST_DRIFT {
            return None;
        }
        let mut permutation = other_axes(rank, &[axis]);
        permutation.insert(if side == 0 { 0 } else { rank - 1 }, axis);
        Some((input, Self { axis, size, aligns_corners, permutation }))
    }
}

/// In pixels of the input. A resize that an integer kernel would misplace by more is better off as a layer.
const MOST_DRIFT: f64 = 0.05;

/// How far off the last pixel is where the step between pixels has 10 bits after the point, as in LiteRT's kernels.
fn drift(from: usize, size: usize, aligns_corners: bool) -> f64 {
    let less = usize::from(aligns_corners);
    let step = (from - less) as f64 / (size - less) as f64;
    ((step * 1024.0).round() / 1024.0 - step).abs() * size as f64
}

/// `weights` has a row of `from` numbers for each new pixel.
fn interpolates(weights: &[f32], from: usize, aligns_corners: bool) -> bool {
    let (old, new) = (from as f32, (weights.len() / from) as f32);
    weights.chunks(from).enumerate().all(|(pixel, row)| {
        let pixel = pixel as f32;
        let place = if aligns_corners { pixel * (old - 1.0) / (new - 1.0) } else { (pixel + 0.5) * old / new - 0.5 };
        let weight_of = |source: usize| (1.0 - (place.clamp(0.0, old - 1.0) - source as f32).abs()).max(0.0);
        row.iter().enumerate().all(|(source, weight)| (weight - weight_of(source)).abs() < 1e-4)
    })
}

pub fn bilinear(constants: &Constants, op: &Operation) -> Option<Pattern> {
    let (input, interpolation) = Interpolation::of(constants, op)?;
    Some(Pattern { kind: Kind::Bilinear(interpolation), input, output: op.results[0], inside: Vec::new() })
}

pub fn nearest(constants: &Constants, op: &Operation) -> Option<Pattern> {
    let (index, output) = (constants.index, op.results[0]);
    let shape: [usize; 4] = index.ty(output).shape()?.try_into().ok()?;
    let mut input = output;
    while let Some(op) = index.definition(input).filter(|op| only_moves(constants, op)) {
        input = op.operands[0];
        let Some(Ok(from)) = index.ty(input).shape().map(<[usize; 4]>::try_from) else { continue };
        let changed: Vec<_> = (0..4).filter(|&axis| from[axis] != shape[axis]).collect();
        // One pixel that is spread over an image is a broadcast.
        if let Ok(axes) = <[usize; 2]>::try_from(changed)
            && axes.iter().all(|&axis| 1 < from[axis] && from[axis] < shape[axis])
            && repeats_pixels(constants, input, output, from, shape) == Some(true)
        {
            return Pattern::between(constants, Kind::Nearest { axes }, input, output);
        }
    }
    None
}

fn only_moves(constants: &Constants, op: &Operation) -> bool {
    op.is_data_movement() && op.operands[1..].iter().all(|&operand| constants.is_constant(operand))
}

/// Sends the position of each element through the operations, and looks where it ends up.
fn repeats_pixels(
    constants: &Constants,
    input: Value,
    output: Value,
    from: [usize; 4],
    to: [usize; 4],
) -> Option<bool> {
    /// Beyond this, an `f32` cannot tell positions apart.
    const MOST_ELEMENTS: usize = 1 << 24;
    if to.iter().product::<usize>() > MOST_ELEMENTS || constants.index.ty(input).scalar()? != Scalar::F32 {
        return None;
    }
    let function = Extractor::new(constants.index.function).extract(&[input], &[output]).ok()?;
    let positions = Tensor::new(&from, (0..from.iter().product()).map(|position: usize| position as f32).collect());
    let moved = Plan::new(&Module::default(), &function, &[]).ok()?.run(&[positions]).ok()?.remove(0);
    let (from_strides, to_strides) = (row_major_strides(&from), row_major_strides(&to));
    let source_of = |position: usize| -> usize {
        let nearest = |axis: usize| (2 * (position / to_strides[axis] % to[axis]) + 1) * from[axis] / (2 * to[axis]);
        (0..4).map(|axis| nearest(axis) * from_strides[axis]).sum()
    };
    Some(moved.data::<f32>().iter().enumerate().all(|(position, &source)| source == source_of(position) as f32))
}
