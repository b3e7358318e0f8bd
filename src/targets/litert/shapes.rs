//! Gives a function with a dynamic batch the static shapes that a .tflite file holds.

use crate::error::{Result, error};
use crate::ir::{Function, Module, Tensor, Value};
use crate::transform::fold;

/// Runs `function` on one sample of zeros, and keeps the shapes that it sees. Returns a note if any were dynamic.
pub fn fix_batch_size(function: &mut Function) -> Result<Option<String>> {
    let is_dynamic =
        |value: &Value| function.values[*value].element().is_some() && function.values[*value].shape().is_none();
    if !function.arguments().iter().any(is_dynamic) {
        return Ok(None);
    }
    let mut zeros = Vec::new();
    for &argument in function.arguments() {
        let ty = &function.values[argument];
        let dims = ty.dims().filter(|dims| dims.iter().skip(1).all(Option::is_some));
        let (Some(dims), Some(scalar)) = (dims, ty.scalar()) else {
            return Err(error!("a .tflite file needs static shapes, and @{} takes {ty}", function.name)
                .help("export the model with fixed sizes; only the batch may stay open"));
        };
        let shape: Vec<_> = dims.iter().map(|dim| dim.unwrap_or(1)).collect();
        zeros.push(Tensor::zeros(scalar, &shape));
    }
    fold::fix_shapes(function, &Module::default(), &zeros)?;
    Ok(Some(format!("@{} takes one sample at a time, since a .tflite file has static shapes", function.name)))
}
