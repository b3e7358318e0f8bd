//! Chooses what happens to an activation on its way into the units: its smoothing and its range.

use ndarray::{Array2, ArrayView1, ArrayView2, Axis, CowArray, Ix2};
use serde::{Deserialize, Serialize};

use super::clipping::best_range;
use super::grouped::grouped_product;
use super::linear::squared_error;
use super::observations::Observations;
use super::problem::LayerProblem;
use super::rows::RowLayout;
use super::smoothquant::{Smoother, Smoothing, divided};
use super::steps::Refinement;
use crate::engine::for_each_band;
use crate::model::units::ChannelMap;
use crate::rewrite::recipe::Cast;
use crate::solve::Range;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct InputEncoding {
    pub map: Option<ChannelMap>,
    pub cast: Option<Cast>,
}

impl InputEncoding {
    /// Mapped `rows`, after the cast.
    pub fn rounded(&self, mut rows: Array2<f32>) -> Array2<f32> {
        let Some(cast) = &self.cast else { return rows };
        let fixed = cast.is_static().then(|| cast.format.levels(cast.range()));
        for_each_band(rows.view_mut(), Axis(0), |_, mut band| {
            for mut row in band.outer_iter_mut() {
                let levels = fixed.unwrap_or_else(|| cast.format.levels_of_row(peak(row.view())));
                row.mapv_inplace(|value| levels.round_trip(value));
            }
        });
        rows
    }

    /// The weights that give the same result from the mapped input.
    pub fn smoothed<'w>(&self, weights: ArrayView2<'w, f32>, layout: &RowLayout) -> CowArray<'w, f32, Ix2> {
        match &self.map {
            Some(map) => divided(weights, layout, &map.scale).into(),
            None => weights.into(),
        }
    }
}

pub fn peak(row: ArrayView1<f32>) -> f32 {
    row.fold(0.0, |peak, value| value.abs().max(peak))
}

/// The best of: the `quick` range, the range by output error, and that with smoothing.
pub fn choose(observations: &Observations, quick: &InputEncoding) -> InputEncoding {
    let (LayerProblem { inputs, steps, .. }, channels) = (observations.problem, &observations.channels);
    if !steps.has(Refinement::Smoothing) && !steps.has(Refinement::Ranges) {
        return quick.clone();
    }
    let smoother = Smoother::new(observations, quick.cast.as_ref().map(|cast| cast.format));
    let problem = observations.problem;
    if steps.has(Refinement::Smoothing) && quick.cast.is_none() && problem.group_sizes().is_some() && !problem.is_tied()
    {
        return InputEncoding { map: Some(smoother.for_groups()), cast: None };
    }
    let identity = smoother.identity();
    let smoothing = if steps.has(Refinement::Smoothing) { smoother.best(&identity) } else { None };
    let Some(quick_cast) = quick.cast.as_ref().filter(|cast| cast.is_static()) else {
        return InputEncoding { map: smoothing.map(|smoothing| smoothing.map), cast: quick.cast.clone() };
    };

    let widening = unseen_reach(observations, &identity, quick_cast.range());
    let mut best = quick.clone();
    let mut least_error = expected_error(observations, &identity, quick);
    for candidate in [&identity].into_iter().chain(&smoothing) {
        let Smoothing { map, outliers, .. } = candidate;
        let range = if steps.has(Refinement::Ranges) {
            best_range(channels, inputs.fed(), map, outliers, &smoother.importance, quick_cast.format)
        } else {
            channels.extremes(map)
        };
        let range = range.scaled(widening).rounded();
        let map = Some(map.clone()).filter(|map| !map.is_identity());
        let encoding = InputEncoding { map, cast: Some(Cast::per_tensor(quick_cast.format, range)) };
        let error = expected_error(observations, candidate, &encoding);
        if error < least_error {
            (best, least_error) = (encoding, error);
        }
    }
    best
}

/// Calibration may have seen more samples or trips than refinement does. This is how far its range,
/// `quick`, reaches past the values that are here.
fn unseen_reach(observations: &Observations, identity: &Smoothing, quick: Range) -> f64 {
    if observations.problem.inputs.is_without_padding {
        return 1.0;
    }
    let seen = observations.channels.extremes(&identity.map).for_activation();
    Range::union(&[seen, quick]).width() / seen.width()
}

/// Per row of the result: what the cast costs on the held-out rows, what it is likely to cost on the
/// outliers of new samples, and what rounding the smoothed weights will.
fn expected_error(observations: &Observations, smoothing: &Smoothing, encoding: &InputEncoding) -> f64 {
    let encoded = observations.encoded(encoding, observations.held_out.clone());
    let lost = observations.mapped(Some(&smoothing.map.inverse()), encoded) - &observations.held_out;
    let blocks = observations.problem.weights.iter().flat_map(|weight| weight.matrix.blocks());
    let at_output = blocks.map(|(_, block)| squared_error(&grouped_product(lost.view(), block.view())));
    let measured = at_output.sum::<f64>() / lost.nrows() as f64;
    let clipped = encoding.cast.as_ref().map_or(0.0, |cast| smoothing.outliers.clipping_error(cast.range()));
    measured + clipped / f64::from(observations.channels.count) + smoothing.weight_noise
}
