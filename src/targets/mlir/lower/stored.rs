//! Emits the codes that a saved recipe holds.

use super::Workarounds;
use crate::ir::{Builder, Operation, QuantizedType, Scalar, Storage, Tensor, Type, Value};
use crate::rewrite::recipe::StoredActivation;

/// The codes of `activation`, in integers of type `scalar`, which is at least as wide as their own.
pub fn emit_activation(builder: &mut Builder, activation: &StoredActivation, scalar: Scalar) -> Value {
    if activation.ty.storage.scalar == scalar {
        return activation.codes;
    }
    let ty = builder.ty(activation.codes).with_element(widened(&activation.ty, scalar));
    builder.op("stablehlo.uniform_quantize", &[activation.float.unwrap_or(activation.codes)], ty)
}

/// The same as plain integers. The cast is expanded later, and the reinterpretation then disappears.
pub fn emit_plain_activation(builder: &mut Builder, activation: &StoredActivation, scalar: Scalar) -> Value {
    let codes = emit_activation(builder, activation, scalar);
    builder.op("stablehlo.bitcast_convert", &[codes], builder.ty(codes).with_element(scalar))
}

/// The same codes and range in a wider integer.
pub fn widened(ty: &QuantizedType, scalar: Scalar) -> QuantizedType {
    QuantizedType { storage: Storage { scalar, ..ty.storage }, ..ty.clone() }
}

pub fn widened_codes(codes: &Tensor, scalar: Scalar) -> Tensor {
    if codes.scalar().bytes() == scalar.bytes() {
        return codes.clone().reinterpreted(scalar);
    }
    Tensor::from_bits(scalar, codes.shape(), codes.integers().map(|code| code as u64))
}

/// A plain integer constant that is dequantized when the model runs.
pub fn emit_codes(builder: &mut Builder, codes: Tensor, workarounds: &Workarounds) -> Value {
    /// IREE cannot load a part of a vector of 4-bit codes.
    const LANES: usize = 16;
    let fills_vectors = codes.shape().last().is_some_and(|last| last.is_multiple_of(LANES));
    let is_awkward = codes.scalar().bits() < 8 && !(fills_vectors && workarounds.barrier_on_weights);
    let constant =
        builder.constant(if is_awkward && workarounds.whole_bytes { widened_codes(&codes, Scalar::I8) } else { codes });
    if workarounds.barrier_on_weights { builder.unary("stablehlo.optimization_barrier", constant) } else { constant }
}

/// Appends `op` with other operands and another result type, and returns that result.
pub fn emit_retyped(builder: &mut Builder, mut op: Operation, operands: &[Value], ty: Type) -> Value {
    let result = builder.values.add(ty);
    (op.operands, op.results) = (operands.to_vec(), vec![result]);
    builder.push(op);
    result
}
