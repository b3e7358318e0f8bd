//! Ranges with the least squared error on a histogram's bin centres.

use super::levels::nearest_level;
use super::{Bins, Grid, Range};

/// Up to this many bins, which is TensorFlow's default, every pair of centres is tried.
const EXHAUSTIVE_BINS: usize = 512;

impl Grid {
    /// The step, and the lowest and highest multiple of it, for a candidate range.
    pub(super) fn levels(self, range: Range) -> (f64, f64, f64) {
        match self {
            Self::Of(format) => {
                let (grid, storage) = (format.parameters(range), format.storage());
                (grid.scale, (storage.min - grid.zero_point) as f64, (storage.max - grid.zero_point) as f64)
            }
            Self::TensorFlow => {
                let step = (range.max - range.min) / 255.0;
                let zero_point = (-range.min / step).round_ties_even();
                let zero_point = if zero_point.abs() <= 9e9 { zero_point } else { 9e9 };
                (step.max(1e-9), -zero_point, 255.0 - zero_point)
            }
        }
    }
}

struct Search<'a> {
    bins: &'a Bins,
    grid: Grid,
    /// The centre and count of each bin that is not empty.
    occupied: Vec<(f64, f64)>,
    /// The error, then the bins, so that ties go to the lower ends.
    best: (f64, usize, usize),
}

impl<'a> Search<'a> {
    fn new(bins: &'a Bins, grid: Grid) -> Self {
        let occupied = bins.counts.iter().enumerate().filter(|(_, count)| **count > 0.0);
        let occupied = occupied.map(|(bin, &count)| (bins.centre(bin), count)).collect();
        Self { bins, grid, occupied, best: (f64::INFINITY, 0, bins.counts.len() - 1) }
    }

    fn try_range(&mut self, first: usize, last: usize) {
        let (step, lowest, highest) = self.grid.levels(self.bins.range(first, last));
        let mut error = 0.0;
        for chunk in self.occupied.chunks(64) {
            for &(centre, count) in chunk {
                let level = nearest_level(centre / step, lowest, highest);
                error += count * (centre - step * level).powi(2);
            }
            if error > self.best.0 {
                return;
            }
        }
        if (error, first, last) < self.best {
            self.best = (error, first, last);
        }
    }

    fn range(&self) -> Range {
        self.bins.range(self.best.1, self.best.2)
    }
}

/// The best of all pairs of centres; on a large histogram, the best that a narrowing search finds.
pub fn best_range(bins: &Bins, grid: Grid) -> Range {
    let count = bins.counts.len();
    let mut search = Search::new(bins, grid);
    search.try_range(0, count - 1);
    if count <= EXHAUSTIVE_BINS && matches!(grid, Grid::TensorFlow) {
        for first in 0..count {
            for last in first + 1..count {
                search.try_range(first, last);
            }
        }
        return search.range();
    }
    // Both ends move together first: on a symmetric grid, moving one alone changes nothing.
    let zero = ((-bins.lower / bins.width).max(0.0) as usize).min(count - 1);
    let mut reach = zero.max(count - 1 - zero);
    while reach > 1 {
        reach = (reach * 15 / 16).min(reach - 1);
        search.try_range(zero.saturating_sub(reach), (zero + reach).min(count - 1));
    }
    for divisions in [16, 16, 64, 256] {
        let stride = ((search.best.2 - search.best.1) / divisions).max(1) as isize;
        let offsets = (-8..=8).map(|steps| steps * stride);
        let (_, first, last) = search.best;
        for offset in offsets.clone() {
            search.try_range(first, last.saturating_add_signed(offset).clamp(first, count - 1));
        }
        let (_, first, last) = search.best;
        for offset in offsets {
            search.try_range(first.saturating_add_signed(offset).min(last), last);
        }
    }
    search.range()
}

/// The best of the windows that grow from `start` by one bin at a time, left and right in turn.
pub fn best_window(bins: &Bins, grid: Grid, start: usize) -> Range {
    let end = bins.counts.len() - 1;
    let mut search = Search::new(bins, grid);
    let (mut first, mut last, mut leftwards) = (start, start, true);
    while first > 0 || last < end {
        if (leftwards && first > 0) || last == end {
            first -= 1;
        } else {
            last += 1;
        }
        leftwards = !leftwards;
        search.try_range(first, last);
    }
    search.range()
}
