//! The groups of a weight, as its unit records them. Only here are they recognised from the operations instead, for a
//! module without records: one of ours from before they were written, or another tool's.

use std::sync::Arc;

use crate::ir::{Index, Operation, QuantizedType, Tensor, Value};
use crate::model::units::MatrixFormat;
use crate::model::units::marks::Step;

/// A weight with several scales for each channel.
#[derive(Clone, Copy)]
pub struct Groups<'a> {
    /// The groups, the rows of a group, and the channels. Zeros fill up a short last group.
    pub sizes: [usize; 3],
    /// False if the format has plain scales. Even where it has fractions, a large bias may have widened a scale.
    pub may_be_fractions: bool,
    pub scales: GroupScales<'a>,
}

/// Where the scales are. In a rolled loop, that holds those of all layers.
#[derive(Clone, Copy)]
pub enum GroupScales<'a> {
    InType(&'a Arc<QuantizedType>),
    /// In the integer form.
    InConstant(&'a Tensor),
}

impl<'a> Groups<'a> {
    /// Of the `operand` of `unit`, in any form. `None` unless that is a weight in groups.
    pub fn of(index: &Index<'a>, unit: &Operation, operand: Value) -> Option<Self> {
        let scales = GroupScales::behind(index, operand)?;
        let (sizes, may_be_fractions) = match MatrixFormat::recorded_on(unit) {
            Some(stored) => {
                ([stored.groups(), stored.rows_per_group(), stored.channels], stored.format.has_fractions())
            }
            None => (recognise(index, operand)?, true),
        };
        let [groups, _, channels] = sizes;
        let scale_count = match scales {
            GroupScales::InType(ty) => ty.scales.len(),
            GroupScales::InConstant(data) => data.len(),
        };
        let fits = groups > 1 && scale_count > 0 && scale_count.is_multiple_of(groups.checked_mul(channels)?);
        fits.then_some(Self { sizes, may_be_fractions, scales })
    }
}

impl<'a> GroupScales<'a> {
    fn behind(index: &Index<'a>, operand: Value) -> Option<Self> {
        let op = index.definition(index.source(operand, passes_weight_on))?;
        match op.operands[..] {
            [codes] if op.is_dequantize() => index.ty(codes).quantized().map(Self::InType),
            [_, scales] if op.stablehlo() == "multiply" && Step::of(op) == Some(Step::Cast) => {
                let constant = index.definition(index.source(scales, Operation::is_data_movement))?.constant()?;
                Some(Self::InConstant(constant.data()))
            }
            _ => None,
        }
    }
}

/// Besides moving it, lowering may convert a weight, or put it behind a barrier or a sharding.
fn passes_weight_on(op: &Operation) -> bool {
    op.is_data_movement() || (op.operands.len() == 1 && !op.is_dequantize())
}

/// Once dequantized, the groups are joined by a reshape from `[groups, rows of a group, channels]` to a matrix.
fn recognise(index: &Index, operand: Value) -> Option<[usize; 3]> {
    let joined_sizes = |op: &Operation| {
        let (&[grouped], &[matrix]) = (&op.operands[..], &op.results[..]) else { return None };
        let sizes @ [groups, rows, channels] = index.ty(grouped).shape()?.try_into().ok()?;
        (op.is_reshape() && index.ty(matrix).shape()? == [groups.checked_mul(rows)?, channels]).then_some(sizes)
    };
    // The operand's own layout may take such a reshape too, which comes later.
    let (mut value, mut sizes) = (operand, None);
    while let Some(op) = index.definition(value).filter(|op| passes_weight_on(op)) {
        (value, sizes) = (*op.operands.first()?, joined_sizes(op).or(sizes));
    }
    sizes
}
