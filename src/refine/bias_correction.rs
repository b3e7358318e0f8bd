//! Bias correction (Nagel et al., 2019): gives each output channel the mean that it has in the float unit.

use ndarray::{Array1, ArrayView2, Axis};

use super::gptq::Hessian;
use super::grouped::grouped_product;
use super::validation::Validation;

/// Of each output channel, if `weights` multiply the rows that the quantized unit gets.
pub fn mean_output(validation: &Validation, weights: ArrayView2<f32>) -> Array1<f32> {
    output_for(validation.hessians, |hessian| &hessian.fed_mean, weights)
}

/// What to add to the bias of a unit whose output has this `mean`.
pub fn correction(validation: &Validation, mean: &Array1<f32>) -> Array1<f32> {
    output_for(validation.hessians, |hessian| &hessian.exact_mean, validation.weights) - mean - &validation.offset
}

fn output_for(hessians: &[Hessian], mean_input: fn(&Hessian) -> &Array1<f32>, weights: ArrayView2<f32>) -> Array1<f32> {
    let row: Array1<f32> = hessians.iter().flat_map(mean_input).copied().collect();
    grouped_product(row.insert_axis(Axis(0)).view(), weights).remove_axis(Axis(0))
}
