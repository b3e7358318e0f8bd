//! GPTQ that fits each group's scale and offset only when the group's turn has come.
//!
//! A grid that is fitted ahead suits values which compensation then moves. Here it is fitted to the values as they are
//! to be rounded, and each counts as much as of its error no later row can make up for.

use ndarray::{Array2, ArrayView2, Axis, aview1, s};
use rayon::prelude::*;

use super::{COLUMNS_PER_TASK, Hessian, Polish, coordinate_descent, sweep};
use crate::refine::linear::{sweep_groups_up, sweep_up};
use crate::solve::{BlockGrid, FittedGrid, Format, GroupFit, GroupFitter, QuantizedMatrix};

/// `format` has a block type, or integers in groups that divide the rows. The order of `hessian` keeps them together.
pub fn round_group_by_group(
    weights: ArrayView2<f32>,
    format: Format,
    may_clip: bool,
    hessian: &Hessian,
    polish: Polish,
) -> QuantizedMatrix {
    let round = |part: ArrayView2<f32>| {
        let part = part.as_standard_layout();
        match format.block_type() {
            Some(kind) => {
                let grid = BlockGrid::new(kind, part.view(), may_clip, Some(&hessian.variances));
                round_columns(part.view(), grid, hessian, polish)
            }
            None => round_columns(part.view(), GroupFitter::new(part.view(), format), hessian, polish),
        }
    };
    let parts: Vec<_> = weights.axis_chunks_iter(Axis(1), COLUMNS_PER_TASK).collect();
    QuantizedMatrix::side_by_side(parts.into_par_iter().map(round).collect())
}

fn round_columns(
    weights: ArrayView2<f32>,
    mut fitter: impl GroupFit,
    hessian: &Hessian,
    polish: Polish,
) -> QuantizedMatrix {
    let upper = hessian.upper.as_ref().expect("the caller has gathered the covariance");
    let (size, columns) = (fitter.grid().rows_per_group(), || 0..weights.ncols());
    let mut ordered = Array2::zeros(weights.dim());
    for (mut target, &row) in ordered.outer_iter_mut().zip(&hessian.order) {
        target.assign(&weights.row(row));
    }

    let (mut levels, mut errors) = (Array2::zeros(weights.dim()), Array2::zeros(weights.dim()));
    sweep_groups_up(0, size, upper.view(), errors.view_mut(), &mut |first, carried| {
        let (rows, group) = (first..first + size, hessian.order[first] / size);
        let (mut exact, upper) = (ordered.slice_mut(s![rows.clone(), ..]), upper.slice(s![rows.clone(), rows.clone()]));
        // The errors that would cancel what is carried, if the group needed no rounding.
        let mut best_errors = carried.to_owned();
        sweep_up(upper, best_errors.view_mut(), &mut |row, mut values| values /= -upper[[row, row]]);
        fitter.fit(group, (&exact - best_errors).view(), &upper.diag().pow2().to_vec());
        let grid = fitter.grid();
        for mut row in exact.outer_iter_mut() {
            grid.remove_offsets(group, columns(), row.as_slice_mut().unwrap_or_default());
        }
        sweep(
            exact.view(),
            upper,
            &vec![&grid.levels(group, columns()); size],
            levels.slice_mut(s![rows, ..]),
            carried,
        );
    });
    let grid = fitter.grid();
    if let (Polish::Yes, Some(damped)) = (polish, &hessian.damped) {
        let group_levels: Vec<_> = (0..weights.nrows() / size).map(|group| grid.levels(group, columns())).collect();
        let row_levels: Vec<_> = hessian.order.iter().map(|row| &group_levels[row / size]).collect();
        coordinate_descent::polish(&mut levels, errors.view(), damped, &row_levels);
    }

    let mut codes = Array2::zeros(weights.dim());
    for (levels, &row) in levels.outer_iter().zip(&hessian.order) {
        codes.row_mut(row).assign(&aview1(&grid.encode(row / size, columns(), levels.as_slice().unwrap_or_default())));
    }
    grid.with_compensated_codes(codes)
}
