//! Clipping: the range of an activation that gives the least squared error at the unit's output.
//!
//! The range is also charged for the outliers that new samples are likely to bring. Without that, smoothing looks good
//! on the calibration samples and clips on others.

use rayon::prelude::*;

use super::tuning;
use crate::calibrate::{ByChannel, Channels};
use crate::engine::vectorized;
use crate::ir::Tensor;
use crate::model::units::ChannelMap;
use crate::solve::{Bins, FLOAT_HEADROOM, Format, Grid, Method, Range};

/// Values after a map, each with the weight of its error.
pub struct Outliers(Vec<(f32, f64)>);

impl Outliers {
    /// After a `map` that follows the channels' sizes with `strength`. An error in channel `c` of the
    /// original counts `importance[c]` times. Times its one of `gains`, any channel may get as large as the others.
    pub fn expected(channels: &Channels, map: &ChannelMap, strength: f32, importance: &[f32], gains: &[f32]) -> Self {
        let centred = |channel: usize, value: f32| value + map.shift[channel] / map.scale[channel];
        let peaks = |min: &[f32], max: &[f32]| -> Vec<f32> {
            (0..channels.len()).map(|at| farthest(centred(at, min[at]), centred(at, max[at]))).collect()
        };
        let sizes =
            |peaks: &[f32]| channels.cautious(peaks.iter().map(|peak| if peak.is_finite() { peak.abs() } else { 0.0 }));
        let mut outliers = Vec::new();
        let mut expect = |channel: usize, value: f32, scale: f32, times: f32| {
            outliers.push((value * scale, f64::from(times * importance[channel] / (scale * scale))));
        };

        // Leave one out: without the sample that set a channel's extreme, the map would have amplified it further.
        let extremes = peaks(&channels.min, &channels.max);
        let (extreme_sizes, next_sizes) = (sizes(&extremes), sizes(&peaks(&channels.next_min, &channels.next_max)));
        for (channel, &extreme) in extremes.iter().enumerate() {
            let surprise = (extreme_sizes[channel] / next_sizes[channel]).clamp(1.0, tuning::MOST_SURPRISE);
            expect(
                channel,
                extreme,
                map.scale[channel] * libm::powf(surprise, strength.max(0.5)),
                tuning::EXTREME_WEIGHT,
            );
        }
        for (channel, burst) in bursts(channels, gains).into_iter().enumerate() {
            expect(channel, centred(channel, burst), map.scale[channel], tuning::BURST_CHANCE * channels.count);
        }
        Self(outliers)
    }

    /// What clipping them to `range` costs, over as many rows as they were drawn from.
    pub fn clipping_error(&self, range: Range) -> f64 {
        let excess = |value: f32| (f64::from(value) - range.max).max(range.min - f64::from(value)).max(0.0);
        self.0.iter().map(|&(value, weight)| weight * excess(value).powi(2)).sum()
    }
}

fn farthest(low: f32, high: f32) -> f32 {
    if high > -low { high } else { low }
}

/// What each channel may reach in an unusual sample. The heavier its tail, the closer that comes to
/// the peaks of the largest channels.
fn bursts(channels: &Channels, gains: &[f32]) -> Vec<f32> {
    let swing = |at: usize| farthest(channels.min[at] - channels.mean(at), channels.max[at] - channels.mean(at));
    let mut swings: Vec<_> = (0..channels.len()).map(|at| swing(at) * gains[at]).collect();
    swings.sort_by(|a, b| a.abs().total_cmp(&b.abs()));
    let large = swings[swings.len() * 9 / 10];
    let burst = |channel: usize| {
        let (reach, variance) = (swing(channel).abs(), channels.variance(channel));
        let by_tail = if variance > 0.0 {
            reach * reach * reach / (tuning::GAUSSIAN_PEAK * tuning::GAUSSIAN_PEAK * variance)
        } else {
            f32::MAX
        };
        channels.mean(channel) + (large.abs() / gains[channel]).min(by_tail).copysign(large)
    };
    (0..channels.len()).map(burst).collect()
}

/// The range for the mapped values of `samples` with the least error at the output.
pub fn best_range(
    channels: &Channels,
    samples: &[Tensor],
    map: &ChannelMap,
    outliers: &Outliers,
    importance: &[f32],
    format: Format,
) -> Range {
    let seen = channels.extremes(map);
    if format.small_float().is_some() {
        return seen.scaled(FLOAT_HEADROOM).rounded();
    }
    let expected = outliers.0.iter().fold(seen, |all, &(value, _)| Range::union(&[all, Range::new(value, value)]));
    let extremes = expected.within(seen.scaled(tuning::MOST_HEADROOM));
    let histogram =
        Histogram { lower: extremes.min as f32, width: extremes.width() as f32 / tuning::HISTOGRAM_BINS as f32 };
    if format.bits() > 8 || histogram.width < 1e-20 {
        return extremes.rounded();
    }

    let mut counts = histogram.weighted_counts(samples, map, importance);
    for &(value, weight) in &outliers.0 {
        counts[histogram.bin_of(value) as usize] += weight;
    }
    let bins = Bins { lower: extremes.min, width: histogram.width.into(), counts };
    let centres = Method::Mse.range_of_bins(&bins, 0.0, Grid::Of(format), Method::PERCENTILES);
    Range { min: centres.min - bins.width / 2.0, max: centres.max + bins.width / 2.0 }.within(extremes).rounded()
}

/// Zeros go to these in turn. In one bin, each addition would wait for the last.
const SPARE_BINS: usize = 16;

struct Histogram {
    lower: f32,
    width: f32,
}

impl Histogram {
    #[inline(always)]
    fn bin_of(&self, value: f32) -> u32 {
        /// A whole number that is added to this lands in its lowest bits. A cast is not vectorised.
        const ALIGNER: f32 = (1 << 23) as f32;
        let bin = ((value - self.lower) / self.width).max(0.0).min(tuning::HISTOGRAM_BINS as f32 - 1.0);
        (bin.floor() + ALIGNER).to_bits() - ALIGNER.to_bits()
    }

    fn find_bins(&self, values: impl ExactSizeIterator<Item = f32>, bins: &mut Vec<u32>) {
        bins.resize(values.len(), 0);
        vectorized(
            #[inline(always)]
            || {
                for (place, (bin, value)) in bins.iter_mut().zip(values).enumerate() {
                    let spare = (tuning::HISTOGRAM_BINS + place % SPARE_BINS) as u32;
                    *bin = if value == 0.0 { spare } else { self.bin_of(value) };
                }
            },
        );
    }

    /// Each mapped value counts as much as its error does at the output. Zeros are stored exactly.
    fn weighted_counts(&self, samples: &[Tensor], map: &ChannelMap, importance: &[f32]) -> Vec<f64> {
        let stride = samples.iter().map(Tensor::len).sum::<usize>().div_ceil(tuning::HISTOGRAM_VALUES).max(1);
        let weight = |(importance, scale): (&f32, &f32)| f64::from(importance / (scale * scale)) * stride as f64;
        let weights: Vec<_> = importance.iter().zip(&map.scale).map(weight).collect();
        let count_one = |sample: &Tensor| {
            let (mut counts, mut bins) = (vec![0.0; tuning::HISTOGRAM_BINS + SPARE_BINS], Vec::new());
            let sample = ByChannel::new(sample, &map.axes);
            if let Some(rows) = sample.rows() {
                for row in rows {
                    let mapped =
                        row.iter().zip(&map.scale).zip(&map.shift).map(|((x, scale), shift)| x * scale + shift);
                    self.find_bins(mapped, &mut bins);
                    bins.iter().zip(&weights).for_each(|(&bin, weight)| counts[bin as usize] += weight);
                }
                return counts;
            }
            for (channel, run) in sample.runs() {
                let (scale, shift, weight) = (map.scale[channel], map.shift[channel], weights[channel]);
                self.find_bins(run.iter().map(|x| x * scale + shift), &mut bins);
                bins.iter().for_each(|&bin| counts[bin as usize] += weight);
            }
            counts
        };
        let mut totals = vec![0.0; tuning::HISTOGRAM_BINS];
        for counts in samples.par_iter().step_by(stride).map(count_one).collect::<Vec<_>>() {
            for (total, count) in totals.iter_mut().zip(counts) {
                *total += count;
            }
        }
        totals
    }
}
