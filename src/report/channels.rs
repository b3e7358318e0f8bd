//! The figures of each index along an output's axes, which show a part that is lost while the whole looks fine.

use std::ops::AddAssign;

use super::format::WorstChannel;
use crate::calibrate::Fidelity;

/// Below this, the noise is half as large as the signal.
pub const LOST_DB: f64 = 6.0;

/// A channel that is no further behind the whole output shares its fate, and is hidden by nothing.
const HIDDEN_BY_DB: f64 = 20.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct ChannelSums {
    fidelity: Fidelity,
    /// Of the exact values.
    sum: f64,
    count: u64,
    /// The values other than zero. A channel after a ReLU may have few.
    observations: u64,
}

impl ChannelSums {
    pub fn of_value(exact: f64, fidelity: Fidelity) -> Self {
        // Runtimes flush a subnormal number to zero in float too.
        let is_observed = fidelity.signal > 0.0 && exact.abs() >= f64::from(f32::MIN_POSITIVE);
        Self { fidelity, sum: if is_observed { exact } else { 0.0 }, count: 1, observations: is_observed.into() }
    }

    /// The SQNR about its mean, if that is an offset which hides what the channel says.
    fn about_offset(self) -> Option<f64> {
        /// The square of the offset over the variance. Beyond the upper end, the channel is a constant.
        const OFFSETS: std::ops::Range<f64> = 1e3..1e11;
        let offset = self.sum * self.sum / self.count as f64;
        let variation = self.fidelity.signal - offset;
        OFFSETS.contains(&(offset / variation)).then(|| Fidelity { signal: variation, ..self.fidelity }.decibels())
    }
}

impl AddAssign for ChannelSums {
    fn add_assign(&mut self, other: Self) {
        self.fidelity += other.fidelity;
        self.sum += other.sum;
        self.count += other.count;
        self.observations += other.observations;
    }
}

#[derive(Default)]
pub struct ChannelFigures {
    pub worst: Option<WorstChannel>,
    pub lost: Option<WorstChannel>,
    /// Some channel looks lost, on too few values to tell.
    pub is_in_doubt: bool,
}

/// `axes` holds the sums by axis and index, and `whole_db` is the output's SQNR. `are_scores` if it lies between 0 and 1.
pub fn judge(axes: &[Vec<ChannelSums>], whole_db: f64, are_scores: bool) -> ChannelFigures {
    /// An offset makes the whole look so good that a channel is named sooner.
    const LOST_ABOUT_OFFSET_DB: f64 = 12.0;
    /// A score that is never near 1 loses nothing by a smaller error, however small it is itself.
    const LEAST_ERROR_OF_SCORES: f64 = 0.01;
    let (mut figures, mut worst_of_few) = (ChannelFigures::default(), None);
    let keep_worse = |known: &mut Option<WorstChannel>, found: WorstChannel| {
        *known = known.filter(|known| known.sqnr_db <= found.sqnr_db).or(Some(found));
    };
    for (axis, channels) in axes.iter().enumerate() {
        for (index, channel) in channels.iter().enumerate().filter(|(_, channel)| channel.observations > 0) {
            let has_enough_values = channel.observations >= fewest_observations(channels.len());
            let plain = WorstChannel { axis, index, sqnr_db: channel.fidelity.decibels(), has_enough_values };
            let matters = !are_scores || (channel.fidelity.noise / channel.count as f64).sqrt() > LEAST_ERROR_OF_SCORES;
            let lost_db = match channel.about_offset().filter(|&db| db < LOST_ABOUT_OFFSET_DB) {
                _ if plain.sqnr_db < LOST_DB => Some(plain.sqnr_db),
                about_offset => about_offset,
            };
            let lost_db = lost_db.filter(|&db| matters && db < whole_db - HIDDEN_BY_DB);
            if !has_enough_values {
                keep_worse(&mut worst_of_few, plain);
                figures.is_in_doubt |= lost_db.is_some();
                continue;
            }
            keep_worse(&mut figures.worst, plain);
            if let Some(sqnr_db) = lost_db {
                keep_worse(&mut figures.lost, WorstChannel { sqnr_db, ..plain });
            }
        }
    }
    ChannelFigures { worst: figures.worst.or(worst_of_few), ..figures }
}

/// The more `channels` there are, the worse the worst looks by chance. With this many values, chance costs about 3 dB.
fn fewest_observations(channels: usize) -> u64 {
    u64::from(8 * channels.ilog2()).max(16)
}
