//! Smooths the two operands of a product of activations, as attention has them.
//!
//! Along the axes that they share, one operand's channel is multiplied by what the other's is divided
//! by. The channels of attention's values are not among those: they are divided before the product,
//! and the result's are multiplied after it.

use ndarray::{Array2, ArrayView2, s};
use rayon::prelude::*;

use crate::calibrate::{Channels, normalized, typical};
use crate::ir::{DotDimensions, Tensor, pick, row_major_strides};
use crate::model::units::{ChannelMap, Geometry, Unit};
use crate::refine::clipping::{Outliers, best_range};
use crate::refine::linear::{product, squared_error};
use crate::refine::shortfall::Shortfall;
use crate::refine::steps::{Refinement, Refinements};
use crate::refine::tuning;
use crate::rewrite::recipe::{Cast, Encoding};
use crate::solve::{Format, Range};

/// The best encoding on the samples that are held out, which may be `quick`.
pub fn refine(
    unit: &Unit,
    quick: &Encoding,
    operands: [Vec<Tensor>; 2],
    steps: Refinements,
) -> Result<Encoding, Shortfall> {
    let (Geometry::Dot(dot), [Some(left), Some(right)]) = (&unit.geometry, &quick.casts) else {
        return Err(Shortfall::Unusual);
    };
    let product = Product::new(unit, dot, operands, [left.format, right.format]).ok_or(Shortfall::TooFewRows)?;
    let mut best = Scored { error: product.error(quick), encoding: quick.clone() };
    product.balance(quick, steps, &mut best).ok_or(Shortfall::NotFinite)?;
    if steps.has(Refinement::Smoothing)
        && let Some((smoothed, encoding)) = product.with_smoothed_values(quick)
    {
        // Factors on the result cost a multiplication of their own.
        best.error *= tuning::MOST_NOISE_LEFT;
        smoothed.balance(&encoding, steps, &mut best).ok_or(Shortfall::NotFinite)?;
    }
    Ok(best.encoding)
}

struct Scored {
    error: f64,
    encoding: Encoding,
}

#[derive(Clone)]
struct Product<'a> {
    unit: &'a Unit,
    dot: &'a DotDimensions,
    formats: [Format; 2],
    /// For each operand, after the smoothing that has been settled.
    training: [Vec<Tensor>; 2],
    /// Pairs of operands as they come, and their product.
    held_out: Vec<([Tensor; 2], Vec<Array2<f32>>)>,
}

impl<'a> Product<'a> {
    fn new(unit: &'a Unit, dot: &'a DotDimensions, operands: [Vec<Tensor>; 2], formats: [Format; 2]) -> Option<Self> {
        let [lefts, rights] = operands;
        let period = lefts.len().div_ceil(tuning::MOST_HELD_OUT_PRODUCTS).max(4);
        let (mut training, mut held_out) = ([Vec::new(), Vec::new()], Vec::new());
        for (number, (left, right)) in lefts.into_iter().zip(rights).enumerate() {
            if number % period == 2 {
                let exact = multiply(dot, [&left, &right]);
                held_out.push(([left, right], exact));
            } else {
                training[0].push(left);
                training[1].push(right);
            }
        }
        (!held_out.is_empty()).then_some(Self { unit, dot, formats, training, held_out })
    }

    fn is_static(&self, side: usize, axis: usize) -> bool {
        self.unit.operands[side].ty.dims().is_some_and(|dims| dims[axis].is_some())
    }

    /// The batch axes and the summed axes of each operand, where both have a static size.
    fn shared_axes(&self) -> [Vec<usize>; 2] {
        let all = [0, 1].map(|side| [&self.dot.batching[side][..], &self.dot.contracting[side]].concat());
        let is_static = |position: &usize| (0..2).all(|side| self.is_static(side, all[side][*position]));
        let kept: Vec<_> = (0..all[0].len()).filter(is_static).collect();
        all.map(|axes| pick(&axes, &kept))
    }

    /// Tries factors on the shared axes, and ranges, on top of `base`. `None` if values are not finite.
    fn balance(&self, base: &Encoding, steps: Refinements, best: &mut Scored) -> Option<()> {
        let axes = self.shared_axes();
        let channels = [Channels::of(&self.training[0], &axes[0])?, Channels::of(&self.training[1], &axes[1])?];
        let sizes = channels.each_ref().map(|side| side.cautious((0..side.len()).map(|channel| side.peak(channel))));
        let maps_for = |(a, b): (f32, f32)| {
            let factor = |(&left, &right): (&f32, &f32)| libm::powf(left, -a) * libm::powf(right, b);
            let scale = normalized(sizes[0].iter().zip(&sizes[1]).map(factor));
            [ChannelMap::scaling(axes[0].clone(), scale.clone()), ChannelMap::scaling(axes[1].clone(), scale).inverse()]
        };
        let unclipped = |maps: &[ChannelMap; 2]| self.encoding(base, maps, |side| channels[side].extremes(&maps[side]));

        let mut maps = maps_for((0.0, 0.0));
        let mut error = self.error(&unclipped(&maps));
        let mut to_beat = tuning::MOST_NOISE_LEFT * error;
        for candidate in
            tuning::ATTENTION_STRENGTHS.into_iter().filter(|_| steps.has(Refinement::Smoothing)).map(maps_for)
        {
            let candidate_error = self.error(&unclipped(&candidate));
            if candidate_error < to_beat {
                (maps, error, to_beat) = (candidate, candidate_error, candidate_error);
            }
        }
        best.consider(error, unclipped(&maps));

        if steps.has(Refinement::Ranges) {
            let clipped = self.encoding(base, &maps, |side| {
                let (operand, other) = (&channels[side], &channels[1 - side]);
                let importance: Vec<_> = (0..other.len()).map(|channel| other.power(channel)).collect();
                let outliers = Outliers::expected(operand, &maps[side], 0.0, &importance, &vec![1.0; operand.len()]);
                best_range(operand, &self.training[side], &maps[side], &outliers, &importance, self.formats[side])
            });
            best.consider(self.error(&clipped), clipped);
        }
        Some(())
    }

    fn encoding(&self, base: &Encoding, maps: &[ChannelMap; 2], range: impl Fn(usize) -> Range) -> Encoding {
        let mut encoding = base.clone();
        for (side, map) in maps.iter().enumerate() {
            encoding.casts[side] = Some(Cast::per_tensor(self.formats[side], range(side)));
            if !map.is_identity() {
                encoding.smoothing[side].push(map.clone());
            }
        }
        encoding
    }

    /// The same product with the outlier channels of its values brought down to the others, and the
    /// encoding that does so. `None` if there are no values, or no outliers among them.
    fn with_smoothed_values(&self, quick: &Encoding) -> Option<(Self, Encoding)> {
        // The values are what probabilities are multiplied by.
        let is_never_negative =
            |side: usize| Channels::of(&self.training[side], &[]).is_some_and(|all| all.is_never_negative());
        let side = [1, 0].into_iter().find(|&side| is_never_negative(1 - side))?;
        let (axes, result_axes) = self.value_axes(side)?;
        let channels = Channels::of(&self.training[side], &axes)?;
        let peaks: Vec<_> = (0..channels.len()).map(|channel| channels.peak(channel)).collect();
        let ceiling = typical(&peaks) * (1.0 + channels.chance_margin());
        if ceiling <= 0.0 || peaks.iter().all(|&peak| peak < tuning::LEAST_VALUE_OUTLIER * ceiling) {
            return None;
        }

        let map = ChannelMap::scaling(axes, peaks.iter().map(|peak| (ceiling / peak).min(1.0)).collect());
        let mut smoothed = self.clone();
        smoothed.training[side] = self.training[side].par_iter().map(|values| mapped(values, &map)).collect();
        let mut encoding = quick.clone();
        encoding.correction = Some(ChannelMap { axes: result_axes, ..map.inverse() });
        encoding.smoothing[side].push(map);
        Some((smoothed, encoding))
    }

    /// The static batch axes and the free axes of operand `side`, and where they lie in the result.
    fn value_axes(&self, side: usize) -> Option<(Vec<usize>, Vec<usize>)> {
        let free = self.dot.free(side, self.unit.operands[side].ty.rank()?);
        let in_operand = self.dot.batching[side].iter().copied().chain(free);
        let in_result = (0..self.dot.batching[side].len()).chain(self.unit.result_channels(side));
        let result_dims = self.unit.result_type.dims()?;
        let is_static = |&(axis, result): &(usize, usize)| self.is_static(side, axis) && result_dims[result].is_some();
        Some(in_operand.zip(in_result).filter(is_static).unzip())
    }

    fn error(&self, encoding: &Encoding) -> f64 {
        let of_sample = |(operands, exact): &([Tensor; 2], Vec<Array2<f32>>)| -> f64 {
            let [left, right] = [0, 1].map(|side| round_trip(&operands[side], encoding, side));
            let approximate = multiply(self.dot, [&left, &right]);
            approximate.into_iter().zip(exact).map(|(approximate, exact)| squared_error(&(approximate - exact))).sum()
        };
        self.held_out.par_iter().map(of_sample).collect::<Vec<_>>().iter().sum()
    }
}

impl Scored {
    fn consider(&mut self, error: f64, encoding: Encoding) {
        if error < self.error {
            *self = Self { error, encoding };
        }
    }
}

/// The factors of `map`, in the shape of `like`.
fn factors(map: &ChannelMap, like: &Tensor) -> Tensor {
    let sizes = pick(like.shape(), &map.axes);
    let mut strides = vec![0; like.shape().len()];
    for (&axis, stride) in map.axes.iter().zip(row_major_strides(&sizes)) {
        strides[axis] = stride;
    }
    Tensor::new(&sizes, map.scale.clone()).strided(like.shape(), &strides, 0)
}

fn mapped(tensor: &Tensor, map: &ChannelMap) -> Tensor {
    let mut result = factors(map, tensor);
    for (factor, value) in result.data_mut::<f32>().iter_mut().zip(tensor.data::<f32>()) {
        *factor *= value;
    }
    result
}

/// An operand after its smoothing and its cast, with the smoothing taken out again.
fn round_trip(operand: &Tensor, encoding: &Encoding, side: usize) -> Tensor {
    let Some(cast) = &encoding.casts[side] else { return operand.clone() };
    let levels = cast.format.levels(cast.range());
    let values = operand.data::<f32>().iter();
    let Some((first, others)) = encoding.smoothing[side].split_first() else {
        return Tensor::new(operand.shape(), values.map(|&value| levels.round_trip(value)).collect());
    };
    let mut result = others.iter().fold(factors(first, operand), |factors, map| mapped(&factors, map));
    for (factor, value) in result.data_mut::<f32>().iter_mut().zip(values) {
        *factor = levels.round_trip(value * *factor) / *factor;
    }
    result
}

/// One matrix per batch.
fn multiply(dot: &DotDimensions, operands: [&Tensor; 2]) -> Vec<Array2<f32>> {
    let size = |axes: &[usize]| pick(operands[0].shape(), axes).iter().product::<usize>();
    let (batches, terms) = (size(&dot.batching[0]), size(&dot.contracting[0]));
    if operands.iter().any(|operand| operand.is_empty()) {
        return Vec::new();
    }
    let ordered = [0, 1].map(|side| {
        let free = dot.free(side, operands[side].shape().len());
        operands[side].transposed(&[&dot.batching[side][..], &free, &dot.contracting[side]].concat())
    });
    let batch = |side: usize, batch: usize| {
        let rows = ordered[side].len() / terms / batches;
        let all = ArrayView2::from_shape((batches * rows, terms), ordered[side].data::<f32>());
        all.expect("the rows hold every element").slice_move(s![batch * rows..(batch + 1) * rows, ..])
    };
    (0..batches).map(|number| product(batch(0, number), batch(1, number).t())).collect()
}
