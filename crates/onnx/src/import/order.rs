//! Puts nodes after those that they read, as not every tool does, and drops those that no output needs.

use std::collections::{HashMap, HashSet};

use quantize_base::error::{Result, bail};
use quantize_base::wording::printable;

use crate::proto::{GraphProto, NodeProto};

/// The inputs of `node`, and what its branches or its body take from around it.
pub fn names_read(node: &NodeProto) -> Vec<&str> {
    let mut names: Vec<_> = node.input.iter().map(String::as_str).collect();
    for graph in node.graphs() {
        let mut local: HashSet<_> = graph.node.iter().flat_map(|node| &node.output).map(String::as_str).collect();
        local.extend(graph.input.iter().map(|input| input.name.as_str()));
        local.extend(graph.initializer.iter().map(|tensor| tensor.name.as_str()));
        let read = graph.node.iter().flat_map(names_read).chain(graph.output.iter().map(|output| output.name.as_str()));
        names.extend(read.filter(|name| !local.contains(name)));
    }
    names.retain(|name| !name.is_empty());
    names
}

/// For each of the sorted `nodes`, whether it is a root or comes ahead of one.
pub fn leading_to(nodes: &[NodeProto], is_root: impl Fn(&NodeProto) -> bool) -> Vec<bool> {
    let (mut needed, mut leads) = (HashSet::new(), vec![false; nodes.len()]);
    for (position, node) in nodes.iter().enumerate().rev() {
        if is_root(node) || node.output.iter().any(|name| needed.contains(name.as_str())) {
            leads[position] = true;
            needed.extend(names_read(node));
        }
    }
    leads
}

pub fn sort(graph: &mut GraphProto) -> Result<()> {
    if let Some(sparse) = graph.sparse_initializer.first() {
        let name = sparse.values.as_ref().map_or("", |values| &values.name);
        bail!("the tensor `{}` is stored sparsely, which is not supported", printable(name));
    }
    graph.node.iter_mut().flat_map(NodeProto::graphs_mut).try_for_each(sort)?;
    let order = sorted_positions(&graph.node)?;
    let mut nodes: Vec<_> = order.into_iter().map(|position| std::mem::take(&mut graph.node[position])).collect();

    let outputs: HashSet<_> = graph.output.iter().map(|output| &output.name).collect();
    let mut needed = leading_to(&nodes, |node| node.output.iter().any(|name| outputs.contains(name))).into_iter();
    nodes.retain(|_| needed.next() == Some(true));
    graph.node = nodes;
    Ok(())
}

/// Nodes that are in order already stay so.
fn sorted_positions(nodes: &[NodeProto]) -> Result<Vec<usize>> {
    let mut producers = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            if producers.insert(name.as_str(), position).is_some() {
                bail!("two nodes give the tensor `{}`", printable(name));
            }
        }
    }
    let (mut is_entered, mut is_placed) = (vec![false; nodes.len()], vec![false; nodes.len()]);
    let mut pending: Vec<_> = (0..nodes.len()).rev().map(|position| (position, false)).collect();
    let mut order = Vec::with_capacity(nodes.len());
    while let Some((position, is_ready)) = pending.pop() {
        if is_ready {
            is_placed[position] = true;
            order.push(position);
        } else if !is_entered[position] {
            is_entered[position] = true;
            pending.push((position, true));
            let sources = names_read(&nodes[position]).into_iter().filter_map(|name| producers.get(name));
            pending.extend(sources.map(|&source| (source, false)));
        } else if !is_placed[position] {
            bail!("the node `{}` depends on its own output", printable(nodes[position].label()));
        }
    }
    Ok(order)
}
