//! Improves a recipe by looking at what each unit computes: `--effort standard` and `high`.
//!
//! The samples go through the network once, and wait in front of each unit while it is fitted.
//! Under `high` a second stream goes through the units fitted so far, and each unit learns to
//! give the float output from that stream's input. So it does under `--full-integer`, whose casts between
//! the units would otherwise go unseen.

mod attention;
mod feed;
mod fit;
mod gptq;
mod grouped;
mod hessian;
mod input;
mod journal;
mod linear;
mod observations;
mod outliers;
mod padding;
mod pool;
mod row_scales;
mod rows;
mod run_streams;
mod schedule;
mod separable;
mod shortfall;
mod smoothing;
mod steady;
mod steps;
mod streams;
mod tasks;
#[cfg(test)]
mod tests;
mod tuning;
mod validation;

pub use journal::Journal;
pub use steps::{Refinement, Refinements};

use crate::data::Dataset;
use crate::error::{Result, error};
use crate::execute::runner::Program;
use crate::execute::stages::Liveness;
use crate::ir::{Index, Tensor, Value};
use crate::limits::check_cancelled;
use crate::model::units::{Geometry, Peers, Tail, Unit, UnitId};
use crate::model::{Constants, Model};
use crate::options::spec::Effort;
use crate::progress::Progress;
use crate::rewrite::recipe::{Cast, Recipe};
use feed::Feed;
use fit::{Fitter, FloatWeight};
use observations::Observations;
use padding::Padding;
use pool::Pool;
use row_scales::RowScaleGain;
use run_streams::RunStreams;
use shortfall::{Shortfall, Shortfalls};
use steady::Origin;
use streams::Streams;
use tasks::{Task, WeightTask, Work};

#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub effort: Effort,
    pub steps: Refinements,
    pub journal: Option<&'a Journal>,
    /// How many of the samples are not the user's.
    pub added_samples: usize,
}

pub fn refine(
    model: &Model,
    units: &[Unit],
    peers: &Peers,
    recipe: &mut Recipe,
    samples: &Dataset,
    options: Options,
    progress: &dyn Progress,
) -> Result<()> {
    let index = Index::new(&model.function);
    let constants = Constants::new(&index);
    let mut refiner = Refiner {
        constants: &constants,
        units,
        peers,
        options,
        has_met_steady_feature: false,
        row_scale_gain: RowScaleGain::default(),
    };
    let mut shortfalls = Shortfalls::default();
    let used = if samples.calling().is_some() {
        refiner.refine_on_runs(model, recipe, samples, &mut shortfalls, progress)?
    } else {
        refiner.refine_on_calls(&model.part(&[0]), recipe, samples, &mut shortfalls, progress)?
    };
    // Samples that we have added take the place of some of the user's, but the user's number is still met.
    let given = samples.len() - options.added_samples;
    if let Some(used) = used.filter(|&used| used < given) {
        recipe.notes.push(format!("rounding and smoothing use {used} of the {given} samples, to bound memory"));
    }
    recipe.notes.extend(shortfalls.notes(units));
    if recipe.between.is_none() {
        recipe.notes.extend(refiner.row_scale_gain.advice());
    }
    Ok(())
}

struct Refiner<'a> {
    constants: &'a Constants<'a>,
    units: &'a [Unit],
    peers: &'a Peers,
    options: Options<'a>,
    has_met_steady_feature: bool,
    row_scale_gain: RowScaleGain,
}

impl Refiner<'_> {
    /// Returns how many of the samples it has used, as the next does.
    fn refine_on_calls(
        &mut self,
        model: &Model,
        recipe: &mut Recipe,
        samples: &Dataset,
        shortfalls: &mut Shortfalls,
        progress: &dyn Progress,
    ) -> Result<Option<usize>> {
        let index = Index::new(&model.function);
        let Some(mut liveness) = Liveness::new(&Constants::new(&index)) else {
            recipe.notes.push("the model passes tuples or tokens between its layers, so the effort is quick".into());
            return Ok(None);
        };
        // A value inside a loop or a branch is observed while that runs.
        let position_of = |value: Value| liveness.birth(value).or_else(|| Some(liveness.owner(value)? + 1));
        let tasks = tasks::plan(self.constants.index, &position_of, self.units, self.peers, recipe, shortfalls);
        for task in &tasks {
            for input in task.inputs() {
                liveness.keep(input, task.position);
            }
        }
        let padding = Padding::find(model, &liveness, &tasks, samples)?;
        let mut streams = Streams::new(model, &liveness, self.units, &tasks, padding, samples)?;
        let has_lasting_errors =
            recipe.between.is_some() || self.has_unmixed_errors(recipe) || self.has_fp8_casts(recipe);
        if self.options.effort == Effort::High || has_lasting_errors {
            streams.follow_quantized();
        }
        self.work_through(&tasks, Feed::Calls(streams), recipe, shortfalls, progress)
    }

    /// An activation piles its values up, at a bound or where the image is flat, and there all round the same way.
    /// A depthwise convolution passes that error on unmixed, and only the units after it can make up for it.
    fn has_unmixed_errors(&self, recipe: &Recipe) -> bool {
        let is_grouped = |unit: &&Unit| matches!(&unit.geometry, Geometry::Convolution(own) if own.feature_groups > 1);
        let is_cast = |unit: &Unit| {
            recipe.encoding(unit.id).is_some_and(|own| own.casts[0].as_ref().is_some_and(Cast::is_static))
        };
        self.units.iter().filter(is_grouped).any(is_cast)
    }

    /// Their noise is some 10 dB above that of bytes, and no range lessens it.
    fn has_fp8_casts(&self, recipe: &Recipe) -> bool {
        let mut casts =
            self.units.iter().filter_map(|unit| recipe.encoding(unit.id)).flat_map(|own| own.casts.iter().flatten());
        casts.any(|cast| cast.format.element.float.is_some())
    }

    fn refine_on_runs(
        &mut self,
        model: &Model,
        recipe: &mut Recipe,
        samples: &Dataset,
        shortfalls: &mut Shortfalls,
        progress: &dyn Progress,
    ) -> Result<Option<usize>> {
        if self.options.effort == Effort::High {
            let note = "runs of several calls are followed through the float model only, so the effort is standard";
            recipe.notes.push(note.into());
        }
        let sources = run_streams::sources(self.constants.index, self.units);
        let program = Program::new(model, samples, &sources.values().copied().collect::<Vec<_>>())?;
        let depths = program.depths_of_observed();
        let position_of = |value: Value| depths.get(sources.get(&value)?).copied();
        let tasks = tasks::plan(self.constants.index, &position_of, self.units, self.peers, recipe, shortfalls);
        let streams = RunStreams::new(&program, &sources, &tasks, samples)?;
        self.work_through(&tasks, Feed::Runs(streams), recipe, shortfalls, progress)
    }

    fn work_through(
        &mut self,
        tasks: &[Task],
        mut feed: Feed,
        recipe: &mut Recipe,
        shortfalls: &mut Shortfalls,
        progress: &dyn Progress,
    ) -> Result<Option<usize>> {
        progress.begin("Refining", tasks.len());
        for task in tasks {
            check_cancelled()?;
            feed.advance(task.position, recipe)?;
            match &task.work {
                Work::Weights(task) => self.refine_weights(task, &feed, recipe, shortfalls)?,
                Work::Attention { unit, inputs } => {
                    self.refine_attention(*unit, feed.pairs(*inputs)?, recipe, shortfalls)
                }
            }
            progress.advance();
        }
        Ok(Some(feed.len()).filter(|_| !tasks.is_empty()))
    }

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
        feed: &Feed,
        recipe: &mut Recipe,
        shortfalls: &mut Shortfalls,
    ) -> Result<()> {
        let pool = Pool::gather(task, feed, recipe)?;
        let mut steps = self.options.steps;
        if self.options.effort < Effort::High {
            steps = steps.without(&[Refinement::Polish]);
        }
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
            let fitter = Fitter { observations: &observations, weights: &weights, steady: &steady, steps };
            let fit = match self.options.journal {
                Some(journal) => journal.fit(&fitter, pool.quick_cast.as_ref())?,
                None => fitter.fit(pool.quick_cast.as_ref())?,
            };
            self.row_scale_gain.add(&observations, &fit.input);
            Ok(fit)
        });
        self.has_met_steady_feature |= !steady.is_empty();

        let fit = match fit {
            Ok(fit) => fit,
            Err(shortfall) => {
                shortfalls.add(shortfall, task.all_sites().flat_map(|site| &site.units));
                return Ok(());
            }
        };
        for (member, fitted) in fit.weights.into_iter().enumerate() {
            let uses = task.all_sites().map(|site| &site.units[member]);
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
        let matrix = view.load(self.constants)?;
        Ok(FloatWeight {
            matrix: if task.layout.groups() > 1 { matrix.whole() } else { matrix },
            nearest: &encoded.matrix,
            setting: encoded.setting,
            bias: pool.largest_bias(biases),
            is_tied: encoded.uses.iter().any(|&unit| self.units[unit].is_gather()),
        })
    }
}
