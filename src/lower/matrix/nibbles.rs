//! 4-bit codes, two to a byte, and how they become one byte each with one scale for a whole channel.
//!
//! No compiler has a fast kernel for groups, and all have one for bytes. A group's scale is therefore kept
//! as a ratio to its channel's, and `round((code - zero point) * ratio)` is the weight's byte.

use half::f16;

use crate::ir::{Builder, FloatKind, QuantizedType, Scalar, Tensor, Value};

/// The rows that go together where the codes have no groups of their own.
const USUAL_GROUP: usize = 32;

const LARGEST_BYTE: f64 = super::LARGEST_BYTE as f64;

/// The share, 1 dB, that rounding to bytes may add to the noise of the average group.
const MOST_ADDED_NOISE: f64 = 0.25;

pub struct Nibbles {
    /// `[groups, half a group, channels]`. The low halves hold a group's first rows, and the high ones its last.
    pub packed: Tensor,
    /// `[groups, channels]`.
    ratios: Option<Tensor>,
    /// The same, but packed as the codes are, with each pair of groups for a group's rows.
    zero_points: Option<Tensor>,
    /// False if a channel's groups differ too much in size to share its bytes.
    pub fits_bytes: bool,
}

impl Nibbles {
    /// `codes` are `[rows, channels]`, and their own bytes.
    pub fn per_channel(codes: Tensor) -> Option<Self> {
        let &[rows, channels] = codes.shape() else { return None };
        if !rows.is_multiple_of(USUAL_GROUP) {
            return None;
        }
        let packed = pack(&codes.reshaped(&[rows / USUAL_GROUP, USUAL_GROUP, channels]))?;
        Some(Self { packed, ratios: None, zero_points: None, fits_bytes: true })
    }

    /// Also returns each channel's scale. `None` if 16 bits cannot hold the ratios.
    pub fn in_groups(codes: &Tensor, ty: &QuantizedType) -> Option<(Self, Vec<f64>)> {
        let &[groups, _, channels] = codes.shape() else { return None };
        let levels = largest_levels(codes, &ty.zero_points);
        let group_scales: Vec<_> = ty.scales.iter().map(|&scale| as_stored(scale)).collect();
        let mut scales = vec![f64::from(f32::MIN_POSITIVE); channels];
        for (place, &level) in levels.iter().enumerate() {
            let scale = &mut scales[place % channels];
            *scale = scale.max(f64::from(level) * group_scales[place] / LARGEST_BYTE);
        }

        let (mut ratios, mut added_noise) = (Vec::new(), 0.0);
        for (place, &level) in levels.iter().enumerate() {
            // A group of zeros may have any scale.
            let ratio = if level == 0 { LARGEST_BYTE } else { group_scales[place] / scales[place % channels] };
            // A few groups of almost nothing must not decide for all.
            added_noise += ratio.powi(-2).min(1.0);
            ratios.push(f16::from_f64(ratio));
        }
        let vanishing = ratios.iter().filter(|ratio| !ratio.is_normal()).count();
        if vanishing > ratios.len() / 100 {
            return None;
        }

        let mut zero_points: Vec<_> = ty.zero_points.iter().map(|&zero_point| zero_point as i8).collect();
        let has_zero_points = zero_points.iter().any(|&zero_point| zero_point != 0);
        zero_points.resize(groups.next_multiple_of(2) * channels, 0);
        let zero_points = pack(&Tensor::new(&[groups.div_ceil(2), 2, channels], zero_points));
        let nibbles = Self {
            packed: pack(codes)?,
            fits_bytes: added_noise <= MOST_ADDED_NOISE * ratios.len() as f64,
            ratios: Some(Tensor::from_vec(Scalar::Float(FloatKind::F16), &[groups, channels], ratios)),
            zero_points: zero_points.filter(|_| has_zero_points),
        };
        Some((nibbles, scales))
    }

    /// Of the codes.
    pub fn count(&self) -> usize {
        2 * self.packed.len()
    }

    /// The groups, the rows of half a group, and the channels.
    pub fn sizes(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.packed.shape()[axis])
    }

    /// The twin of [`Self::emit_bytes`], summed over each channel.
    pub fn channel_sums(&self) -> Vec<i64> {
        let [_, half, channels] = self.sizes();
        let mut sums = vec![0; channels];
        for (row, pairs) in self.packed.data::<i8>().chunks(channels).enumerate() {
            let group = row / half;
            for (channel, &pair) in pairs.iter().enumerate() {
                let zero_points = self.zero_points.as_ref().map_or(0, |all| all.data()[group / 2 * channels + channel]);
                let zero_point = halves(zero_points)[group % 2];
                let ratio =
                    self.ratios.as_ref().map_or(f16::ONE, |all| all.data()[group * channels + channel]).to_f32();
                for code in halves(pair) {
                    sums[channel] += (f32::from(code - zero_point) * ratio).round_ties_even() as i64;
                }
            }
        }
        sums
    }

    /// The weights as `[terms, channels]` floats, in steps of their channel's scale.
    pub fn emit_steps(&self, builder: &mut Builder, packed: Value) -> Value {
        let steps = self.emit_grouped_steps(builder, packed);
        self.join_groups(builder, steps)
    }

    /// The same, rounded to bytes.
    pub fn emit_bytes(&self, builder: &mut Builder, packed: Value) -> Value {
        // Adding this leaves the nearest integer in the low bits. XLA's own conversion is not vectorised.
        const SHIFT: f32 = 1.5 * (1 << 23) as f32;
        if self.ratios.is_none() {
            let codes = emit_halves(builder, packed);
            return self.join_groups(builder, codes);
        }
        let steps = self.emit_grouped_steps(builder, packed);
        let shifted = builder.binary_with("stablehlo.add", steps, SHIFT.into());
        let bits = builder.op("stablehlo.bitcast_convert", &[shifted], builder.ty(shifted).with_element(Scalar::I32));
        let rounded = builder.binary_with("stablehlo.subtract", bits, SHIFT.to_bits().into());
        let bytes = builder.convert(rounded, Scalar::I8);
        self.join_groups(builder, bytes)
    }

    /// `[groups, channels]` floats.
    pub fn emit_ratios(&self, builder: &mut Builder) -> Option<Value> {
        let ratios = builder.constant(self.ratios.clone()?);
        Some(builder.convert(ratios, Scalar::F32))
    }

    /// `[groups, channels]` bytes.
    pub fn emit_zero_points(&self, builder: &mut Builder) -> Option<Value> {
        let [groups, _, channels] = self.sizes();
        let packed = builder.constant(self.zero_points.clone()?);
        let pairs = emit_halves(builder, packed);
        let padded = builder.reshape(pairs, &[groups.next_multiple_of(2), channels]);
        Some(builder.slice(padded, &[0, 0], &[groups, channels], &[1, 1]))
    }

    fn emit_grouped_steps(&self, builder: &mut Builder, packed: Value) -> Value {
        let codes = emit_halves(builder, packed);
        let mut steps = builder.convert(codes, Scalar::F32);
        let (zero_points, ratios) = (self.emit_zero_points(builder), self.emit_ratios(builder));
        for (numbers, name) in [(zero_points, "stablehlo.subtract"), (ratios, "stablehlo.multiply")] {
            if let Some(numbers) = numbers {
                let numbers = builder.convert(numbers, Scalar::F32);
                let numbers = builder.broadcast_like(numbers, &[0, 3], steps);
                steps = builder.binary(name, steps, numbers);
            }
        }
        steps
    }

    fn join_groups(&self, builder: &mut Builder, value: Value) -> Value {
        let [groups, half, channels] = self.sizes();
        builder.reshape(value, &[groups * 2 * half, channels])
    }
}

/// With the 11 bits that a weights file keeps, so that a module gives the same bytes before and after it has been in one.
fn as_stored(scale: f64) -> f64 {
    let (fraction, exponent) = libm::frexpf(scale as f32);
    libm::ldexp(f16::from_f32(fraction).to_f64(), exponent)
}

/// The low one first.
fn halves(pair: i8) -> [i8; 2] {
    [pair << 4 >> 4, pair >> 4]
}

/// The twin of [`halves`], which puts the two along a new second axis. The last axis stays whole, for vectors.
fn emit_halves(builder: &mut Builder, packed: Value) -> Value {
    let mut shape = builder.values[packed].shape().unwrap_or_default();
    shape.insert(1, 2);
    let doubled = builder.broadcast(packed, &[0, 2, 3], &shape);
    let raised = builder.per_channel("stablehlo.shift_left", doubled, &[1], [4.0, 0.0]);
    builder.binary_with("stablehlo.shift_right_arithmetic", raised, 4.0)
}

/// `codes` are `[groups, rows of a group, channels]`. `None` if a group has an odd number of rows.
fn pack(codes: &Tensor) -> Option<Tensor> {
    let &[groups, rows, channels] = codes.shape() else { return None };
    if rows % 2 == 1 {
        return None;
    }
    let mut packed: Vec<i8> = Vec::with_capacity(codes.len() / 2);
    for group in codes.data::<i8>().chunks(rows * channels) {
        let (first, last) = group.split_at(group.len() / 2);
        packed.extend(first.iter().zip(last).map(|(low, high)| low & 0xF | high << 4));
    }
    Some(Tensor::new(&[groups, rows / 2, channels], packed).parked(codes.pager()))
}

/// For each group of each channel, how far its codes reach from its zero point.
fn largest_levels(codes: &Tensor, zero_points: &[i64]) -> Vec<u8> {
    let (rows, channels) = (codes.shape()[1], codes.shape()[2]);
    let zero_points: Vec<_> = zero_points.iter().map(|&zero_point| zero_point as i8).collect();
    let mut largest = vec![0; zero_points.len()];
    for (number, row) in codes.data::<i8>().chunks(channels).enumerate() {
        let first = number / rows * channels;
        for ((largest, code), &zero_point) in largest[first..].iter_mut().zip(row).zip(&zero_points[first..]) {
            *largest = code.abs_diff(zero_point).max(*largest);
        }
    }
    largest
}
