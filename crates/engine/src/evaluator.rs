//! Computes single values that depend on constants only, such as weights.

use std::collections::HashSet;

use super::plan::{captured, lower};
use quantize_base::error::{Result, bail};
use quantize_ir::{Index, Operation, Tensor, Value};

pub struct Evaluator<'a> {
    index: &'a Index<'a>,
    constant: Vec<bool>,
}

impl<'a> Evaluator<'a> {
    /// Takes one pass over the function, whose calls must have been inlined.
    pub fn new(index: &'a Index<'a>) -> Self {
        let mut constant = vec![false; index.function.values.len()];
        for op in index.function.operations() {
            if op.is_pure() && op.callee().is_none() && inputs_of(op).all(|input| constant[input.index()]) {
                for result in &op.results {
                    constant[result.index()] = true;
                }
            }
        }
        Self { index, constant }
    }

    pub fn is_constant(&self, value: Value) -> bool {
        self.constant[value.index()]
    }

    /// Runs only the operations that `value` needs. A plain constant comes back without a copy.
    pub fn get(&self, value: Value) -> Result<Tensor> {
        if !self.is_constant(value) {
            bail!("a value of @{} was needed as a constant, but depends on its inputs", self.index.function.name);
        }
        let (mut cone, mut seen) = (Vec::new(), HashSet::new());
        let mut pending = vec![(value, false)];
        while let Some((value, is_ready)) = pending.pop() {
            let Some(op) = self.index.definition(value) else { continue };
            if is_ready {
                cone.push(op);
            } else if seen.insert(op.results[0]) {
                pending.push((value, true));
                pending.extend(inputs_of(op).map(|input| (input, false)));
            }
        }
        match &lower(&self.index.function.values, &[], &cone, &[value], crate::Precision::Full)?
            .run_unobserved(Vec::new())?[..]
        {
            [view] => view.to_checked_tensor(),
            _ => bail!("a constant of @{} was needed as a tensor, but is not one", self.index.function.name),
        }
    }
}

fn inputs_of(op: &Operation) -> impl Iterator<Item = Value> {
    op.operands.iter().copied().chain(captured(op))
}
