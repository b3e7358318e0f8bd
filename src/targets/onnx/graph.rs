//! The tensors and nodes of an ONNX graph, while it is built.

use std::collections::{HashMap, HashSet};

use quantize_onnx::proto::{
    AttributeProto, DataType, GraphProto, MICROSOFT, Message, NodeProto, TensorProto, ValueInfoProto,
};

use crate::error::Result;
use crate::ir::{Dim, Scalar, Tensor};
use crate::model::units::id;

id! {
    /// A tensor of one [`Graph`].
    TensorId
}

struct TensorInfo {
    /// Empty unless the user knows it by one.
    name: String,
    scalar: Scalar,
    /// `None` unless it is a constant.
    data: Option<Tensor>,
}

struct Node {
    /// Without its inputs, outputs and subgraphs.
    proto: NodeProto,
    inputs: Vec<TensorId>,
    outputs: Vec<TensorId>,
    subgraphs: Vec<(&'static str, Scope)>,
}

/// The main graph, a branch, or the body of a loop.
#[derive(Default)]
pub struct Scope {
    pub inputs: Vec<(TensorId, Vec<Dim>)>,
    pub outputs: Vec<(TensorId, Vec<Dim>)>,
    nodes: Vec<Node>,
    /// The results of the nodes in reach, by what they compute.
    known: HashMap<(Vec<u8>, Vec<TensorId>), Vec<TensorId>>,
}

#[derive(Default)]
pub struct Graph {
    pub scope: Scope,
    tensors: Vec<TensorInfo>,
    /// Equal constants are one tensor, so that a shared weight is stored once.
    constants: HashMap<(Scalar, Vec<usize>, u128), TensorId>,
    node_names: HashSet<String>,
}

pub fn int(name: &str, value: impl TryInto<i64>) -> AttributeProto {
    AttributeProto::int(name, value.try_into().unwrap_or(i64::MAX))
}

pub fn ints(name: &str, values: impl IntoIterator<Item = usize>) -> AttributeProto {
    AttributeProto::ints(name, values.into_iter().map(|value| value as i64))
}

pub fn text(name: &str, value: &str) -> AttributeProto {
    AttributeProto::string(name, value)
}

/// `kind` may have ONNX Runtime's domain in front.
pub fn node(kind: &str, attributes: impl Into<Vec<AttributeProto>>) -> NodeProto {
    let (domain, op_type) = kind.strip_prefix("microsoft.").map_or(("", kind), |name| (MICROSOFT, name));
    NodeProto { op_type: op_type.into(), domain: domain.into(), attribute: attributes.into(), ..NodeProto::default() }
}

impl Graph {
    /// A tensor that no node gives.
    pub fn declare(&mut self, scalar: Scalar) -> TensorId {
        let id = TensorId::next_in(&self.tensors);
        self.tensors.push(TensorInfo { name: String::new(), scalar, data: None });
        id
    }

    pub fn scalar(&self, tensor: TensorId) -> Scalar {
        self.tensors[tensor].scalar
    }

    pub fn data(&self, tensor: TensorId) -> Option<&Tensor> {
        self.tensors[tensor].data.as_ref()
    }

    pub fn constant(&mut self, data: Tensor) -> TensorId {
        let key = (data.scalar(), data.shape().to_vec(), xxhash_rust::xxh3::xxh3_128(data.data()));
        if let Some(&known) = self.constants.get(&key) {
            return known;
        }
        let id = self.declare(data.scalar());
        self.tensors[id].data = Some(data);
        self.constants.insert(key, id);
        id
    }

    /// A constant of rank 0.
    pub fn number(&mut self, scalar: Scalar, number: f64) -> TensorId {
        self.constant(Tensor::from_numbers(scalar, &[], [number]))
    }

    pub fn floats(&mut self, shape: &[usize], numbers: impl IntoIterator<Item = f64>) -> TensorId {
        self.constant(Tensor::from_numbers(Scalar::F32, shape, numbers))
    }

    /// The constant in which an operator takes sizes or positions.
    pub fn integers(&mut self, numbers: &[i64]) -> TensorId {
        self.constant(Tensor::new(&[numbers.len()], numbers.to_vec()))
    }

    pub fn axes(&mut self, axes: &[usize]) -> TensorId {
        self.integers(&axes.iter().map(|&axis| axis as i64).collect::<Vec<_>>())
    }

    /// Appends an operator whose result has the type of its first input.
    pub fn op(&mut self, kind: &str, inputs: &[TensorId]) -> TensorId {
        self.op_with(kind, inputs, [])
    }

    pub fn op_with(&mut self, kind: &str, inputs: &[TensorId], attributes: impl Into<Vec<AttributeProto>>) -> TensorId {
        self.typed(node(kind, attributes), inputs, self.scalar(inputs[0]))
    }

    /// `kind` on `tensor` and one number.
    pub fn op_by(&mut self, kind: &str, tensor: TensorId, number: f64) -> TensorId {
        let number = self.number(self.scalar(tensor), number);
        self.op(kind, &[tensor, number])
    }

    pub fn typed(&mut self, proto: NodeProto, inputs: &[TensorId], scalar: Scalar) -> TensorId {
        self.emit(proto, inputs, &[scalar])[0]
    }

    /// Appends a node with results of `scalars`, unless the graph holds the same already.
    pub fn emit(&mut self, proto: NodeProto, inputs: &[TensorId], scalars: &[Scalar]) -> Vec<TensorId> {
        let key = (proto.encode_to_vec(), inputs.to_vec());
        if let Some(known) = self.scope.known.get(&key) {
            return known.clone();
        }
        let outputs = self.append(proto, inputs, scalars, Vec::new());
        self.scope.known.insert(key, outputs.clone());
        outputs
    }

    pub fn append(
        &mut self,
        proto: NodeProto,
        inputs: &[TensorId],
        scalars: &[Scalar],
        subgraphs: Vec<(&'static str, Scope)>,
    ) -> Vec<TensorId> {
        let outputs: Vec<_> = scalars.iter().map(|&scalar| self.declare(scalar)).collect();
        self.scope.nodes.push(Node { proto, inputs: inputs.to_vec(), outputs: outputs.clone(), subgraphs });
        outputs
    }

    /// Unless it has a name, or another node has this one.
    pub fn name_last(&mut self, name: &str) {
        if let Some(last) = self.scope.nodes.last_mut().filter(|node| node.proto.name.is_empty())
            && self.node_names.insert(name.to_owned())
        {
            last.proto.name = name.into();
        }
    }

    /// Stands for an optional input that is left out.
    pub fn absent(&mut self) -> TensorId {
        self.constant(Tensor::zeros(Scalar::Bool, &[0, 0, 0]))
    }

    /// A copy that no pass of ONNX Runtime removes, and so keeps it from fusing across.
    pub fn barrier(&mut self, tensor: TensorId) -> TensorId {
        self.op("Sum", &[tensor])
    }

    pub fn cast(&mut self, tensor: TensorId, scalar: Scalar) -> TensorId {
        if self.scalar(tensor) == scalar {
            return tensor;
        }
        let to = DataType::of(scalar).unwrap_or_default();
        self.typed(node("Cast", [int("to", i32::from(to))]), &[tensor], scalar)
    }

    /// Starts a subgraph, which may read all that is in reach here. [`Self::leave`] takes what this returns.
    pub fn enter(&mut self) -> Scope {
        let inner = Scope { known: self.scope.known.clone(), ..Scope::default() };
        std::mem::replace(&mut self.scope, inner)
    }

    pub fn leave(&mut self, outer: Scope) -> Scope {
        std::mem::replace(&mut self.scope, outer)
    }

    pub fn add_input(&mut self, name: &str, scalar: Scalar, dims: &[Dim]) -> TensorId {
        let tensor = self.declare(scalar);
        self.tensors[tensor].name = name.into();
        self.scope.inputs.push((tensor, dims.to_vec()));
        tensor
    }

    /// An output is the result of a node of its own graph, and has one name.
    pub fn add_output(&mut self, name: &str, mut tensor: TensorId, dims: &[Dim]) {
        let is_free = self.scope.nodes.iter().any(|node| node.outputs.contains(&tensor))
            && self.scope.outputs.iter().all(|&(known, _)| known != tensor);
        let is_that_input = !name.is_empty() && self.tensors[tensor].name == name;
        if !is_free && !is_that_input {
            tensor = self.append(node("Identity", []), &[tensor], &[self.scalar(tensor)], Vec::new())[0];
        }
        self.tensors[tensor].name = name.into();
        self.scope.outputs.push((tensor, dims.to_vec()));
    }

    /// With only the nodes and constants that the outputs need. No tensor gets a name that is `taken`.
    pub fn finish(mut self, taken: &[&str]) -> Result<GraphProto> {
        let absent = self.absent();
        let given = || self.tensors.iter().map(|tensor| tensor.name.as_str()).chain(taken.iter().copied());
        let mut prefix = String::from("t");
        while given().any(|name| name.strip_prefix(&prefix).is_some_and(|rest| rest.parse::<usize>().is_ok())) {
            prefix.push('_');
        }
        let mut finisher = Finisher { tensors: &self.tensors, prefix, absent, needed: HashSet::new() };
        let mut graph = finisher.graph("main", self.scope);
        let mut constants: Vec<_> = finisher.needed.iter().copied().filter(|&tensor| tensor != absent).collect();
        constants.sort_unstable();
        for tensor in constants {
            if let Some(data) = &self.tensors[tensor].data {
                graph.initializer.push(TensorProto::new(&finisher.name(tensor), data)?);
            }
        }
        Ok(graph)
    }
}

struct Finisher<'a> {
    tensors: &'a Vec<TensorInfo>,
    prefix: String,
    absent: TensorId,
    needed: HashSet<TensorId>,
}

impl Finisher<'_> {
    fn name(&self, tensor: TensorId) -> String {
        match &self.tensors[tensor].name {
            name if name.is_empty() && tensor != self.absent => format!("{}{}", self.prefix, tensor.0),
            name => name.clone(),
        }
    }

    fn graph(&mut self, name: &str, scope: Scope) -> GraphProto {
        self.needed.extend(scope.outputs.iter().map(|&(tensor, _)| tensor));
        let mut nodes = Vec::new();
        for Node { mut proto, inputs, outputs, subgraphs } in scope.nodes.into_iter().rev() {
            if !outputs.iter().any(|output| self.needed.contains(output)) {
                continue;
            }
            self.needed.extend(&inputs);
            for (attribute, inner) in subgraphs {
                proto.attribute.push(AttributeProto::graph(attribute, self.graph(attribute, inner)));
            }
            [proto.input, proto.output] =
                [inputs, outputs].map(|tensors| tensors.into_iter().map(|tensor| self.name(tensor)).collect());
            nodes.push(proto);
        }
        nodes.reverse();
        let describe = |(tensor, dims): &(TensorId, Vec<Dim>)| {
            let element = DataType::of(self.tensors[*tensor].scalar).unwrap_or_default();
            ValueInfoProto::tensor(&self.name(*tensor), element, dims)
        };
        let [input, output] = [scope.inputs, scope.outputs].map(|ports| ports.iter().map(describe).collect());
        GraphProto { name: name.into(), node: nodes, input, output, ..GraphProto::default() }
    }
}
