//! Splits a graph into what is imported and its tail: the nodes after the last layer that cannot be.

use std::collections::{BTreeMap, HashSet};

use quantize_base::error::{Result, bail, error};
use quantize_base::limits::check_cancelled;
use quantize_base::wording::{count, printable};
use quantize_emitter::Emitter;
use quantize_ir::Value;

use super::order::{leading_to, names_read};
use super::storage::each_tensor;
use super::{Scope, upgrade};
use crate::operators;
use crate::proto::{GraphProto, NodeProto, TensorProto};

/// `node`, and all that its branches or its body hold.
fn with_nested(node: &NodeProto) -> Vec<&NodeProto> {
    let nested = node.graphs().flat_map(|graph| &graph.node).flat_map(with_nested);
    [node].into_iter().chain(nested).collect()
}

/// For each node, whether it must be imported: it is a layer, or comes ahead of one, or the graph has no layers.
fn essential_nodes(graph: &GraphProto) -> Vec<bool> {
    let essential = leading_to(&graph.node, |node| with_nested(node).into_iter().any(operators::is_layer));
    if essential.contains(&true) { essential } else { vec![true; essential.len()] }
}

pub fn refuse_unknown_operators(graph: &GraphProto) -> Result<()> {
    let essential = graph.node.iter().zip(essential_nodes(graph)).filter(|pair| pair.1);
    let mut unknown: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for node in essential.flat_map(|pair| with_nested(pair.0)).filter(|node| operators::rule(node).is_none()) {
        unknown.entry(printable(&node.operator())).or_default().push(node.label());
    }
    if unknown.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = unknown.keys().map(String::as_str).collect();
    let mut error = error!("the model has operators that are not supported: {}", names.join(", "));
    for (operator, nodes) in &unknown {
        error = error.note(format!("{operator}: {}, such as `{}`", count(nodes.len(), "node"), printable(nodes[0])));
    }
    Err(error.help("export the model without them; they can be kept only where no layer follows them"))
}

/// Returns the function's results with their names, and a graph that holds the tail's nodes and initializers.
pub fn import_up_to_tail(
    scope: &mut Scope,
    e: &mut Emitter,
    graph: &GraphProto,
) -> Result<(Vec<(String, Value)>, GraphProto)> {
    let (mut tail, mut left_out) = (GraphProto::default(), HashSet::new());
    let essential = essential_nodes(graph);
    let read_early: HashSet<_> =
        graph.node.iter().zip(&essential).filter(|pair| *pair.1).flat_map(|pair| names_read(pair.0)).collect();
    for tensor in &graph.initializer {
        if tensor.data_type().scalar().is_none() && !read_early.contains(tensor.name.as_str()) {
            left_out.insert(tensor.name.as_str());
            tail.initializer.push(tensor.clone());
        } else {
            scope.initializer(e, tensor)?;
        }
    }
    for (node, is_essential) in graph.node.iter().zip(essential) {
        if is_essential {
            scope.node(e, node)?;
        } else if names_read(node).iter().any(|name| left_out.contains(name)) || scope.node(e, node).is_err() {
            check_cancelled()?;
            left_out.extend(node.output.iter().map(String::as_str));
            tail.node.push(node.clone());
        }
    }

    let mut results = Vec::new();
    for output in graph.output.iter().filter(|output| !left_out.contains(output.name.as_str())) {
        results.push((output.name.clone(), scope.value(&output.name)?));
    }
    left_out.extend(graph.input.iter().chain(&graph.output).map(|port| port.name.as_str()));
    for name in tail.node.iter().flat_map(names_read).filter(|name| left_out.insert(name)) {
        let value = scope.value(name)?;
        match e.facts.constants.get(&value) {
            Some(data) => tail.initializer.push(TensorProto::new(name, &data.to_tensor())?),
            None => results.push((name.to_owned(), value)),
        }
    }
    if let Some((name, _)) = results.iter().find(|(_, value)| scope.sequences.contains_key(value)) {
        bail!("the model gives the sequence `{}`, but only tensors are supported", printable(name));
    }
    if results.is_empty() {
        bail!("the model has no outputs");
    }

    upgrade::spell_out_flattening(&mut tail);
    let mut embedded = Ok(());
    each_tensor(&mut tail, &mut |tensor| embedded = embedded.clone().and_then(|()| scope.storage.embed(tensor)));
    embedded.map(|()| (results, tail))
}
