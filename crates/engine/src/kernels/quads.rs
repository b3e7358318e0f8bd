//! Puts four bytes into each float's 32 bits, which one instruction multiplies and adds exactly.
//!
//! It takes the left operand's as unsigned and the right one's as signed. So the left ones get an offset, and what that
//! adds to each sum is taken off again.

use ndarray::{ArrayView2, Axis};

use super::columns::Packed;
use super::operands::{COLUMNS_PER_TASK, COST_OF_MOVING};
use super::simd::{Level, vectorized};
use crate::buffer::Scratch;
use crate::parallel;

/// The right operand. Four of its rows have become one.
pub struct Quads {
    pub packed: Packed,
    /// Of each column's bytes.
    pub sums: Vec<i32>,
}

impl Quads {
    /// Each column of `matrix` times its factor, rounded. That must fit in `i8`.
    pub fn of(level: Level, matrix: ArrayView2<f32>, factors: &[f32]) -> Self {
        let (depth, panel) = (matrix.nrows().div_ceil(4), level.panel_width());
        let mut panels = Scratch::new(depth * matrix.ncols().next_multiple_of(panel));
        let mut sums = vec![0; matrix.ncols()];
        let targets =
            panels.floats_mut().chunks_mut(depth.max(1) * COLUMNS_PER_TASK).zip(sums.chunks_mut(COLUMNS_PER_TASK));
        let sources = matrix.axis_chunks_iter(Axis(1), COLUMNS_PER_TASK).zip(factors.chunks(COLUMNS_PER_TASK));
        parallel::for_each_if_worth(
            COST_OF_MOVING * matrix.len(),
            targets.zip(sources),
            |((panels, sums), (part, factors))| {
                let mut line = vec![0u32; part.ncols().next_multiple_of(panel)];
                for (number, rows) in part.axis_chunks_iter(Axis(0), 4).enumerate() {
                    line.fill(0);
                    for (place, row) in rows.outer_iter().enumerate() {
                        add_row(
                            row.as_standard_layout().as_slice().unwrap_or_default(),
                            factors,
                            place,
                            &mut line,
                            sums,
                        );
                    }
                    for (target, quads) in panels.chunks_mut(depth * panel).zip(line.chunks(panel)) {
                        target[number * panel..][..panel].copy_from_slice(bytemuck::cast_slice(quads));
                    }
                }
            },
        );
        Self { packed: Packed { panels, depth }, sums }
    }
}

fn add_row(row: &[f32], factors: &[f32], place: usize, quads: &mut [u32], sums: &mut [i32]) {
    vectorized(
        #[inline(always)]
        || {
            for (((quad, sum), value), factor) in quads.iter_mut().zip(sums).zip(row).zip(factors) {
                let byte = lowest_byte(value * factor);
                *quad |= u32::from(byte) << (8 * place);
                *sum += i32::from(byte.cast_signed());
            }
        },
    );
}

/// The least and the greatest of `numbers`, zero included.
pub fn extremes(numbers: &[f32]) -> [f32; 2] {
    const LANES: usize = 16;
    #[inline(always)]
    fn widen([least, greatest]: &mut [[f32; LANES]; 2], numbers: &[f32]) {
        for ((least, greatest), &number) in least.iter_mut().zip(greatest).zip(numbers) {
            *least = if number < *least { number } else { *least };
            *greatest = if number > *greatest { number } else { *greatest };
        }
    }
    let (mut lanes, (chunks, rest)) = ([[0.0; LANES]; 2], numbers.as_chunks::<LANES>());
    vectorized(
        #[inline(always)]
        || {
            for chunk in chunks {
                widen(&mut lanes, chunk);
            }
        },
    );
    widen(&mut lanes, rest);
    [lanes[0].into_iter().fold(0.0, f32::min), lanes[1].into_iter().fold(0.0, f32::max)]
}

/// The left operand: whole `numbers`, which with `offset` fit in `u8`.
pub fn of_neighbours(numbers: &[f32], offset: f32, quads: &mut [u32]) {
    vectorized(
        #[inline(always)]
        || {
            for (byte, number) in bytemuck::cast_slice_mut::<_, u8>(quads).iter_mut().zip(numbers) {
                *byte = lowest_byte(number + offset);
            }
        },
    );
}

/// Of the nearest integer.
#[inline(always)]
fn lowest_byte(number: f32) -> u8 {
    super::pairs::integer(number) as u8
}
