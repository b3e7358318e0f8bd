//! Which TensorFlow node, and which lifted function, a unit comes from.

use std::collections::HashMap;

use prost::Message;

use super::messages::QuantizationUnit;
use crate::ir::{Attribute, Location, LocationKind, Module, Operation};

/// On a unit's operation: its node's type, name and function, and the lifted function if there is one.
const NODE: &str = "quantize.tf_node";

/// The function that a call runs, whichever way TensorFlow spells the call.
pub fn callee_of(op: &Operation) -> Option<&str> {
    let attribute = match &*op.name {
        "tf.PartitionedCall" | "tf.StatefulPartitionedCall" | "tf.TPUPartitionedCall" | "tf.LegacyCall" => "f",
        "tf_device.cluster_func" | "tf_device.launch_func" => "func",
        "tf.XlaCallModule" => "_entry_function",
        "func.call" => "callee",
        _ => return None,
    };
    op.attribute(attribute)?.as_str()
}

/// Whether TensorFlow's quantizer has made this function out of one unit.
pub fn is_lifted(function_name: &str) -> bool {
    function_name.starts_with("composite_") && function_name.contains("_fn")
}

/// For an operation that becomes a unit, the positions of the unit's operands among its own.
pub fn unit_operands(op: &Operation) -> Option<&'static [usize]> {
    let positions: &[usize] = match op.name.split_once('.')? {
        ("tf", "Conv2D" | "Conv3D" | "DepthwiseConv2dNative" | "MatMul" | "Einsum") => &[0, 1],
        ("tf", "BatchMatMul" | "BatchMatMulV2" | "BatchMatMulV3") => &[0, 1],
        ("tf", "Conv2DBackpropInput" | "Conv3DBackpropInputV2") => &[2, 1],
        ("tf", "Gather" | "GatherV2" | "ResourceGather") => &[0],
        ("stablehlo" | "mhlo", "dot" | "dot_general" | "convolution") => &[0, 1],
        ("stablehlo" | "mhlo", "gather") => &[0],
        _ => return None,
    };
    (positions[0].max(positions.len() - 1) < op.operands.len() && op.results.len() == 1).then_some(positions)
}

/// Notes each unit's node on its operation, since inlining and translation would blur it.
pub fn tag_nodes(module: &mut Module) {
    let mut calls = HashMap::new();
    for function in &module.functions {
        for op in function.operations() {
            if let Some(callee) = callee_of(op).filter(|callee| is_lifted(callee)) {
                calls.insert(callee.to_owned(), Call { location: op.location.clone(), caller: function.name.clone() });
            }
        }
    }
    for function in &mut module.functions {
        let (name, call) = (function.name.clone(), calls.get(&function.name));
        function.body_mut().walk_mut(&mut |op| {
            if unit_operands(op).is_some() && op.attribute(NODE).is_none() {
                tag_node(op, &name, call);
            }
        });
    }
}

/// Where a lifted function is called.
struct Call {
    location: Location,
    caller: String,
}

/// `call` is that of `function`, if it is lifted. The call then names the node, unless it has no name.
fn tag_node(op: &mut Operation, function: &str, call: Option<&Call>) {
    let node = match call {
        None => located(op, &op.location, function),
        Some(Call { location, caller }) => match located(op, location, caller) {
            node if node.node_name.is_empty() => located(op, &op.location, caller),
            node => node,
        },
    };
    let mut fields = vec![node.op_type.as_str(), &node.node_name, &node.func_name];
    if call.is_some() {
        fields.push(function);
    }
    op.set(NODE, Attribute::Array(fields.into_iter().map(Attribute::string).collect()));
}

fn tagged(op: &Operation, field: usize) -> Option<&str> {
    if let Attribute::Array(fields) = op.attribute(NODE)? { fields.get(field)?.as_str() } else { None }
}

/// The node of a unit's operation in the function `enclosing`.
pub fn node_of(op: &Operation, enclosing: &str) -> QuantizationUnit {
    match [0, 1, 2].map(|field| tagged(op, field).map(str::to_owned)) {
        [Some(op_type), Some(node_name), Some(func_name)] => QuantizationUnit { op_type, node_name, func_name },
        _ => located(op, &op.location, enclosing),
    }
}

/// Whether `op` is a unit of a module that TensorFlow wrote.
pub fn is_tagged(op: &Operation) -> bool {
    op.attribute(NODE).is_some()
}

/// The lifted function that a unit's operation was in.
pub fn lifted_name(op: &Operation) -> Option<&str> {
    tagged(op, 3)
}

/// Reads `QuantizationUnit(...)`, `fused["Conv2D:", "node@function"]`, or a plain name.
fn located(op: &Operation, location: &Location, enclosing: &str) -> QuantizationUnit {
    const MOST_NAMES: usize = 64;
    let (mut pending, mut names) = (vec![location], Vec::new());
    for _ in 0..MOST_NAMES {
        match pending.pop().and_then(Location::kind) {
            Some(LocationKind::Name { name, .. }) => names.push(name),
            Some(LocationKind::CallSite { callee, caller }) => pending.extend([caller, callee]),
            Some(LocationKind::Fused { parts, .. }) => pending.extend(parts.iter().rev()),
            Some(LocationKind::File { .. }) | None => {}
        }
    }
    let encoded = names
        .iter()
        .find_map(|name| QuantizationUnit::decode(name.strip_prefix(b"QuantizationUnit(")?.strip_suffix(b")")?).ok());
    let mut names = names.iter().filter_map(|name| str::from_utf8(name).ok());
    let written_type = names.clone().find_map(|name| name.strip_suffix(':'));
    let node = names.find(|name| !name.ends_with(':')).unwrap_or_default();
    let (node_name, func_name) = node.split_once('@').unwrap_or((node, enclosing));
    let op_type = match op.name.split_once('.').unwrap_or_default() {
        ("tf", own) => own,
        (_, "convolution") => written_type.unwrap_or("Conv2D"),
        (_, "gather") => written_type.unwrap_or("GatherV2"),
        _ => written_type.unwrap_or("MatMul"),
    };
    encoded.unwrap_or_else(|| QuantizationUnit {
        op_type: op_type.into(),
        node_name: node_name.into(),
        func_name: func_name.into(),
    })
}
