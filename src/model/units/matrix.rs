//! The float values of a weight, with a row for each summed index and a column for each channel.

use std::ops::Range;
use std::sync::Arc;

use ndarray::ArrayView2;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::ir::{Pager, Tensor};

/// The largest weight that is decoded to `f32` in one piece, and the size of a larger one's blocks. Sums are taken
/// block by block, so neither may follow the memory budget.
const WHOLE_BYTES: usize = 256 << 20;
const BLOCK_BYTES: usize = 64 << 20;

/// One that is too large to hold as `f32` stays as it is stored, and is decoded a block of columns at a time.
#[derive(Deserialize, Serialize)]
pub struct WeightMatrix {
    /// `[rows, channels]`, or the other way round.
    data: Tensor,
    is_transposed: bool,
    block_width: usize,
    #[serde(skip)]
    pager: Option<Arc<Pager>>,
}

/// Some columns of a weight. They share the module's own memory where it is stored in this layout.
pub struct WeightBlock(Tensor);

impl WeightMatrix {
    /// `pager` is that of the constant which `data` comes from.
    pub fn new(data: Tensor, is_transposed: bool, pager: Option<Arc<Pager>>) -> Self {
        let stored = Self { data, is_transposed, block_width: usize::MAX, pager };
        let column_bytes = stored.rows() * size_of::<f32>();
        if column_bytes * stored.channels() <= WHOLE_BYTES {
            return stored.whole();
        }
        Self { block_width: (BLOCK_BYTES / column_bytes).max(1), ..stored }
    }

    #[cfg(test)]
    pub fn in_blocks(data: Tensor, is_transposed: bool, block_width: usize) -> Self {
        Self { data, is_transposed, block_width, pager: None }
    }

    /// The same as one block, for a method that cannot take the columns apart.
    pub fn whole(&self) -> Self {
        let WeightBlock(data) = self.columns(0..self.channels());
        Self { data, is_transposed: false, block_width: self.channels().max(1), pager: self.pager.clone() }
    }

    pub fn rows(&self) -> usize {
        self.data.shape()[usize::from(self.is_transposed)]
    }

    pub fn channels(&self) -> usize {
        self.data.shape()[usize::from(!self.is_transposed)]
    }

    /// Where to park what is made from the weight, if that lies in a file itself.
    pub fn pager(&self) -> Option<&Arc<Pager>> {
        self.pager.as_ref()
    }

    /// The columns in order, cut at places that depend on nothing but the sizes.
    pub fn blocks(&self) -> impl Iterator<Item = (Range<usize>, WeightBlock)> {
        (0..self.channels()).step_by(self.block_width).map(|first| {
            let columns = first..self.channels().min(first + self.block_width);
            (columns.clone(), self.columns(columns))
        })
    }

    pub fn columns(&self, columns: Range<usize>) -> WeightBlock {
        let stored = if self.is_transposed {
            self.data.part(columns).transposed(&[1, 0])
        } else if columns.len() == self.channels() {
            self.data.clone()
        } else {
            self.data.strided(&[self.rows(), columns.len()], &[self.channels(), 1], columns.start)
        };
        WeightBlock(stored.widened())
    }

    pub fn all(&self, holds: impl Fn(f32) -> bool + Sync) -> bool {
        // Without an early exit, the inner loop vectorises.
        let pieces: Vec<_> = self.data.pieces().collect();
        pieces.par_iter().all(|piece| piece.to_f32().iter().fold(true, |all, &value| all & holds(value)))
    }
}

impl WeightBlock {
    pub fn values(&self) -> &[f32] {
        self.0.data()
    }

    pub fn view(&self) -> ArrayView2<'_, f32> {
        let shape = self.0.shape();
        ArrayView2::from_shape((shape[0], shape[1]), self.0.data()).expect("a tensor holds its shape's elements")
    }
}
