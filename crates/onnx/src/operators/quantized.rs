//! The operators of models that are quantized already.

use quantize_base::error::Result;
use quantize_emitter::{ADD, Emitter, MAXIMUM, MINIMUM, MULTIPLY, of};
use quantize_ir::{Scalar, Value};

use super::Rule::{Many, One};
use super::activations::activated;
use super::elementwise::{ROUND, plus, times};
use super::grid::{Grid, mark_rounded};
use super::movement::{joined, with_unit_axes};
use super::products::{convolution, matmul};
use super::{Node, Rules, reductions, windows};

pub const RULES: Rules = &[
    (
        "QuantizeLinear com.microsoft.QuantizeLinear",
        One(|e, node| Grid::stated(node)?.quantize(e, node, node.input(0)?)),
    ),
    (
        "DequantizeLinear com.microsoft.DequantizeLinear",
        One(|e, node| Grid::stated(node)?.dequantize(e, node, node.input(0)?)),
    ),
    ("DynamicQuantizeLinear", Many(|e, node| Ok(quantize_dynamically(e, node, node.input(0)?)?.into()))),
    ("com.microsoft.QLinearAdd com.microsoft.QLinearMul", One(arithmetic)),
    ("com.microsoft.QLinearConcat", One(concatenate)),
    (
        "com.microsoft.QLinearSigmoid com.microsoft.QLinearLeakyRelu com.microsoft.QLinearSoftmax \
         com.microsoft.QLinearAveragePool com.microsoft.QLinearGlobalAveragePool",
        One(of_one_input),
    ),
];

pub const LAYERS: Rules = &[
    ("MatMulInteger ConvInteger", One(integer_product)),
    ("QLinearMatMul QLinearConv com.microsoft.QGemm", One(linear_product)),
    ("com.microsoft.DynamicQuantizeMatMul com.microsoft.MatMulIntegerToFloat", One(product_to_float)),
];

/// The codes of `x` as bytes, their scale and their zero point.
fn quantize_dynamically(e: &mut Emitter, node: &Node, x: Value) -> Result<[Value; 3]> {
    let axes: Vec<_> = (0..e.rank(x)).collect();
    let [least, most] = [MINIMUM, MAXIMUM].map(|fold| e.reduce(fold, x, 0.0, &axes));
    let scale = e.compute(of(most).is("EQ", least).select(1.0, (of(most) - least) / 255.0));
    let zero_point = e.compute((of(least) / scale * -1.0).min(255.0).then(ROUND));
    let zero_point = e.convert(zero_point, Scalar::unsigned(8));
    let grid = Grid { scale, zero_point: Some(zero_point), axis: 0, block: None };
    Ok([grid.quantize(e, node, x)?, scale, zero_point])
}

/// The product of two tensors of codes, less their zero points, in 32 bits.
fn sums_of_codes(e: &mut Emitter, node: &Node, codes: [Value; 2], zero_points: [Option<Value>; 2]) -> Result<Value> {
    let is_convolution = node.kind() == "ConvInteger";
    let axes = if is_convolution { [1, 0] } else { [-2, -1] };
    let grids =
        [0, 1].map(|side| Grid { scale: codes[side], zero_point: zero_points[side], axis: axes[side], block: None });
    let pair = [grids[0].steps(e, node, codes[0], Scalar::I32)?, grids[1].steps(e, node, codes[1], Scalar::I32)?];
    if is_convolution || e.rank(codes[0]) < 2 || e.rank(codes[1]) != 2 {
        let sums = if is_convolution { convolution(e, node, pair, None)? } else { matmul(e, node, pair)? };
        mark_rounded(e, node);
        return Ok(sums);
    }
    // The engine is fast only on bytes, so the zero points come off after the product.
    let (mut sums, last) = (matmul(e, node, codes)?, e.rank(codes[0]) - 1);
    e.values[sums] = e.values[sums].with_element(Scalar::I32);
    mark_rounded(e, node);
    let weights = e.convert(codes[1], Scalar::I32);
    let (columns, rows) = (e.reduce(ADD, weights, 0.0, &[0]), e.reduce(ADD, pair[0], 0.0, &[last]));
    for (side, totals) in [columns, with_unit_axes(e, rows, &[last])].into_iter().enumerate() {
        if let Some(zero_point) = zero_points[side] {
            let zero_point = grids[side].spread(e, node, zero_point, Scalar::I32, codes[side])?;
            sums = e.compute(of(sums) - of(zero_point) * totals);
        }
    }
    Ok(sums)
}

fn integer_product(e: &mut Emitter, node: &Node) -> Result<Value> {
    sums_of_codes(e, node, node.first()?, [node.optional(2), node.optional(3)])
}

fn product_to_float(e: &mut Emitter, node: &Node) -> Result<Value> {
    let [left, right, scale] = node.first()?;
    let ([left, left_scale], zero_points, right_scale, bias) = if node.kind() == "DynamicQuantizeMatMul" {
        let [codes, left_scale, zero_point] = quantize_dynamically(e, node, left)?;
        ([codes, left_scale], [Some(zero_point), node.optional(3)], scale, node.optional(4))
    } else {
        ([left, scale], [node.optional(4), node.optional(5)], node.input(3)?, node.optional(6))
    };
    let sums = sums_of_codes(e, node, [left, right], zero_points)?;
    let sums = e.convert(sums, e.scalar_of(right_scale));
    let product = e.compute(of(sums) * (of(left_scale) * right_scale));
    Ok(plus(e, product, bias))
}

/// The real numbers of the input `first`, whose scale and zero point follow it.
fn real_input(e: &mut Emitter, node: &Node, first: usize, axis: i64) -> Result<Value> {
    let real = Grid::at(node, first + 1, axis)?.dequantize(e, node, node.input(first)?)?;
    Ok(e.convert(real, Scalar::F32))
}

/// `result` on the grid at the input `first`, by default in the type of the input `like`.
fn output(e: &mut Emitter, node: &Node, result: Value, first: usize, like: usize) -> Result<Value> {
    let grid = Grid::at(node, first, -2)?;
    grid.quantize_to(e, node, result, e.scalar_of(grid.zero_point.map_or_else(|| node.input(like), Ok)?))
}

fn linear_product(e: &mut Emitter, node: &Node) -> Result<Value> {
    let (axes, bias, grid) = match node.kind() {
        "QLinearConv" => ([1, 0], node.optional(8), 6),
        "QGemm" => ([0, if node.flag("transB") { 0 } else { 1 }], node.optional(6), 7),
        _ => ([-2, -1], None, 6),
    };
    let pair = [real_input(e, node, 0, axes[0])?, real_input(e, node, 3, axes[1])?];
    let [left_scale, right_scale] = [node.input(1)?, node.input(4)?].map(|scale| e.convert(scale, Scalar::F32));
    let bias = bias
        .map(|codes| e.convert(codes, Scalar::F32))
        .map(|steps| e.compute(of(steps) * (of(left_scale) * right_scale)));
    let result = if node.kind() == "QLinearConv" {
        convolution(e, node, pair, bias)?
    } else {
        let product = matmul(e, node, pair)?;
        let sum = plus(e, product, bias);
        times(e, sum, node.float("alpha", 1.0))
    };
    if node.optional(grid).is_some() { output(e, node, result, grid, 0) } else { Ok(result) }
}

fn arithmetic(e: &mut Emitter, node: &Node) -> Result<Value> {
    let (left, right) = (real_input(e, node, 0, 0)?, real_input(e, node, 3, 0)?);
    let result = e.combine(if node.kind() == "QLinearAdd" { ADD } else { MULTIPLY }, left, right);
    output(e, node, result, 6, 0)
}

fn concatenate(e: &mut Emitter, node: &Node) -> Result<Value> {
    let firsts = (2..node.inputs.len().max(3)).step_by(3);
    let parts = firsts.map(|first| real_input(e, node, first, 0)).collect::<Result<Vec<_>>>()?;
    let result = joined(e, node, &parts)?;
    output(e, node, result, 0, 2)
}

fn of_one_input(e: &mut Emitter, node: &Node) -> Result<Value> {
    if node.flag("channels_last") {
        return Err(node.unsupported("has its channels last"));
    }
    let (x, kind) = (real_input(e, node, 0, 0)?, node.kind().trim_start_matches("QLinear"));
    let result = match activated(kind, x, |name, default| node.float(name, default)) {
        Some(formula) => e.compute(formula),
        None if kind == "Softmax" => reductions::normalize(e, node, x, node.int("opset", 13) < 13)?,
        None if kind == "AveragePool" => node.ranked(e, 0, 3..).and_then(|_| windows::pool(e, node, x))?[0],
        None => reductions::pool_globally(e, node, x, "ReduceMean")?,
    };
    output(e, node, result, 3, 0)
}
