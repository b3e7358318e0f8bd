//! The linear algebra behind error-compensated rounding, on the backend's matrix product.

use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut1, ArrayViewMut2, Axis, s};
use rayon::prelude::*;

use crate::engine::{Precision, for_each_band};
use crate::execute::backend;

pub fn product(a: ArrayView2<f32>, b: ArrayView2<f32>) -> Array2<f32> {
    backend().product(a, b, Precision::Full)
}

pub fn squared_error(errors: &Array2<f32>) -> f64 {
    errors.outer_iter().map(|row| f64::from(row.dot(&row))).sum()
}

pub fn column_sums(rows: ArrayView2<f32>) -> Array1<f32> {
    const COLUMNS_PER_TASK: usize = 512;
    let parts: Vec<_> = rows.axis_chunks_iter(Axis(1), COLUMNS_PER_TASK).collect();
    parts.par_iter().flat_map_iter(|part| part.sum_axis(Axis(0))).collect::<Vec<_>>().into()
}

/// Copies the upper triangle of `matrix` to the lower one.
pub fn mirror(mut matrix: ArrayViewMut2<f32>) {
    const TILE: usize = 16;
    let (size, half) = (matrix.nrows(), matrix.nrows() / 2);
    if size <= TILE {
        return (0..size).for_each(|row| (0..row).for_each(|column| matrix[[row, column]] = matrix[[column, row]]));
    }
    let (top, bottom) = matrix.split_at(Axis(0), half);
    let ((first, above), (below, second)) = (top.split_at(Axis(1), half), bottom.split_at(Axis(1), half));
    for_each_band(below, Axis(1), |first, mut band| {
        // A tile uses each cache line that it loads.
        for (top, mut tile) in (0..).step_by(TILE).zip(band.axis_chunks_iter_mut(Axis(0), TILE)) {
            let (height, width) = tile.dim();
            tile.assign(&above.slice(s![first..first + width, top..top + height]).t());
        }
    });
    mirror(first);
    mirror(second);
}

/// Settles the rows of `rows` from the last to the first. When `settle` gets row `k`, the sum of
/// `upper[k, j] * rows[j]` over the settled rows `j` has been added to it.
pub fn sweep_up(upper: ArrayView2<f32>, rows: ArrayViewMut2<f32>, settle: &mut impl FnMut(usize, ArrayViewMut1<f32>)) {
    sweep_from(0, upper, rows, settle);
}

/// The same for whole groups of `size` rows. `settle` gets the first row's number, and has the group's own sums to add.
pub fn sweep_groups_up(
    first: usize,
    size: usize,
    upper: ArrayView2<f32>,
    rows: ArrayViewMut2<f32>,
    settle: &mut impl FnMut(usize, ArrayViewMut2<f32>),
) {
    let half = rows.nrows() / size / 2 * size;
    if half == 0 {
        return settle(first, rows);
    }
    let (mut top, mut bottom) = rows.split_at(Axis(0), half);
    sweep_groups_up(first + half, size, upper.slice(s![half.., half..]), bottom.view_mut(), settle);
    backend().add_product(top.view_mut(), upper.slice(s![..half, half..]), bottom.view(), Precision::Full);
    sweep_groups_up(first, size, upper.slice(s![..half, ..half]), top, settle);
}

fn sweep_from(
    first: usize,
    upper: ArrayView2<f32>,
    mut rows: ArrayViewMut2<f32>,
    settle: &mut impl FnMut(usize, ArrayViewMut1<f32>),
) {
    const DIRECT: usize = 24;
    let count = rows.nrows();
    if count > DIRECT {
        let half = count / 2;
        let (mut top, mut bottom) = rows.split_at(Axis(0), half);
        sweep_from(first + half, upper.slice(s![half.., half..]), bottom.view_mut(), settle);
        backend().add_product(top.view_mut(), upper.slice(s![..half, half..]), bottom.view(), Precision::Full);
        return sweep_from(first, upper.slice(s![..half, ..half]), top, settle);
    }
    for row in (0..count).rev() {
        let (mut top, settled) = rows.view_mut().split_at(Axis(0), row + 1);
        let mut current = top.row_mut(row);
        for (later, &factor) in settled.outer_iter().zip(upper.slice(s![row, row + 1..])) {
            current.scaled_add(factor, &later);
        }
        settle(first + row, current);
    }
}

/// The `x` with `UᵀU x = b`.
pub fn solve(upper: ArrayView2<f32>, b: ArrayView2<f32>) -> Array2<f32> {
    let flipped = |rows: ArrayView2<f32>| rows.slice(s![..;-1, ..]).as_standard_layout().into_owned();
    // Each sweep leaves the negated solution, so the two signs cancel.
    let substitute = |upper: ArrayView2<f32>, mut rows: Array2<f32>| {
        sweep_up(upper, rows.view_mut(), &mut |row, mut values| values /= -upper[[row, row]]);
        rows
    };
    let half_way = substitute(upper.t().slice(s![..;-1, ..;-1]), flipped(b));
    substitute(upper, flipped(half_way.view()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_larger_than_every_block_is_solved() {
        let noise = |(row, column): (usize, usize)| {
            (xxhash_rust::xxh3::xxh3_64(&(row * 1000 + column).to_le_bytes()) % 201) as f32 / 100.0 - 1.0
        };
        let (x, expected) = (Array2::from_shape_fn((900, 410), noise), Array2::from_shape_fn((410, 3), noise));
        let gram = product(x.t(), x.view());
        let b = product(x.t(), product(x.view(), expected.view()).view());
        let solved = solve(backend().cholesky(gram).unwrap().view(), b.view());
        assert!((solved - expected).iter().all(|error| error.abs() < 1e-3));
    }

    #[test]
    fn the_upper_triangle_is_mirrored() {
        let symmetric = Array2::from_shape_fn((601, 601), |(a, b)| (1000 * a.min(b) + a.max(b)) as f32);
        let mut matrix = symmetric.triu(0);
        mirror(matrix.view_mut());
        assert_eq!(matrix, symmetric);
    }

    #[test]
    fn a_singular_matrix_is_refused() {
        assert!(backend().cholesky(ndarray::array![[1.0, 1.0], [1.0, 1.0]]).is_none());
    }
}
