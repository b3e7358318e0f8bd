//! SmoothQuant (Xiao et al., 2022) and AWQ (Lin et al., 2023): outliers move between an activation's channels and
//! the weights that read them.
//!
//! Channel `c` is multiplied by `activation[c]^-a * weight[c]^b`, and its weights are divided by that. It may also be
//! shifted. The strengths are searched with an estimate of the noise at the output, in which each rounding adds
//! `step^2 / 12`.

pub mod attention;

use ndarray::{Array2, ArrayView2, Axis};
use rayon::prelude::*;

use super::clipping::Outliers;
use super::observations::Observations;
use super::problem::{FloatWeight, Source};
use super::rows::RowLayout;
use super::tuning;
use crate::calibrate::{ChannelRanges, Channels, normalized, typical};
use crate::engine::for_each_band;
use crate::model::units::ChannelMap;
use crate::solve::{Format, Range, WeightGrid};

pub struct Smoothing {
    pub map: ChannelMap,
    pub outliers: Outliers,
    /// Estimated, per row of the result.
    pub weight_noise: f64,
}

/// Some columns of a weight, which stand for all.
struct WeightSample {
    columns: Array2<f32>,
    format: Format,
    /// How many columns each stands for.
    share: f64,
}

pub struct Smoother<'a> {
    observations: &'a Observations<'a>,
    layout: &'a RowLayout,
    channels: &'a Channels,
    /// Of the activation; `None` if it stays float.
    format: Option<Format>,
    weights: Vec<WeightSample>,
    /// The sum of the squared weights that read each channel.
    pub importance: Vec<f32>,
    /// The largest of those weights.
    weight_peaks: Vec<f32>,
}

impl<'a> Smoother<'a> {
    pub fn new(observations: &'a Observations<'a>, format: Option<Format>) -> Self {
        let (layout, channels) = (&observations.problem.layout, &observations.channels);
        let (mut importance, mut weight_peaks) = (vec![0.0; channels.len()], vec![0.0f32; channels.len()]);
        let mut samples = Vec::new();
        for FloatWeight { matrix, setting, .. } in &observations.problem.weights {
            let stride = if layout.groups() > 1 { 1 } else { matrix.channels().div_ceil(tuning::SAMPLED_COLUMNS) };
            let mut columns = Array2::zeros((matrix.rows(), matrix.channels().div_ceil(stride)));
            for (range, block) in matrix.blocks() {
                let block = block.view();
                for (number, row) in block.outer_iter().enumerate() {
                    for (group, part) in row.exact_chunks(block.ncols() / layout.groups()).into_iter().enumerate() {
                        let channel = layout.channel(group, number, block.nrows());
                        importance[channel] += part.dot(&part);
                        weight_peaks[channel] = part.fold(weight_peaks[channel], |peak, weight| peak.max(weight.abs()));
                    }
                }
                for sampled in range.start.div_ceil(stride)..range.end.div_ceil(stride) {
                    columns.column_mut(sampled).assign(&block.column(sampled * stride - range.start));
                }
            }
            samples.push(WeightSample {
                share: matrix.channels() as f64 / columns.ncols() as f64,
                columns,
                format: setting.format,
            });
        }
        Self { observations, layout, channels, format, weights: samples, importance, weight_peaks }
    }

    pub fn identity(&self) -> Smoothing {
        self.smoothing(vec![1.0; self.channels.len()], &vec![0.0; self.channels.len()], 0.0)
    }

    fn smoothing(&self, scale: Vec<f32>, centres: &[f32], strength: f32) -> Smoothing {
        let shift = centres.iter().zip(&scale).map(|(centre, scale)| 0.0 - centre * scale).collect();
        let map = ChannelMap { axes: vec![self.layout.channel_axis()], scale, shift };
        let outliers = Outliers::expected(self.channels, &map, strength, &self.importance, &self.gains());
        let lookup_variance = self.observations.lookup_variance.unwrap_or(0.0);
        let weight_noise = tuning::WEIGHT_NOISE_LEFT
            * self.rounding_noise(&map, |channel| self.channels.variance(channel) + lookup_variance);
        Smoothing { map, outliers, weight_noise }
    }

    /// For weights in groups: it evens out the weights of a group, and favours those of its large channels a little.
    pub fn for_groups(&self) -> ChannelMap {
        let (channels, (a, b)) = (self.channels, tuning::TEXT_STRENGTHS);
        let variances: Vec<_> = (0..channels.len()).map(|channel| channels.variance(channel)).collect();
        let [least_variance, least_power] = [&variances, &self.importance].map(|all| (0.05 * typical(all)).max(1e-30));
        let factor = |(variance, power): (&f32, &f32)| {
            libm::powf(variance + least_variance, -a / 2.0) * libm::powf(power.max(least_power), b / 2.0)
        };
        ChannelMap::scaling(
            vec![self.layout.channel_axis()],
            normalized(variances.iter().zip(&self.importance).map(factor)),
        )
    }

    /// The best smoothing, if it promises a gain over `identity`.
    pub fn best(&self, identity: &Smoothing) -> Option<Smoothing> {
        if self.format.is_some() && !self.channels.are_representative() {
            return None;
        }
        // The lookups of a table that shares the weight read the same codes.
        let is_tied = self.observations.problem.is_tied();
        let table_limit = is_tied
            .then(|| tuning::MOST_TABLE_NOISE.max(tuning::MOST_TABLE_NOISE_GROWTH * self.table_noise(&identity.map)));
        let spares_table =
            |candidate: &Smoothing| table_limit.is_none_or(|limit| self.table_noise(&candidate.map) <= limit);
        let mut families = vec![vec![0.0; self.channels.len()]];
        if self.format.is_some() && !self.layout.has_padding() && !self.observations.problem.has_fixed_graph {
            families.push(self.centres());
        }

        // A shift costs an addition, so it too has to earn its place.
        let (mut best, mut least_noise) = (None, self.noise(identity));
        for centres in families {
            let candidates = self.candidates(&centres).into_iter().filter(spares_table);
            let scored = candidates.map(|candidate| (self.noise(&candidate), candidate));
            if let Some((noise, candidate)) = scored.min_by(|a, b| a.0.total_cmp(&b.0))
                && noise < tuning::MOST_NOISE_LEFT * least_noise
            {
                (best, least_noise) = (Some(candidate), noise);
            }
        }
        best
    }

    /// One for each pair of strengths, with the channels shifted from `centres` to zero.
    fn candidates(&self, centres: &[f32]) -> Vec<Smoothing> {
        let channels = self.channels;
        let size = |(channel, centre): (usize, &f32)| match self.format {
            Some(_) => (channels.max[channel] - centre).max(centre - channels.min[channel]),
            None => channels.variance(channel).sqrt(),
        };
        let seen: Vec<_> = centres.iter().enumerate().map(size).collect();
        // What the user feeds in may change, while a hidden channel is quiet for a reason.
        let (least_share, chance) = (tuning::LEAST_SHARE_OF_EXPECTED_SIZE, channels.chance_margin());
        let margin = chance
            + if self.observations.problem.source == Source::Features { least_share } else { least_share.min(chance) };
        let floors = self.expected_sizes(&seen).into_iter().map(|expected| margin * expected);
        let sizes = channels.cautious(seen.iter().zip(floors).map(|(size, floor)| size.max(floor)));
        let weight_peaks = channels.cautious(self.weight_peaks.iter().copied());
        let candidate = |(a, b): (f32, f32)| {
            let factor = |(&size, &peak): (&f32, &f32)| libm::powf(size, -a) * libm::powf(peak, b);
            self.smoothing(normalized(sizes.iter().zip(&weight_peaks).map(factor)), centres, a)
        };
        let mut candidates: Vec<_> = tuning::SMOOTHING_STRENGTHS.into_par_iter().map(candidate).collect();
        if self.is_depthwise() && self.format.is_some() {
            let ends =
                |channel: usize| [channels.min[channel], channels.max[channel]].map(|end| end - centres[channel]);
            let ranges =
                ChannelRanges { channels, ends: (0..channels.len()).map(ends).collect(), importance: &self.importance };
            candidates.push(self.smoothing(
                normalized(ranges.for_depthwise().into_iter().map(f32::recip)),
                centres,
                1.0,
            ));
        }
        candidates
    }

    /// Each input channel then has a weight scale of its own, so no factor costs the weights anything.
    fn is_depthwise(&self) -> bool {
        self.layout.groups() > 1 && self.layout.groups() == self.channels.len()
    }

    /// What makes the sizes of channels comparable. Ahead of a depthwise convolution they differ
    /// hundredfold by design, and its weights make up for that.
    fn gains(&self) -> Vec<f32> {
        let gain = |importance: &f32| if self.is_depthwise() { importance.sqrt().max(1e-12) } else { 1.0 };
        self.importance.iter().map(gain).collect()
    }

    /// The size that each channel's weights lead one to expect, given the `seen` ones: that at which it
    /// would add as much to the output as others do, and at most that of a typical channel. A channel
    /// that stayed far below it was quiet by chance, or steady for now, and must not be amplified.
    fn expected_sizes(&self, seen: &[f32]) -> Vec<f32> {
        let norms: Vec<_> = self.importance.iter().map(|importance| importance.sqrt()).collect();
        let contributions: Vec<_> = seen.iter().zip(&norms).map(|(size, norm)| size * norm).collect();
        let (typical_size, typical_contribution) = (typical(seen), typical(&contributions));
        norms.iter().map(|norm| typical_size.min(typical_contribution / norm)).collect()
    }

    /// Where each channel lies, as far as that is more than chance.
    fn centres(&self) -> Vec<f32> {
        let channels = self.channels;
        let deviations: Vec<_> = (0..channels.len()).map(|channel| channels.variance(channel).sqrt()).collect();
        let expected = self.expected_sizes(&deviations);
        let centre = |channel: usize| {
            let (mean, deviation) = (channels.mean(channel), deviations[channel]);
            if deviation < tuning::LEAST_VARIATION_TO_SHIFT * expected[channel] {
                return 0.0;
            }
            // The middle of a channel that seldom fires lies far from its values, and says little.
            let middle =
                channels.min[channel].midpoint(channels.max[channel]).clamp(mean - deviation, mean + deviation);
            (middle.abs() - channels.chance_margin() * deviation).max(0.0).copysign(middle)
        };
        (0..channels.len()).map(centre).collect()
    }

    /// Per row of the result, as all noises here are.
    fn noise(&self, smoothing: &Smoothing) -> f64 {
        self.activation_noise(smoothing) + smoothing.weight_noise
    }

    fn activation_noise(&self, Smoothing { map, outliers, .. }: &Smoothing) -> f64 {
        let Some(format) = self.format else { return 0.0 };
        if let Some(float) = format.small_float() {
            return float.relative_noise() * self.output_power(map);
        }
        let is_shifted = map.has_shift();
        let mut gain = 0.0;
        for channel in 0..self.channels.len() {
            let rounded_share = if is_shifted { 1.0 } else { self.channels.nonzero_share(channel) };
            gain += f64::from(rounded_share * self.importance[channel] / map.scale[channel].powi(2));
        }
        if format.is_run_time() {
            return self.observations.mean_square_step(map, format) / 12.0 * gain;
        }
        let noise = |range: Range| {
            let rounding = format.parameters(range).scale.powi(2) / 12.0 * gain;
            rounding + outliers.clipping_error(range) / f64::from(self.channels.count)
        };
        let extremes = self.channels.extremes(map);
        tuning::TRIED_HEADROOMS
            .into_iter()
            .map(|headroom| noise(extremes.scaled(headroom)))
            .fold(f64::INFINITY, f64::min)
    }

    /// What the channels add to the power of the output, each counted apart, once they are shifted by `map`.
    fn output_power(&self, map: &ChannelMap) -> f64 {
        let of_channel = |channel: usize| {
            let mean = self.channels.mean(channel) + map.shift[channel] / map.scale[channel];
            f64::from(self.importance[channel] * (self.channels.variance(channel) + mean * mean))
        };
        (0..self.channels.len()).map(of_channel).sum()
    }

    /// Of the weights themselves, over their power.
    fn table_noise(&self, map: &ChannelMap) -> f64 {
        self.rounding_noise(map, |_| 1.0) / self.importance.iter().map(|&power| f64::from(power)).sum::<f64>()
    }

    /// What nearest rounding of the smoothed weights adds, for channels of this `variance`.
    fn rounding_noise(&self, map: &ChannelMap, variance: impl Fn(usize) -> f32) -> f64 {
        let smoothed = |(channel, scale): (usize, &f32)| f64::from(variance(channel) * scale * scale);
        let variances: Vec<_> = map.scale.iter().enumerate().map(smoothed).collect();
        self.weights.iter().map(|weight| weight.share * self.noise_of_sample(weight, map, &variances)).sum()
    }

    fn noise_of_sample(&self, weight: &WeightSample, map: &ChannelMap, variances: &[f64]) -> f64 {
        let smoothed = divided(weight.columns.view(), self.layout, &map.scale);
        let grid = WeightGrid::spanning(smoothed.view(), weight.format);
        if weight.format.small_float().is_some() {
            return self.measured_noise(&smoothed, grid, variances);
        }
        let (rows, per_group) = (weight.columns.nrows(), weight.columns.ncols() / self.layout.groups());
        let mut noise = 0.0;
        for (block, parameters) in grid.parameters.outer_iter().enumerate() {
            let block_rows = block * grid.rows_per_group..rows.min((block + 1) * grid.rows_per_group);
            for (group, parameters) in parameters.exact_chunks(per_group).into_iter().enumerate() {
                let variance: f64 =
                    block_rows.clone().map(|row| variances[self.layout.channel(group, row, rows)]).sum();
                noise += variance * parameters.fold(0.0, |sum, column| sum + column.scale * column.scale) / 12.0;
            }
        }
        noise
    }

    /// The levels of a float have no one step that would tell its noise.
    fn measured_noise(&self, weights: &Array2<f32>, grid: WeightGrid, variances: &[f64]) -> f64 {
        let errors = grid.round_to_nearest(weights.view()).dequantized() - weights;
        let mut noise = 0.0;
        for (number, row) in errors.outer_iter().enumerate() {
            for (group, part) in row.exact_chunks(errors.ncols() / self.layout.groups()).into_iter().enumerate() {
                noise += variances[self.layout.channel(group, number, errors.nrows())] * f64::from(part.dot(&part));
            }
        }
        noise
    }
}

/// The weights that give the same result from an input whose channels are multiplied by `scale`.
pub fn divided(weights: ArrayView2<f32>, layout: &RowLayout, scale: &[f32]) -> Array2<f32> {
    let (mut divided, (rows, columns)) = (Array2::zeros(weights.dim()), weights.dim());
    for_each_band(divided.view_mut(), Axis(0), |first, mut band| {
        for (number, mut row) in (first..).zip(band.outer_iter_mut()) {
            row.assign(&weights.row(number));
            for (group, mut part) in row.exact_chunks_mut(columns / layout.groups()).into_iter().enumerate() {
                part /= scale[layout.channel(group, number, rows)];
            }
        }
    });
    divided
}
