//! Single calls out of runs, for the stages that try one unit at a time in the float model.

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

    let program = Program::new(float, samples, &[])?;
    let few = samples.spread(if samples.wiring().is_some() { MOST_SNAPSHOTS } else { 4 * MOST_SNAPSHOTS });
    let mut runs = (0..few.len()).map(|number| few.load_run(number)).collect::<Result<Vec<_>>>()?;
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
            inputs.extend(candidates.find_map(|own| own.arguments[entry].as_ref()).into_iter().flatten().cloned());
        }
        snapshots.push(Sample { name: run.name.clone(), inputs });
    }
    Ok((part_of, Dataset::from_samples(snapshots)))
}

/// Gathers the arguments of one call of each entry point.
struct Picker {
    /// By entry point.
    arguments: Vec<Option<Vec<Tensor>>>,
    /// A call and its result, and the entry point and the argument that this becomes.
    wanted: Vec<([usize; 2], [usize; 2])>,
}

impl Picker {
    fn new(program: &Program, run: &Run, share: f64) -> Self {
        let mut picker = Self { arguments: vec![None; program.entries.len()], wanted: Vec::new() };
        for (entry, (function, ports)) in program.entries.iter().zip(&program.wiring.ports).enumerate() {
            let own: Vec<_> = (0..run.calls.len()).filter(|&call| run.calls[call].entry == entry).collect();
            let Some(&picked) = own.get((share * own.len() as f64) as usize) else { continue };
            let start = (0..=picked).rev().find(|&call| run.calls[call].starts_afresh).unwrap_or(0);

            let (mut given, mut arguments) = (run.calls[picked].inputs.iter().cloned(), Vec::new());
            for (position, slot) in ports.arguments.iter().enumerate() {
                let Some(slot) = *slot else {
                    arguments.extend(given.next());
                    continue;
                };
                arguments.push(state::initial(&function.values[function.arguments()[position]], program.batch));
                let result_of =
                    |call: usize| Some([call, program.wiring.ports[run.calls[call].entry].result_for(slot)?]);
                picker
                    .wanted
                    .extend((start..picked).rev().find_map(result_of).map(|origin| (origin, [entry, position])));
            }
            picker.arguments[entry] = Some(arguments);
        }
        picker
    }
}

impl Watcher for Picker {
    fn result(&mut self, call: usize, position: usize, tensor: &Tensor) {
        for &(_, [entry, argument]) in self.wanted.iter().filter(|(origin, _)| *origin == [call, position]) {
            if let Some(arguments) = &mut self.arguments[entry] {
                arguments[argument] = tensor.clone();
            }
        }
    }
}
