//! Walks the nodes of a graph, and knows the value behind each name.

use std::collections::HashMap;

use quantize_base::error::{Result, bail, error};
use quantize_base::limits::check_cancelled;
use quantize_base::wording::printable;
use quantize_emitter::{Emitter, Facts};
use quantize_engine::Plan;
use quantize_ir::{Block, Builder, Function, Module, Operation, Tensor, Value, Values};

use super::storage::Storage;
use super::upgrade::tensor_of;
use super::{MOST_NODES, check_type};
use crate::operators::{self, Node, Rule, sizes};
use crate::proto::{GraphProto, NodeProto, TensorProto};

/// Constants up to this size are computed now. Larger ones are weights, which later stages fold within the budget.
const LARGEST_FOLDED: usize = 4096;

pub struct Scope<'a> {
    pub(super) storage: Storage<'a>,
    /// Of each graph that has been entered, the innermost last.
    names: Vec<HashMap<String, Value>>,
    /// The tensors of each value that stands for a sequence.
    pub sequences: HashMap<Value, Vec<Value>>,
    nodes: usize,
}

impl<'a> Scope<'a> {
    pub(super) fn new(storage: Storage<'a>) -> Self {
        Self { storage, names: vec![HashMap::new()], sequences: HashMap::new(), nodes: 0 }
    }

    pub(super) fn define(&mut self, name: &str, value: Value) {
        if let Some(names) = self.names.last_mut() {
            names.insert(name.to_owned(), value);
        }
    }

    pub(super) fn value(&self, name: &str) -> Result<Value> {
        let found = self.names.iter().rev().find_map(|names| names.get(name).copied());
        found.ok_or_else(|| error!("nothing in the graph gives the tensor `{}`", printable(name)))
    }

    pub(super) fn initializer(&mut self, e: &mut Emitter, tensor: &TensorProto) -> Result<()> {
        let data = self.storage.read(tensor)?;
        check_type(&data.ty())?;
        e.stand_in_for(&Operation::default());
        self.define(&tensor.name, e.known_constant(data));
        Ok(())
    }

    /// Emits the branch or the body `attribute` of `owner`, and returns its outputs.
    pub fn graph(&mut self, e: &mut Emitter, owner: &Node, attribute: &str, inputs: &[Value]) -> Result<Vec<Value>> {
        let graph = owner.proto.attribute(attribute).and_then(|attribute| attribute.g.as_ref());
        let Some(graph) = graph.filter(|graph| graph.input.len() == inputs.len()) else {
            return Err(owner.error(format!("needs a `{attribute}` that takes {} inputs", inputs.len())));
        };
        self.names.push(graph.input.iter().map(|input| input.name.clone()).zip(inputs.iter().copied()).collect());
        let outputs = self.contents(e, graph);
        self.names.pop();
        e.stand_in_for(&owner.op);
        outputs
    }

    fn contents(&mut self, e: &mut Emitter, graph: &GraphProto) -> Result<Vec<Value>> {
        graph.initializer.iter().try_for_each(|tensor| self.initializer(e, tensor))?;
        graph.node.iter().try_for_each(|node| self.node(e, node))?;
        graph.output.iter().map(|output| self.value(&output.name)).collect()
    }

    pub(super) fn node(&mut self, e: &mut Emitter, proto: &NodeProto) -> Result<()> {
        check_cancelled()?;
        self.nodes += 1;
        if self.nodes > MOST_NODES {
            bail!("the model is past the limit of {MOST_NODES} nodes");
        }
        let mut node = Node::new(proto);
        for name in &proto.input {
            let input = (!name.is_empty()).then(|| self.value(name)).transpose();
            node.inputs.push(input.map_err(|error| node.op.locate(error))?);
        }
        e.stand_in_for(&node.op);
        let results = self.apply(e, &node)?;
        for (position, name) in proto.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let &result =
                results.get(position).ok_or_else(|| node.unsupported(format!("gives an output {position}")))?;
            check_type(&e.values[result]).map_err(|error| node.op.locate(error))?;
            self.define(name, sizes::simplified(e, result));
        }
        Ok(())
    }

    fn apply(&mut self, e: &mut Emitter, node: &Node) -> Result<Vec<Value>> {
        let rule = operators::rule(node.proto).ok_or_else(|| node.error("is not supported"))?;
        if let Rule::Scoped(apply) = rule {
            return apply(self, e, node);
        }
        if node.inputs.iter().flatten().any(|input| self.sequences.contains_key(input)) {
            return Err(node.unsupported("takes a sequence"));
        }
        if let Some(tensors) = folded(e, node, rule) {
            return Ok(tensors.into_iter().map(|tensor| e.known_constant(tensor)).collect());
        }
        sizes::arithmetic(e, node).map_or_else(|| rule.apply(e, node), |result| Ok(vec![result]))
    }

    /// The data of a `Constant` node.
    pub fn constant(&mut self, node: &Node) -> Result<Tensor> {
        let [attribute] = &node.proto.attribute[..] else { return Err(node.error("needs one attribute")) };
        let data = attribute.t.as_ref().map_or_else(|| tensor_of(attribute, false), |tensor| self.storage.read(tensor));
        data.map_err(|error| node.op.locate(error))
    }
}

/// Runs a node whose inputs and outputs are small constants. One that fails here is emitted like any other, and so
/// meets the same error again with its place.
fn folded(e: &Emitter, node: &Node, rule: Rule) -> Option<Vec<Tensor>> {
    let small = |input: &Value| e.facts.constants.get(input).filter(|data| data.len() <= LARGEST_FOLDED);
    node.inputs.iter().flatten().try_for_each(|input| small(input).map(drop))?;

    let (mut values, mut facts) = (Values::default(), Facts::tracking_sizes());
    let mut scratch = Emitter { builder: Builder::new(&mut values), facts: &mut facts };
    let inputs =
        node.inputs.iter().map(|input| Some(scratch.known_constant(small(input.as_ref()?)?.clone()))).collect();
    let results = rule.apply(&mut scratch, &Node { inputs, ..Node::new(node.proto) }).ok()?;
    let is_small = |&value: &Value| scratch.values[value].element_count().is_some_and(|count| count <= LARGEST_FOLDED);
    if !results.iter().all(is_small) || scratch.emitted_mut().iter().any(operators::rounds) {
        return None;
    }
    scratch.emit(Operation::new("func.return", &results, &[]));
    let body = Block::new(Vec::new(), scratch.builder.finish());
    Plan::new(&Module::default(), &Function::new("folded", body, values), &[]).and_then(|plan| plan.run(&[])).ok()
}
