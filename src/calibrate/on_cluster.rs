//! Calibration by the workers of a cluster. Each task is a shard of the samples, and their statistics merge exactly.

use std::collections::{BTreeMap, VecDeque};
use std::io::Read;

use super::{Probe, Summary};
use crate::budget::Budget;
use crate::data::{Dataset, PackedSamples};
use crate::error::Result;
use crate::execute::workers::{self, TaskKind, Ticket, Workers};
use crate::ir::{self, Tensor};
use crate::model::Model;
use crate::progress::{Progress, Silent};

type Summaries = BTreeMap<String, Summary>;

/// As [`super::collect`].
pub(super) fn collect(
    workers: &Workers,
    model: &Model,
    probes: &[&Probe],
    samples: &Dataset,
    progress: &dyn Progress,
) -> Result<Summaries> {
    let (count, window) = (samples.len(), workers.window()?);
    let sample_bytes: usize = samples.load(0)?.inputs.iter().map(Tensor::bytes).sum();
    // Each task reads the whole model, so there are as few as keep the workers busy and fit in the budget.
    let budget = Budget::current();
    let shard_bytes = budget.batch_bytes().min(budget.task_bytes() / window);
    let size = count.div_ceil(window).min(shard_bytes / sample_bytes.max(1)).max(1);
    progress.begin("Calibrating", count.div_ceil(size));

    let (subject, mut total) = (workers.store(&(model, probes))?, Summaries::new());
    let mut merge = |ticket: Ticket| -> Result<()> {
        for (name, summary) in workers.wait::<Summaries>(ticket)? {
            total.entry(name).or_default().merge(&summary);
        }
        progress.advance();
        Ok(())
    };
    let mut tickets = VecDeque::new();
    for first in (0..count).step_by(size) {
        if tickets.len() >= window {
            tickets.pop_front().map(&mut merge).transpose()?;
        }
        let shard = workers.store(&samples.pack(first..count.min(first + size))?)?;
        tickets.push_back(workers.submit(TaskKind::Calibrate, &[&subject, &shard])?);
    }
    tickets.into_iter().try_for_each(merge)?;
    Ok(total)
}

/// A worker's side of it.
pub fn answer(task: &mut dyn Read) -> Result<Vec<u8>> {
    let (model, probes): (Model, Vec<Probe>) = ir::within_budget(|| workers::deserialize(task))?;
    let samples = workers::deserialize::<PackedSamples>(task)?.unpack();
    workers::to_bytes(&super::collect(&model, &probes.iter().collect::<Vec<_>>(), &samples, &Silent)?)
}
