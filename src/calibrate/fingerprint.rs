//! A hash of what a model computes, which ties statistics to it. Spelling and locations do not count.
//!
//! Stored files hold it, so it is taken before any pass, and what goes into it must never change.

use std::collections::HashMap;

use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::ir::{Attribute, Module, Operation, Value, Values};

/// `entry` is the position of the function that is run.
pub fn fingerprint(module: &Module, entry: usize) -> u64 {
    let mut hasher = Xxh3::new();
    hasher.update(module.functions[entry].name.as_bytes());
    hash_operations(&module.globals.iter().collect::<Vec<_>>(), &module.global_values, &mut hasher);
    module.functions.iter().for_each(|function| hash_operations(&function.operations(), &function.values, &mut hasher));
    hasher.digest()
}

fn hash_operations(operations: &[&Operation], values: &Values, hasher: &mut Xxh3) {
    let hash_data =
        |op: &&Operation| op.attribute("value").and_then(Attribute::as_elements).map(|all| xxh3_64(all.data().data()));
    let constants: Vec<_> = operations.par_iter().map(hash_data).collect();
    let mut numbers: HashMap<Value, u64> = HashMap::new();
    for (op, constant) in operations.iter().zip(constants) {
        hasher.update(op.name.as_bytes());
        hasher.update(&constant.unwrap_or(0).to_le_bytes());
        hasher.update(&hash_numbers(op.properties.iter().chain(op.attributes.iter())).to_le_bytes());
        for &value in op.operands.iter().chain(&op.results) {
            let next = numbers.len() as u64;
            hasher.update(&numbers.entry(value).or_insert(next).to_le_bytes());
        }
        op.results.iter().for_each(|&result| hasher.update(values[result].to_string().as_bytes()));
    }
}

/// The integers among some attributes, such as axes and strides, whatever the attributes' order.
fn hash_numbers<'a>(attributes: impl Iterator<Item = (&'a str, &'a Attribute)>) -> u64 {
    let hash = |(name, attribute): (&str, &Attribute)| {
        let numbers = attribute.as_integer().map(|number| vec![number]).or_else(|| attribute.as_integers());
        let own =
            numbers.map(|numbers| xxh3_64(&numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<_>>()));
        let own = own.or_else(|| attribute.as_fields().map(|fields| hash_numbers(fields.iter())))?;
        Some(xxh3_64(&[name.as_bytes(), &own.to_le_bytes()].concat()))
    };
    attributes.filter(|(name, _)| *name != "value").filter_map(hash).fold(0, u64::wrapping_add)
}
