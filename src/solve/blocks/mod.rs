//! Solves a weight on the grid of one of GGUF's block types.
//!
//! The units of each block are fixed first, from a rough fit of its groups. Each group then chooses whole multiples of
//! them, which it may do as late as GPTQ likes.

mod search;
#[cfg(test)]
mod tests;

use std::ops::Range;

use ndarray::{Array2, Array3, ArrayView2, Axis, s};
use rayon::prelude::*;

use super::{FittedGrid, Format, GroupFit, QuantizedMatrix, RowLevels, WeightGrid};
use crate::ir::{BlockType, UnpackedBlock};
use search::{Search, Storable, Thoroughness, nearest_half, ratio};

/// Columns that one task works on.
const COLUMN_BLOCK: usize = 256;

/// Levels that are not evenly spaced.
#[derive(Clone, Copy)]
pub struct Codebook {
    /// Rising.
    levels: [f32; 16],
}

impl Codebook {
    fn new(levels: &[i8; 16]) -> Self {
        let mut levels = *levels;
        levels.sort_unstable();
        Self { levels: levels.map(f32::from) }
    }

    fn bounds(&self) -> [f32; 2] {
        [self.levels[0], self.levels[15]]
    }

    #[inline(always)]
    pub(super) fn nearest<const COUNT: usize>(&self, steps: [f32; COUNT]) -> [f32; COUNT] {
        let mut nearest = [self.levels[0]; COUNT];
        for pair in self.levels.windows(2) {
            let middle = (pair[0] + pair[1]) / 2.0;
            for (nearest, steps) in nearest.iter_mut().zip(steps) {
                *nearest = if steps > middle { pair[1] } else { *nearest };
            }
        }
        nearest
    }
}

pub struct BlockGrid {
    kind: BlockType,
    search: Search,
    /// `[scales or minimums, blocks, channels]`.
    units: Array3<f32>,
    /// The scale and the minimum of each group and channel, times their units.
    groups: Array2<[f32; 2]>,
}

impl BlockGrid {
    /// With its units fixed for `weights`, whose rows are whole blocks. Its groups have yet to be fitted.
    pub fn new(kind: BlockType, weights: ArrayView2<f32>, may_clip: bool, importance: Option<&[f32]>) -> Self {
        let (rows, channels) = weights.dim();
        let [rough, full] = [Thoroughness::Rough, Thoroughness::Full]
            .map(|thoroughness| Search::new(kind, if may_clip { thoroughness } else { Thoroughness::Spanning }));
        let mut units = Array3::zeros((2, rows / kind.weights(), channels));
        if kind.group() < kind.weights() {
            for (first, group) in (0..).step_by(kind.group()).zip(weights.axis_chunks_iter(Axis(0), kind.group())) {
                let fitted =
                    rough.fit(group, importance_of(first..first + kind.group(), importance), [Storable::Any; 2]);
                for (channel, [scale, minimum]) in fitted.into_iter().enumerate() {
                    for (which, size) in [scale.abs(), minimum].into_iter().enumerate() {
                        let largest: &mut f32 = &mut units[[which, first / kind.weights(), channel]];
                        *largest = largest.max(size);
                    }
                }
            }
            for (mut units, [_, greatest]) in units.outer_iter_mut().zip([kind.scale_bounds(), kind.minimum_bounds()]) {
                // The finer the multiples, the more of them can be spared for groups that compensation has widened.
                let headroom = if may_clip && greatest > 15 { 1.08 } else { 1.0 };
                units.mapv_inplace(|largest| nearest_half(ratio(largest * headroom, greatest.into())));
            }
        }
        Self { kind, search: full, units, groups: Array2::from_elem((rows / kind.group(), channels), [0.0; 2]) }
    }

    /// Each weight gets its nearest level. An error in row `k` counts `importance[k]` times.
    pub fn round(
        kind: BlockType,
        weights: ArrayView2<f32>,
        may_clip: bool,
        importance: Option<&[f32]>,
    ) -> QuantizedMatrix {
        let parts: Vec<_> = weights.axis_chunks_iter(Axis(1), COLUMN_BLOCK).collect();
        let round = |part: ArrayView2<f32>| {
            let part = part.as_standard_layout();
            let (mut grid, columns) = (Self::new(kind, part.view(), may_clip, importance), 0..part.ncols());
            let (mut codes, mut levels) = (Array2::zeros(part.dim()), vec![0.0; part.ncols()]);
            for (group, values) in part.axis_chunks_iter(Axis(0), kind.group()).enumerate() {
                let rows = group * kind.group()..(group + 1) * kind.group();
                grid.fit(group, values, importance_of(rows.clone(), importance));
                let row_levels = grid.levels(group, columns.clone());
                for row in rows {
                    let mut values = part.row(row).to_vec();
                    grid.remove_offsets(group, columns.clone(), &mut values);
                    row_levels.nearest(&values, &mut levels);
                    codes.row_mut(row).assign(&ndarray::aview1(&grid.encode(group, columns.clone(), &levels)));
                }
            }
            QuantizedMatrix { is_compensated: false, ..grid.with_compensated_codes(codes) }
        };
        QuantizedMatrix::side_by_side(parts.into_par_iter().map(round).collect())
    }

    fn block(&self, block: usize, channel: usize, unpacked: &mut UnpackedBlock) {
        let count = self.kind.weights() / self.kind.group();
        if count == 1 {
            (unpacked.units, unpacked.scales[0]) = (self.groups[[block, channel]], 1);
            return;
        }
        unpacked.units = [0, 1].map(|which| self.units[[which, block, channel]]);
        for group in 0..count {
            let fitted = self.groups[[block * count + group, channel]];
            [unpacked.scales[group], unpacked.minimums[group]] =
                [0, 1].map(|which| ratio(fitted[which], unpacked.units[which]).round() as i8);
        }
    }
}

fn importance_of(rows: Range<usize>, importance: Option<&[f32]>) -> &[f32] {
    importance.map_or(&[1.0; 32][..rows.len()], |all| &all[rows])
}

impl GroupFit for BlockGrid {
    type Grid = Self;

    fn fit(&mut self, group: usize, values: ArrayView2<f32>, importance: &[f32]) {
        let kind = self.kind;
        let units = [0, 1].map(|which| self.units.slice(s![which, group * kind.group() / kind.weights(), ..]).to_vec());
        let storable = if kind.has_units_in_powers_of_two() {
            [Storable::PowersOfTwo; 2]
        } else if kind.group() == kind.weights() {
            [Storable::Halves; 2]
        } else {
            [Storable::Multiples(&units[0], kind.scale_bounds()), Storable::Multiples(&units[1], kind.minimum_bounds())]
        };
        self.groups.row_mut(group).assign(&ndarray::aview1(&self.search.fit(values, importance, storable)));
    }

    fn grid(&self) -> &Self {
        self
    }
}

impl FittedGrid for BlockGrid {
    type Matrix = QuantizedMatrix;

    fn rows_per_group(&self) -> usize {
        self.kind.group()
    }

    fn levels(&self, group: usize, columns: Range<usize>) -> RowLevels {
        let scales = self.groups.slice(s![group, columns]).iter().map(|[scale, _]| *scale).collect();
        RowLevels::of_blocks(scales, self.kind.code_bounds(), self.kind.codebook().map(Codebook::new))
    }

    fn remove_offsets(&self, group: usize, columns: Range<usize>, weights: &mut [f32]) {
        for (weight, [_, minimum]) in weights.iter_mut().zip(self.groups.slice(s![group, columns])) {
            *weight += minimum;
        }
    }

    fn encode(&self, _: usize, _: Range<usize>, levels: &[f32]) -> Vec<i8> {
        let mut codes: Vec<_> = levels.iter().map(|&level| level as i8).collect();
        if let Some(codebook) = self.kind.codebook() {
            let mut code_of = [0; 256];
            codebook.iter().zip(0..16).for_each(|(level, code)| code_of[usize::from(level.cast_unsigned())] = code);
            codes.iter_mut().for_each(|code| *code = code_of[usize::from(code.cast_unsigned())]);
        }
        codes
    }

    fn with_compensated_codes(&self, codes: Array2<i8>) -> QuantizedMatrix {
        let (kind, (rows, channels)) = (self.kind, codes.dim());
        let (mut bytes, mut unpacked) = (vec![0u8; channels * kind.bytes_of(rows)], UnpackedBlock::default());
        let block_bytes = kind.bytes_of(kind.weights());
        for (block, codes) in codes.axis_chunks_iter(Axis(0), kind.weights()).enumerate() {
            for (channel, codes) in codes.columns().into_iter().enumerate() {
                self.block(block, channel, &mut unpacked);
                ndarray::aview_mut1(&mut unpacked.codes[..kind.weights()]).assign(&codes);
                kind.pack(&unpacked, &mut bytes[channel * kind.bytes_of(rows) + block * block_bytes..][..block_bytes]);
            }
        }
        QuantizedMatrix {
            is_compensated: true,
            ..QuantizedMatrix::of_blocks(kind, channels, bytemuck::cast_vec(bytes))
        }
    }
}

impl QuantizedMatrix {
    /// `bytes` holds the blocks of one channel after the other.
    pub fn of_blocks(kind: BlockType, channels: usize, bytes: Vec<i8>) -> Self {
        let by_channel = Array2::from_shape_vec((channels, bytes.len() / channels), bytes).expect("channels are alike");
        let parameters = Array2::from_elem((0, channels), super::Parameters::UNIT);
        let grid = WeightGrid { format: Format::in_blocks(kind), rows_per_group: kind.group(), parameters };
        Self { grid, codes: by_channel.reversed_axes(), is_compensated: false }
    }

    pub(super) fn decoded_blocks(&self, kind: BlockType) -> Array2<f32> {
        let mut weights = Array2::zeros((kind.weights_in(self.codes.nrows()), self.codes.ncols()));
        let parts = weights.axis_chunks_iter_mut(Axis(1), 16).zip(self.codes.axis_chunks_iter(Axis(1), 16));
        parts.par_bridge().for_each(|(mut part, codes)| {
            let (mut decoded, codes) = (Array2::zeros((part.ncols(), part.nrows())), codes.reversed_axes());
            let codes = codes.as_standard_layout();
            let bytes = bytemuck::cast_slice(codes.as_slice().unwrap_or_default());
            kind.decode(bytes, decoded.as_slice_mut().unwrap_or_default());
            part.assign(&decoded.t());
        });
        weights
    }
}
