//! The state that one call hands to the next: a KV cache, a recurrent layer's memory, an encoder's output.

mod cache;
mod detect;
mod link;
mod narrow;

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

pub use cache::position_axis;
pub use link::Link;
pub use narrow::{NarrowState, SlotScales, real_values};

use crate::error::Result;
use crate::ir::{Element, Function, Scalar, Tensor, Type, Value};
use crate::model::units::Unit;

const SCORER: &str = "score";

/// Which results become which arguments. A slot holds one tensor between calls.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Wiring {
    /// As an argument that reads the slot has it.
    pub slots: Vec<Type>,
    /// By entry point.
    pub ports: Vec<Ports>,
    /// The entry point that does without the state what the others do with it: it gives the logits of a whole text.
    pub scorer: Option<usize>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Ports {
    /// The slot that each argument reads, if any.
    pub arguments: Vec<Option<usize>>,
    /// The slot that each result is written to, if any.
    pub results: Vec<Option<usize>>,
}

impl Ports {
    pub fn reads_state(&self) -> bool {
        self.arguments.iter().any(Option::is_some)
    }

    pub fn has_state(&self) -> bool {
        self.reads_state() || self.results.iter().any(Option::is_some)
    }

    pub fn result_for(&self, slot: usize) -> Option<usize> {
        self.results.iter().position(|&written| written == Some(slot))
    }

    /// The slots that the entry point reads and never writes, as a decoder does an encoder's output.
    pub fn fixed_slots(&self) -> impl Iterator<Item = usize> {
        self.arguments.iter().flatten().copied().filter(|&slot| self.result_for(slot).is_none())
    }
}

impl Wiring {
    /// No result of `entries` is carried.
    pub fn none(entries: &[Function]) -> Self {
        let ports_of = |entry: &Function| Ports {
            arguments: vec![None; entry.arguments().len()],
            results: vec![None; entry.result_types.len()],
        };
        Self { slots: Vec::new(), ports: entries.iter().map(ports_of).collect(), scorer: None }
    }

    /// What `links` say, or without any what the functions leave no doubt about.
    pub fn find(entries: &[Function], links: &[Link]) -> Result<Self> {
        let mut wiring = Self::none(entries);
        if links.is_empty() {
            detect::add_own_state(&mut wiring, entries);
        }
        for link in links {
            link.add_to(&mut wiring, entries)?;
        }
        detect::add_handed_state(&mut wiring, entries);
        let is_scorer = |&number: &usize| entries[number].name == SCORER && !wiring.ports[number].has_state();
        wiring.scorer = (0..entries.len()).find(is_scorer).filter(|_| !wiring.is_empty());
        Ok(wiring)
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// Whether `entry` is one of those that read the same sequences.
    pub fn reads_sequences(&self, entry: usize) -> bool {
        self.ports[entry].has_state() || self.scorer == Some(entry)
    }

    /// Makes a result of one entry point an argument of the same or another. Each pair is an entry and a position.
    fn connect(&mut self, (reader, argument): (usize, usize), (writer, result): (usize, usize), ty: &Type) {
        let known = self.ports[reader].arguments[argument].or(self.ports[writer].results[result]);
        let slot = known.unwrap_or_else(|| {
            self.slots.push(ty.clone());
            self.slots.len() - 1
        });
        self.ports[reader].arguments[argument] = Some(slot);
        self.ports[writer].results[result] = Some(slot);
    }

    /// Marks the units that multiply the state by another activation, as attention over a cache does. The scorer's
    /// attention counts too, since it must show what the others compute.
    pub fn mark_readers(&self, entries: &[Function], units: &mut [Unit]) {
        let unit_results: HashSet<Value> = units.iter().map(|unit| unit.result).collect();
        let mut carried = HashSet::new();
        for (entry, ports) in entries.iter().zip(&self.ports) {
            let state = entry.arguments().iter().zip(&ports.arguments).filter(|(_, slot)| slot.is_some());
            carried.extend(state.map(|(&argument, _)| argument));
            for op in entry.operations() {
                let passes_on = op.operands.iter().any(|operand| carried.contains(operand));
                if passes_on && !op.results.iter().any(|result| unit_results.contains(result)) {
                    carried.extend(op.results.iter().filter(|&&result| entry.values[result].is_float()));
                }
            }
        }
        let of_scorer = self.scorer.iter().flat_map(|&scorer| entries[scorer].operations());
        let of_scorer: HashSet<_> = of_scorer.flat_map(|op| op.results.iter().copied()).collect();
        for unit in units {
            let is_like_one = unit.experts.is_none() && !unit.is_gather() && of_scorer.contains(&unit.result);
            let reads = is_like_one || unit.activations().any(|(_, input)| carried.contains(&input));
            unit.reads_state = unit.weight().is_none() && reads;
        }
    }
}

/// The state before the first call. A cache that grows starts empty, with `batch` rows.
pub fn initial(ty: &Type, batch: usize) -> Tensor {
    let dims = ty.dims().unwrap_or_default();
    let size = |(axis, dim): (usize, &Option<usize>)| dim.unwrap_or(if axis == 0 { batch } else { 0 });
    let shape: Vec<_> = dims.iter().enumerate().map(size).collect();
    Tensor::zeros(ty.element().and_then(Element::stored).unwrap_or(Scalar::F32), &shape)
}

/// Whether a result of type `result` can be passed as an argument of type `argument`.
fn can_feed(result: &Type, argument: &Type) -> bool {
    let (Some(from), Some(to)) = (result.dims(), argument.dims()) else { return false };
    let agree = |(from, to): (&Option<usize>, &Option<usize>)| from == to || to.is_none();
    result.element() == argument.element() && from.len() == to.len() && from.iter().zip(to).all(agree)
}

fn argument_type(entry: &Function, position: usize) -> &Type {
    &entry.values[entry.arguments()[position]]
}
