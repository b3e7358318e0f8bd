//! The values between units that statistics files have always held, as `between:0`, `between:1` and so on.
//!
//! A file knows them by those numbers alone, so this choice can never change. `units::Between` covers more.

use std::collections::{HashMap, HashSet};

use crate::ir::{Attribute, Operation, Value};
use crate::model::Constants;
use crate::model::units::{Masks, Tail, Unit};

enum Kind {
    /// The result holds values of the operands, so it keeps their scale.
    SameScale,
    /// The result, after any scalar factor and activation, has a range of its own.
    Arithmetic,
}

/// The values that bring new numbers into adds, pools, concatenations and units, in no order.
pub fn find(constants: &Constants, units: &[&Unit]) -> Vec<Value> {
    let index = constants.index;
    let by_result: HashMap<_, _> = units.iter().map(|unit| (unit.result, *unit)).collect();
    let operations = index.function.operations();
    let order = operations.iter().enumerate().flat_map(|(at, op)| op.results.iter().map(move |&value| (value, at)));
    let finder = Finder { constants, masks: Masks::find(index), order: order.collect(), by_result };
    let (mut sources, mut known) = (Vec::new(), HashSet::new());
    let (mut produced, mut covered) = (HashSet::new(), HashSet::new());
    for op in operations.into_iter().filter(|op| !op.results.is_empty()) {
        let result = op.results[0];
        if covered.contains(&result) || !finder.is_activation(result) {
            continue;
        }
        let activations = op.operands.iter().copied().filter(|&operand| finder.is_activation(operand));
        let (inputs, output): (Vec<_>, _) = match (finder.by_result.get(&result), finder.kind_of(op, &produced)) {
            (Some(unit), _) => (unit.activations().map(|(_, value)| value).collect(), Tail::of(constants, unit).output),
            (None, Some(Kind::Arithmetic)) => {
                (activations.collect(), Tail::following(constants, result, Some(Vec::new())).output)
            }
            (None, Some(Kind::SameScale)) => {
                known.insert(result);
                (activations.collect(), result)
            }
            (None, None) => continue,
        };
        sources.extend(inputs.into_iter().chain([output]).filter(|&value| known.insert(value)));
        produced.insert(output);
        let next = |&value: &Value| index.only_reader(value).filter(|_| value != output).map(|op| op.results[0]);
        covered.extend(std::iter::successors(Some(result), next));
    }
    sources
}

struct Finder<'a> {
    constants: &'a Constants<'a>,
    masks: Masks,
    order: HashMap<Value, usize>,
    by_result: HashMap<Value, &'a Unit>,
}

impl Finder<'_> {
    fn is_activation(&self, value: Value) -> bool {
        let index = self.constants.index;
        index.ty(value).is_float() && !self.constants.is_table(value) && index.splat(value).is_none()
    }

    fn kind_of(&self, op: &Operation, produced: &HashSet<Value>) -> Option<Kind> {
        let index = self.constants.index;
        let is_integer = |side: usize| produced.contains(&op.operands[side]);
        if !(0..op.operands.len()).any(is_integer) || self.masks.sentinel(op.results[0]).is_some() {
            return None;
        }
        let is_zero = |side: usize| index.splat(op.operands[side]) == Some(0.0);
        let combiner = op.blocks().next().filter(|body| body.operations.len() == 2 && op.results.len() == 1);
        match (op.stablehlo(), combiner.map(|body| body.operations[0].stablehlo())) {
            ("reduce_window", Some("maximum")) => Some(Kind::SameScale),
            ("reduce_window", Some("add")) => Some(Kind::Arithmetic),
            ("reduce", Some(name @ ("add" | "maximum"))) if self.is_pool(op) => {
                Some(if name == "add" { Kind::Arithmetic } else { Kind::SameScale })
            }
            ("pad", _) if is_zero(1) => Some(Kind::SameScale),
            ("maximum", _) if is_zero(0) || is_zero(1) => Some(Kind::SameScale),
            // One scale for boxes and scores would lose the scores, and an output can stay float.
            ("concatenate", _) if index.readers(op.results[0]).any(|reader| !reader.results.is_empty()) => {
                op.operands.iter().all(|&part| self.is_activation(part)).then_some(Kind::SameScale)
            }
            ("add", _) if self.is_residual(op, &is_integer) => Some(Kind::Arithmetic),
            _ => (op.is_data_movement() && !op.is_broadcast() && is_integer(0)).then_some(Kind::SameScale),
        }
    }

    /// A reduction over an image, or one that a unit reads. A norm's or a softmax's is neither.
    fn is_pool(&self, op: &Operation) -> bool {
        let output = Tail::following(self.constants, op.results[0], Some(Vec::new())).output;
        let is_unit =
            |reader: &Operation| reader.results.first().is_some_and(|result| self.by_result.contains_key(result));
        op.attribute("dimensions").and_then(Attribute::as_axes).is_some_and(|axes| axes.len() > 1)
            || self.constants.index.readers(output).any(is_unit)
    }

    /// Tells a shortcut from a step of an activation function, and from a mask before a softmax.
    fn is_residual(&self, op: &Operation, is_integer: &dyn Fn(usize) -> bool) -> bool {
        let index = self.constants.index;
        let position = |side: usize| self.order.get(&op.operands[side]);
        let is_whole = |&operand: &Value| {
            self.is_activation(operand) && !index.definition(operand).is_some_and(Operation::is_broadcast)
        };
        let takes_maximum = |reader: &Operation| {
            reader.stablehlo() == "reduce" && reader.blocks().any(|body| body.operations[0].stablehlo() == "maximum")
        };
        op.operands.iter().all(is_whole)
            && is_integer(usize::from(position(1) > position(0)))
            && !index.readers(op.results[0]).any(takes_maximum)
    }
}
