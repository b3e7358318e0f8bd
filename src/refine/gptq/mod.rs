//! GPTQ (Frantar et al., 2022): each weight's error is made up for by those not yet rounded.
//!
//! This form needs one Cholesky factor and no inverse.
//! With `H = UᵀU`, the error at the output is `|U (W - Ŵ)|²`, and row `k` of it involves only the
//! rows from `k` on.

mod coordinate_descent;
mod groupwise;
mod hessian;
mod kronecker;
mod sink;

use std::ops::Range;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, aview1, s};
use rayon::prelude::*;

pub use groupwise::round_group_by_group;
#[cfg(test)]
pub use hessian::{Factoring, Moments};
pub use hessian::{Hessian, hessians};

use super::grouped::columns_of;
use super::linear::sweep_up;
use crate::solve::{FittedGrid, RowLevels};

/// Columns are independent, and this many make a task.
const COLUMNS_PER_TASK: usize = 256;

/// Whether coordinate descent follows.
#[derive(Clone, Copy, PartialEq)]
pub enum Polish {
    No,
    Yes,
}

/// There is one of `hessians` for each group of columns, and all have their factors.
pub fn round_with_compensation<Grid: FittedGrid>(
    weights: ArrayView2<f32>,
    grid: &Grid,
    hessians: &[Hessian],
    polish: Polish,
) -> Grid::Matrix {
    let mut tasks = Vec::new();
    for (group, hessian) in hessians.iter().enumerate() {
        let columns = columns_of(group, hessians.len(), weights.ncols());
        for first in columns.clone().step_by(COLUMNS_PER_TASK) {
            tasks.push((first..columns.end.min(first + COLUMNS_PER_TASK), hessian));
        }
    }
    let round =
        |(columns, hessian): &(Range<usize>, &Hessian)| round_columns(weights, columns.clone(), grid, hessian, polish);
    let parts: Vec<_> = tasks.par_iter().map(round).collect();

    let mut codes = Array2::zeros(weights.dim());
    for ((columns, _), part) in tasks.into_iter().zip(parts) {
        codes.slice_mut(s![.., columns]).assign(&part);
    }
    grid.with_compensated_codes(codes)
}

fn round_columns(
    weights: ArrayView2<f32>,
    columns: Range<usize>,
    grid: &impl FittedGrid,
    hessian: &Hessian,
    polish: Polish,
) -> Array2<i8> {
    let upper = hessian.upper.as_ref().expect("the caller has gathered the covariance");
    let group_of = |row: usize| row / grid.rows_per_group();
    let groups = 0..weights.nrows().div_ceil(grid.rows_per_group());
    let group_levels: Vec<_> = groups.map(|group| grid.levels(group, columns.clone())).collect();
    let row_levels: Vec<_> = hessian.order.iter().map(|&row| &group_levels[group_of(row)]).collect();
    let ordered = weights.slice(s![.., columns.clone()]).select(Axis(0), &hessian.order);
    let mut ordered = ordered.as_standard_layout().into_owned();
    for (mut weights, &row) in ordered.outer_iter_mut().zip(&hessian.order) {
        grid.remove_offsets(group_of(row), columns.clone(), weights.as_slice_mut().unwrap_or_default());
    }

    let (mut levels, mut errors) = (Array2::zeros(ordered.dim()), Array2::zeros(ordered.dim()));
    sweep(ordered.view(), upper.view(), &row_levels, levels.view_mut(), errors.view_mut());
    if let (Polish::Yes, Some(damped)) = (polish, &hessian.damped) {
        coordinate_descent::polish(&mut levels, errors.view(), damped, &row_levels);
    }

    let mut codes = Array2::zeros(levels.dim());
    for (levels, &row) in levels.outer_iter().zip(&hessian.order) {
        let encoded = grid.encode(group_of(row), columns.clone(), levels.as_slice().unwrap_or_default());
        codes.row_mut(row).assign(&aview1(&encoded));
    }
    codes
}

/// Rounds the rows from the last to the first. `errors` starts with what rows rounded earlier have carried over.
fn sweep(
    weights: ArrayView2<f32>,
    upper: ArrayView2<f32>,
    row_levels: &[&RowLevels],
    mut levels: ArrayViewMut2<f32>,
    errors: ArrayViewMut2<f32>,
) {
    let (mut wanted, mut chosen) = (vec![0.0; weights.ncols()], vec![0.0; weights.ncols()]);
    sweep_up(upper, errors, &mut |row, mut carried| {
        let (exact, inverse) = (weights.row(row), upper[[row, row]].recip());
        for ((wanted, weight), carried) in wanted.iter_mut().zip(exact).zip(&carried) {
            *wanted = weight + carried * inverse;
        }
        row_levels[row].nearest(&wanted, &mut chosen);
        // From here on the row holds its own error, for the rows above to make up for.
        for ((error, weight), (level, scale)) in
            carried.iter_mut().zip(exact).zip(chosen.iter().zip(&row_levels[row].scales))
        {
            *error = weight - level * scale;
        }
        levels.row_mut(row).assign(&aview1(&chosen));
    });
}
