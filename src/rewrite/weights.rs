//! Emits a quantized weight as an integer constant, and brings it back to the operand's shape.
//!
//! Compilers dequantize only along the last axis, so the scales always lie there.

use crate::ir::{Attribute, Builder, CastDialect, Operation, Scalar, Tensor, Type, Value, inverse_permutation, pick};
use crate::model::units::WeightView;
use crate::rewrite::recipe::EncodedMatrix;
use crate::solve::Sharing;

/// The constant and its dequantize op, in the layout in which the codes are stored.
pub(super) fn emit_stored(
    builder: &mut Builder,
    view: &WeightView,
    matrix: &EncodedMatrix,
    dialect: CastDialect,
) -> Value {
    let (format, channels) = (matrix.format, matrix.channels());
    if let Some(kind) = format.block_type() {
        return builder.decoded_blocks(kind, matrix.codes.clone());
    }
    let (group, groups) = (matrix.rows_per_group, matrix.groups());
    let ordered_shape = pick(&view.shape, &view.matrix_order());
    let is_per_tensor = format.sharing == Sharing::Tensor || matrix.scales.len() == 1;

    let codes = in_whole_groups(matrix).reinterpreted(format.storage().scalar);
    let codes = if is_per_tensor {
        codes.reshaped(&ordered_shape)
    } else if groups == 1 {
        codes.reshaped(&[&ordered_shape[..view.reduced.len()], &[channels]].concat())
    } else {
        codes.transposed(&[1, 0, 2]).reshaped(&[group, groups * channels])
    };
    let codes = codes.parked(matrix.codes.pager());
    let parameters = matrix.parameters();
    let quantized = if is_per_tensor {
        format.quantized_type(parameters.take(1), None)
    } else {
        format.quantized_type(parameters, Some(codes.shape().len() - 1))
    };

    let ty = Type::tensor(codes.shape(), quantized.parked(matrix.codes.pager()));
    let constant = builder.op_with("stablehlo.constant", &[], ty.clone(), [("value", Attribute::from(codes))]);
    builder.op(dialect.op_name("dcast"), &[constant], ty.with_element(Scalar::F32))
}

/// The codes as `[groups, rows of a group, channels]`. Zeros fill up a short last group.
fn in_whole_groups(matrix: &EncodedMatrix) -> Tensor {
    let shape = [matrix.groups(), matrix.rows_per_group, matrix.channels()];
    if matrix.rows().is_multiple_of(matrix.rows_per_group) {
        return matrix.codes.clone().reshaped(&shape);
    }
    let mut codes = matrix.codes.data::<i8>().to_vec();
    codes.resize(shape.iter().product(), 0);
    Tensor::new(&shape, codes)
}

/// Turns what [`emit_stored`] gave into the twin of `view.value`.
pub(super) fn restore_layout(builder: &mut Builder, stored: Value, view: &WeightView, matrix: &EncodedMatrix) -> Value {
    let (rows, channels) = (matrix.rows(), matrix.channels());
    let (group, groups) = (matrix.rows_per_group, matrix.groups());
    let mut value = stored;
    if groups > 1 {
        value = builder.reshape(value, &[group, groups, channels]);
        value = builder.transpose(value, &[1, 0, 2]);
        value = builder.reshape(value, &[groups * group, channels]);
        value = builder.slice(value, &[0, 0], &[rows, channels], &[1, 1]);
    }
    let order = match matrix.format.block_type() {
        Some(_) => view.order_by_channel(),
        None => view.matrix_order(),
    };
    restore_order(builder, value, view, &order)
}

/// The twin of `view.value`, from a `matrix` that has its axes in `order`.
pub(super) fn restore_order(builder: &mut Builder, matrix: Value, view: &WeightView, order: &[usize]) -> Value {
    let value = builder.reshape(matrix, &pick(&view.shape, order));
    let value = builder.transpose(value, &inverse_permutation(order));
    builder.convert(value, builder.values[view.value].scalar().unwrap_or(Scalar::F32))
}

/// Repeats on `value` what leads from `view.value` to the operand.
pub(super) fn follow_path(builder: &mut Builder, view: &WeightView, mut value: Value) -> Value {
    for op in &view.path {
        let operands = [&[value], &op.operands[1..]].concat();
        value = builder.values.add(builder.ty(op.results[0]));
        builder.push(Operation { operands, results: vec![value], ..op.clone() });
    }
    value
}
