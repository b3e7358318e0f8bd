//! Finds recurrent layers: in a loop, written out step by step, or with a state that each call hands to the next.
//!
//! Their rounding errors add up from step to step, and a slow memory changes by less than one 8-bit code.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Unit, UnitId, WeightId};
use crate::ir::{Index, Operation, Value};

/// A weight that is applied fewer times in a row belongs to a shared block, and to no sequence.
const FEWEST_STEPS: usize = 4;

#[derive(Debug, Default)]
pub struct Recurrence {
    /// The values that lie between a state and its next version.
    pub carried: HashSet<Value>,
    /// Of layers that are written out: for each weight, the units that apply it, one for each step.
    pub steps: Vec<Vec<UnitId>>,
}

/// What the values that play one part in different steps have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    InputOf(WeightId),
    /// The value that comes so many after the step's product with this weight.
    After(WeightId, usize),
}

impl Recurrence {
    /// `states` holds each argument that is a state, with the result that takes its place.
    pub fn find(index: &Index, units: &[Unit], states: &[[Value; 2]]) -> Self {
        let mut states = states.to_vec();
        for op in index.function.operations().into_iter().filter(|op| op.stablehlo() == "while") {
            let body = &op.regions[1].blocks[0];
            states.extend(body.arguments.iter().zip(body.returned()).map(|(&old, &new)| [old, new]));
        }
        let mut recurrence = Self::default();
        for [old, new] in states.into_iter().filter(|&[old, _]| index.ty(old).is_float()) {
            let cycle = values_between(index, &[old], &[new]);
            // A cache, or a buffer of results, only moves what it holds.
            let is_computed = cycle.iter().filter_map(|&value| index.definition(value)).any(computes);
            if is_computed && !units.iter().any(|unit| cycle.contains(&unit.result) && is_layer_of_stack(unit)) {
                recurrence.carried.extend(cycle);
            }
        }
        recurrence.add_written_out_layers(index, units);
        recurrence
    }

    fn add_written_out_layers(&mut self, index: &Index, units: &[Unit]) {
        let mut uses: BTreeMap<WeightId, Vec<&Unit>> = BTreeMap::new();
        for unit in units.iter().filter(|unit| !unit.is_gather()) {
            if let Some(weight) = unit.weight_id {
                uses.entry(weight).or_default().push(unit);
            }
        }
        uses.retain(|_, users| users.len() >= FEWEST_STEPS);

        let mut is_recurrent = false;
        for users in uses.values() {
            let results: Vec<_> = users.iter().map(|unit| unit.result).collect();
            let inputs: Vec<_> = users.iter().flat_map(|unit| unit.activations()).map(|(_, input)| input).collect();
            let cycle = values_between(index, &results, &inputs);
            if inputs.iter().filter(|input| cycle.contains(input)).count() + 1 >= FEWEST_STEPS {
                self.carried.extend(cycle.into_iter().chain(results).chain(inputs));
                is_recurrent = true;
            }
        }
        if is_recurrent {
            self.steps = uses.values().map(|users| users.iter().map(|unit| unit.id).collect()).collect();
        }
    }

    /// The part that each of `values` plays in a step that is written out, if it lies in one.
    pub fn parts(&self, index: &Index, units: &[Unit], values: &HashSet<Value>) -> HashMap<Value, Part> {
        let stepping: HashSet<_> = self.steps.iter().flatten().collect();
        let unit_of: HashMap<_, _> = units.iter().map(|unit| (unit.result, unit)).collect();
        // For each value, the last unit that it depends on.
        let mut latest: HashMap<Value, UnitId> = HashMap::new();
        let (mut parts, mut counts) = (HashMap::new(), vec![0; units.len()]);
        for op in index.function.operations().into_iter().filter(|_| !stepping.is_empty()) {
            let Some(result) = op.results.first() else { continue };
            let inherited = op.operands.iter().filter_map(|operand| latest.get(operand).copied()).max();
            let Some(unit) = unit_of.get(result).map(|unit| unit.id).or(inherited) else { continue };
            latest.insert(*result, unit);
            if let Some(weight) = units[unit].weight_id.filter(|_| stepping.contains(&unit) && values.contains(result))
            {
                parts.insert(*result, Part::After(weight, counts[unit]));
                counts[unit] += 1;
            }
        }
        for unit in self.steps.iter().flatten().map(|&id| &units[id]) {
            for (weight, (_, input)) in unit.weight_id.into_iter().zip(unit.activations()) {
                parts.entry(input).or_insert(Part::InputOf(weight));
            }
        }
        parts
    }
}

/// A loop that has other weights in each trip runs over layers, and not over time.
fn is_layer_of_stack(unit: &Unit) -> bool {
    unit.weight().is_some_and(|(_, view)| view.path.iter().any(|op| op.stablehlo() == "dynamic_slice"))
}

fn computes(op: &Operation) -> bool {
    let stores = matches!(op.stablehlo(), "dynamic_update_slice" | "concatenate" | "pad" | "select" | "scatter");
    !stores && !op.is_data_movement() && op.stablehlo() != "convert"
}

/// Those on any path from one of `starts` to one of `ends`.
fn values_between(index: &Index, starts: &[Value], ends: &[Value]) -> HashSet<Value> {
    let (mut upstream, mut pending) = (HashSet::new(), ends.to_vec());
    while let Some(value) = pending.pop() {
        if let Some(op) = index.definition(value).filter(|_| !upstream.contains(&value)) {
            pending.extend(&op.operands);
        }
        upstream.insert(value);
    }
    let (mut between, mut pending) = (HashSet::new(), starts.to_vec());
    while let Some(value) = pending.pop() {
        if upstream.contains(&value) && between.insert(value) {
            pending.extend(index.readers(value).flat_map(|op| &op.results));
        }
    }
    between
}
