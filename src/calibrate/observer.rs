//! Gathers the statistics of some values from all threads.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::summary::Extremes;
use super::{Probe, Summary};
use crate::data::{Run, Sample};
use crate::error::{Result, error};
use crate::execute::Watcher;
use crate::ir::{Tensor, Value};
use crate::model::Input;

pub struct Observer<'a> {
    probes: &'a [&'a Probe],
    positions: HashMap<Value, usize>,
    summaries: Vec<Mutex<Summary>>,
}

/// What one sample has shown so far.
pub struct SampleObserver<'a> {
    observer: &'a Observer<'a>,
    seen: Vec<Extremes>,
    first_nan: Option<usize>,
}

impl<'a> Observer<'a> {
    pub fn new(probes: &'a [&'a Probe]) -> Self {
        let positions = probes.iter().map(|probe| probe.value).zip(0..).collect();
        Self { probes, positions, summaries: probes.iter().map(|_| Mutex::default()).collect() }
    }

    pub fn start_sample(&self) -> SampleObserver<'_> {
        SampleObserver { observer: self, seen: vec![Extremes::EMPTY; self.probes.len()], first_nan: None }
    }

    fn summary(&self, position: usize) -> MutexGuard<'_, Summary> {
        self.summaries[position].lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn finish(self) -> BTreeMap<String, Summary> {
        let summaries =
            self.summaries.into_iter().map(|summary| summary.into_inner().unwrap_or_else(PoisonError::into_inner));
        self.probes.iter().map(|probe| probe.name.clone()).zip(summaries).collect()
    }
}

impl Watcher for SampleObserver<'_> {
    const NEEDS_ORDER: bool = false;

    fn observe(&mut self, value: Value, tensor: &Tensor) {
        let (position, data) = (self.observer.positions[&value], tensor.to_f32());
        let Some(extremes) = Extremes::of(&data, self.observer.probes[position].floor) else {
            self.first_nan.get_or_insert(position);
            return;
        };
        self.observer.summary(position).count(&data, extremes);
        self.seen[position] = self.seen[position].union(extremes);
    }
}

impl SampleObserver<'_> {
    /// `inputs` names the tensors of `run`, for an error.
    pub fn finish(self, run: &Run, inputs: impl FnOnce() -> Vec<Input>) -> Result<()> {
        if let Some(position) = self.first_nan {
            let tensors = run.calls.iter().flat_map(|call| call.inputs.clone()).collect();
            let sample = Sample { name: run.name.clone(), inputs: tensors };
            let error = error!("a NaN reaches {}", self.observer.probes[position].describe()).in_file(&sample.name);
            return Err(error.note(sample.cause_of_nan(&inputs())).help("remove or repair this sample"));
        }
        for (position, extremes) in self.seen.into_iter().enumerate() {
            self.observer.summary(position).finish_sample(extremes);
        }
        Ok(())
    }
}
