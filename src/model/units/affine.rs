//! Runs of constant factors, offsets and bounds, each of which one integer kernel can do.

use super::Tail;
use super::tail::affine_step;
use crate::ir::{Operation, Value};
use crate::model::Constants;

/// What a clamp keeps a value within. `None` is no bound.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bounds {
    pub lower: Option<f64>,
    pub upper: Option<f64>,
}

impl Bounds {
    /// Those of the clamps that follow `value`, and the value after the last.
    pub fn following(constants: &Constants, value: Value) -> (Self, Value) {
        Self::default().and_following(constants, value)
    }

    fn and_following(mut self, constants: &Constants, mut value: Value) -> (Self, Value) {
        while let Some(op) = constants.index.only_reader(value)
            && let Some(both) = Self::of(constants, op, value).and_then(|next| self.within(next))
        {
            (self, value) = (both, op.results[0]);
        }
        (self, value)
    }

    fn of(constants: &Constants, op: &Operation, value: Value) -> Option<Self> {
        let number = |bound: Value| constants.uniform(bound).filter(|number| !number.is_nan());
        let other = |a: Value, b: Value| number(if a == value { b } else { a });
        match (op.stablehlo(), &op.operands[..]) {
            _ if !constants.index.ty(value).is_float() => None,
            ("maximum", &[a, b]) => Some(Self { lower: Some(other(a, b)?), upper: None }),
            ("minimum", &[a, b]) => Some(Self { lower: None, upper: Some(other(a, b)?) }),
            ("clamp", &[lower, _, upper]) => Some(Self { lower: Some(number(lower)?), upper: Some(number(upper)?) }),
            _ => None,
        }
    }

    /// `None` if the two have no value in common.
    fn within(self, other: Self) -> Option<Self> {
        let lower = self.lower.into_iter().chain(other.lower).reduce(f64::max);
        let upper = self.upper.into_iter().chain(other.upper).reduce(f64::min);
        lower.zip(upper).is_none_or(|(lower, upper)| lower <= upper).then_some(Self { lower, upper })
    }
}

/// `output` is `input * scale + shift`, within `bounds`.
#[derive(Clone, Debug)]
pub struct Affine {
    pub input: Value,
    /// The axis along which the numbers vary, if they do.
    pub axis: Option<usize>,
    pub scale: Vec<f64>,
    pub shift: Vec<f64>,
    pub bounds: Bounds,
    pub output: Value,
}

impl Affine {
    /// The longest run that starts with `op`.
    pub fn starting_at(constants: &Constants, op: &Operation) -> Option<Self> {
        let mut varying = op.operands.iter().copied().filter(|&operand| !constants.is_fixed(operand));
        let (Some(input), None, &[result]) = (varying.next(), varying.next(), &op.results[..]) else { return None };
        let ty = constants.index.ty(input);
        if !ty.is_float() || ty != constants.index.ty(result) {
            return None;
        }
        if let Some(first) = Bounds::of(constants, op, input) {
            let (bounds, output) = first.and_following(constants, result);
            return Some(Self { input, axis: None, scale: vec![1.0], shift: vec![0.0], bounds, output });
        }

        let mut choices = std::iter::once(None).chain((0..ty.rank()?).map(Some));
        let (axis, (scale, shift)) =
            choices.find_map(|axis| Some((axis, affine_step(constants, op, input, axis.as_slice())?)))?;
        let rest = Tail::following(constants, result, Some(axis.as_slice().to_vec()));
        let (bounds, output) = Bounds::following(constants, rest.linear);
        Some(Self {
            input,
            axis,
            scale: scale.iter().zip(&rest.scale).map(|(first, rest)| first * rest).collect(),
            shift: (0..shift.len()).map(|channel| shift[channel] * rest.scale[channel] + rest.bias[channel]).collect(),
            bounds,
            output,
        })
    }

    pub fn has_scale(&self) -> bool {
        self.scale.iter().any(|&factor| factor != 1.0)
    }

    pub fn has_shift(&self) -> bool {
        self.shift.iter().any(|&shift| shift != 0.0)
    }
}
