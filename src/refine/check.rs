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
}

impl Check<'_> {
    /// The correction that gives `weights` the float unit's mean output.
    fn mean_correction(&self, weights: ArrayView2<f32>) -> Array1<f32> {
        let output = |mean: fn(&Factored) -> &Array1<f32>, weights| {
            let row: Array1<f32> = self.moments.iter().flat_map(mean).copied().collect();
            grouped_product(row.insert_axis(Axis(0)).view(), weights).remove_axis(Axis(0))
        };
        output(|group| &group.exact_mean, self.weights.view())
            - output(|group| &group.fed_mean, weights.view())
            - &self.offset
    }

    pub fn score(&self, matrix: QuantizedMatrix) -> Candidate {
        let weights = matrix.dequantized();
        let residual = grouped_product(self.fed, weights.view()) - self.target;
        let [plain, corrected] = [-&self.offset, self.mean_correction(weights.view())]
            .map(|correction| (squared_error(&(&residual + &correction)), correction));
        let (error, correction) = if self.corrects_bias && corrected.0 < plain.0 { corrected } else { plain };
        Candidate { matrix, correction, error }
    }

    /// The weights that best give the float output from the quantized network's input. They move
    /// from the float ones only as far as the rows set aside bear out.
    pub fn aimed_weights(&self, member: usize) -> Option<Array2<f32>> {
        let mut step = Array2::zeros(self.weights.dim());
        for (group, moments) in self.moments.iter().enumerate() {
            let solved = solve(moments.upper.view(), moments.pulls.get(member)?.select(Axis(0), &moments.order).view());
            let columns = columns_of(group, self.moments.len(), step.ncols());
            solved
                .outer_iter()
                .zip(&moments.order)
                .for_each(|(row, &original)| step.slice_mut(s![original, columns.clone()]).assign(&row));
        }
        let missing = |weights: ArrayView2<f32>| {
            &self.target - grouped_product(self.fed, weights) - self.mean_correction(weights)
        };
        let before = missing(self.weights);
        let gained = &before - missing((&self.weights + &step).view());
        let share = (&before * &gained).iter().map(|&term| f64::from(term)).sum::<f64>() / squared_error(&gained);
        (share > 0.0).then(|| step * share.min(1.0) as f32 + self.weights)
    }
}
