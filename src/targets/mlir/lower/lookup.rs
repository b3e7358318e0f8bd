//! An embedding that gathers codes and scales, so that only the rows in use are dequantized.

use super::stored::{emit_codes, emit_retyped};
use super::{Form, Workarounds};
use crate::ir::{Attribute, Builder, GatherDimensions, Operation, Scalar, Tensor, Value};
use crate::model::units::Geometry;
use crate::model::units::marks::{self, Step};
use crate::rewrite::recipe::{SavedUnit, StoredWeight};

pub struct Lookup {
    /// With its marks.
    op: Operation,
    pub table: StoredWeight,
    /// A product reads the table too, as it is laid out for the gather.
    pub is_shared_by_rows: bool,
    dimensions: GatherDimensions,
    slice_sizes: Vec<usize>,
    /// A later operation gives the unit's result.
    has_later_result: bool,
}

impl Lookup {
    pub fn find(saved: &SavedUnit, form: Form) -> Option<Self> {
        let Geometry::Gather(dimensions) = &saved.unit.geometry else { return None };
        let table = saved.operands[0].weight.clone()?;
        // A fused head needs the table with its quantized type, and a second copy would double it.
        let is_needed_whole = table.is_shared && form == Form::Fused;
        let has_zero_points = table.ty.zero_points.iter().any(|&zero_point| zero_point != 0);
        if is_needed_whole || has_zero_points || !table.value_axes().is_sorted() {
            return None;
        }
        let mut op = saved.op.clone();
        saved.record_on(&mut op);
        Some(Self {
            slice_sizes: op.attribute("slice_sizes")?.as_axes()?,
            op,
            table,
            is_shared_by_rows: false,
            dimensions: dimensions.clone(),
            has_later_result: saved.result != saved.unit.result,
        })
    }

    pub fn emit(&self, builder: &mut Builder, workarounds: &Workarounds) {
        let codes = self.emit_codes(builder, workarounds);
        let rows = builder.convert(codes, Scalar::F32);
        let scales = self.emit_scales(builder);
        let scales = builder.broadcast_like(scales, &(0..builder.dims(scales).len()).collect::<Vec<_>>(), rows);
        let real = builder.binary("stablehlo.multiply", rows, scales);

        let result = self.op.results[0];
        let real = builder.convert(real, builder.values[result].scalar().unwrap_or(Scalar::F32));
        builder.define(result, real);
        if !self.has_later_result {
            marks::mark_last(builder, marks::RESULT, marks::text(&self.op, marks::NAME).unwrap_or_default());
        }
    }

    /// The codes of the rows that are looked up.
    pub fn emit_codes(&self, builder: &mut Builder, workarounds: &Workarounds) -> Value {
        let table = &self.table;
        let codes = if self.is_shared_by_rows {
            builder.constant(table.codes_in(0..table.permutation.len()))
        } else if table.is_shared {
            let stored = emit_codes(builder, table.codes(), &Workarounds { barrier_on_weights: false, ..*workarounds });
            builder.transpose(stored, &table.permutation)
        } else {
            emit_codes(builder, table.codes_in(0..table.permutation.len()), workarounds)
        };
        let ty = builder.ty(self.op.results[0]).with_element(builder.values[codes].scalar().unwrap_or(Scalar::I8));
        emit_retyped(builder, self.op.clone(), &[codes, self.op.operands[1]], ty)
    }

    /// Their scales: one number, or a tensor of the rows' rank with a size of one where they do not vary.
    pub fn emit_scales(&self, builder: &mut Builder) -> Value {
        let (axes, scales) = (self.table.value_axes(), &self.table.ty.scales);
        if axes.is_empty() {
            return builder.scalar(Scalar::F32, scales[0]);
        }
        let shape = builder.values[self.op.operands[0]].shape().unwrap_or_default();
        let where_scaled = |sizes: &[usize]| -> Vec<_> {
            (0..shape.len()).map(|axis| if axes.contains(&axis) { sizes[axis] } else { 1 }).collect()
        };
        let table = builder.constant(Tensor::from_numbers(Scalar::F32, &where_scaled(&shape), scales.iter().copied()));
        let sizes = where_scaled(&self.slice_sizes);
        let mut dims = builder.dims(self.op.results[0]);
        for (axis, &offset) in self.dimensions.window_axes(shape.len()).into_iter().zip(&self.dimensions.offset_dims) {
            dims[offset] = Some(sizes[axis]);
        }
        let attributes =
            [("dimension_numbers", self.dimensions.to_attribute()), ("slice_sizes", Attribute::axes(&sizes))];
        let ty = builder.ty(table).with_dims(dims);
        let gathered = builder.op_with("stablehlo.gather", &[table, self.op.operands[1]], ty, attributes);
        Step::Cast.mark(builder);
        gathered
    }
}
