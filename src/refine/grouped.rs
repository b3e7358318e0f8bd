//! Matrices whose columns come in groups, each of which reads its own part of the input.

use ndarray::{Array2, ArrayView2, Axis, s};
use rayon::prelude::*;

use crate::engine::Precision;
use crate::execute::backend;

pub fn columns_of(group: usize, groups: usize, columns: usize) -> std::ops::Range<usize> {
    group * columns / groups..(group + 1) * columns / groups
}

/// A single group is left the threads for its own products.
pub fn each_group<T: Send>(groups: &mut [T], work: impl Fn(usize, &mut T) + Sync) {
    match groups {
        [only] => work(0, only),
        _ => groups.par_iter_mut().enumerate().for_each(|(group, item)| work(group, item)),
    }
}

/// `rows` times `weights`, where each group of columns reads its own part of a row.
pub fn grouped_product(rows: ArrayView2<f32>, weights: ArrayView2<f32>) -> Array2<f32> {
    let (width, groups) = (weights.nrows(), rows.ncols() / weights.nrows());
    if groups == 1 {
        return backend().product(rows, weights, Precision::Full);
    }
    let mut result = Array2::zeros((rows.nrows(), weights.ncols()));
    let mut parts: Vec<_> = result.axis_chunks_iter_mut(Axis(1), weights.ncols() / groups).collect();
    each_group(&mut parts, |group, part| {
        backend().add_product(
            part.view_mut(),
            rows.slice(s![.., group * width..(group + 1) * width]),
            weights.slice(s![.., columns_of(group, groups, weights.ncols())]),
            Precision::Full,
        );
    });
    result
}
