//! Gives a function with open sizes the static shapes that a .tflite file holds.

use crate::error::{Result, error};
use crate::flag::OPEN_SIZES;
use crate::import;
use crate::ir::{Function, Module, Tensor, Value};
use crate::targets::mlir::sample_shapes::{given_shapes, made_up_inputs};
use crate::transform::fold;

/// `given` is --open-sizes. It applies ahead of calibration, so that the ranges come from samples with their padding.
pub fn fix_open_sizes(module: Module, entry: Option<&str>, given: &[usize]) -> Result<Module> {
    if given.is_empty() {
        return Ok(module);
    }
    let model =
        if entry.is_some() { import::import(module, entry)? } else { import::import_all(module, &mut Vec::new())? };
    let mut open = model.entry_functions();
    open.retain(|function| function.argument_types().any(|ty| ty.shape().is_none()));
    if open.is_empty() {
        return Err(error!("{OPEN_SIZES} is for a model that has open sizes").help("leave it out"));
    }
    let mut module = model.into_module();
    for mut function in open {
        let Some(shapes) = given_shapes(&function, given)? else { continue };
        let (inputs, position) = (made_up_inputs(&function, &shapes, 1), module.entry(Some(&function.name))?);
        fold::fix_shapes(&mut function, &module, &inputs)
            .map_err(|error| error.note(format!("while fixing the sizes of @{}", function.name)))?;
        module.functions[position] = function;
    }
    Ok(module)
}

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
                .help(format!("fix them with {OPEN_SIZES}: one number for each, or one for all lengths")));
        };
        let shape: Vec<_> = dims.iter().map(|dim| dim.unwrap_or(1)).collect();
        zeros.push(Tensor::zeros(scalar, &shape));
    }
    fold::fix_shapes(function, &Module::default(), &zeros)?;
    Ok(Some(format!("@{} takes one sample at a time, since a .tflite file has static shapes", function.name)))
}
