//! Prepares a convolution's input with operations of its own: padding, and the patches that make it a dot.

use super::contraction::Contraction;
use crate::ir::{Attribute, Builder, Convolution, ConvolutionDimensions, Element, Scalar, Tensor, Value, padded_size};
use crate::model::units::marks::Step;

/// Takes padding and input dilation out of `convolution`, whose own would fill in the code 0.
pub fn pad(builder: &mut Builder, input: Value, convolution: &mut Convolution, zero_point: i64) -> Value {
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
        dims[axis] = dims[axis].map(|size| padded_size(size, [low, high], dilation - 1).try_into().unwrap_or(0));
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

pub fn can_be_dot(builder: &Builder, input: Value, convolution: &Convolution) -> bool {
    convolution.dimensions == ConvolutionDimensions::channels_last(convolution.strides.len())
        && convolution.feature_groups == 1
        && !convolution.reversed.contains(&true)
        && builder.values[input].shape().is_some()
}

/// For each output position, the values under the kernel. `window` is its shape without the outputs.
pub fn patches(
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
