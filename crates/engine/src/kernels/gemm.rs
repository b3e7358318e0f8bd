//! The matrix product behind every dot and convolution.
//!
//! Each result is one chain of multiply-adds in the order of the contracted index. Blocks, threads
//! and layouts only decide when a link of the chain is computed, so they never change its bits.

use ndarray::{ArrayView2, ArrayViewMut2, Axis};

use super::columns::{Block, Columns};
use super::epilogue::Finish;
use super::pairs::Pair;
use super::simd::{Level, dispatch};
use super::tile::{
    BlockProduct, TILE_ROWS, multiply_bytes, multiply_floats, multiply_half_pairs, multiply_integer_pairs,
};
use crate::buffer::Scratch;
use crate::parallel;

/// A sum of this many products of integers up to 255 is exact in `f32`.
const BLOCK_DEPTH: usize = 256;
/// The floats of a block of the right operand, which stays in the second-level cache.
const BLOCK_SIZE: usize = 128 * BLOCK_DEPTH;

/// The left operand, read in place. Row `i` is, for each of `runs`, the `run_length` elements at
/// `starts[i] + run`: one run for a matrix, and the rows of the window for a convolution.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    /// Not a slice, since others may be writing between the rows.
    data: *const f32,
    starts: &'a [usize],
    runs: &'a [usize],
    run_length: usize,
    lane: Lane,
}

/// What each element of both operands holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    Float,
    Pair(Pair),
    /// Four: see [`super::quads`].
    Bytes,
}

impl Lane {
    /// Whether `level` has an instruction for it.
    pub fn suits(self, level: Level) -> bool {
        match self {
            Self::Float => true,
            Self::Pair(Pair::Integers) => level.multiplies_integer_pairs(),
            Self::Pair(Pair::Halves) => level.multiplies_half_pairs(),
            Self::Bytes => level.multiplies_bytes(),
        }
    }
}

impl From<Option<Pair>> for Lane {
    fn from(pair: Option<Pair>) -> Self {
        pair.map_or(Self::Float, Self::Pair)
    }
}

// SAFETY: it only reads elements that it borrows.
unsafe impl Send for Rows<'_> {}
// SAFETY: as above.
unsafe impl Sync for Rows<'_> {}

impl<'a> Rows<'a> {
    pub fn new(data: &'a [f32], starts: &'a [usize], runs: &'a [usize], run_length: usize) -> Self {
        // The inner loop relies on this.
        let furthest = |offsets: &[usize]| offsets.iter().copied().max().unwrap_or(0);
        assert!(starts.is_empty() || run_length == 0 || furthest(starts) + furthest(runs) + run_length <= data.len());
        Self { data: data.as_ptr(), starts, runs, run_length, lane: Lane::Float }
    }

    pub fn starts_in(matrix: ArrayView2<f32>) -> Vec<usize> {
        (0..matrix.nrows()).map(|row| row * matrix.strides()[0].unsigned_abs()).collect()
    }

    /// The rows of `matrix` that begin at `starts`, which are some of [`Self::starts_in`].
    pub fn of(matrix: ArrayView2<'a, f32>, starts: &'a [usize]) -> Self {
        let stride = usize::try_from(matrix.strides()[0]).expect("the rows follow each other");
        let is_row = |&start: &usize| start.is_multiple_of(stride) && start / stride.max(1) < matrix.nrows();
        assert!((matrix.ncols() <= 1 || matrix.strides()[1] == 1 || matrix.is_empty()) && starts.iter().all(is_row));
        Self { data: matrix.as_ptr(), starts, runs: &[0], run_length: matrix.ncols(), lane: Lane::Float }
    }

    pub fn holding(self, lane: Lane) -> Self {
        Self { lane, ..self }
    }

    fn depth(&self) -> usize {
        self.runs.len() * self.run_length
    }
}

/// What becomes of the sums.
#[derive(Clone, Copy)]
pub enum Sums<'a> {
    /// The target is the whole width of the epilogue, if there is one.
    Replace(Option<Finish<'a>>),
    Accumulate,
    /// The operands are integers up to 255 in magnitude, and the target gets the bits of exact `i32` sums.
    Integers,
}

impl Sums<'_> {
    pub fn below(self, rows: usize) -> Self {
        if let Self::Replace(Some(finish)) = self { Self::Replace(Some(finish.below(rows))) } else { self }
    }
}

/// Multiplies `rows` by `columns` into `target`, whose rows must be consecutive in memory.
pub fn multiply(level: Level, rows: Rows, columns: Columns, mut target: ArrayViewMut2<f32>, sums: Sums) {
    let (height, width) = target.dim();
    if target.is_empty() || rows.depth() == 0 {
        return if !matches!(sums, Sums::Accumulate) {
            target.fill(0.0)
        };
    }
    // A matrix of few rows is bound by memory, and costs more than its arithmetic.
    let threads = parallel::threads_for(height.max(16) * width * rows.depth());
    let panels = width.div_ceil(level.panel_width());
    let width_among = |threads: usize| panels.div_ceil(threads) * level.panel_width();
    // Threads that split the columns each read less of the weights, if the panels share out evenly.
    let is_even = 8 * width_among(threads) * threads <= 9 * width || height < 4 * TILE_ROWS * threads;
    let across = if height <= width && is_even { threads.min(panels) } else { 1 };
    let (task_width, task_height) = (width_among(across), height.div_ceil(threads / across));
    let mut tasks = Vec::new();
    let bands = target.axis_chunks_iter_mut(Axis(0), task_height).zip(rows.starts.chunks(task_height));
    for (number, (band, starts)) in bands.enumerate() {
        let sums = sums.below(number * task_height);
        let parts = band.into_axis_chunks_iter_mut(Axis(1), task_width).enumerate();
        tasks.extend(parts.map(|(index, part)| (Rows { starts, ..rows }, index * task_width, part, sums)));
    }
    parallel::for_each(tasks, |(rows, first, part, sums)| multiply_part(level, rows, columns, first, part, sums));
}

/// Fills `target`, which is not empty and holds the columns from `first` on. That is the start of a panel.
pub fn multiply_part(
    level: Level,
    rows: Rows,
    columns: Columns,
    first: usize,
    mut target: ArrayViewMut2<f32>,
    sums: Sums,
) {
    /// The rows that meet a block before the next one does, so that their sums stay in cache.
    const BAND: usize = 64 * TILE_ROWS;
    let (depth, width, panel) = (rows.depth(), target.ncols(), level.panel_width());
    // The inner loop relies on these.
    assert!(rows.starts.len() == target.nrows() && (width == 1 || target.strides()[1] == 1));
    assert!(target.strides()[0] >= 0 && rows.lane.suits(level));
    let block_depth = depth.div_ceil(depth.div_ceil(BLOCK_DEPTH));
    let block_width = width.div_ceil(width.div_ceil(BLOCK_SIZE / block_depth / panel * panel)).next_multiple_of(panel);
    let mut blocks = Vec::new();
    for left in (first..first + width).step_by(block_width) {
        let columns = left..(first + width).min(left + block_width);
        let block = |top: usize| Block { depth: top..depth.min(top + block_depth), columns: columns.clone() };
        blocks.extend((0..depth).step_by(block_depth).map(block));
    }
    let mut scratch = Scratch::new(if matches!(columns, Columns::Packed(_)) { 0 } else { BLOCK_SIZE });
    let band_height = rows.starts.len().div_ceil(rows.starts.len().div_ceil(BAND));
    let mut pieces = Vec::new();
    let bands = target.axis_chunks_iter_mut(Axis(0), band_height).zip(rows.starts.chunks(band_height));
    for (number, (mut band, starts)) in bands.enumerate() {
        let finish = if let Sums::Replace(finish) = sums.below(number * band_height) { finish } else { None };
        for (index, block) in blocks.iter().enumerate() {
            pieces.clear();
            for run in block.depth.start / rows.run_length..block.depth.end.div_ceil(rows.run_length) {
                let top = run * rows.run_length;
                let (start, end) = (block.depth.start.max(top), block.depth.end.min(top + rows.run_length));
                pieces.push((rows.runs[run] + start - top, end - start));
            }
            let (panels, panel_stride) = columns.panels(level, block, scratch.floats_mut());
            assert!((block.columns.len() - 1) / panel * panel_stride + block.depth.len() * panel <= panels.len());
            let work = &mut BlockProduct {
                data: rows.data,
                starts,
                pieces: &pieces,
                panels,
                panel_stride,
                target_stride: band.strides()[0] as usize,
                target: band.as_mut_ptr().wrapping_add(block.columns.start - first),
                columns: block.columns.clone(),
                finish: finish.filter(|_| block.depth.end == depth),
                continues: block.depth.start > 0 || matches!(sums, Sums::Accumulate),
                is_first: block.depth.start == 0,
                integers: matches!(sums, Sums::Integers) && rows.lane == Lane::Float,
                upcoming: blocks.get(index + 1).map(|next| columns.memory_of(level, next)).unwrap_or_default(),
            };
            match rows.lane {
                Lane::Pair(Pair::Integers) => dispatch!(level, multiply_integer_pairs(work: &mut BlockProduct)),
                Lane::Pair(Pair::Halves) => dispatch!(level, multiply_half_pairs(work: &mut BlockProduct)),
                Lane::Bytes => dispatch!(level, multiply_bytes(work: &mut BlockProduct)),
                Lane::Float => dispatch!(level, multiply_floats(work: &mut BlockProduct)),
            }
        }
    }
}
