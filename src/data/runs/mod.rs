//! Samples that are runs of calls: a prefill and the decode steps after it, or the steps of a stream.

mod driver;
mod packed;
mod roles;
mod steps;
mod text;
mod windows;

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

pub use packed::PackedSamples;
pub use steps::open_steps;
pub use text::{Purpose, TokenBudget, open_text};

use super::labels::Labels;
use super::readers::{Reader, Source};
use super::{Dataset, Sample, SampleKind};
use crate::error::Result;
use crate::ir::{Function, Tensor};
use crate::model::state::{self, Wiring};
use crate::model::{Input, inputs_of};

pub struct Run {
    pub name: String,
    pub calls: Vec<Call>,
}

impl Run {
    pub fn calls_entry(&self, entry: usize) -> bool {
        self.calls.iter().any(|call| call.entry == entry)
    }
}

pub struct Call {
    pub entry: usize,
    /// The arguments that are no state.
    pub inputs: Vec<Tensor>,
    /// It gets a state of zeros, as the first call does.
    pub starts_afresh: bool,
    pub labels: CallLabels,
}

pub enum CallLabels {
    None,
    /// For each row of the batch, the token that follows each token of the call. It is negative at a document's end.
    NextTokens(Vec<Vec<i64>>),
    /// Those of a sample of the entry point's own set.
    Of(Dataset, usize),
}

/// What all runs of a set have in common.
#[derive(Clone)]
pub struct Calling {
    pub wiring: Wiring,
    /// The entry points that the runs call, in order.
    pub entries: Vec<usize>,
    /// The rows of a batch.
    pub batch: usize,
    pub has_labels: bool,
    /// For text, which may not need the state: runs that do go through it, and short ones at its last positions.
    pub state_runs: Vec<Dataset>,
}

type MakeRun = dyn Fn(usize) -> Result<Run> + Send + Sync;

pub struct Runs {
    pub calling: Calling,
    kind: SampleKind,
    count: usize,
    make: Box<MakeRun>,
}

impl Reader for Runs {
    fn kind(&self) -> SampleKind {
        self.kind
    }

    /// The inputs of all calls, which tell one run from another but fit no function.
    fn read(&self, items: Range<usize>) -> Result<Sample> {
        let Run { name, calls } = (self.make)(items.start)?;
        Ok(Sample { name, inputs: calls.into_iter().flat_map(|call| call.inputs).collect() })
    }

    fn labels(&self, _: Option<&str>) -> Result<Option<Labels>> {
        Ok(None)
    }
}

impl Dataset {
    fn of_runs(runs: Runs) -> Self {
        let (count, runs) = (runs.count, Arc::new(runs));
        let source = Source {
            reader: runs.clone(),
            samples: (0..count).map(|number| number..number + 1).collect(),
            files: vec![(Default::default(), count)],
            has_free_batches: false,
        };
        Self { runs: Some(runs), ..Self::whole(source) }
    }

    /// Of `count` runs, which `make` gives by their numbers.
    pub(super) fn of_made_runs(
        calling: Calling,
        kind: SampleKind,
        count: usize,
        make: impl Fn(usize) -> Result<Run> + Send + Sync + 'static,
    ) -> Self {
        Self::of_runs(Runs { calling, kind, count, make: Box::new(make) })
    }

    /// Entry points that share no state, each with its own samples. The labels are the first one's.
    pub fn side_by_side(entries: &[Function], sets: Vec<(usize, Dataset)>) -> Self {
        let count = sets.iter().map(|(_, set)| set.len()).max().unwrap_or(0);
        let (first, called) = (&sets[0].1, sets.iter().map(|(entry, _)| *entry).collect());
        let calling = Calling {
            wiring: Wiring::none(entries),
            entries: called,
            batch: 1,
            has_labels: first.has_labels(),
            state_runs: Vec::new(),
        };
        let kind = first.kind();
        let make = move |number: usize| {
            let mut run = Run { name: String::new(), calls: Vec::new() };
            for (order, (entry, set)) in sets.iter().enumerate() {
                // A smaller set is spread over the runs, so that any part of them has its share.
                let sample_number = (number * set.len()).div_ceil(count);
                if sample_number == ((number + 1) * set.len()).div_ceil(count) {
                    continue;
                }
                let Sample { name, inputs } = set.load(sample_number)?;
                let labels = if order == 0 { CallLabels::Of(set.clone(), sample_number) } else { CallLabels::None };
                run.calls.push(Call { entry: *entry, inputs, starts_afresh: true, labels });
                if run.name.is_empty() {
                    run.name = name;
                }
            }
            Ok(run)
        };
        Self::of_made_runs(calling, kind, count, make)
    }

    /// `None` if each sample is one call of the first entry point.
    pub fn calling(&self) -> Option<&Calling> {
        self.runs.as_ref().map(|runs| &runs.calling)
    }

    /// The entry points that the samples reach.
    pub fn entries(&self) -> &[usize] {
        self.calling().map_or(&[0], |calling| &calling.entries)
    }

    /// `None` unless the calls hand some state on.
    pub fn wiring(&self) -> Option<&Wiring> {
        self.calling().map(|calling| &calling.wiring).filter(|wiring| !wiring.is_empty())
    }

    /// The same windows of text with no call but that of the scorer, if they have one.
    pub fn scored_whole(&self) -> Option<Self> {
        let (calling, all) = (self.calling()?, self.clone());
        let scorer = calling.wiring.scorer.filter(|scorer| calling.entries.contains(scorer))?;
        let make = move |number: usize| {
            let mut run = all.load_run(number)?;
            run.calls.retain(|call| call.entry == scorer);
            Ok(run)
        };
        Some(Self::of_made_runs(Calling { entries: vec![scorer], ..calling.clone() }, self.kind(), self.len(), make))
    }

    /// From the whole set that this may be a part of.
    pub fn any_run_calling(&self, entry: usize) -> Result<Option<Run>> {
        let Some(runs) = &self.runs else { return Ok(None) };
        for number in 0..runs.count {
            let run = (runs.make)(number)?;
            if run.calls_entry(entry) {
                return Ok(Some(run));
            }
        }
        Ok(None)
    }

    /// The error is that of the first run that cannot be read.
    pub fn load_runs(&self, indices: Range<usize>) -> Result<Vec<Run>> {
        let runs: Vec<_> = indices.into_par_iter().map(|index| self.load_run(index)).collect();
        runs.into_iter().collect()
    }

    pub fn load_run(&self, index: usize) -> Result<Run> {
        if let Some(runs) = &self.runs {
            return (runs.make)(self.chosen[index]);
        }
        let Sample { name, inputs } = self.load(index)?;
        let labels = CallLabels::Of(self.subset([index]), 0);
        Ok(Run { name, calls: vec![Call { entry: 0, inputs, starts_afresh: true, labels }] })
    }
}

/// The arguments of entry point `number` that are no state.
fn free_inputs(entries: &[Function], wiring: &Wiring, number: usize) -> Vec<Input> {
    let mut inputs = inputs_of(&entries[number]);
    inputs.retain(|input| wiring.ports[number].arguments[input.position].is_none());
    inputs
}

/// How many positions the smallest cache holds; `None` if nothing limits them.
fn capacity(entries: &[Function], wiring: &Wiring) -> Option<usize> {
    let is_carried = |slot: usize| {
        wiring.ports.iter().any(|ports| ports.arguments.contains(&Some(slot)) && ports.result_for(slot).is_some())
    };
    let mut seen = Vec::new();
    let mut least: Option<usize> = None;
    for (slot, ty) in wiring.slots.iter().enumerate().filter(|(slot, _)| is_carried(*slot)) {
        if seen.contains(&ty) {
            continue;
        }
        seen.push(ty);
        let size = state::position_axis(wiring, entries, slot).and_then(|axis| ty.dims()?[axis]);
        least = least.into_iter().chain(size).min();
    }
    least
}
