//! A text's first token, on which attention comes to rest.
//!
//! Some layer gives it activations a thousand times as large as others, and a later one takes them back. Its logits are
//! what little is left, so errors that suit other tokens turn them into noise. But in between it is much the same row in
//! every text, and GPTQ can keep one row all but exact at little cost to the others.

use ndarray::{Array1, Axis};

use crate::refine::input::InputEncoding;
use crate::refine::observations::Observations;
use crate::refine::problem::Source;
use crate::refine::tuning;

/// The row that the samples start with, encoded as `input`. `None` unless they agree on one.
pub fn first_row(observations: &Observations, input: &InputEncoding) -> Option<Array1<f32>> {
    let problem = observations.problem;
    if problem.source != Source::Text || !problem.layout.is_matrix() {
        return None;
    }
    let samples = problem.inputs.fed();
    let places: Vec<_> =
        (0..samples.len()).filter(|&sample| !samples[sample].is_empty()).map(|sample| (sample, 0)).collect();
    if places.len() < tuning::LEAST_FIRST_ROWS {
        return None;
    }
    let rows = observations.encoded(input, problem.layout.gather(samples, &places));
    let mean = rows.mean_axis(Axis(0))?;
    let shared_power = mean.dot(&mean) * rows.nrows() as f32;
    (shared_power > tuning::LEAST_SINK_SHARE * rows.pow2().sum()).then_some(mean)
}
