//! Runs samples through the model and gathers statistics that merge exactly, in any order.

mod channels;
mod exact_sum;
mod file;
mod fingerprint;
mod first_probes;
mod histogram;
mod instrumented;
mod observer;
mod probes;
mod rooms;
mod shards;
mod summary;

pub use channels::{ByChannel, Channels, as_matrix, normalized, typical};
pub use rooms::Needs;
use std::collections::{BTreeMap, HashSet};

pub use fingerprint::{Fingerprint, fingerprint};
pub use instrumented::instrument;
pub use probes::{Probe, Probes};
pub use shards::{Shard, Shards};
pub use summary::Summary;

use crate::data::{ColumnNames, Dataset};
use crate::engine::{self, Plan};
use crate::error::{Error, Result, error};
use crate::execute::runner::{self, Program, Watcher};
use crate::ir::Value;
use crate::model::Model;
use crate::model::inputs_of;
use crate::progress::Progress;
use observer::Observer;

/// What was measured on one model, by the names of [`Probes`].
#[derive(Clone, Debug, PartialEq)]
pub struct Statistics {
    pub fingerprint: Fingerprint,
    pub samples: u64,
    pub tensors: BTreeMap<String, Summary>,
    pub shards: Shards,
    /// The columns that fed the model, if the samples were tables with a header.
    pub column_order: Option<ColumnNames>,
}

impl Statistics {
    pub fn new(fingerprint: Fingerprint, samples: usize, tensors: BTreeMap<String, Summary>) -> Self {
        Self { fingerprint, samples: samples as u64, tensors, shards: Shards::default(), column_order: None }
    }

    pub fn of_another_model() -> Error {
        error!("these statistics were measured on another model").help("run `quantize calibrate` on this one")
    }

    pub fn merge(&mut self, other: &Self) -> Result<()> {
        if !self.fingerprint.matches(other.fingerprint) {
            return Err(error!("these statistics were measured on another model than the first file's")
                .help("merge only files that come from one model file"));
        }
        if let (Some(first), Some(later)) = (&self.column_order, &other.column_order)
            && is_permutation(&first.concat(), &later.concat())
        {
            return Err(error!(
                "these statistics come from tables whose columns are in another order than the first file's"
            )
            .help("give all tables one order, or name the columns with --input, and calibrate again"));
        }
        self.column_order = self.column_order.take().or_else(|| other.column_order.clone());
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

/// Whether these are the same names in another order.
fn is_permutation(first: &[String], second: &[String]) -> bool {
    first != second && HashSet::<&String>::from_iter(first) == HashSet::from_iter(second)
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

/// Measures those of `probes` that lie in the entry points which `samples` reach.
pub fn collect(
    model: &Model,
    probes: &[&Probe],
    samples: &Dataset,
    progress: &dyn Progress,
) -> Result<BTreeMap<String, Summary>> {
    let part = model.part(samples.entries());
    let mut reached: HashSet<_> = part.function.arguments().iter().collect();
    for op in part.function.operations() {
        reached.extend(op.results.iter().chain(op.blocks().flat_map(|block| &block.arguments)));
    }
    let probes: Vec<_> = probes.iter().copied().filter(|probe| reached.contains(&probe.value)).collect();
    let (observer, values) = (Observer::new(&probes), probes.iter().map(|probe| probe.value).collect::<Vec<_>>());
    if Program::is_needed(model, samples) {
        observe_runs(&Program::new(model, samples, &values)?, &observer, samples, progress)?;
    } else {
        observe_calls(&part, &values, &observer, samples, progress)?;
    }
    Ok(observer.finish())
}

/// Nothing after the last of `values` is computed.
fn observe_calls(
    model: &Model,
    values: &[Value],
    observer: &Observer,
    samples: &Dataset,
    progress: &dyn Progress,
) -> Result<()> {
    let plan = Plan::new(&model.rest, &model.function.without_results(), values)?;
    let measure = |number: usize| {
        let (sample, mut own) = (samples.load(number)?, observer.start_sample());
        plan.run_observed_unordered(&sample.inputs, &mut |value, tensor| own.observe(value, tensor))
            .map_err(|error| error.note(format!("while running sample {}", sample.name)))?;
        own.finish(&sample, || inputs_of(&model.function))
    };
    progress.begin("Calibrating", samples.len());
    engine::map_samples(samples.len(), measure, |_, ()| {
        progress.advance();
        Ok(())
    })
}

fn observe_runs(program: &Program, observer: &Observer, samples: &Dataset, progress: &dyn Progress) -> Result<()> {
    for batch in runner::batches(program, samples, |_| 0, "Calibrating", progress)? {
        for (number, own) in batch.run(program, |_| observer.start_sample(), progress)?.into_iter().enumerate() {
            own.finish(&batch.samples.load(number)?, Vec::new)?;
        }
    }
    Ok(())
}
