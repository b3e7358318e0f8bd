//! The range that each channel of a tensor needs, where a factor on it is free to give it just that.

use super::channels::{Channels, typical};

/// For the samples that calibration has not seen.
const HEADROOM: f32 = 1.5;

/// Ahead of a depthwise convolution, a quiet channel's range holds this share of a typical channel's part in the output.
const LEAST_SHARE: f32 = 0.25;

/// How far the common range may reach below zero, as a share of its top.
const DEPTHS: [f32; 6] = [1.0, 0.7, 0.5, 0.35, 0.25, 0.15];

/// A channel that hardly varies must not decide the depth.
const MOST_DEVIATIONS: f32 = 100.0;

/// The smallest range, as a share of the largest.
const LEAST_RANGE: f32 = 1e-4;

pub struct ChannelRanges<'a> {
    pub channels: &'a Channels,
    /// The least and the greatest value of each channel that matters.
    pub ends: Vec<[f32; 2]>,
    /// The sum of the squared weights that read each channel.
    pub importance: &'a [f32],
}

impl ChannelRanges<'_> {
    /// The top of each range ahead of a depthwise convolution, where no channel hides behind another.
    pub fn for_depthwise(&self) -> Vec<f32> {
        self.tops(|contributions| (LEAST_SHARE + self.channels.chance_margin()) * typical(contributions))
    }

    /// The same ahead of a sum over channels. Those that were quiet may be the large ones for another kind of sample.
    pub fn for_sum(&self) -> Vec<f32> {
        self.tops(|contributions| contributions.iter().copied().fold(0.0, f32::max))
    }

    fn tops(&self, least_contribution: impl Fn(&[f32]) -> f32) -> Vec<f32> {
        let seen = self.seen_tops();
        let norms: Vec<_> = self.importance.iter().map(|importance| importance.sqrt()).collect();
        let contributions: Vec<_> = seen.iter().zip(&norms).map(|(top, norm)| top * norm).collect();
        let least_contribution = least_contribution(&contributions);
        let largest = seen.iter().copied().fold(1e-12, f32::max);

        let mut tops = Vec::new();
        for (seen, norm) in seen.iter().zip(&norms) {
            let wanted = (HEADROOM * seen).max(least_contribution / norm);
            tops.push(wanted.clamp(LEAST_RANGE * largest, largest));
        }
        tops
    }

    /// The top of the range that holds what each channel has shown. All share one zero point, and that lies where it
    /// gives the finest steps beside each channel's own spread.
    fn seen_tops(&self) -> Vec<f32> {
        let tops_at = |depth: f32| self.ends.iter().map(move |[low, high]| high.max(-low / depth));
        let noise = |depth: f32| {
            let mut sum = 0.0;
            for (channel, top) in tops_at(depth).enumerate().filter(|(_, top)| *top > 0.0) {
                let deviations = (top / self.channels.variance(channel).sqrt()).min(MOST_DEVIATIONS);
                sum += ((1.0 + depth) * deviations).powi(2);
            }
            sum
        };
        let best = DEPTHS.into_iter().min_by(|&a, &b| f32::total_cmp(&noise(a), &noise(b)));
        tops_at(best.unwrap_or(1.0)).collect()
    }
}
