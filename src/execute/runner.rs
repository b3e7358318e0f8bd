//! Takes many runs through a program together, one stage at a time.
//!
//! The inputs of all calls are known ahead, so all decode steps pass one layer before any enters the next:
//! a layer's cache is handed along and dropped, and one matrix product serves every step.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;

use super::device::Accelerator;
use super::machines::Machines;
use super::products;
use super::program::{Compiled, Program, StageId};
use super::run_state::RunState;
use super::spill::Spill;
use crate::data::Run;
use crate::error::Result;
use crate::ir::{Function, Tensor, Value};
use crate::limits::check_cancelled;

/// Sees what happens in one run.
pub trait Watcher: Send {
    /// If not, the elements of an observed value may come in any order, which saves a copy.
    const NEEDS_ORDER: bool = true;

    /// One of the values that the program was made to observe, each time that it is computed.
    fn observe(&mut self, _value: Value, _tensor: &Tensor) {}

    /// Result `position` of call `call`. The results come in no fixed order.
    fn result(&mut self, _call: usize, _position: usize, _tensor: &Tensor) {}

    /// About how much it will hold once its run has ended.
    fn expected_bytes(&self) -> usize {
        0
    }

    /// The tensors that it holds, which the runner may move to files.
    fn held(&mut self) -> Vec<&mut Tensor> {
        Vec::new()
    }
}

/// Changes the function of a stage before it is compiled.
pub type Edit<'a> = dyn Fn(Function) -> Result<Function> + 'a;

pub struct Runner<'a, W> {
    program: &'a Program,
    runs: Vec<RunState<W>>,
    /// By entry point, how many stages its calls are to pass for now.
    targets: Vec<usize>,
    /// The stages that some calls have passed and others have not.
    compiled: BTreeMap<StageId, Compiled>,
    spill: Spill,
    accelerator: Option<Arc<Accelerator>>,
}

impl<'a, W: Watcher> Runner<'a, W> {
    pub fn new<'r>(program: &'a Program, runs: impl IntoIterator<Item = (&'r Run, W)>) -> Self {
        let targets = vec![0; program.entries.len()];
        let (spill, accelerator) = (Spill::new(), Machines::current().accelerator);
        let mut runner = Self { program, runs: Vec::new(), targets, compiled: BTreeMap::new(), spill, accelerator };
        runner.add(runs);
        runner
    }

    /// These catch up with the others on the next advance.
    pub fn add<'r>(&mut self, runs: impl IntoIterator<Item = (&'r Run, W)>) {
        for (run, watcher) in runs {
            let device = self.accelerator.as_ref().map_or(0, |accelerator| accelerator.next_device());
            self.runs.push(RunState::new(self.program, run, device, watcher));
        }
        self.spill.share_among(self.runs.len());
    }

    pub fn watchers(&self) -> impl Iterator<Item = &W> {
        self.runs.iter().map(|run| &run.watcher)
    }

    pub fn watchers_mut(&mut self) -> impl Iterator<Item = &mut W> {
        self.runs.iter_mut().map(|run| &mut run.watcher)
    }

    /// The elements that the runs hold for their later stages, in the values that are not observed.
    pub fn unobserved_elements(&self) -> usize {
        self.runs.iter().map(|run| run.elements(|value| !self.program.observers.contains_key(&value))).sum()
    }

    /// Runs every call to its end, and tells `passed` of each depth.
    pub fn finish(mut self, passed: &dyn Fn()) -> Result<Vec<W>> {
        self.advance_to_heads(passed)?;
        self.finish_first(self.runs.len())
    }

    /// The same, but for the stages that give large results.
    pub(super) fn advance_to_heads(&mut self, passed: &dyn Fn()) -> Result<()> {
        for depth in 1..=self.program.depth() {
            let entries = self.program.first_depths.iter().zip(&self.program.heads);
            self.targets = entries.map(|(&first, &head)| depth.saturating_sub(first).min(head)).collect();
            self.advance(None)?;
            passed();
        }
        Ok(())
    }

    /// Ends the first `count` runs, while the others wait.
    pub(super) fn finish_first(&mut self, count: usize) -> Result<Vec<W>> {
        for run in &mut self.runs[..count] {
            run.aim_at(self.program, &vec![usize::MAX; self.targets.len()]);
        }
        // Their results are about to be used.
        self.spill.share_among(1);
        self.advance(None)?;
        Ok(self.runs.drain(..count).map(|run| run.watcher).collect())
    }

    /// Runs each call until it has shown those of the observed `values` that lie in its entry point.
    pub fn advance_to(&mut self, values: &[Value], edit: Option<&Edit>) -> Result<()> {
        for id in values.iter().filter_map(|value| self.program.observers.get(value)) {
            let stages = id.depth - self.program.first_depths[id.entry] + 1;
            self.targets[id.entry] = self.targets[id.entry].max(stages);
        }
        self.advance(edit)
    }

    /// Whether a call has gone further than it was asked to, because the next one needed its state. Only the entry points
    /// in which the observed `values` lie count.
    pub fn has_run_ahead(&self, values: impl Iterator<Item = Value>) -> bool {
        let mut is_ahead = Vec::new();
        for (entry, &target) in self.targets.iter().enumerate() {
            is_ahead.push(self.runs.iter().flat_map(|run| run.stages_passed(entry)).any(|passed| passed > target));
        }
        let mut stages = values.filter_map(|value| self.program.observers.get(&value));
        is_ahead.contains(&true) && stages.any(|id| is_ahead[id.entry])
    }

    fn advance(&mut self, edit: Option<&Edit>) -> Result<()> {
        let program = self.program;
        for run in &mut self.runs {
            run.aim_at(program, &self.targets);
        }
        while let Some(id) = self.runs.iter().filter_map(|run| run.next_stage(program)).min() {
            check_cancelled()?;
            let compiled = match self.compiled.remove(&id) {
                Some(compiled) => compiled,
                None => program.compile(id, edit)?,
            };
            self.run_stage(id, &compiled)?;
            let is_ahead_of = |passed: usize| program.id(id.entry, passed) <= id;
            if self.runs.iter().any(|run| run.stages_passed(id.entry).any(is_ahead_of)) {
                self.compiled.insert(id, compiled);
            }
        }
        Ok(())
    }

    fn run_stage(&mut self, id: StageId, compiled: &Compiled) -> Result<()> {
        let (program, spill, executable) = (self.program, &self.spill, &*compiled.executable);
        if compiled.is_stacked {
            return products::run_stacked(program, id, executable, &mut self.runs, spill);
        }
        let device_share = self.accelerator.as_ref().map(|devices| devices.activation_bytes() / self.runs.len());
        let run_one = |run: &mut RunState<W>| {
            run.run_stage(program, id, executable)?;
            if let Some(share) = device_share {
                run.fit_device(share)?;
            }
            spill.fit(run);
            Ok(())
        };
        // The error is that of the first run that fails, whichever thread meets it.
        let outcomes: Vec<_> = self.runs.par_iter_mut().map(run_one).collect();
        outcomes.into_iter().collect()
    }
}
