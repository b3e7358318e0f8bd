//! What follows a unit's operation and belongs to it: scales, a bias, and an activation.

use super::marks::Step;
use super::{Role, Unit};
use crate::ir::{Attribute, Operation, Type, Value};
use crate::model::Constants;

/// The unit computes `clamp(result * scale + bias)`, with one scale and bias per output channel.
#[derive(Clone, Debug)]
pub struct Tail {
    /// The axes of the unit's result that hold the channels.
    pub axes: Vec<usize>,
    pub scale: Vec<f64>,
    pub bias: Vec<f64>,
    /// The value after the scales and the bias. A reshape may lie among them.
    pub linear: Value,
    /// The axes of `linear` and `output` that hold the channels.
    pub output_axes: Vec<usize>,
    /// The value after the activation, which is `linear` if there is none.
    pub output: Value,
}

impl Tail {
    pub fn of(constants: &Constants, unit: &Unit) -> Self {
        let is_fixed = |side: &usize| match unit.operands[*side].role {
            Role::Weight(_) => true,
            _ => constants.is_table(unit.operands[*side].value),
        };
        let side = (0..unit.operands.len()).rev().find(is_fixed).filter(|_| !unit.is_gather());
        Self::following(constants, unit.result, side.map(|side| unit.result_channels(side)))
    }

    /// The tail of any value that has its channels along `axes`; without them it is empty.
    pub fn following(constants: &Constants, start: Value, axes: Option<Vec<usize>>) -> Self {
        let index = constants.index;
        let ty = index.ty(start);
        let channels =
            axes.as_ref().and_then(|axes| axes.iter().map(|&axis| ty.dims()?[axis]).product::<Option<usize>>());
        // Only a splat could give a unit more, and a number for each would fill the memory.
        let channels = channels.filter(|&count| count <= 1 << 24);
        let (axes, count) = (axes.unwrap_or_default(), channels.unwrap_or(1));
        let output_axes = axes.clone();
        let mut tail =
            Self { axes, scale: vec![1.0; count], bias: vec![0.0; count], linear: start, output_axes, output: start };
        if channels.is_none() || !ty.is_float() {
            return tail;
        }
        let (mut value, mut axes) = (start, tail.axes.clone());
        while let Some(op) = index.only_reader(value).filter(|op| Step::of(op).is_none()) {
            if op.stablehlo() == "reshape"
                && let Some(moved) = trailing_axes(index.ty(value), index.ty(op.results[0]), &axes)
            {
                axes = moved;
            } else if let Some((scale, shift)) = affine_step(constants, op, value, &axes) {
                for channel in 0..count {
                    tail.scale[channel] *= scale[channel];
                    tail.bias[channel] = tail.bias[channel] * scale[channel] + shift[channel];
                }
                (tail.linear, tail.output_axes) = (op.results[0], axes.clone());
            } else {
                break;
            }
            value = op.results[0];
        }
        tail.output = tail.linear;
        while let Some(op) =
            index.only_reader(tail.output).filter(|op| is_clamp(constants, op, tail.output, &tail.output_axes))
        {
            tail.output = op.results[0];
        }
        tail
    }

    pub fn has_scale(&self) -> bool {
        self.scale.iter().any(|&scale| scale != 1.0)
    }

    pub fn has_bias(&self) -> bool {
        self.bias.iter().any(|&bias| bias != 0.0)
    }
}

/// Where the trailing `axes` of `before` are in `after`, if a static reshape leaves them alone.
pub fn trailing_axes(before: &Type, after: &Type, axes: &[usize]) -> Option<Vec<usize>> {
    let (before, after) = (before.shape()?, after.shape()?);
    let first = before.len() - axes.len();
    let is_kept = axes.iter().copied().eq(first..before.len()) && after.ends_with(&before[first..]);
    is_kept.then(|| (after.len() - axes.len()..after.len()).collect())
}

/// The scale and shift of each channel, if `op` applies finite constant ones to `value`.
pub(super) fn affine_step(
    constants: &Constants,
    op: &Operation,
    value: Value,
    axes: &[usize],
) -> Option<(Vec<f64>, Vec<f64>)> {
    let is_left = op.operands[0] == value;
    let step: Vec<(f64, f64)> = if op.stablehlo() == "batch_norm_inference" {
        let feature = op.attribute("feature_index").and_then(Attribute::as_integer)?;
        let epsilon =
            op.attribute("epsilon").and_then(Attribute::as_float).filter(|_| is_left && axes == [feature as usize])?;
        let [gain, offset, mean, variance] =
            [1, 2, 3, 4].map(|operand| constants.per_channel(op.operands[operand], &[0]));
        let (gain, offset, mean, variance) = (gain?, offset?, mean?, variance?);
        let channel = |index: usize| {
            let scale = f64::from(gain[index]) / (f64::from(variance[index]) + epsilon).sqrt();
            (scale, f64::from(offset[index]) - f64::from(mean[index]) * scale)
        };
        (0..gain.len()).map(channel).collect()
    } else {
        let channel: fn(f64) -> (f64, f64) = match (op.stablehlo(), is_left) {
            ("add", _) => |number| (1.0, number),
            ("subtract", true) => |number| (1.0, -number),
            ("subtract", false) => |number| (-1.0, number),
            ("multiply", _) => |number| (number, 0.0),
            ("divide", true) => |number| (1.0 / number, 0.0),
            _ => return None,
        };
        let numbers = constants.per_channel(op.operands[usize::from(is_left)], axes)?;
        numbers.into_iter().map(|number| channel(number.into())).collect()
    };
    // A huge shift is a mask, not a bias.
    const LARGEST_BIAS: f64 = 1e8;
    step.iter().all(|(scale, shift)| scale.is_finite() && shift.abs() < LARGEST_BIAS).then(|| step.into_iter().unzip())
}

/// True if `op` bounds `value` by constants, as ReLU and ReLU6 do.
fn is_clamp(constants: &Constants, op: &Operation, value: Value, axes: &[usize]) -> bool {
    let is_bound =
        |bound: Value| constants.index.splat(bound).is_some() || constants.per_channel(bound, axes).is_some();
    let bounds_are_constant = || op.operands.iter().all(|&operand| operand == value || is_bound(operand));
    match op.stablehlo() {
        "maximum" | "minimum" => bounds_are_constant(),
        "clamp" => op.operands[1] == value && bounds_are_constant(),
        _ => false,
    }
}
