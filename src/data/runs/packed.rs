//! Samples as plain data, for a process that cannot read their files. They lose their labels.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Call, CallLabels, Calling, Run};
use crate::data::{Dataset, Sample, SampleKind};
use crate::error::Result;
use crate::ir::Tensor;
use crate::model::state::Wiring;

#[derive(Deserialize, Serialize)]
pub struct PackedSamples {
    kind: SampleKind,
    calling: Option<PackedCalling>,
    runs: Vec<PackedRun>,
}

#[derive(Deserialize, Serialize)]
struct PackedCalling {
    wiring: Wiring,
    entries: Vec<usize>,
    batch: usize,
}

#[derive(Clone, Deserialize, Serialize)]
struct PackedRun {
    name: String,
    calls: Vec<PackedCall>,
}

#[derive(Clone, Deserialize, Serialize)]
struct PackedCall {
    entry: usize,
    inputs: Vec<Tensor>,
    starts_afresh: bool,
}

impl Dataset {
    pub fn pack(&self, indices: Range<usize>) -> Result<PackedSamples> {
        let pack_call = |Call { entry, inputs, starts_afresh, .. }| PackedCall { entry, inputs, starts_afresh };
        let pack_run = |Run { name, calls }| PackedRun { name, calls: calls.into_iter().map(pack_call).collect() };
        let calling = self.calling().cloned();
        Ok(PackedSamples {
            kind: self.kind(),
            calling: calling.map(|Calling { wiring, entries, batch, .. }| PackedCalling { wiring, entries, batch }),
            runs: self.load_runs(indices)?.into_iter().map(pack_run).collect(),
        })
    }
}

impl PackedSamples {
    pub fn unpack(self) -> Dataset {
        let Self { kind, calling, runs } = self;
        let Some(PackedCalling { wiring, entries, batch }) = calling else {
            let sample = |PackedRun { name, calls }| Sample {
                name,
                inputs: calls.into_iter().flat_map(|call| call.inputs).collect(),
            };
            return Dataset::from_samples(runs.into_iter().map(sample).collect());
        };
        let calling = Calling { wiring, entries, batch, has_labels: false, state_runs: Vec::new() };
        Dataset::of_made_runs(calling, kind, runs.len(), move |number| {
            let PackedRun { name, calls } = runs[number].clone();
            let unpack_call = |PackedCall { entry, inputs, starts_afresh }| Call {
                entry,
                inputs,
                starts_afresh,
                labels: CallLabels::None,
            };
            Ok(Run { name, calls: calls.into_iter().map(unpack_call).collect() })
        })
    }
}
