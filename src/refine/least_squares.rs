//! Least squares on the float weights, so that they give the float network's output from the quantized network's input.
//!
//! This lets a unit make up for the errors of those before it, as in asymmetric reconstruction.

use ndarray::{Array2, ArrayView2, Axis, s};

use super::bias_correction::{correction, mean_output};
use super::grouped::{columns_of, grouped_product};
use super::linear::{solve, squared_error};
use super::validation::Validation;

/// One Newton step from the float weights, cut to the length that the held-out rows bear out.
/// `None` if that is zero, or if the quantized network is not followed.
pub fn refit(validation: &Validation) -> Option<Array2<f32>> {
    let Validation { rows, target, hessians, gradients, weights, .. } = validation;
    let mut step = Array2::zeros(weights.dim());
    for (group, hessian) in hessians.iter().enumerate() {
        let gradient = gradients.get(group)?.select(Axis(0), &hessian.order);
        let solved = solve(hessian.upper.as_ref()?.view(), gradient.view());
        let columns = columns_of(group, hessians.len(), step.ncols());
        for (row, &original) in solved.outer_iter().zip(&hessian.order) {
            step.slice_mut(s![original, columns.clone()]).assign(&row);
        }
    }
    let residual = |weights: ArrayView2<f32>| {
        target - grouped_product(*rows, weights) - correction(validation, &mean_output(validation, weights))
    };
    let before = residual(*weights);
    let gained = &before - residual((weights + &step).view());
    let length = (&before * &gained).iter().map(|&term| f64::from(term)).sum::<f64>() / squared_error(&gained);
    (length > 0.0).then(|| step * length.min(1.0) as f32 + weights)
}
