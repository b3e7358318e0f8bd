//! What each channel of an activation holds.

use std::collections::{BTreeMap, HashMap};

use rayon::prelude::*;

use crate::data::Dataset;
use crate::error::Result;
use crate::execute::{Pass, Program, Watcher};
use crate::ir::{Tensor, Value, other_axes, pick};
use crate::model::Model;
use crate::model::units::ChannelMap;
use crate::progress::Progress;
use crate::solve::Range;

/// A tensor as `[outer, channels, inner]`.
pub struct ByChannel {
    data: Tensor,
    channels: usize,
    inner: usize,
}

impl ByChannel {
    pub fn new(tensor: &Tensor, axes: &[usize]) -> Self {
        let shape = tensor.shape();
        let channels = axes.iter().map(|&axis| shape[axis]).product();
        if !axes.windows(2).all(|pair| pair[0] + 1 == pair[1]) {
            return Self { data: as_matrix(tensor, axes), channels, inner: 1 };
        }
        let inner = axes.last().map_or(tensor.len(), |&last| shape[last + 1..].iter().product());
        Self { data: tensor.clone(), channels, inner: inner.max(1) }
    }

    /// One for each outer index.
    fn slabs(&self) -> impl Iterator<Item = &[f32]> {
        self.data.data::<f32>().chunks((self.channels * self.inner).max(1))
    }

    /// A value of each channel in turn, if the channels come last.
    pub fn rows(&self) -> Option<impl Iterator<Item = &[f32]>> {
        (self.inner == 1).then(|| self.slabs())
    }

    /// Consecutive values of one channel, with its number.
    pub fn runs(&self) -> impl Iterator<Item = (usize, &[f32])> {
        self.slabs().flat_map(|slab| slab.chunks(self.inner).enumerate())
    }
}

/// One entry per channel.
#[derive(Clone)]
pub struct Channels {
    pub min: Vec<f32>,
    pub max: Vec<f32>,
    /// The extremes without the sample that set them.
    pub next_min: Vec<f32>,
    pub next_max: Vec<f32>,
    sum: Vec<f32>,
    squares: Vec<f32>,
    nonzero: Vec<f32>,
    /// Values per channel.
    pub count: f32,
}

impl Channels {
    fn empty(channels: usize) -> Self {
        let all = |value| vec![value; channels];
        Self {
            min: all(f32::INFINITY),
            max: all(f32::NEG_INFINITY),
            next_min: all(f32::INFINITY),
            next_max: all(f32::NEG_INFINITY),
            sum: all(0.0),
            squares: all(0.0),
            nonzero: all(0.0),
            count: 0.0,
        }
    }

    /// `None` if there are no values, or some are not finite or are mask sentinels.
    pub fn of(samples: &[Tensor], axes: &[usize]) -> Option<Self> {
        let parts: Vec<_> = samples.par_iter().map(|sample| Self::of_one(&ByChannel::new(sample, axes))).collect();
        let mut all = Self::empty(parts.first()?.len());
        for part in &parts {
            all = all.merged(part);
        }
        (all.count > 0.0 && all.squares.iter().all(|squares| squares.is_finite())).then_some(all)
    }

    pub fn merged(mut self, other: &Self) -> Self {
        self.count += other.count;
        for channel in 0..self.len() {
            self.merge_channel(channel, other);
        }
        self
    }

    fn of_one(tensor: &ByChannel) -> Self {
        let mut all = Self::empty(tensor.channels);
        for slab in tensor.slabs() {
            all.count += tensor.inner as f32;
            if tensor.inner == 1 {
                all.add_row(slab);
                continue;
            }
            for (channel, run) in slab.chunks(tensor.inner).enumerate() {
                all.add_run(channel, run);
            }
        }
        all
    }

    fn add_run(&mut self, channel: usize, run: &[f32]) {
        const LANES: usize = 8;
        fn fold(run: &[f32], start: f32, term: impl Fn(f32) -> f32, join: impl Fn(f32, f32) -> f32) -> f32 {
            let (chunks, rest) = run.as_chunks::<LANES>();
            let mut lanes = [start; LANES];
            for chunk in chunks {
                lanes = std::array::from_fn(|lane| join(lanes[lane], term(chunk[lane])));
            }
            lanes.into_iter().chain(rest.iter().map(|&value| term(value))).fold(start, join)
        }
        let (same, add) = (|value| value, |a, b| a + b);
        self.min[channel] = fold(run, self.min[channel], same, |a, b| if b < a { b } else { a });
        self.max[channel] = fold(run, self.max[channel], same, |a, b| if b > a { b } else { a });
        self.sum[channel] += fold(run, 0.0, same, add);
        self.squares[channel] += fold(run, 0.0, |value| value * value, add);
        self.nonzero[channel] += fold(run, 0.0, |value| f32::from(value != 0.0), add);
    }

    /// One value for each channel.
    fn add_row(&mut self, row: &[f32]) {
        let count = row.len();
        let (min, max, sum) = (&mut self.min[..count], &mut self.max[..count], &mut self.sum[..count]);
        let (squares, nonzero) = (&mut self.squares[..count], &mut self.nonzero[..count]);
        for (channel, &value) in row.iter().enumerate() {
            min[channel] = if value < min[channel] { value } else { min[channel] };
            max[channel] = if value > max[channel] { value } else { max[channel] };
            sum[channel] += value;
            squares[channel] += value * value;
            nonzero[channel] += if value == 0.0 { 0.0 } else { 1.0 };
        }
    }

    fn merge_channel(&mut self, channel: usize, other: &Self) {
        self.next_min[channel] = self.next_min[channel].min(self.min[channel].max(other.min[channel]));
        self.next_max[channel] = self.next_max[channel].max(self.max[channel].min(other.max[channel]));
        self.min[channel] = self.min[channel].min(other.min[channel]);
        self.max[channel] = self.max[channel].max(other.max[channel]);
        self.sum[channel] += other.sum[channel];
        self.squares[channel] += other.squares[channel];
        self.nonzero[channel] += other.nonzero[channel];
    }

    pub fn len(&self) -> usize {
        self.min.len()
    }

    pub fn mean(&self, channel: usize) -> f32 {
        self.sum[channel] / self.count
    }

    pub fn power(&self, channel: usize) -> f32 {
        self.squares[channel] / self.count
    }

    pub fn variance(&self, channel: usize) -> f32 {
        (self.power(channel) - self.mean(channel).powi(2)).max(0.0)
    }

    pub fn peak(&self, channel: usize) -> f32 {
        self.max[channel].max(-self.min[channel])
    }

    pub fn is_never_negative(&self) -> bool {
        self.min.iter().all(|&min| min >= 0.0)
    }

    /// Zeros are stored exactly, so only this share of the values gets rounding noise.
    pub fn nonzero_share(&self, channel: usize) -> f32 {
        self.nonzero[channel] / self.count
    }

    /// Whether the channels' sizes hold for other samples. Rectified features take many rows, since
    /// each kind of sample has a few of its own that are large, and zero in all other kinds.
    pub fn are_representative(&self) -> bool {
        const ROWS_IF_RECTIFIED: f32 = 256.0;
        self.count >= ROWS_IF_RECTIFIED || !self.is_never_negative()
    }

    /// Of all values after `map`.
    pub fn extremes(&self, map: &ChannelMap) -> Range {
        let mapped = |ends: &[f32], pick: fn(f32, f32) -> f32| {
            ends.iter().zip(&map.scale).zip(&map.shift).map(|((end, scale), shift)| end * scale + shift).fold(0.0, pick)
        };
        Range::new(mapped(&self.min, f32::min), mapped(&self.max, f32::max))
    }

    /// Raises sizes towards their mean, the more so the fewer values they rest on: a channel that
    /// happened to stay quiet must not be amplified until it clips.
    pub fn cautious(&self, sizes: impl Iterator<Item = f32>) -> Vec<f32> {
        let sizes: Vec<_> = sizes.collect();
        // A few outlier channels must not raise all the others.
        let mean = (sizes.iter().sum::<f32>() / sizes.len() as f32).min(3.0 * typical(&sizes));
        let floor = mean * (4.0 / self.count.sqrt()).max(0.02);
        sizes.iter().map(|size| (size + floor).max(1e-12)).collect()
    }

    /// By how much a channel's peak must pass a typical one to be more than chance.
    pub fn chance_margin(&self) -> f32 {
        6.0 / self.count.sqrt()
    }
}

/// The channels of some values, over all calls that it has seen. `None` for a value that was not always finite.
pub struct ChannelObserver<'a> {
    /// For each value, the axis of its channels.
    axes: &'a HashMap<Value, usize>,
    seen: BTreeMap<Value, Option<Channels>>,
}

impl<'a> ChannelObserver<'a> {
    /// Of the values in `axes` that `samples` reach and that stay finite. `name` is what the user is told meanwhile.
    pub fn measure(
        model: &Model,
        axes: &'a HashMap<Value, usize>,
        samples: &Dataset,
        name: &str,
        progress: &dyn Progress,
    ) -> Result<BTreeMap<Value, Channels>> {
        let mut total = Self { axes, seen: BTreeMap::new() };
        if !axes.is_empty() {
            let program = Program::observing(model, samples, &axes.keys().copied().collect::<Vec<_>>())?;
            let merge = |sample: Self| {
                sample.seen.into_iter().for_each(|(value, channels)| total.add(value, channels));
                Ok(())
            };
            Pass { name, programs: &[&program], samples, progress }
                .watch(|_| Self { axes, seen: BTreeMap::new() }, merge)?;
        }
        Ok(total.seen.into_iter().filter_map(|(value, channels)| Some((value, channels?))).collect())
    }

    fn add(&mut self, value: Value, channels: Option<Channels>) {
        let merged = match self.seen.remove(&value) {
            Some(earlier) => earlier.zip(channels).map(|(earlier, later)| earlier.merged(&later)),
            None => channels,
        };
        self.seen.insert(value, merged);
    }
}

impl Watcher for ChannelObserver<'_> {
    fn observe(&mut self, value: Value, tensor: &Tensor) {
        self.add(value, Channels::of(&[tensor.clone().widened()], &[self.axes[&value]]));
    }
}

/// The upper quartile, which neither a few outliers nor many dead channels move.
pub fn typical(sizes: &[f32]) -> f32 {
    let mut sorted = sizes.to_vec();
    sorted.sort_by(f32::total_cmp);
    sorted[sizes.len() * 3 / 4]
}

/// `scale`, with a geometric mean of one, which leaves the tensor's magnitude as it was.
pub fn normalized(scale: impl Iterator<Item = f32>) -> Vec<f32> {
    const WIDEST: f32 = 1e3;
    let scale: Vec<_> = scale.collect();
    let centre = libm::expf(scale.iter().map(|&factor| libm::logf(factor)).sum::<f32>() / scale.len() as f32);
    scale.iter().map(|factor| (factor / centre).clamp(WIDEST.recip(), WIDEST)).collect()
}

/// A dot's input with one column for each index of `axes`.
pub fn as_matrix(tensor: &Tensor, axes: &[usize]) -> Tensor {
    let others = other_axes(tensor.shape().len(), axes);
    let count = |axes: &[usize]| pick(tensor.shape(), axes).iter().product();
    tensor.transposed(&[&others, axes].concat()).reshaped(&[count(&others), count(axes)])
}
