//! A group's scale and minimum by weighted least squares, among those that a block type can store.
//!
//! Each start rounds the group once. The sums of that pass give its error, and also the best scale and minimum for the
//! same levels. Sixteen channels are searched side by side, which the compiler turns into vector arithmetic.

use std::array::from_fn;

use ndarray::{ArrayView2, Axis};

use super::Codebook;
use crate::engine::vectorized;
use crate::ir::BlockType;

const LANES: usize = 16;
type Lanes = [f32; LANES];

/// The most weights that share a scale.
const LARGEST_GROUP: usize = 32;

const LEAST_HALF: f32 = 1.0 / (1 << 24) as f32;
const LARGEST_HALF: f32 = 65504.0;

/// What a scale or a minimum can be.
#[derive(Clone, Copy)]
pub(super) enum Storable<'a> {
    Any,
    Halves,
    PowersOfTwo,
    /// Whole multiples of each channel's unit, within these bounds.
    Multiples(&'a [f32], [i8; 2]),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Thoroughness {
    /// The grid that spans the group.
    Spanning,
    /// Enough to tell how large the scales will be.
    Rough,
    Full,
}

pub(super) struct Search {
    bounds: [f32; 2],
    codebook: Option<Codebook>,
    has_minimums: bool,
    /// With minimums, the shares of the group's range that are cut off at either end. Without, the level that the
    /// largest weight is sent to, and zero.
    starts: Vec<[f32; 2]>,
    may_clip: bool,
}

/// The weights are `scale * level - minimum`.
#[derive(Clone, Copy)]
struct Grid {
    scales: Lanes,
    minimums: Lanes,
}

/// Each weighted by importance.
#[derive(Default)]
struct Sums {
    count: f32,
    weights: Lanes,
    levels: Lanes,
    squared_levels: Lanes,
    products: Lanes,
}

impl Search {
    pub fn new(kind: BlockType, thoroughness: Thoroughness) -> Self {
        let (codebook, has_minimums) = (kind.codebook().map(Codebook::new), kind.minimum_bounds() != [0, 0]);
        let bounds = codebook.as_ref().map_or(kind.code_bounds().map(f32::from), Codebook::bounds);
        let [lowest, highest] = bounds;
        let spread = |count: usize, [from, to]: [f32; 2]| {
            (0..count).map(move |step| from + (to - from) * (step as f32 + 0.5) / count as f32)
        };
        // The fewer levels there are, the more it pays to clip. A wider grid can fall nearer to the weights.
        let (cuts, stretches) = match kind.bits() {
            _ if kind.has_units_in_powers_of_two() => ([0.0; 2], [0.55, 1.5]),
            2 => ([-0.06, 0.3], [1.0; 2]),
            3 => ([0.0; 2], [0.72, 1.38]),
            4 => ([-0.045, 0.075], [0.76, 1.18]),
            5 => ([-0.03, 0.035], [0.86, 1.07]),
            6 => ([0.0; 2], [0.84, 1.03]),
            _ => ([0.0; 2], [0.96, 1.0]),
        };
        let [cut_count, stretch_count] = if thoroughness == Thoroughness::Full { [6, 14] } else { [2, 3] };
        // A negative scale sends the largest weight to the other end of the levels.
        let ends = if lowest == -highest { &bounds[1..] } else { &bounds[..] };
        let starts = match (thoroughness, has_minimums) {
            (Thoroughness::Spanning, true) => vec![[0.0; 2]],
            (Thoroughness::Spanning, false) => vec![[highest, 0.0]],
            (_, true) => {
                spread(cut_count, cuts).flat_map(|low| spread(cut_count, cuts).map(move |high| [low, high])).collect()
            }
            (_, false) => {
                ends.iter().flat_map(|end| spread(stretch_count, stretches).map(move |by| [end * by, 0.0])).collect()
            }
        };
        Self { bounds, codebook, has_minimums, starts, may_clip: thoroughness != Thoroughness::Spanning }
    }

    /// The scale and the minimum of each column of `group`, in which an error in row `k` counts `importance[k]` times.
    pub fn fit(&self, group: ArrayView2<f32>, importance: &[f32], storable: [Storable; 2]) -> Vec<[f32; 2]> {
        // The sums stay far from the ends of `f32`, and rows that never vary still count a little.
        let largest = importance.iter().fold(f32::MIN_POSITIVE, |largest, &own| largest.max(own));
        let importance: Vec<_> = importance.iter().map(|own| own / largest + 1e-9).collect();
        let mut found = Vec::with_capacity(group.ncols());
        for part in group.axis_chunks_iter(Axis(1), LANES) {
            let mut rows = [[0.0; LANES]; LARGEST_GROUP];
            for (lanes, row) in rows.iter_mut().zip(part.outer_iter()) {
                ndarray::aview_mut1(&mut lanes[..row.len()]).assign(&row);
            }
            let limits = storable.map(|storable| Limits::new(storable, found.len()));
            let Grid { scales, minimums } = vectorized(
                #[inline(always)]
                || self.fit_lanes(&rows[..group.nrows()], &importance, &limits),
            );
            found.extend((0..part.ncols()).map(|lane| [scales[lane], minimums[lane]]));
        }
        found
    }

    #[inline(always)]
    fn fit_lanes(&self, rows: &[Lanes], importance: &[f32], limits: &[Limits; 2]) -> Grid {
        let (mut least, mut greatest) = ([0.0f32; LANES], [0.0f32; LANES]);
        for row in rows {
            least = each(|lane| if row[lane] < least[lane] { row[lane] } else { least[lane] });
            greatest = each(|lane| if row[lane] > greatest[lane] { row[lane] } else { greatest[lane] });
        }
        let mut best = self.start(self.starts[0], &least, &greatest, limits);
        if !self.may_clip {
            return best;
        }
        let mut least_errors = [f32::INFINITY; LANES];
        // The last pass goes on from the best so far.
        for start in self.starts.iter().map(Some).chain([None]) {
            let grid = match start {
                Some(&start) => self.start(start, &least, &greatest, limits),
                None => best,
            };
            let sums = self.round(rows, importance, &grid);
            for grid in [grid, self.least_squares(&sums, limits)] {
                let errors = sums.errors(&grid);
                let better = |new: &Lanes, old: &Lanes| {
                    each(|lane| if errors[lane] < least_errors[lane] { new[lane] } else { old[lane] })
                };
                best = Grid {
                    scales: better(&grid.scales, &best.scales),
                    minimums: better(&grid.minimums, &best.minimums),
                };
                least_errors = better(&errors, &least_errors);
            }
        }
        best
    }

    #[inline(always)]
    fn start(&self, [first, second]: [f32; 2], least: &Lanes, greatest: &Lanes, limits: &[Limits; 2]) -> Grid {
        if !self.has_minimums {
            let peaks = each(|lane| if -least[lane] > greatest[lane] { least[lane] } else { greatest[lane] });
            return Grid { scales: limits[0].nearest(each(|lane| peaks[lane] / first)), minimums: [0.0; LANES] };
        }
        let ranges = each(|lane| greatest[lane] - least[lane]);
        Grid {
            scales: limits[0].nearest(each(|lane| ranges[lane] * (1.0 - first - second) / self.bounds[1])),
            minimums: limits[1].nearest(each(|lane| -least[lane] - ranges[lane] * first)),
        }
    }

    #[inline(always)]
    fn round(&self, rows: &[Lanes], importance: &[f32], grid: &Grid) -> Sums {
        let (mut sums, inverses) = (Sums::default(), each(|lane| ratio(1.0, grid.scales[lane])));
        for (row, &importance) in rows.iter().zip(importance) {
            let mut levels = each(|lane| (row[lane] + grid.minimums[lane]) * inverses[lane]);
            match &self.codebook {
                Some(codebook) => levels = codebook.nearest(levels),
                None => levels = each(|lane| whole_within(levels[lane], self.bounds)),
            }
            let weighted = each(|lane| importance * levels[lane]);
            sums.count += importance;
            sums.weights = each(|lane| sums.weights[lane] + importance * row[lane]);
            sums.levels = each(|lane| sums.levels[lane] + weighted[lane]);
            sums.squared_levels = each(|lane| sums.squared_levels[lane] + weighted[lane] * levels[lane]);
            sums.products = each(|lane| sums.products[lane] + weighted[lane] * row[lane]);
        }
        sums
    }

    #[inline(always)]
    fn least_squares(&self, sums: &Sums, limits: &[Limits; 2]) -> Grid {
        let Sums { count, weights, levels, squared_levels, products } = sums;
        if !self.has_minimums {
            let scales = limits[0].nearest(each(|lane| ratio(products[lane], squared_levels[lane])));
            return Grid { scales, minimums: [0.0; LANES] };
        }
        let scales = limits[0].nearest(each(|lane| {
            let covariance = count * products[lane] - levels[lane] * weights[lane];
            ratio(covariance, count * squared_levels[lane] - levels[lane] * levels[lane])
        }));
        Grid { scales, minimums: limits[1].nearest(each(|lane| (scales[lane] * levels[lane] - weights[lane]) / count)) }
    }
}

impl Sums {
    /// With the levels that were summed, less the weights' own squares.
    #[inline(always)]
    fn errors(&self, Grid { scales, minimums }: &Grid) -> Lanes {
        each(|lane| {
            let (scale, minimum) = (scales[lane], minimums[lane]);
            let of_scale =
                scale * self.squared_levels[lane] - 2.0 * (self.products[lane] + minimum * self.levels[lane]);
            scale * of_scale + minimum * (minimum * self.count + 2.0 * self.weights[lane])
        })
    }
}

/// A [`Storable`] for sixteen channels.
struct Limits<'a> {
    storable: Storable<'a>,
    units: Lanes,
    inverses: Lanes,
}

impl<'a> Limits<'a> {
    fn new(storable: Storable<'a>, first: usize) -> Self {
        let all = if let Storable::Multiples(units, _) = storable { units } else { &[] };
        let units = from_fn(|lane| all.get(first + lane).copied().unwrap_or(0.0));
        Self { storable, units, inverses: units.map(|unit| ratio(1.0, unit)) }
    }

    #[inline(always)]
    fn nearest(&self, wanted: Lanes) -> Lanes {
        match self.storable {
            Storable::Any => wanted,
            Storable::Halves => each(|lane| nearest_half(wanted[lane])),
            // A carry out of the mantissa rounds up.
            Storable::PowersOfTwo => each(|lane| f32::from_bits((wanted[lane].to_bits() + (1 << 22)) & 0x7F80_0000)),
            Storable::Multiples(_, bounds) => {
                each(|lane| whole_within(wanted[lane] * self.inverses[lane], bounds.map(f32::from)) * self.units[lane])
            }
        }
    }
}

/// Unlike `from_fn`, it is sure to be inlined into the code for the processor at hand.
#[inline(always)]
fn each(of_lane: impl Fn(usize) -> f32) -> Lanes {
    let mut lanes = [0.0; LANES];
    for (lane, value) in lanes.iter_mut().enumerate() {
        *value = of_lane(lane);
    }
    lanes
}

/// Zero where the divisor is.
#[inline(always)]
pub(super) fn ratio(dividend: f32, divisor: f32) -> f32 {
    if divisor == 0.0 { 0.0 } else { dividend / divisor }
}

/// Adding this many steps pushes anything finer out of the mantissa.
const SHIFT: f32 = 1.5 * (1 << 23) as f32;

#[inline(always)]
fn whole_within(number: f32, [lowest, highest]: [f32; 2]) -> f32 {
    let raised = if number > lowest { number } else { lowest };
    (if raised < highest { raised } else { highest }) + SHIFT - SHIFT
}

/// The nearest `f16` that is finite, and that is zero only for zero.
#[inline(always)]
pub(super) fn nearest_half(number: f32) -> f32 {
    let size = number.abs().clamp(LEAST_HALF, LARGEST_HALF);
    let by_size = f32::from_bits(size.to_bits() & 0x7F80_0000) / 1024.0;
    let shift = SHIFT * if by_size > LEAST_HALF { by_size } else { LEAST_HALF };
    if number == 0.0 { 0.0 } else { (size + shift - shift).copysign(number) }
}
