//! All that GPTQ and the searches know about the way a weight is stored.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, s};

use super::{BlockGrid, Format, QuantizedMatrix, RowLevels, ScaleKind, Sharing, WeightGrid};

/// The values that each weight of one matrix may take: `level * scale + offset`.
pub trait FittedGrid: Sync {
    /// The grid together with the codes.
    type Matrix;

    /// So many consecutive rows of a column share their scale and offset.
    fn rows_per_group(&self) -> usize;

    fn levels(&self, group: usize, columns: Range<usize>) -> RowLevels;

    /// Subtracts the offsets from a part of one row. A whole zero point needs none, since it only moves the levels.
    fn remove_offsets(&self, _group: usize, _columns: Range<usize>, _weights: &mut [f32]) {}

    /// The codes of the `levels` in a part of one row.
    fn encode(&self, group: usize, columns: Range<usize>, levels: &[f32]) -> Vec<i8>;

    /// With the `codes` that GPTQ has chosen.
    fn with_compensated_codes(&self, codes: Array2<i8>) -> Self::Matrix;
}

/// For a matrix with a row for each summed index and a column for each channel.
impl Format {
    /// Of the codes, the scales and the zero points or offsets.
    pub fn bytes(self, rows: usize, channels: usize) -> f64 {
        const SCALE_BITS: usize = 32;
        if let Some(kind) = self.block_type() {
            return (channels * kind.bytes_of(rows)) as f64;
        }
        let scales = match self.sharing {
            Sharing::Tensor => 1,
            Sharing::Channel => channels,
            Sharing::Group(size) => channels * rows.div_ceil(size),
        };
        let bits = usize::from(self.bits());
        let zero_point_bits = if self.element.symmetric { 0 } else { bits };
        let scale_bits = match self.scale {
            ScaleKind::Fraction { bits } if scales > channels => scales * usize::from(bits) + channels * SCALE_BITS,
            ScaleKind::Float(kind) => scales * kind.bits() as usize,
            _ => scales * SCALE_BITS,
        };
        (rows * channels * bits + scale_bits + scales * zero_point_bits) as f64 / 8.0
    }

    /// Scales that the format can store exactly, unless it has blocks. If it `may_clip`, they give the least squared
    /// error, in which row `k` counts `importance[k]` times. Otherwise they span every weight.
    pub fn fit_grid(self, weights: ArrayView2<f32>, may_clip: bool, importance: Option<&[f32]>) -> WeightGrid {
        if may_clip { WeightGrid::clipped(weights, self, importance) } else { WeightGrid::spanning(weights, self) }
    }

    /// The nearest codes on such a grid, or on that of its blocks.
    pub fn round(self, weights: ArrayView2<f32>, may_clip: bool, importance: Option<&[f32]>) -> QuantizedMatrix {
        match self.block_type() {
            Some(kind) => BlockGrid::round(kind, weights, may_clip, importance),
            None => self.fit_grid(weights, may_clip, importance).round_to_nearest(weights),
        }
    }
}

impl FittedGrid for WeightGrid {
    type Matrix = QuantizedMatrix;

    fn rows_per_group(&self) -> usize {
        self.rows_per_group
    }

    fn levels(&self, group: usize, columns: Range<usize>) -> RowLevels {
        RowLevels::new(self.parameters.slice(s![group, columns]).iter().copied(), self.format.storage())
    }

    fn encode(&self, group: usize, columns: Range<usize>, levels: &[f32]) -> Vec<i8> {
        if let Some(float) = self.format.small_float() {
            return levels.iter().map(|&level| float.encode(level)).collect();
        }
        let parameters = self.parameters.slice(s![group, columns]);
        levels.iter().zip(parameters).map(|(&level, parameters)| (level as i64 + parameters.zero_point) as i8).collect()
    }

    fn with_compensated_codes(&self, codes: Array2<i8>) -> QuantizedMatrix {
        QuantizedMatrix { grid: self.clone(), codes, is_compensated: true }
    }
}
