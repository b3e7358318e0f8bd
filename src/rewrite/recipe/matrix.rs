//! A solved weight at rest. Its arrays are tensors, so that those of a large model can wait in files.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array2, ArrayView2, s};
use serde::{Deserialize, Serialize};

use crate::ir::{BlockType, Pager, Scalar, Tensor};
use crate::solve::{Format, Parameters, QuantizedMatrix, WeightGrid};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct EncodedMatrix {
    pub format: Format,
    pub rows_per_group: usize,
    /// `[rows, channels]` of `i8`. In a block type it is `[channels, bytes]`, and the next two are empty.
    pub codes: Tensor,
    /// `[groups, channels]` of `f64`.
    pub scales: Tensor,
    /// The same of `i8`.
    pub zero_points: Tensor,
    /// GPTQ has chosen some of the codes.
    pub is_compensated: bool,
}

impl EncodedMatrix {
    pub fn new(QuantizedMatrix { grid, codes, is_compensated }: QuantizedMatrix, pager: Option<&Arc<Pager>>) -> Self {
        let codes = if grid.format.block_type().is_some() { codes.reversed_axes() } else { codes };
        let (shape, grid_shape) = (codes.shape().to_vec(), grid.parameters.shape());
        let codes =
            if codes.is_standard_layout() { codes.into_raw_vec_and_offset().0 } else { codes.into_iter().collect() };
        let scales = grid.parameters.iter().map(|parameters| parameters.scale).collect();
        let zero_points = grid.parameters.iter().map(|parameters| parameters.zero_point as i8).collect();
        Self {
            format: grid.format,
            rows_per_group: grid.rows_per_group,
            codes: Tensor::new(&shape, codes).parked(pager),
            scales: Tensor::new(grid_shape, scales).parked(pager),
            zero_points: Tensor::new(grid_shape, zero_points).parked(pager),
            is_compensated,
        }
    }

    /// `blocks` has a row of bytes for each channel.
    pub fn of_blocks(kind: BlockType, blocks: Tensor) -> Self {
        let [scales, zero_points] =
            [Scalar::F64, Scalar::I8].map(|scalar| Tensor::zeros(scalar, &[0, blocks.shape()[0]]));
        let (format, codes) = (Format::in_blocks(kind), blocks.reinterpreted(Scalar::I8));
        Self { format, rows_per_group: kind.group(), codes, scales, zero_points, is_compensated: false }
    }

    pub fn rows(&self) -> usize {
        self.format.block_type().map_or(self.codes.shape()[0], |kind| kind.weights_in(self.codes.shape()[1]))
    }

    pub fn channels(&self) -> usize {
        self.scales.shape()[1]
    }

    pub fn groups(&self) -> usize {
        self.scales.shape()[0]
    }

    /// Of each channel in the first group, then in the next.
    pub fn parameters(&self) -> impl Iterator<Item = Parameters> {
        let pairs = self.scales.data::<f64>().iter().zip(self.zero_points.data::<i8>());
        pairs.map(|(&scale, &zero_point)| Parameters { scale, zero_point: zero_point.into() })
    }

    pub fn columns(&self, columns: Range<usize>) -> QuantizedMatrix {
        if let Some(kind) = self.format.block_type() {
            let blocks = QuantizedMatrix::of_blocks(kind, columns.len(), self.codes.part(columns).data().to_vec());
            return QuantizedMatrix { is_compensated: self.is_compensated, ..blocks };
        }
        let (scales, zero_points) = (as_matrix::<f64>(&self.scales), as_matrix::<i8>(&self.zero_points));
        let parameters = Array2::from_shape_fn((self.groups(), columns.len()), |(group, column)| {
            let at = [group, columns.start + column];
            Parameters { scale: scales[at], zero_point: zero_points[at].into() }
        });
        let grid = WeightGrid { format: self.format, rows_per_group: self.rows_per_group, parameters };
        let codes = as_matrix(&self.codes).slice(s![.., columns]).to_owned();
        QuantizedMatrix { grid, codes, is_compensated: self.is_compensated }
    }
}

fn as_matrix<T: bytemuck::Pod>(tensor: &Tensor) -> ArrayView2<'_, T> {
    let shape = tensor.shape();
    ArrayView2::from_shape((shape[0], shape[1]), tensor.data()).expect("a tensor holds its shape's elements")
}
