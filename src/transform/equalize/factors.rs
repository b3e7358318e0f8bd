//! Chooses each group's factors from the sizes that its channels have on the samples.

use std::collections::HashMap;

use super::groups::{Group, channels_read};
use crate::calibrate::{ChannelObserver, ChannelRanges, Channels, normalized};
use crate::data::Dataset;
use crate::error::Result;
use crate::ir::Tensor;
use crate::model::units::{Geometry, Unit};
use crate::model::{Constants, Model};
use crate::progress::Progress;

const MOST_SAMPLES: usize = 512;

/// A channel is multiplied by its size to the power of minus one of these.
const STRENGTHS: [f32; 3] = [0.5, 0.75, 1.0];

/// Fewer values of a channel do not show how large it can get.
const LEAST_VALUES: f32 = 256.0;

/// The share of the noise that factors may leave. Less gain is not worth the risk of clipping, or a gate's time.
const MOST_NOISE_LEFT: f64 = 0.25;

/// GPTQ will remove about half of the noise that rounding the weights to nearest adds.
pub const WEIGHT_NOISE_LEFT: f64 = 0.5;

pub struct Factors {
    pub scale: Vec<f32>,
    /// Below this, the input of no gated activation matters, once it has the factors.
    pub floor: f32,
}

/// For each group. `None` leaves it as it is.
pub fn choose(
    model: &Model,
    constants: &Constants,
    groups: &[Group],
    samples: &Dataset,
    progress: &dyn Progress,
) -> Result<Vec<Option<Factors>>> {
    let rounded: Vec<_> = groups.iter().map(|group| group.rounded(constants)).collect();
    let axes: HashMap<_, _> = rounded.iter().flatten().map(|(member, _)| (member.value, member.axis)).collect();
    let seen = ChannelObserver::measure(model, &axes, &samples.spread(MOST_SAMPLES), "Equalizing", progress)?;
    let mut factors = Vec::new();
    for (group, rounded) in groups.iter().zip(rounded) {
        let tensors =
            rounded.iter().map(|&(member, floor)| Some(Rounded { channels: seen.get(&member.value)?, floor }));
        let mut readers = Vec::new();
        for (unit, input) in &group.consumers {
            let weights = constants.get(unit.operands[1].value)?.widened();
            readers.extend(seen.get(&input.value).map(|input| Reader { unit, weights, input }));
        }
        let tensors: Option<Vec<_>> = tensors.collect();
        factors.push(tensors.and_then(|tensors| best_factors(&tensors, &readers)));
    }
    Ok(factors)
}

/// A tensor that gets a cast.
struct Rounded<'a> {
    channels: &'a Channels,
    floor: f32,
}

impl Rounded<'_> {
    fn ends(&self, channel: usize) -> [f32; 2] {
        [self.channels.min[channel].max(self.floor).min(0.0), self.channels.max[channel].max(0.0)]
    }

    /// The top of the range that each channel needs.
    fn range_tops(&self, importance: &[f32], is_read_apart: bool) -> Vec<f32> {
        let ends = (0..self.channels.len()).map(|channel| self.ends(channel)).collect();
        let ranges = ChannelRanges { channels: self.channels, ends, importance };
        if is_read_apart { ranges.for_depthwise() } else { ranges.for_sum() }
    }

    /// The least value that matters, once the channels have their `factors`.
    fn lowest(&self, factors: &[f32]) -> f32 {
        factors.iter().enumerate().map(|(channel, factor)| self.ends(channel)[0] * factor).fold(0.0, f32::min)
    }

    /// Between two codes, once the channels have their `factors`.
    fn step(&self, factors: &[f32]) -> f64 {
        let highest =
            factors.iter().enumerate().map(|(channel, factor)| self.ends(channel)[1] * factor).fold(0.0, f32::max);
        f64::from(highest - self.lowest(factors)) / 255.0
    }
}

/// A unit that reads the group.
struct Reader<'a> {
    unit: &'a Unit,
    weights: Tensor,
    input: &'a Channels,
}

impl Reader<'_> {
    fn is_depthwise(&self) -> bool {
        matches!(&self.unit.geometry, Geometry::Convolution(convolution) if convolution.feature_groups == self.input.len())
    }

    /// The noise over the signal of its outputs, from its rounded input and its rounded weights.
    fn noise(&self, factors: &[f32]) -> f64 {
        let step = Rounded { channels: self.input, floor: f32::NEG_INFINITY }.step(factors);
        let shape = self.weights.shape();
        let outputs = shape[shape.len() - 1];
        let mut columns = vec![Column::default(); outputs];
        let weights = self.weights.data::<f32>().iter().zip(channels_read(self.unit, shape));
        for (position, (&weight, channel)) in weights.enumerate() {
            let (column, factor) = (&mut columns[position % outputs], f64::from(factors[channel]));
            let (weight, variance) =
                (f64::from(weight) / factor, f64::from(self.input.variance(channel)) * factor * factor);
            column.peak = column.peak.max(weight.abs());
            column.gain += weight * weight;
            column.input_variance += variance;
            column.signal += weight * weight * variance;
        }
        let noise = |column: &Column| {
            step * step * column.gain + WEIGHT_NOISE_LEFT * (column.peak / 127.0).powi(2) * column.input_variance
        };
        let signal: f64 = columns.iter().map(|column| column.signal).sum();
        columns.iter().map(noise).sum::<f64>() / 12.0 / signal.max(f64::MIN_POSITIVE)
    }
}

/// Sums over the weights of one output channel.
#[derive(Clone, Default)]
struct Column {
    peak: f64,
    gain: f64,
    input_variance: f64,
    signal: f64,
}

fn best_factors(tensors: &[Rounded], readers: &[Reader]) -> Option<Factors> {
    let sizes = sizes_of_channels(tensors, readers)?;
    let noise = |factors: &[f32]| readers.iter().map(|reader| reader.noise(factors)).sum::<f64>();
    let (mut best, mut least_noise) = (None, MOST_NOISE_LEFT * noise(&vec![1.0; sizes.len()]));
    for strength in STRENGTHS {
        let factors = normalized(sizes.iter().map(|&size| libm::powf(size, -strength)));
        let with_factors = noise(&factors);
        if with_factors < least_noise {
            (best, least_noise) = (Some(factors), with_factors);
        }
    }
    let scale = best?;
    let gated = tensors.iter().filter(|tensor| tensor.floor.is_finite());
    Some(Factors { floor: gated.map(|tensor| tensor.lowest(&scale)).fold(0.0, f32::min), scale })
}

/// A channel is as large as it gets in any tensor, beside the others of that tensor. `None` if too little was seen.
fn sizes_of_channels(tensors: &[Rounded], readers: &[Reader]) -> Option<Vec<f32>> {
    let readers: Vec<_> = readers.iter().filter(|reader| reader.input.count >= LEAST_VALUES).collect();
    let mut importance = vec![0.0; readers.first()?.input.len()];
    for Reader { unit, weights, .. } in &readers {
        for (weight, channel) in weights.data::<f32>().iter().zip(channels_read(unit, weights.shape())) {
            importance[channel] += weight * weight;
        }
    }
    let is_read_apart = readers.iter().all(|reader| reader.is_depthwise());
    let mut sizes = vec![0.0f32; importance.len()];
    for tensor in tensors.iter().filter(|tensor| tensor.channels.count >= LEAST_VALUES) {
        let tops = tensor.range_tops(&importance, is_read_apart);
        let largest = tops.iter().copied().fold(0.0, f32::max);
        for (size, top) in sizes.iter_mut().zip(tops) {
            *size = size.max(top / largest);
        }
    }
    Some(sizes)
}
