//! GPTQ that fits each group's scale and zero point only when the group's turn has come.
//!
//! A grid that is fitted ahead suits values which compensation then moves. Here it is fitted to the values as they are
//! to be rounded, and each counts as much as of its error no later row can make up for.

use ndarray::{Array2, ArrayView2, Axis, s};
use rayon::prelude::*;

use super::{COLUMNS_PER_TASK, Hessian, Polish, coordinate_descent, sweep};
use crate::refine::linear::{sweep_groups_up, sweep_up};
use crate::solve::{Format, GroupFitter, Parameters, QuantizedMatrix, RowLevels, Sharing, WeightGrid};

/// `format` has integers in groups that divide the rows, and which the order of `hessian` keeps together.
pub fn round_group_by_group(
    weights: ArrayView2<f32>,
    format: Format,
    hessian: &Hessian,
    polish: Polish,
) -> QuantizedMatrix {
    let blocks: Vec<_> = weights.axis_chunks_iter(Axis(1), COLUMNS_PER_TASK).collect();
    let parts: Vec<_> = blocks.into_par_iter().map(|block| round_columns(block, format, hessian, polish)).collect();
    let mut whole = None;
    for (number, part) in parts.into_iter().enumerate() {
        let first = number * COLUMNS_PER_TASK;
        QuantizedMatrix::assemble(&mut whole, weights.ncols(), first..first + part.codes.ncols(), part);
    }
    whole.expect("an empty weight stays float")
}

fn round_columns(weights: ArrayView2<f32>, format: Format, hessian: &Hessian, polish: Polish) -> QuantizedMatrix {
    let upper = hessian.upper.as_ref().expect("the caller has gathered the covariance");
    let size = if let Sharing::Group(size) = format.sharing { size } else { weights.nrows() };
    let weights = weights.as_standard_layout();
    let (fitter, mut ordered) = (GroupFitter::new(weights.view(), format), Array2::zeros(weights.dim()));
    for (mut target, &row) in ordered.outer_iter_mut().zip(&hessian.order) {
        target.assign(&weights.row(row));
    }

    let mut parameters = Array2::from_elem((weights.nrows() / size, weights.ncols()), Parameters::UNIT);
    let levels_of = |parameters: &Array2<Parameters>, group: usize| {
        RowLevels::new(parameters.row(group).iter().copied(), format.storage())
    };
    let (mut levels, mut errors) = (Array2::zeros(weights.dim()), Array2::zeros(weights.dim()));
    sweep_groups_up(0, size, upper.view(), errors.view_mut(), &mut |first, carried| {
        let (rows, group) = (first..first + size, hessian.order[first] / size);
        let (exact, upper) = (ordered.slice(s![rows.clone(), ..]), upper.slice(s![rows.clone(), rows.clone()]));
        // The errors that would cancel what is carried, if the group needed no rounding.
        let mut best_errors = carried.to_owned();
        sweep_up(upper, best_errors.view_mut(), &mut |row, mut values| values /= -upper[[row, row]]);
        let importance = upper.diag().pow2().to_vec();
        parameters.row_mut(group).assign(&ndarray::aview1(&fitter.fit((&exact - best_errors).view(), &importance)));
        sweep(exact, upper, &vec![&levels_of(&parameters, group); size], levels.slice_mut(s![rows, ..]), carried);
    });
    if let (Polish::Yes, Some(damped)) = (polish, &hessian.damped) {
        let group_levels: Vec<_> = (0..parameters.nrows()).map(|group| levels_of(&parameters, group)).collect();
        let row_levels: Vec<_> = hessian.order.iter().map(|row| &group_levels[row / size]).collect();
        coordinate_descent::polish(&mut levels, errors.view(), damped, &row_levels);
    }

    let mut codes = Array2::zeros(weights.dim());
    for (levels, &row) in levels.outer_iter().zip(&hessian.order) {
        ndarray::azip!((code in codes.row_mut(row), &level in levels, grid in parameters.row(row / size)) {
            *code = (level as i64 + grid.zero_point) as i8;
        });
    }
    QuantizedMatrix { grid: WeightGrid { format, rows_per_group: size, parameters }, codes, is_compensated: true }
}
