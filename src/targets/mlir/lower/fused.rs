//! A contraction on quantized operands, with 32-bit sums; or a hybrid one, for weights alone.

use super::contraction::{Contraction, Left, Right};
use super::stored::{emit_activation, widened, widened_codes};
use crate::ir::{
    Attribute, Builder, FloatKind, Granularity, Operation, QuantizedType, Scalar, Storage, Tensor, Type, Value,
};
use crate::model::units::marks;

pub fn emit(builder: &mut Builder, op: Operation, contraction: &Contraction) {
    let name = marks::text(&op, marks::NAME).unwrap_or_default().to_owned();
    // The verifier wants one storage type for both operands, and no runtime multiplies i4 by i4.
    let scalar = contraction.operand_scalar(if contraction.is_hybrid() { 0 } else { 8 });
    let right = match &contraction.right {
        Right::Weight { codes, ty } => constant(builder, widened_codes(codes, scalar), widened(ty, scalar)),
        Right::Codes(activation) => emit_activation(builder, activation, scalar),
    };
    let geometry = &contraction.geometry;
    let real = match &contraction.left {
        Left::Float(left) => contraction.emit_sums(builder, op, geometry, [*left, right], Scalar::F32.into()),
        Left::Codes(left) => {
            let left = emit_activation(builder, left, scalar);
            let mut sums = contraction.emit_sums(
                builder,
                op,
                geometry,
                [left, right],
                sum_type(contraction, contraction.channel_axis).into(),
            );
            if let Some(bias) = &contraction.bias {
                let bias = emit_bias(builder, contraction, bias, builder.ty(sums));
                sums = builder.binary("stablehlo.add", sums, bias);
            }
            builder.op("stablehlo.uniform_dequantize", &[sums], builder.ty(sums).with_element(Scalar::F32))
        }
    };
    contraction.finish(builder, &name, real);
}

fn sum_type(contraction: &Contraction, axis: usize) -> QuantizedType {
    let scales = contraction.sum_scales();
    let granularity = if contraction.right_type().granularity == Granularity::Tensor {
        Granularity::Tensor
    } else {
        Granularity::Axis(axis)
    };
    QuantizedType {
        storage: Storage::signed(32),
        expressed: FloatKind::F32,
        granularity,
        zero_points: vec![0; scales.len()].into(),
        scales: scales.into(),
    }
}

fn emit_bias(builder: &mut Builder, contraction: &Contraction, bias: &[f64], sums: Type) -> Value {
    let axis = contraction.channel_axis;
    let codes = Tensor::from_numbers(Scalar::I32, &[bias.len()], bias.iter().copied());
    let vector = constant(builder, codes, sum_type(contraction, 0));
    builder.op_with("stablehlo.broadcast_in_dim", &[vector], sums, [("broadcast_dimensions", Attribute::axes(&[axis]))])
}

fn constant(builder: &mut Builder, codes: Tensor, ty: QuantizedType) -> Value {
    builder.op_with("stablehlo.constant", &[], Type::tensor(codes.shape(), ty), [("value", Attribute::from(codes))])
}
