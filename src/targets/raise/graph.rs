//! The tensors and operators of one raised function, while it is built.

use std::collections::HashMap;

use super::grid::Grid;
use super::operator::{Opcode, Operator};
use crate::ir::{Scalar, Tensor, pick};
use crate::model::units::id;

id! {
    /// A tensor of one [`Graph`].
    TensorId
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Quantization {
    #[default]
    None,
    Tensor(Grid),
    /// Of a weight or a bias, which have no zero point.
    Channels {
        axis: usize,
        scales: Vec<f32>,
    },
    /// One `f16` scale for each `size` weights of a row.
    Blocks {
        size: usize,
        scales: TensorId,
    },
}

#[derive(Clone, Debug)]
pub struct TensorInfo {
    pub shape: Vec<usize>,
    pub scalar: Scalar,
    pub quantization: Quantization,
    /// `None` unless it is a constant.
    pub data: Option<Tensor>,
}

impl TensorInfo {
    pub fn plain(shape: &[usize], scalar: Scalar) -> Self {
        Self { shape: shape.to_vec(), scalar, quantization: Quantization::None, data: None }
    }

    pub fn on_grid(shape: &[usize], grid: Grid) -> Self {
        Self { quantization: Quantization::Tensor(grid), ..Self::plain(shape, grid.scalar) }
    }

    /// The same kind of elements in another shape.
    pub fn shaped(&self, shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), scalar: self.scalar, quantization: self.quantization.clone(), data: None }
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub operator: Operator,
    pub inputs: Vec<TensorId>,
    pub output: TensorId,
    /// Only a loop has any.
    pub more_outputs: Vec<TensorId>,
}

impl Node {
    pub fn new(operator: impl Into<Operator>, inputs: &[TensorId], output: TensorId) -> Self {
        Self { operator: operator.into(), inputs: inputs.to_vec(), output, more_outputs: Vec::new() }
    }

    pub fn outputs(&self) -> impl Iterator<Item = TensorId> {
        [self.output].into_iter().chain(self.more_outputs.iter().copied())
    }
}

/// The subgraphs of a `While`. Both take its state.
pub struct Loop {
    pub condition: Graph,
    pub body: Graph,
}

/// An argument or a result, under its name in the signature.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: String,
    pub tensor: TensorId,
}

#[derive(Default)]
pub struct Graph {
    pub name: String,
    pub tensors: Vec<TensorInfo>,
    pub nodes: Vec<Node>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub loops: Vec<Loop>,
    /// Grids that the model asks for, each with the one that a kernel has given in its place.
    pub stand_ins: Vec<(Grid, Grid)>,
    /// Positions in `nodes`, by their output, and by their first input.
    producers: HashMap<TensorId, usize>,
    readers: HashMap<TensorId, Vec<usize>>,
    /// The small plain constants. Equal ones are one tensor, so that equal operators on them are one too.
    small_constants: HashMap<(Scalar, Vec<usize>, Vec<u8>), TensorId>,
}

impl Graph {
    pub fn shape(&self, tensor: TensorId) -> Vec<usize> {
        self.tensors[tensor].shape.clone()
    }

    pub fn grid(&self, tensor: TensorId) -> Option<Grid> {
        if let Quantization::Tensor(grid) = self.tensors[tensor].quantization { Some(grid) } else { None }
    }

    pub fn data(&self, tensor: TensorId) -> Option<&Tensor> {
        self.tensors[tensor].data.as_ref()
    }

    pub fn producer(&self, tensor: TensorId) -> Option<&Node> {
        self.producers.get(&tensor).map(|&position| &self.nodes[position])
    }

    pub fn add(&mut self, tensor: TensorInfo) -> TensorId {
        let id = TensorId::next_in(&self.tensors);
        self.tensors.push(tensor);
        id
    }

    pub fn constant(&mut self, data: Tensor) -> TensorId {
        const SMALL_BYTES: usize = 64;
        if data.bytes() > SMALL_BYTES {
            return self.quantized_constant(data, Quantization::None);
        }
        let key = (data.scalar(), data.shape().to_vec(), data.data::<u8>().to_vec());
        if let Some(&known) = self.small_constants.get(&key) {
            return known;
        }
        let constant = self.quantized_constant(data, Quantization::None);
        self.small_constants.insert(key, constant);
        constant
    }

    pub fn quantized_constant(&mut self, data: Tensor, quantization: Quantization) -> TensorId {
        self.add(TensorInfo { shape: data.shape().to_vec(), scalar: data.scalar(), quantization, data: Some(data) })
    }

    /// A constant of rank 0.
    pub fn number(&mut self, scalar: Scalar, number: f64) -> TensorId {
        self.constant(Tensor::from_numbers(scalar, &[], [number]))
    }

    /// The constant in which an operator takes sizes or axes.
    pub fn integer_list(&mut self, numbers: &[usize]) -> TensorId {
        self.constant(Tensor::new(&[numbers.len()], numbers.iter().map(|&number| number as i32).collect()))
    }

    /// Appends an operator, unless the graph holds the same already.
    pub fn emit(&mut self, operator: impl Into<Operator>, inputs: &[TensorId], result: TensorInfo) -> TensorId {
        let operator = operator.into();
        for &position in self.readers.get(&inputs[0]).into_iter().flatten() {
            let (node, known) = (&self.nodes[position], &self.tensors[self.nodes[position].output]);
            let gives_same = (&known.shape, known.scalar) == (&result.shape, result.scalar)
                && known.quantization == result.quantization;
            if node.operator == operator && node.inputs == inputs && gives_same {
                return node.output;
            }
        }
        self.append(operator, inputs, result)
    }

    fn append(&mut self, operator: Operator, inputs: &[TensorId], result: TensorInfo) -> TensorId {
        let output = self.add(result);
        self.push(Node::new(operator, inputs, output));
        output
    }

    pub fn push(&mut self, node: Node) {
        self.producers.extend(node.outputs().map(|output| (output, self.nodes.len())));
        self.readers.entry(node.inputs[0]).or_default().push(self.nodes.len());
        self.nodes.push(node);
    }

    /// Keeps the tensors.
    pub fn clear_nodes(&mut self) {
        self.nodes.clear();
        self.producers.clear();
        self.readers.clear();
    }

    /// This graph, then the condition and the body of each loop.
    pub fn with_subgraphs(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.subgraphs())
    }

    pub fn subgraphs(&self) -> impl Iterator<Item = &Self> {
        self.loops.iter().flat_map(|Loop { condition, body }| [condition, body])
    }

    /// For an operator that only moves the elements of its first input, and so keeps their type and scale.
    pub fn moved(&mut self, operator: impl Into<Operator>, inputs: &[TensorId], shape: &[usize]) -> TensorId {
        self.emit(operator, inputs, self.tensors[inputs[0]].shaped(shape))
    }

    pub fn reshape(&mut self, mut tensor: TensorId, shape: &[usize]) -> TensorId {
        if let Some(earlier) = self.producer(tensor).filter(|node| node.operator.opcode == Opcode::Reshape) {
            tensor = earlier.inputs[0];
        }
        if self.tensors[tensor].shape == shape {
            return tensor;
        }
        if let Some(data) = self.data(tensor) {
            return self.constant(data.clone().reshaped(shape));
        }
        let sizes = self.integer_list(shape);
        self.moved(Opcode::Reshape, &[tensor, sizes], shape)
    }

    pub fn transpose(&mut self, tensor: TensorId, permutation: &[usize]) -> TensorId {
        if let Some(data) = self.data(tensor) {
            return self.constant(data.transposed(permutation));
        }
        let axes = self.integer_list(permutation);
        self.moved(Opcode::Transpose, &[tensor, axes], &pick(&self.shape(tensor), permutation))
    }

    /// A tensor of its own with the same elements.
    pub fn copy(&mut self, tensor: TensorId) -> TensorId {
        let shape = self.shape(tensor);
        let sizes = self.integer_list(&shape);
        self.append(Opcode::Reshape.into(), &[tensor, sizes], self.tensors[tensor].shaped(&shape))
    }

    /// The operators that the outputs need, in their order.
    pub fn live_nodes(&self) -> Vec<&Node> {
        let mut is_needed = vec![false; self.tensors.len()];
        for port in &self.outputs {
            is_needed[port.tensor] = true;
        }
        let mut live = Vec::new();
        for node in self.nodes.iter().rev() {
            if node.outputs().any(|output| is_needed[output]) {
                for &input in &node.inputs {
                    is_needed[input] = true;
                }
                live.push(node);
            }
        }
        live.reverse();
        live
    }
}
