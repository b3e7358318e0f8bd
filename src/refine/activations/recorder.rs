//! What one sample has shown of the values that tasks have yet to read.

use std::collections::HashMap;

use super::stops::Stops;
use crate::execute::Watcher;
use crate::ir::{Tensor, Value};

pub struct Recorder<'a> {
    stops: &'a Stops,
    /// Of this sample, and of all.
    number: usize,
    samples: usize,
    /// The task at hand.
    task: usize,
    recordings: HashMap<Value, Recording>,
}

impl<'a> Recorder<'a> {
    pub fn new(stops: &'a Stops, number: usize, samples: usize, task: usize) -> Self {
        Self { stops, number, samples, task, recordings: HashMap::new() }
    }

    /// Forgets what only earlier tasks have read.
    pub fn move_on_to(&mut self, task: usize) {
        self.task = task;
        self.recordings.retain(|value, _| self.stops.retentions[value].last_task >= task);
    }

    pub fn get(&self, value: Value) -> Option<&Recording> {
        self.recordings.get(&value)
    }

    pub fn recordings(&self) -> impl Iterator<Item = (Value, &Recording)> {
        self.recordings.iter().map(|(&value, recording)| (value, recording))
    }
}

impl Watcher for Recorder<'_> {
    fn observe(&mut self, value: Value, tensor: &Tensor) {
        let retention = self.stops.retentions[&value];
        if retention.last_task >= self.task {
            self.recordings.entry(value).or_default().add(tensor, 1 + self.number, retention.most_bytes / self.samples);
        }
    }

    fn held(&mut self) -> Vec<&mut Tensor> {
        self.recordings.values_mut().flat_map(|recording| &mut recording.kept).map(|kept| &mut kept.tensor).collect()
    }
}

/// What a value was at evenly spaced steps: the calls of a run, or the trips of a loop.
#[derive(Default)]
pub struct Recording {
    kept: Vec<Kept>,
    steps: usize,
    /// One step in two to this power is kept.
    thinning: u32,
}

struct Kept {
    step: usize,
    tensor: Tensor,
}

impl Recording {
    /// Steps are numbered from `first`, which differs between samples so that they keep different ones.
    fn add(&mut self, tensor: &Tensor, first: usize, most_bytes: usize) {
        let is_kept = |step: usize, thinning: u32| step.trailing_zeros() >= thinning;
        let step = first + self.steps;
        self.steps += 1;
        if !is_kept(step, self.thinning) {
            return;
        }
        self.kept.push(Kept { step, tensor: tensor.clone().widened() });
        while self.kept.len() > 1 && self.kept.len() * tensor.len() * size_of::<f32>() > most_bytes {
            self.thinning += 1;
            self.kept.retain(|kept| is_kept(kept.step, self.thinning));
        }
    }

    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.kept.iter().map(|kept| &kept.tensor)
    }

    /// The tensors of both at the steps that both have kept. A value from outside a loop holds for all its trips.
    pub fn paired_with<'a>(&'a self, other: &'a Self) -> Vec<[&'a Tensor; 2]> {
        let holds_throughout = self.steps == 1 || other.steps == 1;
        let mut pairs = Vec::new();
        for left in &self.kept {
            let matches = |right: &&Kept| holds_throughout || (right.step, other.steps) == (left.step, self.steps);
            pairs.extend(other.kept.iter().filter(matches).map(|right| [&left.tensor, &right.tensor]));
        }
        pairs
    }
}
