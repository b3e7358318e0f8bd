//! A depthwise convolution as a sum of shifted products, which compilers fuse into one vectorised loop.

use super::contraction::marks_of;
use super::expansion::barrier;
use crate::ir::{Builder, Convolution, Operation, Scalar, Value};

/// `input` is padded and has its channels last. `kernel` is `[window..., 1, channels]`. Both hold bytes.
pub fn emit_sums(
    builder: &mut Builder,
    op: &Operation,
    convolution: &Convolution,
    [input, kernel]: [Value; 2],
    result_shape: &[usize],
) -> Value {
    // Fused into the loop, what computes the input would run once for each tap.
    let input = barrier(builder, input);
    if let Some(marked) = builder.last_mut() {
        marked.attributes = marks_of(op);
    }
    let (rank, channels) = (result_shape.len(), result_shape[result_shape.len() - 1]);
    let window = builder.values[kernel].shape().unwrap_or_default()[..rank - 2].to_vec();
    let taps = window.iter().product();
    // A product of two bytes fits in 16 bits, of which a vector holds twice as many as of 32.
    let kernel = builder.convert(kernel, Scalar::int(16));
    let kernel = builder.reshape(kernel, &[taps, channels]);

    let mut sums = None;
    for tap in 0..taps {
        let shifted = emit_shifted(builder, input, convolution, &place_in(&window, tap), result_shape);
        let shifted = builder.convert(shifted, Scalar::int(16));
        let weights = builder.slice(kernel, &[tap, 0], &[tap + 1, channels], &[1, 1]);
        let weights = builder.reshape(weights, &[channels]);
        let weights = builder.broadcast(weights, &[rank - 1], result_shape);
        let products = builder.binary("stablehlo.multiply", shifted, weights);
        let products = builder.convert(products, Scalar::I32);
        sums = Some(sums.map_or(products, |sums| builder.binary("stablehlo.add", sums, products)));
    }
    sums.expect("a weight without elements stays float")
}

/// Taps are counted in row-major order.
fn place_in(window: &[usize], mut tap: usize) -> Vec<usize> {
    let mut place = vec![0; window.len()];
    for axis in (0..window.len()).rev() {
        place[axis] = tap % window[axis];
        tap /= window[axis];
    }
    place
}

/// For each output position, the value under the tap at `place`.
fn emit_shifted(
    builder: &mut Builder,
    input: Value,
    convolution: &Convolution,
    place: &[usize],
    shape: &[usize],
) -> Value {
    let (mut start, mut limit, mut strides) = (vec![0; shape.len()], shape.to_vec(), vec![1; shape.len()]);
    for (spatial, &index) in place.iter().enumerate() {
        let axis = spatial + 1;
        start[axis] = index * convolution.kernel_dilation[spatial];
        strides[axis] = convolution.strides[spatial];
        limit[axis] = start[axis] + (shape[axis] - 1) * strides[axis] + 1;
    }
    builder.slice(input, &start, &limit, &strides)
}
