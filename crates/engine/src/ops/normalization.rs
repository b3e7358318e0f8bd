//! The three batch norm operations.

use super::Call;
use super::elementwise::{Elementwise, Formula, convert};
use crate::number::Number;
use crate::view::View;
use quantize_base::error::Result;
use quantize_ir::{Attribute, Operation, require};

/// The features of an operand.
struct Features {
    axis: usize,
    count: usize,
    /// The elements between one feature and the next, in row-major order.
    run: usize,
    /// The elements that each feature has.
    size: f64,
    epsilon: f64,
}

impl Features {
    fn of(op: &Operation, operand: &View) -> Result<Self> {
        require!(op, operand.scalar().is_float(), "needs floats");
        let axis = op.required("feature_index", Attribute::as_integer)? as usize;
        let (count, run) = (operand.shape[axis], operand.shape[axis + 1..].iter().product());
        let epsilon = op.required("epsilon", Attribute::as_float)?;
        Ok(Self { axis, count, run, size: operand.len() as f64 / count as f64, epsilon })
    }

    /// Each of `elements` with its feature.
    fn label<T>(&self, elements: impl IntoIterator<Item = T>) -> impl Iterator<Item = (usize, T)> {
        elements.into_iter().enumerate().map(|(position, element)| (position / self.run % self.count, element))
    }

    fn sums(&self, terms: impl Iterator<Item = (usize, f64)>) -> Vec<f64> {
        let mut sums = vec![0.0; self.count];
        for (feature, term) in terms {
            sums[feature] += term;
        }
        sums
    }

    fn deviations(&self, variance: &View) -> Vec<f64> {
        f64::read(variance).iter().map(|variance| (variance + self.epsilon).sqrt()).collect()
    }

    fn normalize(&self, operand: &View, [scale, offset, mean, variance]: [&View; 4]) -> Result<View> {
        let scalar = operand.scalar();
        let deviation = f64::write(scalar, &[self.count], self.deviations(variance));
        let steps = [("subtract", mean), ("divide", &deviation), ("multiply", scale), ("add", offset)];
        steps.into_iter().try_fold(operand.clone(), |view, (name, parameter)| {
            let parameter = convert(parameter, scalar)?.broadcast(&[self.axis], &operand.shape);
            Elementwise { formula: Formula::named(name), operand: scalar, result: scalar }.run(vec![view, parameter])
        })
    }
}

pub fn inference(Call { op, inputs, results, .. }: Call) -> Result<View> {
    let parameters = [&inputs[1], &inputs[2], &inputs[3], &inputs[4]];
    convert(&Features::of(op, &inputs[0])?.normalize(&inputs[0], parameters)?, results[0])
}

pub fn training(Call { op, inputs, results, .. }: Call) -> Result<Vec<View>> {
    let (features, elements) = (Features::of(op, &inputs[0])?, f64::read(&inputs[0]));
    let means = features.sums(features.label(&elements).map(|(feature, x)| (feature, x / features.size)));
    let squares = features.label(&elements).map(|(feature, x)| (feature, (x - means[feature]).powi(2) / features.size));
    let variance = f64::write(results[2], &[features.count], features.sums(squares));
    let mean = f64::write(results[1], &[features.count], means);
    let normalized = features.normalize(&inputs[0], [&inputs[1], &inputs[2], &mean, &variance])?;
    Ok(vec![convert(&normalized, results[0])?, mean, variance])
}

pub fn gradient(Call { op, inputs, shape, results, .. }: Call) -> Result<Vec<View>> {
    let features = Features::of(op, &inputs[0])?;
    let [elements, scales, means, gradients] = [0, 1, 2, 4].map(|input| f64::read(&inputs[input]));
    let deviations = features.deviations(&inputs[3]);
    let normalized: Vec<_> =
        features.label(elements).map(|(feature, x)| (x - means[feature]) / deviations[feature]).collect();
    let of_offset = features.sums(features.label(gradients.iter().copied()));
    let of_scale = features.sums(features.label(gradients.iter().zip(&normalized).map(|(gradient, x)| gradient * x)));
    let of_operand = features.label(gradients.iter().zip(&normalized)).map(|(feature, (gradient, x))| {
        scales[feature] / deviations[feature]
            * (gradient - (of_offset[feature] + x * of_scale[feature]) / features.size)
    });
    let of_operand = f64::write(results[0], shape, of_operand);
    Ok(vec![
        of_operand,
        f64::write(results[1], &[features.count], of_scale),
        f64::write(results[2], &[features.count], of_offset),
    ])
}
