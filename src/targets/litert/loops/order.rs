//! Orders a graph's operators so that those of one step follow each other.

use std::collections::HashMap;

use super::FEWEST_TRIPS;
use crate::targets::raise::graph::{Graph, Node, TensorId};
use crate::targets::raise::operator::Opcode;

/// Exporters slice all steps from a sequence at once, and shape all results for their concatenation at once. Here
/// each slice is made anew for the operator that reads it, and each result is shaped as soon as it is made.
pub fn by_steps(graph: &mut Graph) -> Vec<Node> {
    let live: Vec<Node> = graph.live_nodes().into_iter().cloned().collect();
    let mut slices: HashMap<_, usize> = HashMap::new();
    let kind_of = |node: &Node| (node.inputs[0], graph.shape(node.output));
    let is_slice = |node: &Node| node.operator.opcode == Opcode::Slice && graph.data(node.inputs[1]).is_some();
    for node in live.iter().filter(|node| is_slice(node)) {
        *slices.entry(kind_of(node)).or_default() += 1;
    }

    let (mut order, mut placed) = (Order::default(), Vec::new());
    let mut is_made = vec![false; graph.tensors.len()];
    for node in &live {
        let (input, is_returned) = (node.inputs[0], graph.outputs.iter().any(|port| port.tensor == node.output));
        let recasts = matches!(node.operator.opcode, Opcode::Reshape | Opcode::Quantize | Opcode::Dequantize);
        let takes_step = is_slice(node) && slices[&kind_of(node)] >= FEWEST_TRIPS;
        if !is_returned && (takes_step || (recasts && order.on_demand.contains_key(&input))) {
            order.on_demand.insert(node.output, node.clone());
            continue;
        }
        if recasts && is_made[input] {
            order.followers.entry(input).or_default().push(node.clone());
        } else {
            placed.push(node.clone());
        }
        is_made[node.output] = true;
    }
    for node in placed {
        order.place(graph, node);
    }
    order.nodes
}

#[derive(Default)]
struct Order {
    /// By their outputs.
    on_demand: HashMap<TensorId, Node>,
    /// By their inputs.
    followers: HashMap<TensorId, Vec<Node>>,
    nodes: Vec<Node>,
}

impl Order {
    fn place(&mut self, graph: &mut Graph, mut node: Node) {
        for input in &mut node.inputs {
            if let Some(source) = self.on_demand.get(input) {
                *input = graph.add(graph.tensors[*input].clone());
                self.place(graph, Node { output: *input, ..source.clone() });
            }
        }
        let followers = self.followers.remove(&node.output).unwrap_or_default();
        self.nodes.push(node);
        for follower in followers {
            self.place(graph, follower);
        }
    }
}
