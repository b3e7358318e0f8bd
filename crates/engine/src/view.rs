//! A strided window on a buffer. Transposes, broadcasts, slices and most reshapes move no data.

use std::sync::Arc;

use bytemuck::Pod;

use super::buffer::Buffer;
use super::copy;
use quantize_ir::{Scalar, Tensor, inverse_permutation, pick, row_major_strides};

#[derive(Clone)]
pub struct View {
    buffer: Arc<Buffer>,
    pub shape: Vec<usize>,
    /// In elements. A stride of zero repeats.
    pub strides: Vec<usize>,
    offset: usize,
}

impl From<Tensor> for View {
    fn from(tensor: Tensor) -> Self {
        let shape = tensor.shape().to_vec();
        Self::row_major(tensor.into(), &shape)
    }
}

impl View {
    pub fn row_major(buffer: Buffer, shape: &[usize]) -> Self {
        Self { buffer: Arc::new(buffer), shape: shape.to_vec(), strides: row_major_strides(shape), offset: 0 }
    }

    /// A view of `shape` whose axes lie in `buffer` in `order`, outermost first.
    pub fn laid_out(buffer: Buffer, shape: &[usize], order: &[usize]) -> Self {
        Self::row_major(buffer, &pick(shape, order)).permuted(&inverse_permutation(order))
    }

    /// A view of rank 0.
    pub fn number(scalar: Scalar, value: f64) -> Self {
        Tensor::from_numbers(scalar, &[], [value]).into()
    }

    pub fn scalar(&self) -> Scalar {
        self.buffer.tensor().scalar()
    }

    pub fn is_mapped(&self) -> bool {
        self.buffer.tensor().pager().is_some()
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The memory from the first element on.
    pub fn data<T: Pod>(&self) -> &[T] {
        let start = self.offset * self.scalar().bytes() / size_of::<T>();
        self.buffer.tensor().data().get(start..).unwrap_or_default()
    }

    /// The number of elements that are not repeats.
    pub fn distinct(&self) -> usize {
        self.shape
            .iter()
            .zip(&self.strides)
            .map(|(&size, &stride)| if stride == 0 { size.min(1) } else { size })
            .product()
    }

    /// The value of every element, if the view repeats one real number.
    pub fn splat(&self) -> Option<f64> {
        let is_real = !matches!(self.scalar(), Scalar::Complex(_));
        (is_real && self.distinct() == 1).then(|| self.buffer.tensor().number_at(self.offset))
    }

    pub fn integers(&self) -> Vec<i64> {
        let tensor = self.to_tensor();
        // An unsigned index beyond `i64` is still beyond every tensor, not before it.
        let wraps = tensor.scalar().is_unsigned();
        tensor.integers().map(|value| if wraps && value < 0 { i64::MAX } else { value }).collect()
    }

    /// The same buffer, from `skipped` elements after this view's first.
    pub fn restrided(&self, shape: Vec<usize>, strides: Vec<usize>, skipped: usize) -> Self {
        Self { buffer: self.buffer.clone(), shape, strides, offset: self.offset + skipped }
    }

    /// Axis `i` of the result is axis `axes[i]`. An axis that is left out stays at index 0.
    pub fn permuted(&self, axes: &[usize]) -> Self {
        self.restrided(pick(&self.shape, axes), pick(&self.strides, axes), 0)
    }

    /// Axis `i` becomes axis `axes[i]` of `shape`, and must have that size or size 1.
    pub fn broadcast(&self, axes: &[usize], shape: &[usize]) -> Self {
        let mut strides = vec![0; shape.len()];
        for (source, &axis) in axes.iter().enumerate().filter(|&(source, _)| self.shape[source] != 1) {
            strides[axis] = self.strides[source];
        }
        self.restrided(shape.to_vec(), strides, 0)
    }

    /// `count` indices of `axis`, from `start` on and `step` apart.
    pub fn sliced(mut self, axis: usize, start: usize, count: usize, step: usize) -> Self {
        self.offset += start * self.strides[axis];
        self.shape[axis] = count;
        self.strides[axis] *= if count > 1 { step } else { 1 };
        self
    }

    /// The elements whose index on `axis` is `index`, without that axis.
    pub fn at(&self, axis: usize, index: usize) -> Self {
        let mut view = self.clone();
        view.shape.remove(axis);
        view.offset += index * view.strides.remove(axis);
        view
    }

    /// The same elements in row-major order under another shape, copied only if strides cannot say it.
    pub fn reshaped(&self, shape: &[usize]) -> Self {
        match self.strides_for(shape) {
            Some(strides) => self.restrided(shape.to_vec(), strides, 0),
            None => Self::row_major(copy::gathered(self), shape),
        }
    }

    /// The strides under which the same memory has `shape`, if there are any.
    pub fn strides_for(&self, shape: &[usize]) -> Option<Vec<usize>> {
        let mut strides = row_major_strides(shape);
        if self.len() == 0 {
            return Some(strides);
        }
        let mut runs = merged_axes(&self.shape, &self.strides);
        for (axis, &size) in shape.iter().enumerate().rev().filter(|&(_, &size)| size != 1) {
            let (left, stride) = runs.pop().filter(|(left, _)| left % size == 0)?;
            strides[axis] = stride;
            if left > size {
                runs.push((left / size, stride * size));
            }
        }
        Some(strides)
    }

    pub fn is_row_major(&self) -> bool {
        matches!(merged_axes(&self.shape, &self.strides)[..], [] | [(_, 1)])
    }

    /// This view if its elements are consecutive in row-major order, else such a copy.
    pub fn contiguous(&self) -> Self {
        Self {
            strides: row_major_strides(&self.shape),
            ..if self.is_row_major() { self.clone() } else { self.copied() }
        }
    }

    /// As [`Self::contiguous`], and the buffer holds nothing else.
    pub fn compact(&self) -> Self {
        if self.fills_buffer() && self.is_row_major() { self.clone() } else { self.copied() }
    }

    fn copied(&self) -> Self {
        Self::row_major(copy::gathered(self), &self.shape)
    }

    fn fills_buffer(&self) -> bool {
        self.offset == 0 && self.len() == self.buffer.tensor().len()
    }

    pub fn to_tensor(&self) -> Tensor {
        self.compact().buffer.tensor().clone().reshaped(&self.shape)
    }

    /// As [`Self::to_tensor`], for a view that may repeat more elements than memory holds.
    pub fn to_checked_tensor(&self) -> quantize_base::error::Result<Tensor> {
        quantize_base::limits::check_size(&self.shape, if self.fills_buffer() { 0 } else { self.scalar().bytes() })?;
        Ok(self.to_tensor())
    }

    /// The axes from the outermost in memory to the innermost.
    pub fn memory_order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.rank()).collect();
        let moves = |axis: usize| self.shape[axis] != 1 && self.strides[axis] != 0;
        order.sort_by_key(|&axis| std::cmp::Reverse(if moves(axis) { self.strides[axis] } else { usize::MAX }));
        order
    }

    /// Whether dropping this view would free as much memory as its elements take.
    pub fn is_sole_owner(&self) -> bool {
        self.fills_buffer() && Arc::strong_count(&self.buffer) == 1 && !self.buffer.tensor().is_shared()
    }

    /// The buffer to write over, if this view is all of it and no other view shares it.
    pub fn into_buffer(self) -> Result<Buffer, Self> {
        if !self.fills_buffer() {
            return Err(self);
        }
        let Self { buffer, shape, strides, offset } = self;
        Arc::try_unwrap(buffer).map_err(|buffer| Self { buffer, shape, strides, offset })
    }

    /// A row-major buffer of the elements to write over.
    pub fn into_copy(self) -> Buffer {
        if self.is_row_major() { self.into_buffer() } else { Err(self) }.unwrap_or_else(|view| copy::gathered(&view))
    }

    /// The same bits under another element type of equal width.
    pub fn reinterpreted(&self, scalar: Scalar) -> Self {
        Self { buffer: Arc::new(self.buffer.tensor().clone().reinterpreted(scalar).into()), ..self.clone() }
    }
}

/// The fewest (size, stride) pairs that visit the same elements in the same order.
pub fn merged_axes(shape: &[usize], strides: &[usize]) -> Vec<(usize, usize)> {
    let mut merged: Vec<(usize, usize)> = Vec::new();
    for (&size, &stride) in shape.iter().zip(strides).filter(|&(&size, _)| size != 1) {
        match merged.last_mut() {
            Some(outer) if outer.1 == size * stride => *outer = (outer.0 * size, stride),
            _ => merged.push((size, stride)),
        }
    }
    merged
}

/// `index · strides` for each index of `shape`, in row-major order.
pub fn offsets(shape: &[usize], strides: &[usize]) -> Vec<usize> {
    let mut offsets = vec![0];
    for (size, stride) in merged_axes(shape, strides) {
        let mut longer = Vec::with_capacity(offsets.len() * size);
        for start in offsets.iter() {
            longer.extend((0..size).map(|index| start + index * stride));
        }
        offsets = longer;
    }
    offsets
}
