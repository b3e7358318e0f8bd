//! Finds the codes behind a dequantized operand.

use std::sync::Arc;

use super::target::Workarounds;
use crate::ir::{
    Attribute, Builder, Granularity, Index, Operation, QuantizedType, Scalar, Storage, Tensor, Type, Value,
    inverse_permutation,
};

/// A quantized constant that is dequantized, then perhaps reshaped, then perhaps transposed.
pub struct StoredWeight {
    pub ty: Arc<QuantizedType>,
    /// In the shape after the reshape.
    pub codes: Tensor,
    /// The axes of `codes` along which the scales vary.
    pub scale_axes: Vec<usize>,
    /// Axis `i` of the value is axis `permutation[i]` of `codes`.
    pub permutation: Vec<usize>,
    /// Something else reads the constant too.
    pub is_shared: bool,
}

impl StoredWeight {
    pub fn behind(index: &Index, value: Value) -> Option<Self> {
        let mut value = index.source(value, |op| op.stablehlo() == "convert");
        let mut is_shared = false;
        let mut step = |name: &str| {
            let op = index.definition(value).filter(|op| op.stablehlo() == name)?;
            is_shared |= index.users(value).len() > 1;
            value = op.operands[0];
            Some(op)
        };
        let (transpose, reshape) = (step("transpose"), step("reshape"));
        step("uniform_dequantize")?;
        let ty = index.ty(value).quantized().filter(|ty| ty.storage.scalar.is_integer())?.clone();
        let elements =
            index.definition(value)?.constant().filter(|elements| !elements.is_splat() || elements.len() < 1 << 24)?;
        let (stored, shape) = (elements.shape(), index.ty(reshape.map_or(value, |op| op.results[0])).shape()?);
        let scale_axes = match ty.granularity {
            Granularity::Tensor => Vec::new(),
            Granularity::Axis(axis) if shape == stored => vec![axis],
            Granularity::Axis(axis) if axis + 1 == stored.len() && shape.starts_with(&stored[..axis]) => {
                (axis..shape.len()).collect()
            }
            _ => return None,
        };
        let permutation = transpose
            .map_or(Some((0..shape.len()).collect()), |op| op.attribute("permutation").and_then(Attribute::as_axes))?;
        Some(Self { ty, codes: elements.to_tensor().reshaped(&shape), scale_axes, permutation, is_shared })
    }

    /// The codes in the layout of the value, with its axes then put in `order`.
    pub fn codes_in(&self, order: impl IntoIterator<Item = usize>) -> Tensor {
        self.codes.transposed(&order.into_iter().map(|axis| self.permutation[axis]).collect::<Vec<_>>())
    }

    /// The axes of the value along which the scales vary, in the order of the scales.
    pub fn value_axes(&self) -> Vec<usize> {
        let inverse = inverse_permutation(&self.permutation);
        self.scale_axes.iter().map(|&axis| inverse[axis]).collect()
    }
}

/// An activation that is quantized per tensor and dequantized again.
pub struct StoredActivation {
    pub ty: Arc<QuantizedType>,
    pub codes: Value,
    /// What was quantized, if a cast gave the codes.
    pub float: Option<Value>,
}

impl StoredActivation {
    pub fn behind(index: &Index, value: Value) -> Option<Self> {
        let dequantize =
            index.definition(index.source(value, |op| op.stablehlo() == "convert")).filter(|op| op.is_dequantize())?;
        let codes = dequantize.operands[0];
        let float = index.definition(codes).filter(|op| op.is_quantize()).map(|op| op.operands[0]);
        let ty = index.ty(codes).quantized().filter(|ty| ty.granularity == Granularity::Tensor)?.clone();
        Some(Self { ty, codes, float: float.filter(|&float| index.ty(float).is_float()) })
    }

    /// The codes, in integers of type `scalar`, which is at least as wide as their own.
    pub fn emit(&self, builder: &mut Builder, scalar: Scalar) -> Value {
        if self.ty.storage.scalar == scalar {
            return self.codes;
        }
        let ty = builder.ty(self.codes).with_element(widened(&self.ty, scalar));
        builder.op("stablehlo.uniform_quantize", &[self.float.unwrap_or(self.codes)], ty)
    }
}

/// The same codes and range in a wider integer.
pub fn widened(ty: &QuantizedType, scalar: Scalar) -> QuantizedType {
    QuantizedType { storage: Storage { scalar, ..ty.storage }, ..ty.clone() }
}

pub fn widened_codes(codes: &Tensor, scalar: Scalar) -> Tensor {
    match codes.scalar().bytes() == scalar.bytes() {
        true => codes.clone().reinterpreted(scalar),
        false => Tensor::from_bits(scalar, codes.shape(), codes.integers().map(|code| code as u64)),
    }
}

/// A plain integer constant that is dequantized when the model runs.
pub fn emit_codes(builder: &mut Builder, codes: Tensor, workarounds: &Workarounds) -> Value {
    let is_awkward = codes.scalar().bits() < 8 && (codes.len() % 2 == 1 || !workarounds.barrier_on_weights);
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
