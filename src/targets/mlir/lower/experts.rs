//! A product with gathered experts on plain integers: the dot reads the codes that the gather picks.

use super::contraction::drop_float_attributes;
use super::integer::{remove_zero_point, result_axes};
use super::lookup::Lookup;
use super::stored::{emit_plain_activation, emit_retyped};
use super::{Form, Workarounds};
use crate::ir::{Builder, DotDimensions, Operation, Scalar};
use crate::model::units::{Geometry, marks};
use crate::rewrite::recipe::{SavedRecipe, SavedUnit, StoredActivation};

/// So many products of 8-bit codes cannot overflow 32 bits.
const MOST_TERMS: usize = 1 << 15;

pub struct ExpertProduct {
    lookup: Lookup,
    input: StoredActivation,
    dot: DotDimensions,
    /// Of the experts.
    side: usize,
}

impl ExpertProduct {
    pub fn find(recipe: &SavedRecipe, saved: &SavedUnit) -> Option<Self> {
        let (experts, Geometry::Dot(dot)) = (saved.unit.experts?, &saved.unit.geometry) else { return None };
        let (gather, operand) = (&recipe.units[experts.gather], &saved.unit.operands[experts.side]);
        let lookup = Lookup::find(gather, Form::Integer).filter(|_| operand.value == gather.unit.result)?;
        let input = saved.operands[1 - experts.side].activation.clone().filter(|cast| cast.row_scales.is_none())?;

        let Geometry::Gather(dimensions) = &gather.unit.geometry else { return None };
        let (sizes, scale_axes) = (operand.ty.dims()?, lookup.table.value_axes());
        let summed = &dot.contracting[experts.side];
        let mut window =
            dimensions.window_axes(lookup.table.permutation.len()).into_iter().zip(&dimensions.offset_dims);
        let sums_over_scales = window.any(|(axis, offset)| scale_axes.contains(&axis) && summed.contains(offset));
        let terms: usize = summed.iter().map(|&axis| sizes[axis]).product::<Option<_>>()?;
        let fits_in_a_byte = |scalar: Scalar| scalar.bits() <= 8 && !scalar.is_unsigned();
        let are_bytes = fits_in_a_byte(input.ty.storage.scalar) && fits_in_a_byte(lookup.table.ty.storage.scalar);
        if sums_over_scales || terms > MOST_TERMS || !are_bytes {
            return None;
        }
        Some(Self { lookup, input, dot: dot.clone(), side: experts.side })
    }

    pub fn emit(&self, builder: &mut Builder, mut op: Operation, workarounds: &Workarounds) {
        let Self { lookup, input, dot, side } = self;
        let (result, name) = (op.results[0], marks::text(&op, marks::NAME).unwrap_or_default().to_owned());
        let codes = lookup.emit_codes(builder, workarounds);
        let codes = builder.convert(codes, Scalar::I8);
        let mut operands = [emit_plain_activation(builder, input, Scalar::I8); 2];
        operands[*side] = codes;
        drop_float_attributes(&mut op);
        let sums = emit_retyped(builder, op, &operands, builder.ty(result).with_element(Scalar::I32));
        let sums = remove_zero_point(builder, sums, codes, *side, dot, input.ty.zero_points[0]);

        let (mut scales, mut axes) = (lookup.emit_scales(builder), Vec::new());
        if !builder.dims(scales).is_empty() {
            // This only drops the summed axes, along which there is one scale.
            scales = builder.reduce("stablehlo.add", scales, 0.0, &dot.contracting[*side]);
            axes = result_axes(dot, *side, builder.dims(codes).len(), builder.dims(sums).len());
        }
        let scales = builder.binary_with("stablehlo.multiply", scales, input.ty.scales[0]);
        let real = builder.convert(sums, Scalar::F32);
        let scales = builder.broadcast_like(scales, &axes, real);
        let real = builder.binary("stablehlo.multiply", real, scales);
        let real = builder.convert(real, builder.values[result].scalar().unwrap_or(Scalar::F32));
        builder.define(result, real);
        marks::mark_last(builder, marks::RESULT, &name);
    }
}
