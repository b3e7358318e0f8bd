//! A dot or a convolution whose sums can be taken over codes: what the fused and integer forms share.

use std::rc::Rc;

use super::matrix::{Matrix, PackedCodes};
use super::stored::emit_retyped;
use crate::ir::{
    Attributes, Builder, Convolution, ConvolutionDimensions, Dim, DotDimensions, Element, FloatKind, Granularity,
    Operation, QuantizedType, Scalar, Signedness, Storage, Tensor, Type, Value, pick,
};
use crate::model::Constants;
use crate::model::units::{Domains, Geometry, Tail, Unit, marks};
use crate::rewrite::recipe::{SavedUnit, StoredActivation, StoredWeight};

/// Why a quantized unit computes in float.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    Unusual,
    GroupedConvolution,
    ZeroPoint,
    Overflow,
    UnevenGroups,
    Slower,
    Chosen,
}

impl Obstacle {
    pub fn text(self) -> &'static str {
        match self {
            Self::Unusual => "no integer kernel takes operands that are stored this way",
            Self::GroupedConvolution => "the target's grouped integer convolutions are slow or wrong",
            Self::ZeroPoint => "the right operand has a zero point",
            Self::Overflow => "the sums could overflow 32 bits",
            Self::UnevenGroups => "the groups of a channel differ too much in size to share 8-bit codes",
            Self::Chosen => "the spec or tuning has chosen that spelling",
            Self::Slower => "the target's integer kernels are slower for such shapes; the weights stay small",
        }
    }
}

pub struct Contraction {
    pub left: Left,
    pub right: Right,
    /// With the weight on the right.
    pub geometry: Geometry,
    /// Of the sums.
    pub dims: Vec<Dim>,
    /// The axis of the sums along which the weight's channels lie.
    pub channel_axis: usize,
    /// In steps of the sums, if the bias can join them.
    pub bias: Option<Vec<f64>>,
    /// The value to define: the unit's result, or its sum with the bias.
    pub output: Value,
    /// It is a layer of a loop, so its operations must not depend on its zero point.
    pub is_layer: bool,
    /// What is stored in place of the weight's codes, and expands to them.
    grouped: Option<Rc<Matrix>>,
    /// If the weight was on the left: how many axes of the result are its channels.
    swapped_axes: usize,
}

pub enum Left {
    Float(Value),
    Codes(StoredActivation),
}

pub enum Right {
    /// The summed axes come first, and one axis of channels last.
    Weight {
        codes: Tensor,
        ty: QuantizedType,
    },
    Codes(StoredActivation),
}

impl Contraction {
    /// `Ok(None)` for a unit that is float or weight-only by design.
    pub fn find(constants: &Constants, domains: &Domains, saved: &SavedUnit) -> Result<Option<Self>, Obstacle> {
        let is_dequantized =
            |side: usize| saved.operands[side].quantized.is_some() && saved.unit.operands[side].ty.is_float();
        let found = Self::of(saved).and_then(|found| found.with_bias(constants, domains, &saved.unit));
        if is_dequantized(0) && is_dequantized(1) { found.map(Some) } else { Ok(found.ok()) }
    }

    /// Whatever its operands are stored in, and with no bias.
    pub fn of(saved: &SavedUnit) -> Result<Self, Obstacle> {
        let SavedUnit { unit, operands, .. } = saved;
        let weight = [1, 0].into_iter().find_map(|side| Some((side, operands[side].weight.as_ref()?)));
        let side = weight.map_or(1, |(side, _)| side);
        let input = &unit.operands[1 - side];
        let left = match &operands[1 - side].activation {
            Some(activation) => Left::Codes(activation.clone()),
            None if weight.is_some() && input.ty.scalar() == Some(Scalar::F32) => Left::Float(input.value),
            None => return Err(Obstacle::Unusual),
        };
        if let Geometry::Convolution(convolution) = &unit.geometry
            && (convolution.batch_groups > 1 || weight.is_none() || side == 0)
        {
            return Err(Obstacle::Unusual);
        }
        let (right, geometry, dims, channel_axis) = match weight {
            Some((_, weight)) => canonical(unit, side, weight).ok_or(Obstacle::Unusual)?,
            None => {
                if operands.iter().flat_map(|operand| &operand.activation).any(|cast| cast.row_scales.is_some()) {
                    return Err(Obstacle::Unusual);
                }
                let right = Right::Codes(operands[1].activation.clone().ok_or(Obstacle::Unusual)?);
                (right, unit.geometry.clone(), unit.result_type.dims().unwrap_or_default().to_vec(), 0)
            }
        };
        let swapped_axes = if side == 0 { unit.result_channels(0).len() } else { 0 };
        Ok(Self { swapped_axes, ..Self::new(unit, left, right, geometry, dims, channel_axis) })
    }

    /// With no bias, and the weight's codes stored as they are.
    fn new(unit: &Unit, left: Left, right: Right, geometry: Geometry, dims: Vec<Dim>, channel_axis: usize) -> Self {
        let (output, is_layer) = (unit.result, unit.is_layer_of_loop());
        Self { left, right, geometry, dims, channel_axis, bias: None, output, is_layer, grouped: None, swapped_axes: 0 }
    }

    /// A convolution on the bytes that its `kernel` in groups becomes. `Ok(None)` if its input is float.
    pub fn with_grouped_kernel(
        constants: &Constants,
        domains: &Domains,
        saved: &SavedUnit,
        kernel: Rc<Matrix>,
    ) -> Result<Option<Self>, Obstacle> {
        let unit = &saved.unit;
        let Some(input) = &saved.operands[0].activation else { return Ok(None) };
        let (Geometry::Convolution(convolution), Some(packed), Some(shape), Some(dims)) =
            (&unit.geometry, kernel.packed(), unit.operands[1].ty.shape(), unit.result_type.dims())
        else {
            return Err(Obstacle::Unusual);
        };
        if !packed.fits_bytes() {
            return Err(Obstacle::UnevenGroups);
        }
        let shape = pick(&shape, &convolution.dimensions.to_channels_last()[1]);
        let ty = QuantizedType {
            storage: Storage::full(Scalar::I8),
            expressed: FloatKind::F32,
            granularity: Granularity::Axis(shape.len() - 1),
            scales: kernel.scales.clone().into(),
            zero_points: vec![0; kernel.scales.len()].into(),
        };
        let codes = Tensor::new(&shape, packed.bytes_by_group().flatten().collect::<Vec<_>>());
        let (left, right) = (Left::Codes(input.clone()), Right::Weight { codes, ty });
        let geometry = Geometry::Convolution(with_kernel_channels_last(convolution));
        let on_bytes = Self::new(unit, left, right, geometry, dims.to_vec(), convolution.dimensions.output_feature);
        Self { grouped: Some(kernel), ..on_bytes }.with_bias(constants, domains, unit).map(Some)
    }

    pub fn packed(&self) -> Option<&PackedCodes> {
        self.grouped.as_ref()?.packed()
    }

    /// Checks that the sums fit in 32 bits, and lets the bias join them if it can.
    fn with_bias(mut self, constants: &Constants, domains: &Domains, unit: &Unit) -> Result<Self, Obstacle> {
        if self.right_type().zero_points.iter().any(|&zero_point| zero_point != 0) {
            return Err(Obstacle::ZeroPoint);
        }
        let Left::Codes(left) = &self.left else { return Ok(self) };
        let is_signed = |ty: &QuantizedType| matches!(ty.storage.scalar, Scalar::Int(Signedness::Signless, ..=16));
        if !is_signed(&left.ty) || !is_signed(self.right_type()) {
            return Err(Obstacle::Unusual);
        }
        let room = f64::from(i32::MAX) - self.largest_sum(&left.ty, unit);
        if room < 0.0 {
            return Err(Obstacle::Overflow);
        }
        // Rounded to a step of the sums, the epsilon in front of a logarithm would be zero.
        if left.row_scales.is_none() && !domains.restricts(unit.result, || self.weight_has_one_sign()) {
            self.take_bias(constants, unit, room);
        }
        Ok(self)
    }

    fn weight_has_one_sign(&self) -> bool {
        let Right::Weight { codes, .. } = &self.right else { return false };
        codes.integers().all(|code| code >= 0) || codes.integers().all(|code| code <= 0)
    }

    pub fn is_hybrid(&self) -> bool {
        matches!(self.left, Left::Float(_))
    }

    pub fn right_type(&self) -> &QuantizedType {
        match &self.right {
            Right::Weight { ty, .. } => ty,
            Right::Codes(activation) => &activation.ty,
        }
    }

    /// The integer that holds the codes of both operands.
    pub fn operand_scalar(&self, least_bits: u32) -> Scalar {
        let left = if let Left::Codes(left) = &self.left { left.ty.storage.scalar.bits() } else { 0 };
        Scalar::int(left.max(self.right_type().storage.scalar.bits()).max(least_bits) as u8)
    }

    /// What one step of a sum stands for: one number, or one per channel.
    pub fn sum_scales(&self) -> Vec<f64> {
        let left = if let Left::Codes(left) = &self.left { left.ty.scales[0] } else { 1.0 };
        self.right_type().scales.iter().map(|scale| scale * left).collect()
    }

    fn largest_sum(&self, left: &QuantizedType, unit: &Unit) -> f64 {
        let largest_left = (left.storage.max - left.zero_points[0]).max(left.zero_points[0] - left.storage.min) as f64;
        let largest_right = match &self.right {
            Right::Weight { codes, .. } => column_sums(codes, i64::abs).into_iter().max().unwrap_or(0) as f64,
            Right::Codes(right) => {
                // A dynamic axis is taken to be a long sequence.
                const UNKNOWN_SIZE: usize = 1 << 15;
                let dims = unit.operands[1].ty.dims().unwrap_or_default();
                let terms = unit
                    .geometry
                    .reduced_axes(1, dims.len())
                    .into_iter()
                    .map(|axis| dims[axis].unwrap_or(UNKNOWN_SIZE) as f64);
                terms.product::<f64>() * -right.ty.storage.min as f64
            }
        };
        largest_left * largest_right
    }

    /// Takes over a bias that is added right to the result, if its codes stay below `room`.
    fn take_bias(&mut self, constants: &Constants, unit: &Unit, room: f64) {
        let tail = Tail::of(constants, unit);
        let is_direct = constants.index.only_reader(unit.result).is_some_and(|add| add.results == [tail.linear]);
        let steps =
            tail.bias.iter().zip(self.sum_scales().into_iter().cycle()).map(|(bias, scale)| (bias / scale).round());
        let steps: Vec<_> = steps.collect();
        let is_static = self.dims.iter().all(Option::is_some);
        if is_direct
            && is_static
            && !tail.has_scale()
            && self.dims.get(self.channel_axis) == Some(&Some(steps.len()))
            && steps.iter().all(|step| step.abs() < room)
        {
            (self.bias, self.output) = (Some(steps), tail.linear);
        }
    }

    /// Appends the unit's operation on `operands`, with sums of `element`.
    pub fn emit_sums(
        &self,
        builder: &mut Builder,
        mut op: Operation,
        geometry: &Geometry,
        operands: [Value; 2],
        element: Element,
    ) -> Value {
        match geometry {
            Geometry::Convolution(convolution) => convolution.write_to(&mut op),
            Geometry::Dot(dot) => {
                if op.stablehlo() == "convolution" {
                    op.properties = Default::default();
                    op.attributes = marks_of(&op);
                }
                op.name = "stablehlo.dot_general".into();
                op.set("dot_dimension_numbers", dot.to_attribute());
            }
            Geometry::Gather(_) => {}
        }
        drop_float_attributes(&mut op);
        emit_retyped(builder, op, &operands, Type::ranked(self.dims.clone(), element))
    }

    /// Brings the real values of the sums to the unit's own shape and type, and marks them as its result.
    pub fn finish(&self, builder: &mut Builder, name: &str, mut value: Value) {
        if let Left::Codes(StoredActivation { row_scales: Some(scales), .. }) = &self.left {
            let axes = match &self.geometry {
                Geometry::Convolution(convolution) => vec![convolution.dimensions.output_batch],
                Geometry::Dot(_) | Geometry::Gather(_) => (0..scales.axes.len()).collect(),
            };
            let scales = builder.broadcast_like(scales.value, &axes, value);
            value = builder.binary("stablehlo.multiply", value, scales);
        }
        let ty = builder.ty(self.output);
        let rank = ty.rank().unwrap_or(0);
        let permutation: Vec<_> = (rank - self.swapped_axes..rank).chain(0..rank - self.swapped_axes).collect();
        if let Some(mut shape) = ty.shape() {
            shape.rotate_left(self.swapped_axes);
            value = builder.reshape(value, &shape);
        }
        value = builder.transpose(value, &permutation);
        value = builder.convert(value, ty.scalar().unwrap_or(Scalar::F32));
        builder.define(self.output, value);
        marks::mark_last(builder, marks::RESULT, name);
    }
}

pub fn marks_of(op: &Operation) -> Attributes {
    let marks = op.attributes.iter().filter(|(name, _)| name.starts_with(marks::PREFIX));
    marks.map(|(name, value)| (name, value.clone())).collect()
}

pub fn drop_float_attributes(op: &mut Operation) {
    op.remove("precision_config");
    op.remove("algorithm");
}

/// The weight with its summed axes first, the operation that reads it so, and that one's result.
fn canonical(unit: &Unit, side: usize, weight: &StoredWeight) -> Option<(Right, Geometry, Vec<Dim>, usize)> {
    let rank = weight.permutation.len();
    let reduced = unit.geometry.reduced_axes(side, rank);
    let channels: Vec<_> = (0..rank).filter(|axis| !reduced.contains(axis)).collect();
    if !weight.scale_axes.is_empty() && weight.value_axes() != channels {
        return None;
    }
    let codes = weight.codes_in([&reduced[..], &channels].concat());
    let (summed, channel_sizes) = codes.shape().split_at(reduced.len());
    let shape = [summed, &[channel_sizes.iter().product()]].concat();
    let granularity = if weight.scale_axes.is_empty() { Granularity::Tensor } else { Granularity::Axis(reduced.len()) };
    let right =
        Right::Weight { codes: codes.reshaped(&shape), ty: QuantizedType { granularity, ..(*weight.ty).clone() } };

    let result = unit.result_type.dims()?;
    match &unit.geometry {
        Geometry::Dot(dot)
            if dot.batching[0].is_empty() && (channels.len() == 1 || unit.result_type.shape().is_some()) =>
        {
            let contracting = [dot.contracting[1 - side].clone(), (0..reduced.len()).collect()];
            let others = if side == 1 { &result[..result.len() - channels.len()] } else { &result[channels.len()..] };
            let dims = [others, &[shape.last().copied()]].concat();
            Some((right, Geometry::Dot(DotDimensions { contracting, ..DotDimensions::default() }), dims, others.len()))
        }
        Geometry::Convolution(convolution) => {
            let geometry = Geometry::Convolution(with_kernel_channels_last(convolution));
            Some((right, geometry, result.to_vec(), convolution.dimensions.output_feature))
        }
        _ => None,
    }
}

fn with_kernel_channels_last(convolution: &Convolution) -> Convolution {
    let mut convolution = convolution.clone();
    let axes = &mut convolution.dimensions;
    let last = ConvolutionDimensions::channels_last(axes.kernel_spatial.len());
    (axes.kernel_spatial, axes.kernel_input, axes.kernel_output) =
        (last.kernel_spatial, last.kernel_input, last.kernel_output);
    convolution
}

/// The sum of `term` over each channel of a weight whose channels come last.
pub fn column_sums(codes: &Tensor, term: impl Fn(i64) -> i64) -> Vec<i64> {
    let mut sums = vec![0; codes.shape().last().copied().unwrap_or(1)];
    for (code, channel) in codes.integers().zip((0..sums.len()).cycle()) {
        sums[channel] += term(code);
    }
    sums
}
