//! Moves the multiplication that smooths a unit's input into the norm or the unit before it.

use std::collections::HashMap;

use crate::error::Result;
use crate::ir::{self, Builder, Function, Granularity, Index, Operation, QuantizedType, Value};
use crate::model::Constants;
use crate::model::units::marks::{self, Step};
use crate::model::units::{self, ChannelMap, Geometry, Tail, Transform, Unit};
use crate::solve::Format;

/// `format_of` gives the format of each of `units` whose weight has just been solved, and so is ours to rescale.
pub fn absorb_smoothing(
    function: &mut Function,
    units: &[Unit],
    format_of: impl Fn(&Unit) -> Option<Format>,
) -> Result<()> {
    let mut edits = plan(function, &units::find_again(function, units)?, format_of);
    function.rewrite(|builder, mut op| {
        edits.apply_to(builder, &mut op);
        builder.push(op);
        Ok(())
    })?;
    for (constant, ty) in edits.types {
        function.values[constant] = function.values[constant].with_element(ty);
    }
    function.replace_uses(&edits.bypassed);
    ir::finish_pass("absorb", function)
}

fn plan(function: &Function, units: &[Unit], format_of: impl Fn(&Unit) -> Option<Format>) -> Edits {
    let index = Index::new(function);
    let constants = Constants::new(&index);
    let mut producers = HashMap::new();
    for unit in units {
        let tail = Tail::of(&constants, unit);
        producers.insert(tail.output, Producer { unit, tail, format: format_of(unit) });
    }
    let absorber = Absorber { constants: &constants, producers };

    let (mut edits, mut absorbed) = (Edits::default(), HashMap::new());
    for unit in units.iter().filter(|unit| unit.operands.iter().any(|operand| constants.is_table(operand.value))) {
        for operand in &unit.operands {
            let smoothed = index.source(operand.value, is_cast);
            if let Some(map) = absorbed.entry(smoothed).or_insert_with(|| absorber.absorb(smoothed, &mut edits)) {
                edits.marks.entry(unit.result).or_default().push((marks::INPUT_MAP, map.clone()));
            }
        }
    }
    edits
}

fn is_cast(op: &Operation) -> bool {
    let scales_rows = matches!(Step::of(op), Some(Step::Cast | Step::Rescale));
    op.is_quantize() || op.is_dequantize() || op.stablehlo() == "convert" || scales_rows
}

/// The factors of the multiplication that smooths a unit's `operand`, if that has not been absorbed.
pub fn smoothing_of(constants: &Constants, operand: Value) -> Option<Vec<f32>> {
    Some(Smoothing::behind(constants, constants.index.source(operand, is_cast))?.factors.scale)
}

/// The numbers along some axes that take the place of an operand.
struct NewConstant {
    side: usize,
    axes: Vec<usize>,
    numbers: Vec<f32>,
}

#[derive(Default)]
struct Edits {
    /// By the result of the operation that reads them.
    constants: HashMap<Value, Vec<NewConstant>>,
    types: Vec<(Value, QuantizedType)>,
    /// By the result of their unit.
    marks: HashMap<Value, Vec<(&'static str, ChannelMap)>>,
    bypassed: HashMap<Value, Value>,
}

impl Edits {
    fn apply_to(&mut self, builder: &mut Builder, op: &mut Operation) {
        let Some(&result) = op.results.first() else { return };
        for NewConstant { side, axes, numbers } in self.constants.remove(&result).unwrap_or_default() {
            // A clamp's bounds may have been scalars.
            let whole = op.operands.iter().copied().find(|&operand| builder.values[operand] == builder.values[result]);
            let like = whole.unwrap_or(op.operands[side]);
            op.operands[side] = builder.channel_constant(like, &axes, numbers.into_iter().map(f64::from));
        }
        for (key, map) in self.marks.remove(&result).unwrap_or_default() {
            op.set(key, map.to_attribute());
            if key == marks::OUTPUT_MAP {
                Transform::AbsorbedSmoothing.record_on(op);
            }
        }
    }
}

struct Producer<'a> {
    unit: &'a Unit,
    tail: Tail,
    format: Option<Format>,
}

/// The operations that smooth one input.
struct Smoothing<'a> {
    multiply: &'a Operation,
    factors: ChannelMap,
    /// What is added afterwards, if that can move too.
    shift: Option<Vec<f32>>,
}

struct Absorber<'a> {
    constants: &'a Constants<'a>,
    /// By their outputs.
    producers: HashMap<Value, Producer<'a>>,
}

impl<'a> Smoothing<'a> {
    fn behind(constants: &Constants<'a>, smoothed: Value) -> Option<Self> {
        let index = constants.index;
        let step = |value: Value, name: &str| {
            index.definition(value).filter(|op| op.stablehlo() == name && Step::of(op) == Some(Step::Smoothing))
        };
        let add = step(smoothed, "add");
        let multiply = step(add.map_or(smoothed, |add| add.operands[0]), "multiply")?;
        let axes = index.definition(multiply.operands[1])?.attribute("broadcast_dimensions")?.as_axes()?;
        let scale = constants.per_channel(multiply.operands[1], &axes)?;
        let movable_add = add.filter(|_| index.only_reader(multiply.results[0]).is_some());
        let shift = movable_add.and_then(|add| constants.per_channel(add.operands[1], &axes));
        Some(Self { multiply, factors: ChannelMap::scaling(axes, scale), shift })
    }
}

impl Absorber<'_> {
    /// Plans the removal of the smoothing that gives `smoothed`, and returns the part that has moved.
    /// The factors travel upwards until a multiplication or a weight takes them.
    fn absorb(&self, smoothed: Value, edits: &mut Edits) -> Option<ChannelMap> {
        let index = self.constants.index;
        let Smoothing { multiply, factors: mut map, mut shift } = Smoothing::behind(self.constants, smoothed)?;
        let (mut value, mut axes) = (multiply.operands[0], map.axes.clone());
        let (mut constants, mut producer) = (HashMap::new(), None);
        loop {
            index.only_reader(value)?;
            let op = index.definition(value).filter(|op| op.attribute(marks::RESULT).is_none())?;
            producer = producer.or(self.producers.get(&value));
            if let Some(producer) = producer.filter(|producer| producer.unit.result == value) {
                if producer.tail.axes != axes {
                    return None;
                }
                edits.types.push(self.rescaled(producer.unit, producer.format?, &map.scale)?);
                let output_map = ChannelMap::scaling(producer.tail.output_axes.clone(), map.scale.clone());
                edits.marks.entry(value).or_default().push((marks::OUTPUT_MAP, output_map));
                break;
            }
            if op.stablehlo() == "reshape" {
                axes = units::trailing_axes(index.ty(value), index.ty(op.operands[0]), &axes)?;
                value = op.operands[0];
                continue;
            }

            let is_varying = |&operand: &Value| self.constants.per_channel(operand, &axes).is_none();
            let varying = op.operands.iter().position(is_varying)?;
            let mut new = self.scaled_constants(op, varying, &axes, &map.scale)?;
            let is_norm_offset = op.stablehlo() == "add" && producer.is_none() && constants.is_empty();
            if let (Some(shift), [offset]) = (shift.take().filter(|_| is_norm_offset), &mut new[..]) {
                for (number, shift) in offset.numbers.iter_mut().zip(&shift) {
                    *number += shift;
                }
                map.shift = shift;
            }
            constants.insert(value, new);
            if op.stablehlo() == "multiply" {
                // A multiplication after a unit is part of it, and stays as it is if the unit is float.
                if producer.is_some() {
                    return None;
                }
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
        if !matches!((op.stablehlo(), varying), ("add" | "multiply" | "maximum" | "minimum", _) | ("clamp", 1)) {
            return None;
        }
        let mut new = Vec::new();
        for (side, &operand) in op.operands.iter().enumerate().filter(|(side, _)| *side != varying) {
            let numbers = self.constants.per_channel(operand, axes)?;
            if op.stablehlo() == "add" || numbers.iter().any(|&number| number != 0.0) {
                let numbers = numbers.iter().zip(scale).map(|(number, scale)| number * scale).collect();
                new.push(NewConstant { side, axes: axes.to_vec(), numbers });
            }
        }
        Some(new)
    }

    /// The weight constant of `unit`, and its type once each output channel is multiplied by `scale`.
    fn rescaled(&self, unit: &Unit, format: Format, scale: &[f32]) -> Option<(Value, QuantizedType)> {
        let index = self.constants.index;
        let weight = unit.operands.iter().rev().find(|operand| self.constants.is_table(operand.value))?.value;
        let serves_only_unit = |op: &Operation| {
            let only_moves = op.is_data_movement() || op.is_dequantize() || op.stablehlo() == "convert";
            only_moves && index.only_reader(op.results[0]).is_some()
        };
        let constant = index.source(weight, serves_only_unit);
        index.only_reader(constant)?;
        let ty = index.ty(constant).quantized()?;
        let is_batched = matches!(&unit.geometry, Geometry::Dot(dot) if !dot.batching[0].is_empty());
        if is_batched || ty.granularity == Granularity::Tensor || ty.scales.len() % scale.len() != 0 {
            return None;
        }
        let scales = format.rescaled(&ty.scales, &scale.iter().map(|&factor| factor.into()).collect::<Vec<_>>())?;
        Some((constant, QuantizedType { scales: scales.into(), ..(**ty).clone() }.parked(ty.scales.pager())))
    }
}
