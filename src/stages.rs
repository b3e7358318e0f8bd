//! Runs a function a stretch at a time, holding only the values that are still needed.

use std::collections::HashMap;
use std::ops::Range;

use crate::engine::Plan;
use crate::error::{Result, error};
use crate::ir::{Function, Module, Tensor, Value};
use crate::units::{Constants, marks};

/// One sample's live values at some depth.
pub type State = HashMap<Value, Tensor>;

/// Knows where the values of a function's body start and end. Positions count its operations.
pub struct Cutter<'a> {
    function: &'a Function,
    /// For each value that is no constant, the positions before which it is live.
    lives: HashMap<Value, Range<usize>>,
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
        lives.keys().all(|&value| function.values[value].rank().is_some()).then_some(Self { function, lives })
    }

    /// The first position at which `value` exists; `None` for a constant or a nested value.
    pub fn birth(&self, value: Value) -> Option<usize> {
        self.lives.get(&value).map(|life| life.start)
    }

    /// The position of the terminator.
    pub fn end(&self) -> usize {
        self.function.body().operations.len() - 1
    }

    /// Makes `value` last until `position`.
    pub fn keep(&mut self, value: Value, position: usize) {
        self.lives.get_mut(&value).into_iter().for_each(|life| life.end = life.end.max(position + 1));
    }

    /// What one sample's state holds at `position`, if dynamic axes have the size `unknown`.
    pub fn live_bytes(&self, position: usize, unknown: usize) -> usize {
        let live = self.lives.iter().filter(|(_, life)| life.contains(&position));
        let sizes = live.map(|(&value, _)| self.function.values[value].dims().unwrap_or_default());
        let bytes = sizes
            .map(|dims| dims.iter().fold(size_of::<f32>(), |bytes, dim| bytes.saturating_mul(dim.unwrap_or(unknown))));
        bytes.fold(0, usize::saturating_add)
    }

    pub fn start(&self, inputs: Vec<Tensor>) -> State {
        self.function.arguments().iter().copied().zip(inputs).collect()
    }

    /// The operations at `positions`, as a function of their own.
    pub fn cut(&self, positions: Range<usize>) -> Result<Stretch> {
        let operations = &self.function.body().operations[positions.clone()];
        let mut inputs = Vec::new();
        operations.iter().for_each(|op| op.each_use(&mut |value| inputs.push(value)));
        inputs.retain(|&value| self.birth(value).is_some_and(|birth| birth <= positions.start));
        inputs.sort();
        inputs.dedup();
        let mut live: Vec<_> =
            self.lives.iter().filter(|(_, life)| life.contains(&positions.end)).map(|(&value, _)| value).collect();
        live.sort();
        let (outputs, carried): (Vec<_>, _) =
            live.into_iter().partition(|value| self.lives[value].start > positions.start);
        Ok(Stretch { function: self.function.extract(&inputs, &outputs)?, outputs, carried })
    }
}

#[derive(Clone)]
pub struct Stretch {
    pub function: Function,
    outputs: Vec<Value>,
    /// Made earlier and needed later.
    carried: Vec<Value>,
}

impl Stretch {
    /// `module` supplies the callees.
    pub fn plan(self, module: &Module) -> Result<Stage> {
        let Self { function, outputs, carried } = self;
        Ok(Stage { plan: Plan::new(module, &function, &[])?, inputs: function.arguments().to_vec(), outputs, carried })
    }
}

pub struct Stage {
    plan: Plan,
    inputs: Vec<Value>,
    outputs: Vec<Value>,
    carried: Vec<Value>,
}

impl Stage {
    pub fn advance(&self, state: &mut State) -> Result<()> {
        let inputs = read(state, &self.inputs)?;
        state.retain(|value, _| self.carried.binary_search(value).is_ok());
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
