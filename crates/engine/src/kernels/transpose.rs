//! Transposes matrices a cache-sized block at a time.

use bytemuck::Pod;

use super::simd::{Level, Vector, dispatch};

/// Sets `target[column * to + row]` to `source[row * from + column]`, for `shape` rows and columns.
pub fn transpose<T: Pod>(level: Level, source: &[T], from: usize, target: &mut [T], to: usize, shape: [usize; 2]) {
    if size_of::<T>() != 4 {
        return transpose_plainly(source, from, target, to, shape);
    }
    let (source, target) = (bytemuck::cast_slice(source), bytemuck::cast_slice_mut(target));
    dispatch!(level, transpose_floats(source: &[f32], from: usize, target: &mut [f32], to: usize, shape: [usize; 2]));
}

fn transpose_plainly<T: Copy>(source: &[T], from: usize, target: &mut [T], to: usize, [rows, columns]: [usize; 2]) {
    const BAND: usize = 64;
    // An image's few channels would make the inner loop below very short.
    if rows < 8 && columns > rows {
        for row in 0..rows {
            let line = &source[row * from..][..columns];
            for (column, &element) in line.iter().enumerate() {
                target[column * to + row] = element;
            }
        }
        return;
    }
    for first_column in (0..columns).step_by(BAND) {
        for first_row in (0..rows).step_by(BAND) {
            for column in first_column..columns.min(first_column + BAND) {
                let band = &mut target[column * to..][first_row..rows.min(first_row + BAND)];
                for (row, element) in (first_row..).zip(band) {
                    *element = source[row * from + column];
                }
            }
        }
    }
}

#[inline(always)]
fn transpose_floats<V: Vector>(source: &[f32], from: usize, target: &mut [f32], to: usize, shape: [usize; 2]) {
    const BAND: usize = 64;
    let [rows, columns] = shape;
    if rows < 8 || columns < 8 {
        return transpose_plainly(source, from, target, to, shape);
    }
    assert!((rows - 1) * from + columns <= source.len() && (columns - 1) * to + rows <= target.len());
    for band in (0..columns).step_by(BAND) {
        for row in (0..rows).step_by(8) {
            for column in (band..columns.min(band + BAND)).step_by(8) {
                // The last blocks overlap their neighbours.
                let (row, column) = (row.min(rows - 8), column.min(columns - 8));
                // SAFETY: the block is inside both matrices, whose extents were checked above.
                unsafe {
                    let block = source.as_ptr().add(row * from + column);
                    V::transpose_block(block, from, target.as_mut_ptr().add(column * to + row), to);
                }
            }
        }
    }
}
