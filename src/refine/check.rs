//! Scores one unit's candidate weights on the rows that were set aside.

use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::grouped::{columns_of, grouped_product};
use super::linear::{solve, squared_error};
use super::moments::Factored;
use crate::solve::QuantizedMatrix;

pub struct Check<'a> {
    pub fed: ArrayView2<'a, f32>,
    pub target: ArrayView2<'a, f32>,
    pub moments: &'a [Factored],
    /// For each group, if the weights are aimed at the float output.
    pub pulls: Vec<ArrayView2<'a, f32>>,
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

impl Check<'_> {
    fn mean_output(&self, mean: fn(&Factored) -> &Array1<f32>, weights: ArrayView2<f32>) -> Array1<f32> {
        let row: Array1<f32> = self.moments.iter().flat_map(mean).copied().collect();
        grouped_product(row.insert_axis(Axis(0)).view(), weights).remove_axis(Axis(0))
    }

    /// The correction that turns the output's `mean` into the float unit's.
    fn mean_correction(&self, mean: &Array1<f32>) -> Array1<f32> {
        self.mean_output(|group| &group.exact_mean, self.weights) - mean - &self.offset
    }

    pub fn score(&self, matrix: QuantizedMatrix) -> Candidate {
        let weights = matrix.dequantized();
        let mean = self.mean_output(|group| &group.fed_mean, weights.view());
        let output = grouped_product(self.fed, weights.view());
        let (spread, residual) = (spread(output.view()), output - self.target);
        let [plain, corrected] = [-&self.offset, self.mean_correction(&mean)]
            .map(|correction| (squared_error(&(&residual + &correction)), correction));
        let (error, correction) = if self.corrects_bias && corrected.0 < plain.0 { corrected } else { plain };
        Candidate { matrix, correction, error, mean, spread }
    }

    /// Clipping and least squares both shrink the output a little. That costs one unit nothing, but
    /// it compounds from layer to layer, and leaves a classifier less sure than it should be.
    pub fn restore_spread(&self, candidate: &mut Candidate) {
        /// With fewer, the gain would be mostly chance.
        const LEAST_VALUES: usize = 1024;
        let gain = (spread(self.target) / candidate.spread).sqrt();
        if self.target.len() >= LEAST_VALUES && (0.9..1.1).contains(&gain) {
            candidate.matrix.grid.parameters.iter_mut().for_each(|parameters| parameters.scale *= gain);
            if self.corrects_bias {
                candidate.correction.scaled_add((1.0 - gain) as f32, &candidate.mean);
            }
        }
    }

    /// The weights that best give the float output from the quantized network's input. They move
    /// from the float ones only as far as the rows set aside bear out.
    pub fn aimed_weights(&self) -> Option<Array2<f32>> {
        let mut step = Array2::zeros(self.weights.dim());
        for (group, moments) in self.moments.iter().enumerate() {
            let pull = self.pulls.get(group)?.select(Axis(0), &moments.order);
            let solved = solve(moments.upper.as_ref()?.view(), pull.view());
            let columns = columns_of(group, self.moments.len(), step.ncols());
            solved
                .outer_iter()
                .zip(&moments.order)
                .for_each(|(row, &original)| step.slice_mut(s![original, columns.clone()]).assign(&row));
        }
        let missing = |weights: ArrayView2<f32>| {
            let correction = self.mean_correction(&self.mean_output(|group| &group.fed_mean, weights));
            &self.target - grouped_product(self.fed, weights) - correction
        };
        let before = missing(self.weights);
        let gained = &before - missing((&self.weights + &step).view());
        let share = (&before * &gained).iter().map(|&term| f64::from(term)).sum::<f64>() / squared_error(&gained);
        (share > 0.0).then(|| step * share.min(1.0) as f32 + self.weights)
    }
}

/// The sum of squares about each column's mean.
fn spread(rows: ArrayView2<f32>) -> f64 {
    squared_error(&(&rows - &(rows.sum_axis(Axis(0)) / rows.nrows() as f32)))
}
