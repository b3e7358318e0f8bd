//! Runs samples through the model and gathers statistics that merge exactly, in any order.

mod exact_sum;
mod file;
mod fingerprint;
mod histogram;
mod instrumented;
mod probes;
mod shards;
mod summary;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};

pub use fingerprint::{Fingerprint, fingerprint};
pub use instrumented::instrument;
pub use probes::{Probe, Probes};
pub use shards::{Shard, Shards};
pub use summary::{CEILING, Summary};

use crate::dataset::{self, Dataset};
use crate::engine::{self, Plan};
use crate::error::{Error, Result, error};
use crate::import::Model;
use crate::ir::Value;
use crate::progress::Progress;
use summary::Extremes;

/// What was measured on one model, by the names of [`Probes`].
#[derive(Clone, Debug, PartialEq)]
pub struct Statistics {
    pub fingerprint: Fingerprint,
    pub samples: u64,
    pub tensors: BTreeMap<String, Summary>,
    pub shards: Shards,
}

impl Statistics {
    pub fn new(fingerprint: Fingerprint, samples: usize, tensors: BTreeMap<String, Summary>) -> Self {
        Self { fingerprint, samples: samples as u64, tensors, shards: Shards::default() }
    }

    pub fn of_another_model() -> Error {
        error!("these statistics were measured on another model").help("run `quantize calibrate` on this one")
    }

    pub fn merge(&mut self, other: &Self) -> Result<()> {
        if !self.fingerprint.matches(other.fingerprint) {
            return Err(error!("these statistics were measured on another model than the first file's")
                .help("merge only files that come from one model file"));
        }
        self.fingerprint.details = self.fingerprint.details.or(other.fingerprint.details);
        for shard in other.shards.iter() {
            self.shards.add(shard);
        }
        self.samples = self.samples.saturating_add(other.samples);
        for (name, summary) in &other.tensors {
            self.tensors.entry(name.clone()).or_default().merge(summary);
        }
        Ok(())
    }
}

/// Statistics, by the values of the function that they were gathered for.
#[derive(Default)]
pub struct Measurements {
    pub probes: Probes,
    pub tensors: BTreeMap<String, Summary>,
}

impl Measurements {
    /// `None` if the value was not measured.
    pub fn of(&self, value: Value) -> Option<&Summary> {
        self.tensors.get(&self.probes.for_value(value)?.name)
    }
}

/// Measures `probes` on every sample. Nothing after the last of them is computed.
pub fn collect(
    model: &Model,
    probes: &[&Probe],
    samples: &Dataset,
    progress: &dyn Progress,
) -> Result<BTreeMap<String, Summary>> {
    let values: Vec<_> = probes.iter().map(|probe| probe.value).collect();
    let positions: HashMap<Value, usize> = values.iter().copied().zip(0..).collect();
    let plan = Plan::new(&model.rest, &model.function.without_results(), &values)?;
    let summaries: Vec<_> = probes.iter().map(|_| Mutex::new(Summary::default())).collect();
    let summary = |position: usize| summaries[position].lock().unwrap_or_else(PoisonError::into_inner);

    let measure = |number: usize| {
        let sample = samples.load(number)?;
        let mut seen = vec![Extremes::EMPTY; probes.len()];
        let mut first_nan = None;
        plan.run_observed_unordered(&sample.inputs, &mut |value, tensor| {
            let (position, data) = (positions[&value], tensor.to_f32());
            match Extremes::of(&data, probes[position].floor) {
                Some(extremes) => {
                    summary(position).count(&data, extremes);
                    seen[position] = seen[position].union(extremes);
                }
                None => _ = first_nan.get_or_insert(position),
            }
        })
        .map_err(|error| error.note(format!("while running sample {}", sample.name)))?;
        if let Some(position) = first_nan {
            let cause = sample.cause_of_nan(&dataset::inputs_of(&model.function));
            let error = error!("a NaN reaches {}", probes[position].describe()).in_file(&sample.name);
            return Err(error.note(cause).help("remove or repair this sample"));
        }
        for (position, extremes) in seen.into_iter().enumerate() {
            summary(position).finish_sample(extremes);
        }
        Ok(())
    };
    progress.begin("Calibrating", samples.len());
    engine::map_samples(samples.len(), measure, |_, ()| {
        progress.advance();
        Ok(())
    })?;
    let names = probes.iter().map(|probe| probe.name.clone());
    Ok(names
        .zip(summaries.into_iter().map(|summary| summary.into_inner().unwrap_or_else(PoisonError::into_inner)))
        .collect())
}
