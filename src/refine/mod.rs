//! Improves a recipe by looking at what each unit computes: `--effort standard` and `high`.
//!
//! The samples go through the network once, and wait in front of each unit while it is fitted.
//! Under `high` a second stream goes through the units fitted so far, and each unit learns to
//! give the float output from that stream's input. So it does under `--full-integer`, whose casts between
//! the units would otherwise go unseen.
//!
//! Each method has a file or a folder to itself, and `tuning` holds all thresholds.
//!
//! | Method | Module | `--without` |
//! | --- | --- | --- |
//! | SmoothQuant and AWQ | `smoothquant` | `smoothing` |
//! | Clipping by the output's squared error | `clipping` | `ranges` |
//! | Least squares on the quantized network's inputs | `least_squares` | |
//! | GPTQ, and coordinate descent after it | `gptq` | `rounding`, `polish` |
//! | Bias correction | `bias_correction` | `bias` |
//! | Variance correction | `variance_correction` | `spread` |
//!
//! Cross-layer equalization changes the float model, so it lies in `transform::equalize`.

mod activations;
mod bias_correction;
mod clipping;
mod dynamic_advice;
mod experts;
mod gptq;
mod grouped;
mod input;
mod journal;
mod least_squares;
mod linear;
mod observations;
mod pool;
mod problem;
mod queue;
mod rows;
mod shortfall;
mod smoothquant;
mod steps;
mod tasks;
#[cfg(test)]
mod tests;
mod tuning;
mod validation;
mod variance_correction;

pub use journal::Journal;
pub use queue::answer;
pub use rows::RowLayout;
pub use steps::{Refinement, Refinements};

use crate::calibrate::DiscardedRows;
use crate::data::Dataset;
use crate::error::{Result, error};
use crate::execute::Machines;
use crate::ir::{Index, Tensor};
use crate::limits::check_cancelled;
use crate::model::units::{Peers, Tail, Unit, UnitId};
use crate::model::{Constants, Model};
use crate::options::spec::Effort;
use crate::progress::Progress;
use crate::rewrite::recipe::{Cast, EncodedMatrix, Recipe};
use crate::solve::{QuantizedMatrix, Sharing};
use activations::{Stops, Streams};
use dynamic_advice::InputNoise;
use experts::ExpertsTask;
use pool::Pool;
use problem::{FloatWeight, LayerProblem, Source};
use queue::{FitQueue, Outcome};
use shortfall::{Shortfall, Shortfalls};
use smoothquant::attention;
use tasks::{Site, Task, WeightTask};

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
    let mut shortfalls = Shortfalls::default();
    let mut tasks = tasks::plan(&index, units, peers, recipe, &mut shortfalls);
    let (is_language_model, input_noise) = (predicts_tokens(model, units), InputNoise::default());
    let mut refiner = Refiner { constants: &constants, units, options, is_language_model, shortfalls, input_noise };
    if !tasks.is_empty() {
        let follows_quantized = options.effort == Effort::High || has_lasting_errors(units, recipe);
        let stops = Stops::new(model, &index, &mut tasks, samples, follows_quantized)?;
        let discarded = DiscardedRows::find(model, samples, &stops.by_task.concat())?;
        let mut streams = Streams::new(&stops, units, samples, discarded, follows_quantized)?;
        refiner.work_through(&tasks, &mut streams, recipe, progress)?;

        if options.effort == Effort::High && !streams.follows_quantized() {
            let note = "each call needs a state that later layers compute, so units are fitted to float activations";
            recipe.notes.push(note.into());
        }
        if Machines::current().workers.is_some() && streams.follows_quantized() {
            let note =
                "each layer is fitted to what the quantized ones before it give, so this machine fitted them in turn";
            recipe.notes.push(note.into());
        }
        // Samples that we have added take the place of some of the user's, but the user's number is still met.
        let (used, given) = (streams.len(), samples.len() - options.added_samples);
        if used < given {
            recipe.notes.push(format!("rounding and smoothing use {used} of the {given} samples, to bound their time"));
        }
    }
    recipe.notes.extend(refiner.shortfalls.notes(units));
    if recipe.between.is_none() {
        recipe.notes.extend(refiner.input_noise.advice());
    }
    Ok(())
}

struct Refiner<'a> {
    constants: &'a Constants<'a>,
    units: &'a [Unit],
    options: Options<'a>,
    is_language_model: bool,
    shortfalls: Shortfalls,
    input_noise: InputNoise,
}

/// Whether a result has a score for each row of a table that the model looks its input up in.
fn predicts_tokens(model: &Model, units: &[Unit]) -> bool {
    let tables = units.iter().filter(|unit| unit.is_embedding()).filter_map(Unit::weight);
    let vocabulary = tables.map(|(_, view)| view.channels()).max();
    vocabulary.is_some()
        && model.function.result_types.iter().any(|ty| ty.dims().and_then(<[_]>::last) == Some(&vocabulary))
}

/// Whether the casts leave errors that only the units after them can make up for.
fn has_lasting_errors(units: &[Unit], recipe: &Recipe) -> bool {
    let has_such_cast = |unit: &Unit| {
        let Some(encoding) = recipe.encoding(unit.id) else { return false };
        // An activation piles its values up, at a bound or where the image is flat, and there all round the same way.
        // A depthwise convolution passes that error on unmixed.
        let is_grouped = unit.geometry.has_feature_groups();
        let has_static_input = encoding.casts[0].as_ref().is_some_and(Cast::is_static);
        // The noise of fp8 is some 10 dB above that of bytes, and no range lessens it.
        let has_fp8_input = encoding.casts.iter().flatten().any(|cast| cast.format.element.float.is_some());
        is_grouped && has_static_input || has_fp8_input
    };
    let casts_results = recipe.between.as_ref().is_some_and(|between| !between.tensors.produced.is_empty());
    recipe.is_full_integer() || casts_results || units.iter().any(has_such_cast)
}

impl Refiner<'_> {
    fn work_through(
        &mut self,
        tasks: &[Task],
        streams: &mut Streams,
        recipe: &mut Recipe,
        progress: &dyn Progress,
    ) -> Result<()> {
        progress.begin("Refining", tasks.len());
        let mut queue = FitQueue::new(self.options.journal);
        for (number, task) in tasks.iter().enumerate() {
            check_cancelled()?;
            streams.advance(number, recipe)?;
            match task {
                Task::Weights(task) => {
                    let (problem, pool) = self.problem_of(task, streams, recipe)?;
                    // The quantized stream needs each fit to reach the next layer.
                    queue.push(problem, (task, pool), !streams.follows_quantized())?;
                }
                Task::Experts(task) => self.refine_experts(task, streams, recipe)?,
                Task::Attention { unit, inputs } => self.refine_attention(*unit, streams.pairs(*inputs), recipe),
            }
            while let Some(((task, pool), outcome)) = queue.pop_due()? {
                self.record(task, &pool, outcome, recipe);
            }
            progress.advance();
        }
        while let Some(((task, pool), outcome)) = queue.pop()? {
            self.record(task, &pool, outcome, recipe);
        }
        Ok(())
    }

    fn refine_attention(&mut self, unit: UnitId, operands: [Vec<Tensor>; 2], recipe: &mut Recipe) {
        let Some(encoding) = recipe.decisions[unit].encoding_mut() else { return };
        match attention::refine(&self.units[unit], encoding, operands, self.options.steps) {
            Ok(refined) => *encoding = refined,
            Err(shortfall) => self.shortfalls.add(shortfall, [&unit]),
        }
    }

    /// It reads nothing of `recipe` that another task's fit changes.
    fn problem_of(&self, task: &WeightTask, streams: &Streams, recipe: &Recipe) -> Result<(LayerProblem, Pool)> {
        let (pool, inputs) = Pool::gather(task, streams, recipe);
        let weights = (0..task.weights.len()).map(|member| self.load(task, member, &pool, recipe));
        let problem = LayerProblem {
            layout: task.layout.clone(),
            inputs,
            source: self.source_of(task, recipe),
            quick_cast: pool.quick_cast.clone(),
            weights: weights.collect::<Result<_>>()?,
            steps: self.steps_for(task, &pool, recipe),
            has_fixed_graph: recipe.smoothable.is_some(),
        };
        Ok((problem, pool))
    }

    fn record(&mut self, task: &WeightTask, pool: &Pool, outcome: Outcome, recipe: &mut Recipe) {
        let fit = match outcome {
            Ok(fit) => fit,
            Err(shortfall) => {
                self.shortfalls.add(shortfall, task.all_sites().flat_map(|site| &site.units));
                return;
            }
        };
        self.input_noise += fit.input_noise;
        for (member, fitted) in fit.weights.into_iter().enumerate() {
            let uses = task.all_sites().map(|site| &site.units[member]);
            let Some(fitted) = fitted else {
                self.shortfalls.add(Shortfall::NoGain, uses);
                continue;
            };
            if fit.is_too_wide {
                self.shortfalls.add(Shortfall::TooWide, uses);
            }
            pool.record(task, member, &fit.input, fitted, self.units, recipe);
        }
    }

    /// An expert that cannot be improved keeps its nearest rounding. The stack gets a note only if all do.
    fn refine_experts(&mut self, task: &ExpertsTask, streams: &Streams, recipe: &mut Recipe) -> Result<()> {
        let weight = &mut recipe.weights[task.weight];
        let first = &self.units[task.gathers[0]];
        let Some((_, view)) = first.weight().filter(|_| weight.setting.format.sharing != Sharing::Tensor) else {
            self.shortfalls.add(Shortfall::Unusual, &task.gathers);
            return Ok(());
        };
        let mut calls = Vec::new();
        for [rows, chosen] in task.inputs.iter().map(|&values| streams.pairs(values)) {
            calls.extend(rows.into_iter().zip(chosen).map(<[Tensor; 2]>::from));
        }
        let (float, mut whole, mut outcomes) = (view.load(self.constants)?, None, Vec::new());
        let mut assemble = |(expert, nearest): (usize, EncodedMatrix), outcome: Outcome| {
            let fitted = outcome.and_then(|mut fit| fit.weights.remove(0).ok_or(Shortfall::NoGain));
            let matrix = fitted.as_ref().map_or(&nearest, |fitted| &fitted.matrix);
            let part = matrix.columns(0..matrix.channels());
            QuantizedMatrix::assemble(&mut whole, float.channels(), task.columns_of(expert, weight), part);
            outcomes.push(fitted.err());
        };
        let mut queue = FitQueue::new(self.options.journal);
        for expert in 0..task.count {
            check_cancelled()?;
            let problem = task.problem(expert, &calls, (&float, weight), self.steps());
            let nearest = problem.weights[0].nearest.clone();
            queue.push(problem, (expert, nearest), true)?;
            while let Some((expert, outcome)) = queue.pop_due()? {
                assemble(expert, outcome);
            }
        }
        while let Some((expert, outcome)) = queue.pop()? {
            assemble(expert, outcome);
        }
        if let Some(&Some(shortfall)) = outcomes.iter().min() {
            self.shortfalls.add(shortfall, &task.gathers);
        }
        if let Some(whole) = whole {
            weight.matrix = EncodedMatrix::new(whole, float.pager());
        }
        Ok(())
    }

    fn source_of(&self, task: &WeightTask, recipe: &Recipe) -> Source {
        let is_narrow = task.weights.iter().any(|&weight| recipe.weights[weight].setting.format.bits() < 8);
        match (self.is_language_model && is_narrow, task.reads_features) {
            (true, _) => Source::Text,
            (false, true) => Source::Features,
            (false, false) => Source::Hidden,
        }
    }

    fn steps(&self) -> Refinements {
        let Options { effort, steps, .. } = self.options;
        if effort < Effort::High { steps.without(&[Refinement::Polish]) } else { steps }
    }

    fn steps_for(&self, task: &WeightTask, pool: &Pool, recipe: &Recipe) -> Refinements {
        let mut steps = self.steps();
        if let Some(smoothable) = &recipe.smoothable {
            let is_listed = |site: &Site| {
                smoothable
                    .iter()
                    .any(|units| units.len() == site.units.len() && units.iter().all(|unit| site.units.contains(unit)))
            };
            steps = steps.without(if task.all_sites().all(is_listed) {
                &[Refinement::Bias]
            } else {
                &[Refinement::Bias, Refinement::Smoothing]
            });
        }
        // The mean of an input belongs to one kind of text. Only a static cast, which clips, leaves a bias in all.
        if self.is_language_model && !pool.quick_cast.as_ref().is_some_and(Cast::is_static) {
            steps = steps.without(&[Refinement::Bias]);
        }
        if !task.may_smooth || !pool.has_one_range() {
            steps = steps.without(&[Refinement::Smoothing]);
        }
        if !task.may_move_ranges || !pool.has_one_range() {
            steps = steps.without(&[Refinement::Ranges]);
        }
        steps
    }

    fn load(&self, task: &WeightTask, member: usize, pool: &Pool, recipe: &Recipe) -> Result<FloatWeight> {
        let encoded = &recipe.weights[task.weights[member]];
        let first = &self.units[task.sites[0].units[member]];
        let (_, view) = first.weight().ok_or_else(|| error!("{} has no weight to refine", first.name))?;
        let biases = task.sites.iter().map(|site| Tail::of(self.constants, &self.units[site.units[member]]).bias);
        let matrix = view.load(self.constants)?;
        Ok(FloatWeight {
            matrix: if task.layout.groups() > 1 { matrix.whole() } else { matrix },
            nearest: encoded.matrix.clone(),
            setting: encoded.setting,
            bias: pool.largest_bias(biases),
            is_tied: encoded.uses.iter().any(|&unit| self.units[unit].is_gather()),
        })
    }
}
