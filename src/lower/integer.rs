//! A contraction on plain integers. The input's zero point comes out of the sums ahead of time:
//! `sum((x - z) * w) = sum(x * w) - z * sum(w)`.

use super::contraction::{Contraction, Left, Right, column_sums};
use super::stored::{StoredActivation, widened_codes};
use super::target::Workarounds;
use super::windows::{can_be_dot, pad, patches};
use crate::ir::{Builder, DotDimensions, Operation, Scalar, Value};
use crate::units::Geometry;
use crate::units::marks::{self, Step};

pub fn emit(builder: &mut Builder, op: Operation, contraction: &Contraction, workarounds: &Workarounds) {
    let Left::Codes(input) = &contraction.left else { return builder.push(op) };
    let name = marks::text(&op, marks::NAME).unwrap_or_default().to_owned();
    let (scalar, zero_point) = (contraction.operand_scalar(8), input.ty.zero_points[0]);
    let mut left = plain_codes(builder, input, scalar);
    let mut geometry = contraction.geometry.clone();

    let sums = match &contraction.right {
        Right::Weight { codes, .. } => {
            let mut weight = if workarounds.whole_bytes { widened_codes(codes, scalar) } else { codes.clone() };
            if let Geometry::Convolution(convolution) = &mut geometry {
                let as_dot = workarounds.convolutions_as_dots && can_be_dot(builder, left, convolution);
                if zero_point != 0 || as_dot {
                    left = pad(builder, left, convolution, zero_point);
                }
                if as_dot {
                    let (&channels, window) = codes.shape().split_last().unwrap_or((&1, &[]));
                    left = patches(builder, left, convolution, window, contraction);
                    weight = weight.reshaped(&[window.iter().product(), channels]);
                    geometry = Geometry::Dot(DotDimensions {
                        contracting: [vec![window.len()], vec![0]],
                        ..DotDimensions::default()
                    });
                }
            }
            let right = builder.constant(weight);
            let right = builder.convert(right, scalar);
            let sums = contraction.emit_sums(builder, op, &geometry, [left, right], Scalar::I32.into());
            let bias = |channel: usize| contraction.bias.as_ref().map_or(0.0, |bias| bias[channel]);
            let offsets: Vec<_> = column_sums(codes, |code| code)
                .iter()
                .enumerate()
                .map(|(channel, sum)| bias(channel) - (zero_point * sum) as f64)
                .collect();
            if offsets.iter().all(|&offset| offset == 0.0) {
                sums
            } else {
                builder.per_channel("stablehlo.add", sums, &[contraction.channel_axis], offsets)
            }
        }
        Right::Codes(right) => {
            let mut right = plain_codes(builder, right, scalar);
            if workarounds.limited_fusion && zero_point != 0 {
                right = builder.unary("stablehlo.optimization_barrier", right);
                Step::Layout.mark(builder);
            }
            let sums = contraction.emit_sums(builder, op, &geometry, [left, right], Scalar::I32.into());
            match &geometry {
                Geometry::Dot(dot) if zero_point != 0 => remove_zero_point(builder, sums, right, dot, zero_point),
                _ => sums,
            }
        }
    };
    let (real, scales) = (builder.convert(sums, Scalar::F32), contraction.sum_scales());
    let axes = if scales.len() > 1 { vec![contraction.channel_axis] } else { Vec::new() };
    let real = builder.per_channel("stablehlo.multiply", real, &axes, scales);
    contraction.finish(builder, &name, real);
}

/// The cast is expanded later, and the reinterpretation then disappears.
fn plain_codes(builder: &mut Builder, activation: &StoredActivation, scalar: Scalar) -> Value {
    let codes = activation.emit(builder, scalar);
    builder.op("stablehlo.bitcast_convert", &[codes], builder.ty(codes).with_element(scalar))
}

/// For a right operand that changes with each sample.
fn remove_zero_point(builder: &mut Builder, sums: Value, right: Value, dot: &DotDimensions, zero_point: i64) -> Value {
    let (rank, right_rank) = (builder.dims(sums).len(), builder.dims(right).len());
    let free = dot.free(1, right_rank);
    let position = |axis: usize| {
        let among = |axes: &[usize]| axes.iter().position(|&other| other == axis);
        among(&dot.batching[1]).or(among(&free).map(|position| rank - free.len() + position))
    };
    let wide = builder.convert(right, Scalar::I32);
    let totals = builder.reduce("stablehlo.add", wide, 0.0, &dot.contracting[1]);
    let excess = builder.binary_with("stablehlo.multiply", totals, zero_point as f64);
    let excess = builder.broadcast_like(excess, &(0..right_rank).filter_map(position).collect::<Vec<_>>(), sums);
    builder.binary("stablehlo.subtract", sums, excess)
}
