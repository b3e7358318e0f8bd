//! Quantizing and dequantizing with given scales and zero points.
//!
//! Integer codes with constant scales get quantized types, which the later stages leave as they are.
//! Any other rounding becomes plain arithmetic, with a mark.

use quantize_base::error::Result;
use quantize_emitter::reductions::extremes;
use quantize_emitter::{Emitter, MULTIPLY, SUBTRACT, Size, axis_in, of};
use quantize_ir::{Attribute, Function, Granularity, Operation, QuantizedType, Scalar, Storage, Value, other_axes};

use super::Node;
use super::elementwise::{ROUND, converted, plus};
use super::movement::with_unit_axes;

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
    pub fn at(node: &Node, first: usize, axis: i64) -> Result<Self> {
        Ok(Self { scale: node.input(first)?, zero_point: node.optional(first + 1), axis, block: None })
    }

    pub fn stated(node: &Node) -> Result<Self> {
        let block = node.flag("block_size").then(|| node.count("block_size")).transpose()?;
        Ok(Self { block, ..Self::at(node, 1, node.int("axis", 1))? })
    }

    fn quantized_type(&self, e: &Emitter, node: &Node, x: Value, storage: Scalar) -> Option<QuantizedType> {
        let (scales, dims) = (e.data_of(self.scale)?, e.dims(x));
        let zero_points: Vec<_> = match self.zero_point {
            Some(zero_point) => e.data_of(zero_point).filter(|data| data.scalar() == storage)?.integers().collect(),
            None => vec![0; scales.len()],
        };
        let axis = axis_in(&node.op, self.axis, dims.len()).ok();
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
        is_valid.then_some(QuantizedType { storage, expressed, granularity, scales, zero_points: zero_points.into() })
    }

    /// A scale or a zero point as `scalar`, in a shape that spreads over `x`.
    pub fn spread(&self, e: &mut Emitter, node: &Node, parameter: Value, scalar: Scalar, x: Value) -> Result<Value> {
        let (parameter, input_sizes) = (e.convert(parameter, scalar), e.sizes(x));
        if e.values[parameter].element_count() == Some(1) {
            return Ok(e.reshape(parameter, &[]));
        }
        let axis = axis_in(&node.op, self.axis, input_sizes.len())?;
        let mut sizes = e.sizes(parameter);
        match self.block {
            None if sizes.len() == 1 => Ok(with_unit_axes(e, parameter, &other_axes(input_sizes.len(), &[axis]))),
            _ if sizes.len() != input_sizes.len() => Err(node.error("has scales or zero points of the wrong rank")),
            None => Ok(parameter),
            Some(block) => {
                sizes.insert(axis + 1, Size::of(block));
                let copies = e.spread(parameter, &other_axes(sizes.len(), &[axis + 1]), &sizes);
                let covered = e.product(&sizes[axis..axis + 2]);
                sizes.splice(axis..axis + 2, [covered]);
                let joined = e.reshape_to(copies, &sizes);
                e.slice_axis(&node.op, joined, axis, [Size::ZERO, input_sizes[axis]], 1)
            }
        }
    }

    /// `codes` less their zero points, as `scalar`.
    pub fn steps(&self, e: &mut Emitter, node: &Node, codes: Value, scalar: Scalar) -> Result<Value> {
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

    pub fn quantize(&self, e: &mut Emitter, node: &Node, x: Value) -> Result<Value> {
        let stated = node.scalar("output_dtype")?.or(self.zero_point.map(|zero_point| e.scalar_of(zero_point)));
        self.quantize_to(e, node, x, stated.unwrap_or(Scalar::unsigned(8)))
    }

    pub fn quantize_to(&self, e: &mut Emitter, node: &Node, x: Value, storage: Scalar) -> Result<Value> {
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
