//! Stored tensors as IREE's parameters: a global for each, and a load where it is used.

use std::collections::BTreeMap;

use crate::ir::{Attribute, Builder, Module, Operation, Type, Value};

/// As in `iree-run-module --parameters=model=FILE`.
const SCOPE: &str = "model";

pub fn emit_load(builder: &mut Builder, key: &str, ty: Type) -> Value {
    builder.op_with("util.global.load", &[], ty, [("global", Attribute::Symbol(key.to_owned()))])
}

/// The key that `op` reads, if it is a load.
pub fn loaded_key(op: &Operation) -> Option<&str> {
    op.attribute("global").filter(|_| op.name == "util.global.load" && op.results.len() == 1)?.as_str()
}

pub fn declare(module: &mut Module, types: BTreeMap<String, Type>) {
    for (key, ty) in types {
        let parameter = format!("#flow.parameter.named<\"{SCOPE}\"::\"{key}\"> : {ty}");
        let global = Operation::new("util.global", &[], &[])
            .with("sym_name", Attribute::string(&key))
            .with("sym_visibility", Attribute::string("private"))
            .with("type", Attribute::Type(ty))
            .with("initial_value", Attribute::Opaque(parameter.into()));
        module.globals.push(global);
    }
}

/// The key that `op` declares, if it is a global.
pub fn declared_key(op: &Operation) -> Option<&str> {
    op.attribute("sym_name").filter(|_| op.name == "util.global")?.as_str()
}
