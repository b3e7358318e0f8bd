//! Emits the body of a loop: one operation for those that play the same part in all its layers.

use std::collections::HashMap;

use super::copy_operation;
use super::lanes::{Lanes, Pattern, are_unlike_constants, operand_lanes};
use super::layer_marks::{self, absent, mark, marks_of, parameter_marks, record_marks};
use crate::ir::{Attribute, Attributes, Builder, CastDialect, Operation, QuantizedType, Scalar, Value};
use crate::model::Constants;
use crate::model::units::marks;

pub(super) struct Roller<'a, 'v> {
    pub constants: &'a Constants<'a>,
    pub body: Builder<'v>,
    /// What goes ahead of the loop.
    pub prelude: Vec<Operation>,
    /// The value in the loop that stands for some lanes.
    pub rolled: HashMap<Lanes, Value>,
    pub counter: Value,
}

impl<'a> Roller<'a, '_> {
    pub fn roll(&mut self, wanted: Lanes) -> Option<Value> {
        // A layer may be too long for recursion.
        let mut pending = vec![wanted.clone()];
        while let Some(lanes) = pending.pop() {
            if self.rolled.contains_key(&lanes) {
                continue;
            }
            let pattern = Pattern::of(self.constants, &lanes)?;
            let mut missing = pattern.inputs(self.constants);
            missing.retain(|input| !self.rolled.contains_key(input));
            if missing.is_empty() {
                self.emit(lanes, pattern)?;
            } else {
                pending.push(lanes);
                pending.extend(missing.into_iter().rev());
            }
        }
        Some(self.rolled[&wanted])
    }

    fn emit(&mut self, lanes: Lanes, pattern: Pattern<'a>) -> Option<()> {
        let value = match pattern {
            Pattern::Invariant(value) => value,
            Pattern::Constants(operations) => self.emit_constants(&operations)?,
            Pattern::Weights(operations) => self.emit_weights(&operations)?,
            Pattern::Casts(pairs) => self.emit_casts(&pairs)?,
            Pattern::Padded { steps, inputs } => self.emit_padded(&steps, self.rolled[&inputs])?,
            Pattern::Alike { operations, captured } => return self.emit_alike(&operations, &captured),
        };
        self.rolled.insert(lanes, value);
        Some(())
    }

    fn emit_alike(&mut self, operations: &[&Operation], captured: &[Lanes]) -> Option<()> {
        let mut renamed = captured.iter().map(|lanes| (lanes[0], self.rolled[lanes])).collect();
        let mut op = copy_operation(operations[0], &mut renamed, self.body.values);
        let operands: Vec<_> = (0..op.operands.len()).map(|side| operand_lanes(operations, side)).collect();
        let varying = operands.iter().find_map(|lanes| self.rolled.get(lanes)).copied();
        for (operand, lanes) in op.operands.iter_mut().zip(&operands) {
            if !are_unlike_constants(self.constants, lanes) {
                *operand = self.rolled[lanes];
                continue;
            }
            let present: Vec<_> = lanes.iter().copied().map(Some).collect();
            *operand = self.emit_spread(&present, 0.0, varying)?;
        }
        record_marks(&mut op, operations.iter().map(|op| marks_of(op)).collect());
        for (slot, &result) in op.results.iter().enumerate() {
            self.rolled.insert(operations.iter().map(|op| op.results[slot]).collect(), result);
        }
        self.body.push(op);
        Some(())
    }

    fn emit_padded(&mut self, steps: &[Option<&Operation>], input: Value) -> Option<Value> {
        let model = steps.iter().flatten().next()?;
        let neutral = if matches!(model.stablehlo(), "add" | "subtract") { 0.0 } else { 1.0 };
        let operands: Vec<_> = steps.iter().map(|step| step.map(|op| op.operands[1])).collect();
        let constant = self.emit_spread(&operands, neutral, Some(input))?;
        let result = self.body.values.add(self.body.ty(input));
        let mut op = Operation { operands: vec![input, constant], results: vec![result], ..(*model).clone() };
        record_marks(&mut op, steps.iter().map(|step| step.map_or_else(absent, marks_of)).collect());
        self.body.push(op);
        Some(result)
    }

    /// A type cannot change from trip to trip. So the cast has a scale of one, and arithmetic around
    /// it applies each layer's own scale and zero point.
    fn emit_casts(&mut self, pairs: &[[&Operation; 2]]) -> Option<Value> {
        let index = self.constants.index;
        let types: Vec<_> =
            pairs.iter().map(|[quantize, _]| index.ty(quantize.results[0]).quantized()).collect::<Option<_>>()?;
        let [quantize, dequantize] = pairs[0];
        let input = self.rolled[&pairs.iter().map(|[quantize, _]| quantize.operands[0]).collect::<Lanes>()];
        let is_f32 = |value: Value| index.ty(value).scalar() == Some(Scalar::F32);
        if !is_f32(quantize.operands[0]) || !is_f32(dequantize.results[0]) {
            return None;
        }
        self.body.stand_in_for(quantize);
        let scale = self.emit_numbers(types.iter().map(|ty| ty.scales[0]), input);
        let zero_point = self.emit_numbers(types.iter().map(|ty| ty.zero_points[0] as f64), input);
        let layers = pairs.len();

        let steps = self.emit_scaffolding("stablehlo.divide", &[input, scale], layers);
        let shifted = self.emit_scaffolding("stablehlo.add", &[steps, zero_point], layers);
        let unit_type = QuantizedType { scales: vec![1.0].into(), zero_points: vec![0].into(), ..(**types[0]).clone() };
        let cast = self.body.op(quantize.name.clone(), &[shifted], self.body.ty(input).with_element(unit_type));
        self.mark_last(types.iter().map(|ty| parameter_marks(ty)));

        let reinterpret = match CastDialect::used_by(index.function) {
            Some(dialect) if !quantize.quant().is_empty() => dialect.op_name("scast"),
            _ => "stablehlo.bitcast_convert".to_owned(),
        };
        let codes = self.body.op(reinterpret, &[cast], self.body.ty(input).with_element(types[0].storage.scalar));
        self.mark_last(vec![mark(layer_marks::DEQUANTIZE, Attribute::string(&dequantize.name)); layers]);
        let real = self.body.convert(codes, Scalar::F32);
        self.mark_last(vec![absent(); layers]);
        let levels = self.emit_scaffolding("stablehlo.subtract", &[real, zero_point], layers);
        Some(self.emit_scaffolding("stablehlo.multiply", &[levels, scale], layers))
    }

    /// An operation that the loop needs and its layers do not.
    fn emit_scaffolding(&mut self, name: &'static str, operands: &[Value; 2], layers: usize) -> Value {
        let result = self.body.binary(name, operands[0], operands[1]);
        self.mark_last(vec![absent(); layers]);
        result
    }

    pub(super) fn mark_last(&mut self, layers: impl IntoIterator<Item = Attributes>) {
        if let Some(op) = self.body.last_mut() {
            op.set(marks::LAYERS, Attribute::Array(layers.into_iter().map(Attribute::Dictionary).collect()));
        }
    }
}
