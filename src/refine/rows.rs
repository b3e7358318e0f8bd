//! A unit's input as the rows that its weight matrix multiplies: a convolution's are its patches.

use std::ops::Range;

use ndarray::Array2;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::tuning;
use crate::ir::{Convolution, Tensor, pick, row_major_strides};
use crate::model::units::{Geometry, Unit};

/// How rows are read from a tensor.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub enum RowLayout {
    /// The tensor is its rows: see [`as_matrix`].
    Matrix,
    /// With the sizes of the kernel.
    Patches(Box<Convolution>, Vec<usize>),
}

/// One row: a sample, and a position in the unit's result.
pub type Place = (usize, usize);

impl RowLayout {
    /// With the axes of the unit's input that hold its channels. `None` unless the unit is one
    /// activation times one weight matrix.
    pub fn of(unit: &Unit) -> Option<(Self, Vec<usize>)> {
        let (side, _) = unit.activations().next()?;
        let (_, view) = unit.weight().filter(|(_, view)| view.path.is_empty())?;
        match &unit.geometry {
            Geometry::Dot(dot) if dot.batching[0].is_empty() => Some((Self::Matrix, dot.contracting[side].clone())),
            Geometry::Convolution(convolution) if side == 0 && convolution.batch_groups == 1 => {
                let kernel = pick(&view.shape, &convolution.dimensions.kernel_spatial);
                let layout = Self::Patches(Box::new(convolution.clone()), kernel);
                Some((layout, vec![convolution.dimensions.input_feature]))
            }
            _ => None,
        }
    }

    pub fn is_matrix(&self) -> bool {
        *self == Self::Matrix
    }

    /// The axis that holds the channels, in the tensors that rows are read from.
    pub fn channel_axis(&self) -> usize {
        match self {
            Self::Matrix => 1,
            Self::Patches(convolution, _) => convolution.dimensions.input_feature,
        }
    }

    /// Each group of output channels reads its own group of input channels.
    pub fn groups(&self) -> usize {
        match self {
            Self::Matrix => 1,
            Self::Patches(convolution, _) => convolution.feature_groups,
        }
    }

    pub fn taps(&self) -> usize {
        match self {
            Self::Matrix => 1,
            Self::Patches(_, kernel) => kernel.iter().product(),
        }
    }

    /// The channels of the input that a weight matrix with `rows` rows reads.
    pub fn channels(&self, rows: usize) -> usize {
        self.groups() * rows / self.taps()
    }

    /// The input channel that row `row` of a weight matrix with `rows` rows meets in `group`.
    pub fn channel(&self, group: usize, row: usize, rows: usize) -> usize {
        let per_group = rows / self.taps();
        group * per_group + row % per_group
    }

    /// True if rows hold zeros that are no part of the input, and so would miss a shift of it.
    pub fn has_padding(&self) -> bool {
        let Self::Patches(convolution, _) = self else { return false };
        convolution.padding.concat().iter().any(|&end| end > 0) || convolution.input_dilation.iter().any(|&gap| gap > 1)
    }

    /// `samples`, cut along their rows or their batch if they are too few to leave single ones out.
    pub fn in_pieces(&self, samples: &[Tensor]) -> Vec<Tensor> {
        const ENOUGH: usize = 16;
        let is_batch_first = match self {
            Self::Matrix => true,
            Self::Patches(convolution, _) => convolution.dimensions.input_batch == 0,
        };
        if samples.len() >= ENOUGH || !is_batch_first {
            return samples.to_vec();
        }
        let mut pieces = Vec::new();
        for sample in samples {
            let rows = sample.shape()[0];
            let count = ENOUGH.div_ceil(samples.len()).min(rows);
            pieces.extend((0..count).map(|piece| sample.part(piece * rows / count..(piece + 1) * rows / count)));
        }
        pieces
    }

    /// The sizes that a row's position runs over.
    fn extents(&self, shape: &[usize]) -> Vec<usize> {
        let Self::Patches(convolution, kernel) = self else { return vec![shape[0]] };
        let mut extents = vec![shape[convolution.dimensions.input_batch]];
        for (spatial, &axis) in convolution.dimensions.input_spatial.iter().enumerate() {
            extents.push(convolution.window(spatial, kernel[spatial]).places(shape[axis]));
        }
        extents
    }

    /// At most about so many rows to learn from, and to validate on. Whole runs of rows, which are
    /// whole samples where there are enough, are held out.
    pub fn split(&self, samples: &[Tensor], training: usize, held_out: usize) -> [Vec<Place>; 2] {
        const RUNS: usize = 64;
        let mut starts = vec![0];
        for sample in samples {
            starts.push(starts[starts.len() - 1] + self.extents(sample.shape()).iter().product::<usize>());
        }
        let total = starts[samples.len()];
        let runs = total.min(RUNS);
        let places_in = |chosen: Vec<usize>, wanted: usize| {
            let mut places = Vec::new();
            for run in &chosen {
                for row in scattered(run * total / runs..(run + 1) * total / runs, wanted.div_ceil(chosen.len())) {
                    let sample = starts.partition_point(|&start| start <= row) - 1;
                    places.push((sample, row - starts[sample]));
                }
            }
            places
        };
        let (held_out_runs, training_runs) =
            (0..runs).partition(|run| run % tuning::HELD_OUT_PERIOD == tuning::HELD_OUT_PERIOD / 2);
        [places_in(training_runs, training), places_in(held_out_runs, held_out)]
    }

    /// One row per place. A row holds each group's values in the order of the weight's rows.
    pub fn gather(&self, samples: &[Tensor], places: &[Place]) -> Array2<f32> {
        const ROWS_PER_TASK: usize = 64;
        let width = self.taps() * samples[0].shape()[self.channel_axis()];
        let mut data = vec![0.0; places.len() * width];
        data.par_chunks_mut(width * ROWS_PER_TASK).zip(places.par_chunks(ROWS_PER_TASK)).for_each(|(rows, places)| {
            for (row, &(sample, position)) in rows.chunks_mut(width).zip(places) {
                self.read_row(&samples[sample], position, row);
            }
        });
        Array2::from_shape_vec((places.len(), width), data).expect("there is a row per place")
    }

    fn read_row(&self, sample: &Tensor, position: usize, row: &mut [f32]) {
        let (values, shape) = (sample.data::<f32>(), sample.shape());
        let Self::Patches(convolution, kernel) = self else {
            return row.copy_from_slice(&values[position * row.len()..][..row.len()]);
        };
        let (strides, coordinates) = (row_major_strides(shape), unravel(position, &self.extents(shape)));
        let (taps, channel_stride) = (self.taps(), strides[self.channel_axis()]);
        let per_group = shape[self.channel_axis()] / self.groups();
        for tap in 0..taps {
            let Some(start) = tap_start(convolution, kernel, &coordinates, tap, shape, &strides) else { continue };
            for (group, part) in row.chunks_mut(taps * per_group).enumerate() {
                let first = start + group * per_group * channel_stride;
                for (channel, slot) in part[tap * per_group..][..per_group].iter_mut().enumerate() {
                    *slot = values[first + channel * channel_stride];
                }
            }
        }
    }
}

/// Where the channels under one tap of the kernel start; `None` in the padding.
fn tap_start(
    convolution: &Convolution,
    kernel: &[usize],
    coordinates: &[usize],
    mut tap: usize,
    shape: &[usize],
    strides: &[usize],
) -> Option<usize> {
    let mut start = coordinates[0] * strides[convolution.dimensions.input_batch];
    for (spatial, &axis) in convolution.dimensions.input_spatial.iter().enumerate().rev() {
        let offset = tap % kernel[spatial];
        tap /= kernel[spatial];
        let within = if convolution.reversed[spatial] { kernel[spatial] - 1 - offset } else { offset };
        let padded =
            coordinates[spatial + 1] * convolution.strides[spatial] + within * convolution.kernel_dilation[spatial];
        let dilated = usize::try_from(padded as i64 - convolution.padding[spatial][0]).ok()?;
        let gap = convolution.input_dilation[spatial];
        if dilated % gap != 0 || dilated / gap >= shape[axis] {
            return None;
        }
        start += dilated / gap * strides[axis];
    }
    Some(start)
}

fn unravel(position: usize, extents: &[usize]) -> Vec<usize> {
    row_major_strides(extents).iter().zip(extents).map(|(stride, extent)| position / stride % extent).collect()
}

/// One number from each of `count` equal parts of `range`. Even steps would fall on the same few
/// tokens or pixels of every sample.
fn scattered(range: Range<usize>, count: usize) -> impl Iterator<Item = usize> {
    let count = count.min(range.len());
    (0..count).map(move |part| {
        let [start, end] = [part, part + 1].map(|part| range.start + part * range.len() / count);
        start + xxhash_rust::xxh3::xxh3_64(&(start as u64).to_le_bytes()) as usize % (end - start)
    })
}
