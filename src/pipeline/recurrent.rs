//! What recurrent layers need of a job: 16 bits for their state, and steps that are all alike.

use super::Job;
use crate::data::Dataset;
use crate::ir::Index;
use crate::model::units::{ChannelMap, IntegerScope, Recurrence};
use crate::options::spec::Settings;
use crate::rewrite::recipe::Recipe;
use crate::transform::Network;

impl Job<'_> {
    /// Empty unless the state would be rounded, or the steps are to become a loop of the file.
    pub(super) fn recurrence(&self, network: &Network) -> Recurrence {
        let constraints = self.target.constraints();
        if ![self.scope, constraints.integer_scope].contains(&IntegerScope::Everything) {
            return Recurrence::default();
        }
        let mut states = Vec::new();
        // A state that leaves the file as bytes gains nothing from more bits within it.
        if let Some(wiring) =
            self.calibration.samples.and_then(Dataset::wiring).filter(|_| constraints.hides_wide_ports)
        {
            for (entry, ports) in network.model.entry_functions().iter().zip(&wiring.ports) {
                for (&argument, slot) in entry.arguments().iter().zip(&ports.arguments) {
                    let position = slot.and_then(|slot| ports.result_for(slot));
                    states.extend(position.map(|position| [argument, entry.body().returned()[position]]));
                }
            }
        }
        Recurrence::find(&Index::new(&network.model.function), &network.units, &states)
    }
}

/// Gives 16-bit activations to the units that read a state, except where a rule of the spec has decided.
pub(super) fn widen_state(settings: &mut Settings, network: &Network, recurrence: &Recurrence) {
    for unit in network.units.iter().filter(|unit| recurrence.carried.contains(&unit.result)) {
        if let Some(inputs) = settings.units[unit.id].activations.as_mut().filter(|_| !settings.ruled[unit.id]) {
            (inputs.bits, inputs.symmetric) = (16, None);
        }
    }
}

/// Gives all steps of a layer the mean of their corrections, so that they keep one bias.
pub(super) fn share_corrections(recipe: &mut Recipe, recurrence: &Recurrence) {
    for steps in &recurrence.steps {
        let corrections: Vec<_> = steps.iter().filter_map(|&unit| recipe.encoding(unit)?.correction.clone()).collect();
        let Some(first) = corrections.first() else { continue };
        let smoothing_of = |unit| recipe.encoding(unit).map(|encoding| &encoding.smoothing);
        // A correction makes up for its own unit's smoothing.
        let are_alike = steps.iter().all(|&unit| smoothing_of(unit) == smoothing_of(steps[0]))
            && corrections.iter().all(|other| other.axes == first.axes);
        if !are_alike {
            continue;
        }
        let mean = |numbers: fn(&ChannelMap) -> &Vec<f32>| {
            let sum = |channel: usize| corrections.iter().map(|map| numbers(map)[channel]).sum::<f32>();
            (0..first.scale.len()).map(|channel| sum(channel) / corrections.len() as f32).collect()
        };
        let shared =
            ChannelMap { axes: first.axes.clone(), scale: mean(|map| &map.scale), shift: mean(|map| &map.shift) };
        for &unit in steps {
            if let Some(encoding) = recipe.decisions[unit].encoding_mut() {
                encoding.correction = Some(shared.clone());
            }
        }
    }
}
