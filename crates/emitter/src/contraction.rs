//! Einstein summations, as one `dot_general`.

use super::{ADD, Emitter};
use quantize_base::error::Result;
use quantize_ir::{DotDimensions, Operation, Value};

/// A letter of an equation, or the position of an axis of the ellipsis, counted from its end.
#[derive(Clone, Copy, PartialEq)]
enum Label {
    Letter(char),
    Batch(usize),
}

fn labels_of(term: &str, batch_rank: usize) -> Vec<Label> {
    let letters = |text: &str| text.chars().map(Label::Letter).collect::<Vec<_>>();
    match term.split_once("...") {
        Some((before, after)) => {
            [letters(before), (0..batch_rank).rev().map(Label::Batch).collect(), letters(after)].concat()
        }
        None => letters(term),
    }
}

impl Emitter<'_> {
    /// `equation` is explicit, as in `...ab,bc->...ac`, and has one or two operands.
    pub fn einsum(&mut self, op: &Operation, equation: &str, operands: &[Value]) -> Result<Value> {
        let unsupported =
            || op.error(format!("has the equation {equation:?}, which is not supported for its operands"));
        let equation = equation.replace(' ', "");
        let (inputs, output) = equation.split_once("->").ok_or_else(unsupported)?;
        let batch_rank =
            |(term, &value): (&str, &Value)| self.rank(value).saturating_sub(term.replace("...", "").chars().count());
        let ranks: Vec<_> = inputs.split(',').zip(operands).map(batch_rank).collect();
        let mut terms: Vec<_> = inputs
            .split(',')
            .zip(&ranks)
            .map(|(term, &rank)| labels_of(term, rank))
            .zip(operands.iter().copied())
            .collect();
        let output = labels_of(output, ranks.iter().copied().max().unwrap_or(0));
        let is_distinct = |labels: &[Label]| (0..labels.len()).all(|axis| !labels[..axis].contains(&labels[axis]));
        let is_valid = terms.iter().all(|(labels, value)| labels.len() == self.rank(*value) && is_distinct(labels));
        if !(is_valid && is_distinct(&output) && inputs.split(',').count() == operands.len()) {
            return Err(unsupported());
        }
        for side in 0..terms.len() {
            let other = terms.get(1 - side.min(1)).filter(|_| terms.len() == 2).cloned();
            terms[side] = self.without_lone_axes(terms[side].clone(), other.as_ref(), &output);
        }
        let (labels, result) = match &terms[..] {
            [only] => only.clone(),
            [lhs, rhs] => self.dot(op, lhs, rhs, &output)?,
            _ => return Err(unsupported()),
        };
        let order: Option<Vec<_>> = output.iter().map(|label| labels.iter().position(|found| found == label)).collect();
        Ok(self.transpose(result, &order.ok_or_else(unsupported)?))
    }

    /// Sums over the axes that nothing else names, and drops those that would be broadcast, so
    /// that a weight is never copied for each item of a batch.
    fn without_lone_axes(
        &mut self,
        (mut labels, mut value): (Vec<Label>, Value),
        other: Option<&(Vec<Label>, Value)>,
        output: &[Label],
    ) -> (Vec<Label>, Value) {
        for axis in (0..labels.len()).rev() {
            let twin = other.and_then(|(others, value)| {
                Some(self.dims(*value)[others.iter().position(|label| *label == labels[axis])?])
            });
            value = match twin {
                None if !output.contains(&labels[axis]) => self.reduce(ADD, value, 0.0, &[axis]),
                Some(twin)
                    if twin != Some(1) && self.dims(value)[axis] == Some(1) && output.contains(&labels[axis]) =>
                {
                    self.squeeze(value, &[axis])
                }
                _ => continue,
            };
            labels.remove(axis);
        }
        (labels, value)
    }

    fn dot(
        &mut self,
        op: &Operation,
        (left, lhs): &(Vec<Label>, Value),
        (right, rhs): &(Vec<Label>, Value),
        output: &[Label],
    ) -> Result<(Vec<Label>, Value)> {
        let mut dimensions = DotDimensions::default();
        for (axis, label) in left.iter().enumerate() {
            if let Some(twin) = right.iter().position(|other| other == label) {
                let [lefts, rights] =
                    if output.contains(label) { &mut dimensions.batching } else { &mut dimensions.contracting };
                lefts.push(axis);
                rights.push(twin);
            }
        }
        let of_left =
            dimensions.batching[0].iter().copied().chain(dimensions.free(0, left.len())).map(|axis| left[axis]);
        let labels = of_left.chain(dimensions.free(1, right.len()).into_iter().map(|axis| right[axis])).collect();
        let dot = Operation::new("stablehlo.dot_general", &[*lhs, *rhs], &[])
            .with("dot_dimension_numbers", dimensions.to_attribute());
        Ok((labels, self.inferred(dot, *lhs, op)?))
    }
}
