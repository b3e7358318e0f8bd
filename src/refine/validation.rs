//! Scores candidate weights on the rows that were held out, and corrects their bias.

use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::grouped::{columns_of, grouped_product};
use super::hessian::Hessian;
use super::linear::{solve, squared_error};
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
    mean: Array1<f32>,
    spread: f64,
}

impl Candidate {
    pub fn or_better(self, other: Self) -> Self {
        if other.error < self.error { other } else { self }
    }
}

impl Validation<'_> {
    fn mean_output(&self, mean: fn(&Hessian) -> &Array1<f32>, weights: ArrayView2<f32>) -> Array1<f32> {
        let row: Array1<f32> = self.hessians.iter().flat_map(mean).copied().collect();
        grouped_product(row.insert_axis(Axis(0)).view(), weights).remove_axis(Axis(0))
    }

    /// Bias correction (Nagel et al., 2019): what turns the output's `mean` into the float unit's.
    fn mean_correction(&self, mean: &Array1<f32>) -> Array1<f32> {
        self.mean_output(|group| &group.exact_mean, self.weights) - mean - &self.offset
    }

    pub fn score(&self, matrix: QuantizedMatrix) -> Candidate {
        let weights = matrix.dequantized();
        let mean = self.mean_output(|group| &group.fed_mean, weights.view());
        let output = grouped_product(self.rows, weights.view());
        let spread = spread(output.view());
        let residual = output - self.target;

        let mut correction = -&self.offset;
        let mut error = squared_error(&(&residual + &correction));
        if self.corrects_bias {
            let of_mean = self.mean_correction(&mean);
            let corrected_error = squared_error(&(&residual + &of_mean));
            if corrected_error < error {
                (correction, error) = (of_mean, corrected_error);
            }
        }
        Candidate { matrix, correction, error, mean, spread }
    }

    /// Clipping and least squares both shrink the output a little. That costs one unit nothing, but
    /// it compounds from layer to layer, and leaves a classifier less sure than it should be.
    pub fn restore_spread(&self, candidate: &mut Candidate) {
        /// With fewer, the gain would be mostly chance.
        const LEAST_VALUES: usize = 1024;
        let gain = (spread(self.target) / candidate.spread).sqrt();
        if self.target.len() < LEAST_VALUES || !(0.9..1.1).contains(&gain) {
            return;
        }
        candidate.matrix.grid.stretch(gain);
        if self.corrects_bias {
            candidate.correction.scaled_add((1.0 - gain) as f32, &candidate.mean);
        }
    }

    /// The weights that best give the float output from the quantized network's input: one Newton
    /// step from the float ones, cut to the length that the held-out rows bear out.
    pub fn refitted_weights(&self) -> Option<Array2<f32>> {
        let mut step = Array2::zeros(self.weights.dim());
        for (group, hessian) in self.hessians.iter().enumerate() {
            let gradient = self.gradients.get(group)?.select(Axis(0), &hessian.order);
            let solved = solve(hessian.upper.as_ref()?.view(), gradient.view());
            let columns = columns_of(group, self.hessians.len(), step.ncols());
            for (row, &original) in solved.outer_iter().zip(&hessian.order) {
                step.slice_mut(s![original, columns.clone()]).assign(&row);
            }
        }
        let residual = |weights: ArrayView2<f32>| {
            let correction = self.mean_correction(&self.mean_output(|group| &group.fed_mean, weights));
            &self.target - grouped_product(self.rows, weights) - correction
        };
        let before = residual(self.weights);
        let gained = &before - residual((&self.weights + &step).view());
        let length = (&before * &gained).iter().map(|&term| f64::from(term)).sum::<f64>() / squared_error(&gained);
        (length > 0.0).then(|| step * length.min(1.0) as f32 + self.weights)
    }
}

/// The sum of squares about each column's mean.
fn spread(rows: ArrayView2<f32>) -> f64 {
    squared_error(&(&rows - &(rows.sum_axis(Axis(0)) / rows.nrows() as f32)))
}
