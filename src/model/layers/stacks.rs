//! Stacks of constants, one part for each layer: making them, and taking them apart.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use super::layer_marks;
use crate::error::Result;
use crate::ir::{
    Attribute, Function, Granularity, Index, Operation, QuantizedType, Tensor, Type, Value, row_major_strides,
};
use crate::model::Constants;

/// `parts`, which have one type, along a new first axis.
pub fn stacked(parts: &[Tensor]) -> Tensor {
    let mut stack = Tensor::zeros(parts[0].scalar(), &[&[parts.len()], parts[0].shape()].concat());
    let mut rest = stack.data_mut::<u8>();
    for part in parts {
        let (filled, others) = rest.split_at_mut(part.data::<u8>().len());
        filled.copy_from_slice(part.data());
        rest = others;
    }
    stack
}

/// Quantized `parts` side by side along their last axis, where the scales of a weight must lie.
pub fn joined(parts: &[(Tensor, &QuantizedType)]) -> Option<(Tensor, QuantizedType)> {
    let (first, first_type) = &parts[0];
    let (&channels, outer) = first.shape().split_last()?;
    let last_axis = Granularity::Axis(outer.len());
    let mut ty = QuantizedType {
        granularity: last_axis.clone(),
        scales: Default::default(),
        zero_points: Default::default(),
        ..**first_type
    };
    for (codes, part_type) in parts {
        let is_alike =
            codes.shape() == first.shape() && (part_type.storage, part_type.expressed) == (ty.storage, ty.expressed);
        if !is_alike || (part_type.granularity != Granularity::Tensor && part_type.granularity != last_axis) {
            return None;
        }
        ty.scales.extend(part_type.scales.iter().copied().cycle().take(channels));
        ty.zero_points.extend(part_type.zero_points.iter().copied().cycle().take(channels));
    }
    let codes: Vec<_> = parts.iter().map(|(codes, _)| codes.clone()).collect();
    let rows = outer.iter().product();
    let side_by_side = stacked(&codes).reshaped(&[parts.len(), rows, channels]).transposed(&[1, 0, 2]);
    Some((side_by_side.reshaped(&[outer, &[parts.len() * channels]].concat()), ty))
}

/// One layer's part of a stack.
enum Part {
    Plain(Tensor),
    /// With the operation that dequantizes the stack.
    Quantized(Tensor, QuantizedType, Box<Operation>),
}

/// Replaces each of `slices` that takes a known part of a stored constant by that part.
pub fn slice_ahead(function: &mut Function, slices: &HashSet<Value>) -> Result<()> {
    let index = Index::new(function);
    let mut slicer = Slicer { constants: &Constants::new(&index), stacks: HashMap::new() };
    let mut parts = HashMap::new();
    for op in function.operations() {
        let Some(&result) = op.results.first().filter(|result| slices.contains(result)) else { continue };
        let Some(part) = slicer.part(op)? else { continue };
        let reshape = index.only_user(result).filter(|user| user.stablehlo() == "reshape");
        match (part, reshape.and_then(|op| Some((op.results[0], index.ty(op.results[0]).shape()?)))) {
            (Part::Plain(data), Some((result, shape))) => parts.insert(result, Part::Plain(data.reshaped(&shape))),
            (part, _) => parts.insert(result, part),
        };
    }
    function.rewrite(|builder, op| {
        match op.results.first().and_then(|result| parts.remove(result)) {
            None => builder.push(op),
            Some(Part::Plain(data)) => {
                builder.emit(Operation::new("stablehlo.constant", &[], &op.results).with("value", data.into()));
            }
            Some(Part::Quantized(codes, ty, dequantize)) => {
                let ty = Type::tensor(codes.shape(), ty);
                let constant = builder.op_with("stablehlo.constant", &[], ty, [("value", Attribute::from(codes))]);
                builder.emit(Operation { operands: vec![constant], results: op.results, ..*dequantize });
            }
        }
        Ok(())
    })
}

struct Slicer<'a> {
    constants: &'a Constants<'a>,
    /// Each is computed once, for all its parts.
    stacks: HashMap<Value, Tensor>,
}

impl Slicer<'_> {
    fn part(&mut self, slice: &Operation) -> Result<Option<Part>> {
        let (constants, index) = (self.constants, self.constants.index);
        let (Some(whole), Some(sizes)) = (index.ty(slice.operands[0]).shape(), index.ty(slice.results[0]).shape())
        else {
            return Ok(None);
        };
        let dequantize = index.definition(slice.operands[0]).filter(|op| op.is_dequantize());
        let is_per_tensor = slice.attribute(layer_marks::PER_TENSOR);
        let dequantize = dequantize.filter(|_| is_per_tensor.is_some());
        let stack = dequantize.map_or(slice.operands[0], |op| op.operands[0]);
        // A broadcast would grow if it were stored.
        let is_stored = constants.origin(stack).is_some_and(|data| data.len() >= whole.iter().product());
        if !is_stored || !constants.is_plain(stack) || !slice.operands[1..].iter().all(|&at| constants.is_plain(at)) {
            return Ok(None);
        }

        let mut starts = Vec::new();
        for (axis, &start) in slice.operands[1..].iter().enumerate() {
            starts.push(constants.get(start)?.integer_at(0).clamp(0, (whole[axis] - sizes[axis]) as i64) as usize);
        }
        let whole = match self.stacks.entry(stack) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(constants.get(stack)?),
        };
        let data = window(whole, &starts, &sizes);
        let (Some(dequantize), Some(ty)) = (dequantize, index.ty(stack).quantized()) else {
            return Ok(index.ty(stack).quantized().is_none().then_some(Part::Plain(data)));
        };

        let Granularity::Axis(axis) = ty.granularity else { return Ok(None) };
        let (granularity, count) = match is_per_tensor {
            Some(Attribute::Bool(true)) => (Granularity::Tensor, 1),
            _ => (Granularity::Axis(axis), sizes[axis]),
        };
        let span = starts[axis]..starts[axis] + count;
        let (scales, zero_points) = (ty.scales[span.clone()].to_vec().into(), ty.zero_points[span].to_vec().into());
        Ok(Some(Part::Quantized(
            data,
            QuantizedType { granularity, scales, zero_points, ..**ty },
            Box::new(dequantize.clone()),
        )))
    }
}

/// Shares the stack's memory where the part lies in one piece.
fn window(stack: &Tensor, starts: &[usize], sizes: &[usize]) -> Tensor {
    if !sizes.is_empty() && stack.shape()[1..] == sizes[1..] {
        return stack.part(starts[0]..starts[0] + sizes[0]);
    }
    let strides = row_major_strides(stack.shape());
    stack.strided(sizes, &strides, starts.iter().zip(&strides).map(|(start, stride)| start * stride).sum())
}
