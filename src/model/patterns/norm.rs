//! Layer norm and RMS norm, as exporters take them apart.
//!
//! They are no [`Pattern`](super::Pattern): `--full-integer` gives each of their steps a range, since LiteRT has no
//! kernel for the whole.

use super::reductions::{averaged, keeps_elements};
use crate::ir::{Operation, Value};
use crate::model::Constants;

/// `(input - mean) / sqrt(variance + epsilon) * gain` along one axis.
pub struct Norm {
    pub input: Value,
    pub axis: usize,
    /// Without the mean, the variance is the mean of the squares.
    pub is_centred: bool,
    pub epsilon: f64,
    /// Ones, unless the exporter applies it to the reciprocal root, as Flax does.
    pub gain: Vec<f32>,
}

impl Norm {
    /// `op` is the division by the root, or the product with its reciprocal.
    pub fn ending_in(constants: &Constants, op: &Operation) -> Option<Self> {
        let matcher = Matcher(constants);
        match (op.stablehlo(), &op.operands[..]) {
            ("divide", &[scaled, root]) => matcher.norm(scaled, root, "sqrt", None),
            ("multiply", &[a, b]) => [(a, b), (b, a)].into_iter().find_map(|(scaled, factor)| {
                let with_gain = matcher.with_constant(factor, "multiply");
                matcher.norm(
                    scaled,
                    with_gain.map_or(factor, |(root, _)| root),
                    "rsqrt",
                    with_gain.map(|(_, gain)| gain),
                )
            }),
            _ => None,
        }
    }
}

struct Matcher<'a>(&'a Constants<'a>);

impl<'a> Matcher<'a> {
    fn norm(&self, scaled: Value, spread_root: Value, root_name: &str, gain: Option<Value>) -> Option<Norm> {
        let root = self.operation(self.0.before_broadcasts(spread_root)?.0, root_name)?;
        let (variance, epsilon) = self.with_constant(root.operands[0], "add")?;
        let (input, axis, is_centred) = self.variance(variance)?;
        let numerator = if is_centred { self.centred(scaled, axis)? } else { self.unconverted(scaled) };
        let width = self.0.index.ty(input).dims()?[axis]?;
        let gain = gain.map_or(Some(vec![1.0; width]), |gain| self.0.per_channel(gain, &[axis]))?;
        let epsilon = self.0.uniform(epsilon)?;
        (numerator == input && self.is_spread_along(spread_root, axis)).then_some(Norm {
            input,
            axis,
            is_centred,
            epsilon,
            gain,
        })
    }

    /// The input, the axis, and whether the mean is taken off.
    fn variance(&self, value: Value) -> Option<(Value, usize, bool)> {
        if let Some((squared, axis)) = self.mean_square(value) {
            return Some(self.centred(squared, axis).map_or((squared, axis, false), |input| (input, axis, true)));
        }
        // Flax takes the square of the mean from the mean of the squares, and keeps that from going below zero.
        let bounded = self.with_constant(value, "maximum").filter(|&(_, bound)| self.0.uniform(bound) == Some(0.0));
        let difference = self.operation(bounded.map_or(value, |(inner, _)| inner), "subtract")?;
        let (input, axis) = self.mean_square(difference.operands[0])?;
        (self.mean(self.square(difference.operands[1])?)? == (input, axis)).then_some((input, axis, true))
    }

    fn mean_square(&self, value: Value) -> Option<(Value, usize)> {
        let (squares, axis) = self.mean(value)?;
        Some((self.square(squares)?, axis))
    }

    fn mean(&self, value: Value) -> Option<(Value, usize)> {
        let op = self.0.index.definition(self.unshaped(value))?;
        // JAX guards a variance against an empty axis.
        if op.stablehlo() == "select" && self.0.uniform(op.operands[0]) == Some(1.0) {
            return self.mean(op.operands[1]);
        }
        let (input, axes) = averaged(self.0, op)?;
        Some((self.unconverted(input), <[usize; 1]>::try_from(axes).ok()?[0]))
    }

    fn square(&self, value: Value) -> Option<Value> {
        let op = self.0.index.definition(self.unconverted(value))?;
        let is_square = match op.stablehlo() {
            "multiply" => op.operands[0] == op.operands[1],
            "power" => self.0.uniform(op.operands[1]) == Some(2.0),
            _ => op.name == "chlo.square",
        };
        is_square.then(|| self.unconverted(op.operands[0]))
    }

    /// What `value` is, less its mean along `axis`.
    fn centred(&self, value: Value, axis: usize) -> Option<Value> {
        let op = self.0.index.definition(self.unconverted(value)).filter(|op| op.stablehlo() == "subtract")?;
        let (input, mean) = (self.unconverted(op.operands[0]), op.operands[1]);
        (self.mean(self.0.before_broadcasts(mean)?.0)? == (input, axis) && self.is_spread_along(mean, axis))
            .then_some(input)
    }

    /// Whether `value` repeats a statistic along `axis`, and keeps its other axes in their places.
    fn is_spread_along(&self, value: Value, axis: usize) -> bool {
        let long_axes = |value: Value| {
            let dims = self.0.index.ty(value).dims().unwrap_or_default();
            (0..dims.len()).filter(move |&other| dims[other] != Some(1))
        };
        let kept = long_axes(value).filter(|&other| other != axis);
        self.0
            .before_broadcasts(value)
            .is_some_and(|(narrow, places)| long_axes(narrow).map(|own| places[own]).eq(kept))
    }

    /// The two operands of the operation `name` that gives `value`, of which the second is constant.
    fn with_constant(&self, value: Value, name: &str) -> Option<(Value, Value)> {
        let operands = &self.operation(value, name)?.operands;
        let side = [1, 0].into_iter().find(|&side| self.0.is_fixed(operands[side]))?;
        Some((operands[1 - side], operands[side]))
    }

    fn operation(&self, value: Value, name: &str) -> Option<&'a Operation> {
        self.0.index.definition(self.unshaped(value)).filter(|op| op.stablehlo() == name)
    }

    fn unshaped(&self, value: Value) -> Value {
        self.0.index.source(value, |op| keeps_elements(self.0.index, op))
    }

    fn unconverted(&self, value: Value) -> Value {
        self.0.index.source(value, |op| op.stablehlo() == "convert" && self.0.index.ty(op.operands[0]).is_float())
    }
}
