//! The numbers that `schemas/tflite.fbs` gives operators and their options.

use crate::targets::raise::operator::{FusedActivation, Opcode, Padding};

#[rustfmt::skip]
pub fn of_operator(opcode: Opcode) -> i32 {
    use Opcode::*;
    match opcode {
        Add => 0, Concatenation => 2, Conv2d => 3, DepthwiseConv2d => 4, Dequantize => 6, EmbeddingLookup => 7,
        Floor => 8, FullyConnected => 9, Logistic => 14, MaxPool2d => 17, Mul => 18, Reshape => 22,
        ResizeBilinear => 23, Softmax => 25, Tanh => 28, Pad => 34, Gather => 36, Transpose => 39, Mean => 40,
        Sub => 41, Div => 42, StridedSlice => 45, Exp => 47, Cast => 53, Maximum => 55, ArgMax => 56, Minimum => 57,
        Less => 58, Padv2 => 60, Greater => 61, GreaterEqual => 62, LessEqual => 63, Slice => 65, Sin => 66,
        TransposeConv => 67, Equal => 71, NotEqual => 72, Log => 73, Sum => 74, Sqrt => 75, Rsqrt => 76, Pow => 78,
        ArgMin => 79, ReduceProd => 81, ReduceMax => 82, LogicalOr => 84, LogicalAnd => 86, LogicalNot => 87,
        ReduceMin => 89, ReduceAny => 91, ResizeNearestNeighbor => 97, LeakyRelu => 98, Abs => 101, Ceil => 104,
        ReverseV2 => 105, Cos => 108, Elu => 111, Quantize => 114, Round => 116, HardSwish => 117, While => 119,
        SelectV2 => 123, BatchMatmul => 126, Cumsum => 128, BroadcastTo => 130, Conv3d => 132, ReduceAll => 140,
        Gelu => 150, DynamicUpdateSlice => 151, Atan2 => 156, Sign => 158,
    }
}

pub fn of_activation(activation: FusedActivation) -> i8 {
    match activation {
        FusedActivation::None => 0,
        FusedActivation::Relu => 1,
        FusedActivation::ReluMinusOneToOne => 2,
        FusedActivation::Relu6 => 3,
    }
}

pub fn of_padding(padding: Padding) -> i8 {
    match padding {
        Padding::Same => 0,
        Padding::Valid => 1,
    }
}
