//! Calls, control flow and variables in the forms that the inliner and the translation expect.

use std::collections::HashMap;

use crate::error::{Result, error};
use crate::flag::WEIGHTS;
use crate::import::tensorflow::{callee_of, tag_nodes};
use crate::ir::{
    Attribute, Attributes, Block, Builder, Function, Location, Module, Operation, Region, Scalar, Type, Value,
};

pub fn is_tensorflow(module: &Module) -> bool {
    let is_tf = |op: &&Operation| op.name.starts_with("tf.") || op.name.starts_with("tf_");
    module.attributes.get("tf.versions").is_some()
        || module.functions.iter().any(|function| function.operations().iter().any(is_tf))
}

pub fn prepare(module: &mut Module, entry: usize) -> Result<()> {
    tag_nodes(module);
    let variables = initial_values(module);
    bind_globals(module, entry)?;
    for function in &mut module.functions {
        function.rewrite(|builder, op| plain_form(builder, op, &variables))?;
    }
    let Function { region, values, .. } = &mut module.functions[entry];
    for &argument in &region.blocks[0].arguments {
        if let Some(scalar) = super::quantized::storage_of(&values[argument]) {
            values[argument] = values[argument].with_element(scalar);
        }
    }
    Ok(())
}

/// The constants that initializer functions assign to variables, by the variables' names.
fn initial_values(module: &Module) -> HashMap<String, Attribute> {
    let mut found = HashMap::new();
    for function in module.functions.iter().filter(|function| function.is_initializer()) {
        let index = crate::ir::Index::new(function);
        let attribute =
            |value, name| index.definition(index.source(value, |op| op.name == "tf.Identity"))?.attribute(name);
        for op in function.operations() {
            if let ("tf.AssignVariableOp", &[handle, value]) = (&*op.name, &op.operands[..]) {
                found.extend(
                    attribute(handle, "shared_name")
                        .and_then(Attribute::as_str)
                        .map(str::to_owned)
                        .zip(attribute(value, "value").cloned()),
                );
            }
        }
    }
    found
}

/// Replaces the arguments that a SavedModel binds to its variables by their values.
fn bind_globals(module: &mut Module, entry: usize) -> Result<()> {
    let function = &mut module.functions[entry];
    let mut bound = Vec::new();
    for (position, attributes) in function.argument_attributes.iter().enumerate().take(function.arguments().len()) {
        let Some(symbol) = attributes.get("tf_saved_model.bound_input").and_then(Attribute::as_str) else { continue };
        let global =
            module.globals.iter().find(|op| op.attribute("sym_name").and_then(Attribute::as_str) == Some(symbol));
        bound.extend(global.and_then(|op| op.attribute("value")?.as_elements()).map(|data| (position, data.clone())));
    }
    function.bind_arguments(bound);
    let open: Vec<_> = (0..)
        .zip(function.arguments())
        .filter(|(_, value)| super::is_handle(&function.values[**value]))
        .map(|(position, _)| function.argument_key(position))
        .collect();
    if !open.is_empty() {
        return Err(error!("the module has no values for the variables {}, which look like weights", open.join(", "))
            .help(format!(
                "pass them with {WEIGHTS} FILE, keyed by these names, or convert the SavedModel, which holds them"
            )));
    }
    Ok(())
}

fn plain_form(builder: &mut Builder, mut op: Operation, variables: &HashMap<String, Attribute>) -> Result<()> {
    let types = |builder: &Builder, values: &[Value]| values.iter().map(|&value| builder.ty(value)).collect::<Vec<_>>();
    let symbol = |name| op.required(name, Attribute::as_str).map(str::to_owned);
    let results = types(builder, &op.results);
    match &*op.name {
        "tf.NoOp" | "tf.Assert" | "tf.PrintV2" | "tf.DisableCopyOnRead" => return Ok(()),
        "tf.VarHandleOp" if let Some(value) = variables.get(&symbol("shared_name")?) => {
            op = Operation { name: "tf.Const".into(), ..op }.with("value", value.clone());
        }
        "tf.If" | "tf.Case" if !op.operands.is_empty() => {
            let branches = match op.attribute("branches") {
                Some(Attribute::Array(names)) => {
                    names.iter().filter_map(Attribute::as_str).map(str::to_owned).collect()
                }
                _ => vec![symbol("then_branch")?, symbol("else_branch")?],
            };
            let inputs = op.operands.split_off(1);
            op.regions =
                branches.iter().map(|branch| calling(builder, branch, Vec::new(), &inputs, &results)).collect();
            op.name = format!("{}Region", op.name).into();
        }
        "tf.While" => {
            for (callee, results) in
                [(symbol("cond")?, vec![Type::tensor(&[], Scalar::Bool)]), (symbol("body")?, results)]
            {
                let state: Vec<_> = types(builder, &op.operands).into_iter().map(|ty| builder.values.add(ty)).collect();
                op.regions.push(calling(builder, &callee, state.clone(), &state, &results));
            }
            op.name = "tf.WhileRegion".into();
        }
        _ if let Some(callee) = callee_of(&op) => {
            // Node names are whole already, so only a lifted unit's call says anything more.
            let location = if callee.starts_with("composite_") { op.location.clone() } else { Location::UNKNOWN };
            op = Operation { location, position: op.position, ..call(callee, &op.operands, &op.results) };
        }
        _ => {}
    }
    builder.push(op);
    Ok(())
}

fn call(callee: &str, operands: &[Value], results: &[Value]) -> Operation {
    Operation::new("func.call", operands, results).with("callee", Attribute::Symbol(callee.to_owned()))
}

/// A region that yields what `callee` returns.
fn calling(builder: &mut Builder, callee: &str, arguments: Vec<Value>, operands: &[Value], results: &[Type]) -> Region {
    let results: Vec<_> = results.iter().map(|ty| builder.values.add(ty.clone())).collect();
    Block::new(arguments, vec![call(callee, operands, &results), Operation::new("tf.Yield", &results, &[])]).into()
}

/// Gives the translated function its true result types, and drops what only TensorFlow can parse.
pub fn finish(function: &mut Function, module: &mut Module) -> Result<()> {
    let mut declared = std::mem::take(&mut function.result_types).into_iter();
    function.rewrite(|builder, mut op| {
        for (value, declared) in op.operands.iter_mut().filter(|_| op.name == "func.return").zip(&mut declared) {
            if let Some(storage) =
                super::quantized::storage_of(&declared).filter(|_| builder.values[*value].quantized().is_some())
            {
                let ty = builder.values[*value].with_element(storage);
                *value = builder.op("stablehlo.bitcast_convert", &[*value], ty);
            }
        }
        builder.push(op);
        Ok(())
    })?;
    function.result_types = function.body().returned().iter().map(|&value| function.values[value].clone()).collect();

    // Of TensorFlow's attributes, these name the inputs and outputs.
    const NAMES: [&str; 3] = ["tf.entry_function", "tf._user_specified_name", "tf_saved_model.index_path"];
    let dictionaries = function.argument_attributes.iter_mut().chain(&mut function.result_attributes);
    for attributes in dictionaries.chain([&mut function.attributes, &mut module.attributes]) {
        let kept =
            attributes.iter().filter(|(name, _)| !name.starts_with("tf") && name.contains('.') || NAMES.contains(name));
        *attributes = kept.map(|(name, value)| (name, value.clone())).collect::<Attributes>();
    }
    module.globals.retain(|op| !op.name.starts_with("tf"));
    module.functions.retain(|other| !other.is_public());
    Ok(())
}
