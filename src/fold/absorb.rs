//! Moves the multiplication that smooths a unit's input into the norm or the unit before it.

use std::collections::HashMap;

use crate::error::Result;
use crate::ir::{Function, Granularity, Index, Operation, QuantizedType, Value};
use crate::units::marks::{self, Step};
use crate::units::{self, ChannelMap, Constants, Geometry, Tail, Unit};

/// `may_rescale` tells by position which units' weight scales are ours to change.
pub fn absorb_smoothing(function: &mut Function, may_rescale: impl Fn(usize) -> bool) -> Result<()> {
    let mut edits = Edits::default();
    {
        let (index, units) = (Index::new(function), units::find(function)?);
        let constants = Constants::new(&index);
        let producers =
            units.iter().enumerate().map(|(position, unit)| (Tail::of(&constants, unit), unit, may_rescale(position)));
        let absorber = Absorber {
            constants: &constants,
            producers: producers.map(|producer| (producer.0.output, producer)).collect(),
        };
        let mut absorbed = HashMap::new();
        for unit in units.iter().filter(|unit| unit.operands.iter().any(|operand| constants.is_table(operand.value))) {
            for operand in &unit.operands {
                let smoothed = index
                    .source(operand.value, |op| op.is_quantize() || op.is_dequantize() || op.stablehlo() == "convert");
                let map = absorbed.entry(smoothed).or_insert_with(|| absorber.absorb(smoothed, &mut edits));
                edits.marks.entry(unit.result).or_default().extend(map.clone().map(|map| (marks::INPUT_MAP, map)));
            }
        }
    }
    function.rewrite(|builder, mut op| {
        for (side, axes, numbers) in
            op.results.first().and_then(|result| edits.constants.remove(result)).unwrap_or_default()
        {
            let like =
                op.operands.iter().copied().find(|&operand| builder.values[operand] == builder.values[op.results[0]]);
            op.operands[side] =
                builder.channel_constant(like.unwrap_or(op.operands[side]), &axes, numbers.into_iter().map(f64::from));
        }
        for (key, map) in op.results.first().and_then(|result| edits.marks.remove(result)).unwrap_or_default() {
            op.set(key, map.to_attribute());
        }
        builder.push(op);
        Ok(())
    })?;
    for (constant, ty) in edits.types {
        function.values[constant] = function.values[constant].with_element(ty);
    }
    function.replace_uses(&edits.bypassed);
    function.remove_dead_code();
    Ok(())
}

/// An operand's position, and the numbers along some axes that take its place.
type NewConstant = (usize, Vec<usize>, Vec<f32>);

#[derive(Default)]
struct Edits {
    /// By the result of the operation that reads them.
    constants: HashMap<Value, Vec<NewConstant>>,
    types: Vec<(Value, QuantizedType)>,
    /// By the result of their unit.
    marks: HashMap<Value, Vec<(&'static str, ChannelMap)>>,
    bypassed: HashMap<Value, Value>,
}

struct Absorber<'a> {
    constants: &'a Constants<'a>,
    /// Each unit by its output, and whether its scales may change.
    producers: HashMap<Value, (Tail, &'a Unit, bool)>,
}

impl Absorber<'_> {
    /// Plans the removal of the smoothing that gives `smoothed`, and returns the part that has moved.
    fn absorb(&self, smoothed: Value, edits: &mut Edits) -> Option<ChannelMap> {
        let index = self.constants.index;
        let step = |value: Value, name: &str| {
            index.definition(value).filter(|op| op.stablehlo() == name && Step::of(op) == Some(Step::Smoothing))
        };
        let add = step(smoothed, "add");
        let multiply = step(add.map_or(smoothed, |add| add.operands[0]), "multiply")?;
        let axes = index.definition(multiply.operands[1])?.attribute("broadcast_dimensions")?.as_axes()?;
        let mut map = ChannelMap::scaling(axes.clone(), self.constants.per_channel(multiply.operands[1], &axes)?);
        let mut shift = add
            .filter(|_| index.only_reader(multiply.results[0]).is_some())
            .and_then(|add| self.constants.per_channel(add.operands[1], &axes));

        let (mut value, mut axes, mut constants, mut producer) = (multiply.operands[0], axes, HashMap::new(), None);
        loop {
            index.only_reader(value)?;
            producer = producer.or(self.producers.get(&value));
            let op = index.definition(value)?;
            if let Some((tail, unit, may_rescale)) = producer.filter(|(_, unit, _)| unit.result == value) {
                edits.types.push(self.rescaled(unit, &map.scale).filter(|_| *may_rescale && tail.axes == axes)?);
                edits
                    .marks
                    .entry(value)
                    .or_default()
                    .push((marks::OUTPUT_MAP, ChannelMap::scaling(tail.output_axes.clone(), map.scale.clone())));
                break;
            }
            if op.stablehlo() == "reshape" {
                (value, axes) =
                    (op.operands[0], units::trailing_axes(index.ty(value), index.ty(op.operands[0]), &axes)?);
                continue;
            }
            let varying =
                op.operands.iter().position(|&operand| self.constants.per_channel(operand, &axes).is_none())?;
            let mut new = self.scaled_constants(op, varying, &axes, &map.scale)?;
            let is_norm_offset = op.stablehlo() == "add" && producer.is_none() && constants.is_empty();
            if let Some(shift) = shift.take().filter(|_| is_norm_offset) {
                new.iter_mut().for_each(|(.., numbers)| {
                    numbers.iter_mut().zip(&shift).for_each(|(number, shift)| *number += shift)
                });
                map.shift = shift;
            }
            constants.insert(value, new);
            // A multiplication after a unit is part of it, and stays as it is if the unit is float.
            if op.stablehlo() == "multiply" {
                producer.is_none().then_some(())?;
                break;
            }
            value = op.operands[varying];
        }
        edits.constants.extend(constants);
        edits.bypassed.insert(if map.has_shift() { smoothed } else { multiply.results[0] }, multiply.operands[0]);
        Some(map)
    }

    /// The constants of `op` for a result that is multiplied by `scale`. ReLU6 gets a bound per channel.
    fn scaled_constants(
        &self,
        op: &Operation,
        varying: usize,
        axes: &[usize],
        scale: &[f32],
    ) -> Option<Vec<NewConstant>> {
        matches!((op.stablehlo(), varying), ("add" | "multiply" | "maximum" | "minimum", _) | ("clamp", 1))
            .then_some(())?;
        let mut new = Vec::new();
        for (side, &operand) in op.operands.iter().enumerate().filter(|(side, _)| *side != varying) {
            let numbers = self.constants.per_channel(operand, axes)?;
            if op.stablehlo() == "add" || numbers.iter().any(|&number| number != 0.0) {
                new.push((
                    side,
                    axes.to_vec(),
                    numbers.iter().zip(scale).map(|(number, scale)| number * scale).collect(),
                ));
            }
        }
        Some(new)
    }

    /// The weight constant of `unit`, and its type once each output channel is multiplied by `scale`.
    fn rescaled(&self, unit: &Unit, scale: &[f32]) -> Option<(Value, QuantizedType)> {
        let index = self.constants.index;
        let weight = unit.operands.iter().rev().find(|operand| self.constants.is_table(operand.value))?.value;
        let is_own = |op: &Operation| {
            index.only_reader(op.results[0]).is_some()
                && (op.is_data_movement() || op.is_dequantize() || op.stablehlo() == "convert")
        };
        let constant = Some(index.source(weight, is_own)).filter(|&constant| index.only_reader(constant).is_some())?;
        let is_batched = matches!(&unit.geometry, Geometry::Dot(dot) if !dot.batching[0].is_empty());
        let ty = index
            .ty(constant)
            .quantized()
            .filter(|ty| ty.granularity != Granularity::Tensor && ty.scales.len() % scale.len() == 0 && !is_batched)?;
        let scales = ty.scales.iter().zip(scale.iter().cycle()).map(|(own, &factor)| own * f64::from(factor)).collect();
        Some((constant, QuantizedType { scales, ..(**ty).clone() }))
    }
}
