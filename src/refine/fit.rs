//! Fits the weights that read one input: smoothing, range, rounding and bias, in that order.
//! Each step is kept only if it lowers the error on rows that the Hessian leaves out.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2, Axis, CowArray, Ix2, s};

use super::gptq::{Polish, round_with_compensation};
use super::grouped::{columns_of, each_group, grouped_product};
use super::hessian::{Hessian, Moments};
use super::input::{self, InputEncoding};
use super::linear::squared_error;
use super::observations::Observations;
use super::shortfall::Shortfall;
use super::smoothing::divided;
use super::steady::Origin;
use super::steps::{Refinement, Refinements};
use super::tuning;
use super::validation::{Candidate, Validation};
use crate::encode;
use crate::model::units::WeightMatrix;
use crate::options::spec::WeightSetting;
use crate::rewrite::recipe::{Cast, EncodedMatrix};
use crate::solve::{QuantizedMatrix, Sharing};

pub struct FloatWeight<'a> {
    /// In one block if its columns come in groups.
    pub matrix: WeightMatrix,
    /// What `--effort quick` made of it.
    pub nearest: &'a EncodedMatrix,
    pub setting: WeightSetting,
    /// For each output channel, or one for all.
    pub bias: Vec<f64>,
    /// An embedding looks its rows up in the same codes.
    pub is_tied: bool,
}

pub struct Fit {
    pub input: InputEncoding,
    /// `None` for a weight that is best left as it was, with its input as it was.
    pub weights: Vec<Option<FittedWeight>>,
    /// The weights were rounded to nearest, for lack of a Hessian.
    pub is_too_wide: bool,
}

pub struct FittedWeight {
    pub matrix: EncodedMatrix,
    /// To add to the bias.
    pub correction: Vec<f32>,
}

pub struct Fitter<'a> {
    pub observations: &'a Observations<'a>,
    pub weights: &'a [FloatWeight<'a>],
    /// The inputs whose means must not be relied on.
    pub steady: &'a [usize],
    pub steps: Refinements,
}

/// What all weights of a task are fitted to.
struct Problem {
    input: InputEncoding,
    /// For each group.
    hessians: Vec<Hessian>,
    /// The held-out rows under `input`, and under the quick encoding.
    rows: Array2<f32>,
    quick_rows: Array2<f32>,
}

impl Fitter<'_> {
    pub fn fit(&self, quick_cast: Option<&Cast>) -> Result<Fit, Shortfall> {
        let observations = self.observations;
        let quick = InputEncoding { map: None, cast: quick_cast.cloned() };
        let input = input::choose(observations, self.weights, &quick, self.steps);
        let problem = Problem {
            hessians: self.hessians(&input)?,
            rows: observations.encoded(&input, observations.held_out.clone()),
            quick_rows: observations.encoded(&quick, observations.held_out.clone()),
            input,
        };
        Ok(Fit {
            weights: (0..self.weights.len()).map(|member| self.fit_weight(member, &problem)).collect(),
            is_too_wide: self.steps.has(Refinement::Rounding) && !self.gathers_covariance(),
            input: problem.input,
        })
    }

    fn width(&self) -> usize {
        self.weights[0].matrix.rows()
    }

    fn gathers_covariance(&self) -> bool {
        self.width() <= tuning::widest_hessian(self.observations.training.len())
    }

    fn follows_quantized(&self) -> bool {
        self.observations.inputs.quantized.is_some()
    }

    fn is_tied(&self) -> bool {
        self.weights.iter().any(|weight| weight.is_tied)
    }

    fn polishes(&self) -> bool {
        self.steps.has(Refinement::Rounding) && self.steps.has(Refinement::Polish)
    }

    fn smoothed<'w>(&self, input: &InputEncoding, weights: ArrayView2<'w, f32>) -> CowArray<'w, f32, Ix2> {
        match &input.map {
            Some(map) => divided(weights, self.observations.layout, &map.scale).into(),
            None => weights.into(),
        }
    }

    /// For each group.
    fn hessians(&self, input: &InputEncoding) -> Result<Vec<Hessian>, Shortfall> {
        let observations = self.observations;
        let (layout, inputs, width) = (observations.layout, observations.inputs, self.width());
        let groups = layout.groups();
        // A table that shares the weight must keep its meaning, so such a weight is not refitted.
        let refits = self.follows_quantized() && !self.is_tied() && self.gathers_covariance();
        let refitted = self.weights.iter().filter(|_| refits);
        let floats: Vec<_> = refitted.map(|weight| weight.matrix.columns(0..weight.matrix.channels())).collect();
        let refitted: Vec<_> = floats.iter().map(|float| self.smoothed(input, float.view())).collect();
        let refitted_in = |group: usize| -> Vec<_> {
            refitted.iter().map(|all| all.slice(s![.., columns_of(group, groups, all.ncols())])).collect()
        };

        let mut moments: Vec<_> = (0..groups)
            .map(|group| Moments::new(width, layout.taps(), self.gathers_covariance(), &refitted_in(group)))
            .collect();
        let rows_at_once = (tuning::HESSIAN_UPDATE_BYTES / size_of::<f32>() / observations.columns()).max(256);
        for places in observations.training.chunks(rows_at_once) {
            let exact = layout.gather(&inputs.float, places);
            let fed = inputs.quantized.as_ref().map_or_else(|| exact.clone(), |fed| layout.gather(fed, places));
            let (fed, exact) = (observations.encoded(input, fed), observations.mapped(input.map.as_ref(), exact));
            each_group(&mut moments, |group, moments| {
                let own = s![.., group * width..(group + 1) * width];
                moments.add(fed.slice(own), exact.slice(own), &refitted_in(group));
            });
        }
        if self.is_tied() {
            let factor = |channel: usize| input.map.as_ref().map_or(1.0, |map| map.scale[channel]);
            let variance = observations.lookup_variance();
            moments[0].add_variances((0..width).map(|channel| variance * factor(channel).powi(2)));
        }
        let steady = (observations.origin == Origin::Features).then_some(self.steady);
        let factor = |(group, moments): (usize, Moments)| moments.factor(&refitted_in(group), steady, self.polishes());
        moments.into_iter().enumerate().map(factor).collect::<Option<_>>().ok_or(Shortfall::Singular)
    }

    /// `None` if the result is no better than that of `--effort quick`.
    fn fit_weight(&self, member: usize, problem: &Problem) -> Option<FittedWeight> {
        let weight = &self.weights[member];
        let (mut fitted, mut correction) = (None, Vec::new());
        let (mut error, mut quick_error) = (0.0, 0.0);
        for columns in self.blocks(weight) {
            let block = weight.matrix.columns(columns.clone());
            let float = block.view();
            let target = grouped_product(self.observations.exact_held_out().view(), float);
            let smoothed = self.smoothed(&problem.input, float);
            let validation = Validation {
                rows: problem.rows.view(),
                target: target.view(),
                hessians: &problem.hessians,
                gradients: problem.hessians.iter().filter_map(|own| own.gradient(member, columns.clone())).collect(),
                weights: smoothed.view(),
                offset: self.offset(&problem.input, smoothed.view()),
                corrects_bias: self.steps.has(Refinement::Bias),
            };
            let mut candidate = self.best_rounding(weight, columns.clone(), problem, &validation);
            if self.steps.has(Refinement::Spread) && !weight.setting.has_fixed_scales() && !self.is_tied() {
                validation.restore_spread(&mut candidate);
            }

            let nearest = weight.nearest.columns(columns.clone()).dequantized();
            quick_error += squared_error(&(grouped_product(problem.quick_rows.view(), nearest.view()) - &target));
            error += candidate.error;
            correction.extend(candidate.correction);
            QuantizedMatrix::assemble(&mut fitted, weight.matrix.channels(), columns, candidate.matrix);
        }
        let matrix = EncodedMatrix::new(fitted.filter(|_| error < quick_error)?, weight.matrix.pager());
        Some(FittedWeight { matrix, correction })
    }

    /// Runs of columns that can be fitted apart. Fitting takes several copies of the one at hand.
    fn blocks(&self, weight: &FloatWeight) -> impl Iterator<Item = Range<usize>> {
        /// Bounds the outputs for the held-out rows, of which there are up to 1024.
        const BYTES_PER_COLUMN: usize = 1024 * size_of::<f32>();
        let (rows, columns) = (weight.matrix.rows(), weight.matrix.channels());
        let most_columns = tuning::WEIGHT_BLOCK_BYTES / (rows * size_of::<f32>()).max(BYTES_PER_COLUMN);
        let is_whole = self.observations.layout.groups() > 1 || weight.setting.format.sharing == Sharing::Tensor;
        let count = if is_whole { 1 } else { columns.div_ceil(most_columns.max(1)) };
        (0..count).map(move |block| block * columns / count..(block + 1) * columns / count)
    }

    /// What the shift of the input adds to each output channel.
    fn offset(&self, input: &InputEncoding, weights: ArrayView2<f32>) -> Array1<f32> {
        let shift = self.observations.mapped(input.map.as_ref(), Array2::zeros((1, self.observations.columns())));
        grouped_product(shift.view(), weights).remove_axis(Axis(0))
    }

    /// The best of nearest, compensated and polished rounding.
    fn best_rounding(
        &self,
        weight: &FloatWeight,
        columns: Range<usize>,
        problem: &Problem,
        validation: &Validation,
    ) -> Candidate {
        let refitted = validation.refitted_weights();
        let weights = refitted.as_ref().map_or(validation.weights, |refitted| refitted.view());
        let hessians = &problem.hessians[..];
        let importance = if let [only] = hessians { Some(&only.variances[..]) } else { None };
        let mut grid = encode::weight_grid(weights, &weight.setting, importance);
        if let Some(cast) = problem.input.cast.as_ref().filter(|cast| cast.is_static()) {
            let own = weight.bias.get(columns).unwrap_or(&weight.bias);
            let bias: Vec<_> =
                own.iter().zip(&validation.offset).map(|(bias, &shift)| bias - f64::from(shift)).collect();
            grid.make_room_for_bias(&bias, cast.ty().scales[0]);
        }

        let mut best = validation.score(grid.clone().round_to_nearest(weights));
        if !self.steps.has(Refinement::Rounding) || !self.gathers_covariance() {
            return best;
        }
        best = best.or_better(validation.score(round_with_compensation(weights, &grid, hessians, Polish::No)));
        if self.polishes() {
            best = best.or_better(validation.score(round_with_compensation(weights, &grid, hessians, Polish::Yes)));
        }
        best
    }
}
