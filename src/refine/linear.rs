//! The linear algebra behind error-compensated rounding, on the backend's matrix product.

use ndarray::{Array2, ArrayView2, ArrayViewMut1, ArrayViewMut2, Axis, s};

use crate::engine::Precision;
use crate::execute::backend;

pub fn product(a: ArrayView2<f32>, b: ArrayView2<f32>) -> Array2<f32> {
    backend().product(a, b, Precision::Full)
}

pub fn squared_error(errors: &Array2<f32>) -> f64 {
    errors.outer_iter().map(|row| f64::from(row.dot(&row))).sum()
}

/// The symmetric matrix with the upper triangle of `matrix`.
pub fn mirrored(mut matrix: Array2<f32>) -> Array2<f32> {
    const BAND: usize = 16;
    let size = matrix.nrows();
    for start in (0..size).step_by(BAND) {
        for row in start..size {
            for column in start..row.min(start + BAND) {
                matrix[[row, column]] = matrix[[column, row]];
            }
        }
    }
    matrix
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
        let mut gram = Array2::zeros((410, 410));
        backend().add_to_hessian(gram.view_mut(), x.view());
        let b = product(x.t(), product(x.view(), expected.view()).view());
        let solved = solve(backend().cholesky(gram).unwrap().view(), b.view());
        assert!((solved - expected).iter().all(|error| error.abs() < 1e-3));
    }

    #[test]
    fn a_singular_matrix_is_refused() {
        assert!(backend().cholesky(ndarray::array![[1.0, 1.0], [1.0, 1.0]]).is_none());
    }
}
