//! Which units read the same weight. Two weights are the same when their float matrices are.

use std::collections::{HashMap, HashSet};

use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3;

use super::{Unit, UnitId, WeightId, WeightView};
use crate::error::Result;
use crate::ir::{Scalar, Tensor, Value};
use crate::model::Constants;

/// One matrix of the checkpoint, however many units, calls and loop bodies read it.
#[derive(Clone, Debug)]
pub struct Weight {
    /// In program order.
    pub uses: Vec<UnitId>,
}

/// What equal matrices have in common, and costs little to find: their rows, their channels, and a
/// checksum of the stored constant that ignores how it is laid out.
type Outline = (usize, usize, u64);

/// Where a matrix comes from. Those from one place are equal, and need not be read to tell.
#[derive(PartialEq, Eq, Hash)]
enum Reading {
    Stored { address: usize, scalar: Scalar, shape: Vec<usize>, order: Vec<usize> },
    Computed { value: Value, order: Vec<usize> },
}

impl Reading {
    fn of(constants: &Constants, view: &WeightView) -> Self {
        match view.stored(constants.index) {
            Some((data, order)) => {
                Self::Stored { address: data.address(), scalar: data.scalar(), shape: data.shape().to_vec(), order }
            }
            None => Self::Computed { value: view.value, order: view.matrix_order() },
        }
    }
}

/// Lists the weights, and tells each unit which one it reads.
pub fn identify_weights(constants: &Constants, units: &mut [Unit]) -> Result<Vec<Weight>> {
    let outlines = outlines(constants, units);
    let mut readings: HashMap<Outline, HashSet<Reading>> = HashMap::new();
    for (unit, outline) in units.iter().zip(&outlines) {
        if let (Some(outline), Some((_, view))) = (outline, unit.weight()) {
            readings.entry(*outline).or_default().insert(Reading::of(constants, view));
        }
    }

    let mut weights: Vec<Weight> = Vec::new();
    let mut known = HashMap::new();
    for (unit, outline) in units.iter_mut().zip(outlines) {
        let (Some(outline), Some((_, view))) = (outline, unit.weight()) else { continue };
        let digest = if readings[&outline].len() > 1 { digest(constants, view)? } else { 0 };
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
                let place = (stored.address(), stored.bytes());
                *checksums.entry(place).or_insert_with(|| unordered_checksum(stored))
            });
            (view.rows(), view.channels(), checksum)
        }));
    }
    outlines
}

fn unordered_checksum(tensor: &Tensor) -> u64 {
    let sum = |bytes: &[u8]| u64::from(bytes.iter().map(|&byte| u32::from(byte)).sum::<u32>());
    tensor.pieces().par_bridge().map(|piece| piece.data::<u8>().chunks(1 << 20).map(sum).sum::<u64>()).sum()
}

fn digest(constants: &Constants, view: &WeightView) -> Result<u128> {
    let mut hasher = Xxh3::new();
    for (_, block) in view.load(constants)?.blocks() {
        hasher.update(bytemuck::cast_slice(block.values()));
    }
    Ok(hasher.digest128())
}
