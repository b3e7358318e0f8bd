//! All that GPTQ and the searches know about the way a weight is stored.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, s};

use super::{Format, QuantizedMatrix, RowLevels, ScaleKind, Sharing, WeightGrid};

/// A way to store a matrix with a row for each summed index and a column for each channel.
pub trait WeightFormat {
    type Grid: FittedGrid;

    /// Of the codes, the scales and the zero points or offsets.
    fn bytes(&self, rows: usize, channels: usize) -> f64;

    /// Scales that the format can store exactly. If it `may_clip`, they give the least squared error, in which row `k`
    /// counts `importance[k]` times. Otherwise they span every weight.
    fn fit_grid(&self, weights: ArrayView2<f32>, may_clip: bool, importance: Option<&[f32]>) -> Self::Grid;
}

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

    /// What rounding to nearest makes of `weights`.
    fn round_trip(self, weights: ArrayView2<f32>) -> Array2<f32>;
}

/// Integers and small floats, with one scale for a tensor, a channel or a group.
impl WeightFormat for Format {
    type Grid = WeightGrid;

    fn bytes(&self, rows: usize, channels: usize) -> f64 {
        const SCALE_BITS: usize = 32;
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

    fn fit_grid(&self, weights: ArrayView2<f32>, may_clip: bool, importance: Option<&[f32]>) -> WeightGrid {
        if may_clip { WeightGrid::clipped(weights, *self, importance) } else { WeightGrid::spanning(weights, *self) }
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

    fn round_trip(self, weights: ArrayView2<f32>) -> Array2<f32> {
        self.round_to_nearest(weights).dequantized()
    }
}
