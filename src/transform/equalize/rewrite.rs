//! Puts the factors into weights, biases and gates.

use std::collections::HashMap;

use super::factors::Factors;
use super::groups::{Group, channels_read, floor_of};
use crate::error::Result;
use crate::ir::{self, Builder, Function, Operation, Scalar, Tensor, Value};
use crate::model::Constants;
use crate::model::patterns::{Activation, Kind};
use crate::model::units::{ChannelMap, Tail, Transform, Unit, marks};

/// Each is keyed by the result of the operation that it changes.
#[derive(Default)]
pub struct Edits {
    weights: HashMap<Value, Tensor>,
    marks: HashMap<Value, Vec<(&'static str, ChannelMap)>>,
    biases: HashMap<Value, (usize, Vec<f32>)>,
    gates: HashMap<Value, Gate>,
}

/// An activation function `x * gate(x)` whose input has factors. The gate undoes them, and the product keeps them.
struct Gate {
    input: Value,
    is_hard: bool,
    factors: ChannelMap,
    floor: Option<f32>,
}

impl Edits {
    pub fn of(constants: &Constants, groups: &[Group], factors: &[Option<Factors>]) -> Result<Self> {
        let mut edits = Self::default();
        for (group, factors) in groups.iter().zip(factors) {
            let Some(Factors { scale: factors, floor }) = factors else { continue };
            let along = |axis: usize| ChannelMap::scaling(vec![axis], factors.clone());
            for unit in &group.producers {
                for (weight, factor) in
                    edits.weights_of(constants, unit)?.data_mut::<f32>().iter_mut().zip(factors.iter().cycle())
                {
                    *weight *= factor;
                }
                let map = along(Tail::of(constants, unit).output_axes[0]);
                edits.marks.entry(unit.result).or_default().push((marks::OUTPUT_MAP, map));
            }
            for (unit, input) in &group.consumers {
                let weights = edits.weights_of(constants, unit)?;
                let channels = channels_read(unit, weights.shape());
                for (weight, channel) in weights.data_mut::<f32>().iter_mut().zip(channels) {
                    *weight /= factors[channel];
                }
                edits.marks.entry(unit.result).or_default().push((marks::INPUT_MAP, along(input.axis)));
            }
            for sum in &group.biases {
                let bias = constants
                    .index
                    .definition(sum.value)
                    .and_then(|add| constants.per_channel(add.operands[1], &[sum.axis]));
                let scaled = bias.iter().flatten().zip(factors).map(|(bias, factor)| bias * factor);
                edits.biases.insert(sum.value, (sum.axis, scaled.collect()));
            }
            for (pattern, axis) in &group.gated {
                let gate = Gate {
                    input: pattern.input,
                    is_hard: pattern.kind == Kind::Activation(Activation::HardSwish),
                    factors: along(*axis),
                    floor: floor_of(constants, pattern).map(|_| *floor),
                };
                edits.gates.insert(pattern.output, gate);
            }
            for unit in group.producers.iter().chain(group.consumers.iter().map(|(unit, _)| unit)) {
                let pager = constants.origin(unit.operands[1].value).and_then(Tensor::pager);
                edits.weights.entry(unit.result).and_modify(|weights| *weights = weights.clone().parked(pager));
            }
        }
        Ok(edits)
    }

    fn weights_of(&mut self, constants: &Constants, unit: &Unit) -> Result<&mut Tensor> {
        let stored = constants.get(unit.operands[1].value)?;
        Ok(self.weights.entry(unit.result).or_insert_with(|| Tensor::new(stored.shape(), stored.to_f32().into_owned())))
    }

    pub fn apply(mut self, function: &mut Function) -> Result<()> {
        function.rewrite(|builder, op| {
            match op.results.first().and_then(|result| self.gates.remove(result)) {
                Some(gate) => gate.emit(builder, op.results[0]),
                None => self.emit(builder, op),
            }
            Ok(())
        })?;
        ir::finish_pass("equalize", function)
    }

    fn emit(&mut self, builder: &mut Builder, mut op: Operation) {
        let Some(&result) = op.results.first() else { return builder.push(op) };
        if let Some(weights) = self.weights.remove(&result) {
            op.operands[1] = builder.constant(weights);
            Transform::Equalization.record_on(&mut op);
        }
        if let Some((axis, bias)) = self.biases.remove(&result) {
            op.operands[1] = builder.channel_constant(op.operands[0], &[axis], bias.into_iter().map(f64::from));
        }
        for (key, map) in self.marks.remove(&result).unwrap_or_default() {
            op.set(key, map.to_attribute());
        }
        builder.push(op);
    }
}

impl Gate {
    fn emit(&self, builder: &mut Builder, result: Value) {
        let slope = if self.is_hard { 1.0 / 6.0 } else { 1.0 };
        let undone = self.factors.scale.iter().map(|&factor| slope / f64::from(factor));
        let mut gate = builder.per_channel("stablehlo.multiply", self.input, &self.factors.axes, undone);
        if self.is_hard {
            for (name, number) in [("stablehlo.add", 0.5), ("stablehlo.maximum", 0.0), ("stablehlo.minimum", 1.0)] {
                gate = builder.binary_with(name, gate, number);
            }
        } else {
            gate = builder.unary("stablehlo.logistic", gate);
        }
        let product = builder.binary("stablehlo.multiply", self.input, gate);
        if let (Some(floor), Some(op)) = (self.floor, builder.last_mut()) {
            op.set(marks::FLOOR, Tensor::from_numbers(Scalar::F32, &[], [floor.into()]).into());
        }
        builder.define(result, product);
    }
}
