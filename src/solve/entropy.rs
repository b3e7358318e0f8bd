//! The range whose quantized histogram diverges least from the measured one.

use super::{Bins, Grid, Range};

/// Tries thresholds on the magnitude, from the whole range down to one bin per level.
pub fn best_range(bins: &Bins, grid: Grid) -> Range {
    let count = bins.counts.len();
    let zero = ((-bins.lower / bins.width).max(0.0) as usize).min(count - 1);
    let mut best = (f64::INFINITY, bins.range(0, count - 1));
    let mut reach = zero.max(count - 1 - zero);
    while reach > 0 {
        let (first, last) = (zero.saturating_sub(reach), (zero + reach).min(count - 1));
        let (step, ..) = grid.levels(bins.range(first, last));
        // A grid finer than the histogram would always look lossless.
        if step < bins.width {
            break;
        }
        let divergence = divergence(bins, first, last, step);
        if divergence < best.0 {
            best = (divergence, bins.range(first, last));
        }
        reach = (reach * 63 / 64).min(reach - 1);
    }
    best.1
}

/// The reference keeps the clipped mass in its end bins. The candidate loses it, and spreads each
/// level's mass evenly over that level's occupied bins.
fn divergence(bins: &Bins, first: usize, last: usize, step: f64) -> f64 {
    const FLOOR: f64 = 1e-12;
    let kept = &bins.counts[first..=last];
    let mut reference = kept.to_vec();
    reference[0] += bins.counts[..first].iter().sum::<f64>();
    reference[last - first] += bins.counts[last + 1..].iter().sum::<f64>();
    let (total, kept_total) = (reference.iter().sum::<f64>(), kept.iter().sum::<f64>());

    let level = |offset: usize| (bins.centre(first + offset) / step).round();
    let offsets: Vec<_> = (0..kept.len()).filter(|&offset| reference[offset] > 0.0).collect();
    let of_level = |members: &[usize]| {
        let mass: f64 = members.iter().map(|&offset| kept[offset]).sum();
        let candidate = (mass / members.len() as f64 / kept_total).max(FLOOR);
        members
            .iter()
            .map(|&offset| reference[offset] / total)
            .map(|share| share * (share / candidate).ln())
            .sum::<f64>()
    };
    offsets.chunk_by(|&a, &b| level(a) == level(b)).map(of_level).sum()
}
