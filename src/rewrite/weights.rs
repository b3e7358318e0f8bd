//! Emits a quantized weight as an integer constant, and brings it back to the operand's shape.
//!
//! Compilers dequantize only along the last axis, so the scales always lie there.

use crate::ir::{Attribute, Builder, CastDialect, Operation, Scalar, Tensor, Type, Value, inverse_permutation, pick};
use crate::solve::{QuantizedMatrix, Sharing};
use crate::units::WeightView;

/// The constant and its dequantize op, in the layout in which the codes are stored.
pub(super) fn emit_stored(
    builder: &mut Builder,
    view: &WeightView,
    matrix: &QuantizedMatrix,
    dialect: CastDialect,
) -> Value {
    let (grid, channels) = (&matrix.grid, matrix.codes.ncols());
    let (group, groups) = (grid.rows_per_group, grid.parameters.nrows());
    let ordered_shape = pick(&view.shape, &view.matrix_order());
    let is_per_tensor = grid.format.sharing == Sharing::Tensor || grid.parameters.len() == 1;

    let mut codes = matrix.codes.as_standard_layout().into_owned().into_raw_vec_and_offset().0;
    codes.resize(groups * group * channels, 0);
    let codes = Tensor::from_vec(grid.format.storage().scalar, &[groups, group, channels], codes);
    let codes = if is_per_tensor {
        codes.reshaped(&ordered_shape)
    } else if groups == 1 {
        codes.reshaped(&[&ordered_shape[..view.reduced.len()], &[channels]].concat())
    } else {
        codes.transposed(&[1, 0, 2]).reshaped(&[group, groups * channels])
    };
    let parameters = grid.parameters.iter().copied();
    let quantized = if is_per_tensor {
        grid.format.quantized_type(parameters.take(1), None)
    } else {
        grid.format.quantized_type(parameters, Some(codes.shape().len() - 1))
    };

    let ty = Type::tensor(codes.shape(), quantized);
    let constant = builder.op_with("stablehlo.constant", &[], ty.clone(), [("value", Attribute::from(codes))]);
    builder.op(dialect.op_name("dcast"), &[constant], ty.with_element(Scalar::F32))
}

/// Turns what [`emit_stored`] gave into the twin of `view.value`.
pub(super) fn restore_layout(
    builder: &mut Builder,
    stored: Value,
    view: &WeightView,
    matrix: &QuantizedMatrix,
) -> Value {
    let (rows, channels) = matrix.codes.dim();
    let (group, groups) = (matrix.grid.rows_per_group, matrix.grid.parameters.nrows());
    let mut value = stored;
    if groups > 1 {
        value = builder.reshape(value, &[group, groups, channels]);
        value = builder.transpose(value, &[1, 0, 2]);
        value = builder.reshape(value, &[groups * group, channels]);
        value = builder.slice(value, &[0, 0], &[rows, channels], &[1, 1]);
    }
    let order = view.matrix_order();
    value = builder.reshape(value, &pick(&view.shape, &order));
    value = builder.transpose(value, &inverse_permutation(&order));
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
