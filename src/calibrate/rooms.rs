//! How much room each channel of a tensor needs, where its factor is free to give it just that.

use crate::calibrate::{Channels, typical};

/// For the samples that calibration has not seen.
const HEADROOM: f32 = 1.5;

/// The share of a typical channel's part in the output that a quiet one keeps room for.
const LEAST_SHARE: f32 = 0.25;

/// How far the common range may reach below zero, beside its top.
const DEPTHS: [f32; 6] = [1.0, 0.7, 0.5, 0.35, 0.25, 0.15];

pub struct Needs<'a> {
    pub channels: &'a Channels,
    /// The least and the greatest value of each channel that matters.
    pub ends: Vec<[f32; 2]>,
    /// The sum of the squared weights that read each channel.
    pub importance: &'a [f32],
}

impl Needs<'_> {
    /// Ahead of a depthwise convolution, where no channel hides behind another.
    pub fn rooms_apart(&self) -> Vec<f32> {
        self.rooms(|contributions| (LEAST_SHARE + self.channels.chance_margin()) * typical(contributions))
    }

    /// Ahead of a sum over channels. Those that were quiet may be the large ones for another kind of sample.
    pub fn rooms_in_a_sum(&self) -> Vec<f32> {
        self.rooms(|contributions| contributions.iter().copied().fold(0.0, f32::max))
    }

    fn rooms(&self, least_contribution: impl Fn(&[f32]) -> f32) -> Vec<f32> {
        let sizes = self.sizes();
        let norms: Vec<_> = self.importance.iter().map(|importance| importance.sqrt()).collect();
        let contributions: Vec<_> = sizes.iter().zip(&norms).map(|(size, norm)| size * norm).collect();
        let (least, largest) = (least_contribution(&contributions), sizes.iter().copied().fold(1e-12, f32::max));
        let room = |(size, norm): (&f32, &f32)| (HEADROOM * size).max(least / norm).clamp(1e-4 * largest, largest);
        sizes.iter().zip(&norms).map(room).collect()
    }

    /// The top of the range that each channel needs. All share one zero point, and that lies where it gives
    /// the finest steps beside each channel's own spread.
    fn sizes(&self) -> Vec<f32> {
        /// A channel that hardly varies must not decide.
        const MOST_DEVIATIONS: f32 = 100.0;
        let sizes_at = |depth: f32| self.ends.iter().map(move |[low, high]| high.max(-low / depth));
        let noise = |depth: f32| -> f32 {
            let width =
                |(channel, size): (usize, f32)| (size / self.channels.variance(channel).sqrt()).min(MOST_DEVIATIONS);
            sizes_at(depth)
                .enumerate()
                .filter(|(_, size)| *size > 0.0)
                .map(|own| ((1.0 + depth) * width(own)).powi(2))
                .sum()
        };
        let best = DEPTHS.into_iter().min_by(|&a, &b| noise(a).total_cmp(&noise(b)));
        sizes_at(best.unwrap_or(1.0)).collect()
    }
}
