//! Orthogonal matrices that spread any one channel over all the others. They depend on nothing but their size.

use std::f64::consts::TAU;

use ndarray::{Array1, Array2, ArrayView2, Axis};
use xxhash_rust::xxh3::xxh3_64;

use crate::engine::{Precision, matmul};

/// Sylvester's, for a power of two. It is symmetric, and so its own inverse.
pub fn hadamard(size: usize) -> Array2<f32> {
    Array2::from_shape_fn((size, size), |(row, column)| (hadamard_sign(row, column) / (size as f64).sqrt()) as f32)
}

fn hadamard_sign(row: usize, column: usize) -> f64 {
    if (row & column).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 }
}

/// Without these, a pattern that resembles a row of the matrix would gather in one channel.
pub fn random_sign(channel: usize) -> f64 {
    if xxh3_64(&(channel as u64).to_le_bytes()) & 1 == 0 { 1.0 } else { -1.0 }
}

/// A matrix of any `size` that leaves a row of equal numbers as it is.
///
/// It is a Hadamard matrix with random signs, times a Hartley matrix for the odd part of the size. One reflection then
/// brings the row of ones back. Means stay the same that way, so unlike QuaRot we leave a layer norm as it is.
pub fn mean_preserving(size: usize) -> Array2<f32> {
    let even = 1 << size.trailing_zeros();
    let (odd, root) = (size / even, (size as f64).sqrt());
    let angles = (0..odd).map(|step| TAU * step as f64 / odd as f64);
    let hartley: Vec<_> = angles.map(|angle| libm::cos(angle) + libm::sin(angle)).collect();
    let mut matrix = Array2::from_shape_fn((size, size), |(row, column)| {
        let of_odd_part = hartley[(row / even) * (column / even) % odd];
        random_sign(row) * hadamard_sign(row % even, column % even) * of_odd_part / root
    });

    let normal: Array1<f64> = matrix.sum_axis(Axis(0)) - 1.0;
    let square = normal.dot(&normal);
    if square > f64::EPSILON {
        for mut row in matrix.outer_iter_mut() {
            let along = row.dot(&normal);
            row.scaled_add(-2.0 * along / square, &normal);
        }
    }
    matrix.mapv(|value| value as f32)
}

/// Each run of numbers in `values`, as long as `basis` is wide, times `basis`.
pub fn rotate_runs(values: &[f32], basis: ArrayView2<f32>) -> Vec<f32> {
    let runs =
        ArrayView2::from_shape((values.len() / basis.nrows(), basis.nrows()), values).expect("the runs are whole");
    let mut rotated = Array2::zeros(runs.dim());
    matmul(runs, basis, rotated.view_mut(), false, Precision::Full);
    rotated.into_raw_vec_and_offset().0
}

/// The weights that give the same sums from an input whose runs of channels are multiplied by `basis`.
pub fn rotate_rows(weights: ArrayView2<f32>, basis: ArrayView2<f32>) -> Array2<f32> {
    let mut rotated = Array2::zeros(weights.dim());
    let blocks = weights.axis_chunks_iter(Axis(0), basis.nrows());
    for (block, target) in blocks.zip(rotated.axis_chunks_iter_mut(Axis(0), basis.nrows())) {
        matmul(basis.t(), block, target, false, Precision::Full);
    }
    rotated
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_basis_of_any_size_is_orthogonal_keeps_the_ones_and_spreads_each_channel() {
        for size in [8, 9, 24, 64, 72] {
            let basis = mean_preserving(size);
            let product = rotate_rows(basis.view(), basis.view()) - Array2::<f32>::eye(size);
            assert!(product.iter().all(|error| error.abs() < 1e-5), "{size}");
            assert!(basis.sum_axis(Axis(0)).iter().all(|sum| (sum - 1.0).abs() < 1e-5), "{size}");
            assert!(basis.iter().all(|value| value.abs() < 2.5 / (size as f32).sqrt()), "{size}");
        }
    }
}
