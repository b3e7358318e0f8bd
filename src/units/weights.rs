//! Which units read the same weight. Two weights are the same when their float matrices are.

use std::collections::HashMap;

use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_128;

use super::{Constants, Unit, UnitId, WeightId, WeightView};
use crate::error::Result;
use crate::ir::Tensor;

/// One matrix of the checkpoint, however many units, calls and loop bodies read it.
#[derive(Clone, Debug)]
pub struct Weight {
    /// In program order.
    pub uses: Vec<UnitId>,
}

/// What equal matrices have in common, and costs little to find: their rows, their channels, and a
/// checksum of the stored constant that ignores how it is laid out.
type Outline = (usize, usize, u64);

/// Lists the weights, and tells each unit which one it reads.
pub fn identify_weights(constants: &Constants, units: &mut [Unit]) -> Result<Vec<Weight>> {
    let outlines = outlines(constants, units);
    let mut counts: HashMap<Outline, usize> = HashMap::new();
    for outline in outlines.iter().flatten() {
        *counts.entry(*outline).or_default() += 1;
    }

    let mut weights: Vec<Weight> = Vec::new();
    let mut known = HashMap::new();
    for (unit, outline) in units.iter_mut().zip(outlines) {
        let (Some(outline), Some((_, view))) = (outline, unit.weight()) else { continue };
        let digest = if counts[&outline] > 1 { digest(constants, view)? } else { 0 };
        let id = *known.entry((outline, digest)).or_insert_with(|| {
            let id = WeightId::next_in(&weights);
            weights.push(Weight { uses: Vec::new() });
            id
        });
        weights[id].uses.push(unit.id);
        unit.weight_id = Some(id);
    }

    for weight in &weights {
        let is_table = weight.uses.iter().any(|&unit| units[unit].is_embedding());
        for &unit in &weight.uses {
            units[unit].is_tied = is_table && !units[unit].is_gather();
        }
    }
    Ok(weights)
}

fn outlines(constants: &Constants, units: &[Unit]) -> Vec<Option<Outline>> {
    // Many units may slice one large constant.
    let mut checksums = HashMap::new();
    let mut outlines = Vec::new();
    for unit in units {
        outlines.push(unit.weight().map(|(_, view)| {
            let checksum = constants.origin(view.value).map_or(0, |stored| {
                let place = stored.data::<u8>().as_ptr_range();
                *checksums.entry(place).or_insert_with(|| unordered_checksum(stored))
            });
            (view.rows(), view.channels(), checksum)
        }));
    }
    outlines
}

fn unordered_checksum(tensor: &Tensor) -> u64 {
    let sum = |bytes: &[u8]| u64::from(bytes.iter().map(|&byte| u32::from(byte)).sum::<u32>());
    tensor.data::<u8>().par_chunks(1 << 20).map(sum).sum()
}

fn digest(constants: &Constants, view: &WeightView) -> Result<u128> {
    Ok(xxh3_128(bytemuck::cast_slice(view.load(constants)?.values())))
}
