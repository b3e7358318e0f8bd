//! Makes a loop of its layers again.

use std::collections::HashMap;

use super::lanes::{Lanes, Pattern, are_unlike_constants, operand_lanes};
use super::{copy_operation, layer_marks, stacks};
use crate::error::Result;
use crate::ir::{
    Attribute, Attributes, Block, Builder, CastDialect, Elements, FloatKind, Function, Granularity, Index, Operation,
    QuantizedType, Scalar, Tensor, Type, Value, Values, row_major_strides,
};
use crate::units::{Constants, marks, without_trip};
use crate::{passes, wording};

/// Rolls every loop whose layers differ only in their constants. Returns a note on the others.
pub fn roll(function: &mut Function) -> Result<Option<String>> {
    for name in loop_names(function) {
        let mut values = function.values.clone();
        let Some(operations) = rolled_loop(function, &name, &mut values) else { continue };
        function.values = values;
        let body = &mut function.body_mut().operations;
        if let Some(last) = body.iter().rposition(|op| is_boundary_of(op, &name)) {
            body.splice(last..=last, operations);
        }
        passes::finish("roll", function)?;
    }
    dissolve(function, "its layers differ in more than their constants")
}

/// Leaves the layers one after the other, for `reason`. Returns a note, if there are any.
pub fn dissolve(function: &mut Function, reason: &str) -> Result<Option<String>> {
    let names = loop_names(function);
    if names.is_empty() {
        return Ok(None);
    }
    let boundaries = function.body().operations.iter().filter(|op| marks::is_trip_boundary(op));
    let passed_on = boundaries.flat_map(|op| op.results.iter().copied().zip(op.operands.iter().copied())).collect();
    function.replace_uses(&passed_on);
    passes::finish("dissolve", function)?;
    Ok(Some(format!("the loop around {} is written out layer by layer, since {reason}", wording::list(&names))))
}

fn is_boundary_of(op: &Operation, name: &str) -> bool {
    marks::is_trip_boundary(op) && marks::text(op, marks::BOUNDARY) == Some(name)
}

fn loop_names(function: &Function) -> Vec<String> {
    let boundaries = function.body().operations.iter().filter(|op| marks::is_trip_boundary(op));
    let mut names: Vec<_> = boundaries.filter_map(|op| marks::text(op, marks::BOUNDARY)).map(str::to_owned).collect();
    names.dedup();
    names
}

/// The stacks, and the loop that takes the place of the last boundary.
fn rolled_loop(function: &Function, name: &str, values: &mut Values) -> Option<Vec<Operation>> {
    let index = Index::new(function);
    let boundaries: Vec<_> = function.body().operations.iter().filter(|op| is_boundary_of(op, name)).collect();
    let (last, starts) = boundaries.split_last().filter(|(_, starts)| starts.len() > 1)?;
    let state_types = |op: &Operation| op.results.iter().map(|&value| index.ty(value).clone()).collect::<Vec<_>>();
    if starts.iter().any(|op| state_types(op) != state_types(last)) {
        return None;
    }
    let types = [vec![Type::tensor(&[], Scalar::I32)], state_types(last)].concat();
    let arguments: Vec<_> = types.iter().map(|ty| values.add(ty.clone())).collect();

    let mut roller = Roller {
        constants: &Constants::new(&index),
        body: Builder::new(values),
        prelude: Vec::new(),
        rolled: HashMap::new(),
        counter: arguments[0],
    };
    for (slot, &argument) in arguments[1..].iter().enumerate() {
        roller.rolled.insert(starts.iter().map(|op| op.results[slot]).collect(), argument);
    }
    let mut returned = vec![roller.body.binary_with("stablehlo.add", roller.counter, 1.0)];
    for slot in 0..last.operands.len() {
        returned.push(roller.roll(operand_lanes(&boundaries[1..], slot))?);
    }
    let Roller { mut body, mut prelude, .. } = roller;
    body.emit(Operation::new("stablehlo.return", &returned, &[]));
    let body = Block::new(arguments, body.finish());

    let mut builder = Builder::new(values);
    builder.stand_in_for(last);
    let zero = builder.scalar(Scalar::I32, 0.0);
    let condition = builder.region(&types, |condition, state| {
        let limit = condition.scalar(Scalar::I32, starts.len() as f64);
        vec![condition.compare("LT", state[0], limit)]
    });
    let operands = [&[zero], &starts[0].operands[..]].concat();
    let results = [&[builder.values.add(types[0].clone())], &last.results[..]].concat();
    let op = Operation::new("stablehlo.while", &operands, &results);
    builder.emit(op.with(marks::TRIPS, Attribute::i64(starts.len() as i64))).regions = vec![condition, body.into()];
    prelude.extend(builder.finish());
    Some(prelude)
}

struct Roller<'a, 'v> {
    constants: &'a Constants<'a>,
    body: Builder<'v>,
    /// What goes ahead of the loop.
    prelude: Vec<Operation>,
    /// The value in the loop that stands for some lanes.
    rolled: HashMap<Lanes, Value>,
    counter: Value,
}

impl<'a> Roller<'a, '_> {
    fn roll(&mut self, wanted: Lanes) -> Option<Value> {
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
        let unit_type = QuantizedType { scales: vec![1.0], zero_points: vec![0], ..(**types[0]).clone() };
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

    fn mark_last(&mut self, layers: impl IntoIterator<Item = Attributes>) {
        if let Some(op) = self.body.last_mut() {
            op.set(marks::LAYERS, Attribute::Array(layers.into_iter().map(Attribute::Dictionary).collect()));
        }
    }

    /// The stack is dequantized ahead of the loop, and each trip slices its own channels.
    fn emit_weights(&mut self, dequantizes: &[&Operation]) -> Option<Value> {
        let index = self.constants.index;
        let part = |op: &&Operation| {
            let codes = index.definition(op.operands[0])?.constant()?.to_tensor();
            Some((codes, &**index.ty(op.operands[0]).quantized()?))
        };
        let parts: Vec<_> = dequantizes.iter().map(part).collect::<Option<_>>()?;
        let (codes, ty) = stacks::joined(&parts)?;
        let (sizes, real_type) = (parts[0].0.shape(), index.ty(dequantizes[0].results[0]));
        let stack = self.ahead(|builder| {
            let ty = Type::tensor(codes.shape(), ty);
            let constant = builder.op_with("stablehlo.constant", &[], ty.clone(), [("value", Attribute::from(codes))]);
            let real_type = real_type.with_dims(ty.dims().unwrap_or_default().to_vec());
            builder.op(dequantizes[0].name.clone(), &[constant], real_type)
        });
        let axis = sizes.len() - 1;
        let start = self.body.binary_with("stablehlo.multiply", self.counter, sizes[axis] as f64);
        let slice = self.emit_slice(stack, axis, start, sizes);
        let is_per_tensor = |ty: &QuantizedType| Attribute::Bool(ty.granularity == Granularity::Tensor);
        self.mark_last(parts.iter().map(|(_, ty)| mark(layer_marks::PER_TENSOR, is_per_tensor(ty))));
        Some(slice)
    }

    fn emit_constants(&mut self, operations: &[&Operation]) -> Option<Value> {
        let all: Vec<_> = operations.iter().map(|op| op.constant()).collect::<Option<_>>()?;
        if all.iter().all(|elements| *elements == all[0]) {
            return Some(operations[0].results[0]);
        }
        if self.constants.index.ty(operations[0].results[0]).quantized().is_some() {
            return None;
        }
        if !all.iter().all(|elements| elements.is_splat()) {
            return Some(self.emit_own_part(&all.iter().copied().map(Elements::to_tensor).collect::<Vec<_>>()));
        }
        let numbers: Vec<_> = all.iter().map(|elements| elements.data().clone()).collect();
        let number = self.emit_own_part(&numbers);
        Some(self.body.broadcast(number, &[], all[0].shape()))
    }

    /// One number for each layer, in the shape of `like`.
    fn emit_numbers(&mut self, numbers: impl Iterator<Item = f64>, like: Value) -> Value {
        let parts: Vec<_> = numbers.map(|number| Tensor::from_numbers(Scalar::F32, &[], [number])).collect();
        let number = self.emit_own_part(&parts);
        self.body.broadcast_like(number, &[], like)
    }

    /// Constants that vary along some axes at most, in the shape of `like` where that is dynamic.
    /// A layer that has none gets `neutral`.
    fn emit_spread(&mut self, lanes: &[Option<Value>], neutral: f64, like: Option<Value>) -> Option<Value> {
        let index = self.constants.index;
        let ty = index.ty(*lanes.iter().flatten().next()?);
        if lanes.iter().flatten().any(|&value| index.ty(value) != ty) {
            return None;
        }
        let mut spreads = Vec::new();
        for lane in lanes {
            spreads.push(match *lane {
                Some(value) => Spread::of(self.constants, value)?,
                None => Spread { data: Tensor::from_numbers(ty.scalar()?, &[], [neutral]), axes: Vec::new() },
            });
        }
        let dims = ty.dims()?;
        let axes: Vec<_> = (0..dims.len()).filter(|&axis| spreads.iter().any(|own| own.stride(axis) > 0)).collect();
        let sizes: Vec<_> = axes.iter().map(|&axis| dims[axis]).collect::<Option<_>>()?;
        let over_axes =
            |own: &Spread| own.data.strided(&sizes, &axes.iter().map(|&axis| own.stride(axis)).collect::<Vec<_>>(), 0);
        let part = self.emit_own_part(&spreads.iter().map(over_axes).collect::<Vec<_>>());
        Some(match ty.shape() {
            Some(shape) => self.body.broadcast(part, &axes, &shape),
            None => self.body.broadcast_like(part, &axes, like.filter(|&like| self.body.dims(like) == dims)?),
        })
    }

    /// The one of `parts` that belongs to the current trip.
    fn emit_own_part(&mut self, parts: &[Tensor]) -> Value {
        let is_trip = |(trip, part): (usize, &Tensor)| *part == Tensor::new(&[], vec![trip as i32]);
        if parts.iter().enumerate().all(is_trip) {
            return self.counter;
        }
        if parts.iter().all(|part| *part == parts[0]) {
            return self.body.constant(parts[0].clone());
        }
        let stack = self.ahead(|builder| builder.constant(stacks::stacked(parts)));
        let slice = self.emit_slice(stack, 0, self.counter, &[&[1], parts[0].shape()].concat());
        self.body.reshape(slice, parts[0].shape())
    }

    fn emit_slice(&mut self, stack: Value, axis: usize, start: Value, sizes: &[usize]) -> Value {
        let mut operands = vec![self.body.scalar(Scalar::I32, 0.0); 1 + sizes.len()];
        (operands[0], operands[1 + axis]) = (stack, start);
        let ty = self.body.ty(stack).with_dims(sizes.iter().copied().map(Some).collect());
        self.body.op_with("stablehlo.dynamic_slice", &operands, ty, [("slice_sizes", Attribute::axes(sizes))])
    }

    fn ahead(&mut self, emit: impl FnOnce(&mut Builder) -> Value) -> Value {
        let mut builder = Builder::new(self.body.values);
        let value = emit(&mut builder);
        self.prelude.extend(builder.finish());
        value
    }
}

/// A constant ahead of its broadcasts, and the axis that each of its own becomes.
struct Spread {
    data: Tensor,
    axes: Vec<usize>,
}

impl Spread {
    fn of(constants: &Constants, value: Value) -> Option<Self> {
        let (source, axes) = constants.before_broadcasts(value)?;
        Some(Self { data: constants.get(source).ok()?, axes })
    }

    /// Zero if it does not vary along `axis` of the broadcast.
    fn stride(&self, axis: usize) -> usize {
        let own = self.axes.iter().position(|&target| target == axis).filter(|&own| self.data.shape()[own] > 1);
        own.map_or(0, |own| row_major_strides(self.data.shape())[own])
    }
}

fn mark(key: &str, value: Attribute) -> Attributes {
    [(key, value)].into_iter().collect()
}

fn absent() -> Attributes {
    mark(layer_marks::ABSENT, Attribute::Bool(true))
}

fn parameter_marks(ty: &QuantizedType) -> Attributes {
    let scale = Attribute::Float(ty.scales[0].to_bits(), FloatKind::F64);
    [(layer_marks::SCALE, scale), (layer_marks::ZERO_POINT, Attribute::i64(ty.zero_points[0]))].into_iter().collect()
}

fn marks_of(op: &Operation) -> Attributes {
    let ours = op.attributes.iter().filter(|(key, _)| key.starts_with(marks::PREFIX));
    ours.map(|(key, value)| (key, value.clone())).collect()
}

/// Keeps on `op` the marks that all `layers` agree on, and lists the others layer by layer.
fn record_marks(op: &mut Operation, mut layers: Vec<Attributes>) {
    for (key, value) in marks_of(op).iter() {
        let is_common = layers.iter().all(|own| own.get(key) == Some(value));
        if is_common {
            for own in &mut layers {
                own.remove(key);
            }
        } else if let Some(name) = value.as_str().filter(|_| key == marks::NAME) {
            op.set(key, Attribute::string(without_trip(name)));
        } else {
            op.remove(key);
        }
    }
    if layers.iter().any(|own| !own.is_empty()) {
        op.set(marks::LAYERS, Attribute::Array(layers.into_iter().map(Attribute::Dictionary).collect()));
    }
}
