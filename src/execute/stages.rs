//! Runs a function a segment at a time, holding only the values that are still needed.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use crate::engine::Plan;
use crate::error::{Result, error};
use crate::ir::{Extractor, Function, Module, Operation, Tensor, Value};
use crate::model::Constants;
use crate::model::units::marks;

/// One sample's live values at some depth.
pub type State = HashMap<Value, Tensor>;

/// Knows where the values of a function's body start and end. Positions count its operations.
pub struct Liveness<'a> {
    extractor: Extractor<'a>,
    /// For each value that is no constant, the positions before which it is live.
    lives: HashMap<Value, Range<usize>>,
    /// The values whose lives end at each position, or did before they were kept longer.
    endings: BTreeMap<usize, Vec<Value>>,
    /// For each value inside a loop or a branch, the position of that operation.
    owners: HashMap<Value, usize>,
}

impl<'a> Liveness<'a> {
    /// `None` if the body passes on something other than tensors.
    pub fn new(constants: &Constants<'a>) -> Option<Self> {
        let function = constants.index.function;
        let mut lives: HashMap<_, _> = function.arguments().iter().map(|&argument| (argument, 0..0)).collect();
        let mut owners = HashMap::new();
        for (position, op) in function.body().operations.iter().enumerate() {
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
        if lives.keys().any(|&value| function.values[value].rank().is_none()) {
            return None;
        }
        let mut endings: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (&value, life) in &lives {
            endings.entry(life.end).or_default().push(value);
        }
        Some(Self { extractor: Extractor::new(function), lives, endings, owners })
    }

    /// The first position at which `value` exists; `None` for a constant or a nested value.
    pub fn birth(&self, value: Value) -> Option<usize> {
        self.lives.get(&value).map(|life| life.start)
    }

    /// The position of the loop or branch that `value` lies in.
    pub fn owner(&self, value: Value) -> Option<usize> {
        self.owners.get(&value).copied()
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

    /// Each value that a state ever holds, with the positions at which it does.
    pub fn lives(&self) -> impl Iterator<Item = (Value, Range<usize>)> {
        self.lives.iter().filter(|(_, life)| !life.is_empty()).map(|(&value, life)| (value, life.clone()))
    }

    /// The operations at `positions`, as a function of their own.
    pub fn segment(&self, positions: Range<usize>) -> Result<Segment> {
        let operations = &self.extractor.function.body().operations[positions.clone()];
        let mut inputs: Vec<_> = operations.iter().flat_map(used_by).collect();
        inputs.retain(|&value| self.birth(value).is_some_and(|birth| birth <= positions.start));
        inputs.sort();
        inputs.dedup();

        let outlasts = |value: &Value| self.lives.get(value).is_some_and(|life| life.end > positions.end);
        let outputs: Vec<_> = operations.iter().flat_map(|op| &op.results).copied().filter(outlasts).collect();
        let ending = self.endings.range(positions.start..=positions.end).flat_map(|(_, values)| values);
        let dead = ending.copied().filter(|value| !outlasts(value)).collect();
        Ok(Segment { function: self.extractor.extract(&inputs, &outputs)?, outputs, dead })
    }
}

fn used_by(op: &Operation) -> Vec<Value> {
    let mut used = Vec::new();
    op.each_use(&mut |value| used.push(value));
    used
}

fn defined_inside(op: &Operation) -> Vec<Value> {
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

/// The state of a function with these `arguments`, before its first operation.
pub fn start(arguments: &[Value], inputs: &[Tensor]) -> State {
    arguments.iter().copied().zip(inputs.iter().cloned()).collect()
}

/// A run of consecutive operations.
#[derive(Clone)]
pub struct Segment {
    pub function: Function,
    outputs: Vec<Value>,
    /// Not needed afterwards.
    dead: Vec<Value>,
}

impl Segment {
    /// `module` supplies the callees.
    pub fn plan(self, module: &Module, observed: &[Value]) -> Result<Stage> {
        let Self { function, outputs, dead } = self;
        let plan = Plan::new(module, &function, observed)?;
        Ok(Stage { plan, inputs: function.arguments().to_vec(), outputs, dead })
    }
}

/// A segment that is ready to run.
pub struct Stage {
    plan: Plan,
    inputs: Vec<Value>,
    outputs: Vec<Value>,
    dead: Vec<Value>,
}

impl Stage {
    pub fn advance(&self, state: &mut State) -> Result<()> {
        self.advance_by(state, |inputs| self.plan.run(inputs))
    }

    /// Also shows `observer` the values that the stage was planned to observe.
    pub fn advance_observed(&self, state: &mut State, observer: &mut dyn FnMut(Value, &Tensor)) -> Result<()> {
        self.advance_by(state, |inputs| self.plan.run_observed(inputs, observer))
    }

    fn advance_by(&self, state: &mut State, run: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>) -> Result<()> {
        let inputs = read(state, &self.inputs)?;
        for value in &self.dead {
            state.remove(value);
        }
        state.extend(self.outputs.iter().copied().zip(run(&inputs)?));
        Ok(())
    }
}

pub fn read(state: &State, values: &[Value]) -> Result<Vec<Tensor>> {
    let read_one = |value| state.get(value).cloned().ok_or_else(|| error!("a value was read after its last use"));
    values.iter().map(read_one).collect()
}
