//! What lies between units and can stay in integers: adds, pools, concatenations, data movement.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Constants, Masks, Tail, Unit, marks};
use crate::ir::{Attribute, Operation, Value};

/// The tensors that `--full-integer` quantizes.
#[derive(Clone, Debug, Default)]
pub struct Between {
    /// Tensors that must share one scale, by the ones among them that bring in new values.
    pub classes: Vec<Vec<Value>>,
    pub class_of: HashMap<Value, usize>,
    /// The values that are quantized where they are made.
    pub produced: HashSet<Value>,
    /// The first results of the operations, other than units, that read quantized operands.
    pub readers: HashSet<Value>,
    /// How many operations of each name still compute on float activations.
    pub still_float: BTreeMap<String, usize>,
}

enum Kind {
    /// The result holds values of the operands, so it keeps their scale.
    SameScale,
    /// The result, after any scalar factor and activation, has a range of its own.
    Arithmetic,
}

impl Between {
    /// `units` are the ones whose activations are quantized.
    pub fn find(constants: &Constants, units: &[&Unit]) -> Self {
        let index = constants.index;
        let masks = Masks::find(index);
        let by_result: HashMap<_, _> = units.iter().map(|unit| (unit.result, *unit)).collect();
        let operations = index.function.operations();
        let order = operations.iter().enumerate().flat_map(|(at, op)| op.results.iter().map(move |&value| (value, at)));
        let finder = Finder { constants, masks, order: order.collect(), by_result };
        let (mut between, mut covered) = (Self::default(), HashSet::new());
        for op in operations.into_iter().filter(|op| !op.results.is_empty()) {
            let result = op.results[0];
            if covered.contains(&result) || !finder.is_activation(result) {
                continue;
            }
            let output = if let Some(unit) = finder.by_result.get(&result) {
                for (_, value) in unit.activations() {
                    between.class(value);
                }
                Tail::of(constants, unit).output
            } else {
                let Some(kind) = finder.kind_of(op, &between) else {
                    let computes = !op.is_data_movement() && op.quant().is_empty() && !marks::is_trip_boundary(op);
                    if computes && index.ty(result).rank() != Some(0) {
                        *between.still_float.entry(op.name.rsplit('.').next().unwrap_or("").into()).or_default() += 1;
                    }
                    continue;
                };
                let operands = op.operands.iter().filter(|&&operand| finder.is_activation(operand));
                let classes: Vec<_> = operands.map(|&operand| between.class(operand)).collect();
                between.readers.insert(result);
                match kind {
                    Kind::SameScale => between.join(&classes, result),
                    Kind::Arithmetic => Tail::following(constants, result, Some(Vec::new())).output,
                }
            };
            between.class(output);
            between.produced.insert(output);
            let next = |&value: &Value| index.only_reader(value).filter(|_| value != output).map(|op| op.results[0]);
            covered.extend(std::iter::successors(Some(result), next));
        }
        between
    }

    fn class(&mut self, value: Value) -> usize {
        *self.class_of.entry(value).or_insert_with(|| {
            self.classes.push(vec![value]);
            self.classes.len() - 1
        })
    }

    fn join(&mut self, classes: &[usize], result: Value) -> Value {
        let first = classes[0];
        for &other in classes.iter().filter(|&&other| other != first) {
            let sources = std::mem::take(&mut self.classes[other]);
            self.classes[first].extend(sources);
            for class in self.class_of.values_mut().filter(|class| **class == other) {
                *class = first;
            }
        }
        self.class_of.insert(result, first);
        result
    }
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

    fn kind_of(&self, op: &Operation, between: &Between) -> Option<Kind> {
        let index = self.constants.index;
        let is_integer = |side: usize| between.produced.contains(&op.operands[side]);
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
