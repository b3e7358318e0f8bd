//! The fit of the weights that read one input, as a pure function of plain data.
//!
//! It takes the methods in their order: smoothing, clipping, least squares, GPTQ, and the corrections of bias and
//! variance. Each is kept only if it lowers the error on rows that the Hessian leaves out.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2, Axis};
use serde::{Deserialize, Serialize};

use super::dynamic_advice::InputNoise;
use super::gptq::{self, Hessian, Polish, round_with_compensation};
use super::grouped::grouped_product;
use super::input::{self, InputEncoding};
use super::linear::squared_error;
use super::observations::Observations;
use super::rows::RowLayout;
use super::shortfall::Shortfall;
use super::steps::{Refinement, Refinements};
use super::validation::{Candidate, Validation};
use super::{least_squares, tuning, variance_correction};
use crate::encode;
use crate::ir::Tensor;
use crate::model::units::WeightMatrix;
use crate::options::spec::WeightSetting;
use crate::rewrite::recipe::{Cast, EncodedMatrix};
use crate::solve::{QuantizedMatrix, Sharing};

/// It refers to neither the model nor the recipe, so it can be hashed, or fitted elsewhere.
#[derive(Deserialize, Serialize)]
pub struct LayerProblem {
    pub layout: RowLayout,
    pub inputs: Inputs,
    pub source: Source,
    /// What `--effort quick` has made of the inputs.
    pub quick_cast: Option<Cast>,
    /// All have as many rows.
    pub weights: Vec<FloatWeight>,
    pub steps: Refinements,
    /// Smoothing has to go into the tensors before the input. So it cannot shift, and holds for all weights alike.
    pub has_fixed_graph: bool,
}

/// What the inputs are, which tells how much others may differ from those that were seen.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Source {
    /// They have been through no unit. They are the user's features, whose sizes may change.
    Features,
    Hidden,
    /// They are a language model's, on their way to weights of fewer than 8 bits; or the tokens of one expert.
    Text,
}

/// What the weights are multiplied by. For a dot, each tensor is a matrix of rows.
#[derive(Default, Deserialize, Serialize)]
pub struct Inputs {
    /// One for each sample, or for each trip of a loop.
    pub float: Vec<Tensor>,
    /// What the quantized units before them make of the same, if those are followed.
    pub quantized: Option<Vec<Tensor>>,
    /// Rows that the model discards have been left out.
    pub is_without_padding: bool,
}

impl Inputs {
    /// What the quantized unit will be given.
    pub fn fed(&self) -> &[Tensor] {
        self.quantized.as_ref().unwrap_or(&self.float)
    }
}

#[derive(Deserialize, Serialize)]
pub struct FloatWeight {
    /// In one block if its columns come in groups.
    pub matrix: WeightMatrix,
    /// What `--effort quick` has made of it.
    pub nearest: EncodedMatrix,
    pub setting: WeightSetting,
    /// For each output channel, or one for all.
    pub bias: Vec<f64>,
    /// An embedding looks its rows up in the same codes.
    pub is_tied: bool,
}

#[derive(Deserialize, Serialize)]
pub struct Fit {
    pub input: InputEncoding,
    pub input_noise: InputNoise,
    /// `None` for a weight that is best left as it was, with its input as it was.
    pub weights: Vec<Option<FittedWeight>>,
    /// The weights were rounded to nearest, for lack of a Hessian.
    pub is_too_wide: bool,
}

#[derive(Deserialize, Serialize)]
pub struct FittedWeight {
    pub matrix: EncodedMatrix,
    /// To add to the bias.
    pub correction: Vec<f32>,
}

impl LayerProblem {
    pub fn fit(&self) -> Result<Fit, Shortfall> {
        let observations = Observations::new(self)?;
        let quick = InputEncoding { map: None, cast: self.quick_cast.clone() };
        let input = input::choose(&observations, &quick);
        let fitter = Fitter {
            hessians: gptq::hessians(&observations, &input)?,
            rows: observations.encoded(&input, observations.held_out.clone()),
            quick_rows: observations.encoded(&quick, observations.held_out.clone()),
            problem: self,
            observations: &observations,
            input: &input,
        };
        Ok(Fit {
            weights: (0..self.weights.len()).map(|member| fitter.fit_weight(member)).collect(),
            is_too_wide: self.steps.has(Refinement::Rounding) && observations.is_too_wide(),
            input_noise: InputNoise::measure(&observations, &input),
            input,
        })
    }

    /// The rows of each weight.
    pub fn width(&self) -> usize {
        self.weights[0].matrix.rows()
    }

    pub fn is_tied(&self) -> bool {
        self.weights.iter().any(|weight| weight.is_tied)
    }

    /// The size of each weight's groups, if all are to get their scales in the course of GPTQ.
    pub fn group_sizes(&self) -> Option<Vec<usize>> {
        let is_plain = self.layout.is_matrix() && !self.quick_cast.as_ref().is_some_and(Cast::is_static);
        let size_of = |FloatWeight { setting, .. }: &FloatWeight| match setting.format.sharing {
            Sharing::Group(size) if setting.format.block_type().is_some() => Some(size),
            Sharing::Group(size) if setting.may_clip() && setting.format.small_float().is_none() => Some(size)
                .filter(|&size| size.is_power_of_two() && size < self.width() && self.width().is_multiple_of(size)),
            _ => None,
        };
        let has_blocks = self.weights[0].setting.format.block_type().is_some();
        let pays = has_blocks || (is_plain && self.source == Source::Text);
        self.weights.iter().map(size_of).collect::<Option<_>>().filter(|_| pays && self.layout.groups() == 1)
    }

    pub fn polishes(&self) -> bool {
        self.steps.has(Refinement::Rounding) && self.steps.has(Refinement::Polish)
    }
}

/// What all weights are fitted to, once the input's encoding has been chosen.
struct Fitter<'a> {
    problem: &'a LayerProblem,
    observations: &'a Observations<'a>,
    input: &'a InputEncoding,
    /// For each group of a convolution.
    hessians: Vec<Hessian>,
    /// The held-out rows under `input`, and under the quick encoding.
    rows: Array2<f32>,
    quick_rows: Array2<f32>,
}

impl Fitter<'_> {
    /// `None` if the result is no better than that of `--effort quick`.
    fn fit_weight(&self, member: usize) -> Option<FittedWeight> {
        let (problem, weight) = (self.problem, &self.problem.weights[member]);
        let may_stretch = !weight.setting.has_fixed_scales() && !problem.is_tied();
        let (mut fitted, mut correction) = (None, Vec::new());
        let (mut error, mut quick_error) = (0.0, 0.0);
        for columns in self.blocks(weight) {
            let float = weight.matrix.columns(columns.clone());
            let target = grouped_product(self.observations.exact_held_out().view(), float.view());
            let smoothed = self.input.smoothed(float.view(), &problem.layout);
            let gradients = self.hessians.iter().filter_map(|hessian| hessian.gradient(member, columns.clone()));
            let validation = Validation {
                rows: self.rows.view(),
                target: target.view(),
                hessians: &self.hessians,
                gradients: gradients.collect(),
                weights: smoothed.view(),
                offset: self.offset(smoothed.view()),
                corrects_bias: problem.steps.has(Refinement::Bias),
            };
            let mut candidate = self.best_rounding(weight, columns.clone(), &validation);
            if problem.steps.has(Refinement::Spread) && may_stretch {
                variance_correction::restore(&validation, &mut candidate);
            }

            let nearest = weight.nearest.columns(columns.clone()).dequantized();
            quick_error += squared_error(&(grouped_product(self.quick_rows.view(), nearest.view()) - &target));
            error += candidate.error;
            correction.extend(candidate.correction);
            QuantizedMatrix::assemble(&mut fitted, weight.matrix.channels(), columns, candidate.matrix);
        }
        let is_kept = error < quick_error || (problem.has_fixed_graph && self.input.map.is_some());
        let matrix = EncodedMatrix::new(fitted.filter(|_| is_kept)?, weight.matrix.pager());
        Some(FittedWeight { matrix, correction })
    }

    /// Runs of columns that can be fitted apart.
    fn blocks(&self, weight: &FloatWeight) -> impl Iterator<Item = Range<usize>> {
        let (rows, columns) = (weight.matrix.rows(), weight.matrix.channels());
        // A column's outputs for the held-out rows may take more than its weights.
        let most_columns = tuning::WEIGHT_BLOCK_BYTES / (rows.max(tuning::MOST_HELD_OUT_ROWS) * size_of::<f32>());
        let is_whole = self.problem.layout.groups() > 1 || weight.setting.format.sharing == Sharing::Tensor;
        let count = if is_whole { 1 } else { columns.div_ceil(most_columns.max(1)) };
        (0..count).map(move |block| block * columns / count..(block + 1) * columns / count)
    }

    /// What the shift of the input adds to each output channel.
    fn offset(&self, weights: ArrayView2<f32>) -> Array1<f32> {
        let shift = self.observations.mapped(self.input.map.as_ref(), Array2::zeros((1, self.observations.columns())));
        grouped_product(shift.view(), weights).remove_axis(Axis(0))
    }

    /// The best of rounding to nearest, GPTQ, and GPTQ with coordinate descent.
    fn best_rounding(&self, weight: &FloatWeight, columns: Range<usize>, validation: &Validation) -> Candidate {
        let refitted = least_squares::refit(validation);
        let weights = refitted.as_ref().map_or(validation.weights, |refitted| refitted.view());
        let hessians = &self.hessians[..];
        let compensates = self.problem.steps.has(Refinement::Rounding) && !self.observations.is_too_wide();
        let (format, may_clip) = (weight.setting.format, weight.setting.may_clip());
        if compensates && self.problem.group_sizes().is_some() {
            let polish = if self.problem.polishes() { Polish::Yes } else { Polish::No };
            return validation.score(gptq::round_group_by_group(weights, format, may_clip, &hessians[0], polish));
        }
        let importance = if let [only] = hessians { Some(&only.variances[..]) } else { None };
        if format.block_type().is_some() {
            return validation.score(format.round(weights, may_clip, importance));
        }
        let mut grid = encode::weight_grid(weights, &weight.setting, importance);
        if let Some(cast) = self.input.cast.as_ref().filter(|cast| cast.is_static()) {
            let bias = weight.bias.get(columns).unwrap_or(&weight.bias);
            let bias: Vec<_> =
                bias.iter().zip(&validation.offset).map(|(bias, &shift)| bias - f64::from(shift)).collect();
            grid.make_room_for_bias(&bias, cast.ty().scales[0]);
        }

        let mut best = validation.score(grid.clone().round_to_nearest(weights));
        if !compensates {
            return best;
        }
        best = best.or_better(validation.score(round_with_compensation(weights, &grid, hessians, Polish::No)));
        if self.problem.polishes() {
            best = best.or_better(validation.score(round_with_compensation(weights, &grid, hessians, Polish::Yes)));
        }
        best
    }
}
