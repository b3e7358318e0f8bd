//! Says which runtimes cannot take a file: an old LiteRT, LiteRT for Microcontrollers, and Arm's Vela.
//!
//! `tests/outside/test_tflite.py` holds these rules against the microcontrollers' own interpreter.

use std::collections::BTreeSet;

use super::products::I4;
use super::write::versions;
use super::{Options, has_codes, has_floats};
use crate::flag::REQUIRE_INTEGER;
use crate::ir::Scalar;
use crate::targets::raise::graph::{Graph, Node};
use crate::targets::raise::grid::I16;
use crate::targets::raise::operator::Opcode::*;
use crate::wording::list;

/// A line for each runtime that sets a limit.
pub fn describe(graphs: &[Graph], options: Options) -> Vec<String> {
    let mut nodes = Vec::new();
    for graph in graphs.iter().flat_map(Graph::with_subgraphs) {
        nodes.extend(graph.live_nodes().into_iter().map(|node| (graph, node)));
    }
    let found = |obstacle: fn(&Graph, &Node) -> Option<String>| -> BTreeSet<String> {
        nodes.iter().filter_map(|(graph, node)| obstacle(graph, node)).collect()
    };
    let has_run_time_scales = nodes.iter().any(|(graph, node)| has_floats(graph, node) && has_codes(graph, node));
    let remedy = if has_run_time_scales && !options.needs_static_scales() {
        format!("; try {REQUIRE_INTEGER}")
    } else {
        String::new()
    };

    let mut lines = vec![oldest_release(&nodes)];
    let missing = found(missing_on_microcontrollers);
    if !missing.is_empty() {
        lines.push(format!("Not for microcontrollers, which have no {}{remedy}", list(missing)));
    }
    let (refused, float) = (found(refused_by_vela), found(left_to_the_cpu_by_vela));
    if !refused.is_empty() {
        lines.push(format!("Not for Vela, which cannot compile {}; use 8-bit weights", list(refused)));
    } else if !float.is_empty() {
        lines.push(format!("Vela leaves at least these to the CPU: {}", list(float)));
    }
    lines
}

fn name_of(node: &Node) -> &'static str {
    node.operator.opcode.into()
}

fn oldest_release(nodes: &[(&Graph, &Node)]) -> String {
    /// From this release on, TensorFlow Lite is called LiteRT.
    const FIRST_OF_LITERT: u32 = 17;
    let needs = |&(graph, node): &(&Graph, &Node)| {
        let version = versions::of(graph, node);
        (versions::first_release(graph, node, version), name_of(node), version)
    };
    match nodes.iter().map(needs).max().filter(|&(release, ..)| release > versions::OLDEST_RELEASE) {
        Some((release, name, version)) if release >= FIRST_OF_LITERT => {
            format!("Needs a LiteRT as new as TensorFlow Lite 2.{release}, for version {version} of {name}")
        }
        Some((release, name, version)) => {
            format!("Needs LiteRT, or TensorFlow Lite 2.{release} or later, for version {version} of {name}")
        }
        None => format!("Needs LiteRT, or TensorFlow Lite 2.{} or later", versions::OLDEST_RELEASE),
    }
}

fn has_nibbles(graph: &Graph, node: &Node) -> bool {
    node.inputs.iter().any(|&input| graph.tensors[input].scalar == I4)
}

fn missing_on_microcontrollers(graph: &Graph, node: &Node) -> Option<String> {
    let (builtin, name, input) = (node.operator.opcode, name_of(node), &graph.tensors[node.inputs[0]]);
    let multiplies = matches!(builtin, Conv2d | DepthwiseConv2d | TransposeConv | FullyConnected);
    match builtin {
        Gelu | Pow | Atan2 | Sign | Conv3d | ReduceProd | ReduceAny => Some(name.to_owned()),
        _ if multiplies && has_floats(graph, node) && has_codes(graph, node) => {
            Some(format!("{name} with run-time scales"))
        }
        EmbeddingLookup => Some(format!("{name} with a scale for each row")),
        FullyConnected if has_nibbles(graph, node) => Some(format!("{name} with 4-bit weights")),
        Conv2d if input.scalar == I16 && has_nibbles(graph, node) => {
            Some(format!("{name} with 4-bit weights on 16 bits"))
        }
        Transpose if input.shape.len() > 5 => Some(format!("{name} of more than five axes")),
        Gather | ResizeBilinear if !matches!(input.scalar, Scalar::F32 | Scalar::I8) => {
            Some(format!("{name} of {}", input.scalar))
        }
        _ => None,
    }
}

fn refused_by_vela(graph: &Graph, node: &Node) -> Option<String> {
    has_nibbles(graph, node).then(|| format!("{} with 4-bit weights", name_of(node)))
}

/// An Ethos-U computes on integers only.
fn left_to_the_cpu_by_vela(graph: &Graph, node: &Node) -> Option<String> {
    (has_floats(graph, node) || matches!(node.operator.opcode, While | BroadcastTo | Cumsum))
        .then(|| name_of(node).to_owned())
}
