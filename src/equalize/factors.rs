//! Chooses each group's factors from the sizes that its channels have on the samples.

use std::collections::HashMap;

use super::groups::{Group, Member, channels_read};
use crate::dataset::Dataset;
use crate::engine::{self, Plan};
use crate::error::Result;
use crate::import::Model;
use crate::ir::{Tensor, Value};
use crate::progress::Progress;
use crate::refine::{Channels, normalized};
use crate::units::{Constants, Unit};

const MOST_SAMPLES: usize = 128;

/// A channel is multiplied by its size to the power of minus one of these.
const STRENGTHS: [f32; 4] = [0.25, 0.5, 0.75, 1.0];

fn knob(name: &str, default: f32) -> f32 {
    std::env::var(name).ok().and_then(|text| text.parse().ok()).unwrap_or(default)
}

/// For each group. `None` leaves it as it is.
pub fn choose(
    model: &Model,
    constants: &Constants,
    groups: &[Group],
    samples: &Dataset,
    progress: &dyn Progress,
) -> Result<Vec<Option<Vec<f32>>>> {
    let rounded: Vec<_> = groups.iter().map(|group| group.rounded(constants)).collect();
    let members: Vec<_> = rounded.iter().flatten().map(|&(member, _)| member).collect();
    let seen = observe(model, &members, &samples.spread(MOST_SAMPLES), progress)?;
    let mut factors = Vec::new();
    for (group, rounded) in groups.iter().zip(rounded) {
        let tensors = rounded.iter().map(|&(member, floor)| Some(Rounded { channels: seen.get(&member.value)?.as_ref()?, floor }));
        let mut readers = Vec::new();
        for (unit, input) in &group.consumers {
            let weights = constants.get(unit.operands[1].value)?.widened();
            readers.extend(seen.get(&input.value).and_then(Option::as_ref).map(|input| Reader { unit, weights, input }));
        }
        let tensors: Option<Vec<_>> = tensors.collect();
        factors.push(tensors.and_then(|tensors| best_factors(&tensors, &readers, !group.gated.is_empty())));
    }
    Ok(factors)
}

/// `None` for a value that is not finite on every sample.
fn observe(model: &Model, members: &[Member], samples: &Dataset, progress: &dyn Progress) -> Result<HashMap<Value, Option<Channels>>> {
    let axes: HashMap<_, _> = members.iter().map(|member| (member.value, member.axis)).collect();
    let mut totals: HashMap<Value, Option<Channels>> = HashMap::new();
    if axes.is_empty() {
        return Ok(totals);
    }
    let mut values: Vec<_> = axes.keys().copied().collect();
    values.sort_unstable();
    let plan = Plan::new(&model.rest, &model.function.without_results(), &values)?;
    let of_sample = |number: usize| {
        let mut seen = Vec::new();
        plan.run_observed(&samples.load(number)?.inputs, &mut |value, tensor| {
            seen.push((value, Channels::of(&[tensor.clone().widened()], &[axes[&value]])));
        })?;
        Ok(seen)
    };
    progress.begin("Equalizing", samples.len());
    engine::map_samples(samples.len(), of_sample, |_, seen| {
        for (value, own) in seen {
            let merged = match totals.remove(&value) {
                Some(total) => total.zip(own).map(|(total, own)| total.merged(&own)),
                None => own,
            };
            totals.insert(value, merged);
        }
        progress.advance();
        Ok(())
    })?;
    Ok(totals)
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

    fn sizes(&self) -> Vec<f32> {
        let size = |channel: usize| {
            let [low, high] = self.ends(channel);
            high.max(-low * if self.floor.is_finite() { knob("EQ_K", 1.0) } else { 1.0 })
        };
        self.channels.cautious((0..self.channels.len()).map(size))
    }

    /// Between two codes, once the channels have their `factors`.
    fn step(&self, factors: &[f32]) -> f64 {
        let (mut lowest, mut highest) = (0.0f32, 0.0f32);
        for (channel, factor) in factors.iter().enumerate() {
            let [low, high] = self.ends(channel);
            (lowest, highest) = (lowest.min(low * factor), highest.max(high * factor));
        }
        f64::from(highest - lowest) / 255.0
    }
}

/// A unit that reads the group.
struct Reader<'a> {
    unit: &'a Unit,
    weights: Tensor,
    input: &'a Channels,
}

impl Reader<'_> {
    /// The noise over the signal of its outputs, from inputs that are off by `step` and from its rounded weights.
    fn noise(&self, factors: &[f32], squared_steps: f64) -> f64 {
        /// Error-compensated rounding will remove about half of the weights' noise.
        const WEIGHT_NOISE_LEFT: f64 = 0.5;
        let shape = self.weights.shape();
        let outputs = shape[shape.len() - 1];
        let mut columns = vec![Column::default(); outputs];
        let weights = self.weights.data::<f32>().iter().zip(channels_read(self.unit, shape));
        for (position, (&weight, channel)) in weights.enumerate() {
            let (column, factor) = (&mut columns[position % outputs], f64::from(factors[channel]));
            let (weight, variance) = (f64::from(weight) / factor, f64::from(self.input.variance(channel)) * factor * factor);
            column.peak = column.peak.max(weight.abs());
            column.gain += weight * weight;
            column.input_variance += variance;
            column.signal += weight * weight * variance;
        }
        let noise = |column: &Column| {
            squared_steps * column.gain + WEIGHT_NOISE_LEFT * (column.peak / 127.0).powi(2) * column.input_variance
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

fn best_factors(tensors: &[Rounded], readers: &[Reader], is_gated: bool) -> Option<Vec<f32>> {
    /// Fewer values of a channel do not show how large it can get.
    const LEAST_VALUES: f32 = 256.0;
    let spatial: Vec<_> = tensors.iter().filter(|tensor| tensor.channels.count >= LEAST_VALUES).collect();
    let channels = spatial.first()?.channels.len();
    // A channel is as large as it gets in any tensor, beside the others of that tensor.
    let mut sizes = vec![0.0f32; channels];
    for tensor in &spatial {
        let own = tensor.sizes();
        let largest = own.iter().copied().fold(0.0, f32::max);
        for (size, own) in sizes.iter_mut().zip(own) {
            *size = size.max(own / largest);
        }
    }

    let noise = |factors: &[f32]| -> f64 {
        let squared_steps = tensors.iter().map(|tensor| tensor.step(factors).powi(2)).sum();
        readers.iter().map(|reader| reader.noise(factors, squared_steps)).sum()
    };
    let _ = is_gated;
    let (mut best, mut least_noise) = (None, f64::from(knob("EQ_GAIN", 0.8)) * noise(&vec![1.0; channels]));
    for strength in STRENGTHS.into_iter().filter(|&own| own <= knob("EQ_MAX", 1.0)) {
        let factors = normalized(sizes.iter().map(|&size| libm::powf(size, -strength)));
        let own = noise(&factors);
        if std::env::var("EQ_LOG").is_ok() {
            eprintln!("{} {strength} {:.1} from {:.1}", readers[0].unit.name, -10.0 * own.log10(), -10.0 * noise(&vec![1.0; channels]).log10());
        }
        if own < least_noise {
            (best, least_noise) = (Some(factors), own);
        }
    }
    best
}
