//! A contraction on plain integers. The input's zero point comes out of the sums ahead of time:
//! `sum((x - z) * w) = sum(x * w) - z * sum(w)`.

use super::contraction::{Contraction, Left, Right, column_sums};
use super::expansion::Expansion;
use super::stored::{emit_plain_activation, widened_codes};
use super::windows::{can_be_dot, pad, patches};
use super::{Workarounds, taps};
use crate::ir::{Builder, DotDimensions, Operation, Scalar, Tensor, Value};
use crate::model::units::Geometry;
use crate::model::units::marks::{self, Step};
use crate::options::spec::Spelling;
use crate::rewrite::recipe::StoredActivation;

/// IREE lets a constant grow by so many bytes at load.
const ALWAYS_EXPANDED_AT_LOAD: usize = 1 << 20;

pub fn emit(
    builder: &mut Builder,
    op: Operation,
    contraction: &Contraction,
    spelling: Spelling,
    workarounds: &Workarounds,
) {
    let Left::Codes(input) = &contraction.left else { return builder.push(op) };
    let name = marks::text(&op, marks::NAME).unwrap_or_default().to_owned();
    let scalar = contraction.operand_scalar(8);
    let sums = Sums {
        contraction,
        spelling,
        workarounds,
        left: emit_plain_activation(builder, input, scalar),
        scalar,
        zero_point: input.ty.zero_points[0],
    };
    let sums = match &contraction.right {
        Right::Weight { codes, .. } => sums.emit_with_weight(builder, op, codes),
        Right::Codes(right) => sums.emit_with_activation(builder, op, right),
    };
    let (real, scales) = (builder.convert(sums, Scalar::F32), contraction.sum_scales());
    let axes = if scales.len() > 1 { vec![contraction.channel_axis] } else { Vec::new() };
    let real = builder.per_channel("stablehlo.multiply", real, &axes, scales);
    contraction.finish(builder, &name, real);
}

struct Sums<'a> {
    contraction: &'a Contraction,
    spelling: Spelling,
    workarounds: &'a Workarounds,
    left: Value,
    /// Of both operands' codes.
    scalar: Scalar,
    /// The left operand's.
    zero_point: i64,
}

impl Sums<'_> {
    fn has_zero_point(&self) -> bool {
        self.zero_point != 0 || self.contraction.is_layer
    }

    fn emit_with_weight(&self, builder: &mut Builder, op: Operation, codes: &Tensor) -> Value {
        let Self { contraction, spelling, workarounds, mut left, scalar, zero_point } = *self;
        let mut geometry = contraction.geometry.clone();
        let mut weight = if workarounds.whole_bytes { widened_codes(codes, scalar) } else { codes.clone() };
        if let Geometry::Convolution(convolution) = &mut geometry {
            let as_dot = spelling == Spelling::Patches && can_be_dot(builder, left, convolution);
            if self.has_zero_point() || as_dot || spelling == Spelling::Taps {
                left = pad(builder, left, convolution, zero_point);
            }
            if as_dot {
                let (&channels, window) = codes.shape().split_last().unwrap_or((&1, &[]));
                left = patches(builder, left, convolution, window, contraction);
                weight = weight.reshaped(&[window.iter().product(), channels]);
                let contracting = [vec![window.len()], vec![0]];
                geometry = Geometry::Dot(DotDimensions { contracting, ..DotDimensions::default() });
            }
        }
        let right = self.emit_weight(builder, weight, left);
        let right = builder.convert(right, scalar);
        let sums = match &geometry {
            Geometry::Convolution(convolution) if spelling == Spelling::Taps => {
                let shape: Vec<_> = contraction.dims.iter().flatten().copied().collect();
                taps::emit_sums(builder, &op, convolution, [left, right], &shape)
            }
            _ => contraction.emit_sums(builder, op, &geometry, [left, right], Scalar::I32.into()),
        };

        let mut offsets = Vec::new();
        for (channel, sum) in column_sums(codes, |code| code).into_iter().enumerate() {
            let bias = contraction.bias.as_ref().map_or(0.0, |bias| bias[channel]);
            offsets.push(bias - (zero_point * sum) as f64);
        }
        if offsets.iter().all(|&offset| offset == 0.0) {
            return sums;
        }
        builder.per_channel("stablehlo.add", sums, &[contraction.channel_axis], offsets)
    }

    fn emit_weight(&self, builder: &mut Builder, codes: Tensor, input: Value) -> Value {
        let Self { contraction, workarounds, .. } = *self;
        if let Some(packed) = contraction.packed() {
            let bytes = packed.emit_bytes(builder, workarounds.expansion, input);
            return builder.reshape(bytes, codes.shape());
        }
        let count = codes.len();
        let weight = builder.constant(codes);
        // Files hold such codes packed, and IREE would unpack many of them in every call.
        let is_narrow = contraction.right_type().storage.bits() < 8;
        let is_packed = is_narrow && count > ALWAYS_EXPANDED_AT_LOAD && !contraction.is_layer;
        if is_packed && workarounds.expansion == Expansion::AtLoad {
            return Expansion::AtLoad.apply(builder, weight, count, input);
        }
        weight
    }

    fn emit_with_activation(&self, builder: &mut Builder, op: Operation, right: &StoredActivation) -> Value {
        let geometry = &self.contraction.geometry;
        let mut right = emit_plain_activation(builder, right, self.scalar);
        if self.workarounds.limited_fusion && self.has_zero_point() {
            right = builder.unary("stablehlo.optimization_barrier", right);
            Step::Layout.mark(builder);
        }
        let sums = self.contraction.emit_sums(builder, op, geometry, [self.left, right], Scalar::I32.into());
        match geometry {
            Geometry::Dot(dot) if self.has_zero_point() => {
                remove_zero_point(builder, sums, right, 1, dot, self.zero_point)
            }
            _ => sums,
        }
    }
}

/// Takes the other operand's `zero_point` out of `sums`, where operand `side` has `codes` that
/// change with each sample.
pub fn remove_zero_point(
    builder: &mut Builder,
    sums: Value,
    codes: Value,
    side: usize,
    dot: &DotDimensions,
    zero_point: i64,
) -> Value {
    let wide = builder.convert(codes, Scalar::I32);
    let totals = builder.reduce("stablehlo.add", wide, 0.0, &dot.contracting[side]);
    let excess = builder.binary_with("stablehlo.multiply", totals, zero_point as f64);
    let axes = result_axes(dot, side, builder.dims(codes).len(), builder.dims(sums).len());
    let excess = builder.broadcast_like(excess, &axes, sums);
    builder.binary("stablehlo.subtract", sums, excess)
}

/// Where the axes of operand `side` that are not summed over lie in a result of `result_rank`.
pub fn result_axes(dot: &DotDimensions, side: usize, rank: usize, result_rank: usize) -> Vec<usize> {
    let free = dot.free(side, rank);
    let first_free = if side == 0 { dot.batching[0].len() } else { result_rank - free.len() };
    let position = |axis: usize| {
        let among = |axes: &[usize]| axes.iter().position(|&other| other == axis);
        among(&dot.batching[side]).or(among(&free).map(|position| first_free + position))
    };
    (0..rank).filter_map(position).collect()
}
