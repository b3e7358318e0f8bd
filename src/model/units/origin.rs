//! Where a weight's matrix lies in a tensor of the checkpoint.

use std::fmt;

use super::WeightView;
use crate::ir::{Attribute, Index, Operation, Tensor, pick, row_major_strides};

/// A strided view, which can state any chain of transposes and slices. Read in order, its elements are the rows of
/// the matrix one after the other.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    /// Its key in the checkpoint.
    pub tensor: String,
    /// In elements, as the strides are.
    pub offset: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
}

impl Origin {
    /// The elements of `tensor` from `offset` on, in their own order.
    pub(super) fn contiguous(tensor: &str, offset: usize, shape: &[usize]) -> Self {
        Self { tensor: tensor.to_owned(), offset, shape: shape.to_vec(), strides: row_major_strides(shape) }
    }

    /// Of the matrix of `view`, given that of the constant behind it. `None` if the weight is computed.
    pub(super) fn trace(
        index: &Index,
        view: &WeightView,
        of_constant: impl FnOnce(&Tensor) -> Option<Self>,
    ) -> Option<Self> {
        let (mut op, mut path) = (index.definition(view.value)?, Vec::new());
        while !op.is_constant() {
            path.push(op);
            op = index.definition(*op.operands.first()?)?;
        }
        let constant = op.constant().filter(|elements| !elements.is_splat() && view.len() > 0)?;
        let mut origin = of_constant(constant.data())?;
        for op in path.into_iter().rev() {
            origin = origin.after(op, &index.ty(op.results[0]).shape()?)?;
        }
        Some(origin.transposed(&view.matrix_order()))
    }

    /// Of the result of `op`, which has `shape`.
    fn after(self, op: &Operation, shape: &[usize]) -> Option<Self> {
        let axes = |name: &str| op.attribute(name)?.as_axes();
        match op.stablehlo() {
            "convert" => Some(self),
            "transpose" => Some(self.transposed(&axes("permutation")?)),
            "reshape" => self.reshaped(shape),
            // It may add axes of size 1.
            "broadcast_in_dim" if axes("broadcast_dimensions")?.is_sorted() => self.reshaped(shape),
            "slice" => {
                let scaled = |list: Vec<usize>| list.into_iter().zip(&self.strides).map(|(step, stride)| step * stride);
                let offset = self.offset + scaled(axes("start_indices")?).sum::<usize>();
                let strides = scaled(axes("strides")?).collect();
                Some(Self { offset, shape: shape.to_vec(), strides, ..self })
            }
            _ => None,
        }
    }

    pub(super) fn transposed(&self, permutation: &[usize]) -> Self {
        Self { shape: pick(&self.shape, permutation), strides: pick(&self.strides, permutation), ..self.clone() }
    }

    /// `None` if that would join axes whose elements are not evenly spaced.
    pub(super) fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        // The size and the stride of each run of evenly spaced elements.
        let mut runs: Vec<(usize, usize)> = Vec::new();
        for (&size, &stride) in self.shape.iter().zip(&self.strides).filter(|(size, _)| **size > 1) {
            let outer = runs.pop_if(|(_, outer_stride)| *outer_stride == size * stride);
            runs.push((outer.map_or(1, |(outer_size, _)| outer_size) * size, stride));
        }
        let mut strides = vec![1; shape.len()];
        for (axis, &size) in shape.iter().enumerate().rev().filter(|(_, size)| **size > 1) {
            let (run_size, stride) = runs.pop().filter(|(run_size, _)| run_size.is_multiple_of(size))?;
            strides[axis] = stride;
            runs.extend((run_size > size).then_some((run_size / size, stride * size)));
        }
        runs.is_empty().then(|| Self { shape: shape.to_vec(), strides, ..self.clone() })
    }

    /// Copies the view out of the checkpoint's `tensor`, which must hold all of it.
    pub fn read(&self, tensor: &Tensor) -> Tensor {
        tensor.strided(&self.shape, &self.strides, self.offset)
    }

    /// True if the checkpoint holds the elements in another order, as it does for PyTorch's layers.
    pub fn is_transposed(&self) -> bool {
        let long_axes = self.strides.iter().zip(&self.shape).filter(|(_, size)| **size > 1);
        !long_axes.rev().is_sorted_by_key(|(stride, _)| stride)
    }

    pub(super) fn to_attribute(&self) -> Attribute {
        let fields = [
            ("offset", Attribute::i64(self.offset as i64)),
            ("shape", Attribute::axis_list(&self.shape)),
            ("strides", Attribute::axis_list(&self.strides)),
            ("tensor", Attribute::string(&self.tensor)),
        ];
        Attribute::Dictionary(fields.into_iter().collect())
    }

    pub(super) fn from_attribute(attribute: &Attribute) -> Option<Self> {
        let fields = attribute.as_fields()?;
        let (shape, strides) = (fields.axes("shape")?, fields.axes("strides")?);
        let (tensor, offset) = (fields.get("tensor")?.as_str()?, fields.get("offset")?.as_integer()?.try_into().ok()?);
        (shape.len() == strides.len()).then(|| Self { tensor: tensor.to_owned(), offset, shape, strides })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.tensor)?;
        if self.offset > 0 {
            write!(f, " from element {}", self.offset)?;
        }
        f.write_str(if self.is_transposed() { ", transposed" } else { "" })
    }
}
