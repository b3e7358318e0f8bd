//! Gives a function with a dynamic batch the static shapes that a .tflite file holds.

use std::collections::HashMap;

use crate::engine::Plan;
use crate::error::{Result, error};
use crate::ir::{Attribute, Function, Module, Tensor, Value};
use crate::passes;

/// Runs `function` on one sample of zeros, and keeps the shapes that it sees. Returns a note if any were dynamic.
pub fn fix_batch_size(function: &mut Function) -> Result<Option<String>> {
    let is_dynamic =
        |value: &Value| function.values[*value].element().is_some() && function.values[*value].shape().is_none();
    if !function.arguments().iter().any(is_dynamic) {
        return Ok(None);
    }
    let (mut zeros, mut shapes) = (Vec::new(), HashMap::new());
    for &argument in function.arguments() {
        let ty = &function.values[argument];
        let dims = ty.dims().filter(|dims| dims.iter().skip(1).all(Option::is_some));
        let (Some(dims), Some(scalar)) = (dims, ty.scalar()) else {
            return Err(error!("a .tflite file needs static shapes, and @{} takes {ty}", function.name)
                .help("export the model with fixed sizes; only the batch may stay open"));
        };
        let shape: Vec<_> = dims.iter().map(|dim| dim.unwrap_or(1)).collect();
        zeros.push(Tensor::zeros(scalar, &shape));
        shapes.insert(argument, shape);
    }

    let results = function.operations().into_iter().flat_map(|op| &op.results);
    let observed: Vec<_> = results.copied().filter(is_dynamic).collect();
    let plan = Plan::new(&Module::default(), function, &observed)?;
    plan.run_observed_unordered(&zeros, &mut |value, tensor| _ = shapes.insert(value, tensor.shape().to_vec()))?;
    for (value, shape) in shapes {
        function.values[value] = function.values[value].with_dims(shape.into_iter().map(Some).collect());
    }
    function.result_types = function.body().returned().iter().map(|&value| function.values[value].clone()).collect();
    make_operations_static(function)?;
    Ok(Some(format!("@{} takes one sample at a time, since a .tflite file has static shapes", function.name)))
}

fn make_operations_static(function: &mut Function) -> Result<()> {
    function.rewrite(|builder, mut op| {
        let static_name = match op.stablehlo() {
            "get_dimension_size" => {
                let axis = op.required("dimension", Attribute::as_integer)? as usize;
                if let Some(size) = builder.dims(op.operands[0])[axis] {
                    let size = builder.constant(Tensor::new(&[], vec![size as i32]));
                    builder.define(op.results[0], size);
                    return Ok(());
                }
                None
            }
            "dynamic_broadcast_in_dim" => Some("stablehlo.broadcast_in_dim"),
            "dynamic_reshape" => Some("stablehlo.reshape"),
            "dynamic_iota" => Some("stablehlo.iota"),
            _ => None,
        };
        if let Some(name) = static_name.filter(|_| builder.values[op.results[0]].shape().is_some()) {
            op.name = name.into();
            op.operands.pop();
        }
        builder.push(op);
        Ok(())
    })?;
    passes::finish("fix-batch-size", function)
}
