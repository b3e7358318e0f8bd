//! Balances the two operands of a product of activations, as attention has them.
//!
//! One operand's channel is multiplied by what the other's is divided by, so the product stays.

use ndarray::{Array2, ArrayView2, Axis};
use rayon::prelude::*;

use super::channels::{Channels, normalized, rounding};
use super::linear::product;
use super::smoothing::LEAST_GAIN;
use super::steps::{Refinement, Refinements};
use super::streams::Inputs;
use crate::encode::{Cast, Encoding, Stored};
use crate::ir::{DotDimensions, Tensor, row_major_strides};
use crate::units::{ChannelMap, Geometry, Unit};

/// The strengths with which a channel's factor follows the left and the right operand's sizes.
const STRENGTHS: [(f32, f32); 6] = [(0.0, 0.0), (0.25, 0.25), (0.5, 0.5), (0.75, 0.25), (0.25, 0.75), (0.5, 0.0)];

const MOST_SAMPLES_ASIDE: usize = 6;

/// The best encoding on the samples set aside, which may be `quick`; `None` if nothing can be told.
pub fn balance(unit: &Unit, quick: &Encoding, inputs: [&Inputs; 2], steps: Refinements) -> Option<Encoding> {
    let Geometry::Dot(dot) = &unit.geometry else { return None };
    let casts = [quick.cast(0)?, quick.cast(1)?];
    let count = inputs[0].float.len();
    let aside: Vec<_> = (0..count).skip(2).step_by(count.div_ceil(MOST_SAMPLES_ASIDE).max(4)).collect();
    let training = inputs.map(|input| {
        input
            .fed()
            .iter()
            .enumerate()
            .filter(|(number, _)| !aside.contains(number))
            .map(|(_, sample)| sample.clone())
            .collect::<Vec<_>>()
    });
    let shared = [0, 1].map(|side| [&dot.batching[side][..], &dot.contracting[side]].concat());
    let is_static = |position: &usize| {
        (0..2).all(|side| unit.operands[side].ty.dims().is_some_and(|dims| dims[shared[side][*position]].is_some()))
    };
    let kept: Vec<_> = (0..shared[0].len()).filter(is_static).collect();
    let axes = shared.each_ref().map(|all| kept.iter().map(|&position| all[position]).collect::<Vec<_>>());
    let channels = [Channels::of(&training[0], &axes[0])?, Channels::of(&training[1], &axes[1])?];
    let sizes =
        channels.each_ref().map(|side| side.cautious(side.min.iter().zip(&side.max).map(|(min, max)| max.max(-min))));
    let powers = channels.each_ref().map(|side| (0..side.len()).map(|channel| side.power(channel)).collect::<Vec<_>>());

    let encoding = |maps: &[ChannelMap; 2], clips: bool| {
        let cast = |side: usize| {
            let (map, format) = (&maps[side], casts[side].format);
            let range = if clips {
                channels[side].best_range(
                    &training[side],
                    map,
                    &channels[side].outliers(map, 0.0, &powers[1 - side]),
                    &powers[1 - side],
                    format,
                )
            } else {
                channels[side].extremes(map)
            };
            Stored::Activation(Cast::per_tensor(format, range))
        };
        let smoothing = maps.clone().map(|map| Some(map).filter(|map| map.scale.iter().any(|&factor| factor != 1.0)));
        Encoding { operands: vec![cast(0), cast(1)], smoothing, ..quick.clone() }
    };
    let error = |encoding: &Encoding| -> f64 {
        let of_sample = |&number: &usize| {
            let operands = inputs.map(|input| &input.fed()[number]);
            let errors = multiply(dot, [0, 1].map(|side| quantized(operands[side], encoding, side)).each_ref())
                .into_iter()
                .zip(multiply(dot, operands));
            errors
                .map(|(approximate, exact)| {
                    (approximate - exact).iter().map(|&error| f64::from(error * error)).sum::<f64>()
                })
                .sum()
        };
        aside.par_iter().map(of_sample).collect::<Vec<f64>>().iter().sum()
    };
    let strengths = if steps.has(Refinement::Smoothing) { &STRENGTHS[..] } else { &STRENGTHS[..1] };
    let candidates = strengths.iter().map(|&(a, b)| {
        let scale = normalized(
            sizes[0].iter().zip(&sizes[1]).map(|(&left, &right)| libm::powf(left, -a) * libm::powf(right, b)),
        );
        let maps = [
            ChannelMap::scaling(axes[0].clone(), scale.clone()),
            ChannelMap::scaling(axes[1].clone(), scale).inverse(),
        ];
        (error(&encoding(&maps, false)) * if (a, b) == STRENGTHS[0] { LEAST_GAIN } else { 1.0 }, maps)
    });
    let (_, maps) = candidates.min_by(|a, b| a.0.total_cmp(&b.0))?;
    let clipped = steps.has(Refinement::Ranges).then(|| encoding(&maps, true));
    let finalists = [quick.clone(), encoding(&maps, false)].into_iter().chain(clipped);
    finalists
        .map(|encoding| (error(&encoding), encoding))
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, encoding)| encoding)
}

/// An operand after its smoothing and its cast.
fn quantized(operand: &Tensor, encoding: &Encoding, side: usize) -> Tensor {
    let mut result = operand.clone();
    if let Some(map) = &encoding.smoothing[side] {
        let sizes: Vec<_> = map.axes.iter().map(|&axis| operand.shape()[axis]).collect();
        let mut strides = vec![0; operand.shape().len()];
        map.axes.iter().zip(row_major_strides(&sizes)).for_each(|(&axis, stride)| strides[axis] = stride);
        let factors = Tensor::new(&sizes, map.scale.clone()).strided(operand.shape(), &strides, 0);
        result.data_mut::<f32>().iter_mut().zip(factors.data::<f32>()).for_each(|(value, factor)| *value *= factor);
    }
    if let Some(round) = encoding.cast(side).map(|cast| rounding(cast.format, cast.ranges[0])) {
        result.data_mut::<f32>().iter_mut().for_each(|value| *value = round(*value));
    }
    result
}

/// One matrix per batch.
fn multiply(dot: &DotDimensions, operands: [&Tensor; 2]) -> Vec<Array2<f32>> {
    let size = |axes: &[usize]| axes.iter().map(|&axis| operands[0].shape()[axis]).product::<usize>();
    let (batches, terms) = (size(&dot.batching[0]), size(&dot.contracting[0]));
    let ordered = [0, 1].map(|side| {
        operands[side].transposed(
            &[&dot.batching[side][..], &dot.free(side, operands[side].shape().len()), &dot.contracting[side]].concat(),
        )
    });
    let [left, right] = ordered.each_ref().map(|tensor| {
        let rows = ArrayView2::from_shape((tensor.len() / terms.max(1), terms), tensor.data::<f32>())
            .expect("the rows hold every element");
        rows.axis_chunks_iter(Axis(0), (rows.nrows() / batches.max(1)).max(1))
            .map(|batch| batch.to_owned())
            .collect::<Vec<_>>()
    });
    left.iter().zip(&right).map(|(left, right)| product(left.view(), right.t())).collect()
}
