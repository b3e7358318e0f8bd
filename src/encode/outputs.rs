//! What the tensors at a model's end need, so that its outputs keep their meaning under `--full-integer`.

use std::collections::HashSet;

use crate::ir::{Value, other_axes};
use crate::model::Constants;
use crate::model::units::{Tail, Unit, decoding_values};
use crate::solve::{Distribution, Format, Method, Range};

/// The last layers, and all that follows them.
pub(super) struct Ends<'a> {
    pub decoding: HashSet<Value>,
    /// Each with the value that it gives, after its bias and activation.
    pub last_layers: Vec<(&'a Unit, Value)>,
    /// What the last layers and the decoding read, and what the function returns. A rare large value there is
    /// a detection, and no outlier.
    pub exposed: HashSet<Value>,
}

impl<'a> Ends<'a> {
    pub fn find(constants: &Constants, units: &[&'a Unit]) -> Self {
        let function = constants.index.function;
        let layers = || units.iter().filter(|unit| !unit.is_gather());
        let results: HashSet<_> = layers().map(|unit| unit.result).collect();
        let decoding =
            decoding_values(function, |op| op.results.first().is_some_and(|result| results.contains(result)));
        let last = layers().filter(|unit| decoding.contains(&unit.result));
        let last_layers = last.map(|&unit| (unit, Tail::of(constants, unit).output)).collect();

        let mut exposed = decoding.clone();
        exposed.extend(function.body().returned());
        for op in decoding.iter().filter_map(|&value| constants.index.definition(value)) {
            exposed.extend(&op.operands);
        }
        Self { decoding, last_layers, exposed }
    }

    pub fn is_last_result(&self, value: Value) -> bool {
        self.last_layers.iter().any(|&(_, output)| output == value)
    }
}

/// All that was seen, and room for samples to come. The further the largest sample's peak lies beyond the usual
/// one's, the longer is the tail. A value that has a bound, or never changes its sign, keeps that.
pub(super) fn with_headroom(distribution: &Distribution) -> Range {
    const SHARE_OF_GAP: f64 = 0.5;
    let (seen, usual) = (distribution.extremes, distribution.mean_extremes);
    let below = SHARE_OF_GAP * (usual.min - seen.min).max(0.0);
    grown(seen, below, SHARE_OF_GAP * (seen.max - usual.max).max(0.0))
}

/// True if a few samples have values far beyond all others, as a detector's logits do where there is an object.
/// Every layer before has rare large values there too.
pub(super) fn has_rare_peaks(distribution: &Distribution) -> bool {
    const SHARE_OF_RANGE: f64 = 0.2;
    let seen = distribution.extremes;
    let least_error = Method::Mse.range(distribution, Format::activation(8, false), Method::PERCENTILES);
    let falls_short = |range: Range| seen.width() - range.width() > SHARE_OF_RANGE * seen.width();
    falls_short(least_error) && falls_short(distribution.mean_extremes)
}

/// Sixteen bits can afford a range that is four times as wide.
pub(super) fn with_wide_headroom(seen: Range) -> Range {
    grown(seen, 1.5 * seen.width(), 1.5 * seen.width())
}

fn grown(seen: Range, below: f64, above: f64) -> Range {
    let min = if seen.min >= 0.0 { (seen.min - below).max(0.0) } else { seen.min - below };
    let max = if seen.max <= 0.0 { (seen.max + above).min(0.0) } else { seen.max + above };
    Range { min, max }.rounded()
}

/// A grid holds zero, so values that lie far from it get few codes.
pub(super) fn is_far_from_zero(seen: Range) -> bool {
    seen.width() > 0.0 && seen.with_zero().width() > 4.0 * seen.width()
}

/// True if some channels of a last layer would get few of the codes that span `seen`: their offsets take up most of
/// the range, or their weights are far smaller than those of others.
pub(super) fn has_unlike_channels(constants: &Constants, unit: &Unit, seen: Range) -> bool {
    const WIDEST_SPREAD: f64 = 16.0;
    let tail = Tail::of(constants, unit);
    let (peak, offset) = (seen.symmetric().max, tail.bias.iter().fold(0.0, |most, bias| bias.abs().max(most)));
    if tail.output == tail.linear && offset > 0.0 && (peak - offset).abs() < peak / WIDEST_SPREAD {
        return true;
    }
    let gains: Vec<_> = channel_gains(constants, unit).into_iter().flatten().filter(|&gain| gain > 0.0).collect();
    gains.iter().copied().fold(0.0, f64::max) > WIDEST_SPREAD * gains.iter().copied().fold(f64::INFINITY, f64::min)
}

/// The length of each output channel's weights. `None` for a layer as large as only a classifier's is.
fn channel_gains(constants: &Constants, unit: &Unit) -> Option<Vec<f64>> {
    const MOST_WEIGHTS: usize = 1 << 18;
    let (side, _) = unit.weight().filter(|(_, view)| view.len() <= MOST_WEIGHTS)?;
    let weights = constants.get(unit.operands[side].value).ok()?;
    let summed = unit.geometry.reduced_axes(side, weights.shape().len());
    let depth: usize = summed.iter().map(|&axis| weights.shape()[axis]).product();
    let by_channel = weights.transposed(&[other_axes(weights.shape().len(), &summed), summed].concat());
    let length = |row: &[f32]| row.iter().map(|&weight| f64::from(weight).powi(2)).sum::<f64>().sqrt();
    Some(by_channel.to_f32().chunks(depth.max(1)).map(length).collect())
}
