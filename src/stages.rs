//! Runs a function a stretch at a time, holding only the values that are still needed.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use crate::engine::Plan;
use crate::error::{Result, error};
use crate::ir::{Extractor, Function, Module, Tensor, Value};
use crate::units::{Constants, marks};

/// One sample's live values at some depth.
pub type State = HashMap<Value, Tensor>;

/// Knows where the values of a function's body start and end. Positions count its operations.
pub struct Cutter<'a> {
    extractor: Extractor<'a>,
    /// For each value that is no constant, the positions before which it is live.
    lives: HashMap<Value, Range<usize>>,
    /// The values whose lives end at each position, or did before they were kept longer.
    endings: BTreeMap<usize, Vec<Value>>,
}

impl<'a> Cutter<'a> {
    /// `None` if the body passes on something other than tensors.
    pub fn new(constants: &Constants<'a>) -> Option<Self> {
        let function = constants.index.function;
        let mut lives: HashMap<_, _> = function.arguments().iter().map(|&argument| (argument, 0..0)).collect();
        for (position, op) in function.body().operations.iter().enumerate() {
            op.each_use(&mut |value| lives.get_mut(&value).into_iter().for_each(|life| life.end = position + 1));
            // A lookup at fixed positions is constant, but its quantized twin must be able to replace it.
            let mut varies = op.attribute(marks::NAME).is_some();
            op.each_use(&mut |value| varies |= lives.contains_key(&value));
            let varying = op.results.iter().filter(|&&result| varies || !constants.is_constant(result));
            lives.extend(varying.map(|&result| (result, position + 1..position + 1)));
        }
        let mut endings: BTreeMap<_, Vec<_>> = BTreeMap::new();
        lives.iter().for_each(|(&value, life)| endings.entry(life.end).or_default().push(value));
        let holds_tensors = lives.keys().all(|&value| function.values[value].rank().is_some());
        holds_tensors.then(|| Self { extractor: Extractor::new(function), lives, endings })
    }

    /// The first position at which `value` exists; `None` for a constant or a nested value.
    pub fn birth(&self, value: Value) -> Option<usize> {
        self.lives.get(&value).map(|life| life.start)
    }

    /// The position of the terminator.
    pub fn end(&self) -> usize {
        self.extractor.function.body().operations.len() - 1
    }

    /// Makes `value` last until `position`.
    pub fn keep(&mut self, value: Value, position: usize) {
        if let Some(life) = self.lives.get_mut(&value).filter(|life| life.end <= position) {
            life.end = position + 1;
            self.endings.entry(life.end).or_default().push(value);
        }
    }

    /// What one sample's state holds at each position, if dynamic axes have the size `unknown`.
    pub fn live_bytes(&self, unknown: usize) -> Vec<usize> {
        let mut changes = vec![0i128; self.end() + 2];
        for (&value, life) in self.lives.iter().filter(|(_, life)| !life.is_empty()) {
            let dims = self.extractor.function.values[value].dims().unwrap_or_default();
            let bytes = dims.iter().fold(size_of::<f32>(), |bytes, dim| bytes.saturating_mul(dim.unwrap_or(unknown)));
            changes[life.start] += bytes as i128;
            changes[life.end] -= bytes as i128;
        }
        let totals = changes.into_iter().scan(0, |total, change| {
            *total += change;
            Some(usize::try_from(*total).unwrap_or(usize::MAX))
        });
        totals.collect()
    }

    /// The operations at `positions`, as a function of their own.
    pub fn cut(&self, positions: Range<usize>) -> Result<Stretch> {
        let operations = &self.extractor.function.body().operations[positions.clone()];
        let mut inputs = Vec::new();
        operations.iter().for_each(|op| op.each_use(&mut |value| inputs.push(value)));
        inputs.retain(|&value| self.birth(value).is_some_and(|birth| birth <= positions.start));
        inputs.sort();
        inputs.dedup();
        let lasts = |value: &Value| self.lives.get(value).is_some_and(|life| life.end > positions.end);
        let outputs: Vec<_> = operations.iter().flat_map(|op| &op.results).copied().filter(lasts).collect();
        let ending = self.endings.range(positions.start..=positions.end).flat_map(|(_, values)| values);
        let spent = ending.copied().filter(|value| !lasts(value)).collect();
        Ok(Stretch { function: self.extractor.extract(&inputs, &outputs)?, outputs, spent })
    }
}

/// The state of a function with these `arguments`, before its first operation.
pub fn start(arguments: &[Value], inputs: &[Tensor]) -> State {
    arguments.iter().copied().zip(inputs.iter().cloned()).collect()
}

#[derive(Clone)]
pub struct Stretch {
    pub function: Function,
    outputs: Vec<Value>,
    /// Not needed afterwards.
    spent: Vec<Value>,
}

impl Stretch {
    /// `module` supplies the callees.
    pub fn plan(self, module: &Module) -> Result<Stage> {
        let Self { function, outputs, spent } = self;
        Ok(Stage { plan: Plan::new(module, &function, &[])?, inputs: function.arguments().to_vec(), outputs, spent })
    }
}

pub struct Stage {
    plan: Plan,
    inputs: Vec<Value>,
    outputs: Vec<Value>,
    spent: Vec<Value>,
}

impl Stage {
    pub fn advance(&self, state: &mut State) -> Result<()> {
        let inputs = read(state, &self.inputs)?;
        self.spent.iter().for_each(|value| _ = state.remove(value));
        state.extend(self.outputs.iter().copied().zip(self.plan.run(&inputs)?));
        Ok(())
    }
}

pub fn read(state: &State, values: &[Value]) -> Result<Vec<Tensor>> {
    values
        .iter()
        .map(|value| state.get(value).cloned().ok_or_else(|| error!("a value was read after its last use")))
        .collect()
}
