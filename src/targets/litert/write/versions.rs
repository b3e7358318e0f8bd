//! The version of each operator, by which a runtime that is too old refuses a file instead of misreading it.
//!
//! The numbers are those of LiteRT's converter (`op_version.cc`), and the releases those of its `runtime_version.cc`.
//! Where that table gives an integer kernel the version of the float one, ours is the version that brought the kernel.

use crate::ir::Scalar;
use crate::targets::litert::products::I4;
use crate::targets::raise::graph::{Graph, Node, Quantization};
use crate::targets::raise::grid::I16;
use crate::targets::raise::operator::Opcode::{self, *};
use crate::targets::raise::operator::{FusedActivation, Options};

const I8: Scalar = Scalar::I8;

pub fn of(graph: &Graph, node: &Node) -> i32 {
    let builtin = node.operator.opcode;
    if matches!(builtin, Conv2d | DepthwiseConv2d | FullyConnected | TransposeConv) {
        return of_product(graph, node);
    }
    let input = |position: usize| &graph.tensors[node.inputs[position]];
    let (scalar, rank, result) = (input(0).scalar, input(0).shape.len(), graph.tensors[node.output].scalar);
    let spreads_many_axes = || input(0).shape != input(1).shape && rank.max(input(1).shape.len()) > 4;
    let unsigned = Scalar::unsigned(32);
    match (builtin, scalar) {
        (EmbeddingLookup, _) => 4,
        (Quantize, _) if result == I16 => 2,
        (Cast, _) if scalar == I8 || result == I8 => 3,
        (Cast, _) if scalar == unsigned || result == unsigned => 2,
        (Add | Sub, Scalar::I64) => 4,
        (Mul, Scalar::I64) | (Abs, Scalar::I32) => 5,
        (Mul, I8) if scales_up(graph, node) => 3,
        (Sign, Scalar::I32) => 2,
        (Sub | Maximum | Minimum, _) if scalar != I16 && spreads_many_axes() => 3,
        (Div, _) if spreads_many_axes() => 2,
        (Transpose, _) if rank > 6 => 8,
        (Transpose, _) if rank > 5 => 6,
        (Transpose, _) if rank > 4 && scalar != I16 => 4,
        (Slice, _) if scalar == unsigned => 6,
        (StridedSlice, _) if scalar == unsigned => 7,
        (Concatenation, _) if scalar == unsigned => 4,
        (SelectV2, _) if result == unsigned => 2,
        (Pad | Padv2, Scalar::Bool) => 5,
        (Slice, _) if rank > 4 => 5,
        (StridedSlice | Pad | Padv2, _) if rank > 4 => 4,
        (Gather | Transpose | StridedSlice | ArgMax | ArgMin, Scalar::Bool) => 3,
        (ReverseV2, Scalar::Bool) => 2,
        (ResizeBilinear, _)
            if scalar != I16 && node.operator.options == (Options::Bilinear { aligns_corners: true }) =>
        {
            by_type(scalar, [1, 2, 4])
        }
        _ => by_type(scalar, of_types(builtin)),
    }
}

/// For float, int8 and int16.
fn of_types(builtin: Opcode) -> [i32; 3] {
    match builtin {
        BroadcastTo => [2, 3, 3],
        Mul | Gather | Maximum | Minimum | Slice => [1, 2, 4],
        Add | Concatenation | Dequantize | Logistic | Tanh | Softmax | MaxPool2d | Mean | Pad | Padv2 => [1, 2, 3],
        Abs | BatchMatmul | ReduceMax | ReduceMin | Rsqrt => [1, 2, 3],
        Sub | Transpose => [1, 2, 5],
        ResizeBilinear | ResizeNearestNeighbor => [3, 3, 4],
        ArgMax | ArgMin | StridedSlice => [1, 2, 1],
        Gelu => [1, 2, 2],
        LeakyRelu => [1, 1, 2],
        ReverseV2 => [1, 3, 1],
        DynamicUpdateSlice => [1, 1, 4],
        _ => [1, 1, 1],
    }
}

fn of_product(graph: &Graph, node: &Node) -> i32 {
    let [input, weights] = [0, 1].map(|position| &graph.tensors[node.inputs[position]]);
    let has_run_time_scales = input.scalar.is_float() && !weights.scalar.is_float();
    let is_dilated =
        |options: &Options| matches!(options, Options::Depthwise { window, .. } if window.dilations != [1, 1]);
    match node.operator.opcode {
        // A runtime that knows only version 7 reads these as bytes.
        Conv2d if input.scalar == I16 && weights.scalar == I4 => 8,
        Conv2d if weights.scalar == I4 => 7,
        Conv2d if input.shape.last() != weights.shape.last() => 6,
        Conv2d if has_run_time_scales => 5,
        Conv2d => by_type(input.scalar, [1, 3, 4]),
        DepthwiseConv2d if has_run_time_scales => 6,
        DepthwiseConv2d => by_type(input.scalar, [if is_dilated(&node.operator.options) { 2 } else { 1 }, 3, 5]),
        FullyConnected if input.scalar == I16 && weights.scalar == I4 => 13,
        FullyConnected if has_run_time_scales => 12,
        FullyConnected if weights.scalar == I4 => 10,
        // Before version 11, the 16-bit kernel reads one scale for all channels.
        FullyConnected if input.scalar == I16 && has_channel_scales(&weights.quantization) => 11,
        FullyConnected => by_type(input.scalar, [5, 5, 7]),
        // A transposed convolution always has a bias here.
        _ if node.operator.activation == FusedActivation::None => 3,
        _ => 4,
    }
}

fn has_channel_scales(quantization: &Quantization) -> bool {
    matches!(quantization, Quantization::Channels { scales, .. } if scales.len() > 1)
}

/// True if a step of a product's result is finer than one of the integers that are multiplied.
fn scales_up(graph: &Graph, node: &Node) -> bool {
    let scale = |tensor| graph.grid(tensor).map_or(0.0, |grid| grid.scale);
    scale(node.inputs[0]) * scale(node.inputs[1]) >= scale(node.output)
}

fn by_type(input: Scalar, [float, int8, int16]: [i32; 3]) -> i32 {
    match input {
        I8 => int8,
        I16 => int16,
        _ => float,
    }
}

/// No earlier release of TensorFlow Lite 2 is told apart.
pub const OLDEST_RELEASE: u32 = 5;

/// The `N` of TensorFlow Lite 2.N, the first release that has `node` in its `version`.
pub fn first_release(graph: &Graph, node: &Node, version: i32) -> u32 {
    let has_blocks =
        node.inputs.iter().any(|&input| matches!(graph.tensors[input].quantization, Quantization::Blocks { .. }));
    let input = graph.tensors[node.inputs[0]].scalar;
    match (node.operator.opcode, version) {
        // These kernels came without a version of their own. 2.14 refuses them, and the releases are on the safe side.
        _ if has_blocks => 20,
        (Gelu, _) if input == I16 => 20,
        (FullyConnected, 10) | (Conv2d, 8) => 18,
        (Quantize, 2) if input == I8 => 17,
        (Transpose, 8) => 22,
        (DynamicUpdateSlice, 4) | (Pad | Padv2, 5) => 20,
        (FullyConnected, 13) | (EmbeddingLookup, 4) => 18,
        (FullyConnected, 12) => 17,
        (FullyConnected, 11) | (Rsqrt, 3) => 15,
        (Concatenation, 4) | (Slice, 6) | (StridedSlice, 7) => 14,
        (TransposeConv, 4) => 13,
        (Transpose, 6) | (Abs, 5) | (Sign | SelectV2, 2) => 12,
        (Conv2d, 7) | (Sign, _) => 11,
        (Atan2, _) => 10,
        (Conv2d, 6) | (ArgMax | ArgMin, 3) | (Gelu | DynamicUpdateSlice, _) => 9,
        (Cast, 3) => 8,
        (Cast, 2) => 7,
        (Add | Pad | Padv2, 4) | (Mul, 5) | (ReduceAll, _) => 6,
        _ => OLDEST_RELEASE,
    }
}
