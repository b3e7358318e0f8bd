//! The bytes that a model's constants take once deployed.

use std::collections::HashSet;

use crate::ir::Function;

/// Constants at their storage width, and the scales and zero points of each distinct type.
pub fn weight_bytes(function: &Function) -> u64 {
    const SCALE_BYTES: usize = 4;
    let mut seen = HashSet::new();
    let mut total = 0;
    for op in function.operations() {
        if let Some(data) = op.constant().map(|elements| elements.data()) {
            total += (data.len() * data.scalar().bits() as usize).div_ceil(8);
        }
        for ty in op.results.iter().filter_map(|&result| function.values[result].quantized()) {
            if seen.insert((
                ty.storage,
                ty.scales.iter().map(|scale| scale.to_bits()).collect::<Vec<_>>(),
                &ty.zero_points,
            )) {
                let zero_points = ty.zero_points.iter().filter(|&&zero_point| zero_point != 0).count();
                total += SCALE_BYTES * ty.scales.len() + (zero_points * ty.storage.scalar.bits() as usize).div_ceil(8);
            }
        }
    }
    total as u64
}
