//! The matrix product behind every dot and convolution.
//!
//! Each result is one chain of multiply-adds in the order of the contracted index. Blocks, threads
//! and layouts only decide when a link of the chain is computed, so they never change its bits.

use std::borrow::Cow;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis};

use super::columns::{Block, Columns, Strided};
use super::epilogue::Finish;
use super::simd::{Level, dispatch};
use super::tile::{BlockProduct, TILE_ROWS, multiply_floats, multiply_pairs};
use crate::buffer::Scratch;
use crate::parallel;
use crate::view::View;
use quantize_ir::Tensor;

/// A sum of this many products of integers up to 255 is exact in `f32`.
const BLOCK_DEPTH: usize = 256;
/// The floats of a block of the right operand, which stays in the second-level cache.
const BLOCK_SIZE: usize = 128 * BLOCK_DEPTH;

/// The left operand, read in place. Row `i` is, for each of `runs`, the `run_length` elements at
/// `starts[i] + run`: one run for a matrix, and the rows of the window for a convolution.
#[derive(Clone, Copy)]
pub struct Rows<'a, T = f32> {
    pub data: &'a [T],
    pub starts: &'a [usize],
    pub runs: &'a [usize],
    pub run_length: usize,
}

impl<T> Rows<'_, T> {
    pub fn depth(&self) -> usize {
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
    /// The same for operands whose every element holds two `i16` in its bits, at twice the speed.
    Pairs,
}

impl Sums<'_> {
    pub fn below(self, rows: usize) -> Self {
        if let Self::Replace(Some(finish)) = self { Self::Replace(Some(finish.below(rows))) } else { self }
    }
}

/// Sets `c` to `a · b`, or adds that to it. Any strides will do.
pub fn matmul(a: ArrayView2<f32>, b: ArrayView2<f32>, mut c: ArrayViewMut2<f32>, accumulate: bool) {
    assert_eq!((a.nrows(), a.ncols(), b.ncols()), (c.nrows(), b.nrows(), c.ncols()));
    if c.ncols() > 1 && c.strides()[1] != 1 || c.strides()[0] < 0 {
        let mut copy = Array2::from_shape_fn(c.dim(), |index| c[index]);
        matmul(a, b, copy.view_mut(), accumulate);
        return c.assign(&copy);
    }
    let ((left, left_strides), (right, strides)) = (in_one_piece(&a), in_one_piece(&b));
    let transposed;
    let data = if left_strides[1] == 1 {
        &left[..]
    } else {
        transposed = View::from(Tensor::new(&[a.ncols(), a.nrows()], left.into_owned())).permuted(&[1, 0]).contiguous();
        transposed.data()
    };
    let starts: Vec<_> = (0..a.nrows()).map(|row| row * a.ncols()).collect();
    let rows = Rows { data, starts: &starts, runs: &[0], run_length: a.ncols() };
    let sums = if accumulate { Sums::Accumulate } else { Sums::Replace(None) };
    multiply(Level::best(), rows, Columns::Strided(Strided { data: &right, strides }), c, sums);
}

/// The elements without gaps, by rows or by columns, and their strides.
fn in_one_piece<'a>(matrix: &ArrayView2<'a, f32>) -> (Cow<'a, [f32]>, [usize; 2]) {
    let by_columns = matrix.strides()[0] == 1 && matrix.strides()[1] != 1;
    let lines = if by_columns { matrix.reversed_axes() } else { *matrix };
    let copy = || {
        let mut elements = Vec::with_capacity(lines.len());
        for line in lines.rows() {
            match line.as_slice() {
                Some(line) => elements.extend_from_slice(line),
                None => elements.extend(line),
            }
        }
        Cow::Owned(elements)
    };
    (
        lines.to_slice().map_or_else(copy, Cow::Borrowed),
        if by_columns { [1, matrix.nrows()] } else { [matrix.ncols(), 1] },
    )
}

/// Multiplies `rows` by `columns` into `target`, whose rows must be consecutive in memory.
pub fn multiply(level: Level, rows: Rows, columns: Columns, mut target: ArrayViewMut2<f32>, sums: Sums) {
    let (height, width) = target.dim();
    if target.is_empty() || rows.depth() == 0 {
        return if !matches!(sums, Sums::Accumulate) {
            target.fill(0.0)
        };
    }
    // The inner loop relies on these.
    let furthest = |offsets: &[usize]| offsets.iter().copied().max().unwrap_or(0);
    assert!(furthest(rows.starts) + furthest(rows.runs) + rows.run_length <= rows.data.len());
    assert!(rows.starts.len() == height && (width == 1 || target.strides()[1] == 1) && target.strides()[0] >= 0);
    assert!(!matches!(sums, Sums::Pairs) || level.multiplies_pairs());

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

/// Fills `target`, which holds the columns from `first` on.
fn multiply_part(level: Level, rows: Rows, columns: Columns, first: usize, mut target: ArrayViewMut2<f32>, sums: Sums) {
    /// The rows that meet a block before the next one does, so that their sums stay in cache.
    const BAND: usize = 64 * TILE_ROWS;
    let (depth, width, panel) = (rows.depth(), target.ncols(), level.panel_width());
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
                integers: matches!(sums, Sums::Integers),
                upcoming: blocks.get(index + 1).map(|next| columns.memory_of(level, next)).unwrap_or_default(),
            };
            match sums {
                Sums::Pairs => dispatch!(level, multiply_pairs(work: &mut BlockProduct)),
                _ => dispatch!(level, multiply_floats(work: &mut BlockProduct)),
            }
        }
    }
}
