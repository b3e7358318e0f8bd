//! The samples' activations at the current depth, in the float network and in the quantized one.

use std::collections::HashMap;
use std::ops::Range;

use rayon::prelude::*;

use super::padding::{Padding, RowMask};
use super::schedule::{Schedule, live_bytes, schedule};
use super::tasks::Task;
use super::tuning;
use crate::data::Dataset;
use crate::error::Result;
use crate::execute::stages::{self, Liveness, Segment, State};
use crate::ir::{CastDialect, Tensor, Value};
use crate::model::Model;
use crate::model::units::Unit;
use crate::rewrite::recipe::Recipe;
use crate::rewrite::{self, Marker};

pub struct Streams<'a> {
    model: &'a Model,
    liveness: &'a Liveness<'a>,
    /// By their results.
    units: HashMap<Value, &'a Unit>,
    /// The inputs that lie inside loops and branches, and the position at which each is last needed.
    nested: HashMap<Value, usize>,
    /// What one sample may keep of one such input.
    trip_bytes: usize,
    padding: Option<Padding>,
    follows_quantized: bool,
    position: usize,
    samples: Vec<Sample>,
    /// Samples that have yet to start, and the position at which they do.
    waiting: Vec<(usize, Dataset)>,
}

struct Sample {
    float: State,
    quantized: Option<State>,
    trips: HashMap<Value, Trips>,
    row_mask: Option<RowMask>,
}

/// What a value was on evenly spaced trips of its loop, or calls of a run.
#[derive(Default)]
pub struct Trips {
    pub kept: Vec<(usize, Tensor)>,
    seen: usize,
    /// One trip in two to this power is kept.
    thinning: u32,
}

impl Trips {
    /// Trips are numbered from `first`, which differs between samples so that they keep different ones.
    pub fn add(&mut self, tensor: &Tensor, first: usize, most_bytes: usize) {
        let is_kept = |trip: usize, thinning: u32| trip.trailing_zeros() >= thinning;
        let trip = first + self.seen;
        self.seen += 1;
        if !is_kept(trip, self.thinning) {
            return;
        }
        self.kept.push((trip, tensor.clone().widened()));
        while self.kept.len() > 1 && self.kept.len() * tensor.len() * size_of::<f32>() > most_bytes {
            self.thinning += 1;
            self.kept.retain(|&(trip, _)| is_kept(trip, self.thinning));
        }
    }
}

/// One value, in every sample or trip.
#[derive(Default)]
pub struct Inputs {
    pub float: Vec<Tensor>,
    /// What the units before it make of it, if they are followed.
    pub quantized: Option<Vec<Tensor>>,
    /// Rows that the model discards have been left out.
    pub is_without_padding: bool,
}

impl Inputs {
    /// What the quantized unit will be given.
    pub fn fed(&self) -> &[Tensor] {
        self.quantized.as_ref().unwrap_or(&self.float)
    }

    /// Changes each tensor, given its position.
    pub fn map(self, change: impl Fn(usize, Tensor) -> Tensor + Sync) -> Self {
        let change_all = |tensors: Vec<Tensor>| -> Vec<Tensor> {
            tensors.into_par_iter().enumerate().map(|(position, tensor)| change(position, tensor)).collect()
        };
        Self { float: change_all(self.float), quantized: self.quantized.map(change_all), ..self }
    }
}

impl<'a> Streams<'a> {
    /// Takes as many of `samples` as fit in front of each of the `tasks`.
    pub fn new(
        model: &'a Model,
        liveness: &'a Liveness<'a>,
        units: &'a [Unit],
        tasks: &[Task],
        padding: Option<Padding>,
        samples: &Dataset,
    ) -> Result<Self> {
        let mut nested = HashMap::new();
        for task in tasks {
            let inside = task.inputs().into_iter().filter(|&input| liveness.owner(input).is_some());
            nested.extend(inside.map(|input| (input, task.position)));
        }
        let nested_values: Vec<_> = nested.keys().copied().collect();
        let bytes = live_bytes(model, liveness, &nested_values, &samples.load(0)?.inputs)?;
        let bytes_at_stops: Vec<_> = tasks.iter().map(|task| bytes[task.position]).collect();
        let Schedule { early, total, late_stop } = schedule(&bytes_at_stops, samples.len());

        let all = samples.spread(total);
        let (first, others): (Vec<_>, Vec<_>) = (0..total).partition(|number| number * early % total < early);
        let mut waiting = vec![(0, all.subset(first))];
        waiting.extend(late_stop.map(|stop| (tasks[stop].position, all.subset(others))));
        let bytes_per_value =
            (tuning::ENOUGH_ACTIVATION_BYTES / nested.len().max(1)).min(tuning::MOST_LOOP_VALUE_BYTES);
        Ok(Self {
            model,
            liveness,
            units: units.iter().map(|unit| (unit.result, unit)).collect(),
            nested,
            trip_bytes: bytes_per_value / total,
            padding,
            follows_quantized: false,
            position: 0,
            samples: Vec::new(),
            waiting,
        })
    }

    /// Sends the samples through the units fitted so far, too. It must come before the first advance.
    pub fn follow_quantized(&mut self) {
        self.follows_quantized = true;
    }

    pub fn len(&self) -> usize {
        self.samples.len()
    }

    /// Runs the samples on to `position`. The quantized stream follows `recipe` as it stands.
    pub fn advance(&mut self, position: usize, recipe: &Recipe) -> Result<()> {
        self.nested.retain(|_, last_needed| *last_needed >= position);
        for sample in &mut self.samples {
            sample.trips.retain(|value, _| self.nested.contains_key(value));
        }
        self.run(self.position..position, 0, recipe)?;
        self.position = position;
        while let Some(due) = self.waiting.iter().position(|(start, _)| *start <= position) {
            let (samples, first) = (self.waiting.remove(due).1, self.len());
            let started: Vec<_> =
                (0..samples.len()).into_par_iter().map(|number| self.start(&samples, number)).collect();
            for sample in started {
                self.samples.push(sample?);
            }
            self.run(0..position, first, recipe)?;
        }
        Ok(())
    }

    fn start(&self, samples: &Dataset, number: usize) -> Result<Sample> {
        let inputs = samples.load(number)?.inputs;
        let float = stages::start(self.model.function.arguments(), &inputs);
        Ok(Sample {
            quantized: self.follows_quantized.then(|| float.clone()),
            float,
            trips: HashMap::new(),
            row_mask: self.padding.map(|padding| padding.row_mask(&inputs)),
        })
    }

    /// Takes the samples from number `first` on through the operations at `positions`.
    fn run(&mut self, positions: Range<usize>, first: usize, recipe: &Recipe) -> Result<()> {
        if positions.is_empty() || first == self.len() {
            return Ok(());
        }
        let is_inside = |value: &Value| self.liveness.owner(*value).is_some_and(|owner| positions.contains(&owner));
        let observed: Vec<_> = self.nested.keys().copied().filter(is_inside).collect();
        let segment = self.liveness.segment(positions)?;

        let (stage, trip_bytes) = (segment.clone().plan(&self.model.rest, &observed)?, self.trip_bytes);
        each_sample(&mut self.samples[first..], |number, sample| {
            if observed.is_empty() {
                return stage.advance(&mut sample.float);
            }
            stage.advance_observed(&mut sample.float, &mut |value, tensor| {
                sample.trips.entry(value).or_default().add(tensor, 1 + number, trip_bytes);
            })
        })?;
        drop(stage);

        if self.follows_quantized {
            let stage = self.quantized(segment, recipe)?.plan(&self.model.rest, &[])?;
            each_sample(&mut self.samples[first..], |_, sample| {
                sample.quantized.as_mut().map_or(Ok(()), |state| stage.advance(state))
            })?;
        }
        Ok(())
    }

    fn quantized(&self, mut segment: Segment, recipe: &Recipe) -> Result<Segment> {
        let results = segment.function.operations().into_iter().filter_map(|op| op.results.first());
        let units: Vec<_> = results.filter_map(|result| self.units.get(result).copied()).collect();
        rewrite::apply(&mut segment.function, units, recipe, Marker::Casts(CastDialect::default()))?;
        Ok(segment)
    }

    /// Inside a loop or a branch, only the float network is followed.
    pub fn inputs(&self, value: Value) -> Result<Inputs> {
        if self.nested.contains_key(&value) {
            let trips = self.samples.iter().filter_map(|sample| sample.trips.get(&value));
            let float = trips.flat_map(|trips| &trips.kept).map(|(_, tensor)| tensor.clone()).collect();
            return Ok(Inputs { float, ..Inputs::default() });
        }
        let float = self.samples.iter().map(|sample| read(&sample.float, value)).collect::<Result<_>>()?;
        let quantized = self.samples.iter().map(|sample| Some(read(sample.quantized.as_ref()?, value)));
        let quantized = quantized.collect::<Option<Result<_>>>().transpose()?;
        Ok(Inputs { float, quantized, is_without_padding: false })
    }

    /// For each tensor of [`Self::inputs`], the rows that count, if the model discards some.
    pub fn row_masks(&self, value: Value) -> Option<Vec<&RowMask>> {
        if self.nested.contains_key(&value) {
            return None;
        }
        self.samples.iter().map(|sample| sample.row_mask.as_ref()).collect()
    }

    /// Two values as a quantized unit meets them: in the same samples, and on the same trips.
    pub fn pairs(&self, values: [Value; 2]) -> Result<[Vec<Tensor>; 2]> {
        let Some(leading) = values.into_iter().find(|value| self.nested.contains_key(value)) else {
            return Ok([self.inputs(values[0])?.fed().to_vec(), self.inputs(values[1])?.fed().to_vec()]);
        };
        let mut pairs = [Vec::new(), Vec::new()];
        for sample in &self.samples {
            for &(trip, _) in sample.trips.get(&leading).iter().flat_map(|trips| &trips.kept) {
                let on_trip = |value: Value| match sample.trips.get(&value) {
                    Some(trips) => trips.kept.iter().find(|(own, _)| *own == trip).map(|(_, tensor)| tensor.clone()),
                    None => read(&sample.float, value).ok(),
                };
                if let [Some(left), Some(right)] = values.map(on_trip) {
                    pairs[0].push(left);
                    pairs[1].push(right);
                }
            }
        }
        Ok(pairs)
    }
}

fn read(state: &State, value: Value) -> Result<Tensor> {
    Ok(stages::read(state, &[value])?.remove(0).widened())
}

/// The error is that of the first sample that fails, whichever thread meets it.
fn each_sample(samples: &mut [Sample], work: impl Fn(usize, &mut Sample) -> Result<()> + Sync) -> Result<()> {
    let outcomes: Vec<_> = samples.par_iter_mut().enumerate().map(|(number, sample)| work(number, sample)).collect();
    outcomes.into_iter().collect()
}
