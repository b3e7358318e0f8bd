//! Inputs whose channels can be scaled by changing only tensors that the model has already.
//!
//! A runtime with a fixed graph has no place for the multiplication that smoothing adds. But the output of a norm can be
//! scaled through its gain and bias, and that of a gated layer through the channels of the weight that is not activated.

use std::collections::{BTreeMap, HashMap};

use super::{Geometry, Unit, UnitId, Weight, WeightId, trailing_axes};
use crate::ir::Value;
use crate::model::Constants;

/// It may occur once in each entry point.
#[derive(Clone, Debug)]
pub struct ScalableInput {
    /// For each occurrence, the units that read it. Nothing else does, and nothing else reads their weights.
    pub readers: Vec<Vec<UnitId>>,
    /// Those to multiply by the factors. No other input has a vector with the same numbers.
    pub vectors: Vec<Vector>,
    /// The weight whose channels are multiplied too.
    pub producer: Option<WeightId>,
}

/// A constant with a number for each channel.
#[derive(Clone, Debug)]
pub struct Vector {
    pub numbers: Vec<f32>,
    /// For each occurrence.
    pub uses: Vec<VectorUse>,
}

#[derive(Clone, Debug)]
pub struct VectorUse {
    /// Of the operation that reads it.
    pub result: Value,
    pub side: usize,
    pub axes: Vec<usize>,
}

pub fn scalable_inputs(constants: &Constants, units: &[Unit], weights: &[Weight]) -> Vec<ScalableInput> {
    let mut readers: BTreeMap<Value, Vec<&Unit>> = BTreeMap::new();
    for unit in units.iter().filter(|unit| reads_rows(unit)) {
        readers.entry(unit.operands[0].value).or_default().push(unit);
    }
    let producers = units.iter().filter(|unit| reads_rows(unit)).map(|unit| (unit.result, unit)).collect();
    let mut by_weights: BTreeMap<Vec<_>, Vec<_>> = BTreeMap::new();
    for (input, readers) in readers {
        let mut own: Vec<_> = readers.iter().filter_map(|unit| unit.weight_id).collect();
        own.sort_unstable();
        let has_other_readers = constants.index.readers(input).count() != readers.len();
        let mut found = ScalableInput {
            readers: vec![readers.iter().map(|unit| unit.id).collect()],
            vectors: Vec::new(),
            producer: None,
        };
        let axes = readers[0].axes_of_a_row(0);
        let is_scalable = !has_other_readers && found.trace(constants, &producers, input, axes).is_some();
        by_weights.entry(own).or_default().push(is_scalable.then_some(found));
    }

    let mut all = Vec::new();
    for (own, occurrences) in by_weights {
        let count = occurrences.len();
        let joined = occurrences.into_iter().reduce(|all, next| all?.joined(next?)).flatten();
        let has_all_uses = |input: &ScalableInput| {
            own.iter().chain(&input.producer).all(|&weight| weights[weight].uses.len() == count)
        };
        all.extend(joined.filter(has_all_uses));
    }
    let vectors: Vec<_> = all.iter().flat_map(|input| &input.vectors).map(|vector| vector.numbers.clone()).collect();
    let is_unique = |vector: &Vector| vectors.iter().filter(|numbers| **numbers == vector.numbers).count() == 1;
    all.retain(|input| input.vectors.iter().all(is_unique));
    all
}

/// True for a plain layer: rows of activations, times a matrix.
fn reads_rows(unit: &Unit) -> bool {
    let is_plain = matches!(&unit.geometry, Geometry::Dot(dot) if dot.batching[0].is_empty());
    is_plain
        && unit.weight().is_some_and(|(side, view)| side == 1 && view.shape.len() == 2)
        && unit.operands[0].ty.rank().is_some_and(|rank| unit.axes_of_a_row(0) == [rank.max(1) - 1])
}

impl ScalableInput {
    /// Goes upwards from `value` until a multiplication or a weight takes the factors.
    fn trace(
        &mut self,
        constants: &Constants,
        producers: &HashMap<Value, &Unit>,
        value: Value,
        axes: Vec<usize>,
    ) -> Option<()> {
        let index = constants.index;
        let op = index.definition(value)?;
        if let Some(unit) = producers.get(&value) {
            self.producer = unit.weight_id;
            return (unit.result_channels(1) == axes).then_some(());
        }
        let go_on = |found: &mut Self, operand: Value, axes: Vec<usize>| {
            index.only_reader(operand)?;
            found.trace(constants, producers, operand, axes)
        };
        let vector = op.operands.iter().enumerate().find_map(|(side, &operand)| {
            let numbers = constants.per_channel(operand, &axes)?;
            Some((side, Vector { numbers, uses: vec![VectorUse { result: value, side, axes: axes.clone() }] }))
        });
        match (op.stablehlo(), vector) {
            ("convert", _) => go_on(self, op.operands[0], axes),
            ("reshape", _) => {
                go_on(self, op.operands[0], trailing_axes(index.ty(value), index.ty(op.operands[0]), &axes)?)
            }
            ("add" | "maximum", Some((side, vector))) if vector.numbers.iter().all(|&number| number == 0.0) => {
                go_on(self, op.operands[1 - side], axes)
            }
            ("add", Some((side, vector))) => {
                self.vectors.push(vector);
                go_on(self, op.operands[1 - side], axes)
            }
            ("multiply", Some((_, vector))) => {
                self.vectors.push(vector);
                Some(())
            }
            ("multiply", None) => op.operands.iter().rev().find_map(|&operand| {
                let mut tried = self.clone();
                go_on(&mut tried, operand, axes.clone()).filter(|()| tried.producer.is_some())?;
                *self = tried;
                Some(())
            }),
            _ => None,
        }
    }

    /// `None` unless the two take their factors through the same tensors.
    fn joined(mut self, other: Self) -> Option<Self> {
        let numbers = |input: &Self| input.vectors.iter().map(|vector| vector.numbers.clone()).collect::<Vec<_>>();
        if self.producer != other.producer || numbers(&self) != numbers(&other) {
            return None;
        }
        self.readers.extend(other.readers);
        for (vector, other) in self.vectors.iter_mut().zip(other.vectors) {
            vector.uses.extend(other.uses);
        }
        Some(self)
    }
}
