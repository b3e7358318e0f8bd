//! What each format of each weight would cost the model's results.
//!
//! One trial gives every weight one format and all refinements, and each weight's error is followed to the results.
//! Its other formats are taken to cost in proportion to their rounding errors on a sample of its channels.

use ndarray::{Array2, Axis};
use rayon::prelude::*;

use super::knapsack::Item;
use super::menu::{Menu, MenuWeight, distinct_weights};
use crate::error::Result;
use crate::ir::Index;
use crate::model::Constants;
use crate::model::units::Unit;
use crate::options::spec::WeightSetting;
use crate::pipeline::Outcome;
use crate::report::Harm;

/// KL is mostly chance on few rows that are in doubt. With so many, it counts as much as noise does.
const EVEN_DOUBT: f64 = 32.0;

/// Keeps an infinity or a NaN out of the sums.
const MOST_HARM: f64 = 1e6;

#[derive(Clone, Copy, Default)]
pub struct Estimate {
    pub noise: f64,
    pub kl: f64,
}

impl Estimate {
    fn times(self, factor: f64) -> Self {
        Self { noise: self.noise * factor, kl: self.kl * factor }
    }

    fn plus(self, other: Self) -> Self {
        Self { noise: self.noise + other.noise, kl: self.kl + other.kl }
    }
}

pub struct Estimates {
    /// By weight, then by format.
    all: Vec<Vec<Estimate>>,
    /// Of the trial.
    total: Estimate,
    /// How far the costs follow noise instead of KL.
    share_of_noise: f64,
}

impl Estimates {
    /// `trial` has the formats `tried`, and `harms` tell what each of its units costs.
    pub fn new(menu: &Menu, trial: &Outcome, tried: &[usize], harms: &[Option<Harm>]) -> Result<Self> {
        let index = Index::new(&trial.float.model.function);
        let constants = Constants::new(&index);
        let mut errors = Vec::new();
        for weight in &menu.weights {
            errors.push(rounding_errors(&constants, trial, weight)?);
        }
        // For a relative error of 1.
        let mut sensitivities = Vec::new();
        for ((weight, errors), &tried) in menu.weights.iter().zip(&errors).zip(tried) {
            let measured = weight.units.iter().filter_map(|&unit| harms[unit].as_ref()).map(estimate_of);
            sensitivities.push(measured.reduce(Estimate::plus).map(|total| total.times(errors[tried].recip())));
        }
        let typical = median(sensitivities.iter().flatten().copied().collect());
        let mut all: Vec<Vec<_>> = Vec::new();
        for (sensitivity, errors) in sensitivities.into_iter().zip(errors) {
            all.push(errors.into_iter().map(|error| sensitivity.unwrap_or(typical).times(error)).collect());
        }
        let doubt = harms.iter().flatten().map(Harm::doubt).fold(0.0, f64::max);
        let share_of_noise = EVEN_DOUBT / (EVEN_DOUBT + doubt);
        let unknown = Self { all, total: Estimate::default(), share_of_noise };
        Ok(Self { total: unknown.of_mix(tried), ..unknown })
    }

    /// As if the errors were independent.
    pub fn of_mix(&self, mix: &[usize]) -> Estimate {
        self.all.iter().zip(mix).fold(Estimate::default(), |sum, (formats, &format)| sum.plus(formats[format]))
    }

    /// Whether the results are scores, whose KL divergence is what counts.
    pub fn has_kl(&self) -> bool {
        self.total.kl > 0.0
    }

    /// What the search minimizes. That of the trial is 1.
    pub fn cost(&self, estimate: Estimate) -> f64 {
        self.cost_beside(estimate, self.total)
    }

    /// The same for figures that were measured, where `other` counts as 1.
    pub fn cost_beside(&self, estimate: Estimate, other: Estimate) -> f64 {
        let noise = estimate.noise / other.noise.max(f64::MIN_POSITIVE);
        if !self.has_kl() || other.kl <= 0.0 {
            return noise;
        }
        self.share_of_noise * noise + (1.0 - self.share_of_noise) * estimate.kl / other.kl
    }

    /// By weight, then by format. Each unit of a format's time costs `price`.
    pub fn items(&self, menu: &Menu, price: f64) -> Vec<Vec<Item>> {
        let mut classes = Vec::new();
        for (weight, estimates) in menu.weights.iter().zip(&self.all) {
            let pairs = weight.formats.iter().zip(estimates);
            classes.push(
                pairs
                    .map(|(format, &estimate)| Item {
                        bytes: format.bytes,
                        cost: self.cost(estimate) + price * format.time,
                    })
                    .collect(),
            );
        }
        classes
    }
}

fn estimate_of(harm: &Harm) -> Estimate {
    /// A weight that the few samples did not feel may matter to others.
    const LEAST_NOISE: f64 = 1e-12;
    let finite = |harm: f64| harm.min(MOST_HARM);
    Estimate { noise: finite(harm.noise()).max(LEAST_NOISE), kl: harm.kl().map_or(0.0, finite) }
}

/// It stands in for the units inside loops and branches, and for those that no sample reaches.
fn median(mut known: Vec<Estimate>) -> Estimate {
    known.sort_by(|a, b| a.noise.total_cmp(&b.noise));
    known.get(known.len() / 2).copied().unwrap_or(Estimate { noise: 1.0, kl: 0.0 })
}

/// For each format, the power of its rounding error over that of the weight.
fn rounding_errors(constants: &Constants, trial: &Outcome, weight: &MenuWeight) -> Result<Vec<f64>> {
    /// Of a weight that some format happens to hold exactly.
    const LEAST_ERROR: f64 = 1e-9;
    let units = &trial.float.units;
    let mut columns = sampled_columns(constants, distinct_weights(units, &weight.units)[0])?;
    if let Some(factors) = weight.units.iter().find_map(|&unit| smoothing_of(trial, &units[unit])) {
        for (mut row, factor) in columns.outer_iter_mut().zip(factors.iter().cycle()) {
            row /= *factor;
        }
    }
    let power = |values: &Array2<f32>| values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>();
    let error_of = |setting: &WeightSetting| {
        let rounded = setting.format.round(columns.view(), setting.may_clip(), None).dequantized();
        (power(&(rounded - &columns)) / power(&columns)).max(LEAST_ERROR)
    };
    if columns.is_empty() {
        return Ok(vec![LEAST_ERROR; weight.formats.len()]);
    }
    Ok(weight.formats.par_iter().map(|format| error_of(&format.setting)).collect())
}

fn sampled_columns(constants: &Constants, unit: &Unit) -> Result<Array2<f32>> {
    const COLUMNS: usize = 64;
    let Some((_, view)) = unit.weight().filter(|(_, view)| view.len() > 0) else { return Ok(Array2::zeros((0, 0))) };
    let (matrix, stride) = (view.load(constants)?, view.channels().div_ceil(COLUMNS));
    let mut sampled = Array2::zeros((view.rows(), view.channels().div_ceil(stride)));
    for (number, mut column) in sampled.axis_iter_mut(Axis(1)).enumerate() {
        column.assign(&matrix.columns(number * stride..number * stride + 1).view().column(0));
    }
    Ok(sampled)
}

/// The factors that the trial has divided the rows by. Those of a convolution repeat for each place in its window.
fn smoothing_of<'a>(trial: &'a Outcome, unit: &Unit) -> Option<&'a [f32]> {
    let map = trial.recipe.encoding(unit.id)?.smoothing.iter().flatten().next()?;
    (unit.weight().is_some() && !unit.geometry.has_feature_groups()).then_some(&map.scale)
}
