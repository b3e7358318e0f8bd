//! Gives a function with open sizes the static shapes that it has on one input.

use std::collections::HashMap;

use crate::engine::Plan;
use crate::error::Result;
use crate::ir::{self, Attribute, Builder, Function, Index, Module, Operation, Tensor, Value};
use crate::model::Constants;

/// Runs `function` on `inputs`, and keeps the shapes that it sees. `module` only supplies callees.
pub fn fix_shapes(function: &mut Function, module: &Module, inputs: &[Tensor]) -> Result<()> {
    let is_open =
        |value: &Value| function.values[*value].element().is_some() && function.values[*value].shape().is_none();
    let (mut observed, mut size_operands) = (Vec::new(), Vec::new());
    for op in function.operations() {
        observed.extend(op.results.iter().copied().filter(is_open));
        if let Some(twin) = StaticTwin::of(op).filter(|twin| !twin.attributes.is_empty()) {
            size_operands.extend(&op.operands[twin.operands..]);
        }
    }
    observed.extend(&size_operands);
    observed.sort_unstable();
    observed.dedup();

    let mut shapes: HashMap<_, _> =
        function.arguments().iter().zip(inputs).map(|(&argument, input)| (argument, input.shape().to_vec())).collect();
    let mut sizes = HashMap::new();
    Plan::new(module, function, &observed)?.run_observed(inputs, &mut |value, tensor| {
        shapes.insert(value, tensor.shape().to_vec());
        if size_operands.contains(&value) {
            sizes.insert(value, tensor.clone());
        }
    })?;
    for op in function.operations().into_iter().filter(|op| op.stablehlo() == "while") {
        for block in op.blocks() {
            let carried = block.arguments.iter().zip(&op.results);
            let known: Vec<_> =
                carried.filter_map(|(&value, result)| Some((value, shapes.get(result)?.clone()))).collect();
            shapes.extend(known);
        }
    }
    for (value, shape) in shapes {
        function.values[value] = function.values[value].with_dims(shape.into_iter().map(Some).collect());
    }
    function.result_types = function.body().returned().iter().map(|&value| function.values[value].clone()).collect();
    fold_sizes(function)?;
    use_static_twins(function, &sizes)?;
    ir::finish_pass("fix-shapes", function)
}

/// The run has passed every assertion on these shapes.
fn fold_sizes(function: &mut Function) -> Result<()> {
    function.rewrite(|builder, op| {
        if op.stablehlo() == "get_dimension_size"
            && let Some(size) = builder.dims(op.operands[0])[op.required("dimension", Attribute::as_integer)? as usize]
        {
            let size = builder.constant(Tensor::new(&[], vec![size as i32]));
            builder.define(op.results[0], size);
        } else if op.attribute("call_target_name").and_then(Attribute::as_str) != Some("shape_assertion") {
            builder.push(op);
        }
        Ok(())
    })
}

/// The operation that takes as attributes what a dynamic one takes as its last operands.
struct StaticTwin {
    name: &'static str,
    /// How many it keeps.
    operands: usize,
    /// None, if the result's type says it all.
    attributes: &'static [&'static str],
}

impl StaticTwin {
    fn of(op: &Operation) -> Option<Self> {
        let (name, operands, attributes): (_, _, &[&str]) = match op.stablehlo() {
            "dynamic_reshape" => ("stablehlo.reshape", 1, &[]),
            "dynamic_broadcast_in_dim" => ("stablehlo.broadcast_in_dim", 1, &[]),
            "dynamic_iota" => ("stablehlo.iota", 0, &[]),
            "real_dynamic_slice" => ("stablehlo.slice", 1, &["start_indices", "limit_indices", "strides"]),
            "dynamic_pad" => ("stablehlo.pad", 2, &["edge_padding_low", "edge_padding_high", "interior_padding"]),
            "dynamic_gather" => ("stablehlo.gather", 2, &["slice_sizes"]),
            "dynamic_conv" => ("stablehlo.convolution", 2, &["padding"]),
            _ => return None,
        };
        Some(Self { name, operands, attributes })
    }
}

fn use_static_twins(function: &mut Function, sizes: &HashMap<Value, Tensor>) -> Result<()> {
    let index = Index::new(function);
    let constants = Constants::new(&index);
    let varying: Vec<_> = sizes.keys().copied().filter(|&value| !constants.is_constant(value)).collect();
    function.rewrite(|builder, mut op| {
        // An operation in a branch that was not taken has shown no sizes.
        let is_known = |twin: &StaticTwin| {
            let mut given = op.operands[twin.operands..].iter().take(twin.attributes.len());
            builder.values[op.results[0]].shape().is_some() && given.all(|operand| sizes.contains_key(operand))
        };
        let Some(twin) = StaticTwin::of(&op).filter(is_known) else {
            builder.push(op);
            return Ok(());
        };
        let given = op.operands.split_off(twin.operands);
        let is_plain_slice =
            op.stablehlo() == "real_dynamic_slice" && sizes[&given[2]].integers().all(|stride| stride == 1);
        if is_plain_slice && !fits(builder, &op, &given, sizes, &varying) {
            emit_moving_slice(builder, op, given[0]);
            return Ok(());
        }
        for (&name, operand) in twin.attributes.iter().zip(&given) {
            let numbers: Vec<_> = sizes[operand].integers().collect();
            let is_table = name == "padding";
            let table = || Tensor::new(sizes[operand].shape(), numbers.clone()).into();
            op.set(name, if is_table { table() } else { Attribute::i64_array(numbers.iter().copied()) });
        }
        op.remove("known_expanding_dimensions");
        op.remove("known_nonexpanding_dimensions");
        op.name = twin.name.into();
        builder.push(op);
        Ok(())
    })
}

/// Whether a slice always starts at one place, and lies inside its operand there.
fn fits(builder: &Builder, op: &Operation, given: &[Value], sizes: &HashMap<Value, Tensor>, varying: &[Value]) -> bool {
    let mut limits = sizes[&given[1]].integers().zip(builder.dims(op.operands[0]));
    !varying.contains(&given[0]) && limits.all(|(limit, size)| Some(limit as usize) <= size)
}

/// A slice of known size, whose `starts` are computed.
fn emit_moving_slice(builder: &mut Builder, mut op: Operation, starts: Value) {
    let shape = builder.values[op.results[0]].shape().unwrap_or_default();
    for axis in 0..shape.len() {
        let start = builder.slice(starts, &[axis], &[axis + 1], &[1]);
        op.operands.push(builder.reshape(start, &[]));
    }
    op.name = "stablehlo.dynamic_slice".into();
    builder.push(op.with("slice_sizes", Attribute::axes(&shape)));
}
