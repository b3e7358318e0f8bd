//! The version of each operator, by which a runtime that is too old refuses a file instead of misreading it.

use crate::ir::Scalar;
use crate::litert::graph::{Graph, Node};
use crate::litert::grid::I16;
use crate::litert::operator::Builtin::*;
use crate::litert::products::I4;

pub fn of(graph: &Graph, node: &Node) -> i32 {
    let builtin = node.operator.builtin;
    let scalar_of = |position: usize| graph.tensors[node.inputs[position]].scalar;
    let input = scalar_of(if builtin == TransposeConv { 2 } else { 0 });
    if matches!(builtin, Conv2d | DepthwiseConv2d | FullyConnected | TransposeConv) {
        let weights = scalar_of(1);
        let has_run_time_scales = input.is_float() && !weights.is_float();
        let [own, filter] = [0, 1].map(|position| graph.tensors[node.inputs[position]].shape.last().copied());
        return match builtin {
            Conv2d if weights == I4 => 7,
            Conv2d if own != filter => 6,
            Conv2d if has_run_time_scales => 5,
            Conv2d => by_type(input, [1, 3, 4]),
            DepthwiseConv2d if has_run_time_scales => 6,
            DepthwiseConv2d => by_type(input, [2, 3, 5]),
            FullyConnected if has_run_time_scales => 12,
            FullyConnected if weights == I4 => 10,
            FullyConnected => by_type(input, [5, 5, 7]),
            _ => 4,
        };
    }
    let versions = match builtin {
        EmbeddingLookup => return if scalar_of(1) == I4 { 4 } else { 3 },
        BroadcastTo => [2, 3, 3],
        Add | Sub | Mul | Gather | Maximum | Minimum | Slice => [1, 2, 4],
        Concatenation | Dequantize | Logistic | Tanh | Softmax | MaxPool2d | Mean | Pad | Padv2 => [1, 2, 3],
        Abs | BatchMatmul | ReduceMax | ReduceMin | Rsqrt => [1, 2, 3],
        Transpose => [1, 2, 5],
        ResizeBilinear | ResizeNearestNeighbor => [3, 3, 4],
        ArgMax | ArgMin | Gelu | LeakyRelu | Quantize | StridedSlice | Sum => [1, 2, 2],
        ReverseV2 => [1, 3, 3],
        _ => [1, 1, 1],
    };
    by_type(input, versions)
}

fn by_type(input: Scalar, [float, int8, int16]: [i32; 3]) -> i32 {
    match input {
        Scalar::I8 => int8,
        I16 => int16,
        _ => float,
    }
}
