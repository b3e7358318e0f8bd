//! Stored tensors as leading arguments. A public function takes them all, and a private one those it needs.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::KEY_MARK;
use super::parameters::loaded_key;
use crate::error::Result;
use crate::ir::{Attribute, Attributes, Function, Location, LocationKind, Module, Type, Value};

/// By function, the keys of its leading arguments.
type KeysByFunction = HashMap<String, BTreeSet<String>>;

/// Replaces every load by an argument, and passes the arguments on through calls.
pub fn replace_loads(module: &mut Module, types: &BTreeMap<String, Type>) -> Result<()> {
    let needs = needs_of(module, types);
    for function in &mut module.functions {
        let mut arguments = BTreeMap::new();
        for key in &needs[&function.name] {
            arguments.insert(key.as_str(), function.values.add(types[key].clone()));
        }
        let mut replacements = HashMap::new();
        function.rewrite(|builder, mut op| {
            if let Some(&argument) = loaded_key(&op).and_then(|key| arguments.get(key)) {
                replacements.insert(op.results[0], argument);
                return Ok(());
            }
            if let Some(keys) = op.callee().and_then(|callee| needs.get(callee)) {
                op.operands.splice(0..0, keys.iter().map(|key| arguments[key.as_str()]));
            }
            builder.push(op);
            Ok(())
        })?;
        function.replace_uses(&replacements);
        prepend(function, &arguments);
    }
    Ok(())
}

fn needs_of(module: &Module, types: &BTreeMap<String, Type>) -> KeysByFunction {
    let (mut needs, mut calls) = (KeysByFunction::new(), Vec::new());
    for function in &module.functions {
        let operations = function.operations();
        let is_loaded = |key: &str| operations.iter().any(|op| loaded_key(op) == Some(key));
        let keys = types.keys().filter(|key| function.is_public() || is_loaded(key));
        needs.insert(function.name.clone(), keys.cloned().collect());
        calls.extend(operations.iter().filter_map(|op| Some((&function.name, op.callee()?))));
    }
    let mut has_grown = true;
    while has_grown {
        has_grown = false;
        for &(caller, callee) in &calls {
            for key in needs.get(callee).cloned().unwrap_or_default() {
                has_grown |= needs.entry(caller.clone()).or_default().insert(key);
            }
        }
    }
    needs
}

fn prepend(function: &mut Function, arguments: &BTreeMap<&str, Value>) {
    let mark = |key: &&str| Attributes::from_iter([(KEY_MARK, Attribute::string(key))]);
    let location = |key: &&str| LocationKind::Name { name: key.as_bytes().into(), child: Location::UNKNOWN }.into();
    function.argument_attributes.splice(0..0, arguments.keys().map(mark));
    let body = function.body_mut();
    body.argument_locations.splice(0..0, arguments.keys().map(location));
    body.arguments.splice(0..0, arguments.values().copied());
}

/// Takes the leading arguments out of the signature, and gives the key of each.
pub fn remove(function: &mut Function) -> HashMap<Value, String> {
    let keys = function.argument_attributes.iter().map_while(|attributes| attributes.get(KEY_MARK)?.as_str());
    let keys: HashMap<_, _> = function.arguments().iter().copied().zip(keys.map(str::to_owned)).collect();
    function.argument_attributes.drain(..keys.len());
    let body = function.body_mut();
    body.arguments.drain(..keys.len());
    body.argument_locations.drain(..keys.len().min(body.argument_locations.len()));
    keys
}
