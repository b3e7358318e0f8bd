//! What each channel of an activation holds, and the range that serves a unit's output best.

use rayon::prelude::*;

use crate::ir::Tensor;
use crate::solve::{Bins, Format, Grid, Method, Range};
use crate::units::ChannelMap;

/// How many values a record stands for: its neighbours are clipped with it, and the worst samples
/// are rarer than any that we see. This and the next were tuned on the benchmark models.
const RECORD_WEIGHT: f32 = 32.0;

/// The share of a channel's values that is taken to be as loud as the loud channels' peaks.
const WAKING_CHANCE: f32 = 2e-6;

/// A channel whose peak is within this many standard deviations holds no surprises.
const STEADY_PEAK: f32 = 3.0;

/// A tensor as `[outer, channels, inner]`.
struct ByChannel {
    data: Tensor,
    channels: usize,
    inner: usize,
}

impl ByChannel {
    fn new(tensor: &Tensor, axes: &[usize]) -> Self {
        let shape = tensor.shape();
        let channels = axes.iter().map(|&axis| shape[axis]).product();
        if axes.windows(2).all(|pair| pair[0] + 1 == pair[1]) {
            return Self {
                data: tensor.clone(),
                channels,
                inner: axes.last().map_or(tensor.len(), |&last| shape[last + 1..].iter().product()).max(1),
            };
        }
        let order: Vec<_> = (0..shape.len()).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect();
        Self { data: tensor.transposed(&order), channels, inner: 1 }
    }

    fn slabs(&self) -> impl Iterator<Item = &[f32]> {
        self.data.data::<f32>().chunks((self.channels * self.inner).max(1))
    }
}

/// One entry per channel.
#[derive(Clone)]
pub struct Channels {
    pub min: Vec<f32>,
    pub max: Vec<f32>,
    /// The extremes without the sample that set them.
    next_min: Vec<f32>,
    next_max: Vec<f32>,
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
        parts.iter().for_each(|part| (0..all.len()).for_each(|channel| all.merge_channel(channel, part, channel)));
        all.count = parts.iter().map(|part| part.count).sum();
        (all.count > 0.0 && all.squares.iter().all(|squares| squares.is_finite())).then_some(all)
    }

    fn of_one(tensor: &ByChannel) -> Self {
        const LANES: usize = 32;
        let mut all = Self::empty(tensor.channels);
        for slab in tensor.slabs() {
            all.count += tensor.inner as f32;
            if tensor.inner == 1 {
                all.add_row(slab);
                continue;
            }
            for (channel, run) in slab.chunks(tensor.inner).enumerate() {
                // Merging a lane costs as much as adding many values to it.
                let mut lanes = Self::empty((run.len() / 8).next_power_of_two().min(LANES));
                run.chunks(lanes.len()).for_each(|chunk| lanes.add_row(chunk));
                (0..lanes.len()).for_each(|lane| all.merge_channel(channel, &lanes, lane));
            }
        }
        all
    }

    /// One value for each of the first channels.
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

    fn merge_channel(&mut self, channel: usize, other: &Self, theirs: usize) {
        self.next_min[channel] = self.next_min[channel].min(self.min[channel].max(other.min[theirs]));
        self.next_max[channel] = self.next_max[channel].max(self.max[channel].min(other.max[theirs]));
        self.min[channel] = self.min[channel].min(other.min[theirs]);
        self.max[channel] = self.max[channel].max(other.max[theirs]);
        self.sum[channel] += other.sum[theirs];
        self.squares[channel] += other.squares[theirs];
        self.nonzero[channel] += other.nonzero[theirs];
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

    /// Zeros are stored exactly, so only this share of the values gets rounding noise.
    pub fn nonzero_share(&self, channel: usize) -> f32 {
        self.nonzero[channel] / self.count
    }

    /// Whether the channels' sizes can be trusted. Rectified features take many rows, since each
    /// kind of sample has a few of its own that are loud, and quiet in all other kinds.
    pub fn foretell_other_samples(&self) -> bool {
        const ROWS_IF_RECTIFIED: f32 = 256.0;
        self.count >= ROWS_IF_RECTIFIED || self.min.iter().any(|&min| min < 0.0)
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
        let mut sorted = sizes.clone();
        sorted.sort_by(f32::total_cmp);
        // A few outlier channels must not raise all the others.
        let typical = (sizes.iter().sum::<f32>() / sizes.len() as f32).min(3.0 * sorted[sorted.len() * 3 / 4]);
        let floor = typical * (4.0 / self.count.sqrt()).max(0.02);
        sizes.iter().map(|size| (size + floor).max(1e-12)).collect()
    }

    /// The outliers that new samples will bring, after a `map` that follows the channels' sizes with
    /// `strength`. An error in channel `c` of the original counts `importance[c]` times.
    pub fn outliers(&self, map: &ChannelMap, strength: f32, importance: &[f32]) -> Outliers {
        let weighted = |channel: usize, value: f32, scale: f32, times: f32| {
            (value * scale, f64::from(times * importance[channel] / (scale * scale)))
        };
        let centred = |channel: usize, value: f32| value + map.shift[channel] / map.scale[channel];
        let farthest = |low: f32, high: f32| if high > -low { high } else { low };
        let peaks = |min: &[f32], max: &[f32]| {
            (0..self.len())
                .map(|channel| farthest(centred(channel, min[channel]), centred(channel, max[channel])))
                .collect::<Vec<_>>()
        };
        let sizes =
            |peaks: &[f32]| self.cautious(peaks.iter().map(|peak| if peak.is_finite() { peak.abs() } else { 0.0 }));

        // Without the sample that set a channel's record, the map would have amplified it further.
        let records = peaks(&self.min, &self.max);
        let surprises = sizes(&records)
            .into_iter()
            .zip(sizes(&peaks(&self.next_min, &self.next_max)))
            .map(|(size, next)| (size / next).clamp(1.0, 16.0));
        let broken = surprises.enumerate().map(|(channel, surprise)| {
            weighted(
                channel,
                records[channel],
                map.scale[channel] * libm::powf(surprise, strength.max(0.5)),
                RECORD_WEIGHT,
            )
        });

        // An unusual sample can make a channel that seldom fired in ours as loud as its neighbours.
        let swing =
            |channel: usize| farthest(self.min[channel] - self.mean(channel), self.max[channel] - self.mean(channel));
        let mut swings: Vec<_> = (0..self.len()).map(swing).collect();
        swings.sort_by(|a, b| a.abs().total_cmp(&b.abs()));
        let loud = swings[swings.len() * 9 / 10];
        let woken = (0..self.len()).map(|channel| {
            let (own, variance) = (swing(channel).abs(), self.variance(channel));
            let reach = if variance > 0.0 {
                loud.abs().min(own * own * own / (STEADY_PEAK * STEADY_PEAK * variance))
            } else {
                loud.abs()
            };
            weighted(
                channel,
                centred(channel, self.mean(channel) + reach.copysign(loud)),
                map.scale[channel],
                WAKING_CHANCE * self.count,
            )
        });
        Outliers(broken.chain(woken).collect())
    }

    /// The range for the mapped values with the least error at the output.
    pub fn best_range(
        &self,
        samples: &[Tensor],
        map: &ChannelMap,
        outliers: &Outliers,
        importance: &[f32],
        format: Format,
    ) -> Range {
        const BINS: usize = 2048;
        const MOST_VALUES: usize = 4 << 20;
        let seen = self.extremes(map);
        let widest = seen.scaled(3.0);
        let extremes = outliers.0.iter().fold(seen, |all, &(value, _)| Range::union(&[all, Range::new(value, value)]));
        let extremes = Range { min: extremes.min.max(widest.min), max: extremes.max.min(widest.max) };
        let (lower, width) = (extremes.min as f32, (extremes.max - extremes.min) as f32 / BINS as f32);
        if format.bits() > 8 || width < 1e-20 {
            return extremes.rounded();
        }
        let bin_of = |mapped: f32| (((mapped - lower) / width) as i32).clamp(0, BINS as i32 - 1) as usize;
        let weights: Vec<_> = importance
            .iter()
            .zip(&map.scale)
            .map(|(importance, scale)| f64::from(importance / (scale * scale)))
            .collect();
        let add = |counts: &mut [f64], channel: usize, value: f32, times: f64| {
            let mapped = value * map.scale[channel] + map.shift[channel];
            counts[bin_of(mapped)] += if mapped == 0.0 { 0.0 } else { weights[channel] * times };
        };
        let stride = samples.iter().map(Tensor::len).sum::<usize>().div_ceil(MOST_VALUES).max(1);
        let histogram = |sample: &Tensor| {
            let (tensor, mut counts) = (ByChannel::new(sample, &map.axes), vec![0.0; BINS]);
            for (channel, run) in tensor.slabs().flat_map(|slab| slab.chunks(tensor.inner).enumerate()) {
                run.iter().for_each(|&value| add(&mut counts, channel, value, stride as f64));
            }
            counts
        };
        let mut counts = vec![0.0; BINS];
        for part in samples.par_iter().step_by(stride).map(histogram).collect::<Vec<_>>() {
            counts.iter_mut().zip(part).for_each(|(total, count)| *total += count);
        }
        outliers.0.iter().for_each(|&(value, weight)| counts[bin_of(value)] += weight);
        let bins = Bins { lower: extremes.min, width: width.into(), counts };
        let chosen = Method::Mse.range_of_bins(&bins, 0.0, Grid::Of(format), Method::PERCENTILES);
        let chosen = Range { min: chosen.min - bins.width / 2.0, max: chosen.max + bins.width / 2.0 };
        Range { min: chosen.min.max(extremes.min), max: chosen.max.min(extremes.max) }.rounded()
    }
}

/// Values after a map, each with the weight of its error.
pub struct Outliers(Vec<(f32, f64)>);

impl Outliers {
    /// What clipping them to `range` costs, over as many rows as they were drawn from.
    pub fn clipping_error(&self, range: Range) -> f64 {
        self.0
            .iter()
            .map(|&(value, weight)| {
                weight * (f64::from(value) - range.max).max(range.min - f64::from(value)).max(0.0).powi(2)
            })
            .sum()
    }
}

/// What quantizing and dequantizing do to a value.
pub fn rounding(format: Format, range: Range) -> impl Fn(f32) -> f32 + Copy + Sync {
    let levels = format.levels(range);
    move |value| levels.round_trip(value)
}

/// `scale`, with a geometric mean of one, which leaves the tensor's magnitude as it was.
pub fn normalized(scale: impl Iterator<Item = f32>) -> Vec<f32> {
    const WIDEST: f32 = 1e3;
    let scale: Vec<_> = scale.collect();
    let centre = libm::expf(scale.iter().map(|&factor| libm::logf(factor)).sum::<f32>() / scale.len() as f32);
    scale.iter().map(|factor| (factor / centre).clamp(WIDEST.recip(), WIDEST)).collect()
}
