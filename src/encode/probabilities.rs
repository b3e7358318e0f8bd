//! Attention's probabilities, which a static scale may round to zero.
//!
//! The step follows the largest probability. In a long row the others are each far below it, and together they can
//! still be most of the result.

use crate::ir::{Index, Operation, Value};
use crate::model::units::{Geometry, Unit};
use crate::solve::{Distribution, Format};

/// In a row of up to this many, the probabilities that round to zero cannot be half of the sum.
const LONGEST_ROW: usize = 256;

/// The share of a row's sum that may round to zero on the samples.
const MOST_LOST: f64 = 0.2;

/// Whether operand `side` of `unit` holds probabilities that `format` would lose. `seen` is what the samples gave.
pub fn are_lost(index: &Index, unit: &Unit, side: usize, format: Format, seen: Option<Distribution>) -> bool {
    let (Geometry::Dot(dot), operand) = (&unit.geometry, &unit.operands[side]) else { return false };
    if format.bits() > 8 || format.small_float().is_some() || !is_softmax(index, operand.value) {
        return false;
    }
    let dims = operand.ty.dims().unwrap_or_default();
    let length: Option<usize> = dot.contracting[side].iter().map(|&axis| dims[axis]).product();
    length.is_none_or(|length| length > LONGEST_ROW) || seen.is_some_and(|seen| lost_share(&seen, format) > MOST_LOST)
}

/// Or its exponentials alone, where the division comes after the product.
fn is_softmax(index: &Index, mut value: Value) -> bool {
    loop {
        let passes = |op: &Operation| op.is_rearrangement() || op.stablehlo() == "convert";
        let Some(op) = index.definition(index.source(value, passes)) else { return false };
        let varying = |operands: &[Value]| {
            let is_spread = |value| index.definition(value).is_some_and(Operation::is_broadcast);
            operands.iter().copied().find(|&operand| index.splat(operand).is_none() && !is_spread(operand))
        };
        let inner = match op.stablehlo() {
            "exponential" => return true,
            "divide" => Some(op.operands[0]),
            "multiply" => varying(&op.operands),
            "select" => varying(&op.operands[1..]),
            _ => None,
        };
        let Some(inner) = inner else { return false };
        value = inner;
    }
}

fn lost_share(seen: &Distribution, format: Format) -> f64 {
    let (bins, half_step) = (&seen.bins, format.parameters(seen.extremes).scale / 2.0);
    let (mut lost, mut total) = (0.0, 0.0);
    for (bin, count) in bins.counts.iter().enumerate() {
        // The bin next to zero is full of far smaller numbers than its centre.
        let value = if bins.centre(bin) < bins.width { seen.extremes.min.max(0.0) } else { bins.centre(bin) };
        total += count * value;
        lost += if value < half_step { count * value } else { 0.0 };
    }
    lost / total
}
