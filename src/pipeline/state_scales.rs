//! Measures the carried state, for `--quantize-state`.

use crate::data::{Dataset, Run};
use crate::error::{Result, error};
use crate::execute::{Pass, Program, Watcher};
use crate::flag::{CALIB, QUANTIZE_STATE, STATE, TOKENIZER};
use crate::ir::Tensor;
use crate::model::Model;
use crate::model::state::{self, NarrowState, SlotScales};
use crate::progress::Progress;

/// More tokens hardly move the largest magnitudes.
const MOST_RUNS: usize = 32;

pub fn measure(float: &Model, samples: Option<&Dataset>, progress: &dyn Progress) -> Result<NarrowState> {
    let Some((samples, calling)) =
        samples.filter(|all| all.wiring().is_some()).and_then(|all| Some((all, all.calling()?)))
    else {
        return Err(error!("{QUANTIZE_STATE} needs calibration samples that carry a state")
            .help(format!("pass text with {CALIB} and {TOKENIZER}, or arrays of steps; name the state with {STATE}")));
    };
    let (program, wiring) = (Program::observing(float, samples, &[])?, &calling.wiring);
    let mut scales = Vec::new();
    for (slot, ty) in wiring.slots.iter().enumerate() {
        scales.push(SlotScales::new(ty, calling.batch, state::position_axis(wiring, &program.entries, slot)));
    }
    let empty = scales.clone();
    let watch = |run: &Run| Peaks { scales: empty.clone(), slots: written_slots(&program, run) };
    // A slow rotary channel turns into its partner only after thousands of positions.
    let sets = if calling.state_runs.is_empty() { std::slice::from_ref(samples) } else { &calling.state_runs };
    for runs in sets.iter().map(|set| set.spread(MOST_RUNS)) {
        let merge = |peaks: Peaks| {
            for (total, seen) in scales.iter_mut().flatten().zip(peaks.scales.iter().flatten()) {
                total.merge(seen);
            }
            Ok(())
        };
        Pass { name: "Measuring state", programs: &[&program], samples: &runs, progress }.watch(watch, merge)?;
    }
    Ok(NarrowState { wiring: wiring.clone(), scales })
}

/// By call and result, the slot to measure. A cache keeps what it is given, so a few calls show it all.
fn written_slots(program: &Program, run: &Run) -> Vec<Vec<Option<usize>>> {
    const CALLS_PER_RUN: usize = 4;
    let is_cache = |slot: usize| program.wiring.slots[slot].rank() >= Some(4);
    let stride = run.calls.len().div_ceil(CALLS_PER_RUN);
    let mut slots = Vec::new();
    for (number, call) in run.calls.iter().enumerate() {
        let is_last = run.calls.get(number + 1).is_none_or(|next| next.starts_afresh || next.entry != call.entry);
        let is_measured = |slot: &usize| is_last || number % stride == 0 || !is_cache(*slot);
        slots.push(program.wiring.ports[call.entry].results.iter().map(|slot| slot.filter(is_measured)).collect());
    }
    slots
}

struct Peaks {
    scales: Vec<Option<SlotScales>>,
    slots: Vec<Vec<Option<usize>>>,
}

impl Watcher for Peaks {
    fn result(&mut self, call: usize, position: usize, tensor: &Tensor) {
        if let Some(scales) = self.slots[call][position].and_then(|slot| self.scales[slot].as_mut()) {
            scales.observe(tensor);
        }
    }
}
