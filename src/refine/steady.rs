//! Features of the model's input that hardly moved during calibration, though their weights expect them to.
//!
//! A season or a sensor's setting is such a feature. Whatever is fitted to its one value, in its own
//! layer or in a later one, turns into an error once it moves.

use super::fit::FloatWeight;
use crate::calibrate::{Channels, typical};

/// A steady feature varies the output by less than this share of what a typical one does.
pub const STEADY_SHARE: f32 = 0.1;

/// Below this share of the same, its value is as good as zero, and nothing is fitted to it.
const LEAST_OFFSET: f32 = 0.25;

/// Where an input comes from, which tells how far its channels may stray from what the samples show.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// It has been through no unit. What the user feeds in can change.
    Features,
    /// Its channels are what they are for a reason.
    Hidden,
    /// Its channels will all shift if a steady feature moves.
    AfterSteadyFeature,
}

/// The steady ones among the `channels` that a dot with these `weights` reads.
pub fn steady_features(channels: &Channels, weights: &[FloatWeight]) -> Vec<usize> {
    let mut powers = vec![0.0f32; channels.len()];
    for (_, block) in weights.iter().flat_map(|weight| weight.matrix.blocks()) {
        for (power, row) in powers.iter_mut().zip(block.view().outer_iter()) {
            *power += row.pow2().sum();
        }
    }
    let norms: Vec<_> = powers.into_iter().map(f32::sqrt).collect();
    let contributions: Vec<_> = (0..channels.len()).map(|at| channels.variance(at).sqrt() * norms[at]).collect();
    let typical = typical(&contributions);
    let is_steady = |&at: &usize| {
        contributions[at] < STEADY_SHARE * typical && channels.mean(at).abs() * norms[at] > LEAST_OFFSET * typical
    };
    (0..channels.len()).filter(is_steady).collect()
}
