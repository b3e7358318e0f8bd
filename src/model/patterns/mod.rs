//! Recognises the operations that exporters take apart, such as GELU, softmax and a resize.
//!
//! `--full-integer` casts nothing inside one, and the writers give each their runtime's own operator.

mod activations;
mod norm;
mod reductions;
mod resize;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

pub use activations::{Activation, is_pointwise_stablehlo};
pub use norm::Norm;
pub use reductions::{Combiner, SoftmaxGuard, combiner_of, direction_of_search};
pub use resize::Interpolation;

use crate::ir::{Index, Operation, Value};
use crate::model::Constants;
use crate::solve::Range;

/// What the 8-bit codes of a sigmoid or a softmax span in every runtime, and those of a tanh.
pub const SIGMOID_RANGE: Range = Range { min: 0.0, max: 255.0 / 256.0 };
pub const TANH_RANGE: Range = Range { min: -1.0, max: 127.0 / 128.0 };

/// A softmax of more classes has few of those codes for each.
pub const MOST_BYTE_CLASSES: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Activation(Activation),
    Softmax {
        axis: usize,
    },
    /// Its output may keep the reduced axes, at size 1.
    Mean {
        axes: Vec<usize>,
    },
    /// Repeats the pixels of an image along two axes.
    Nearest {
        axes: [usize; 2],
    },
    Bilinear(Interpolation),
    /// A choice that valid inputs always decide for this one.
    Identity,
}

#[derive(Clone, Debug)]
pub struct Pattern {
    pub kind: Kind,
    pub input: Value,
    pub output: Value,
    /// The float values between the two, which nothing else reads.
    pub inside: Vec<Value>,
}

#[derive(Default)]
pub struct Patterns {
    by_output: HashMap<Value, Pattern>,
    /// The output of the pattern that each value lies within.
    owners: HashMap<Value, Value>,
}

impl Patterns {
    pub fn find(constants: &Constants) -> Self {
        let index = constants.index;
        let is_activation = |value: &Value| index.ty(*value).is_float() && !constants.is_fixed(*value);
        let mut operations = index.function.operations();
        operations.retain(|op| matches!(&op.results[..], [result] if is_activation(result)));

        let mut patterns = Self::default();
        // From the end, so that the longest match is the first.
        for op in operations.iter().rev() {
            let found = reductions::softmax(constants, op)
                .or_else(|| reductions::mean(constants, op))
                .or_else(|| resize::nearest(constants, op))
                .or_else(|| resize::bilinear(constants, op))
                .or_else(|| identity(constants, op))
                .or_else(|| whole_update(index, op));
            patterns.add(found);
        }
        let arguments = index.function.arguments().iter().copied().filter(is_activation);
        for input in arguments.chain(operations.iter().map(|op| op.results[0])) {
            if !patterns.is_inside(input) {
                for found in activations::of(constants, input) {
                    patterns.add(Some(found));
                }
            }
        }
        patterns
    }

    /// Unless it overlaps one that is known.
    fn add(&mut self, pattern: Option<Pattern>) {
        let Some(pattern) = pattern else { return };
        let is_taken = |value: &Value| self.is_inside(*value) || self.by_output.contains_key(value);
        if !pattern.inside.iter().chain([&pattern.output]).any(is_taken) {
            self.owners.extend(pattern.inside.iter().map(|&value| (value, pattern.output)));
            self.by_output.insert(pattern.output, pattern);
        }
    }

    pub fn ending_in(&self, value: Value) -> Option<&Pattern> {
        self.by_output.get(&value)
    }

    pub fn is_inside(&self, value: Value) -> bool {
        self.owners.contains_key(&value)
    }

    pub fn is_inside_activation(&self, value: Value) -> bool {
        self.owners.get(&value).is_some_and(|output| matches!(self.by_output[output].kind, Kind::Activation(_)))
    }
}

impl Kind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Activation(activation) => activation.into(),
            Self::Softmax { .. } => "softmax",
            Self::Mean { .. } => "mean",
            Self::Nearest { .. } | Self::Bilinear(_) => "resize",
            Self::Identity => "select",
        }
    }
}

impl Pattern {
    /// True if nothing else reads its input.
    pub fn owns_its_input(&self, index: &Index) -> bool {
        index.readers(self.input).all(|op| self.holds(op))
    }

    fn holds(&self, op: &Operation) -> bool {
        op.results.first().is_some_and(|result| *result == self.output || self.inside.contains(result))
    }

    /// `None` if `output` depends on more than `input`, or something else reads a value between the two.
    fn between(constants: &Constants, kind: Kind, input: Value, output: Value) -> Option<Self> {
        let index = constants.index;
        let (mut inside, mut pending) = (Vec::new(), vec![output]);
        while let Some(value) = pending.pop() {
            let op = index.definition(value)?;
            // The others are shapes, or indices that are known.
            let data = if op.is_data_movement() { &op.operands[..1] } else { &op.operands[..] };
            for &operand in data {
                if operand != input && !constants.is_fixed(operand) && !inside.contains(&operand) {
                    inside.push(operand);
                    pending.push(operand);
                }
            }
        }
        let pattern = Self { kind, input, output, inside };
        let is_private = pattern.inside.iter().all(|&value| index.readers(value).all(|op| pattern.holds(op)));
        is_private.then_some(pattern)
    }
}

/// PyTorch's operations in place overwrite a tensor with another of its size.
fn whole_update(index: &Index, op: &Operation) -> Option<Pattern> {
    let is_whole = op.stablehlo() == "dynamic_update_slice"
        && index.ty(op.operands[1]).shape()? == index.ty(op.operands[0]).shape()?;
    is_whole.then(|| Pattern { kind: Kind::Identity, input: op.operands[1], output: op.results[0], inside: Vec::new() })
}

/// JAX guards a variance against an empty axis, and fills the rows of an index that is out of range with NaN.
/// PyTorch guards a softmax against a mask even where it has none.
fn identity(constants: &Constants, op: &Operation) -> Option<Pattern> {
    let ("select", &[condition, input, filler]) = (op.stablehlo(), &op.operands[..]) else { return None };
    if SoftmaxGuard::of(constants, op).is_some_and(|guard| guard.is_idle(constants)) {
        return Some(Pattern { kind: Kind::Identity, input: filler, output: op.results[0], inside: Vec::new() });
    }
    let is_lookup = || {
        let source =
            constants.index.source(input, |op| op.is_quantize() || op.is_dequantize() || op.stablehlo() == "multiply");
        constants.index.definition(source).is_some_and(|op| op.stablehlo() == "gather")
    };
    let is_guard = constants.uniform(condition) == Some(1.0) || (constants.uniform(filler)?.is_nan() && is_lookup());
    is_guard.then(|| Pattern { kind: Kind::Identity, input, output: op.results[0], inside: Vec::new() })
}
