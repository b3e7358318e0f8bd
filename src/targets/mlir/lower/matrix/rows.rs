//! An embedding whose table is packed as a matrix is. It gathers the bytes of the rows in use, and unpacks only those.

use std::rc::Rc;

use super::weight::{Codes, Matrices, Matrix};
use crate::ir::{Attribute, Builder, GatherDimensions, Operation, Scalar, Tensor, Type, Value};
use crate::model::units::Geometry;
use crate::model::units::marks::{self, Step};
use crate::rewrite::recipe::SavedUnit;
use crate::targets::mlir::lower::contraction::marks_of;

pub struct PackedLookup {
    matrix: Rc<Matrix>,
    /// A later operation gives the unit's result.
    has_later_result: bool,
}

/// If the unit takes whole rows of a matrix, one for each index: how many.
pub(super) fn rows_looked_up(saved: &SavedUnit) -> Option<usize> {
    let Geometry::Gather(gather) = &saved.unit.geometry else { return None };
    let (table, result) = (saved.unit.operands[0].ty.shape()?, saved.unit.result_type.shape()?);
    let (&[_, width], (&last, leading)) = (&table[..], result.split_last()?) else { return None };
    let takes_rows = gather.start_index_map == [0] && gather.collapsed_slice_dims == [0];
    let is_plain = takes_rows && gather.offset_dims == [leading.len()] && last == width;
    let count = leading.iter().product();
    (is_plain && count > 0 && saved.unit.is_embedding() && !saved.unit.is_layer_of_loop()).then_some(count)
}

impl PackedLookup {
    /// The products must have been planned, since a table that they read another way would be stored twice.
    pub fn find(saved: &SavedUnit, matrices: &mut Matrices) -> Option<Self> {
        rows_looked_up(saved)?;
        let table = saved.operands[0].codes()?;
        if table.ty.storage.bits() >= 8 || (table.is_shared && !matrices.holds(table)) {
            return None;
        }
        let matrix = matrices.of(saved, 0).filter(|matrix| matches!(matrix.codes, Codes::Packed(_)))?;
        Some(Self { matrix, has_later_result: saved.result != saved.unit.result })
    }

    pub fn emit(&self, builder: &mut Builder, op: &Operation) {
        let Codes::Packed(codes) = &self.matrix.codes else { return };
        let (result, ty) = (op.results[0], builder.ty(op.results[0]));
        let count = ty.element_count().unwrap_or(0) / self.matrix.terms;
        let indices = builder.reshape(op.operands[1], &[count, 1]);
        if indices != op.operands[1] {
            Step::Layout.mark(builder);
        }
        let packed = gather_channels(builder, &codes.packed, indices);
        if let Some(marked) = builder.last_mut() {
            for (name, mark) in marks_of(op).iter() {
                marked.set(name, mark.clone());
            }
        }

        let mut load = |builder: &mut Builder, data: &Tensor| {
            let gathered = gather_channels(builder, data, indices);
            Step::Cast.mark(builder);
            gathered
        };
        let steps = codes.emit_steps(builder, packed, &mut load);
        let scales = self.matrix.scales.iter().copied();
        let scales = load(builder, &Tensor::from_numbers(Scalar::F32, &[self.matrix.scales.len()], scales));
        let scales = builder.broadcast_like(scales, &[1], steps);
        let mut rows = builder.binary("stablehlo.multiply", steps, scales);
        rows = builder.transpose(rows, &[1, 0]);
        rows = builder.reshape(rows, &ty.shape().unwrap_or_default());
        rows = builder.convert(rows, ty.scalar().unwrap_or(Scalar::F32));
        builder.define(result, rows);
        if !self.has_later_result {
            marks::mark_last(builder, marks::RESULT, marks::text(op, marks::NAME).unwrap_or_default());
        }
    }
}

/// `data` with only those `indices` of its last axis.
fn gather_channels(builder: &mut Builder, data: &Tensor, indices: Value) -> Value {
    let (last, count) = (data.shape().len() - 1, builder.dims(indices)[0].unwrap_or(1));
    let dimensions = GatherDimensions {
        offset_dims: (0..last).collect(),
        collapsed_slice_dims: vec![last],
        start_index_map: vec![last],
        index_vector_dim: 1,
        ..GatherDimensions::default()
    };
    let with_channels = |channels: usize| [&data.shape()[..last], &[channels]].concat();
    let attributes =
        [("dimension_numbers", dimensions.to_attribute()), ("slice_sizes", Attribute::axes(&with_channels(1)))];
    let table = builder.constant(data.clone());
    builder.op_with(
        "stablehlo.gather",
        &[table, indices],
        Type::tensor(&with_channels(count), data.scalar()),
        attributes,
    )
}
