//! A unit's input as the rows that its weight matrix multiplies: a convolution's are its patches.

use ndarray::Array2;
use rayon::prelude::*;

use crate::ir::{Convolution, Tensor, row_major_strides};
use crate::units::{Geometry, Unit};

/// How a unit reads its activation.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub side: usize,
    /// The axes of the activation that hold its channels.
    pub axes: Vec<usize>,
    /// With the sizes of its kernel.
    window: Option<(Convolution, Vec<usize>)>,
}

/// One row: a sample, and a position in the unit's result.
pub type Place = (usize, usize);

impl Reading {
    /// `None` unless the unit is one activation times one weight matrix.
    pub fn of(unit: &Unit) -> Option<Self> {
        let ((side, _), (_, weight)) =
            (unit.activations().next()?, unit.weight().filter(|(_, weight)| weight.path.is_empty())?);
        match &unit.geometry {
            Geometry::Dot(dot) if dot.batching[0].is_empty() => {
                Some(Self { side, axes: dot.contracting[side].clone(), window: None })
            }
            Geometry::Convolution(convolution) if side == 0 && convolution.batch_groups == 1 => {
                let sizes = convolution.dimensions.kernel_spatial.iter().map(|&axis| weight.shape[axis]).collect();
                Some(Self {
                    side,
                    axes: vec![convolution.dimensions.input_feature],
                    window: Some((convolution.clone(), sizes)),
                })
            }
            _ => None,
        }
    }

    /// Each group of output channels reads its own group of input channels.
    pub fn groups(&self) -> usize {
        self.window.as_ref().map_or(1, |(convolution, _)| convolution.feature_groups)
    }

    pub fn taps(&self) -> usize {
        self.window.as_ref().map_or(1, |(_, sizes)| sizes.iter().product())
    }

    /// True if rows hold zeros that are no part of the input, and so would miss a shift of it.
    pub fn has_padding(&self) -> bool {
        self.window.iter().any(|(convolution, _)| {
            convolution.padding.concat().iter().any(|&end| end > 0)
                || convolution.input_dilation.iter().any(|&gap| gap > 1)
        })
    }

    /// The input channel that row `row` of a weight matrix with `rows` rows meets in `group`.
    pub fn channel(&self, group: usize, row: usize, rows: usize) -> usize {
        let per_group = rows / self.taps();
        group * per_group + row % per_group
    }

    /// The sizes that a row's position runs over.
    fn extents(&self, shape: &[usize]) -> Vec<usize> {
        let Some((convolution, sizes)) = &self.window else {
            return (0..shape.len()).filter(|axis| !self.axes.contains(axis)).map(|axis| shape[axis]).collect();
        };
        let axes = convolution.dimensions.input_spatial.iter().enumerate();
        let outputs = axes.map(|(spatial, &axis)| convolution.window(spatial, sizes[spatial]).places(shape[axis]));
        [shape[convolution.dimensions.input_batch]].into_iter().chain(outputs).collect()
    }

    /// At most `wanted` rows to learn from and to check on. Whole runs of rows, which are whole
    /// samples where there are enough, are set aside for the check.
    pub fn choose_rows(&self, samples: &[Tensor], wanted: [usize; 2]) -> [Vec<Place>; 2] {
        let mut starts = vec![0];
        starts.extend(samples.iter().scan(0, |total, sample| {
            *total += self.extents(sample.shape()).iter().product::<usize>();
            Some(*total)
        }));
        let total = starts[samples.len()];
        let count = total.min(64);
        [false, true].map(|is_aside| {
            let runs = (0..count).filter(|run| (run % 8 == 4) == is_aside);
            let per_run = wanted[usize::from(is_aside)].div_ceil(runs.clone().count().max(1));
            let rows = runs.flat_map(|run| scattered(run * total / count..(run + 1) * total / count, per_run));
            let place = |row: usize| {
                Some(starts.partition_point(|&start| start <= row) - 1).map(|sample| (sample, row - starts[sample]))
            };
            rows.filter_map(place).collect()
        })
    }

    /// One row per place. A row holds each group's values in the order of the weight's rows.
    pub fn gather(&self, samples: &[Tensor], places: &[Place]) -> Array2<f32> {
        let channels: usize = self.axes.iter().map(|&axis| samples[0].shape()[axis]).product();
        let (width, taps, per_group) = (self.taps() * channels, self.taps(), channels / self.groups());
        let mut data = vec![0.0; places.len() * width];
        data.par_chunks_mut(width * 64).zip(places.par_chunks(64)).for_each(|(rows, places)| {
            let mut rows = rows.chunks_mut(width);
            for run in places.chunk_by(|a, b| a.0 == b.0) {
                let sample = &samples[run[0].0];
                let (values, strides, extents) =
                    (sample.data::<f32>(), row_major_strides(sample.shape()), self.extents(sample.shape()));
                let offsets = self.axes.iter().fold(vec![0], |outer, &axis| {
                    let (size, stride) = (sample.shape()[axis], strides[axis]);
                    outer.into_iter().flat_map(|start| (0..size).map(move |index| start + index * stride)).collect()
                });
                for (&(_, position), row) in run.iter().zip(&mut rows) {
                    let coordinates = unravel(position, &extents);
                    for (tap, start) in (0..taps)
                        .filter_map(|tap| Some((tap, self.start_of(&coordinates, tap, sample.shape(), &strides)?)))
                    {
                        for (group, offsets) in row.chunks_mut(taps * per_group).zip(offsets.chunks(per_group)) {
                            group[tap * per_group..]
                                .iter_mut()
                                .zip(offsets)
                                .for_each(|(slot, offset)| *slot = values[start + offset]);
                        }
                    }
                }
            }
        });
        Array2::from_shape_vec((places.len(), width), data).expect("there is a row per place")
    }

    /// Where the channels under one tap start; `None` in the padding.
    fn start_of(&self, coordinates: &[usize], mut tap: usize, shape: &[usize], strides: &[usize]) -> Option<usize> {
        let Some((convolution, sizes)) = &self.window else {
            return Some(
                (0..shape.len())
                    .filter(|axis| !self.axes.contains(axis))
                    .zip(coordinates)
                    .map(|(axis, index)| index * strides[axis])
                    .sum(),
            );
        };
        let mut start = coordinates[0] * strides[convolution.dimensions.input_batch];
        for (spatial, &axis) in convolution.dimensions.input_spatial.iter().enumerate().rev() {
            let within = if convolution.reversed[spatial] {
                sizes[spatial] - 1 - tap % sizes[spatial]
            } else {
                tap % sizes[spatial]
            };
            tap /= sizes[spatial];
            let padded =
                coordinates[spatial + 1] * convolution.strides[spatial] + within * convolution.kernel_dilation[spatial];
            let (dilated, gap) = (
                usize::try_from(padded as i64 - convolution.padding[spatial][0]).ok()?,
                convolution.input_dilation[spatial],
            );
            start += (dilated % gap == 0 && dilated / gap < shape[axis]).then_some(dilated / gap * strides[axis])?;
        }
        Some(start)
    }
}

fn unravel(position: usize, extents: &[usize]) -> Vec<usize> {
    row_major_strides(extents).iter().zip(extents).map(|(stride, extent)| position / stride % extent).collect()
}

/// One number from each of `count` equal parts of `range`. Even steps would fall on the same few
/// tokens or pixels of every sample.
fn scattered(range: std::ops::Range<usize>, count: usize) -> impl Iterator<Item = usize> {
    let count = count.min(range.len());
    (0..count).map(move |part| {
        let [start, end] = [part, part + 1].map(|part| range.start + part * range.len() / count);
        start + xxhash_rust::xxh3::xxh3_64(&(start as u64).to_le_bytes()) as usize % (end - start)
    })
}
