//! Means, softmax, and what a reduction's body does.

use super::{Kind, Pattern};
use crate::ir::{Attribute, Index, Operation, Scalar, Storage, Value, other_axes};
use crate::model::Constants;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Combiner {
    Sum,
    Product,
    Maximum,
    Minimum,
    Any,
    All,
}

/// Of a `reduce` or a `reduce_window` that applies one operation, starting from its neutral element.
pub fn combiner_of(constants: &Constants, op: &Operation) -> Option<Combiner> {
    let body = op.blocks().next().filter(|body| body.operations.len() == 2 && op.results.len() == 1)?;
    let (initial, scalar) = (constants.uniform(op.operands[1])?, constants.index.ty(op.results[0]).scalar()?);
    let (is_flag, extremes) = (scalar == Scalar::Bool, Storage::full(scalar));
    let largest = if let Scalar::Float(kind) = scalar { kind.largest().min(1e30) } else { extremes.max as f64 };
    let lowest = if scalar.is_float() { -largest } else { extremes.min as f64 };
    match body.operations[0].stablehlo() {
        "or" | "maximum" | "add" if is_flag => (initial == 0.0).then_some(Combiner::Any),
        "and" | "minimum" | "multiply" if is_flag => (initial == 1.0).then_some(Combiner::All),
        "add" if initial == 0.0 => Some(Combiner::Sum),
        "multiply" if initial == 1.0 => Some(Combiner::Product),
        "maximum" if initial <= lowest => Some(Combiner::Maximum),
        "minimum" if initial >= largest => Some(Combiner::Minimum),
        _ => None,
    }
}

/// The operand and the axes of the reduction that gives `value`.
fn reduced(constants: &Constants, value: Value, combiner: Combiner) -> Option<(Value, Vec<usize>)> {
    let op = constants.index.definition(value).filter(|op| op.stablehlo() == "reduce")?;
    let axes = op.attribute("dimensions")?.as_axes()?;
    (combiner_of(constants, op)? == combiner).then_some((op.operands[0], axes))
}

/// True if `op` gives its operand's elements in their order, perhaps as other floats.
pub(super) fn keeps_elements(index: &Index, op: &Operation) -> bool {
    let long_axes = |value: Value| {
        index.ty(value).dims().map(|dims| dims.iter().filter(|&&dim| dim != Some(1)).collect::<Vec<_>>())
    };
    let is_in_order =
        || op.attribute("broadcast_dimensions").and_then(Attribute::as_axes).is_some_and(|axes| axes.is_sorted());
    let only_relabels = op.is_reshape() || (op.is_broadcast() && is_in_order()) || op.stablehlo() == "convert";
    only_relabels && index.ty(op.operands[0]).is_float() && long_axes(op.operands[0]) == long_axes(op.results[0])
}

pub fn mean(constants: &Constants, op: &Operation) -> Option<Pattern> {
    let (input, axes) = averaged(constants, op)?;
    Pattern::between(constants, Kind::Mean { axes }, input, op.results[0])
}

/// The operand and the axes of the sum that `op` divides by its number of terms.
pub(super) fn averaged(constants: &Constants, op: &Operation) -> Option<(Value, Vec<usize>)> {
    let index = constants.index;
    let (sum, number) = match (op.stablehlo(), &op.operands[..]) {
        ("multiply", &[number, sum]) if constants.is_fixed(number) => (sum, number),
        ("multiply" | "divide", &[sum, number]) => (sum, number),
        _ => return None,
    };
    let (input, axes) = reduced(constants, index.source(sum, |op| keeps_elements(index, op)), Combiner::Sum)?;
    let count = axes.iter().map(|&axis| index.ty(input).dims()?[axis]).product::<Option<usize>>()?;
    let number = constants.uniform(number)?;
    let factor = if op.stablehlo() == "divide" { number.recip() } else { number };
    ((factor * count as f64 - 1.0).abs() <= 1e-6).then_some((input, axes))
}

/// Of the reduction of values with their positions that exporters write for `argmax` and `argmin`: how its body first
/// compares two values.
pub fn direction_of_search<'a>(constants: &Constants, op: &'a Operation, axes: &[usize]) -> Option<&'a str> {
    let (&[axis], 2) = (axes, op.results.len()) else { return None };
    let counts_along_axis =
        match constants.index.definition(op.operands[1]).and_then(|op| op.attribute("iota_dimension")) {
            Some(counted) => counted.as_integer()? == axis as i64,
            None => (0..)
                .zip(constants.per_channel(op.operands[1], &[axis])?)
                .all(|(position, count)| count == position as f32),
        };
    let body = op.blocks().next().filter(|_| counts_along_axis)?;
    let values = [body.arguments[0], body.arguments[2]];
    let comparison = body.operations.iter().find(|inner| inner.stablehlo() == "compare" && inner.operands == values)?;
    comparison.attribute("comparison_direction")?.as_str().filter(|direction| !matches!(*direction, "EQ" | "NE"))
}

pub fn softmax(constants: &Constants, op: &Operation) -> Option<Pattern> {
    let index = constants.index;
    let unconverted = |value: Value| index.source(value, |op| op.stablehlo() == "convert");
    let ("divide", &[powers, total]) = (op.stablehlo(), &op.operands[..]) else { return None };
    let exponential = index.definition(powers).filter(|op| op.stablehlo() == "exponential")?;
    let (summed, axis) = spread_reduction(constants, total, Combiner::Sum)?;
    if unconverted(summed) != powers {
        return None;
    }
    // Taking off the maximum changes nothing but the rounding.
    let mut input = exponential.operands[0];
    if let Some(difference) = index.definition(input).filter(|op| op.stablehlo() == "subtract")
        && spread_reduction(constants, difference.operands[1], Combiner::Maximum)
            == Some((difference.operands[0], axis))
    {
        input = difference.operands[0];
    }
    Pattern::between(constants, Kind::Softmax { axis }, input, op.results[0])
}

/// PyTorch gives zeros for a row of a softmax that is masked all through, in place of NaN.
pub struct SoftmaxGuard<'a> {
    pub scores: Value,
    /// Of the scores with minus infinity.
    pub comparison: &'a Operation,
}

impl<'a> SoftmaxGuard<'a> {
    pub fn of(constants: &Constants<'a>, select: &Operation) -> Option<Self> {
        let index = constants.index;
        let ("select", &[condition, zeros, probabilities]) = (select.stablehlo(), &select.operands[..]) else {
            return None;
        };
        let negated = |value: Value| {
            let negation = index.definition(index.source(value, |op| op.is_broadcast() || op.is_reshape()));
            negation
                .filter(|op| op.stablehlo() == "not")
                .map(|op| index.source(op.operands[0], |op| op.is_broadcast() || op.is_reshape()))
        };
        let (is_open, _) = reduced(constants, negated(condition)?, Combiner::Any)?;
        let comparison = index.definition(negated(is_open)?).filter(|op| op.stablehlo() == "compare")?;
        let finds_masked = comparison.attribute("comparison_direction")?.as_str() == Some("EQ")
            && index.splat(comparison.operands[1]) == Some(f64::NEG_INFINITY);
        let is_cast = |op: &Operation| op.is_quantize() || op.is_dequantize();
        let guarded = softmax(constants, index.definition(index.source(probabilities, is_cast))?)?;
        let scores = comparison.operands[0];
        (finds_masked && index.splat(zeros) == Some(0.0) && guarded.input == scores)
            .then_some(Self { scores, comparison })
    }

    /// True if the scores are a product that no mask has been added to.
    pub fn is_idle(&self, constants: &Constants) -> bool {
        let keeps_finite = |op: &Operation| {
            let has_number = op.operands.get(1).and_then(|&other| constants.uniform(other)).is_some_and(f64::is_finite);
            op.is_rearrangement()
                || op.is_quantize()
                || op.is_dequantize()
                || (has_number && matches!(op.stablehlo(), "add" | "multiply"))
        };
        let source = constants.index.definition(constants.index.source(self.scores, keeps_finite));
        source.is_some_and(|op| op.stablehlo() == "dot_general")
    }
}

/// The operand and the axis of a reduction that `value` spreads back over that axis.
fn spread_reduction(constants: &Constants, value: Value, combiner: Combiner) -> Option<(Value, usize)> {
    let index = constants.index;
    let (narrow, places) = constants.before_broadcasts(value)?;
    let mut source = index.source(narrow, |op| keeps_elements(index, op));
    // JAX applies the initial value once more.
    if let Some(op) = index.definition(source).filter(|op| op.stablehlo() == "maximum")
        && let Some(side) = (0..2).find(|&side| index.splat(op.operands[side]) == Some(f64::NEG_INFINITY))
    {
        source = op.operands[1 - side];
    }
    let (operand, axes) = reduced(constants, source, combiner)?;
    let (&[axis], dims, narrow_dims) = (&axes[..], index.ty(value).dims()?, index.ty(narrow).dims()?) else {
        return None;
    };
    let spread_along = places.iter().zip(narrow_dims).filter(|(_, dim)| **dim != Some(1)).map(|(&place, _)| place);
    let kept = other_axes(dims.len(), &axes).into_iter().filter(|&other| dims[other] != Some(1));
    spread_along.eq(kept).then_some((operand, axis))
}
