//! Emits the constants that differ between layers: a stack ahead of the loop, and a slice inside it.

use super::layer_marks::{self, mark};
use super::roller::Roller;
use super::stacks;
use crate::ir::{
    Attribute, Builder, Elements, Granularity, Operation, QuantizedType, Scalar, Tensor, Type, Value, row_major_strides,
};
use crate::model::Constants;

impl Roller<'_, '_> {
    /// The stack is dequantized ahead of the loop, and each trip slices its own channels.
    pub(super) fn emit_weights(&mut self, dequantizes: &[&Operation]) -> Option<Value> {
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

    pub(super) fn emit_constants(&mut self, operations: &[&Operation]) -> Option<Value> {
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
    pub(super) fn emit_numbers(&mut self, numbers: impl Iterator<Item = f64>, like: Value) -> Value {
        let parts: Vec<_> = numbers.map(|number| Tensor::from_numbers(Scalar::F32, &[], [number])).collect();
        let number = self.emit_own_part(&parts);
        self.body.broadcast_like(number, &[], like)
    }

    /// Constants that vary along some axes at most, in the shape of `like` where that is dynamic.
    /// A layer that has none gets `neutral`.
    pub(super) fn emit_spread(&mut self, lanes: &[Option<Value>], neutral: f64, like: Option<Value>) -> Option<Value> {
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
        let axes: Vec<_> =
            (0..dims.len()).filter(|&axis| spreads.iter().any(|spread| spread.stride(axis) > 0)).collect();
        let sizes: Vec<_> = axes.iter().map(|&axis| dims[axis]).collect::<Option<_>>()?;
        let over_axes = |spread: &Spread| {
            spread.data.strided(&sizes, &axes.iter().map(|&axis| spread.stride(axis)).collect::<Vec<_>>(), 0)
        };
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
        let data_axis =
            self.axes.iter().position(|&target| target == axis).filter(|&data_axis| self.data.shape()[data_axis] > 1);
        data_axis.map_or(0, |data_axis| row_major_strides(self.data.shape())[data_axis])
    }
}
