//! The right operand of a matrix product, and how it is packed for the inner loop.
//!
//! A panel is a few vectors wide and holds its rows one after another. A matrix that is read in place
//! is packed a block at a time, which costs little if the block was prefetched and saves a copy of
//! every weight.

use std::ops::Range;

use ndarray::ArrayView2;

use super::simd::{Level, MOST_LANES, Vector, dispatch, prefetch, vectorized};
use super::transpose::transpose;
use crate::buffer::Scratch;
use crate::view::View;
use quantize_ir::{FloatKind, Scalar, widen};

/// A matrix whose rows or columns are consecutive in memory.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    pub data: &'a [f32],
    pub strides: [usize; 2],
}

impl<'a> Strided<'a> {
    /// `None` if `matrix` has gaps.
    pub fn of(matrix: ArrayView2<'a, f32>) -> Option<Self> {
        let by_rows = matrix.to_slice().map(|data| Self { data, strides: [matrix.ncols(), 1] });
        by_rows.or_else(|| Some(Self { data: matrix.reversed_axes().to_slice()?, strides: [1, matrix.nrows()] }))
    }
}

#[derive(Clone, Copy)]
pub enum Columns<'a> {
    Strided(Strided<'a>),
    Halves(&'a Halves),
    Packed(&'a Packed),
    Codes(&'a Codes),
}

/// A part of a matrix. Its columns start on a panel.
#[derive(Clone)]
pub struct Block {
    pub depth: Range<usize>,
    pub columns: Range<usize>,
}

/// A whole matrix in panels.
pub struct Packed {
    pub(super) panels: Scratch,
    pub(super) depth: usize,
}

/// A matrix of `bf16` or `f16`, which is read in place and widened a block at a time.
pub struct Halves {
    /// Each of its rows is consecutive in memory.
    lines: View,
    /// The lines are the columns of the matrix.
    is_transposed: bool,
}

impl Halves {
    pub fn new(matrix: &View) -> Self {
        match matrix.strides[..] {
            [_, 1] => Self { lines: matrix.clone(), is_transposed: false },
            [1, _] => Self { lines: matrix.permuted(&[1, 0]), is_transposed: true },
            _ => Self { lines: matrix.contiguous(), is_transposed: false },
        }
    }

    /// The lines that `block` lies in, and its part of each.
    fn place_of(&self, block: &Block) -> [Range<usize>; 2] {
        let Block { depth, columns } = block.clone();
        if self.is_transposed { [columns, depth] } else { [depth, columns] }
    }

    fn pack(&self, level: Level, block: &Block, panels: &mut [f32]) {
        let ([lines, within], data) = (self.place_of(block), self.lines.data::<u16>());
        let kind = if self.lines.scalar() == Scalar::Float(FloatKind::F16) { FloatKind::F16 } else { FloatKind::BF16 };
        let mut widened = Scratch::new(panels.len());
        for (line, target) in lines.zip(widened.floats_mut().chunks_exact_mut(within.len())) {
            let halves = &data[line * self.lines.strides[0]..][within.clone()];
            vectorized(
                #[inline(always)]
                || widen(kind, halves, target),
            );
        }
        let strides = if self.is_transposed { [1, within.len()] } else { [within.len(), 1] };
        let all = Block { depth: 0..block.depth.len(), columns: 0..block.columns.len() };
        pack(level, Strided { data: widened.floats(), strides }, &all, panels);
    }
}

/// A matrix of bytes, which are read in place and become floats a block at a time.
pub struct Codes {
    /// Of shape [groups, rows of a group, width], with each row consecutive in memory.
    bytes: View,
    /// For each panel and each group of rows: the zero points, then the scales.
    parameters: Vec<f32>,
}

impl Codes {
    /// Takes matrices of one shape: the bytes, and the `f32` parameters of each.
    pub fn new(level: Level, codes: &View, zero_points: &View, scales: &View) -> Self {
        let (depth, width) = (codes.shape[0], codes.shape[1]);
        let group = [zero_points, scales].into_iter().fold(depth, shared_rows).max(1);
        let [zero_points, scales] = [zero_points, scales].map(|all| all.clone().sliced(0, 0, depth / group, group));
        Self::in_groups(level, &codes.reshaped(&[depth / group, group, width]), &zero_points, &scales)
    }

    /// Takes bytes of shape [groups, rows of a group, width], and parameters of shape [groups, width].
    pub fn in_groups(level: Level, codes: &View, zero_points: &View, scales: &View) -> Self {
        let (groups, width, panel) = (codes.shape[0], codes.shape[2], level.panel_width());
        let mut parameters = Vec::with_capacity(2 * groups * width.next_multiple_of(panel));
        for first in (0..width).step_by(panel) {
            for group in 0..groups {
                for view in [zero_points, scales] {
                    let data = &view.data::<f32>()[group * view.strides[0]..];
                    parameters
                        .extend((first..first + panel).map(|column| data[column.min(width - 1) * view.strides[1]]));
                }
            }
        }
        // Rows in order are read faster, but a mapped model has no room for such a copy of every weight.
        let stays = codes.is_mapped() && codes.strides[2] == 1;
        Self { bytes: if stays { codes.clone() } else { codes.contiguous() }, parameters }
    }

    fn start_of(&self, row: usize) -> usize {
        let View { shape, strides, .. } = &self.bytes;
        row / shape[1] * strides[0] + row % shape[1] * strides[1]
    }
}

/// The largest divisor of `group` such that each run of that many rows of `matrix` is one row repeated.
fn shared_rows(mut group: usize, matrix: &View) -> usize {
    let (data, down, across) = (matrix.data::<f32>(), matrix.strides[0], matrix.strides[1]);
    for row in (1..matrix.shape[0]).filter(|_| down != 0) {
        let differs = |column| data[row * down + column * across] != data[(row - 1) * down + column * across];
        if row % group != 0 && (0..matrix.shape[1]).any(differs) {
            group = (1..group).rev().find(|size| group.is_multiple_of(*size) && row % size == 0).unwrap_or(1);
        }
    }
    group
}

impl Columns<'_> {
    /// The panels of `block` and the distance between them. They may be put in `scratch`.
    pub fn panels<'s>(&'s self, level: Level, block: &Block, scratch: &'s mut [f32]) -> (&'s [f32], usize) {
        let panel = level.panel_width();
        match *self {
            Self::Packed(Packed { panels, depth }) => {
                return (&panels.floats()[block.columns.start * depth + block.depth.start * panel..], depth * panel);
            }
            Self::Strided(matrix) => pack(level, matrix, block, scratch),
            Self::Halves(halves) => halves.pack(level, block, scratch),
            Self::Codes(codes) => dispatch!(level, decode(codes: &Codes, block: &Block, scratch: &mut [f32])),
        }
        (scratch, block.depth.len() * panel)
    }

    /// The memory that `block` is read from.
    pub fn memory_of(&self, level: Level, block: &Block) -> Lines {
        let Block { depth, columns } = block;
        let panel = level.panel_width();
        match *self {
            Self::Packed(Packed { panels, depth: rows }) => {
                let start = panels.floats().as_ptr().wrapping_add(columns.start * rows + depth.start * panel);
                Lines::new(start.cast(), columns.len().div_ceil(panel), 4 * rows * panel, 4 * depth.len() * panel)
            }
            Self::Halves(halves) => {
                let ([lines, within], stride) = (halves.place_of(block), halves.lines.strides[0]);
                let start = halves.lines.data::<u16>().as_ptr().wrapping_add(lines.start * stride + within.start);
                Lines::new(start.cast(), lines.len(), 2 * stride, 2 * within.len())
            }
            Self::Codes(codes) if codes.bytes.is_row_major() => {
                let start = codes.bytes.data::<u8>().as_ptr().wrapping_add(codes.start_of(depth.start) + columns.start);
                Lines::new(start, depth.len(), codes.bytes.shape[2], columns.len())
            }
            Self::Codes(_) => Lines::default(),
            Self::Strided(Strided { data, strides: [down, across] }) => {
                let start = data.as_ptr().wrapping_add(depth.start * down + columns.start * across).cast();
                match across {
                    1 => Lines::new(start, depth.len(), 4 * down, 4 * columns.len()),
                    _ => Lines::new(start, columns.len(), 4 * across, 4 * depth.len()),
                }
            }
        }
    }
}

/// Cache lines that are still to be prefetched: evenly spaced runs of equal length.
#[derive(Default)]
pub struct Lines {
    run: usize,
    offset: usize,
    length: usize,
    stride: usize,
    pub left: usize,
}

impl Lines {
    const BYTES: usize = 64;

    fn new(start: *const u8, runs: usize, stride: usize, length: usize) -> Self {
        let length = length + start.addr() % Self::BYTES;
        Self { run: start.addr(), offset: 0, length, stride, left: runs * length.div_ceil(Self::BYTES) }
    }

    #[inline(always)]
    pub fn prefetch(&mut self, count: usize) {
        for _ in 0..count.min(self.left) {
            prefetch(std::ptr::without_provenance(self.run + self.offset));
            self.left -= 1;
            self.offset += Self::BYTES;
            if self.offset >= self.length {
                (self.run, self.offset) = (self.run + self.stride, 0);
            }
        }
    }
}

fn pack(level: Level, matrix: Strided, block: &Block, panels: &mut [f32]) {
    let (panel, rows, [down, across]) = (level.panel_width(), block.depth.len(), matrix.strides);
    if rows == 0 || block.columns.is_empty() {
        return;
    }
    let source = &matrix.data[block.depth.start * down + block.columns.start * across..];
    let width = block.columns.len();
    let whole = if across == 1 { width - width % panel } else { 0 };
    dispatch!(level, pack_rows(source: &[f32], down: usize, rows: usize, whole: usize, panels: &mut [f32]));
    for first in (whole..width).step_by(panel) {
        let (source, target) = (&source[first * across..], &mut panels[first * rows..][..rows * panel]);
        let count = panel.min(width - first);
        if count < panel {
            target.fill(0.0);
        }
        if down == 1 {
            transpose(level, source, across, target, panel, [count, rows]);
            continue;
        }
        for (row, target) in target.chunks_mut(panel).enumerate() {
            for column in 0..count {
                target[column] = source[row * down + column * across];
            }
        }
    }
}

#[inline(always)]
fn pack_rows<V: Vector>(source: &[f32], down: usize, rows: usize, width: usize, panels: &mut [f32]) {
    /// Panels are often a multiple of the cache's way size apart, so each gets several lines in turn.
    const BAND: usize = 8;
    let panel = V::PANEL;
    for band in (0..rows).step_by(BAND) {
        for first in (0..width).step_by(panel) {
            let target = &mut panels[first * rows..][band * panel..rows.min(band + BAND) * panel];
            for (row, target) in (band..).zip(target.chunks_exact_mut(panel)) {
                target.copy_from_slice(&source[row * down + first..][..panel]);
            }
        }
    }
}

#[inline(always)]
fn decode<V: Vector>(codes: &Codes, block: &Block, panels: &mut [f32]) {
    let (panel, rows, bytes) = (V::PANEL, block.depth.len(), codes.bytes.data::<u8>());
    let (groups, group_rows, strides) = (codes.bytes.shape[0], codes.bytes.shape[1], &codes.bytes.strides);
    // Flipping the top bit of a signed byte adds 128.
    let flip = if codes.bytes.scalar().is_unsigned() { 0 } else { 128 };
    let mut end_of_matrix = [0; 4 * MOST_LANES];
    for (first, target) in block.columns.clone().step_by(panel).zip(panels.chunks_mut(rows * panel)) {
        let mut lines = block.depth.clone().zip(target.chunks_exact_mut(panel));
        for group in block.depth.start / group_rows..block.depth.end.div_ceil(group_rows) {
            let mut parameters = [0.0; 8 * MOST_LANES];
            parameters[..2 * panel]
                .copy_from_slice(&codes.parameters[2 * (first * groups + group * panel)..][..2 * panel]);
            let count = (group + 1) * group_rows - block.depth.start.max(group * group_rows);
            for (row, target) in lines.by_ref().take(count) {
                // Columns past the last run on into the next row, and nothing reads their sums.
                let mut line = &bytes[group * strides[0] + (row - group * group_rows) * strides[1] + first..];
                if line.len() < panel {
                    end_of_matrix[..line.len()].copy_from_slice(line);
                    line = &end_of_matrix;
                }
                let mut floats = [0.0; 4 * MOST_LANES];
                for lane in 0..panel {
                    floats[lane] = (i32::from(line[lane] ^ flip) - i32::from(flip)) as f32;
                }
                for lane in (0..panel).step_by(V::LANES) {
                    let centered = V::read(&floats[lane..]).subtract(V::read(&parameters[lane..]));
                    centered.multiply(V::read(&parameters[panel + lane..])).write(&mut target[lane..]);
                }
            }
        }
    }
}
