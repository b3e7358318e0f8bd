//! Finds the codes behind a dequantized operand.

use std::sync::Arc;

use crate::ir::{
    Attribute, Elements, Granularity, Index, Operation, QuantizedType, Tensor, Value, inverse_permutation,
};

/// The type that `value` has, or had before it was dequantized and moved.
pub(super) fn quantized_origin<'a>(index: &Index<'a>, value: Value) -> Option<&'a QuantizedType> {
    let source = index.source(value, |op| op.is_data_movement() || op.stablehlo() == "convert");
    let stored = index.definition(source).filter(|op| op.is_dequantize()).map_or(value, |op| op.operands[0]);
    index.ty(stored).quantized().map(|ty| &**ty)
}

/// A quantized constant that is dequantized, then perhaps reshaped, then perhaps transposed.
#[derive(Clone)]
pub struct StoredWeight {
    pub ty: Arc<QuantizedType>,
    elements: Elements,
    /// After the reshape.
    shape: Vec<usize>,
    /// The axes of `shape` along which the scales vary.
    pub scale_axes: Vec<usize>,
    /// Axis `i` of the value is axis `permutation[i]` of `shape`.
    pub permutation: Vec<usize>,
    /// Something else reads the constant too.
    pub is_shared: bool,
}

impl StoredWeight {
    /// A splat may stand for more elements than fit in memory.
    const LARGEST_SPLAT: usize = 1 << 24;

    pub fn behind(index: &Index, value: Value) -> Option<Self> {
        let defined_by = |value: Value, name: &str| index.definition(value).filter(|op| op.stablehlo() == name);
        let transposed = index.source(value, |op| op.stablehlo() == "convert");
        let transpose = defined_by(transposed, "transpose");
        let reshaped = transpose.map_or(transposed, |op| op.operands[0]);
        let dequantized = defined_by(reshaped, "reshape").map_or(reshaped, |op| op.operands[0]);
        let constant = index.definition(dequantized).filter(|op| op.is_dequantize())?.operands[0];

        let ty = index.ty(constant).quantized().filter(|ty| ty.storage.scalar.is_integer())?.clone();
        let elements = index.definition(constant)?.constant()?.clone();
        if elements.is_splat() && elements.len() >= Self::LARGEST_SPLAT {
            return None;
        }
        let (stored, shape) = (elements.shape(), index.ty(reshaped).shape()?);
        let scale_axes = match ty.granularity {
            Granularity::Tensor => Vec::new(),
            Granularity::Axis(axis) if shape == stored => vec![axis],
            Granularity::Axis(axis) if axis + 1 == stored.len() && shape.starts_with(&stored[..axis]) => {
                (axis..shape.len()).collect()
            }
            _ => return None,
        };
        let permutation = match transpose {
            Some(op) => op.attribute("permutation").and_then(Attribute::as_axes)?,
            None => (0..shape.len()).collect(),
        };
        let is_shared = [transposed, reshaped, dequantized].iter().any(|&value| index.users(value).len() > 1);
        Some(Self { ty, elements, shape, scale_axes, permutation, is_shared })
    }

    /// As they are stored, in the shape after the reshape.
    pub fn codes(&self) -> Tensor {
        self.elements.to_tensor().reshaped(&self.shape)
    }

    /// The codes in the layout of the value, with its axes then put in `order`.
    pub fn codes_in(&self, order: impl IntoIterator<Item = usize>) -> Tensor {
        let permutation: Vec<_> = order.into_iter().map(|axis| self.permutation[axis]).collect();
        self.codes().transposed(&permutation).parked(self.elements.data().pager())
    }

    /// The axes of the value along which the scales vary, in the order of the scales.
    pub fn value_axes(&self) -> Vec<usize> {
        let inverse = inverse_permutation(&self.permutation);
        self.scale_axes.iter().map(|&axis| inverse[axis]).collect()
    }
}

/// An activation that is quantized per tensor and dequantized again.
#[derive(Clone)]
pub struct StoredActivation {
    pub ty: Arc<QuantizedType>,
    pub codes: Value,
    /// What was quantized, if a cast gave the codes.
    pub float: Option<Value>,
}

impl StoredActivation {
    pub(super) fn behind(index: &Index, value: Value) -> Option<Self> {
        let dequantized = index.source(value, |op| op.stablehlo() == "convert");
        let codes = index.definition(dequantized).filter(|op| op.is_dequantize())?.operands[0];
        let ty = index.ty(codes).quantized().filter(|ty| ty.granularity == Granularity::Tensor)?.clone();
        let cast = index.definition(codes).filter(|op| Operation::is_quantize(op));
        Some(Self { ty, codes, float: cast.map(|op| op.operands[0]).filter(|&float| index.ty(float).is_float()) })
    }
}
