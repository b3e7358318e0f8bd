//! The table of options of each operator that has one.

use super::table::Field::{self, Absent, Byte, Flag, Float};
use super::{codes, tensor_type};
use crate::targets::raise::graph::{Graph, Node};
use crate::targets::raise::operator::{Opcode, Options, Window};

/// The table's place in the union `BuiltinOptions`, and its fields.
pub fn of(graph: &Graph, node: &Node, first_of_loops: usize) -> Option<(i8, Vec<Field>)> {
    use Opcode::*;
    let activation = Byte(codes::of_activation(node.operator.activation));
    let has_float_input = graph.tensors[node.inputs[0]].scalar.is_float();
    Some(match (node.operator.opcode, &node.operator.options) {
        (Conv2d, Options::Window(window)) => {
            (1, [moves(window), vec![activation], width_first(&window.dilations)].concat())
        }
        (DepthwiseConv2d, Options::Depthwise { window, multiplier }) => {
            (2, [moves(window), vec![Field::size(*multiplier), activation], width_first(&window.dilations)].concat())
        }
        (MaxPool2d, Options::Window(window)) => (5, [moves(window), width_first(&window.sizes)].concat()),
        (TransposeConv, Options::Window(window)) => (49, [moves(window), vec![activation]].concat()),
        (Conv3d, Options::Window(window)) => {
            (106, [moves(window), vec![activation], width_first(&window.dilations)].concat())
        }
        // It keeps the input's leading axes, and gives run-time scales a zero point, as XNNPACK does unasked.
        (FullyConnected, _) => (8, vec![activation, Absent, Flag(true), Flag(has_float_input)]),
        (Softmax, _) => (9, vec![Float(1.0)]),
        (Concatenation, Options::Axis(axis)) => (10, vec![Field::size(*axis)]),
        // The scales of 16-bit operands need not be powers of two.
        (Add, _) => (11, vec![activation, Flag(false)]),
        (Sub, _) => (28, vec![activation, Flag(false)]),
        (Mul, _) => (21, vec![activation]),
        (Div, _) => (29, Vec::new()),
        (ResizeBilinear, &Options::Bilinear { aligns_corners }) => {
            (15, vec![Absent, Absent, Flag(aligns_corners), Flag(!aligns_corners)])
        }
        (ResizeNearestNeighbor, _) => (74, vec![Flag(false), Flag(true)]),
        (Gather, _) => (23, Vec::new()),
        // Each keeps the reduced axes.
        (Mean | Sum | ReduceMax | ReduceMin | ReduceProd | ReduceAny | ReduceAll, _) => (27, vec![Flag(true)]),
        (StridedSlice, _) => (32, Vec::new()),
        (ArgMax, _) => (40, vec![Byte(tensor_type(graph.tensors[node.output].scalar)?)]),
        (ArgMin, _) => (57, vec![Byte(tensor_type(graph.tensors[node.output].scalar)?)]),
        (LeakyRelu, Options::Slope(slope)) => (75, vec![Float(*slope)]),
        (BatchMatmul, Options::BatchMatmul { is_right_transposed }) => {
            (101, vec![Flag(false), Flag(*is_right_transposed)])
        }
        (While, Options::Loop(number)) => {
            (93, [0, 1].map(|part| Field::size(first_of_loops + 2 * number + part)).into())
        }
        (Cumsum, _) => (102, Vec::new()),
        (Gelu, Options::Gelu { is_approximate }) => (116, vec![Flag(*is_approximate)]),
        _ => return None,
    })
}

/// The padding and the strides, with which the table of every windowed operator starts.
fn moves(window: &Window) -> Vec<Field> {
    [vec![Byte(codes::of_padding(window.padding))], width_first(&window.strides)].concat()
}

/// The schema has the width ahead of the height.
fn width_first(sizes: &[usize]) -> Vec<Field> {
    let mut fields: Vec<_> = sizes.iter().map(|&size| Field::size(size)).collect();
    fields.swap(sizes.len() - 2, sizes.len() - 1);
    fields
}
