//! A contraction on plain integers. The input's zero point comes out of the sums ahead of time:
//! `sum((x - z) * w) = sum(x * w) - z * sum(w)`.

use super::contraction::{Contraction, Left, Right, column_sums};
use super::stored::{StoredActivation, widened_codes};
use super::target::Workarounds;
use crate::ir::{
    Attribute, Builder, Convolution, ConvolutionDimensions, DotDimensions, Element, Operation, Scalar, Tensor, Value,
};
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

/// Takes padding and input dilation out of `convolution`, whose own would fill in the code 0.
pub(super) fn pad(builder: &mut Builder, input: Value, convolution: &mut Convolution, zero_point: i64) -> Value {
    let plain = Convolution::plain(convolution.dimensions.clone());
    let (padding, dilation) = (
        std::mem::replace(&mut convolution.padding, plain.padding),
        std::mem::replace(&mut convolution.input_dilation, plain.input_dilation),
    );
    if (&padding, &dilation) == (&convolution.padding, &convolution.input_dilation) {
        return input;
    }
    let mut dims = builder.dims(input);
    let mut lists = [0; 3].map(|_| vec![0; dims.len()]);
    for ((&axis, [low, high]), dilation) in convolution.dimensions.input_spatial.iter().zip(padding).zip(dilation) {
        (lists[0][axis], lists[1][axis], lists[2][axis]) = (low, high, dilation as i64 - 1);
        dims[axis] = dims[axis]
            .map(|size| (size + size.saturating_sub(1) * (dilation - 1)).saturating_add_signed((low + high) as isize));
    }
    let ty = builder.ty(input).with_dims(Vec::new());
    let code =
        Tensor::from_numbers(ty.element().and_then(Element::stored).unwrap_or(Scalar::I8), &[], [zero_point as f64]);
    let filler = builder.op_with("stablehlo.constant", &[], ty, [("value", Attribute::from(code))]);
    let attributes =
        ["edge_padding_low", "edge_padding_high", "interior_padding"].into_iter().zip(lists.map(Attribute::i64_array));
    let padded = builder.op_with("stablehlo.pad", &[input, filler], builder.ty(input).with_dims(dims), attributes);
    Step::Layout.mark(builder);
    padded
}

fn can_be_dot(builder: &Builder, input: Value, convolution: &Convolution) -> bool {
    convolution.dimensions == ConvolutionDimensions::channels_last(convolution.strides.len())
        && convolution.feature_groups == 1
        && !convolution.reversed.contains(&true)
        && builder.values[input].shape().is_some()
}

/// For each output position, the values under the kernel. `window` is its shape without the outputs.
fn patches(
    builder: &mut Builder,
    input: Value,
    convolution: &Convolution,
    window: &[usize],
    contraction: &Contraction,
) -> Value {
    let spatial = convolution.strides.len();
    // The last axis goes first, so that the taps come out in the kernel's row-major order.
    (0..spatial).rev().fold(input, |value, axis| {
        let shape = builder.values[value].shape().unwrap_or_default();
        let (stride, outputs) = (convolution.strides[axis], contraction.dims[axis + 1].unwrap_or(1));
        let taps = (0..window[axis]).map(|tap| {
            let (mut start, mut limit, mut strides) = (vec![0; shape.len()], shape.clone(), vec![1; shape.len()]);
            start[axis + 1] = tap * convolution.kernel_dilation[axis];
            (limit[axis + 1], strides[axis + 1]) = (start[axis + 1] + outputs.saturating_sub(1) * stride + 1, stride);
            let slice = builder.slice(value, &start, &limit, &strides);
            if slice != value {
                Step::Layout.mark(builder);
            }
            slice
        });
        let taps: Vec<_> = taps.collect();
        let joined = builder.concatenate(&taps, spatial + 1);
        if taps.len() > 1 {
            Step::Layout.mark(builder);
        }
        joined
    })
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
