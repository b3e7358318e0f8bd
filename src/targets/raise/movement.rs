//! Operations that only move elements.

use super::Raiser;
use super::graph::{Graph, TensorId, TensorInfo};
use super::operator::{Opcode, Options};
use super::view::{View, order_of, place_of, shape_in};
use crate::error::Result;
use crate::ir::{Attribute, Operation, Scalar, Tensor, Value, padded_size};

pub(super) fn is_movement(op: &Operation) -> bool {
    let is_other = matches!(op.stablehlo(), "slice" | "pad" | "concatenate" | "dynamic_slice" | "dynamic_update_slice");
    op.is_rearrangement() || op.is_broadcast() || is_other
}

/// What a pad does to one axis. A negative end cuts.
#[derive(Clone, Copy, Default)]
pub(super) struct AxisPadding {
    pub ends: [i64; 2],
    pub interior: usize,
}

impl Raiser<'_> {
    pub(super) fn movement(&mut self, op: &Operation) -> Result<()> {
        let shape = self.shape(op.results[0])?;
        let view = match op.stablehlo() {
            "concatenate" => self.concatenate(op, &shape)?,
            "dynamic_slice" | "dynamic_update_slice" => self.at_computed_place(op, &shape)?,
            _ => self.move_one_operand(op, &shape)?,
        };
        self.define(op.results[0], view);
        Ok(())
    }

    fn move_one_operand(&mut self, op: &Operation, shape: &[usize]) -> Result<View> {
        let input = self.view(op.operands[0])?;
        let axes = |name| op.required(name, Attribute::as_axes);
        if op.is_reshape() {
            return Ok(self.graph.reshaped_view(&input, shape));
        } else if op.is_broadcast() {
            return Ok(input.broadcast(&axes("broadcast_dimensions")?, shape));
        } else if op.stablehlo() == "transpose" {
            return Ok(input.transposed(&axes("permutation")?));
        }

        let changed = (0..shape.len()).filter(|&axis| shape[axis] != 1 || input.shape[axis] != 1);
        let order = self.graph.order_with(&input, changed);
        let mut tensor = self.graph.spread(&input, &order);
        let in_order = |list: Vec<usize>, neutral| -> Vec<_> {
            order.iter().map(|axis| axis.map_or(neutral, |axis| list[axis])).collect()
        };
        match op.stablehlo() {
            "slice" => {
                let (starts, strides) = (in_order(axes("start_indices")?, 0), in_order(axes("strides")?, 1));
                tensor = self.graph.slice(tensor, &starts, &shape_in(&order, shape), &strides);
            }
            "reverse" => {
                for axis in axes("dimensions")?.into_iter().filter(|&axis| shape[axis] > 1) {
                    let place = self.graph.integer_list(&[place_of(&order, axis)]);
                    tensor = self.graph.moved(Opcode::ReverseV2, &[tensor, place], &self.graph.shape(tensor));
                }
            }
            _ => {
                let filler = self
                    .constants
                    .uniform(op.operands[1])
                    .ok_or_else(|| self.no_operator(op, "with a computed filler"))?;
                let [low, high] =
                    ["edge_padding_low", "edge_padding_high"].map(|name| op.required(name, Attribute::as_integers));
                let (low, high, interior) = (low?, high?, axes("interior_padding")?);
                let of_axis = |axis: usize| AxisPadding { ends: [low[axis], high[axis]], interior: interior[axis] };
                let padding: Vec<_> = order.iter().map(|axis| axis.map(of_axis).unwrap_or_default()).collect();
                if filler != 0.0 {
                    tensor = self.graph.real(tensor);
                }
                tensor = self.graph.pad(tensor, &padding, filler);
            }
        }
        Ok(View::new(tensor, shape, &order))
    }

    fn concatenate(&mut self, op: &Operation, shape: &[usize]) -> Result<View> {
        let axis = op.required("dimension", Attribute::as_integer)? as usize;
        let has_elements = |operand: &&Value| self.index.ty(**operand).element_count() != Some(0);
        let parts: Vec<_> = op.operands.iter().filter(has_elements).copied().collect();
        let views = parts.into_iter().map(|part| self.view(part)).collect::<Result<Vec<_>>>()?;
        let lead = views.iter().find(|view| self.graph.data(view.tensor).is_none()).unwrap_or(&views[0]);
        let order = self.graph.order_with(lead, (0..shape.len()).filter(|&other| shape[other] != 1 || other == axis));

        let tensors: Vec<_> = views.iter().map(|view| view.tensor).collect();
        let alike = self.graph.alike(&tensors, self.grid_after(op.results[0]));
        let mut parts = Vec::new();
        for (view, tensor) in views.iter().zip(alike) {
            parts.push(self.graph.spread(&view.of(tensor), &order));
        }
        let operator = Opcode::Concatenation.with(Options::Axis(place_of(&order, axis)));
        Ok(View::new(self.graph.moved(operator, &parts, &shape_in(&order, shape)), shape, &order))
    }

    /// A slice, or the update of one, whose place the model computes.
    fn at_computed_place(&mut self, op: &Operation, shape: &[usize]) -> Result<View> {
        let mut input = self.view(op.operands[0])?;
        // A scan collects its results in a buffer of zeros, which any grid holds.
        let is_empty = self.graph.data(input.tensor).is_some_and(|data| data.numbers().all(|number| number == 0.0));
        if self.avoids_floats && op.stablehlo() == "dynamic_update_slice" && is_empty {
            let update = self.view(op.operands[1])?;
            if let Some(grid) = self.graph.grid(update.tensor) {
                input = input.of(self.graph.on_grid(input.tensor, grid));
            }
        }
        let whole = self.graph.spread(&input, &order_of(0..input.shape.len()));
        let starts = self.index_list(&op.operands[op.operands.len() - shape.len()..])?;
        if op.stablehlo() == "dynamic_update_slice" {
            let update = self.view(op.operands[1])?;
            let update = self.graph.plain(&update);
            let parts = self.graph.alike(&[whole, update], None);
            return Ok(View::plain(
                self.graph.moved(Opcode::DynamicUpdateSlice, &[parts[0], parts[1], starts], shape),
                shape,
            ));
        }
        let last_starts: Vec<_> = input.shape.iter().zip(shape).map(|(whole, part)| whole - part).collect();
        if let Some(known) = self.graph.data(starts) {
            let starts: Vec<_> =
                known.integers().zip(last_starts).map(|(start, last)| (start.max(0) as usize).min(last)).collect();
            return Ok(View::plain(self.graph.slice(whole, &starts, shape, &vec![1; shape.len()]), shape));
        }
        let (starts, sizes) = (self.graph.clamp_indices(starts, &last_starts), self.graph.integer_list(shape));
        Ok(View::plain(self.graph.moved(Opcode::Slice, &[whole, starts, sizes], shape), shape))
    }

    fn index_list(&mut self, indices: &[Value]) -> Result<TensorId> {
        if let Some(known) = indices.iter().map(|&index| self.constants.uniform(index)).collect::<Option<Vec<_>>>() {
            return Ok(self.graph.constant(Tensor::from_numbers(Scalar::I32, &[known.len()], known)));
        }
        let mut parts = Vec::new();
        for &index in indices {
            let view = self.view(index)?;
            let part = self.graph.arrange(&view, &[None]);
            parts.push(self.graph.as_i32(part));
        }
        Ok(self.graph.moved(Opcode::Concatenation.with(Options::Axis(0)), &parts, &[parts.len()]))
    }
}

impl Graph {
    pub fn slice(&mut self, tensor: TensorId, starts: &[usize], shape: &[usize], strides: &[usize]) -> TensorId {
        if self.shape(tensor) == shape {
            return tensor;
        }
        let first = self.integer_list(starts);
        if strides.iter().all(|&stride| stride == 1) {
            let sizes = self.integer_list(shape);
            return self.moved(Opcode::Slice, &[tensor, first, sizes], shape);
        }
        let ends: Vec<_> = (0..shape.len()).map(|axis| starts[axis] + (shape[axis] - 1) * strides[axis] + 1).collect();
        let operands = [tensor, first, self.integer_list(&ends), self.integer_list(strides)];
        self.moved(Opcode::StridedSlice, &operands, shape)
    }

    pub(super) fn pad(&mut self, mut tensor: TensorId, padding: &[AxisPadding], filler: f64) -> TensorId {
        for (axis, pad) in padding.iter().enumerate().filter(|(_, pad)| pad.interior > 0) {
            tensor = self.pad_interior(tensor, axis, pad.interior, filler);
        }
        let added: Vec<_> = padding.iter().map(|pad| pad.ends.map(|end| end.max(0) as usize)).collect();
        tensor = self.pad_ends(tensor, &added, filler);

        let cuts: Vec<_> = padding.iter().map(|pad| pad.ends.map(|end| (-end).max(0) as usize)).collect();
        let starts: Vec<_> = cuts.iter().map(|[low, _]| *low).collect();
        let shape: Vec<_> = self.shape(tensor).iter().zip(&cuts).map(|(size, [low, high])| size - low - high).collect();
        self.slice(tensor, &starts, &shape, &vec![1; shape.len()])
    }

    fn pad_ends(&mut self, tensor: TensorId, ends: &[[usize; 2]], filler: f64) -> TensorId {
        if ends.iter().all(|&pair| pair == [0, 0]) {
            return tensor;
        }
        let shape: Vec<_> = self.shape(tensor).iter().zip(ends).map(|(size, [low, high])| size + low + high).collect();
        let numbers = ends.concat().into_iter().map(|end| end as i32).collect();
        let amounts = self.constant(Tensor::new(&[ends.len(), 2], numbers));
        // `Pad` fills with the zero point, and has faster kernels.
        let is_zero_point = self.grid(tensor).is_some_and(|grid| grid.code(filler as f32) == grid.zero_point as f64);
        if filler == 0.0 || is_zero_point {
            return self.moved(Opcode::Pad, &[tensor, amounts], &shape);
        }
        let filler = self.number_like(tensor, filler);
        self.moved(Opcode::Padv2, &[tensor, amounts, filler], &shape)
    }

    /// Puts `gap` fillers between the neighbours along `axis`.
    fn pad_interior(&mut self, tensor: TensorId, axis: usize, gap: usize, filler: f64) -> TensorId {
        let mut shape = self.shape(tensor);
        let (size, inner) = (shape[axis], shape[axis + 1..].iter().product());
        let apart = self.reshape(tensor, &[shape[..=axis].iter().product(), 1, inner]);
        let padded = self.pad_ends(apart, &[[0, 0], [0, gap], [0, 0]], filler);
        shape[axis] = size * (gap + 1);
        let joined = self.reshape(padded, &shape);
        shape[axis] = padded_size(size, [0, 0], gap) as usize;
        self.slice(joined, &vec![0; shape.len()], &shape, &vec![1; shape.len()])
    }

    pub(super) fn as_i32(&mut self, tensor: TensorId) -> TensorId {
        if self.tensors[tensor].scalar == Scalar::I32 {
            return tensor;
        }
        if let Some(data) = self.data(tensor) {
            return self.constant(Tensor::from_numbers(Scalar::I32, data.shape(), data.numbers()));
        }
        self.emit(Opcode::Cast, &[tensor], TensorInfo::plain(&self.shape(tensor), Scalar::I32))
    }

    /// StableHLO moves an index that is out of range to the nearest valid one, where a runtime would fail.
    /// `highest` has one entry for each index of the last axis.
    pub(super) fn clamp_indices(&mut self, indices: TensorId, highest: &[usize]) -> TensorId {
        let (shape, zero, highest) = (self.shape(indices), self.integer_list(&[0]), self.integer_list(highest));
        let raised = self.moved(Opcode::Maximum, &[indices, zero], &shape);
        self.moved(Opcode::Minimum, &[raised, highest], &shape)
    }
}
