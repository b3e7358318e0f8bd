//! Single calls out of runs, for the stages that try one unit at a time in the float model.

use super::run_state::{Argument, ResultId, arguments_of};
use super::{Program, Runner, Watcher};
use crate::data::{Dataset, Run, Sample};
use crate::error::{Result, error};
use crate::ir::Tensor;
use crate::model::{Model, state};

/// Each holds a whole state.
const MOST_SNAPSHOTS: usize = 8;

/// The entry points that `samples` reach as one function, which leaves out the state of those that have
/// other results, and samples that fit it. Each holds one call of each entry point, on the float model's state.
pub fn single_calls(float: &Model, samples: &Dataset) -> Result<(impl Fn(&Model) -> Model + use<>, Dataset)> {
    let (entries, wiring) = (samples.entries().to_vec(), samples.wiring().cloned());
    let part_of = move |model: &Model| {
        let mut part = model.part(&entries);
        let Some(wiring) = &wiring else { return part };
        let mut is_kept = Vec::new();
        for &entry in &entries {
            // An encoder has nothing else to show for its units.
            let results = &wiring.ports[entry].results;
            is_kept.extend(results.iter().map(|slot| slot.is_none() || !results.contains(&None)));
        }
        part.function.retain_results(|position| is_kept[position]);
        part
    };
    if samples.calling().is_none() {
        return Ok((part_of, samples.clone()));
    }

    let program = Program::observing(float, samples, &[])?;
    let few = samples.spread(if samples.wiring().is_some() { MOST_SNAPSHOTS } else { 4 * MOST_SNAPSHOTS });
    let mut runs = few.load_runs(0..few.len())?;
    for &entry in samples.entries() {
        if !runs.iter().any(|run| run.calls_entry(entry)) {
            let never_called = || error!("no sample calls @{}", program.entries[entry].name).help("give more samples");
            runs.push(samples.any_run_calling(entry)?.ok_or_else(never_called)?);
        }
    }
    // Each takes a later call than the one before, so that they cover the positions.
    let share = |number: usize| (number as f64 + 0.5) / runs.len() as f64;
    let pickers = runs.iter().enumerate().map(|(number, run)| (run, Picker::new(&program, run, share(number))));
    let pickers = Runner::new(&program, pickers).finish(&|| {})?;

    let mut snapshots = Vec::new();
    for (run, picker) in runs.iter().zip(&pickers) {
        let mut inputs = Vec::new();
        for &entry in samples.entries() {
            // A run may not call every entry point.
            let mut candidates = std::iter::once(picker).chain(&pickers);
            inputs.extend(
                candidates.find_map(|candidate| candidate.arguments[entry].as_ref()).into_iter().flatten().cloned(),
            );
        }
        snapshots.push(Sample { name: run.name.clone(), inputs });
    }
    Ok((part_of, Dataset::from_samples(snapshots)))
}

/// Gathers the arguments of one call of each entry point.
struct Picker {
    /// By entry point.
    arguments: Vec<Option<Vec<Tensor>>>,
    awaited: Vec<Awaited>,
}

/// A result that becomes an argument of a picked call.
struct Awaited {
    result: ResultId,
    entry: usize,
    argument: usize,
}

impl Picker {
    /// Picks the call that lies this `share` of the way through those of its entry point.
    fn new(program: &Program, run: &Run, share: f64) -> Self {
        let mut picker = Self { arguments: vec![None; program.entries.len()], awaited: Vec::new() };
        let sources = arguments_of(program, run);
        for (entry, function) in program.entries.iter().enumerate() {
            let calls: Vec<_> = (0..run.calls.len()).filter(|&call| run.calls[call].entry == entry).collect();
            let Some(&picked) = calls.get((share * calls.len() as f64) as usize) else { continue };
            let mut arguments = Vec::new();
            for (source, ty) in sources[picked].iter().zip(function.argument_types()) {
                if let Argument::Carried(result) = *source {
                    picker.awaited.push(Awaited { result, entry, argument: arguments.len() });
                }
                arguments.push(match source {
                    Argument::Given(tensor) => tensor.clone(),
                    Argument::Initial | Argument::Carried(_) => state::initial(ty, program.batch()),
                });
            }
            picker.arguments[entry] = Some(arguments);
        }
        picker
    }
}

impl Watcher for Picker {
    fn result(&mut self, call: usize, position: usize, tensor: &Tensor) {
        for awaited in self.awaited.iter().filter(|awaited| awaited.result == ResultId { call, position }) {
            if let Some(arguments) = &mut self.arguments[awaited.entry] {
                arguments[awaited.argument] = tensor.clone();
            }
        }
    }
}
