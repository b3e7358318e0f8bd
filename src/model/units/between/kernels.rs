//! Tells which operations have an integer kernel, and what that does with its operands' scales.

use std::collections::HashMap;

use super::{Between, IntegerScope};
use crate::ir::{Attribute, Operation, Value};
use crate::model::Constants;
use crate::model::patterns::{self, Activation, Combiner, Pattern, Patterns, SIGMOID_RANGE, TANH_RANGE, combiner_of};
use crate::model::units::{Affine, Bounds, Masks, Tail, Unit, marks};
use crate::solve::Range;

/// What one integer kernel does.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub inputs: Vec<Value>,
    pub output: Value,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// The result holds values of the operands, so it keeps their scale.
    SameScale,
    /// The same, but the operands are too unlike to share one.
    Apart {
        is_wide: bool,
    },
    /// The result has a range of its own.
    Arithmetic,
    /// The same for a square or a sum within a norm, whose values span too much for 8 bits.
    Statistic,
    Fixed(Range),
}

pub struct KernelFinder<'a> {
    pub constants: &'a Constants<'a>,
    pub patterns: Patterns,
    /// By their results.
    pub units: HashMap<Value, &'a Unit>,
    pub scope: IntegerScope,
    masks: Masks,
    /// Of the operation that gives each value, in program order.
    positions: HashMap<Value, usize>,
}

impl<'a> KernelFinder<'a> {
    pub fn new(constants: &'a Constants<'a>, units: &[&'a Unit], scope: IntegerScope) -> Self {
        let mut positions = HashMap::new();
        for (position, op) in constants.index.function.operations().into_iter().enumerate() {
            positions.extend(op.results.iter().map(|&result| (result, position)));
        }
        let units = units.iter().map(|unit| (unit.result, *unit)).collect();
        Self {
            constants,
            patterns: Patterns::find(constants),
            units,
            scope,
            masks: Masks::find(constants.index),
            positions,
        }
    }

    pub fn is_activation(&self, value: Value) -> bool {
        self.constants.index.ty(value).is_float() && !self.constants.is_fixed(value)
    }

    pub fn is_unit(&self, op: &Operation) -> bool {
        op.results.first().is_some_and(|result| self.units.contains_key(result))
    }

    /// The kernel that starts with `op`, or that is the pattern which ends in it, if its inputs are integers.
    pub fn kernel_of(&self, op: &Operation, between: &Between) -> Option<Kernel> {
        let kernel = match self.patterns.ending_in(op.results[0]) {
            Some(pattern) => self.kernel_of_pattern(pattern)?,
            None => self.kernel_of_operation(op, between)?,
        };
        let is_softmax = || {
            matches!(
                self.patterns.ending_in(op.results[0]).map(|pattern| &pattern.kind),
                Some(patterns::Kind::Softmax { .. })
            )
        };
        if self.scope == IntegerScope::Convolutions && (kernel.kind == Kind::Statistic || is_softmax()) {
            return None;
        }
        // A float step within an unknown activation function is the later operand, and a shortcut the earlier.
        let before_broadcasts = |value: Value| self.constants.index.source(value, Operation::is_broadcast);
        let latest = kernel.inputs.iter().max_by_key(|&&input| self.positions.get(&before_broadcasts(input)))?;
        let is_integer = between.produced.contains(latest)
            || (self.scope == IntegerScope::Everything && self.prepares_argument(op, &kernel));
        (is_integer && self.masks.sentinel(op.results[0]).is_none()).then_some(kernel)
    }

    fn kernel_of_pattern(&self, pattern: &Pattern) -> Option<Kernel> {
        let kind = match &pattern.kind {
            patterns::Kind::Activation(Activation::Elu) => return None,
            patterns::Kind::Activation(Activation::Sigmoid) | patterns::Kind::Softmax { .. } => {
                Kind::Fixed(SIGMOID_RANGE)
            }
            patterns::Kind::Activation(Activation::Tanh) => Kind::Fixed(TANH_RANGE),
            patterns::Kind::Activation(_) => Kind::Arithmetic,
            patterns::Kind::Mean { axes } => kind_of_sum(axes),
            patterns::Kind::Nearest { .. } | patterns::Kind::Bilinear(_) | patterns::Kind::Identity => Kind::SameScale,
        };
        Some(Kernel { inputs: vec![pattern.input], output: pattern.output, kind })
    }

    fn kernel_of_operation(&self, op: &Operation, between: &Between) -> Option<Kernel> {
        let (constants, result) = (self.constants, op.results[0]);
        if let Some(affine) = Affine::starting_at(constants, op) {
            let is_relu =
                !affine.has_scale() && !affine.has_shift() && affine.bounds == Bounds { lower: Some(0.0), upper: None };
            let kind = if is_relu { Kind::SameScale } else { Kind::Arithmetic };
            return Some(Kernel { inputs: vec![affine.input], output: affine.output, kind });
        }
        let inputs: Vec<_> = op.operands.iter().copied().filter(|&operand| self.is_activation(operand)).collect();
        let combiner = if op.stablehlo().starts_with("reduce") { combiner_of(constants, op) } else { None };
        let bounded = Bounds::following(constants, result).1;
        let (kind, output) = match (op.stablehlo(), combiner) {
            ("reduce_window", Some(Combiner::Maximum)) => (Kind::SameScale, result),
            ("reduce_window", Some(Combiner::Sum)) => {
                (Kind::Arithmetic, Tail::following(constants, result, Some(Vec::new())).output)
            }
            ("reduce", Some(Combiner::Maximum | Combiner::Minimum)) => (Kind::SameScale, result),
            ("reduce", Some(Combiner::Sum)) => {
                let (axes, dims) = (op.attribute("dimensions")?.as_axes()?, constants.index.ty(op.operands[0]).dims()?);
                // A sum along an open axis grows with it, beyond any range that the samples have shown.
                (Some(kind_of_sum(&axes)).filter(|_| axes.iter().all(|&axis| dims[axis].is_some()))?, bounded)
            }
            ("pad", _) if constants.uniform(op.operands[1]) == Some(0.0) => (Kind::SameScale, result),
            ("maximum" | "minimum", _) if inputs.len() == 2 => (Kind::SameScale, result),
            // One scale for boxes and scores would lose the scores, and an output can stay float.
            ("concatenate", _) if constants.index.readers(result).any(|reader| !reader.results.is_empty()) => {
                (Kind::SameScale, result)
            }
            ("add" | "subtract", _) if !self.may_add_mask(op, between) => (Kind::Arithmetic, bounded),
            ("multiply", _) if op.operands[0] == op.operands[1] => (Kind::Statistic, bounded),
            ("multiply" | "abs", _) => (Kind::Arithmetic, bounded),
            ("negate", _) => (Kind::Arithmetic, result),
            ("divide", _) if constants.is_fixed(op.operands[1]) => (Kind::Arithmetic, result),
            ("convert", _) if inputs.len() == 1 => (Kind::SameScale, result),
            _ if op.name == "chlo.square" => (Kind::Statistic, result),
            ("rsqrt", _) if between.hints(op.operands[0]).is_in_norm => (Kind::Arithmetic, result),
            _ if op.is_data_movement() => (Kind::SameScale, result),
            _ => return None,
        };
        let has_constant_part = op.stablehlo() == "concatenate" && inputs.len() < op.operands.len();
        (!has_constant_part).then_some(Kernel { inputs, output, kind })
    }

    /// A mask that the model is given holds sentinels which no analysis can see.
    fn may_add_mask(&self, op: &Operation, between: &Between) -> bool {
        let index = self.constants.index;
        let is_float = |&operand: &Value| self.is_activation(operand) && !between.produced.contains(&operand);
        let is_spread = |&operand: &Value| index.definition(operand).is_some_and(Operation::is_broadcast);
        let takes_maximum = |reader: &Operation| {
            reader.stablehlo() == "reduce" && combiner_of(self.constants, reader) == Some(Combiner::Maximum)
        };
        let mut floats = op.operands.iter().filter(|operand| is_float(operand));
        floats.any(|operand| is_spread(operand) || index.readers(op.results[0]).any(takes_maximum))
    }

    /// True for a step from an argument to the first units that does no harm to the argument's own 8 bits.
    fn prepares_argument(&self, op: &Operation, kernel: &Kernel) -> bool {
        let is_argument = |input: &Value| self.constants.index.function.arguments().contains(input);
        kernel.inputs.iter().all(is_argument) && self.leads_gently_to_units(op)
    }

    fn leads_gently_to_units(&self, op: &Operation) -> bool {
        /// Channels of an image differ by less. Columns of a table may differ by any factor.
        const WIDEST_SPREAD: f64 = 2.0;
        let Some(&result) = op.results.first() else { return false };
        let output = match Affine::starting_at(self.constants, op) {
            _ if self.is_unit(op) => return true,
            Some(affine) => {
                let sizes = affine.scale.iter().map(|factor| factor.abs());
                let spread = sizes.clone().fold(0.0, f64::max) / sizes.fold(f64::INFINITY, f64::min);
                let is_image = self.constants.index.ty(result).rank() >= Some(3);
                if affine.axis.is_some() && !(is_image && spread <= WIDEST_SPREAD) {
                    return false;
                }
                affine.output
            }
            None if op.is_data_movement() || matches!(op.stablehlo(), "pad" | "concatenate" | "reduce_window") => {
                result
            }
            None => return false,
        };
        self.constants.index.readers(output).all(|reader| self.leads_gently_to_units(reader))
    }

    /// True if a unit reads `value`, or the function returns it.
    pub fn leaves_the_norm(&self, value: Value) -> bool {
        self.constants.index.readers(value).any(|reader| {
            let passes_on = reader.is_data_movement() || matches!(reader.stablehlo(), "pad" | "concatenate");
            self.is_unit(reader) || reader.results.is_empty() || (passes_on && self.leaves_the_norm(reader.results[0]))
        })
    }

    /// Of the input of an activation function that nothing else reads.
    pub fn useful_range(&self, op: &Operation, pattern: Option<&Pattern>) -> Option<(Value, Range)> {
        if let Some(floor) = op.attribute(marks::FLOOR).and_then(Attribute::as_elements) {
            return Some((op.operands[0], Range { min: floor.data().number_at(0), max: f64::INFINITY }));
        }
        let pattern = pattern.filter(|pattern| pattern.owns_its_input(self.constants.index))?;
        let patterns::Kind::Activation(activation) = pattern.kind else { return None };
        Some((pattern.input, activation.useful_range()))
    }
}

/// A sum over an image is a pool.
fn kind_of_sum(axes: &[usize]) -> Kind {
    if axes.len() > 1 { Kind::Arithmetic } else { Kind::Statistic }
}
