//! Writes a constant that several entry points read once, in a private function that each of them calls.

use std::collections::{HashMap, HashSet};

use crate::ir::{Attribute, Block, Function, Module, Operation, Value};

/// A call takes as much text as this many numbers.
const FEWEST_ELEMENTS: usize = 16;

/// `entries` were cut from one function, so a constant that they share has one value in all of them.
/// Returns the new functions, whose names `module` does not have.
pub(super) fn outline(entries: &mut [Function], module: &Module) -> Vec<Function> {
    let mut readers: HashMap<Value, usize> = HashMap::new();
    for op in entries.iter().flat_map(|entry| &entry.body().operations) {
        if op.constant().is_some_and(|data| data.data().len() >= FEWEST_ELEMENTS) {
            *readers.entry(op.results[0]).or_default() += 1;
        }
    }
    readers.retain(|_, count| *count > 1);
    let dequantizers = sole_dequantizers(entries, &readers);

    let taken: HashSet<_> = module.functions.iter().chain(&*entries).map(|function| function.name.clone()).collect();
    let mut free_names = (0..).map(|number| format!("weight_{number}")).filter(|name| !taken.contains(name));
    let mut holders: Vec<Function> = Vec::new();
    let mut names: HashMap<Value, String> = HashMap::new();
    for entry in entries {
        let mut operations = Vec::new();
        for op in std::mem::take(&mut entry.body_mut().operations) {
            let shared = if op.is_dequantize() { op.operands.first() } else { op.results.first() };
            let Some(&constant) = shared.filter(|value| readers.contains_key(value)) else {
                operations.push(op);
                continue;
            };
            let dequantizer = dequantizers.get(&constant);
            if op.is_constant() && !names.contains_key(&constant) {
                let name = free_names.next().unwrap_or_default();
                holders.push(holder(&name, &op, dequantizer, entry));
                names.insert(constant, name);
            }
            match (op.is_constant(), dequantizer) {
                (true, Some(_)) => {}
                (false, None) => operations.push(op),
                _ => operations.push(call(&names[&constant], op)),
            }
        }
        entry.body_mut().operations = operations;
    }
    holders
}

/// StableHLO's passes cannot lower a quantized value that crosses a call, so a constant that is only
/// ever dequantized takes that operation with it.
fn sole_dequantizers(entries: &[Function], shared: &HashMap<Value, usize>) -> HashMap<Value, Operation> {
    let mut dequantizers = HashMap::new();
    let mut read_otherwise = HashSet::new();
    for op in entries.iter().flat_map(|entry| &entry.body().operations) {
        if op.is_dequantize() && shared.contains_key(&op.operands[0]) {
            dequantizers.entry(op.operands[0]).or_insert_with(|| op.clone());
        } else {
            op.each_use(&mut |value| _ = read_otherwise.insert(value));
        }
    }
    dequantizers.retain(|constant, _| !read_otherwise.contains(constant));
    dequantizers
}

fn holder(name: &str, constant: &Operation, dequantizer: Option<&Operation>, entry: &Function) -> Function {
    let mut operations = vec![constant.clone()];
    operations.extend(dequantizer.cloned());
    operations.push(Operation::new("func.return", &dequantizer.unwrap_or(constant).results, &[]));
    let function = Function::new(name, Block::new(Vec::new(), operations), entry.values.clone());
    Function { visibility: Some("private".into()), ..function }
}

fn call(name: &str, replaced: Operation) -> Operation {
    let call = Operation::new("func.call", &[], &replaced.results).with("callee", Attribute::Symbol(name.to_owned()));
    Operation { location: replaced.location, ..call }
}
