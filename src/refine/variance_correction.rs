//! Variance correction: stretches a weight's scales until the unit's output varies as much as in float.
//!
//! Clipping and least squares both shrink the output a little. That costs one unit nothing, but it compounds from
//! layer to layer, and leaves a classifier less sure than it should be.

use ndarray::{ArrayView2, Axis};

use super::linear::squared_error;
use super::tuning;
use super::validation::{Candidate, Validation};

pub fn restore(validation: &Validation, candidate: &mut Candidate) {
    let gain = (spread(validation.target) / candidate.spread).sqrt();
    if validation.target.len() < tuning::LEAST_VALUES_FOR_VARIANCE || !tuning::VARIANCE_GAINS.contains(&gain) {
        return;
    }
    candidate.matrix.grid.stretch(gain);
    if validation.corrects_bias {
        candidate.correction.scaled_add((1.0 - gain) as f32, &candidate.mean);
    }
}

/// The sum of squares about each column's mean.
pub fn spread(rows: ArrayView2<f32>) -> f64 {
    squared_error(&(&rows - &(rows.sum_axis(Axis(0)) / rows.nrows() as f32)))
}
