//! Scales, zero points and codes for a weight matrix, whose columns are its output channels.

use std::slice::ChunksExact;

use ndarray::{Array2, ArrayView2, Axis, ShapeBuilder, azip, s};
use rayon::prelude::*;

use super::fractions::unit_for;
use super::{Format, Parameters, Range, RowLevels, ScaleKind, Sharing};
use crate::engine::{for_each_band, vectorized};
use crate::ir::Storage;

/// The parameters of every weight of a matrix.
#[derive(Clone, Debug)]
pub struct WeightGrid {
    pub format: Format,
    pub rows_per_group: usize,
    /// `[groups, channels]`. A per-tensor grid repeats its one entry for each channel.
    pub parameters: Array2<Parameters>,
}

/// The shares of the full range that a clipping search tries.
const SHRINKAGE: [f64; 12] = [1.0, 0.97, 0.94, 0.91, 0.88, 0.84, 0.8, 0.75, 0.7, 0.63, 0.55, 0.45];

/// Columns that one task works on: a few cache lines of each row.
const COLUMN_BLOCK: usize = 256;

impl WeightGrid {
    /// The grid that spans every weight.
    pub fn spanning(weights: ArrayView2<f32>, format: Format) -> Self {
        Self::best_of(weights, format, &SHRINKAGE[..1], None)
    }

    /// The grid with the least squared error, in which row `k` counts `importance[k]` times.
    pub fn clipped(weights: ArrayView2<f32>, format: Format, importance: Option<&[f32]>) -> Self {
        let worth_trying = match format.sharing {
            _ if format.bits() > 6 => 5,
            Sharing::Group(_) if format.bits() > 4 => 5,
            Sharing::Group(rows) if rows <= 64 && format.bits() == 4 => 8,
            _ => SHRINKAGE.len(),
        };
        Self::best_of(weights, format, &SHRINKAGE[..worth_trying], importance)
    }

    fn best_of(weights: ArrayView2<f32>, format: Format, shrinkage: &[f64], importance: Option<&[f32]>) -> Self {
        let (rows, channels) = weights.dim();
        let rows_per_group = if let Sharing::Group(size) = format.sharing { size.min(rows) } else { rows };
        let (format_here, units) = match format.scale {
            ScaleKind::Fraction { bits } if rows_per_group < rows => (format, channel_units(weights, format, bits)),
            // The only group of a channel has the channel's own scale.
            ScaleKind::Fraction { .. } => (Format { scale: ScaleKind::Solved, ..format }, vec![1.0; channels]),
            _ => (format, vec![1.0; channels]),
        };
        let block_width = if format.sharing == Sharing::Tensor { channels } else { COLUMN_BLOCK };
        let corners: Vec<_> = (0..rows)
            .step_by(rows_per_group)
            .flat_map(|row| (0..channels).step_by(block_width).map(move |column| (row, column)))
            .collect();
        let solve_block = |&(row, column): &(usize, usize)| {
            let group = row..rows.min(row + rows_per_group);
            let block = weights.slice(s![group.clone(), column..channels.min(column + block_width)]);
            best_for_columns(block, format_here, &units[column..], shrinkage, importance.map(|all| &all[group]))
        };
        let parameters = corners.par_iter().flat_map_iter(solve_block).collect();
        let parameters = Array2::from_shape_vec((rows.div_ceil(rows_per_group), channels), parameters);
        Self { format, rows_per_group, parameters: parameters.expect("the blocks tile the grid") }
    }

    /// Widens scales until each channel's bias fits in half an `i32` at `input_scale * scale`.
    pub fn make_room_for_bias(&mut self, bias: &[f64], input_scale: f64) {
        const LARGEST_CODE: f64 = (i32::MAX / 2) as f64;
        if self.format.element.float.is_some() {
            return;
        }
        let largest = bias.iter().fold(0.0f64, |largest, bias| largest.max(bias.abs()));
        let is_per_channel = self.format.sharing != Sharing::Tensor && bias.len() == self.parameters.ncols();
        for ((_, channel), grid) in self.parameters.indexed_iter_mut() {
            let bias = if is_per_channel { bias[channel].abs() } else { largest };
            grid.scale = grid.scale.max(bias / LARGEST_CODE / input_scale);
        }
    }

    /// Multiplies every scale by `gain`, if the format allows that.
    pub fn stretch(&mut self, gain: f64) {
        let scales: Vec<_> = self.parameters.iter().map(|grid| grid.scale).collect();
        let stretched = self.format.rescaled(&scales, &vec![gain; self.parameters.ncols()]).unwrap_or(scales);
        for (grid, scale) in self.parameters.iter_mut().zip(stretched) {
            grid.scale = scale;
        }
    }

    pub fn round_to_nearest(self, weights: ArrayView2<f32>) -> QuantizedMatrix {
        let storage = self.format.storage();
        let mut codes = vec![0; weights.len()];
        codes.par_chunks_mut(weights.ncols()).enumerate().for_each(|(row, codes)| {
            let grids = self.parameters.row(row / self.rows_per_group);
            let (weights, grids) = (weights.slice(s![row, ..]), grids.as_standard_layout());
            let weights = weights.as_standard_layout();
            let (weights, grids) = (weights.as_slice().unwrap_or_default(), grids.as_slice().unwrap_or_default());
            vectorized(
                #[inline(always)]
                || Parameters::encode_row(grids, weights, storage, codes),
            );
        });
        let codes = Array2::from_shape_vec(weights.dim(), codes).expect("there is a code per weight");
        QuantizedMatrix { grid: self, codes, is_compensated: false }
    }
}

/// For each channel, what the scales of its groups are multiples of.
pub(super) fn channel_units(weights: ArrayView2<f32>, format: Format, bits: u8) -> Vec<f64> {
    let exact = WeightGrid::spanning(weights, Format { scale: ScaleKind::Solved, ..format }).parameters;
    let largest = exact.fold_axis(Axis(0), 0.0f64, |largest, grid| largest.max(grid.scale));
    largest.iter().map(|&scale| unit_for(scale, bits)).collect()
}

/// The least and the greatest value of each column, zero included.
pub(super) fn extremes_of(rows: ChunksExact<f32>) -> [Vec<f32>; 2] {
    let width = rows.clone().next().map_or(0, <[f32]>::len);
    let (mut least, mut greatest) = (vec![0.0f32; width], vec![0.0f32; width]);
    for weights in rows {
        for ((least, greatest), &weight) in least.iter_mut().zip(&mut greatest).zip(weights) {
            (*least, *greatest) = (least.min(weight), greatest.max(weight));
        }
    }
    [least, greatest]
}

/// The best parameters for each column of one group.
fn best_for_columns(
    block: ArrayView2<f32>,
    format: Format,
    units: &[f64],
    shrinkage: &[f64],
    importance: Option<&[f32]>,
) -> Vec<Parameters> {
    let is_shared = format.sharing == Sharing::Tensor;
    // Rows that follow each other stay in the cache while every candidate reads them.
    let block = block.as_standard_layout();
    let rows = block.as_slice().unwrap_or_default().chunks_exact(block.ncols());
    let [mut least, mut greatest] = extremes_of(rows.clone());
    if is_shared {
        let (min, max) = (least.iter().copied().fold(0.0, f32::min), greatest.iter().copied().fold(0.0, f32::max));
        least.fill(min);
        greatest.fill(max);
    }
    let candidates = |factor: f64| {
        vectorized(
            #[inline(always)]
            || shrunk_grids(&least, &greatest, units, factor, format),
        )
    };
    let mut best = candidates(1.0);
    if shrinkage.len() == 1 {
        return best;
    }
    let mut least_errors = vec![f32::INFINITY; best.len()];
    for &factor in shrinkage {
        let grids = candidates(factor);
        let mut errors = vectorized(
            #[inline(always)]
            || column_errors(rows.clone(), &grids, format.storage(), importance),
        );
        if is_shared {
            let total = errors.iter().sum();
            errors.fill(total);
        }
        for column in 0..best.len() {
            if errors[column] < least_errors[column] {
                best[column] = grids[column];
                least_errors[column] = errors[column];
            }
        }
    }
    best
}

#[inline(always)]
pub(super) fn shrunk_grids(
    least: &[f32],
    greatest: &[f32],
    units: &[f64],
    factor: f64,
    format: Format,
) -> Vec<Parameters> {
    let (mut grids, storage) = (vec![Parameters::UNIT; least.len()], format.storage());
    for (((grid, &min), &max), &unit) in grids.iter_mut().zip(least).zip(greatest).zip(units) {
        *grid = format.storable_parameters(storage, Range::new(min, max).scaled(factor), unit);
    }
    grids
}

#[inline(always)]
pub(super) fn column_errors(
    rows: ChunksExact<f32>,
    grids: &[Parameters],
    storage: Storage,
    importance: Option<&[f32]>,
) -> Vec<f32> {
    let row_levels = RowLevels::new(grids.iter().copied(), storage);
    let mut errors = vec![0.0; grids.len()];
    let mut levels = vec![0.0; grids.len()];
    for (row, weights) in rows.enumerate() {
        let importance = importance.map_or(1.0, |rows| rows[row]);
        row_levels.nearest(weights, &mut levels);
        for (((error, weight), level), scale) in errors.iter_mut().zip(weights).zip(&levels).zip(&row_levels.scales) {
            *error += importance * (weight - level * scale).powi(2);
        }
    }
    errors
}

#[derive(Clone, Debug)]
pub struct QuantizedMatrix {
    pub grid: WeightGrid,
    /// `[rows, channels]`. In a block type a column is instead the bytes of its blocks. Those hold the scales too, so
    /// the grid has no parameters.
    pub codes: Array2<i8>,
    /// GPTQ has chosen some of the codes.
    pub is_compensated: bool,
}

impl QuantizedMatrix {
    /// Puts `part` in the place of these `columns` of a matrix of so many `channels`, which the first part starts.
    pub fn assemble(whole: &mut Option<Self>, channels: usize, columns: std::ops::Range<usize>, part: Self) {
        if columns.len() == channels {
            *whole = Some(part);
            return;
        }
        let blank = || {
            let parameters = Array2::from_elem((part.grid.parameters.nrows(), channels), Parameters::UNIT);
            let codes = Array2::zeros((part.codes.nrows(), channels).set_f(part.grid.format.block_type().is_some()));
            Self { grid: WeightGrid { parameters, ..part.grid }, codes, is_compensated: false }
        };
        whole.get_or_insert_with(blank).set_columns(columns, &part);
    }

    /// Of one or more `parts`.
    pub fn side_by_side(parts: Vec<Self>) -> Self {
        let (channels, mut first, mut whole) = (parts.iter().map(|part| part.codes.ncols()).sum(), 0, None);
        for part in parts {
            let columns = first..first + part.codes.ncols();
            first = columns.end;
            Self::assemble(&mut whole, channels, columns, part);
        }
        whole.expect("an empty weight stays float")
    }

    fn set_columns(&mut self, columns: std::ops::Range<usize>, part: &Self) {
        self.grid.parameters.slice_mut(s![.., columns.clone()]).assign(&part.grid.parameters);
        self.codes.slice_mut(s![.., columns]).assign(&part.codes);
        self.is_compensated |= part.is_compensated;
    }

    pub fn dequantized(&self) -> Array2<f32> {
        if let Some(kind) = self.grid.format.block_type() {
            return self.decoded_blocks(kind);
        }
        let (mut weights, float) = (Array2::zeros(self.codes.dim()), self.grid.format.small_float());
        for_each_band(weights.view_mut(), Axis(0), |first, mut band| {
            for (row, weights) in (first..).zip(band.outer_iter_mut()) {
                let (codes, parameters) =
                    (self.codes.row(row), self.grid.parameters.row(row / self.grid.rows_per_group));
                match float {
                    Some(float) => azip!((weight in weights, &code in codes, grid in parameters) {
                        *weight = float.decode(code) * grid.scale as f32;
                    }),
                    None => {
                        azip!((weight in weights, &code in codes, grid in parameters) *weight = grid.decode(code.into()))
                    }
                }
            }
        });
        weights
    }
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    const PER_CHANNEL: Format = Format::weight(8, true, Sharing::Channel);

    #[test]
    fn each_channel_gets_its_own_scale_and_a_dead_one_gets_a_positive_one() {
        let weights = array![[127.0, 0.0, 1e-40], [-63.5, 0.0, 0.0]];
        let quantized = WeightGrid::spanning(weights.view(), PER_CHANNEL).round_to_nearest(weights.view());
        assert_eq!(quantized.codes, array![[127, 0, 0], [-64, 0, 0]]);
        let scales = quantized.grid.parameters.mapv(|grid| grid.scale);
        assert_eq!(scales, array![[1.0, 5e-7 / 127.0, 5e-7 / 127.0]]);
    }

    #[test]
    fn a_short_last_group_is_solved_on_its_own_rows() {
        let weights = array![[0.0], [15.0], [-1.5]];
        let format = Format::weight(4, false, Sharing::Group(2));
        let quantized = WeightGrid::spanning(weights.view(), format).round_to_nearest(weights.view());
        assert_eq!(quantized.codes, array![[-8], [7], [-8]]);
        assert_eq!(quantized.grid.parameters[[1, 0]], Parameters { scale: 0.1, zero_point: 7 });
    }

    #[test]
    fn a_row_gets_the_codes_that_each_weight_gets_alone() {
        // Every tie, and values beyond both ends.
        let values: Vec<_> = (-1200..1200).map(|quarters| quarters as f32 / 4.0).collect();
        for (bits, scale, zero_point) in [(8, 1.0, 0), (8, 0.5, -3), (4, 1.0, 5), (4, 0.3, -8)] {
            let (grid, storage) = (Parameters { scale, zero_point }, Storage::signed(bits));
            let mut codes = vec![0; values.len()];
            Parameters::encode_row(&vec![grid; values.len()], &values, storage, &mut codes);
            assert_eq!(codes, values.iter().map(|&value| grid.encode(value, storage) as i8).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_large_bias_widens_only_its_own_channel() {
        let weights = array![[1e-9, 1.0]];
        let mut grid = WeightGrid::spanning(weights.view(), PER_CHANNEL);
        grid.make_room_for_bias(&[5.0, 5.0], 0.01);
        assert!(5.0 / (0.01 * grid.parameters[[0, 0]].scale) <= 1_073_741_824.0);
        assert_eq!(grid.parameters[[0, 1]].scale, 1.0 / 127.0);
    }
}
