//! How many samples fit in memory at each depth of the network.

use std::collections::HashMap;

use super::tuning;
use crate::engine::Plan;
use crate::error::Result;
use crate::execute::stages::Liveness;
use crate::ir::{Tensor, Value};
use crate::model::Model;

/// Fewer would give little but chance, so these are taken whatever they cost.
const LEAST_SAMPLES: usize = 16;

/// Time must not grow with the samples, so only a tiny model takes more than this many.
const MOST_SAMPLES: usize = 128;
const MOST_SAMPLES_IF_TINY: usize = 8192;

/// A convolutional network's first layers hold the most, and its last ones need the most samples.
/// So some samples go through from the start, and the others join where all of them fit.
#[derive(Debug, PartialEq)]
pub struct Schedule {
    pub early: usize,
    pub total: usize,
    /// The stop at which the others join, if they ever fit.
    pub late_stop: Option<usize>,
}

/// `bytes` is what one of the `available` samples holds at each stop.
pub fn schedule(bytes: &[usize], available: usize) -> Schedule {
    let mut peaks_from = vec![1; bytes.len() + 1];
    for stop in (0..bytes.len()).rev() {
        peaks_from[stop] = peaks_from[stop + 1].max(bytes[stop]);
    }
    let total =
        (tuning::NEGLIGIBLE_ACTIVATION_BYTES / peaks_from[0]).clamp(MOST_SAMPLES, MOST_SAMPLES_IF_TINY).min(available);
    let early = (tuning::ENOUGH_ACTIVATION_BYTES / peaks_from[0]).max(LEAST_SAMPLES).min(total);
    let late_stop =
        (0..bytes.len()).find(|&stop| peaks_from[stop].saturating_mul(total) <= tuning::ENOUGH_ACTIVATION_BYTES);
    Schedule { early, total, late_stop }
}

/// What a sample like `inputs` holds at each position, with one trip's worth of the `nested` values.
pub fn live_bytes(model: &Model, liveness: &Liveness, nested: &[Value], inputs: &[Tensor]) -> Result<Vec<usize>> {
    let mut lives: Vec<_> = liveness.lives().collect();
    for &value in nested {
        lives.extend(liveness.owner(value).map(|owner| (value, owner + 1..owner + 2)));
    }
    let counts = element_counts(model, lives.iter().map(|(value, _)| *value), inputs)?;
    let mut changes = vec![0i128; liveness.end() + 2];
    for (value, life) in lives {
        let bytes = counts[&value] as i128 * size_of::<f32>() as i128;
        changes[life.start] += bytes;
        changes[life.end] -= bytes;
    }
    let (mut totals, mut total) = (Vec::new(), 0);
    for change in changes {
        total += change;
        totals.push(usize::try_from(total).unwrap_or(usize::MAX));
    }
    Ok(totals)
}

/// Only a run tells the size of a dynamic axis.
fn element_counts(
    model: &Model,
    values: impl Iterator<Item = Value>,
    inputs: &[Tensor],
) -> Result<HashMap<Value, usize>> {
    let (mut counts, mut dynamic) = (HashMap::new(), Vec::new());
    for value in values {
        let count = model.function.values[value].element_count();
        if count.is_none() {
            dynamic.push(value);
        }
        counts.insert(value, count.unwrap_or(0));
    }
    if !dynamic.is_empty() {
        let plan = Plan::new(&model.rest, &model.function.without_results(), &dynamic)?;
        plan.run_observed(inputs, &mut |value, tensor| {
            counts.insert(value, tensor.len());
        })?;
    }
    Ok(counts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_that_do_not_fit_at_first_join_where_they_do() {
        let bytes = [100, 350, 50, 10].map(|share| share * tuning::ENOUGH_ACTIVATION_BYTES / 7000);
        assert_eq!(schedule(&bytes, 500), Schedule { early: 20, total: 128, late_stop: Some(2) });
        assert_eq!(schedule(&[1 << 30], 500), Schedule { early: 16, total: 128, late_stop: None });
    }

    #[test]
    fn a_tiny_model_takes_every_sample() {
        let all = Schedule { early: 500, total: 500, late_stop: Some(0) };
        assert_eq!(schedule(&[8192], 500), all);
    }
}
