//! Cuts parts out of a function, each in a time that depends on its own size alone.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Block, Function, Operation, Value};
use quantize_base::error::{Result, bail};

pub struct Extractor<'a> {
    pub function: &'a Function,
    /// Of the operation at the body's top level that defines each value.
    positions: HashMap<Value, usize>,
}

impl<'a> Extractor<'a> {
    pub fn new(function: &'a Function) -> Self {
        let operations = function.body().operations.iter().enumerate();
        let positions = operations.flat_map(|(position, op)| op.results.iter().map(move |&result| (result, position)));
        Self { function, positions: positions.collect() }
    }

    /// Of the operation that defines `value`, if that lies at the body's top level.
    pub fn position(&self, value: Value) -> Option<usize> {
        self.positions.get(&value).copied()
    }

    /// The part of the body that computes `outputs` from `inputs` and constants, as a function of
    /// its own. Both must be values of the body's top level. Values keep their identity.
    pub fn extract(&self, inputs: &[Value], outputs: &[Value]) -> Result<Function> {
        self.extract_with(inputs, outputs, &[])
    }

    /// The same, and also the operations at the positions `kept`, though no output may need them.
    pub fn extract_with(&self, inputs: &[Value], outputs: &[Value], kept: &[usize]) -> Result<Function> {
        let (function, given) = (self.function, inputs.iter().copied().collect::<HashSet<_>>());
        let (mut pending, mut needed) = (outputs.to_vec(), BTreeSet::from_iter(kept.iter().copied()));
        for &position in kept {
            function.body().operations[position].each_use(&mut |value| pending.push(value));
        }
        while let Some(value) = pending.pop() {
            match self.positions.get(&value) {
                _ if given.contains(&value) => {}
                Some(&position) if needed.insert(position) => {
                    function.body().operations[position].each_use(&mut |value| pending.push(value));
                }
                None if function.arguments().contains(&value) => {
                    bail!("a part of @{} depends on an argument that it was not given", function.name);
                }
                _ => {}
            }
        }
        let mut values = function.values.clone();
        let mut operations: Vec<_> =
            needed.iter().map(|&position| function.body().operations[position].clone()).collect();
        for result in operations.iter_mut().flat_map(|op| &mut op.results).filter(|result| given.contains(result)) {
            *result = values.add(function.values[*result].clone());
        }
        operations.push(Operation::new("func.return", outputs, &[]));
        Ok(Function::new(&function.name, Block::new(inputs.to_vec(), operations), values))
    }
}
