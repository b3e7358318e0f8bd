//! The names that TensorFlow would give our units, such as `composite_conv_with_bias_fn_2`.

use std::collections::HashMap;

use crate::ir::{Function, Index, Operation, Value};
use crate::tensorflow::messages::QuantizationUnit;
use crate::tensorflow::{lifted_name, node_of};
use crate::units::{Constants, Geometry, Tail, Unit};

/// A unit as TensorFlow sees it.
pub struct Lifted<'a> {
    pub unit: &'a Unit,
    pub node: QuantizationUnit,
    /// The name from the StableHLO quantizer, then the one from the TF-dialect quantizer.
    pub names: [String; 2],
    /// The value after its bias and activation.
    pub output: Value,
}

pub fn lift<'a>(function: &Function, units: &'a [Unit]) -> Vec<Lifted<'a>> {
    let index = Index::new(function);
    let constants = Constants::new(&index);
    let mut counts = [HashMap::new(), HashMap::new()];
    // TensorFlow numbers each kind from the last operation to the first.
    let lift_one = |unit: &'a Unit| {
        let (op, tail) = (index.definition(unit.result)?, Tail::of(&constants, unit));
        let node = node_of(op, &function.name);
        let mut names = stems(&index, unit, &tail, &node.op_type);
        for (name, counts) in names.iter_mut().zip(&mut counts) {
            let count = counts.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
            *name = lifted_name(op).map_or_else(|| format!("composite_{name}_fn_{count}"), str::to_owned);
        }
        Some(Lifted { unit, node, names, output: tail.output })
    };
    let mut lifted: Vec<_> = units.iter().rev().filter_map(lift_one).collect();
    lifted.reverse();
    lifted
}

fn stems(index: &Index, unit: &Unit, tail: &Tail, op_type: &str) -> [String; 2] {
    let families = match (&unit.geometry, op_type) {
        (Geometry::Gather(_), _) => ["gather", "gather"],
        (Geometry::Convolution(_), "DepthwiseConv2dNative") => ["conv", "depthwise_conv2d"],
        (Geometry::Convolution(_), "Conv3D") => ["conv", "conv3d"],
        (Geometry::Convolution(_), _) => ["conv", "conv2d"],
        (Geometry::Dot(_), "Einsum") => ["dot_general", "einsum"],
        (Geometry::Dot(_), "MatMul") => ["dot_general", "matmul"],
        (Geometry::Dot(_), _) => ["dot_general", "batch_matmul"],
    };
    let last_step = index.definition(tail.linear).filter(|_| tail.linear != unit.result);
    let has_bias = last_step.is_some_and(|op| tail.has_bias() || op.stablehlo() == "add");
    let is_whole = |&term: &Value| index.definition(term).is_some_and(Operation::is_constant);
    let is_same_shape = last_step.is_some_and(|op| op.stablehlo() == "add" && op.operands.iter().any(is_whole));
    let bounds = index.definition(tail.output).filter(|_| tail.output != tail.linear);
    let activation =
        bounds.and_then(
            |op| match op.operands.iter().filter_map(|&bound| index.splat(bound)).collect::<Vec<_>>()[..] {
                [0.0] if op.stablehlo() == "maximum" => Some("relu"),
                [0.0, 6.0] | [6.0] => Some("relu6"),
                _ => None,
            },
        );
    let stem = |family: &str, bias: &str, suffix: &str| match (has_bias, activation) {
        (false, None) => family.to_owned(),
        (true, None) => format!("{family}_with_{bias}{suffix}"),
        (false, Some(activation)) => format!("{family}_with_{activation}{suffix}"),
        (true, Some(activation)) => format!("{family}_with_{bias}_and_{activation}{suffix}"),
    };
    let suffix = if unit.result_type.shape().is_none() { "_dynamic" } else { "" };
    [stem(families[0], if is_same_shape { "bias_same_shape" } else { "bias" }, suffix), stem(families[1], "bias", "")]
}
