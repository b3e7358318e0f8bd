//! Error-compensated rounding: each weight's error is made up for by those not yet rounded.
//!
//! This is GPTQ in the form that needs one Cholesky factor and no inverse. With `H = UᵀU`, the
//! error at the output is `|U (W - Ŵ)|²`, and row `k` of it involves only the rows from `k` on.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, Axis, s};
use rayon::prelude::*;

use super::linear::{product, sweep_up};
use crate::solve::{RowLevels, WeightGrid};

/// Columns are independent, and this many make a task.
const COLUMNS: usize = 256;

/// The codes of `columns` of `weights`. `upper` is the factor of the `covariance` of the rows in
/// `order`. If that is given too, the codes are polished.
pub fn round(
    weights: ArrayView2<f32>,
    columns: Range<usize>,
    grid: &WeightGrid,
    order: &[usize],
    upper: &Array2<f32>,
    covariance: Option<&Array2<f32>>,
) -> Vec<Array2<i8>> {
    let task = |first: usize| {
        let columns = first..columns.end.min(first + COLUMNS);
        let grids = grid.parameters.slice(s![.., columns.clone()]);
        let rounders: Vec<_> =
            grids.outer_iter().map(|row| RowLevels::new(row.iter().copied(), grid.format.storage())).collect();
        let rounder_of = |row: usize| &rounders[order[row] / grid.rows_per_group];
        let weights = weights.slice(s![.., columns]).select(Axis(0), order).as_standard_layout().into_owned();

        let (mut levels, mut errors) = (Array2::zeros(weights.dim()), Array2::zeros(weights.dim()));
        let (mut wanted, mut chosen) = (vec![0.0; weights.ncols()], vec![0.0; weights.ncols()]);
        sweep_up(upper.view(), errors.view_mut(), &mut |row, mut pull| {
            let (rounder, own, inverse) = (rounder_of(row), weights.row(row), upper[[row, row]].recip());
            wanted.iter_mut().zip(own).zip(&pull).for_each(|((wanted, own), pull)| *wanted = own + pull * inverse);
            rounder.nearest(&wanted, &mut chosen);
            pull.iter_mut()
                .zip(own)
                .zip(chosen.iter().zip(&rounder.scales))
                .for_each(|((error, own), (level, scale))| *error = own - level * scale);
            levels.row_mut(row).assign(&ndarray::aview1(&chosen));
        });
        if let Some(covariance) = covariance {
            polish(&mut levels, errors.view(), covariance, rounder_of);
        }
        let mut codes = Array2::zeros(levels.dim());
        for (levels, &row) in levels.outer_iter().zip(order) {
            let coded = levels
                .iter()
                .zip(grids.row(row / grid.rows_per_group))
                .map(|(&level, grid)| (level as i64 + grid.zero_point) as i8);
            codes.row_mut(row).iter_mut().zip(coded).for_each(|(slot, code)| *slot = code);
        }
        codes
    };
    columns.clone().into_par_iter().step_by(COLUMNS).map(task).collect()
}

/// Coordinate descent: moves single weights to another level while that lowers the error.
fn polish<'a>(
    levels: &mut Array2<f32>,
    errors: ArrayView2<f32>,
    covariance: &Array2<f32>,
    rounder_of: impl Fn(usize) -> &'a RowLevels,
) {
    const SWEEPS: usize = 2;
    let mut slopes = product(errors.t(), covariance.view());
    for row in (0..SWEEPS).flat_map(|_| (0..covariance.nrows()).rev()) {
        let (rounder, coupling) = (rounder_of(row), covariance.row(row));
        for (column, level) in levels.row_mut(row).iter_mut().enumerate() {
            let scale = rounder.scales[column];
            let better =
                rounder.column(column).nearest_to_steps(*level + slopes[[column, row]] / (coupling[row] * scale));
            if better != *level {
                slopes.row_mut(column).scaled_add((*level - better) * scale, &coupling);
                *level = better;
            }
        }
    }
}
