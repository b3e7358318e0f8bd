//! Scores candidate weights on the rows that were held out.

use ndarray::{Array1, ArrayView2};

use super::bias_correction;
use super::gptq::Hessian;
use super::grouped::grouped_product;
use super::linear::squared_error;
use super::variance_correction::spread;
use crate::solve::QuantizedMatrix;

pub struct Validation<'a> {
    /// As the contraction sees them.
    pub rows: ArrayView2<'a, f32>,
    /// The float unit's output for them.
    pub target: ArrayView2<'a, f32>,
    /// For each group.
    pub hessians: &'a [Hessian],
    /// For each group, if the weights are refitted to the float output.
    pub gradients: Vec<ArrayView2<'a, f32>>,
    /// Smoothed, and still float.
    pub weights: ArrayView2<'a, f32>,
    /// What the shift of the input adds to each output channel.
    pub offset: Array1<f32>,
    pub corrects_bias: bool,
}

pub struct Candidate {
    pub matrix: QuantizedMatrix,
    /// To add to the bias.
    pub correction: Array1<f32>,
    pub error: f64,
    /// Of each output channel, before the correction.
    pub mean: Array1<f32>,
    /// The output's sum of squares about that mean.
    pub spread: f64,
}

impl Candidate {
    pub fn or_better(self, other: Self) -> Self {
        if other.error < self.error { other } else { self }
    }
}

impl Validation<'_> {
    /// With bias correction, if that lowers the error.
    pub fn score(&self, matrix: QuantizedMatrix) -> Candidate {
        let weights = matrix.dequantized();
        let mean = bias_correction::mean_output(self, weights.view());
        let output = grouped_product(self.rows, weights.view());
        let spread = spread(output.view());
        let residual = output - self.target;

        let mut correction = -&self.offset;
        let mut error = squared_error(&(&residual + &correction));
        if self.corrects_bias {
            let of_mean = bias_correction::correction(self, &mean);
            let corrected_error = squared_error(&(&residual + &of_mean));
            if corrected_error < error {
                (correction, error) = (of_mean, corrected_error);
            }
        }
        Candidate { matrix, correction, error, mean, spread }
    }
}
