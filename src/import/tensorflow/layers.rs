//! Matrix products, biases and normalizations.

use super::{flag, float, is_channels_first, one, require_rank};
use crate::emitter::reductions::{self, softmax};
use crate::emitter::{ADD, Emitter, MULTIPLY, SUBTRACT, operands};
use crate::error::Result;
use crate::import::translate::Translation;
use crate::ir::{Attribute, FloatKind, Operation, Value};

pub fn translate(e: &mut Emitter, name: &str, op: &Operation) -> Translation {
    one(match name {
        "MatMul" | "BatchMatMul" | "BatchMatMulV2" | "BatchMatMulV3" => {
            let left = if flag(op, "transpose_a") || flag(op, "adj_x") { "ji" } else { "ij" };
            let right = if flag(op, "transpose_b") || flag(op, "adj_y") { "kj" } else { "jk" };
            let scalar = e.scalar_of(op.results[0]);
            let pair = operands::<2>(op)?.map(|operand| e.convert(operand, scalar));
            e.einsum(op, &format!("...{left},...{right}->...ik"), &pair)?
        }
        "Einsum" | "XlaEinsum" => e.einsum(op, op.required("equation", Attribute::as_str)?, &op.operands)?,
        "BiasAdd" | "BiasAddV1" => {
            let [x, bias] = operands(op)?;
            require_rank(e, op, bias, 1..=1)?;
            let bias = e.spread_along(bias, channel_axis(e, op, x)?, x);
            e.binary(ADD, x, bias)
        }
        "FusedBatchNorm" | "FusedBatchNormV2" | "FusedBatchNormV3" => return batch_norm(e, op).map(Some),
        "Softmax" | "LogSoftmax" => {
            let [x] = operands(op)?;
            let last = require_rank(e, op, x, 1..)? - 1;
            softmax(e, x, last, name == "LogSoftmax")
        }
        _ => return Ok(None),
    })
}

fn channel_axis(e: &Emitter, op: &Operation, x: Value) -> Result<usize> {
    let rank = require_rank(e, op, x, 1..)?;
    Ok(if is_channels_first(op) && rank > 1 { 1 } else { rank - 1 })
}

/// Gives the normalized tensor, then the mean and the variance for each further result.
fn batch_norm(e: &mut Emitter, op: &Operation) -> Result<Vec<Value>> {
    let [input, scale, offset, mut mean, mut variance] = operands(op)?;
    let axis = channel_axis(e, op, input)?;
    let x = e.cast(input, e.scalar_of(scale));
    // Group and layer norms borrow this operation, to normalize by the batch's own moments.
    if op.attribute("is_training").is_none() || flag(op, "is_training") {
        let others: Vec<_> = (0..e.rank(x)).filter(|&other| other != axis).collect();
        mean = reductions::mean(e, x, &others);
        let centre = e.spread_along(mean, axis, x);
        let deviation = e.binary(SUBTRACT, x, centre);
        let squared = e.binary(MULTIPLY, deviation, deviation);
        variance = reductions::mean(e, squared, &others);
    }
    let epsilon = Attribute::Float(FloatKind::F32.encode(float(op, "epsilon", 1e-4)?), FloatKind::F32);
    let attributes = [("epsilon", epsilon), ("feature_index", Attribute::i64(axis as i64))];
    let ty = e.ty(x);
    let normalized = e.op_with("stablehlo.batch_norm_inference", &[x, scale, offset, mean, variance], ty, attributes);
    Ok(vec![e.cast(normalized, e.scalar_of(input)), mean, variance, mean, variance, variance])
}
