//! Makes modules and functions out of the generic operations that text and bytecode both hold.

use std::collections::HashSet;

use quantize_base::error::{Result, error};
use quantize_ir::{Attribute, Attributes, Function, Module, Operation, Type, Values};

/// Gives `module` the name, attributes and location of its `builtin.module` operation.
pub fn take_header(module: &mut Module, mut op: Operation) {
    module.name = take_string(&mut op, "sym_name");
    module.attributes = all_attributes(&op);
    module.location = op.location;
}

pub fn check_names(module: &Module) -> Result<()> {
    let mut names = HashSet::new();
    let Some(twin) = module.functions.iter().find(|function| !names.insert(&function.name)) else { return Ok(()) };
    let error = error!("the function @{} is defined twice", twin.name.escape_debug());
    Err(twin.position.iter().fold(error, |error, position| error.at_line(position.line, None)))
}

pub fn function_from(mut op: Operation, values: Values) -> Result<Function> {
    let (Some(name), Some(Attribute::Type(Type::Function(ty))), 1) =
        (take_string(&mut op, "sym_name"), op.remove("function_type"), op.regions.len())
    else {
        return Err(op.error("needs `sym_name`, `function_type` and one region"));
    };
    let mut dictionaries = |name| match op.remove(name) {
        Some(Attribute::Array(items)) => {
            items.iter().map(|item| item.as_fields().cloned().unwrap_or_default()).collect()
        }
        _ => Vec::new(),
    };
    let function = Function {
        name,
        argument_attributes: dictionaries("arg_attrs"),
        result_attributes: dictionaries("res_attrs"),
        result_types: ty.results,
        visibility: take_string(&mut op, "sym_visibility"),
        attributes: all_attributes(&op),
        region: op.regions.remove(0),
        values,
        location: op.location.clone(),
        position: op.position,
    };
    if !function.arguments().iter().map(|&argument| &function.values[argument]).eq(&ty.inputs) {
        return Err(op.error("has a body whose arguments differ from its type"));
    }
    for block in &function.region.blocks {
        // An operation of a dialect that we do not know may be a terminator too.
        let may_end =
            |op: &&Operation| op.results.is_empty() && op.stablehlo().is_empty() || op.name.ends_with(".return");
        let Some(last) = block.operations.last().filter(may_end) else {
            return Err(op.error("does not end with `return`"));
        };
        let returned = last.operands.iter().map(|&value| &function.values[value]);
        if last.name == "func.return" && !returned.clone().eq(&function.result_types) {
            let list = |types: &mut dyn Iterator<Item = &Type>| types.map(clipped).collect::<Vec<_>>().join(", ");
            let (found, declared) = (list(&mut returned.clone()), list(&mut function.result_types.iter()));
            return Err(last.error(format_args!("returns ({found}), but its function declares ({declared})")));
        }
    }
    Ok(function)
}

/// Types are quoted in messages, and some have millions of scales.
pub fn clipped(ty: &Type) -> String {
    const LONGEST: usize = 120;
    let text = ty.to_string();
    if text.len() > LONGEST { format!("{}...", &text[..text.floor_char_boundary(LONGEST)]) } else { text }
}

fn take_string(op: &mut Operation, name: &str) -> Option<String> {
    op.remove(name)?.as_str().map(str::to_owned)
}

fn all_attributes(op: &Operation) -> Attributes {
    op.properties.iter().chain(op.attributes.iter()).map(|(name, value)| (name, value.clone())).collect()
}
