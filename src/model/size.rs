//! The bytes that a module's constants take once deployed.

use std::collections::HashSet;

use crate::ir::{Attribute, Module, Operation, QuantizedType, Tensor, Values};

/// The constants of every function at their storage width, and the scales and zero points of each
/// distinct type. It takes a module as it is read or written, so one file always has one size.
pub fn weight_bytes(module: &Module) -> u64 {
    if let Some(bytes) = module.stored_bytes {
        return bytes;
    }
    let mut scopes: Vec<(Vec<&Operation>, &Values)> = vec![(module.globals.iter().collect(), &module.global_values)];
    scopes.extend(module.functions.iter().map(|function| (function.operations(), &function.values)));
    let (mut total, mut seen) = (0, HashSet::new());
    for (operations, values) in scopes {
        for op in operations {
            if let Some(data) = op.attribute("value").and_then(Attribute::as_elements).map(|all| all.data()) {
                total += stored_bytes(data);
            }
            for ty in op.results.iter().filter_map(|&result| values[result].quantized()) {
                let scales = xxhash_rust::xxh3::xxh3_128(bytemuck::cast_slice(&ty.scales));
                if seen.insert((ty.storage, scales, &ty.zero_points[..])) {
                    total += parameter_bytes(ty);
                }
            }
        }
    }
    total as u64
}

/// As [`weight_bytes`], but a weight that several functions hold counts once.
pub fn distinct_weight_bytes(module: &Module) -> u64 {
    let (mut earlier, mut repeated): (Vec<&Tensor>, _) = (Vec::new(), 0);
    for function in &module.functions {
        let constants =
            function.operations().into_iter().filter_map(|op| op.constant().filter(|data| !data.is_splat()));
        let held: Vec<_> = constants.map(|constant| constant.data()).collect();
        repeated += held.iter().filter(|data| earlier.contains(data)).map(|data| stored_bytes(data)).sum::<usize>();
        earlier.extend(held);
    }
    weight_bytes(module) - repeated as u64
}

/// A tensor whose elements are all the same is written as one of them.
fn stored_bytes(data: &Tensor) -> usize {
    let mut elements = data.data::<u8>().chunks(data.scalar().bytes());
    let first = elements.next();
    let count = if elements.all(|element| Some(element) == first) { data.len().min(1) } else { data.len() };
    (count * data.scalar().bits() as usize).div_ceil(8)
}

fn parameter_bytes(ty: &QuantizedType) -> usize {
    let zero_points = ty.zero_points.iter().filter(|&&zero_point| zero_point != 0).count();
    size_of::<f32>() * ty.scales.len() + (zero_points * ty.storage.scalar.bits() as usize).div_ceil(8)
}
