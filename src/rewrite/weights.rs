//! Emits a quantized weight as an integer constant, and brings it back to the operand's shape.
//!
//! Compilers dequantize only along the last axis, so the scales always lie there.

use crate::ir::{
    Attribute, Builder, CastDialect, FloatKind, Granularity, Operation, QuantizedType, Scalar, Tensor, Type, Value,
    inverse_permutation,
};
use crate::solve::{QuantizedMatrix, Sharing};
use crate::units::Weight;

/// The dequantized twin of `weight.value`.
pub(super) fn emit(builder: &mut Builder, weight: &Weight, matrix: &QuantizedMatrix, dialect: CastDialect) -> Value {
    let (grid, (rows, channels)) = (&matrix.grid, matrix.codes.dim());
    let (group, groups) = (grid.rows_per_group, grid.parameters.nrows());
    let order = weight.matrix_order();
    let ordered_shape: Vec<_> = order.iter().map(|&axis| weight.shape[axis]).collect();
    let is_per_tensor = grid.format.sharing == Sharing::Tensor || grid.parameters.len() == 1;

    let mut codes = matrix.codes.as_standard_layout().into_owned().into_raw_vec_and_offset().0;
    codes.resize(groups * group * channels, 0);
    let codes = Tensor::from_vec(Scalar::int(grid.format.bits()), &[groups, group, channels], codes);
    let codes = match groups {
        _ if is_per_tensor => codes.reshaped(&ordered_shape),
        1 => codes.reshaped(&[&ordered_shape[..weight.reduced.len()], &[channels]].concat()),
        _ => codes.transposed(&[1, 0, 2]).reshaped(&[group, groups * channels]),
    };
    let parameters = grid.parameters.iter().take(if is_per_tensor { 1 } else { usize::MAX });
    let (scales, zero_points) = parameters.map(|grid| (grid.scale, grid.zero_point)).unzip();
    let granularity = if is_per_tensor { Granularity::Tensor } else { Granularity::Axis(codes.shape().len() - 1) };
    let quantized =
        QuantizedType { storage: grid.format.storage(), expressed: FloatKind::F32, granularity, scales, zero_points };

    let ty = Type::tensor(codes.shape(), quantized);
    let constant = builder.op_with("stablehlo.constant", &[], ty.clone(), [("value", Attribute::from(codes))]);
    let mut value = builder.op(dialect.op_name("dcast"), &[constant], ty.with_element(Scalar::F32));
    if groups > 1 {
        value = builder.reshape(value, &[group, groups, channels]);
        value = builder.transpose(value, &[1, 0, 2]);
        value = builder.reshape(value, &[groups * group, channels]);
        value = builder.slice(value, &[0, 0], &[rows, channels], &[1, 1]);
    }
    value = builder.reshape(value, &ordered_shape);
    value = builder.transpose(value, &inverse_permutation(&order));
    builder.convert(value, builder.values[weight.value].scalar().unwrap_or(Scalar::F32))
}

/// Repeats on `stack` what leads from `weight.value` to the operand.
pub(super) fn follow_path(builder: &mut Builder, weight: &Weight, stack: Value) -> Value {
    weight.path.iter().fold(stack, |value, op| {
        let result = builder.values.add(builder.ty(op.results[0]));
        builder.push(Operation {
            operands: [&[value], &op.operands[1..]].concat(),
            results: vec![result],
            ..op.clone()
        });
        result
    })
}
