//! Spells every cast as plain arithmetic, so that no quantized type is left.

use std::collections::HashMap;

use super::merge_new_duplicates;
use super::stored::{StoredWeight, emit_codes};
use super::target::Workarounds;
use crate::error::Result;
use crate::ir::{Builder, Function, Granularity, Index, Operation, QuantizedType, Scalar, Tensor, Value};
use crate::limits::check_size;
use crate::units::marks::Step;

pub fn expand_casts(function: &mut Function, workarounds: &Workarounds) -> Result<()> {
    let grouped = grouped_weights(function);
    let (first_new, original) = (function.values.len(), function.values.clone());
    let mut replacements = HashMap::new();
    for &argument in function.arguments().to_vec().iter().filter(|&&argument| original[argument].quantized().is_some())
    {
        function.values[argument] = original[argument]
            .with_element(original[argument].element().and_then(|all| all.stored()).unwrap_or(Scalar::I8));
    }
    function.rewrite(|builder, mut op| {
        let quantized = |value: &Value| original[*value].quantized();
        let (from, to) = (op.operands.first().and_then(quantized), op.results.first().and_then(quantized));
        let is_concerned = op.operands.iter().chain(&op.results).any(|value| quantized(value).is_some());
        op.operands.iter_mut().for_each(|operand| *operand = *replacements.get(operand).unwrap_or(operand));
        let value = match (op.results.first().and_then(|result| grouped.get(result)), from, to) {
            (Some(weight), ..) => {
                let codes = emit_codes(builder, weight.codes_in(0..weight.permutation.len()), workarounds);
                dequantize(builder, codes, &weight.ty, &weight.value_axes())
            }
            (_, _, Some(to)) if op.is_quantize() => {
                let real = from.map_or(Ok(op.operands[0]), |from| {
                    scale_axes(&op, from).map(|axes| dequantize(builder, op.operands[0], from, &axes))
                })?;
                quantize(builder, real, to, &scale_axes(&op, to)?)
            }
            (_, Some(from), None) if op.is_dequantize() => {
                let real = dequantize(builder, op.operands[0], from, &scale_axes(&op, from)?);
                builder.convert(real, original[op.results[0]].scalar().unwrap_or(Scalar::F32))
            }
            (_, _, Some(_)) if let Some(codes) = op.constant() => {
                check_size(codes.shape(), codes.data().scalar().bytes()).map_err(|error| op.locate(error))?;
                emit_codes(builder, codes.to_tensor(), workarounds)
            }
            _ if is_concerned && op.stablehlo() == "bitcast_convert" => op.operands[0],
            _ if is_concerned && !op.is_data_movement() && !op.results.is_empty() => {
                return Err(op
                    .error("already computes on quantized values")
                    .help("convert starts from the qcast or the qdq form"));
            }
            _ => {
                if let Some(to) = to {
                    builder.values[op.results[0]] = original[op.results[0]]
                        .with_element(builder.values[op.operands[0]].scalar().unwrap_or(to.storage.scalar));
                }
                builder.push(op);
                return Ok(());
            }
        };
        replacements.insert(op.results[0], value);
        Ok(())
    })?;
    function.result_types = function.body().returned().iter().map(|&value| function.values[value].clone()).collect();
    merge_new_duplicates(function, first_new);
    Ok(())
}

/// Weights in groups, which plain arithmetic can dequantize without the transpose that follows.
fn grouped_weights(function: &Function) -> HashMap<Value, StoredWeight> {
    let index = Index::new(function);
    let transposes =
        function.operations().into_iter().filter(|op| op.stablehlo() == "transpose").map(|op| op.results[0]);
    let weights = transposes.filter_map(|result| Some((result, StoredWeight::behind(&index, result)?)));
    weights
        .filter(|(result, weight)| {
            weight.scale_axes.len() > 1
                && weight.value_axes().is_sorted()
                && index.ty(*result).scalar() == Some(Scalar::F32)
        })
        .collect()
}

fn scale_axes(op: &Operation, ty: &QuantizedType) -> Result<Vec<usize>> {
    match ty.granularity {
        _ if !ty.storage.scalar.is_integer() => Err(op.error("stores floats, which have no integer form")),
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
    let mut step = |builder: &mut Builder, emit: &dyn Fn(&mut Builder, Value) -> Value| {
        value = emit(builder, value);
        Step::Cast.mark(builder);
    };
    step(builder, &|builder, value| builder.per_channel("stablehlo.divide", value, axes, ty.scales.iter().copied()));
    if has_zero_point(ty) {
        step(builder, &|builder, value| {
            builder.per_channel("stablehlo.add", value, axes, ty.zero_points.iter().map(|&zero| zero as f64))
        });
    }
    step(builder, &|builder, value| builder.binary_with("stablehlo.maximum", value, ty.storage.min as f64));
    step(builder, &|builder, value| builder.binary_with("stablehlo.minimum", value, ty.storage.max as f64));
    step(builder, &|builder, value| builder.unary("stablehlo.round_nearest_even", value));
    let scalar = if ty.storage.scalar.bits() < 8 { Scalar::I8 } else { ty.storage.scalar };
    step(builder, &|builder, value| builder.convert(value, scalar));
    value
}

fn dequantize(builder: &mut Builder, codes: Value, ty: &QuantizedType, axes: &[usize]) -> Value {
    let mut value = builder.convert(codes, Scalar::F32);
    Step::Cast.mark(builder);
    if has_zero_point(ty) {
        let shape: Vec<_> = axes.iter().filter_map(|&axis| builder.dims(value)[axis]).collect();
        let scalar = if ty.storage.scalar.bits() < 8 { Scalar::I8 } else { ty.storage.scalar };
        let zero_points =
            builder.constant(Tensor::from_numbers(scalar, &shape, ty.zero_points.iter().map(|&zero| zero as f64)));
        let zero_points = builder.convert(zero_points, Scalar::F32);
        let zero_points = builder.broadcast_like(zero_points, axes, value);
        value = builder.binary("stablehlo.subtract", value, zero_points);
        Step::Cast.mark(builder);
    }
    value = builder.per_channel("stablehlo.multiply", value, axes, ty.scales.iter().copied());
    Step::Cast.mark(builder);
    value
}

fn has_zero_point(ty: &QuantizedType) -> bool {
    ty.zero_points.iter().any(|&zero_point| zero_point != 0)
}
