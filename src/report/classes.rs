//! What an output's numbers are, which decides whether KL and agreement mean anything for it.

use crate::ir::{Tensor, other_axes};

/// How to read an output as scores of classes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Classes {
    axis: usize,
    /// Otherwise they are logits. Log-probabilities are their own logits.
    are_probabilities: bool,
}

impl Classes {
    /// From what the float model gives. `None` for one number a row, and for a map whose classes could lie along
    /// either end, unless its values show which.
    pub fn of(exact: &Tensor) -> Option<Self> {
        let shape = exact.shape();
        let last = shape.len().checked_sub(1).filter(|_| exact.scalar().is_float() && !exact.is_empty())?;
        let axes = [Some(last), (last > 1).then_some(1)];
        for axis in axes.into_iter().flatten().filter(|&axis| shape[axis] > 1) {
            if let Some(are_probabilities) = normalization(exact, axis) {
                return Some(Self { axis, are_probabilities });
            }
        }
        let long_axes: Vec<_> = (1..shape.len()).filter(|&axis| shape[axis] > 1).collect();
        let axis = match long_axes[..] {
            [only] if last > 2 => only,
            _ if last > 2 || shape[last] == 1 => return None,
            _ => last,
        };
        Some(Self { axis, are_probabilities: false })
    }

    /// For an output whose labels say that its classes come last.
    pub fn along_last_axis(exact: &Tensor) -> Self {
        let axis = exact.shape().len().saturating_sub(1);
        Self::of(exact).filter(|classes| classes.axis == axis).unwrap_or(Self { axis, are_probabilities: false })
    }

    pub fn are_probabilities(self) -> bool {
        self.are_probabilities
    }

    /// The logits that `scores` stand for, with the classes along the last axis.
    pub fn logits(self, scores: &Tensor) -> Tensor {
        /// A probability that is rounded to zero is very wrong, and not infinitely so.
        const LEAST_PROBABILITY: f32 = 1e-20;
        let rows = with_last(scores, self.axis);
        if !self.are_probabilities {
            return rows;
        }
        let logarithm =
            |&probability: &f32| if probability < LEAST_PROBABILITY { LEAST_PROBABILITY } else { probability }.ln();
        Tensor::new(rows.shape(), rows.to_f32().iter().map(logarithm).collect())
    }
}

fn with_last(tensor: &Tensor, axis: usize) -> Tensor {
    let rank = tensor.shape().len();
    if axis + 1 >= rank { tensor.clone() } else { tensor.transposed(&[other_axes(rank, &[axis]), vec![axis]].concat()) }
}

/// True if each row along `axis` holds probabilities, and false if it holds their logarithms.
fn normalization(tensor: &Tensor, axis: usize) -> Option<bool> {
    let tolerance = if tensor.scalar().bits() < 32 { 2e-2 } else { 1e-4 };
    let values = tensor.to_f32();
    let are_probabilities = are_fractions(&values);
    if !are_probabilities && values.iter().any(|&value| value > 0.0) {
        return None;
    }
    let probability = |&value: &f32| f64::from(if are_probabilities { value } else { value.exp() });
    let rows = with_last(tensor, axis);
    let sums_to_one = |row: &[f32]| (row.iter().map(probability).sum::<f64>() - 1.0).abs() < tolerance;
    rows.to_f32().chunks(tensor.shape()[axis]).all(sums_to_one).then_some(are_probabilities)
}

/// True if all lie between 0 and 1, and not all at those ends.
pub fn are_fractions(values: &[f32]) -> bool {
    values.iter().all(|value| (0.0..=1.0).contains(value)) && values.iter().any(|value| value.fract() != 0.0)
}
