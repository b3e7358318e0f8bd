//! Puts tensors side by side.

use super::Tensor;

impl Tensor {
    /// `tensors` on a new first axis. There is at least one, and all have its type.
    pub fn stacked(tensors: &[Tensor]) -> Self {
        let mut all = Self::zeros(tensors[0].scalar(), &[&[tensors.len()], tensors[0].shape()].concat());
        let size = tensors[0].data::<u8>().len().max(1);
        for (place, tensor) in all.data_mut::<u8>().chunks_mut(size).zip(tensors) {
            place.copy_from_slice(tensor.data());
        }
        all
    }
}
