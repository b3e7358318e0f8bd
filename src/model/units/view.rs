//! How a unit reads its weight: as a matrix with one column per output channel.

use super::WeightMatrix;
use crate::error::Result;
use crate::ir::{Attribute, Index, Operation, Scalar, Tensor, Value, pick};
use crate::model::Constants;

#[derive(Clone, Debug)]
pub struct WeightView {
    /// Computed from constants alone.
    pub value: Value,
    pub shape: Vec<usize>,
    /// The axes that the unit sums over, in the order of the matrix's rows.
    pub reduced: Vec<usize>,
    /// The operations from `value` to the operand that cannot be folded: the slice that picks a
    /// layer from a stack, or a broadcast over the batch, and what follows them. Usually none.
    pub path: Vec<Operation>,
}

impl WeightView {
    /// Finds the constant behind an operand whose axes `reduced` are summed over.
    pub(super) fn trace(constants: &Constants, operand: Value, reduced: Vec<usize>) -> Option<Self> {
        let index = constants.index;
        let mut weight = Self { value: operand, shape: Vec::new(), reduced, path: Vec::new() };
        let mut found = None;
        loop {
            let ty = index.ty(weight.value);
            if let Some(shape) = ty.shape().filter(|_| constants.is_plain(weight.value) && ty.is_float()) {
                found = Some(Self { shape, ..weight.clone() });
                if !holds_copies(index, weight.value) {
                    return found;
                }
            }
            let Some(op) = index.definition(weight.value) else { return found };
            let Some(reduced) = axes_before(index, op, &weight.reduced) else { return found };
            weight.path.insert(0, op.clone());
            (weight.value, weight.reduced) = (op.operands[0], reduced);
        }
    }

    /// The axes that are not summed over. Each index into them is a channel.
    pub fn channel_axes(&self) -> Vec<usize> {
        (0..self.shape.len()).filter(|axis| !self.reduced.contains(axis)).collect()
    }

    /// The permutation that puts the summed axes first.
    pub fn matrix_order(&self) -> Vec<usize> {
        [self.reduced.clone(), self.channel_axes()].concat()
    }

    /// The permutation that puts them last.
    pub fn order_by_channel(&self) -> Vec<usize> {
        [self.channel_axes(), self.reduced.clone()].concat()
    }

    pub fn rows(&self) -> usize {
        self.reduced.iter().map(|&axis| self.shape[axis]).product()
    }

    pub fn channels(&self) -> usize {
        self.channel_axes().iter().map(|&axis| self.shape[axis]).product()
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn load(&self, constants: &Constants) -> Result<WeightMatrix> {
        let pager = constants.origin(self.value).and_then(Tensor::pager).cloned();
        let (data, order) = match self.stored(constants.index) {
            Some((data, order)) => (data.clone(), order),
            None => (constants.get(self.value)?, self.matrix_order()),
        };
        let (summed, channels) = order.split_at(self.reduced.len());
        let is_transposed = !order.is_sorted() && [channels, summed].concat().is_sorted();
        let data = if is_transposed {
            data.reshaped(&[self.channels(), self.rows()])
        } else {
            data.transposed(&order).reshaped(&[self.rows(), self.channels()])
        };
        Ok(WeightMatrix::new(data, is_transposed, pager))
    }

    /// The matrix with a row for each channel, in the type that it is stored in.
    pub fn by_channel(&self, constants: &Constants) -> Result<Tensor> {
        let (data, mut order) = match self.stored(constants.index) {
            Some((data, order)) => (data.clone(), order),
            None => (constants.get(self.value)?, self.matrix_order()),
        };
        order.rotate_left(self.reduced.len());
        Ok(data.transposed(&order).reshaped(&[self.channels(), self.rows()]).parked(data.pager()))
    }

    /// The constant that the weight is, but for transposes and exact conversions, and the permutation of its axes
    /// that gives the matrix.
    pub fn stored<'a>(&self, index: &Index<'a>) -> Option<(&'a Tensor, Vec<usize>)> {
        let (mut value, mut order) = (self.value, self.matrix_order());
        loop {
            let op = index.definition(value)?;
            if let Some(elements) = op.constant() {
                return (!elements.is_splat()).then(|| (elements.data(), order));
            }
            let scalars = (index.ty(*op.operands.first()?).scalar()?, index.ty(value).scalar()?);
            match op.stablehlo() {
                "transpose" => order = pick(&op.attribute("permutation")?.as_axes()?, &order),
                "convert" if scalars.0.is_half() && scalars.1 == Scalar::F32 => {}
                _ => return None,
            }
            value = op.operands[0];
        }
    }
}

/// True for a broadcast that repeats a whole matrix, which is better stored once.
fn holds_copies(index: &Index, value: Value) -> bool {
    let repeats = |op: &Operation| index.ty(op.operands[0]).element_count() != index.ty(op.results[0]).element_count();
    let source = index.source(value, |op| op.is_rearrangement() || (op.is_broadcast() && !repeats(op)));
    index.definition(source).is_some_and(Operation::is_broadcast)
}

/// The axes of the operand of `op` that become `axes` of its result, if they pass through whole.
pub(super) fn axes_before(index: &Index, op: &Operation, axes: &[usize]) -> Option<Vec<usize>> {
    let (before, after) = (index.ty(*op.operands.first()?).dims()?, index.ty(*op.results.first()?).dims()?);
    let list = |name| op.attribute(name).and_then(Attribute::as_axes);
    let source_of = |axis: usize| match op.stablehlo() {
        "convert" | "dynamic_slice" => Some(axis),
        "transpose" => Some(list("permutation")?[axis]),
        _ if op.is_broadcast() => list("broadcast_dimensions")?.iter().position(|&target| target == axis),
        "reshape" => {
            let leading = |dims: &[Option<usize>]| dims.iter().copied().product::<Option<usize>>();
            (0..before.len())
                .find(|&old| before[old] == after[axis] && leading(&before[..old]) == leading(&after[..axis]))
        }
        _ => None,
    };
    if !(op.is_broadcast() || matches!(op.stablehlo(), "convert" | "dynamic_slice" | "transpose" | "reshape")) {
        return None;
    }
    let summed = axes.iter().filter(|&&axis| after[axis] != Some(1));
    summed.map(|&axis| source_of(axis).filter(|&old| before[old] == after[axis])).collect()
}
