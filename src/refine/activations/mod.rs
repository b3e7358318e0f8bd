//! The inputs of each task, gathered as the samples go through the float network and the quantized one.

mod precision;
mod recorder;
mod schedule;
mod stops;

use std::collections::HashMap;

use rayon::prelude::*;

pub use stops::Stops;

use super::problem::Inputs;
use super::tasks::{Site, WeightTask};
use crate::budget::Budget;
use crate::calibrate::{DiscardedRows, Positions, as_matrix};
use crate::data::Dataset;
use crate::error::Result;
use crate::execute::Runner;
use crate::ir::{CastDialect, Function, Tensor, Value};
use crate::model::units::Unit;
use crate::rewrite::recipe::Recipe;
use crate::rewrite::{self, Marker};
use recorder::{Recorder, Recording};
use schedule::Schedule;

pub struct Streams<'a> {
    stops: &'a Stops,
    /// By their results.
    units: HashMap<Value, &'a Unit>,
    schedule: Schedule,
    /// The samples that start at once, and those that join at the schedule's late task.
    early: Dataset,
    late: Dataset,
    float: Runner<'a, Recorder<'a>>,
    /// The same samples, through the units that have been fitted so far.
    quantized: Option<Runner<'a, Recorder<'a>>>,
    discarded: Option<DiscardedRows>,
    /// For each sample that has started, the rows that count.
    positions: Vec<Positions>,
}

impl<'a> Streams<'a> {
    pub fn new(
        stops: &'a Stops,
        units: &'a [Unit],
        samples: &Dataset,
        discarded: Option<DiscardedRows>,
        follows_quantized: bool,
    ) -> Result<Self> {
        let schedule = Schedule::measure(stops, samples)?;
        let Schedule { early, total, .. } = schedule;
        // The early samples are spread evenly among all.
        let is_early = |number: &usize| number * early % total < early;
        let (early, late): (Vec<_>, Vec<_>) = (0..total).partition(is_early);
        let all = samples.spread(total);
        Ok(Self {
            stops,
            units: units.iter().map(|unit| (unit.result, unit)).collect(),
            schedule,
            early: all.subset(early),
            late: all.subset(late),
            float: Runner::new(&stops.program, []),
            quantized: follows_quantized.then(|| Runner::new(&stops.program, [])),
            discarded,
            positions: Vec::new(),
        })
    }

    /// How many samples have started.
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn follows_quantized(&self) -> bool {
        self.quantized.is_some()
    }

    /// Runs the samples on to the inputs of task number `task`. The quantized stream follows `recipe` as it stands.
    pub fn advance(&mut self, task: usize, recipe: &Recipe) -> Result<()> {
        for runner in std::iter::once(&mut self.float).chain(&mut self.quantized) {
            runner.watchers_mut().for_each(|recorder| recorder.move_on_to(task));
        }
        if task == 0 {
            self.start(&self.early.clone(), task)?;
        }
        self.run(task, recipe)?;
        if self.schedule.late_task == Some(task) {
            // They hold far more on their way here than once they have arrived, so they come a few at a time.
            let fitting = Budget::current().batch_bytes() / 4 / self.schedule.peak_bytes;
            let (count, group) = (self.late.len(), fitting.max(2));
            for first in (0..count).step_by(group) {
                self.start(&self.late.subset(first..count.min(first + group)), task)?;
                self.run(task, recipe)?;
            }
        }
        Ok(())
    }

    fn start(&mut self, samples: &Dataset, task: usize) -> Result<()> {
        let (runs, first) = (samples.load_runs(0..samples.len())?, self.len());
        for runner in std::iter::once(&mut self.float).chain(&mut self.quantized) {
            let recorders = (first..).map(|number| Recorder::new(self.stops, number, self.schedule.total, task));
            runner.add(runs.iter().zip(recorders));
        }
        let padding = self.discarded.as_ref().map(|discarded| &discarded.padding);
        self.positions.extend(runs.iter().map(|run| Positions::of_run(padding, run)));
        Ok(())
    }

    fn run(&mut self, task: usize, recipe: &Recipe) -> Result<()> {
        let values = &self.stops.by_task[task];
        self.float.advance_to(values, None)?;
        // Units that have yet to be fitted would leave errors in the stream which the finished model does not make.
        if self.quantized.is_some() && self.float.has_run_ahead(self.stops.needed_from(task)) {
            self.quantized = None;
        }
        let Some(quantized) = &mut self.quantized else { return Ok(()) };
        let quantize = |mut stage: Function| {
            let results = stage.operations().into_iter().filter_map(|op| op.results.first());
            let units: Vec<_> = results.filter_map(|result| self.units.get(result).copied()).collect();
            rewrite::apply(&mut stage, units, recipe, Marker::Casts(CastDialect::default()))?;
            Ok(stage)
        };
        quantized.advance_to(values, Some(&quantize))
    }

    /// The quantized stream, unless it has passed the units that read one of `values`, as it has inside a loop.
    fn quantized_for(&self, values: &[Value]) -> Option<&Runner<'a, Recorder<'a>>> {
        self.quantized.as_ref().filter(|_| values.iter().all(|&value| self.stops.program.stops_at(value)))
    }

    /// What `site` and its followers read. For a dot, each tensor is a matrix of rows.
    pub fn inputs(&self, task: &WeightTask, site: &Site) -> Inputs {
        let sites: Vec<_> = site.with_followers().filter(|site| site.is_sampled).collect();
        let sources: Vec<_> = sites.iter().map(|site| self.stops.source_of(site)).collect();
        let is_without_padding = task.has_maskable_rows()
            && self.discarded.as_ref().is_some_and(|discarded| discarded.values.contains(&site.input));

        let of_sample = |(recorder, positions): (&Recorder, &Positions)| -> Vec<Tensor> {
            let mut tensors = Vec::new();
            for (site, &source) in sites.iter().zip(&sources) {
                for tensor in recorder.get(source).into_iter().flat_map(Recording::tensors) {
                    let rows = if task.layout.is_matrix() { rows_of(tensor, site) } else { tensor.clone() };
                    let counted = if is_without_padding { positions.counted_rows(&rows) } else { rows };
                    tensors.push(counted.parked(tensor.pager()));
                }
            }
            // The calls of a run make one sample, while each trip of a loop counts as one.
            let are_calls = sources.iter().all(|&source| self.stops.program.stops_at(source));
            if task.layout.is_matrix() && are_calls && tensors.len() > 1 {
                vec![concatenated(&tensors)]
            } else {
                tensors
            }
        };
        let of_stream = |runner: &Runner<Recorder>| -> Vec<Tensor> {
            let samples: Vec<_> = runner.watchers().zip(&self.positions).collect();
            samples.into_par_iter().flat_map_iter(of_sample).collect()
        };
        Inputs {
            float: of_stream(&self.float),
            quantized: self.quantized_for(&sources).map(of_stream),
            is_without_padding,
        }
    }

    /// Two values as a quantized unit meets them: in the same calls, and on the same trips of a loop.
    pub fn pairs(&self, values: [Value; 2]) -> [Vec<Tensor>; 2] {
        let mut pairs = [Vec::new(), Vec::new()];
        for recorder in self.quantized_for(&values).unwrap_or(&self.float).watchers() {
            if let [Some(left), Some(right)] = values.map(|value| recorder.get(value)) {
                for [left, right] in left.paired_with(right) {
                    pairs[0].push(left.clone());
                    pairs[1].push(right.clone());
                }
            }
        }
        pairs
    }
}

/// `tensor` may have another rank than the site's input, if it is that input's source.
fn rows_of(tensor: &Tensor, site: &Site) -> Tensor {
    let last = [tensor.shape().len().saturating_sub(1)];
    as_matrix(tensor, if site.sums_last_axis { &last } else { &site.axes })
}

/// The rows of all `matrices`. They lie in a file if some of those do.
fn concatenated(matrices: &[Tensor]) -> Tensor {
    let rows = matrices.iter().map(|matrix| matrix.shape()[0]).sum();
    let values = matrices.iter().map(Tensor::data::<f32>).collect::<Vec<_>>().concat();
    Tensor::new(&[rows, matrices[0].shape()[1]], values).parked(matrices.iter().find_map(Tensor::pager))
}
