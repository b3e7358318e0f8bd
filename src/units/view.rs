//! How a unit reads its weight: as a matrix with one column per output channel.

use ndarray::ArrayView2;

use super::Constants;
use crate::error::Result;
use crate::ir::{Attribute, Index, Operation, Tensor, Value};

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

    pub fn rows(&self) -> usize {
        self.reduced.iter().map(|&axis| self.shape[axis]).product()
    }

    pub fn channels(&self) -> usize {
        self.channel_axes().iter().map(|&axis| self.shape[axis]).product()
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The values as `f32`, in the shape `[rows, channels]`.
    pub fn load(&self, constants: &Constants) -> Result<WeightMatrix> {
        let tensor = constants.get(self.value)?.transposed(&self.matrix_order());
        Ok(WeightMatrix(tensor.widened().reshaped(&[self.rows(), self.channels()])))
    }
}

/// Shares the module's own memory where the weight is stored in this layout.
pub struct WeightMatrix(Tensor);

impl WeightMatrix {
    pub fn values(&self) -> &[f32] {
        self.0.data()
    }

    pub fn view(&self) -> ArrayView2<'_, f32> {
        let shape = self.0.shape();
        ArrayView2::from_shape((shape[0], shape[1]), self.0.data()).expect("a tensor holds its shape's elements")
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
