//! Runs samples through the model and gathers statistics that merge exactly, in any order.

mod channel_ranges;
mod channels;
mod exact_sum;
mod fidelity;
mod file;
mod fingerprint;
mod first_probes;
mod histogram;
mod instrumented;
mod observer;
mod on_cluster;
mod padding;
mod probes;
mod shards;
mod summary;

use std::collections::{BTreeMap, HashSet};

pub use channel_ranges::ChannelRanges;
pub use channels::{ByChannel, ChannelObserver, Channels, as_matrix, normalized, typical};
pub use fidelity::{Fidelity, sqnr_of};
pub use fingerprint::{Fingerprint, fingerprint};
pub use instrumented::instrument;
pub use on_cluster::answer;
pub use padding::{DiscardedRows, Padding, Positions, kept_positions};
pub use probes::{Probe, Probes};
pub use shards::Shards;
pub use summary::Summary;

use crate::data::{ColumnNames, Dataset, Run};
use crate::error::{Error, Result, error};
use crate::execute::{Machines, Pass, Program};
use crate::flag::INPUT;
use crate::ir::Value;
use crate::model::{Model, inputs_of};
use crate::progress::Progress;
use observer::{Observer, SampleObserver};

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
            .help(format!("give all tables one order, or name the columns with {INPUT}, and calibrate again")));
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
    if let Some(workers) = Machines::current().workers.filter(|_| samples.len() > 0) {
        return on_cluster::collect(&workers, model, probes, samples, progress);
    }
    let part = model.part(samples.entries());
    let mut reached: HashSet<_> = part.function.arguments().iter().collect();
    for op in part.function.operations() {
        reached.extend(op.results.iter().chain(op.blocks().flat_map(|block| &block.arguments)));
    }
    let probes: Vec<_> = probes.iter().copied().filter(|probe| reached.contains(&probe.value)).collect();
    let (observer, values) = (Observer::new(&probes), probes.iter().map(|probe| probe.value).collect::<Vec<_>>());
    let program = Program::observing(model, samples, &values)?;
    // The tensors of a run of several calls fit no one function.
    let inputs = || if samples.calling().is_some() { Vec::new() } else { inputs_of(&part.function) };
    let finish = |run: &Run, mut observers: Vec<SampleObserver>| observers.remove(0).finish(run, inputs);
    Pass { name: "Calibrating", programs: &[&program], samples, progress }.run(
        |_| observer.start_sample(),
        finish,
        Ok,
    )?;
    Ok(observer.finish())
}
