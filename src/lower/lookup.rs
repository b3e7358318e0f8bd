//! An embedding that gathers codes and scales, so that only the rows in use are dequantized.

use super::Form;
use super::stored::{StoredWeight, emit_codes, emit_retyped};
use super::target::Workarounds;
use crate::ir::{Attribute, Builder, GatherDimensions, Index, Operation, Scalar, Tensor};
use crate::units::marks::{self, Step};
use crate::units::{Geometry, Unit};

pub struct Lookup {
    table: StoredWeight,
    dimensions: GatherDimensions,
    slice_sizes: Vec<usize>,
    is_marked: bool,
}

impl Lookup {
    pub fn find(index: &Index, unit: &Unit, form: Form) -> Option<Self> {
        let Geometry::Gather(dimensions) = &unit.geometry else { return None };
        let table = StoredWeight::behind(index, unit.operands[0].value)?;
        let slice_sizes = index.definition(unit.result)?.attribute("slice_sizes")?.as_axes()?;
        // A fused head needs the table with its quantized type, and a second copy would double it.
        let is_plain =
            table.ty.zero_points.iter().all(|&zero_point| zero_point == 0) && !(table.is_shared && form == Form::Fused);
        let is_marked = index.only_reader(unit.result).is_some_and(|op| op.attribute(marks::RESULT).is_some());
        (is_plain && table.value_axes().is_sorted()).then(|| Self {
            table,
            dimensions: dimensions.clone(),
            slice_sizes,
            is_marked,
        })
    }

    pub fn emit(&self, builder: &mut Builder, op: Operation, workarounds: &Workarounds) {
        let Self { table, dimensions, .. } = self;
        let (indices, result, rank) = (op.operands[1], op.results[0], table.permutation.len());
        let name = marks::text(&op, marks::NAME).unwrap_or_default().to_owned();
        let codes = if table.is_shared {
            let stored =
                emit_codes(builder, table.codes.clone(), &Workarounds { barrier_on_weights: false, ..*workarounds });
            builder.transpose(stored, &table.permutation)
        } else {
            emit_codes(builder, table.codes_in(0..rank), workarounds)
        };
        let (shape, axes) = (builder.values[codes].shape().unwrap_or_default(), table.value_axes());
        let ty = builder.ty(result).with_element(builder.values[codes].scalar().unwrap_or(Scalar::I8));
        let rows = emit_retyped(builder, op, &[codes, indices], ty);
        let rows = builder.convert(rows, Scalar::F32);

        let scaled = if axes.is_empty() {
            builder.binary_with("stablehlo.multiply", rows, table.ty.scales[0])
        } else {
            let where_scaled = |sizes: &[usize]| {
                (0..rank).map(|axis| if axes.contains(&axis) { sizes[axis] } else { 1 }).collect::<Vec<_>>()
            };
            let scales = builder.constant(Tensor::from_numbers(
                Scalar::F32,
                &where_scaled(&shape),
                table.ty.scales.iter().copied(),
            ));
            let sizes = where_scaled(&self.slice_sizes);
            let kept = dimensions.window_axes(rank).into_iter();
            let mut dims = builder.dims(rows);
            kept.zip(&dimensions.offset_dims).for_each(|(axis, &offset)| dims[offset] = Some(sizes[axis]));
            let attributes =
                [("dimension_numbers", dimensions.to_attribute()), ("slice_sizes", Attribute::axes(&sizes))];
            let all_axes: Vec<_> = (0..dims.len()).collect();
            let scales =
                builder.op_with("stablehlo.gather", &[scales, indices], builder.ty(rows).with_dims(dims), attributes);
            Step::Cast.mark(builder);
            let scales = builder.broadcast_like(scales, &all_axes, rows);
            builder.binary("stablehlo.multiply", rows, scales)
        };
        let value = builder.convert(scaled, builder.values[result].scalar().unwrap_or(Scalar::F32));
        builder.define(result, value);
        if !self.is_marked {
            marks::mark_last(builder, marks::RESULT, &name);
        }
    }
}
