//! Writes out the calls of a model's local functions.

use std::collections::HashMap;

use quantize_base::error::{Result, bail};
use quantize_base::wording::printable;

use super::{MOST_DEPTH, MOST_NODES};
use crate::proto::{AttributeProto, FunctionProto, GraphProto, Message, ModelProto, NodeProto};

/// Of all the copies of bodies, since a small file can call a large function many times.
const MOST_BYTES: usize = 1 << 31;

pub fn inline(graph: &mut GraphProto, model: &mut ModelProto) -> Result<()> {
    let functions = std::mem::take(&mut model.functions);
    for opset in functions.iter().flat_map(|function| &function.opset_import) {
        if model.opset_import.iter().all(|known| known.domain != opset.domain) {
            model.opset_import.push(opset.clone());
        }
    }
    let by_name = functions.iter().map(|function| ([&*function.domain, &function.name, &function.overload], function));
    let mut inliner = Inliner { functions: by_name.collect(), nodes: 0, bytes: 0 };
    graph.node = inliner.written_out(std::mem::take(&mut graph.node), 0)?;
    Ok(())
}

struct Inliner<'a> {
    functions: HashMap<[&'a str; 3], &'a FunctionProto>,
    nodes: usize,
    bytes: usize,
}

impl Inliner<'_> {
    fn written_out(&mut self, nodes: Vec<NodeProto>, depth: usize) -> Result<Vec<NodeProto>> {
        if depth > MOST_DEPTH {
            bail!("functions, branches and loops are nested more than {MOST_DEPTH} deep");
        }
        let mut written = Vec::with_capacity(nodes.len());
        for mut node in nodes {
            self.nodes += 1;
            if self.nodes > MOST_NODES || self.bytes > MOST_BYTES {
                bail!("with its functions written out, the model is past the limit of {MOST_NODES} nodes or of 2 GiB");
            }
            if let Some(&function) = self.functions.get(&[&*node.domain, &node.op_type, &node.overload]) {
                let body = Call::new(&node, function, self.nodes)?.body();
                self.bytes += body.iter().map(Message::encoded_len).sum::<usize>();
                written.extend(self.written_out(body, depth + 1)?);
                continue;
            }
            for graph in node.graphs_mut() {
                graph.node = self.written_out(std::mem::take(&mut graph.node), depth + 1)?;
            }
            written.push(node);
        }
        Ok(written)
    }
}

struct Call<'a> {
    node: &'a NodeProto,
    function: &'a FunctionProto,
    /// Sets this call's values apart from those of any other.
    number: usize,
    /// The caller's name for each parameter. That of one which is left out is empty.
    arguments: HashMap<&'a str, &'a str>,
}

impl<'a> Call<'a> {
    fn new(node: &'a NodeProto, function: &'a FunctionProto, number: usize) -> Result<Self> {
        if node.input.len() > function.input.len() || node.output.len() > function.output.len() {
            bail!("the function `{}` is called with more inputs or outputs than it has", printable(&function.name));
        }
        let given = node.input.iter().map(String::as_str).chain(std::iter::repeat(""));
        Ok(Self { node, function, number, arguments: function.input.iter().map(String::as_str).zip(given).collect() })
    }

    fn body(&self) -> Vec<NodeProto> {
        let mut body = self.function.node.clone();
        body.iter_mut().for_each(|node| self.adapt(node));
        for (inner, outer) in self.function.output.iter().zip(&self.node.output).filter(|pair| !pair.1.is_empty()) {
            let mut input = inner.clone();
            self.rename(&mut input);
            let (input, output) = (vec![input], vec![outer.clone()]);
            body.push(NodeProto { op_type: "Identity".into(), input, output, ..NodeProto::default() });
        }
        body
    }

    fn rename(&self, name: &mut String) {
        match self.arguments.get(name.as_str()) {
            Some(argument) => *name = (*argument).to_owned(),
            None if name.is_empty() => {}
            None => *name = format!("{name}__call_{}", self.number),
        }
    }

    fn adapt(&self, node: &mut NodeProto) {
        node.name = format!("{}/{}", self.node.label(), node.label());
        node.input.iter_mut().chain(&mut node.output).for_each(|name| self.rename(name));
        for graph in node.graphs_mut() {
            let ports = graph.input.iter_mut().chain(&mut graph.output).map(|port| &mut port.name);
            ports.chain(graph.initializer.iter_mut().map(|tensor| &mut tensor.name)).for_each(|name| self.rename(name));
            graph.value_info.clear();
            graph.node.iter_mut().for_each(|inner| self.adapt(inner));
        }
        node.attribute =
            std::mem::take(&mut node.attribute).into_iter().filter_map(|attribute| self.resolved(attribute)).collect();
    }

    /// `None` for a reference to an attribute that has no value, which leaves the operator its default.
    fn resolved(&self, attribute: AttributeProto) -> Option<AttributeProto> {
        if attribute.ref_attr_name.is_empty() {
            return Some(attribute);
        }
        let mut candidates = self.node.attribute.iter().chain(&self.function.attribute_proto);
        let given = candidates.find(|given| given.name == attribute.ref_attr_name)?;
        Some(AttributeProto { name: attribute.name, ..given.clone() })
    }
}
