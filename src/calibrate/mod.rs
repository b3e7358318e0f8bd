//! Runs samples through the model and gathers statistics that merge exactly, in any order.

mod exact_sum;
mod file;
mod fingerprint;
mod histogram;
mod instrumented;
mod probes;
mod summary;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};

pub use fingerprint::fingerprint;
pub use instrumented::instrument;
pub use probes::{Probe, Probes};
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
    pub fingerprint: u64,
    pub samples: u64,
    pub tensors: BTreeMap<String, Summary>,
}

impl Statistics {
    pub fn of_another_model() -> Error {
        error!("these statistics were measured on another model").help("run `quantize calibrate` on this one")
    }

    pub fn merge(&mut self, other: &Self) -> Result<()> {
        if self.fingerprint != other.fingerprint {
            return Err(error!("these statistics were measured on another model than the first file's")
                .help("merge only files that come from one model file"));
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
        plan.run_glancing(&sample.inputs, &mut |value, tensor| {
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
            let cause = match sample.input_with_nan(&dataset::inputs_of(&model.function)) {
                Some(input) => format!("its input {input} holds a NaN"),
                None => "the model computes a NaN from it".into(),
            };
            let error = error!("a NaN reaches {}", probes[position].describe()).in_file(&sample.name);
            return Err(error.note(cause).help("remove or repair this sample"));
        }
        seen.iter().enumerate().for_each(|(position, &extremes)| summary(position).finish_sample(extremes));
        Ok(())
    };
    progress.begin("Calibrating", samples.len());
    engine::map_samples(samples.len(), measure, |_, ()| {
        progress.advance();
        Ok(())
    })?;
    Ok(probes
        .iter()
        .enumerate()
        .map(|(position, probe)| (probe.name.clone(), std::mem::take(&mut *summary(position))))
        .collect())
}
