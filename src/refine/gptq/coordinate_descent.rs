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
                let scale = row_levels[row].scales[column];
                let steps = *level + slopes[[column, row]] / (coupling[row] * scale);
                let better = row_levels[row].nearest_to_steps(column, steps);
                if better != *level {
                    slopes.row_mut(column).scaled_add((*level - better) * scale, &coupling);
                    *level = better;
                }
            }
        }
    }
}
