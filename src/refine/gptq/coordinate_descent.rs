//! Coordinate descent on the codes that GPTQ has chosen, under `--effort high`.

use ndarray::{Array2, ArrayView2};

use crate::refine::linear::product;
use crate::refine::tuning;
use crate::solve::RowLevels;

/// Moves single weights to another level while that lowers the error.
pub fn polish(levels: &mut Array2<f32>, errors: ArrayView2<f32>, hessian: &Array2<f32>, row_levels: &[&RowLevels]) {
    let mut slopes = product(errors.t(), hessian.view());
    for _ in 0..tuning::POLISH_SWEEPS {
        for row in (0..hessian.nrows()).rev() {
            let coupling = hessian.row(row);
            for (column, level) in levels.row_mut(row).iter_mut().enumerate() {
                let grid = row_levels[row].column(column);
                let better = grid.nearest_to_steps(*level + slopes[[column, row]] / (coupling[row] * grid.scale));
                if better != *level {
                    slopes.row_mut(column).scaled_add((*level - better) * grid.scale, &coupling);
                    *level = better;
                }
            }
        }
    }
}
