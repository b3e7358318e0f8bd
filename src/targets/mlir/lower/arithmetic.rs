//! Spells every cast as plain arithmetic, so that no quantized type is left.

use std::collections::HashMap;

use super::floats::emit_block_scales;
use super::stored::emit_codes;
use super::{Workarounds, finish_pass};
use crate::error::Result;
use crate::ir::{
    Builder, FloatKind, Function, Granularity, Index, Operation, QuantizedType, Scalar, Tensor, Value, Values,
};
use crate::limits::check_size;
use crate::model::units::marks::Step;
use crate::rewrite::recipe::StoredWeight;

/// Tells the quantized types that are to go.
type Selection = fn(&QuantizedType) -> bool;

pub fn expand_casts(function: &mut Function, workarounds: &Workarounds, is_selected: Selection) -> Result<()> {
    let first_new = function.values.len();
    let mut expander = Expander {
        grouped: grouped_weights(function, is_selected),
        is_selected,
        original: function.values.clone(),
        replacements: HashMap::new(),
        workarounds,
    };
    for argument in function.arguments().to_vec() {
        if let Some(ty) = expander.original[argument].quantized().filter(|ty| is_selected(ty)) {
            function.values[argument] = function.values[argument].with_element(ty.storage.scalar);
        }
    }
    function.rewrite(|builder, op| expander.expand(builder, op))?;
    function.result_types = function.body().returned().iter().map(|&value| function.values[value].clone()).collect();
    finish_pass("expand-casts", function, first_new)
}

struct Expander<'a> {
    grouped: HashMap<Value, StoredWeight>,
    is_selected: Selection,
    /// The types before any of them became a plain integer.
    original: Values,
    replacements: HashMap<Value, Value>,
    workarounds: &'a Workarounds,
}

impl Expander<'_> {
    fn expand(&mut self, builder: &mut Builder, mut op: Operation) -> Result<()> {
        let original = &self.original;
        let quantized = |value: &Value| original[*value].quantized().filter(|ty| (self.is_selected)(ty));
        let (from, to) = (op.operands.first().and_then(quantized), op.results.first().and_then(quantized));
        let is_concerned = op.operands.iter().chain(&op.results).any(|value| quantized(value).is_some());
        for operand in &mut op.operands {
            *operand = self.replacements.get(operand).copied().unwrap_or(*operand);
        }

        let value = match (op.results.first().and_then(|result| self.grouped.get(result)), from, to) {
            (Some(weight), ..) => {
                let codes = emit_codes(builder, weight.codes_in(0..weight.permutation.len()), self.workarounds);
                dequantize(builder, codes, &weight.ty, &weight.value_axes())
            }
            (_, _, Some(to)) if op.is_quantize() => {
                let mut real = op.operands[0];
                if let Some(from) = from {
                    real = dequantize(builder, real, from, &scale_axes(&op, from)?);
                }
                quantize(builder, real, to, &scale_axes(&op, to)?)
            }
            (_, Some(from), None) if op.is_dequantize() => {
                let real = dequantize(builder, op.operands[0], from, &scale_axes(&op, from)?);
                builder.convert(real, original[op.results[0]].scalar().unwrap_or(Scalar::F32))
            }
            (_, _, Some(_)) if let Some(codes) = op.constant() => {
                check_size(codes.shape(), codes.data().scalar().bytes()).map_err(|error| op.locate(error))?;
                emit_codes(builder, codes.to_tensor(), self.workarounds)
            }
            _ if is_concerned && op.stablehlo() == "bitcast_convert" => op.operands[0],
            _ if is_concerned && !op.is_data_movement() && !op.results.is_empty() => {
                let error = op.error("already computes on quantized values");
                return Err(error.help("convert starts from the qcast or the qdq form"));
            }
            _ => {
                if let Some(to) = to {
                    let scalar = builder.values[op.operands[0]].scalar().unwrap_or(to.storage.scalar);
                    builder.values[op.results[0]] = original[op.results[0]].with_element(scalar);
                }
                builder.push(op);
                return Ok(());
            }
        };
        self.replacements.insert(op.results[0], value);
        Ok(())
    }
}

/// Weights in groups, which plain arithmetic can dequantize without the transpose that follows.
fn grouped_weights(function: &Function, is_selected: Selection) -> HashMap<Value, StoredWeight> {
    let index = Index::new(function);
    let transposes =
        function.operations().into_iter().filter(|op| op.stablehlo() == "transpose").map(|op| op.results[0]);
    let weights = transposes.filter_map(|result| Some((result, StoredWeight::behind(&index, result)?)));
    weights
        .filter(|(result, weight)| {
            is_selected(&weight.ty)
                && weight.scale_axes.len() > 1
                && weight.value_axes().is_sorted()
                && index.ty(*result).scalar() == Some(Scalar::F32)
        })
        .collect()
}

fn scale_axes(op: &Operation, ty: &QuantizedType) -> Result<Vec<usize>> {
    match ty.granularity {
        Granularity::Tensor => Ok(Vec::new()),
        Granularity::Axis(axis) => Ok(vec![axis]),
        Granularity::Blocks { .. } => {
            Err(op.error("has a sub-channel type, which cannot be lowered").help("keep the qcast form"))
        }
    }
}

/// As `uniform_quantize` has it: the zero point is added before rounding. Codes take whole bytes.
fn quantize(builder: &mut Builder, real: Value, ty: &QuantizedType, axes: &[usize]) -> Value {
    let mut value = builder.convert(real, Scalar::F32);
    value = builder.per_channel("stablehlo.divide", value, axes, ty.scales.iter().copied());
    Step::Cast.mark(builder);
    if has_zero_point(ty) {
        value = builder.per_channel("stablehlo.add", value, axes, ty.zero_points.iter().map(|&zero| zero as f64));
        Step::Cast.mark(builder);
    }
    for (name, bound) in [("stablehlo.maximum", ty.storage.min), ("stablehlo.minimum", ty.storage.max)] {
        value = builder.binary_with(name, value, bound as f64);
        Step::Cast.mark(builder);
    }
    if ty.storage.scalar.is_integer() {
        value = builder.unary("stablehlo.round_nearest_even", value);
        Step::Cast.mark(builder);
    }
    value = builder.convert(value, whole_bytes(ty));
    Step::Cast.mark(builder);
    value
}

fn dequantize(builder: &mut Builder, codes: Value, ty: &QuantizedType, axes: &[usize]) -> Value {
    let mut value = builder.convert(codes, Scalar::F32);
    Step::Cast.mark(builder);
    let shape: Vec<_> = axes.iter().filter_map(|&axis| builder.dims(value)[axis]).collect();
    if has_zero_point(ty) {
        let numbers = ty.zero_points.iter().map(|&zero| zero as f64);
        let zero_points = builder.constant(Tensor::from_numbers(whole_bytes(ty), &shape, numbers));
        let zero_points = builder.convert(zero_points, Scalar::F32);
        let zero_points = builder.broadcast_like(zero_points, axes, value);
        value = builder.binary("stablehlo.subtract", value, zero_points);
        Step::Cast.mark(builder);
    }
    let scales = if ty.storage.scalar == Scalar::Float(FloatKind::F4E2M1FN) {
        emit_block_scales(builder, &ty.scales, &shape)
    } else {
        builder.constant(Tensor::from_numbers(Scalar::F32, &shape, ty.scales.iter().copied()))
    };
    let scales = builder.broadcast_like(scales, axes, value);
    value = builder.binary("stablehlo.multiply", value, scales);
    Step::Cast.mark(builder);
    value
}

fn whole_bytes(ty: &QuantizedType) -> Scalar {
    if ty.storage.scalar.is_integer() && ty.storage.scalar.bits() < 8 { Scalar::I8 } else { ty.storage.scalar }
}

fn has_zero_point(ty: &QuantizedType) -> bool {
    ty.zero_points.iter().any(|&zero_point| zero_point != 0)
}
