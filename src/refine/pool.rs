//! Pools the inputs of all uses of a weight into one problem, and hands its solution back to each.
//!
//! Each use's input is first divided by its magnitude. A use with small values then weighs as much
//! as any other, and gets a range, a shift and a correction in proportion.

use super::activations::Streams;
use super::input::InputEncoding;
use super::problem::{FittedWeight, Inputs};
use super::tasks::{Site, WeightTask};
use super::tuning;
use crate::ir::Tensor;
use crate::model::units::{ChannelMap, Geometry, Unit};
use crate::rewrite::recipe::{Cast, Recipe};
use crate::solve::Range;

pub struct Pool {
    /// What covers the ranges that `--effort quick` chose.
    pub quick_cast: Option<Cast>,
    /// For each site, relative to the largest.
    magnitudes: Vec<f64>,
    /// For each site, its quick range over its magnitude.
    ranges: Vec<Range>,
}

impl Pool {
    pub fn gather(task: &WeightTask, streams: &Streams, recipe: &Recipe) -> (Self, Inputs) {
        let mut inputs: Vec<_> = task.sites.iter().map(|site| streams.inputs(task, site)).collect();
        let quick_cast = |site: &Site| recipe.encoding(site.units[0])?.casts[site.side].as_ref();
        let (casts, dynamic): (Vec<_>, Vec<_>) =
            task.sites.iter().filter_map(quick_cast).partition(|cast| cast.is_static());
        let magnitudes = match &casts[..] {
            _ if task.sites.len() == 1 => vec![1.0],
            [] => relative(inputs.iter().map(root_mean_square)).into_iter().map(nearest_power_of_four).collect(),
            casts => relative(casts.iter().map(|cast| cast.range().for_activation().width())),
        };
        let ranges: Vec<_> =
            casts.iter().zip(&magnitudes).map(|(cast, magnitude)| cast.range().scaled(magnitude.recip())).collect();
        let pooled = casts.first().map(|cast| Cast::per_tensor(cast.format, Range::union(&ranges)));
        let quick_cast = pooled.or(dynamic.first().copied().cloned());
        let inputs = if inputs.len() == 1 { inputs.remove(0) } else { interleaved(inputs, &magnitudes) };
        (Self { quick_cast, magnitudes, ranges }, inputs)
    }

    /// False if one range would waste many codes on some use, as it does if only some are rectified.
    pub fn has_one_range(&self) -> bool {
        let pooled = Range::union(&self.ranges).for_activation().width();
        self.ranges.iter().all(|range| pooled <= tuning::MOST_SHARED_WIDENING * range.for_activation().width())
    }

    /// For each channel, the bias that needs the widest scale, given that of each site.
    pub fn largest_bias(&self, biases: impl Iterator<Item = Vec<f64>>) -> Vec<f64> {
        let mut largest: Vec<f64> = Vec::new();
        for (bias, magnitude) in biases.zip(&self.magnitudes) {
            largest.resize(largest.len().max(bias.len()), 0.0);
            for (largest, bias) in largest.iter_mut().zip(bias) {
                if (bias / magnitude).abs() > largest.abs() {
                    *largest = bias / magnitude;
                }
            }
        }
        largest
    }

    /// Writes the solution for one weight of the task into `recipe`.
    pub fn record(
        &self,
        task: &WeightTask,
        member: usize,
        input: &InputEncoding,
        fitted: FittedWeight,
        units: &[Unit],
        recipe: &mut Recipe,
    ) {
        let sites = task.sites.iter().zip(&self.magnitudes);
        for (site, &magnitude) in
            sites.flat_map(|(site, magnitude)| site.with_followers().map(move |site| (site, magnitude)))
        {
            let unit = &units[site.units[member]];
            let Some(encoding) = recipe.decisions[unit.id].encoding_mut() else { continue };
            let in_proportion = |numbers: &[f32]| numbers.iter().map(|number| number * magnitude as f32).collect();
            if let Some(map) = &input.map {
                let (axes, scale) = (site.axes.clone(), map.scale.clone());
                encoding.smoothing[site.side] = vec![ChannelMap { axes, scale, shift: in_proportion(&map.shift) }];
            }
            let has_moved = input.map.is_some() || input.cast != self.quick_cast;
            if let Some(cast) = input.cast.as_ref().filter(|cast| cast.is_static() && has_moved) {
                let range = cast.range().scaled(magnitude).rounded();
                encoding.casts[site.side] =
                    encoding.casts[site.side].take().map(|quick| Cast::per_tensor(quick.format, range));
            }
            let correction =
                ChannelMap::shifting(unit.result_channels(1 - site.side), in_proportion(&fitted.correction));
            encoding.correction = Some(correction).filter(ChannelMap::has_shift);
        }

        let weight = &mut recipe.weights[task.weights[member]];
        weight.matrix = fitted.matrix;
        // A table that shares the weight undoes its smoothing on the rows that it looks up.
        for &unit in &weight.uses {
            if let (Geometry::Gather(gather), Some(table), Some(map)) =
                (&units[unit].geometry, recipe.decisions[unit].encoding_mut(), &input.map)
            {
                let factors = ChannelMap::scaling(gather.offset_dims.clone(), map.scale.clone());
                table.correction = Some(factors).filter(|factors| !factors.is_identity());
            }
        }
    }
}

/// The sites' tensors over their magnitudes, sample by sample, so that any run of rows sees all sites.
/// Earlier uses have passed before the weight is fitted, so only the float network is followed.
fn interleaved(sites: Vec<Inputs>, magnitudes: &[f64]) -> Inputs {
    let mut placed = Vec::new();
    for (inputs, &magnitude) in sites.into_iter().zip(magnitudes) {
        let count = inputs.float.len();
        for (position, tensor) in inputs.float.into_iter().enumerate() {
            placed.push((position as f64 / count as f64, divided(tensor, magnitude)));
        }
    }
    placed.sort_by(|a, b| a.0.total_cmp(&b.0));
    Inputs { float: placed.into_iter().map(|(_, tensor)| tensor).collect(), ..Inputs::default() }
}

fn divided(tensor: Tensor, divisor: f64) -> Tensor {
    if divisor == 1.0 {
        return tensor;
    }
    Tensor::new(tensor.shape(), tensor.data::<f32>().iter().map(|value| value / divisor as f32).collect())
        .parked(tensor.pager())
}

fn root_mean_square(inputs: &Inputs) -> f64 {
    let values = inputs.float.iter().flat_map(|tensor| tensor.data::<f32>());
    let count: usize = inputs.float.iter().map(Tensor::len).sum();
    (values.map(|&value| f64::from(value).powi(2)).sum::<f64>() / count as f64).sqrt()
}

/// Over the largest. An input of nothing but zeros has no magnitude, and counts as the largest.
fn relative(sizes: impl Iterator<Item = f64>) -> Vec<f64> {
    let sizes: Vec<_> = sizes.collect();
    let largest = sizes.iter().copied().fold(0.0, f64::max);
    sizes.iter().map(|size| size / largest).map(|share| if share > 1e-12 { share } else { 1.0 }).collect()
}

/// Uses of one magnitude get one correction, which is then stored once.
fn nearest_power_of_four(share: f64) -> f64 {
    4f64.powi((libm::log2(share) / 2.0).round() as i32)
}
