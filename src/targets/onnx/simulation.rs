//! The module that computes what a file computes, for the report to measure.

use std::collections::HashMap;

use super::Options;
use super::dot::before_row_scales;
use super::layers::Layers;
use crate::error::Result;
use crate::ir::{self, Builder, DotDimensions, Index, Scalar, Tensor, Value, inverse_permutation, other_axes, pick};
use crate::model::{Model, layers};
use crate::rewrite::emit_row_scales;

/// `MatMulNBits` rounds each block of its input to bytes, be that float or rounded by rows in the module.
pub fn as_it_runs(model: &Model, options: Options) -> Result<Model> {
    let mut model = model.clone();
    let function = &mut model.function;
    layers::unroll_rolled(function)?;
    let (index, layers, mut inputs) = (Index::new(function), Layers::find(function, options)?, HashMap::new());
    for op in function.operations().into_iter().filter(|op| op.stablehlo() != "gather") {
        let Some((side, size)) = layers.of(op).and_then(|layer| Some((1 - layer.side, layer.block_size?))) else {
            continue;
        };
        let summed = DotDimensions::of(op, &function.values)?.contracting[side].clone();
        inputs.insert(op.results[0], (side, before_row_scales(&index, op.operands[side]), summed, size));
    }
    function.rewrite(|builder, mut op| {
        if let Some((side, input, summed, size)) = op.results.first().and_then(|result| inputs.get(result)) {
            let scalar = builder.values[op.operands[*side]].scalar().unwrap_or(Scalar::F32);
            let wide = builder.convert(*input, Scalar::F32);
            let rounded = round_blocks(builder, wide, summed, *size);
            op.operands[*side] = builder.convert(rounded, scalar);
        }
        builder.push(op);
        Ok(())
    })?;
    ir::finish_pass("onnx-blocks", function)?;
    Ok(model)
}

fn round_blocks(builder: &mut Builder, input: Value, summed: &[usize], size: usize) -> Value {
    let dims = builder.dims(input);
    let Some(row): Option<Vec<usize>> = pick(&dims, summed).into_iter().collect() else { return input };
    let (kept, depth) = (dims.len() - summed.len(), row.iter().product::<usize>());
    let (order, count) = ([&other_axes(dims.len(), summed)[..], summed].concat(), depth.div_ceil(size));
    let rows = builder.transpose(input, &order);
    let rows = reshape_rows(builder, rows, kept, &[depth]);
    let filled = resize_rows(builder, rows, count * size);
    let blocks = reshape_rows(builder, filled, kept, &[count, size]);

    let scales = emit_row_scales(builder, blocks, &[kept + 1], i8::MAX.into());
    let scales = builder.broadcast_like(scales, &Vec::from_iter(0..=kept), blocks);
    let steps = builder.binary("stablehlo.divide", blocks, scales);
    let codes = builder.unary("stablehlo.round_nearest_even", steps);
    let rounded = builder.binary("stablehlo.multiply", codes, scales);

    let filled = reshape_rows(builder, rounded, kept, &[count * size]);
    let rows = resize_rows(builder, filled, depth);
    let rows = reshape_rows(builder, rows, kept, &row);
    builder.transpose(rows, &inverse_permutation(&order))
}

/// The first `kept` axes, which may be open, stay as they are.
fn reshape_rows(builder: &mut Builder, value: Value, kept: usize, row: &[usize]) -> Value {
    let dims = builder.dims(value)[..kept].iter().copied().chain(row.iter().copied().map(Some)).collect();
    let ty = builder.values[value].with_dims(dims);
    match ty.shape() {
        Some(shape) => builder.reshape(value, &shape),
        None if ty == builder.values[value] => value,
        None => {
            let mut sizes: Vec<_> = (0..kept).map(|axis| builder.size_of(value, axis)).collect();
            sizes.push(builder.constant(Tensor::new(&[row.len()], row.iter().map(|&size| size as i32).collect())));
            let shape = builder.concatenate(&sizes, 0);
            builder.op("stablehlo.dynamic_reshape", &[value, shape], ty)
        }
    }
}

/// Fills the last axis up with zeros, or cuts it.
fn resize_rows(builder: &mut Builder, value: Value, length: usize) -> Value {
    let mut dims = builder.dims(value);
    let (none, last) = (vec![0; dims.len()], dims.len() - 1);
    let Some(old) = dims[last].replace(length).filter(|&old| old != length) else { return value };
    let high = [&none[1..], &[length as i64 - old as i64]].concat();
    let lists = [("edge_padding_low", none.clone()), ("edge_padding_high", high), ("interior_padding", none)];
    let (zero, ty) = (builder.scalar(Scalar::F32, 0.0), builder.values[value].with_dims(dims));
    builder.op_with(
        "stablehlo.pad",
        &[value, zero],
        ty,
        lists.map(|(name, list)| (name, ir::Attribute::i64_array(list))),
    )
}
