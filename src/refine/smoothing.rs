//! Moves outliers between an activation's channels and the weights that read them.
//!
//! Channel `c` is multiplied by `activation[c]^-a * weight[c]^b`, and its weights are divided by
//! that. The strengths are searched with an estimate of the noise at the output, in which each
//! rounding adds `step^2 / 12`.

use ndarray::{Array2, ArrayView2, s};
use rayon::prelude::*;

use super::channels::{Channels, Outliers, normalized};
use super::rows::Reading;
use crate::solve::{Format, Range, WeightGrid};
use crate::units::ChannelMap;

/// Error-compensated rounding will remove about half of the weights' noise.
const WEIGHT_NOISE_LEFT: f64 = 0.5;

/// A smaller gain is not worth a multiplication.
pub const LEAST_GAIN: f64 = 0.93;

/// The noise over signal, 25 dB, that smoothing may leave in a table that shares the weight.
const MOST_TABLE_NOISE: f64 = 3e-3;

pub struct Smoothing {
    pub map: ChannelMap,
    pub outliers: Outliers,
    /// Estimated, per row of the result.
    pub weight_noise: f64,
}

pub struct Smoother<'a> {
    reading: &'a Reading,
    channels: &'a Channels,
    format: Option<Format>,
    /// Some columns of each weight, its format, and how many columns each stands for.
    weights: Vec<(Array2<f32>, Format, f64)>,
    /// The sum of the squared weights that read each channel.
    pub importance: Vec<f32>,
    peaks: Vec<f32>,
}

impl<'a> Smoother<'a> {
    pub fn new(
        reading: &'a Reading,
        channels: &'a Channels,
        format: Option<Format>,
        weights: &[(ArrayView2<f32>, Format)],
    ) -> Self {
        const COLUMNS: usize = 128;
        let (mut importance, mut peaks) = (vec![0.0; channels.len()], vec![0.0f32; channels.len()]);
        for (matrix, _) in weights {
            for (number, row) in matrix.outer_iter().enumerate() {
                for (group, part) in row.exact_chunks(matrix.ncols() / reading.groups()).into_iter().enumerate() {
                    let channel = reading.channel(group, number, matrix.nrows());
                    importance[channel] += part.dot(&part);
                    peaks[channel] = part.fold(peaks[channel], |peak, weight| peak.max(weight.abs()));
                }
            }
        }
        let thinned = weights.iter().map(|(matrix, format)| {
            let stride = if reading.groups() > 1 { 1 } else { matrix.ncols().div_ceil(COLUMNS) };
            let columns = matrix.slice(s![.., ..;stride]).as_standard_layout().into_owned();
            let share = matrix.ncols() as f64 / columns.ncols() as f64;
            (columns, *format, share)
        });
        Self { reading, channels, format, weights: thinned.collect(), importance, peaks }
    }

    pub fn identity(&self) -> Smoothing {
        self.smoothing(ChannelMap::scaling(self.reading.axes.clone(), vec![1.0; self.channels.len()]), 0.0)
    }

    fn smoothing(&self, map: ChannelMap, strength: f32) -> Smoothing {
        let outliers = self.channels.outliers(&map, strength, &self.importance);
        Smoothing { weight_noise: self.weight_noise(&map), map, outliers }
    }

    /// The best smoothing, if it promises a gain over `identity`. If the weight `is_tied`, lookups
    /// read the same codes.
    pub fn best(&self, identity: &Smoothing, is_tied: bool) -> Option<Smoothing> {
        if self.format.is_some() && !self.channels.foretell_other_samples() {
            return None;
        }
        let table_limit = is_tied.then(|| MOST_TABLE_NOISE.max(2.0 * self.table_noise(&identity.map)));
        let noise = |smoothing: &Smoothing| self.activation_noise(smoothing) + smoothing.weight_noise;
        let least = |shifts| {
            self.candidates(shifts)
                .into_iter()
                .filter(|smoothing| table_limit.is_none_or(|limit| self.table_noise(&smoothing.map) <= limit))
                .map(|smoothing| (noise(&smoothing), smoothing))
                .min_by(|a, b| a.0.total_cmp(&b.0))
        };
        let mut best = (noise(identity), None);
        let may_shift = self.format.is_some() && !self.reading.has_padding();
        for (noise, smoothing) in [least(false), may_shift.then(|| least(true)).flatten()].into_iter().flatten() {
            if noise < LEAST_GAIN * best.0 {
                best = (noise, Some(smoothing));
            }
        }
        best.1
    }

    fn candidates(&self, shifts: bool) -> Vec<Smoothing> {
        // Stronger ones gain little more, and leave no room for a channel to surprise.
        const STRENGTHS: [(f32, f32); 9] = [
            (0.0, 0.0),
            (0.0, 0.5),
            (0.2, 0.0),
            (0.25, 0.25),
            (0.25, 0.6),
            (0.4, 0.0),
            (0.4, 0.4),
            (0.6, 0.0),
            (0.6, 0.4),
        ];
        let channels = self.channels;
        let all = || 0..channels.len();
        // The middle of a channel that seldom fires lies far from its values, and says little.
        let centre = |channel: usize| {
            let (mean, reach) = (channels.mean(channel), channels.variance(channel).sqrt());
            channels.min[channel].midpoint(channels.max[channel]).clamp(mean - reach, mean + reach)
        };
        let centres: Vec<_> = all().map(|channel| if shifts { centre(channel) } else { 0.0 }).collect();
        let sizes = channels.cautious(all().map(|channel| match self.format {
            Some(_) => (channels.max[channel] - centres[channel]).max(centres[channel] - channels.min[channel]),
            None => channels.variance(channel).sqrt(),
        }));
        let peaks = channels.cautious(self.peaks.iter().copied());
        let map = |(a, b): (f32, f32)| {
            let scale =
                normalized(sizes.iter().zip(&peaks).map(|(&size, &peak)| libm::powf(size, -a) * libm::powf(peak, b)));
            ChannelMap {
                axes: self.reading.axes.clone(),
                shift: centres.iter().zip(&scale).map(|(centre, scale)| 0.0 - centre * scale).collect(),
                scale,
            }
        };
        STRENGTHS.into_par_iter().map(|strengths| self.smoothing(map(strengths), strengths.0)).collect()
    }

    /// Per row of the result, as all noises here are.
    fn activation_noise(&self, Smoothing { map, outliers, .. }: &Smoothing) -> f64 {
        let Some(format) = self.format else { return 0.0 };
        let is_shifted = map.has_shift();
        let reach = |channel: usize| {
            let share = if is_shifted { 1.0 } else { self.channels.nonzero_share(channel) };
            f64::from(share * self.importance[channel] / map.scale[channel].powi(2))
        };
        let reach: f64 = (0..self.channels.len()).map(reach).sum();
        let noise = |range: Range| {
            format.parameters(range).scale.powi(2) / 12.0 * reach
                + outliers.clipping_error(range) / f64::from(self.channels.count)
        };
        [1.0, 1.2, 1.5, 2.0]
            .map(|headroom| noise(self.channels.extremes(map).scaled(headroom)))
            .into_iter()
            .fold(f64::INFINITY, f64::min)
    }

    fn weight_noise(&self, map: &ChannelMap) -> f64 {
        WEIGHT_NOISE_LEFT * self.rounding_noise(map, |channel| self.channels.variance(channel))
    }

    /// Of the weights themselves, over their power.
    fn table_noise(&self, map: &ChannelMap) -> f64 {
        self.rounding_noise(map, |_| 1.0) / self.importance.iter().map(|&power| f64::from(power)).sum::<f64>()
    }

    /// What nearest rounding of the smoothed weights adds, for channels of this `variance`.
    fn rounding_noise(&self, map: &ChannelMap, variance: impl Fn(usize) -> f32) -> f64 {
        let variances: Vec<_> =
            map.scale.iter().enumerate().map(|(channel, scale)| f64::from(variance(channel) * scale * scale)).collect();
        let noise = |(columns, format, share): &(Array2<f32>, Format, f64)| {
            let grid = WeightGrid::spanning(divided(columns.view(), self.reading, &map.scale).view(), *format);
            let (rows, per_group) = (columns.nrows(), columns.ncols() / self.reading.groups());
            let mut noise = 0.0;
            for (block, grids) in grid.parameters.outer_iter().enumerate() {
                let block_rows = block * grid.rows_per_group..rows.min((block + 1) * grid.rows_per_group);
                for (group, grids) in grids.exact_chunks(per_group).into_iter().enumerate() {
                    let variance: f64 =
                        block_rows.clone().map(|row| variances[self.reading.channel(group, row, rows)]).sum();
                    noise += variance * grids.fold(0.0, |sum, grid| sum + grid.scale * grid.scale) / 12.0;
                }
            }
            noise * share
        };
        self.weights.iter().map(noise).sum()
    }
}

/// The weights that give the same result from an input whose channels are multiplied by `scale`.
pub fn divided(weights: ArrayView2<f32>, reading: &Reading, scale: &[f32]) -> Array2<f32> {
    let (mut divided, (rows, columns)) = (weights.to_owned(), weights.dim());
    for (number, mut row) in divided.outer_iter_mut().enumerate() {
        for (group, mut part) in row.exact_chunks_mut(columns / reading.groups()).into_iter().enumerate() {
            part /= scale[reading.channel(group, number, rows)];
        }
    }
    divided
}
