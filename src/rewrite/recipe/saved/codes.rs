//! Finds the codes behind a dequantized operand.

use std::sync::Arc;

use super::Groups;
use crate::ir::{
    Attribute, BlockType, Elements, Granularity, Index, Operation, QuantizedType, Tensor, Value, inverse_permutation,
    pick,
};
use crate::model::units::marks::Step;

/// The type that `value` has, or had before it was dequantized and moved.
pub(super) fn quantized_origin<'a>(index: &Index<'a>, value: Value) -> Option<&'a QuantizedType> {
    let source = index.source(value, |op| op.is_data_movement() || op.stablehlo() == "convert");
    let source = index.source(source, is_rescale);
    let stored = index.definition(source).filter(|op| op.is_dequantize()).map_or(value, |op| op.operands[0]);
    index.ty(stored).quantized().map(|ty| &**ty)
}

pub(super) fn block_type_behind(index: &Index, value: Value) -> Option<BlockType> {
    index.definition(index.source(value, |op| op.is_data_movement() || op.stablehlo() == "convert"))?.decoded_type()
}

fn is_rescale(op: &Operation) -> bool {
    op.stablehlo() == "multiply" && Step::of(op) == Some(Step::Rescale)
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
    /// Something other than a gather reads the constant.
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

        let ty = index.ty(constant).quantized()?.clone();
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
        let is_shared = !is_only_gathered(index, constant);
        Some(Self { ty, elements, shape, scale_axes, permutation, is_shared })
    }

    /// Equal for all readers of one constant.
    pub fn address(&self) -> usize {
        self.elements.data().address()
    }

    /// The sizes of the value's axes.
    pub fn value_shape(&self) -> Vec<usize> {
        pick(&self.shape, &self.permutation)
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

fn is_only_gathered(index: &Index, value: Value) -> bool {
    index.users(value).iter().all(|op| {
        let passes_on = op.is_dequantize() || op.is_rearrangement() || op.stablehlo() == "convert";
        op.stablehlo() == "gather" || (passes_on && is_only_gathered(index, op.results[0]))
    })
}

/// A weight in whole groups, as `rewrite` stores one.
#[derive(Clone)]
pub struct StoredGroups {
    /// Its value is `[groups, rows of a group, channels]`.
    pub weight: StoredWeight,
    /// The operand's axes in the order of the rows and then the channels.
    pub matrix_order: Vec<usize>,
    pub may_be_fractions: bool,
}

impl StoredGroups {
    /// `None` also if more than a reshape and a transpose lie between the groups and the `unit`.
    pub(super) fn behind(index: &Index, unit: &Operation, value: Value) -> Option<Self> {
        let Groups { sizes, may_be_fractions, .. } = Groups::of(index, unit, value)?;
        let transposed = index.source(value, |op| op.stablehlo() == "convert");
        let transpose = index.definition(transposed).filter(|op| op.stablehlo() == "transpose");
        let reshaped = transpose.map_or(transposed, |op| op.operands[0]);
        let grouped = index.source(reshaped, |op| op.stablehlo() == "reshape");
        let weight = StoredWeight::behind(index, grouped)?;
        if weight.value_shape() != sizes || weight.value_axes() != [0, 2] {
            return None;
        }
        let matrix_order = match transpose {
            Some(op) => inverse_permutation(&op.attribute("permutation")?.as_axes()?),
            None => (0..index.ty(value).rank()?).collect(),
        };
        Some(Self { weight, matrix_order, may_be_fractions })
    }
}

/// An activation that is quantized per tensor and dequantized again.
#[derive(Clone)]
pub struct StoredActivation {
    pub ty: Arc<QuantizedType>,
    pub codes: Value,
    /// What was quantized, if a cast gave the codes.
    pub float: Option<Value>,
    /// What the dequantized codes are then multiplied by, if the scales are dynamic.
    pub row_scales: Option<RowScales>,
}

#[derive(Clone)]
pub struct RowScales {
    pub value: Value,
    /// For each of its axes, the activation's.
    pub axes: Vec<usize>,
}

impl RowScales {
    fn of(index: &Index, rescale: &Operation) -> Option<Self> {
        let spread = rescale.operands[1];
        let Some(broadcast) = index.definition(spread).filter(|op| op.stablehlo().ends_with("broadcast_in_dim")) else {
            // Nothing is summed over, so each value has a scale of its own.
            return None;
        };
        Some(Self { value: broadcast.operands[0], axes: broadcast.attribute("broadcast_dimensions")?.as_axes()? })
    }
}

impl StoredActivation {
    pub fn behind(index: &Index, value: Value) -> Option<Self> {
        let mut dequantized = index.source(value, |op| op.stablehlo() == "convert");
        let mut row_scales = None;
        if let Some(rescale) = index.definition(dequantized).filter(|op| is_rescale(op)) {
            (dequantized, row_scales) = (rescale.operands[0], Some(RowScales::of(index, rescale)?));
        }
        let codes = index.definition(dequantized).filter(|op| op.is_dequantize())?.operands[0];
        let ty = index.ty(codes).quantized().filter(|ty| ty.granularity == Granularity::Tensor)?.clone();
        let cast = index.definition(codes).filter(|op| Operation::is_quantize(op));
        let float = cast.map(|op| op.operands[0]).filter(|&float| index.ty(float).is_float());
        Some(Self { ty, codes, float, row_scales })
    }
}
