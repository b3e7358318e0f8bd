//! The inner loops of the matrix product: a tile of sums stays in registers through a block.

use super::columns::Lines;
use super::epilogue::Finish;
use super::simd::{MOST_LANES, Vector, prefetch};

/// With [`Vector::PANEL`] columns, this many rows of sums fill the registers.
pub const TILE_ROWS: usize = 6;
/// The steps between prefetches. Spreading those out keeps them from blocking other loads.
const STRETCH: usize = 16;

/// What a lane of the operands holds. A constant parameter cannot be an enum.
const FLOATS: u8 = 0;
const INTEGER_PAIRS: u8 = 1;
const HALF_PAIRS: u8 = 2;
const BYTES: u8 = 3;

/// `for` over a range. A test build calls that iterator instead of inlining it, which would take most of the tests' time.
macro_rules! repeat {
    ($index:ident in $count:expr, $body:block) => {
        let mut $index = 0;
        while $index < $count {
            $body
            $index += 1;
        }
    };
}

/// A band of rows times one block. Its makers have checked that every position is in bounds.
pub struct BlockProduct<'a> {
    pub data: *const f32,
    pub starts: &'a [usize],
    /// The offsets and lengths of the parts of a row that meet this block.
    pub pieces: &'a [(usize, usize)],
    pub panels: &'a [f32],
    pub panel_stride: usize,
    pub target: *mut f32,
    pub target_stride: usize,
    pub columns: std::ops::Range<usize>,
    /// Whether the target already holds sums.
    pub continues: bool,
    /// Whether no block has touched the target yet.
    pub is_first: bool,
    pub integers: bool,
    /// Present if this block completes the sums.
    pub finish: Option<Finish<'a>>,
    pub upcoming: Lines,
}

#[inline(always)]
pub fn multiply_floats<V: Vector>(work: &mut BlockProduct) {
    multiply_block::<V, FLOATS>(work);
}

#[inline(always)]
pub fn multiply_integer_pairs<V: Vector>(work: &mut BlockProduct) {
    multiply_block::<V, INTEGER_PAIRS>(work);
}

#[inline(always)]
pub fn multiply_half_pairs<V: Vector>(work: &mut BlockProduct) {
    if V::HAS_DOT_PRODUCTS {
        multiply_block::<V, HALF_PAIRS>(work);
    }
}

#[inline(always)]
pub fn multiply_bytes<V: Vector>(work: &mut BlockProduct) {
    if V::HAS_DOT_PRODUCTS {
        multiply_block::<V, BYTES>(work);
    }
}

#[inline(always)]
fn multiply_block<V: Vector, const LANE: u8>(work: &mut BlockProduct) {
    let height = work.starts.len();
    let strips = height.div_ceil(TILE_ROWS);
    let stretches: usize = work.pieces.iter().map(|piece| piece.1.div_ceil(STRETCH)).sum();
    let lines = work.upcoming.left.div_ceil(strips * work.columns.len().div_ceil(V::PANEL) * stretches);
    let mut row = 0;
    for strips_left in (1..=strips).rev() {
        // Even strips avoid a last one with too few sums to keep the multipliers busy.
        let count = (height - row).div_ceil(strips_left);
        match count {
            1 => multiply_strip::<V, LANE, 1>(work, row, lines),
            2 => multiply_strip::<V, LANE, 2>(work, row, lines),
            3 => multiply_strip::<V, LANE, 3>(work, row, lines),
            4 => multiply_strip::<V, LANE, 4>(work, row, lines),
            5 => multiply_strip::<V, LANE, 5>(work, row, lines),
            _ => multiply_strip::<V, LANE, TILE_ROWS>(work, row, lines),
        }
        if let Some(finish) = work.finish.filter(|_| matches!(LANE, FLOATS | HALF_PAIRS)) {
            // SAFETY: these are the sums that the strip has just written.
            unsafe {
                finish.below(row).apply_to::<V>(work.target.add(row * work.target_stride), count, work.columns.clone())
            };
        }
        row += count;
    }
}

#[inline(always)]
fn multiply_strip<V: Vector, const LANE: u8, const ROWS: usize>(
    work: &mut BlockProduct,
    first_row: usize,
    lines: usize,
) {
    let rows: [_; ROWS] = std::array::from_fn(|row| work.data.wrapping_add(work.starts[first_row + row]));
    for index in 0..work.columns.len().div_ceil(V::PANEL) {
        let tile = Tile {
            rows,
            panel: work.panels.as_ptr().wrapping_add(index * work.panel_stride),
            target: work.target.wrapping_add(first_row * work.target_stride + index * V::PANEL),
            width: V::PANEL.min(work.columns.len() - index * V::PANEL),
        };
        // SAFETY: the rows, the panel and that many columns of the target are in bounds.
        unsafe {
            match tile.width.div_ceil(V::LANES) {
                4 if V::PANEL == 4 * V::LANES => tile.multiply::<V, LANE, 4>(work, lines),
                3 if V::PANEL == 4 * V::LANES => tile.multiply::<V, LANE, 3>(work, lines),
                2 => tile.multiply::<V, LANE, 2>(work, lines),
                _ => tile.multiply::<V, LANE, 1>(work, lines),
            }
        }
    }
}

struct Tile<const ROWS: usize> {
    rows: [*const f32; ROWS],
    panel: *const f32,
    target: *mut f32,
    width: usize,
}

impl<const ROWS: usize> Tile<ROWS> {
    /// # Safety
    /// Each row must hold the pieces of `work`, the panel must be as deep as they are, and the
    /// target must have `ROWS` rows of the tile's width, which reaches into the last of `VECTORS`.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    unsafe fn multiply<V: Vector, const LANE: u8, const VECTORS: usize>(self, work: &mut BlockProduct, lines: usize) {
        let Self { rows, mut panel, target, width } = self;
        let mut counts = [V::LANES; VECTORS];
        counts[VECTORS - 1] = width - (VECTORS - 1) * V::LANES;
        let stride = work.target_stride;
        let mut sums = [[V::splat(0.0); VECTORS]; ROWS];
        // SAFETY: the caller's promise.
        unsafe {
            if work.continues && !work.integers {
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        sums[row][vector] = V::load_some(target.add(row * stride + vector * V::LANES), counts[vector]);
                    }
                }
            }
            // The next strip would otherwise wait for the memory of its sums.
            if work.is_first {
                for row in 0..ROWS {
                    for line in (0..VECTORS * V::LANES).step_by(MOST_LANES) {
                        prefetch(target.wrapping_add((ROWS + row) * stride + line).cast());
                    }
                }
            }
            macro_rules! step {
                ($position:expr) => {
                    let mut line = [V::splat(0.0); VECTORS];
                    repeat!(vector in VECTORS, {
                        line[vector] = V::load(panel.add(vector * V::LANES));
                    });
                    repeat!(row in ROWS, {
                        let factor = V::splat(*rows[row].add($position));
                        repeat!(vector in VECTORS, {
                            sums[row][vector] = match LANE {
                                INTEGER_PAIRS => factor.add_integer_products(line[vector], sums[row][vector]),
                                HALF_PAIRS => factor.add_half_products(line[vector], sums[row][vector]),
                                BYTES => factor.add_byte_products(line[vector], sums[row][vector]),
                                _ => factor.mul_add(line[vector], sums[row][vector]),
                            };
                        });
                    });
                    panel = panel.add(V::PANEL);
                };
            }
            for &(mut position, length) in work.pieces {
                let end = position + length;
                while position < end {
                    work.upcoming.prefetch(lines);
                    let stop = end.min(position + STRETCH);
                    while position + 4 <= stop {
                        step!(position);
                        step!(position + 1);
                        step!(position + 2);
                        step!(position + 3);
                        position += 4;
                    }
                    while position < stop {
                        step!(position);
                        position += 1;
                    }
                }
            }
            if work.integers && LANE == FLOATS {
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        let count = if work.continues { counts[vector] } else { 0 };
                        let earlier = V::load_some(target.add(row * stride + vector * V::LANES), count);
                        sums[row][vector] = sums[row][vector].rounded_to_integers().add_integers(earlier);
                    }
                }
            }
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    sums[row][vector].store_some(target.add(row * stride + vector * V::LANES), counts[vector]);
                }
            }
        }
    }
}
