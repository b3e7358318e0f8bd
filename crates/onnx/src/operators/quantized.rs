//! The operators of models that are quantized already.
//!
//! Integer codes with constant scales get quantized types, which the later stages leave as they are.
//! Any other rounding becomes plain arithmetic, with a mark.

use quantize_base::error::Result;
use quantize_emitter::reductions::extremes;
use quantize_emitter::{ADD, Emitter, MAXIMUM, MINIMUM, MULTIPLY, SUBTRACT, Size, of};
use quantize_ir::{Attribute, Function, Granularity, Operation, QuantizedType, Scalar, Storage, Value, other_axes};

use super::Rule::{Many, One};
use super::elementwise::{ROUND, activated, converted, plus, times};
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

/// On plain arithmetic that rounds, or that reads rounded numbers: the ONNX operator that it is part of.
const ROUNDED: &str = "quantize.rounded";

pub fn mark_rounded(e: &mut Emitter, node: &Node) {
    if let Some(op) = e.last_mut() {
        op.set(ROUNDED, Attribute::string(node.kind()));
    }
}

pub fn rounds(op: &Operation) -> bool {
    op.is_quantize() || op.is_dequantize() || op.attribute(ROUNDED).is_some()
}

/// An ONNX operator that has quantized part of `function` in a way that its types do not show.
pub fn untyped_rounding(function: &Function) -> Option<&str> {
    function.operations().into_iter().find_map(|op| op.attribute(ROUNDED)?.as_str())
}

/// The scales and zero points of a tensor: one, one for each index of `axis`, or one for each `block` along it.
#[derive(Clone, Copy)]
pub struct Grid {
    pub scale: Value,
    pub zero_point: Option<Value>,
    pub axis: i64,
    pub block: Option<usize>,
}

impl Grid {
    /// From the input `first` and the one after it.
    fn at(node: &Node, first: usize, axis: i64) -> Result<Self> {
        Ok(Self { scale: node.input(first)?, zero_point: node.optional(first + 1), axis, block: None })
    }

    fn stated(node: &Node) -> Result<Self> {
        let block = node.flag("block_size").then(|| node.count("block_size")).transpose()?;
        Ok(Self { block, ..Self::at(node, 1, node.int("axis", 1))? })
    }

    fn quantized_type(&self, e: &Emitter, node: &Node, x: Value, storage: Scalar) -> Option<QuantizedType> {
        let (scales, dims) = (e.data_of(self.scale)?, e.dims(x));
        let zero_points: Vec<_> = match self.zero_point {
            Some(zero_point) => e.data_of(zero_point).filter(|data| data.scalar() == storage)?.integers().collect(),
            None => vec![0; scales.len()],
        };
        let axis = quantize_emitter::axis_in(&node.op, self.axis, dims.len()).ok();
        let granularity = match scales.shape() {
            _ if scales.len() == 1 => Granularity::Tensor,
            &[count] if self.block.is_none() && dims[axis?] == Some(count) => Granularity::Axis(axis?),
            _ => return None,
        };
        let Scalar::Float(expressed) = scales.scalar() else { return None };
        let is_valid = matches!(storage, Scalar::Int(_, 4 | 8 | 16))
            && expressed.bits() >= 16
            && zero_points.len() == scales.len()
            && scales.numbers().all(|scale| (expressed.smallest()..=expressed.largest()).contains(&scale));
        let (storage, scales) = (Storage::full(storage), scales.numbers().collect());
        is_valid.then_some(QuantizedType { storage, expressed, granularity, scales, zero_points })
    }

    /// A scale or a zero point as `scalar`, in a shape that spreads over `x`.
    fn spread(&self, e: &mut Emitter, node: &Node, parameter: Value, scalar: Scalar, x: Value) -> Result<Value> {
        let (parameter, own) = (e.convert(parameter, scalar), e.sizes(x));
        if e.values[parameter].element_count() == Some(1) {
            return Ok(e.reshape(parameter, &[]));
        }
        let axis = quantize_emitter::axis_in(&node.op, self.axis, own.len())?;
        let mut sizes = e.sizes(parameter);
        match self.block {
            None if sizes.len() == 1 => Ok(with_unit_axes(e, parameter, &other_axes(own.len(), &[axis]))),
            _ if sizes.len() != own.len() => Err(node.error("has scales or zero points of the wrong rank")),
            None => Ok(parameter),
            Some(block) => {
                sizes.insert(axis + 1, Size::of(block));
                let copies = e.spread(parameter, &other_axes(sizes.len(), &[axis + 1]), &sizes);
                let covered = e.product(&sizes[axis..axis + 2]);
                sizes.splice(axis..axis + 2, [covered]);
                let joined = e.reshape_to(copies, &sizes);
                e.slice_axis(&node.op, joined, axis, [Size::ZERO, own[axis]], 1)
            }
        }
    }

    /// `codes` less their zero points, as `scalar`.
    fn steps(&self, e: &mut Emitter, node: &Node, codes: Value, scalar: Scalar) -> Result<Value> {
        let codes = e.convert(codes, scalar);
        let Some(zero_point) = self.zero_point else { return Ok(codes) };
        let zero_point = self.spread(e, node, zero_point, scalar, codes)?;
        Ok(e.combine(SUBTRACT, codes, zero_point))
    }

    pub fn dequantize(&self, e: &mut Emitter, node: &Node, codes: Value) -> Result<Value> {
        let (storage, scalar) = (e.scalar_of(codes), node.scalar("output_dtype")?.unwrap_or(e.scalar_of(self.scale)));
        let real = if let Some(quantized) = self.quantized_type(e, node, codes, storage) {
            let (ty, real_type) =
                (e.values[codes].with_element(quantized), e.values[codes].with_element(e.scalar_of(self.scale)));
            let typed = match e.facts.constants.get(&codes).cloned() {
                Some(data) => e.op_with("stablehlo.constant", &[], ty, [("value", Attribute::Elements(data))]),
                None => e.op("stablehlo.bitcast_convert", &[codes], ty),
            };
            let real = e.op("stablehlo.uniform_dequantize", &[typed], real_type);
            e.shaped_like(real, &[codes])
        } else {
            let (steps, scale) =
                (self.steps(e, node, codes, Scalar::F32)?, self.spread(e, node, self.scale, Scalar::F32, codes)?);
            let real = e.combine(MULTIPLY, steps, scale);
            // A bias of 32 bits is as good as a float one.
            if storage != Scalar::I32 {
                mark_rounded(e, node);
            }
            real
        };
        Ok(e.convert(real, scalar))
    }

    fn quantize(&self, e: &mut Emitter, node: &Node, x: Value) -> Result<Value> {
        let stated = node.scalar("output_dtype")?.or(self.zero_point.map(|zero_point| e.scalar_of(zero_point)));
        self.quantize_to(e, node, x, stated.unwrap_or(Scalar::unsigned(8)))
    }

    fn quantize_to(&self, e: &mut Emitter, node: &Node, x: Value, storage: Scalar) -> Result<Value> {
        if let Some(quantized) = self.quantized_type(e, node, x, storage) {
            let x = e.convert(x, Scalar::Float(quantized.expressed));
            let (ty, codes_type) = (e.values[x].with_element(quantized), e.values[x].with_element(storage));
            let typed = e.op("stablehlo.uniform_quantize", &[x], ty);
            let codes = e.op("stablehlo.bitcast_convert", &[typed], codes_type);
            return Ok(e.shaped_like(codes, &[x]));
        }
        let (x, scale) = (e.convert(x, Scalar::F32), self.spread(e, node, self.scale, Scalar::F32, x)?);
        let steps = e.compute(if storage.is_float() { of(x) / scale } else { (of(x) / scale).then(ROUND) });
        mark_rounded(e, node);
        let zero_point =
            self.zero_point.map(|zero_point| self.spread(e, node, zero_point, Scalar::F32, x)).transpose()?;
        let (shifted, [lowest, highest]) = (plus(e, steps, zero_point), extremes(storage));
        let codes = if storage.is_float() { shifted } else { e.compute(of(shifted).max(lowest).min(highest)) };
        converted(e, node, codes, storage)
    }
}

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
    let [left, right] = [0, 1].map(|side| {
        let grid = Grid { scale: codes[side], zero_point: zero_points[side], axis: axes[side], block: None };
        grid.steps(e, node, codes[side], Scalar::I32)
    });
    let pair = [left?, right?];
    let sums = if is_convolution { convolution(e, node, pair, None)? } else { matmul(e, node, pair)? };
    mark_rounded(e, node);
    Ok(sums)
}

fn integer_product(e: &mut Emitter, node: &Node) -> Result<Value> {
    sums_of_codes(e, node, node.first()?, [node.optional(2), node.optional(3)])
}

fn product_to_float(e: &mut Emitter, node: &Node) -> Result<Value> {
    let [left, right, scale] = node.first()?;
    let ([left, left_scale], zero_points, right_scale, bias) = if node.kind() == "DynamicQuantizeMatMul" {
        let [codes, own_scale, zero_point] = quantize_dynamically(e, node, left)?;
        ([codes, own_scale], [Some(zero_point), node.optional(3)], scale, node.optional(4))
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
