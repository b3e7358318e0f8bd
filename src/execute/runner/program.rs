//! A model's entry points in stages, and how their state is wired.

use std::collections::{HashMap, HashSet};

use super::Turn;
use super::stages::{self, Stage};
use crate::budget::Budget;
use crate::data::{Dataset, Run};
use crate::engine::Plan;
use crate::error::Result;
use crate::ir::{Function, Value};
use crate::model::Model;
use crate::model::state::Wiring;

pub struct Program<'a> {
    model: &'a Model,
    pub entries: Vec<Function>,
    pub wiring: Wiring,
    /// The rows of a batch.
    pub(super) batch: usize,
    /// By entry point. One that is not called has none.
    pub(super) stages: Vec<Vec<Stage>>,
    /// The depth of each entry point's first stage. A decoder lies below its encoder.
    pub(super) first_depths: Vec<usize>,
}

impl<'a> Program<'a> {
    /// For runs like those of `samples`.
    pub fn new(model: &'a Model, samples: &Dataset, observed: &[Value]) -> Result<Self> {
        let entries = model.entry_functions();
        let wiring = samples.calling().map_or_else(|| Wiring::none(&entries), |calling| calling.wiring.clone());
        let observed: HashSet<_> = observed.iter().copied().collect();
        let mut stages = Vec::new();
        for (number, entry) in entries.iter().enumerate() {
            stages.push(if samples.entries().contains(&number) { stages::cut(entry, &observed)? } else { Vec::new() });
        }
        let is_decoder = |number: usize| wiring.ports[number].fixed_slots().next().is_some();
        let encoders = (0..entries.len()).filter(|&number| !is_decoder(number));
        let below_encoders = encoders.map(|number| stages[number].len()).max().unwrap_or(0);
        let first_depths =
            (0..entries.len()).map(|number| if is_decoder(number) { below_encoders } else { 0 }).collect();
        let batch = samples.calling().map_or(1, |calling| calling.batch);
        Ok(Self { model, entries, wiring, batch, stages, first_depths })
    }

    /// True unless `samples` are single calls, and all of the model's weights can be expanded at once.
    pub fn is_needed(model: &Model, samples: &Dataset) -> bool {
        samples.calling().is_some() || Self::is_large(model)
    }

    pub fn is_large(model: &Model) -> bool {
        let constants = model.function.operations().into_iter().filter_map(|op| op.constant());
        constants.map(|constant| constant.data().len() * size_of::<f32>()).sum::<usize>()
            > Budget::current().whole_model_bytes()
    }

    pub fn batch(&self) -> usize {
        self.batch
    }

    /// At which every call has ended.
    pub fn depth(&self) -> usize {
        self.stages.iter().zip(&self.first_depths).map(|(stages, first)| first + stages.len()).max().unwrap_or(0)
    }

    /// For each observed value, the depth at which it has been seen.
    pub fn depths_of_observed(&self) -> HashMap<Value, usize> {
        let mut depths = HashMap::new();
        for (stages, first) in self.stages.iter().zip(&self.first_depths) {
            for (number, stage) in stages.iter().enumerate() {
                depths.extend(stage.observed.iter().map(|&value| (value, first + number + 1)));
            }
        }
        depths
    }

    pub(super) fn stage(&self, (depth, entry): Turn) -> &Stage {
        &self.stages[entry][depth - self.first_depths[entry]]
    }

    pub(super) fn plan(&self, turn: Turn) -> Result<Plan> {
        let stage = self.stage(turn);
        Plan::new(&self.model.rest, &stage.function, if stage.is_stacked { &[] } else { &stage.observed })
    }

    /// About the most that `run` holds between two stages, on its way down to `depth`.
    pub fn bytes_of(&self, run: &Run, depth: usize) -> usize {
        let mut peaks = Vec::new();
        for (stages, &first) in self.stages.iter().zip(&self.first_depths) {
            let passed = stages.iter().take(depth.saturating_sub(first));
            peaks.push(passed.map(|stage| stage.live_bytes).max().unwrap_or(0));
        }
        let fixed: HashSet<_> = self.wiring.ports.iter().flat_map(|ports| ports.fixed_slots()).collect();
        let fixed_bytes = fixed.iter().map(|&slot| 4 * self.wiring.slots[slot].element_count().unwrap_or(0));
        run.calls.iter().map(|call| peaks[call.entry]).chain(fixed_bytes).sum()
    }
}
