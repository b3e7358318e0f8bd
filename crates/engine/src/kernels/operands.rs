//! Copies of a product's operands, for those that cannot be read in place or are to be rounded to pairs.

use ndarray::{ArrayView2, Axis, ShapeBuilder, s};

use super::columns::Packed;
use super::pairs::Pair;
use super::simd::{Level, MOST_LANES};
use super::transpose::transpose;
use crate::buffer::Scratch;
use crate::parallel;

/// What moving one element costs, in multiply-adds.
pub const COST_OF_MOVING: usize = 32;

/// Several panels read whole cache lines of each row, and few enough pages.
pub const COLUMNS_PER_TASK: usize = 256;

/// A left operand whose rows are consecutive in memory.
pub struct RowMatrix {
    data: Scratch,
    shape: (usize, usize),
    stride: usize,
}

impl RowMatrix {
    fn blank(height: usize, depth: usize) -> Self {
        // Rows that are an odd number of cache lines apart spread over all sets of the cache.
        let stride = (depth.div_ceil(MOST_LANES) | 1) * MOST_LANES;
        Self { data: Scratch::new(height * stride), shape: (height, depth), stride }
    }

    pub fn new(level: Level, matrix: ArrayView2<f32>, pair: Option<Pair>) -> Self {
        const ROWS_PER_TASK: usize = 64;
        let (height, depth) = matrix.dim();
        if matrix.strides()[0] == 1 && matrix.strides()[1] != 1 {
            return Self::of_columns(level, &Packed::of(level, matrix.t(), pair), height);
        }
        let mut copy = Self::blank(height, depth_in(pair, depth));
        let (stride, length) = (copy.stride, copy.shape.1);
        let targets = copy.data.floats_mut().chunks_mut(ROWS_PER_TASK * stride);
        let tasks = targets.zip(matrix.axis_chunks_iter(Axis(0), ROWS_PER_TASK));
        parallel::for_each_if_worth(COST_OF_MOVING * matrix.len(), tasks, |(targets, rows)| {
            for (target, row) in targets.chunks_mut(stride).zip(rows.outer_iter()) {
                let (target, row) = (&mut target[..length], row.as_standard_layout());
                let row = row.as_slice().unwrap_or_default();
                match pair {
                    Some(pair) => pair.of_neighbours(row, bytemuck::cast_slice_mut(target)),
                    None => target.copy_from_slice(row),
                }
            }
        });
        copy
    }

    /// The transpose of the `width` columns in `packed`.
    pub fn of_columns(level: Level, packed: &Packed, width: usize) -> Self {
        let (depth, panel) = (packed.depth, level.panel_width());
        let mut copy = Self::blank(width, depth);
        let stride = copy.stride;
        let tasks = copy.data.floats_mut().chunks_mut(panel * stride).enumerate();
        parallel::for_each_if_worth(COST_OF_MOVING * width * depth, tasks, |(number, target)| {
            let (source, count) = (&packed.panels.floats()[number * depth * panel..], target.len() / stride);
            transpose(level, source, panel, target, stride, [depth, count]);
        });
        copy
    }

    /// Of floats.
    pub fn negated(self) -> Self {
        self.flipped(1 << 31)
    }

    /// Of signed bytes, each of which gains 128.
    pub fn unsigned(self) -> Self {
        self.flipped(0x8080_8080)
    }

    fn flipped(mut self, bits: u32) -> Self {
        bytemuck::cast_slice_mut::<_, u32>(self.data.floats_mut()).iter_mut().for_each(|word| *word ^= bits);
        self
    }

    pub fn view(&self) -> ArrayView2<'_, f32> {
        ArrayView2::from_shape(self.shape.strides((self.stride, 1)), self.data.floats()).expect("sized to fit")
    }
}

impl Packed {
    /// Of a matrix with any strides. In pairs, two rows become one.
    pub fn of(level: Level, matrix: ArrayView2<f32>, pair: Option<Pair>) -> Self {
        let (depth, panel) = (depth_in(pair, matrix.nrows()), level.panel_width());
        let mut panels = Scratch::new(depth * matrix.ncols().next_multiple_of(panel));
        let targets = panels.floats_mut().chunks_mut(depth.max(1) * COLUMNS_PER_TASK);
        let tasks = targets.zip(matrix.axis_chunks_iter(Axis(1), COLUMNS_PER_TASK));
        parallel::for_each_if_worth(COST_OF_MOVING * matrix.len(), tasks, |(targets, part)| {
            if !part.ncols().is_multiple_of(panel) {
                targets[part.ncols() / panel * panel * depth..].fill(0.0);
            }
            if part.strides()[0] == 1 && part.strides()[1] != 1 {
                pack_columns(level, part, pair, targets);
            } else {
                pack_rows(panel, part, pair, targets);
            }
        });
        Self { panels, depth }
    }
}

fn depth_in(pair: Option<Pair>, depth: usize) -> usize {
    if pair.is_some() { depth.div_ceil(2) } else { depth }
}

fn pack_rows(panel: usize, matrix: ArrayView2<f32>, pair: Option<Pair>, panels: &mut [f32]) {
    let (depth, zeros) = (depth_in(pair, matrix.nrows()), vec![0.0; matrix.ncols()]);
    let mut paired = zeros.clone();
    for number in 0..depth {
        let row = matrix.row(if pair.is_some() { 2 * number } else { number });
        let row = row.as_standard_layout();
        let mut line = row.as_slice().unwrap_or_default();
        if let Some(pair) = pair {
            let next = if 2 * number + 1 < matrix.nrows() { matrix.row(2 * number + 1) } else { (&zeros).into() };
            let next = next.as_standard_layout();
            pair.of_rows(line, next.as_slice().unwrap_or_default(), bytemuck::cast_slice_mut(&mut paired));
            line = &paired;
        }
        for (target, part) in panels.chunks_mut(depth * panel).zip(line.chunks(panel)) {
            target[number * panel..][..part.len()].copy_from_slice(part);
        }
    }
}

/// Each column of `matrix` is consecutive in memory.
fn pack_columns(level: Level, matrix: ArrayView2<f32>, pair: Option<Pair>, panels: &mut [f32]) {
    let (depth, panel) = (depth_in(pair, matrix.nrows()), level.panel_width());
    for (first, target) in (0..).step_by(panel).zip(panels.chunks_mut(depth * panel)) {
        let columns = matrix.slice(s![.., first..matrix.ncols().min(first + panel)]);
        let lines = parallel::alone(|| RowMatrix::new(level, columns.t(), pair));
        transpose(level, lines.data.floats(), lines.stride, target, panel, [columns.ncols(), depth]);
    }
}
