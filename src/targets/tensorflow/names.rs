//! The names that TensorFlow would give our units, such as `composite_conv_with_bias_fn_2`.

use std::collections::HashMap;

use crate::error::{Result, error};
use crate::import::tensorflow::messages::QuantizationUnit;
use crate::import::tensorflow::{lifted_name, node_of};
use crate::ir::{Function, Index, Operation, Value};
use crate::model::Constants;
use crate::model::units::{Geometry, Tail, Unit};

/// A unit as TensorFlow sees it.
pub struct Lifted<'a> {
    pub unit: &'a Unit,
    pub node: QuantizationUnit,
    /// The name from the StableHLO quantizer, then the one from the TF-dialect quantizer.
    pub names: [String; 2],
    /// The value after its bias and activation.
    pub output: Value,
}

/// One for each of `units`, in their order.
pub fn lift<'a>(function: &Function, units: &'a [Unit]) -> Result<Vec<Lifted<'a>>> {
    let index = Index::new(function);
    let constants = Constants::new(&index);
    let mut counts = [HashMap::new(), HashMap::new()];
    let mut lifted = Vec::new();
    // TensorFlow numbers each kind from the last operation to the first.
    for unit in units.iter().rev() {
        let op = index.definition(unit.result).ok_or_else(|| error!("{} is no operation of the model", unit.name))?;
        let (node, tail) = (node_of(op, &function.name), Tail::of(&constants, unit));
        let mut names = stems(&index, unit, &tail, &node.op_type);
        for (name, counts) in names.iter_mut().zip(&mut counts) {
            let count = counts.entry(name.clone()).or_insert(0);
            *count += 1;
            *name = lifted_name(op).map_or_else(|| format!("composite_{name}_fn_{count}"), str::to_owned);
        }
        lifted.push(Lifted { unit, node, names, output: tail.output });
    }
    lifted.reverse();
    Ok(lifted)
}

/// The middle of each of a unit's two names, such as `conv_with_bias`.
fn stems(index: &Index, unit: &Unit, tail: &Tail, op_type: &str) -> [String; 2] {
    let [stablehlo_family, tf_family] = match (&unit.geometry, op_type) {
        (Geometry::Gather(_), _) => ["gather", "gather"],
        (Geometry::Convolution(_), "DepthwiseConv2dNative") => ["conv", "depthwise_conv2d"],
        (Geometry::Convolution(_), "Conv3D") => ["conv", "conv3d"],
        (Geometry::Convolution(_), _) => ["conv", "conv2d"],
        (Geometry::Dot(_), "Einsum") => ["dot_general", "einsum"],
        (Geometry::Dot(_), "MatMul") => ["dot_general", "matmul"],
        (Geometry::Dot(_), _) => ["dot_general", "batch_matmul"],
    };
    let (bias, activation) = (bias_name(index, unit, tail), activation_name(index, tail));
    let stem = |family: &str, bias: Option<&str>, suffix: &str| match (bias, activation) {
        (None, None) => family.to_owned(),
        (Some(step), None) | (None, Some(step)) => format!("{family}_with_{step}{suffix}"),
        (Some(bias), Some(activation)) => format!("{family}_with_{bias}_and_{activation}{suffix}"),
    };
    let suffix = if unit.result_type.shape().is_none() { "_dynamic" } else { "" };
    [stem(stablehlo_family, bias, suffix), stem(tf_family, bias.map(|_| "bias"), "")]
}

fn bias_name(index: &Index, unit: &Unit, tail: &Tail) -> Option<&'static str> {
    if tail.linear == unit.result {
        return None;
    }
    let last_step = index.definition(tail.linear)?;
    let is_add = last_step.stablehlo() == "add";
    let is_not_broadcast = |&term: &Value| index.definition(term).is_some_and(Operation::is_constant);
    if is_add && last_step.operands.iter().any(is_not_broadcast) {
        return Some("bias_same_shape");
    }
    (is_add || tail.has_bias()).then_some("bias")
}

fn activation_name(index: &Index, tail: &Tail) -> Option<&'static str> {
    if tail.output == tail.linear {
        return None;
    }
    let op = index.definition(tail.output)?;
    let bounds: Vec<_> = op.operands.iter().filter_map(|&bound| index.splat(bound)).collect();
    match bounds[..] {
        [0.0] if op.stablehlo() == "maximum" => Some("relu"),
        [0.0, 6.0] | [6.0] => Some("relu6"),
        _ => None,
    }
}
