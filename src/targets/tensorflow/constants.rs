//! The types that TensorFlow gives weights, biases and other constants.

use super::sites::Site;
use crate::import::tensorflow::messages::method::OperandTypes;
use crate::ir::{
    Convolution, DotDimensions, FloatKind, Granularity, QuantizedType, Storage, Tensor, row_major_strides,
};
use crate::solve::{Format, Parameters, Range, Sharing};

/// The range of each index of `axis`, or one for all. `None` unless all data is finite.
fn ranges(tensors: &[Tensor], axis: Option<usize>) -> Option<Vec<Range>> {
    let shape = tensors.first()?.shape();
    let (count, stride) = match axis {
        Some(axis) => (*shape.get(axis)?, row_major_strides(shape)[axis]),
        None => (1, 1),
    };
    let mut ends = vec![[0f32; 2]; count];
    for tensor in tensors.iter().filter(|tensor| !tensor.is_empty()) {
        for (position, &value) in tensor.to_f32().iter().enumerate() {
            if !value.is_finite() {
                return None;
            }
            let [low, high] = &mut ends[position / stride % count];
            (*low, *high) = (low.min(value), high.max(value));
        }
    }
    (count > 0).then(|| ends.into_iter().map(|[low, high]| Range::new(low, high)).collect())
}

fn spanning(ranges: impl Iterator<Item = Range>, storage: Storage, axis: Option<usize>) -> QuantizedType {
    let grids = ranges.map(|range| Parameters::spanning(range.for_constant(), storage));
    let (scales, zero_points) = grids.map(|grid| (grid.scale, grid.zero_point)).unzip();
    QuantizedType {
        storage,
        expressed: FloatKind::F32,
        granularity: axis.map_or(Granularity::Tensor, Granularity::Axis),
        scales,
        zero_points,
    }
}

/// Asymmetric and per-tensor: the type of a constant that is no unit's weight.
pub fn constant_type(tensors: &[Tensor], bits: u8) -> Option<QuantizedType> {
    Some(spanning(ranges(tensors, None)?.into_iter(), Storage::signed(bits), None))
}

pub fn weight_type(site: &Site, side: usize, tensors: &[Tensor], format: Format) -> Option<QuantizedType> {
    let rank = tensors.first()?.shape().len();
    let own_axis = channel_axis(site, side, rank);
    let method = site.method().unwrap_or_default();
    let named = |types: &OperandTypes| types.input_quantized_types.get(&1).and_then(|weight| weight.dimension_specs);
    let axis = match (&method.static_range_ptq, &method.weight_only_ptq) {
        (Some(types), _) if site.core.stablehlo() == "convolution" => match named(types) {
            Some(specs) => usize::try_from(specs.dimension()).ok(),
            None => return constant_type(tensors, format.bits()),
        },
        (None, Some(types)) => match named(types).map(|specs| specs.dimension) {
            Some(Some(axis)) => usize::try_from(axis).ok(),
            Some(None) => own_axis.or(rank.checked_sub(1)),
            None => None,
        },
        _ => own_axis,
    };
    let axis = axis.filter(|&axis| axis < rank && format.sharing != Sharing::Tensor);
    Some(spanning(
        ranges(tensors, axis)?.into_iter().map(Range::symmetric),
        Storage::signed(format.bits()).narrowed(),
        axis,
    ))
}

/// The axis of output channels, for the units that TensorFlow gives a scale for each.
fn channel_axis(site: &Site, side: usize, rank: usize) -> Option<usize> {
    if side != 1 {
        return None;
    }
    match site.core.name.split_once('.')?.1 {
        "Conv2D" | "Conv3D" | "DepthwiseConv2dNative" => rank.checked_sub(1),
        "convolution" => Some(Convolution::of(site.core).ok()?.dimensions.kernel_output),
        "dot" if rank == 2 => Some(1),
        "dot_general" if rank == 2 => {
            let dimensions = site.core.attribute("dot_dimension_numbers").and_then(DotDimensions::from_attribute)?;
            let is_matrix = site.input_rank == Some(2) && dimensions.batching[1].is_empty();
            if is_matrix { dimensions.free(1, rank).first().copied() } else { None }
        }
        _ => None,
    }
}

/// `i32` at the scale of the products. Where a bias would overflow that, `weight` gets a wider scale.
pub fn bias_type(bias: &Tensor, input: &QuantizedType, weight: &mut QuantizedType) -> Option<QuantizedType> {
    const LARGEST_CODE: f64 = (i32::MAX / 2) as f64;
    let axis = if weight.granularity == Granularity::Tensor { None } else { bias.shape().len().checked_sub(1) };
    let (ranges, channels) = (ranges(std::slice::from_ref(bias), axis)?, weight.scales.len());
    let &[input_scale] = &input.scales[..] else { return None };
    if !ranges.len().is_multiple_of(channels) {
        return None;
    }
    for (channel, range) in ranges.iter().enumerate() {
        let scale = &mut weight.scales.to_mut()[channel % channels];
        *scale = scale.max(range.symmetric().max / LARGEST_CODE / input_scale);
    }
    Some(QuantizedType {
        storage: Storage::signed(32),
        expressed: FloatKind::F32,
        granularity: axis.map_or(Granularity::Tensor, Granularity::Axis),
        scales: weight.scales.iter().cycle().take(ranges.len()).map(|scale| input_scale * scale).collect(),
        zero_points: vec![0; ranges.len()].into(),
    })
}
