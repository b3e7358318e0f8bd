//! Cross-layer equalization: gives the channels of a tensor one size, so that one scale serves them all.
//!
//! `--full-integer` cannot afford the multiplications that smoothing leaves. Here, as in cross-layer equalization
//! (Nagel et al., 2019), the units that make a channel multiply it by a factor, and those that read it divide their
//! weights by that. The float outputs stay the same.

mod factors;
mod groups;
mod rewrite;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

pub use factors::WEIGHT_NOISE_LEFT;

use crate::data::Dataset;
use crate::error::Result;
use crate::ir::{Index, Value};
use crate::model::units::Unit;
use crate::model::{Constants, Model};
use crate::progress::Progress;

/// `model` must be folded. `units` are those whose weights are free to change, with one scale for each channel.
/// Returns the values that have got factors.
pub fn equalize(
    model: &mut Model,
    units: &[&Unit],
    samples: &Dataset,
    progress: &dyn Progress,
) -> Result<HashSet<Value>> {
    let index = Index::new(&model.function);
    let constants = Constants::new(&index);
    let groups = groups::find(&constants, units);
    let factors = factors::choose(model, &constants, &groups, samples, progress)?;
    let edits = rewrite::Edits::of(&constants, &groups, &factors)?;
    let changed = groups.iter().zip(&factors).filter(|(_, factors)| factors.is_some());
    let values = changed.flat_map(|(group, _)| group.values.iter().copied()).collect();
    edits.apply(&mut model.function)?;
    Ok(values)
}
