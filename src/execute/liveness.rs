//! Where the values of a function start and end, and the segments that it can be cut into.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use crate::error::{Result, error};
use crate::ir::{Extractor, Function, Operation, Tensor, Value};
use crate::model::Constants;
use crate::model::units::marks;

/// The live values of one call, between two segments.
pub type State = HashMap<Value, Tensor>;

/// A position counts the operations of the function's body that have run.
pub struct Liveness<'a> {
    extractor: Extractor<'a>,
    /// For each value that is no constant: from the position after its definition to that after its last use.
    /// Being returned is no use.
    lives: HashMap<Value, Range<usize>>,
    /// The values whose lives end at each position, or did before they were kept longer.
    endings: BTreeMap<usize, Vec<Value>>,
    /// For each value inside a loop or a branch, the position of that operation.
    owners: HashMap<Value, usize>,
}

/// What a segment takes from a [`State`], and what it leaves there.
pub struct Boundary {
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    /// What no later segment reads.
    pub dead: Vec<Value>,
}

impl<'a> Liveness<'a> {
    /// `None` if the body passes on something other than tensors.
    pub fn new(constants: &Constants<'a>) -> Option<Self> {
        let function = constants.index.function;
        let mut lives: HashMap<_, _> = function.arguments().iter().map(|&argument| (argument, 0..0)).collect();
        let mut owners = HashMap::new();
        let (_, operations) = function.body().operations.split_last()?;
        for (position, op) in operations.iter().enumerate() {
            // A lookup at fixed positions is constant, but its quantized twin must be able to replace it.
            let mut varies = op.attribute(marks::NAME).is_some();
            for value in used_by(op) {
                if let Some(life) = lives.get_mut(&value) {
                    life.end = position + 1;
                    varies = true;
                }
            }
            for &result in op.results.iter().filter(|&&result| varies || !constants.is_constant(result)) {
                lives.insert(result, position + 1..position + 1);
            }
            owners.extend(defined_inside(op).into_iter().map(|value| (value, position)));
        }
        if lives.keys().chain(function.body().returned()).any(|&value| function.values[value].rank().is_none()) {
            return None;
        }
        let mut endings: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (&value, life) in &lives {
            endings.entry(life.end).or_default().push(value);
        }
        Some(Self { extractor: Extractor::new(function), lives, endings, owners })
    }

    /// The first position at which a state holds `value`; `None` for a constant or a nested value.
    pub fn birth(&self, value: Value) -> Option<usize> {
        self.lives.get(&value).map(|life| life.start)
    }

    /// The position of the operation that defines `value`, or that it lies inside. `None` for an argument.
    pub(super) fn definition(&self, value: Value) -> Option<usize> {
        self.extractor.position(value).or_else(|| self.owners.get(&value).copied())
    }

    /// The position of the terminator.
    pub fn end(&self) -> usize {
        self.extractor.function.body().operations.len() - 1
    }

    /// Keeps `value` in the state of a call that stands at `position`.
    pub fn keep(&mut self, value: Value, position: usize) {
        if let Some(life) = self.lives.get_mut(&value).filter(|life| life.end <= position) {
            life.end = position + 1;
            self.endings.entry(life.end).or_default().push(value);
        }
    }

    /// The operations at `positions`, as a function of their own. It gives what later ones read, and the `results`.
    /// It also holds its assertions, and whatever computes the `observed` values.
    pub fn segment(
        &self,
        positions: Range<usize>,
        results: &[Value],
        observed: &[Value],
    ) -> Result<(Function, Boundary)> {
        let all = &self.extractor.function.body().operations;
        let operations = &all[positions.clone()];
        let mut inputs: Vec<_> = operations.iter().flat_map(used_by).chain(results.iter().copied()).collect();
        inputs.retain(|&value| self.birth(value).is_some_and(|birth| birth <= positions.start));

        let outlasts = |value: &Value| self.lives.get(value).is_some_and(|life| life.end > positions.end);
        let mut outputs: Vec<_> = operations.iter().flat_map(|op| &op.results).copied().filter(outlasts).collect();
        outputs.extend(results);
        for values in [&mut inputs, &mut outputs] {
            values.sort();
            values.dedup();
        }
        let ending = self.endings.range(positions.start..=positions.end).flat_map(|(_, values)| values);
        let dead = ending.copied().filter(|value| !outlasts(value)).collect();

        let mut kept: Vec<_> = positions.clone().filter(|&position| !all[position].is_pure()).collect();
        kept.extend(observed.iter().filter_map(|&value| self.definition(value)));
        Ok((self.extractor.extract_with(&inputs, &outputs, &kept)?, Boundary { inputs, outputs, dead }))
    }
}

impl Boundary {
    /// Takes `state` across the segment, which `run` computes.
    pub fn cross(&self, state: &mut State, run: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>) -> Result<()> {
        let outputs = run(&read(state, &self.inputs)?)?;
        state.extend(self.outputs.iter().copied().zip(outputs));
        self.forget_dead(state);
        Ok(())
    }

    pub(super) fn forget_dead<T>(&self, state: &mut HashMap<Value, T>) {
        for value in &self.dead {
            state.remove(value);
        }
    }
}

pub fn read<T: Clone>(state: &HashMap<Value, T>, values: &[Value]) -> Result<Vec<T>> {
    let read_one = |value| state.get(value).cloned().ok_or_else(|| error!("a value was read after its last use"));
    values.iter().map(read_one).collect()
}

pub(super) fn used_by(op: &Operation) -> Vec<Value> {
    let mut used = Vec::new();
    op.each_use(&mut |value| used.push(value));
    used
}

pub(super) fn defined_inside(op: &Operation) -> Vec<Value> {
    let mut defined = Vec::new();
    for block in op.blocks() {
        defined.extend(&block.arguments);
        for inner in &block.operations {
            defined.extend(&inner.results);
            defined.extend(defined_inside(inner));
        }
    }
    defined
}
