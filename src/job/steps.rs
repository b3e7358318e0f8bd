//! Runs a model with carried state over the steps of each sample.

use std::collections::BTreeMap;

use super::context::Context;
use super::entry_samples::EntryLoader;
use super::samples::LabelSource;
use crate::data::{Purpose, Run};
use crate::error::{Result, bail};
use crate::execute::{Pass, Program, Watcher};
use crate::ir::{Module, Tensor};
use crate::options::Samples;

/// The results of the entry point that a run ends in.
struct LastEntry {
    /// By call; `None` for one of another entry point. A state is kept only from the last call.
    is_kept: Vec<Option<Vec<bool>>>,
    /// By position, then by call.
    results: BTreeMap<usize, BTreeMap<usize, Tensor>>,
}

impl Watcher for LastEntry {
    fn result(&mut self, call: usize, position: usize, tensor: &Tensor) {
        if self.is_kept[call].as_ref().is_some_and(|is_kept| is_kept[position]) {
            self.results.entry(position).or_default().insert(call, tensor.clone());
        }
    }
}

/// For each sample, the results with the steps as a new first axis, and the state as the last step leaves it.
pub(super) fn run_steps(module: Module, steps: &Samples, context: &mut Context) -> Result<Vec<Vec<Tensor>>> {
    let (options, progress, messages) = (context.options, context.progress, &mut context.messages);
    let model = options.model.model(module, messages)?;
    let loader = EntryLoader::new(&model, false, options)?;
    let samples = loader.load(std::slice::from_ref(steps), LabelSource::None, Purpose::Evaluation, messages)?;

    let program = Program::new(&model, &samples, &[])?;
    let entry = samples.load_run(0)?.calls.last().map_or(0, |call| call.entry);
    let slots = &program.wiring.ports[entry].results;
    let watch = |run: &Run| {
        let kept_in = |call: usize| slots.iter().map(|slot| slot.is_none() || call + 1 == run.calls.len()).collect();
        let is_kept = (0..run.calls.len()).map(|call| (run.calls[call].entry == entry).then(|| kept_in(call)));
        LastEntry { is_kept: is_kept.collect(), results: BTreeMap::new() }
    };
    let mut all = Vec::new();
    let stack_steps = |LastEntry { results, .. }| {
        let mut stacked = Vec::new();
        for (position, steps) in results {
            let mut steps: Vec<_> = steps.into_values().collect();
            if steps.iter().any(|step| step.shape() != steps[0].shape()) {
                bail!("out{position} has different shapes in different steps, so it cannot be stacked");
            }
            stacked.push(if slots[position].is_some() { steps.remove(0) } else { Tensor::stacked(&steps) });
        }
        all.push(stacked);
        Ok(())
    };
    Pass { name: "Running", programs: &[&program], samples: &samples, progress }.watch(watch, stack_steps)?;
    Ok(all)
}
