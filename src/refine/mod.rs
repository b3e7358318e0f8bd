//! Improves a recipe by looking at what each unit computes: `--effort standard` and `high`.
//!
//! The samples go through the network once, and wait in front of each unit while it is fitted.
//! Under `high` a second stream goes through the units fitted so far, and each unit learns to
//! give the float output from that stream's input.

mod attention;
mod channels;
mod fit;
mod gptq;
mod grouped;
mod hessian;
mod input;
mod linear;
mod observations;
mod outliers;
mod padding;
mod pool;
mod rows;
mod schedule;
mod shortfall;
mod smoothing;
mod steady;
mod steps;
mod streams;
mod tasks;
#[cfg(test)]
mod tests;
mod validation;

pub use steps::{Refinement, Refinements};

use crate::budget::Budget;
use crate::dataset::Dataset;
use crate::error::{Result, error};
use crate::import::Model;
use crate::ir::{Index, Tensor};
use crate::limits::check_cancelled;
use crate::progress::Progress;
use crate::recipe::Recipe;
use crate::spec::Effort;
use crate::stages::Liveness;
use crate::units::{Constants, Tail, Unit, UnitId};
use fit::{Fitter, FloatWeight};
use observations::Observations;
use padding::Padding;
use pool::Pool;
use shortfall::{Shortfall, Shortfalls};
use steady::Origin;
use streams::Streams;
use tasks::{WeightTask, Work};

#[derive(Clone, Copy)]
pub struct Options {
    pub effort: Effort,
    pub steps: Refinements,
    pub budget: Budget,
}

pub fn refine(
    model: &Model,
    units: &[Unit],
    recipe: &mut Recipe,
    samples: &Dataset,
    options: Options,
    progress: &dyn Progress,
) -> Result<()> {
    let index = Index::new(&model.function);
    let constants = Constants::new(&index);
    let Some(mut liveness) = Liveness::new(&constants) else {
        recipe.notes.push("the model passes tuples or tokens between its layers, so the effort is quick".into());
        return Ok(());
    };
    let mut shortfalls = Shortfalls::default();
    let tasks = tasks::plan(&index, &liveness, units, recipe, &mut shortfalls);
    for task in &tasks {
        for input in task.inputs() {
            liveness.keep(input, task.position);
        }
    }
    let padding = Padding::find(model, &liveness, &tasks, samples)?;
    let mut streams = Streams::new(model, &liveness, units, &tasks, padding, samples, options)?;

    let mut refiner = Refiner { constants: &constants, units, options, has_met_steady_feature: false };
    progress.begin("Refining", tasks.len());
    for task in &tasks {
        check_cancelled()?;
        streams.advance(task.position, recipe)?;
        match &task.work {
            Work::Weights(task) => refiner.refine_weights(task, &streams, recipe, &mut shortfalls)?,
            Work::Attention { unit, inputs } => {
                refiner.refine_attention(*unit, streams.pairs(*inputs)?, recipe, &mut shortfalls)
            }
        }
        progress.advance();
    }
    if streams.len() < samples.len() && !tasks.is_empty() {
        let (used, all) = (streams.len(), samples.len());
        recipe.notes.push(format!("rounding and smoothing use {used} of the {all} samples, to bound memory"));
    }
    recipe.notes.extend(shortfalls.notes(units));
    Ok(())
}

struct Refiner<'a> {
    constants: &'a Constants<'a>,
    units: &'a [Unit],
    options: Options,
    has_met_steady_feature: bool,
}

impl Refiner<'_> {
    fn refine_attention(
        &self,
        unit: UnitId,
        operands: [Vec<Tensor>; 2],
        recipe: &mut Recipe,
        shortfalls: &mut Shortfalls,
    ) {
        let Some(encoding) = recipe.decisions[unit].encoding_mut() else { return };
        match attention::refine(&self.units[unit], encoding, operands, self.options.steps) {
            Ok(refined) => *encoding = refined,
            Err(shortfall) => shortfalls.add(shortfall, [&unit]),
        }
    }

    fn refine_weights(
        &mut self,
        task: &WeightTask,
        streams: &Streams,
        recipe: &mut Recipe,
        shortfalls: &mut Shortfalls,
    ) -> Result<()> {
        let pool = Pool::gather(task, streams, recipe)?;
        let mut steps = self.options.steps;
        if !task.may_smooth || !pool.has_one_range() {
            steps = steps.without(&[Refinement::Smoothing]);
        }
        if !task.may_move_ranges || !pool.has_one_range() {
            steps = steps.without(&[Refinement::Ranges]);
        }
        let weights = (0..task.weights.len()).map(|member| self.load(task, member, &pool, recipe));
        let weights = weights.collect::<Result<Vec<_>>>()?;
        let origin = if task.reads_features {
            Origin::Features
        } else if self.has_met_steady_feature {
            Origin::AfterSteadyFeature
        } else {
            Origin::Hidden
        };
        let mut steady = Vec::new();
        let fit = Observations::new(&task.layout, origin, &pool.inputs, &weights).and_then(|observations| {
            if task.reads_features && task.layout.is_matrix() {
                steady = steady::steady_features(&observations.channels, &weights);
            }
            let budget = self.options.budget;
            Fitter { observations: &observations, weights: &weights, steady: &steady, steps, budget }
                .fit(pool.quick_cast.as_ref())
        });
        self.has_met_steady_feature |= !steady.is_empty();

        let fit = match fit {
            Ok(fit) => fit,
            Err(shortfall) => {
                shortfalls.add(shortfall, task.sites.iter().flat_map(|site| &site.units));
                return Ok(());
            }
        };
        for (member, fitted) in fit.weights.into_iter().enumerate() {
            let uses = task.sites.iter().map(|site| &site.units[member]);
            let Some(fitted) = fitted else {
                shortfalls.add(Shortfall::NoGain, uses);
                continue;
            };
            if fit.is_too_wide {
                shortfalls.add(Shortfall::TooWide, uses);
            }
            pool.record(task, member, &fit.input, fitted, self.units, recipe);
        }
        Ok(())
    }

    fn load<'r>(&self, task: &WeightTask, member: usize, pool: &Pool, recipe: &'r Recipe) -> Result<FloatWeight<'r>> {
        let encoded = &recipe.weights[task.weights[member]];
        let first = &self.units[task.sites[0].units[member]];
        let (_, view) = first.weight().ok_or_else(|| error!("{} has no weight to refine", first.name))?;
        let biases = task.sites.iter().map(|site| Tail::of(self.constants, &self.units[site.units[member]]).bias);
        let matrix = view.load_within(self.constants, self.options.budget)?;
        Ok(FloatWeight {
            matrix: if task.layout.groups() > 1 { matrix.whole() } else { matrix },
            nearest: &encoded.matrix,
            setting: encoded.setting,
            bias: pool.largest_bias(biases),
            is_tied: encoded.uses.iter().any(|&unit| self.units[unit].is_gather()),
        })
    }
}
