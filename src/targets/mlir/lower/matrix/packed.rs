//! Codes of fewer than 8 bits, packed, and how they become one byte each with one scale for a whole channel.
//!
//! No compiler has a fast kernel for groups, and all have one for bytes. A group's scale is therefore kept
//! as a ratio to its channel's, and `round((code - zero point) * ratio)` is the weight's byte.

use super::ratios::Ratios;
use crate::ir::{Builder, QuantizedType, Scalar, Tensor, Value};
use crate::solve::Fractions;
use crate::targets::mlir::bit_planes::BitPlanes;
use crate::targets::mlir::lower::expansion::Expansion;

/// The rows that go together where the codes have no groups of their own.
const USUAL_GROUP: usize = 32;

pub struct PackedCodes {
    /// Of one group.
    pub planes: BitPlanes,
    /// `[groups, rows of bytes, channels]`.
    pub packed: Tensor,
    pub ratios: Option<Ratios>,
    /// `[groups, channels]`.
    zero_points: Option<Tensor>,
}

/// Emits a constant whose last axis holds the channels, or those of them that are wanted.
pub type Load<'a> = dyn FnMut(&mut Builder, &Tensor) -> Value + 'a;

pub fn all_channels(builder: &mut Builder, data: &Tensor) -> Value {
    builder.constant(data.clone())
}

impl PackedCodes {
    /// `codes` are `[rows, channels]`, and their own bytes.
    pub fn per_channel(codes: Tensor, bits: u8) -> Option<Self> {
        let &[rows, channels] = codes.shape() else { return None };
        if !rows.is_multiple_of(USUAL_GROUP) {
            return None;
        }
        Self::of(&codes.reshaped(&[rows / USUAL_GROUP, USUAL_GROUP, channels]), bits)
    }

    /// `codes` are `[groups, rows of a group, channels]`. Also returns each channel's scale.
    pub fn in_groups(codes: &Tensor, ty: &QuantizedType, may_be_fractions: bool) -> Option<(Self, Vec<f64>)> {
        let &[groups, _, channels] = codes.shape() else { return None };
        let zero_points: Vec<_> = ty.zero_points.iter().map(|&zero_point| zero_point as i8).collect();
        let fractions = may_be_fractions.then(|| Fractions::of(&ty.scales, channels)).flatten();
        let (ratios, scales) = Ratios::new(&ty.scales, fractions, &largest_levels(codes, &zero_points), channels)?;
        let has_zero_points = zero_points.iter().any(|&zero_point| zero_point != 0);
        let zero_points = has_zero_points.then(|| Tensor::new(&[groups, channels], zero_points));
        Some((Self { ratios: Some(ratios), zero_points, ..Self::of(codes, ty.storage.bits())? }, scales))
    }

    fn of(codes: &Tensor, bits: u8) -> Option<Self> {
        let &[groups, rows, channels] = codes.shape() else { return None };
        let planes = BitPlanes::new(bits, rows)?;
        let packed = Tensor::new(&[groups, planes.byte_rows(), channels], planes.pack(codes.data(), channels));
        Some(Self { planes, packed: packed.parked(codes.pager()), ratios: None, zero_points: None })
    }

    /// False if a channel's groups differ too much in size to share its bytes.
    pub fn fits_bytes(&self) -> bool {
        self.ratios.as_ref().is_none_or(|ratios| ratios.fit_bytes)
    }

    /// Of the codes.
    pub fn count(&self) -> usize {
        self.sizes().iter().product()
    }

    /// The groups, the rows of a group, and the channels.
    pub fn sizes(&self) -> [usize; 3] {
        [self.packed.shape()[0], self.planes.rows, self.packed.shape()[2]]
    }

    /// What [`Self::emit_bytes`] gives, a group at a time.
    pub fn bytes_by_group(&self) -> impl Iterator<Item = Vec<i8>> {
        let [groups, _, channels] = self.sizes();
        self.packed.data::<i8>().chunks(self.packed.len() / groups).enumerate().map(move |(group, packed)| {
            let mut bytes = self.planes.unpack(packed, channels);
            for row in bytes.chunks_mut(channels) {
                for (code, place) in row.iter_mut().zip(group * channels..) {
                    let zero_point = self.zero_points.as_ref().map_or(0, |all| all.data()[place]);
                    let ratio = self.ratios.as_ref().map_or(1.0, |all| all.at(place));
                    *code = (f32::from(*code - zero_point) * ratio).round_ties_even() as i8;
                }
            }
            bytes
        })
    }

    /// Of its bytes.
    pub fn channel_sums(&self) -> Vec<i64> {
        let mut sums = vec![0; self.sizes()[2]];
        for bytes in self.bytes_by_group() {
            for row in bytes.chunks(sums.len()) {
                for (sum, &byte) in sums.iter_mut().zip(row) {
                    *sum += i64::from(byte);
                }
            }
        }
        sums
    }

    /// The weights as `[terms, channels]` floats, in steps of their channel's scale.
    pub fn emit_steps(&self, builder: &mut Builder, packed: Value, load: &mut Load) -> Value {
        let steps = self.emit_grouped_steps(builder, packed, load);
        self.join_groups(builder, steps)
    }

    /// The same, rounded to bytes. `input` is what they are multiplied by.
    pub fn emit_bytes(&self, builder: &mut Builder, expansion: Expansion, input: Value) -> Value {
        // Adding this leaves the nearest integer in the low bits. XLA's own conversion is not vectorised.
        const SHIFT: f32 = 1.5 * (1 << 23) as f32;
        let packed = builder.constant(self.packed.clone());
        let packed = expansion.apply(builder, packed, self.count(), input);
        if self.ratios.is_none() {
            let codes = self.planes.emit_unpack(builder, packed);
            return self.join_groups(builder, codes);
        }
        let steps = self.emit_grouped_steps(builder, packed, &mut all_channels);
        let shifted = builder.binary_with("stablehlo.add", steps, SHIFT.into());
        let bits = builder.op("stablehlo.bitcast_convert", &[shifted], builder.ty(shifted).with_element(Scalar::I32));
        let rounded = builder.binary_with("stablehlo.subtract", bits, SHIFT.to_bits().into());
        let bytes = builder.convert(rounded, Scalar::I8);
        self.join_groups(builder, bytes)
    }

    /// `[groups, channels]` bytes.
    pub fn emit_zero_points(&self, builder: &mut Builder, load: &mut Load) -> Option<Value> {
        Some(load(builder, self.zero_points.as_ref()?))
    }

    fn emit_grouped_steps(&self, builder: &mut Builder, packed: Value, load: &mut Load) -> Value {
        let codes = self.planes.emit_unpack(builder, packed);
        let mut steps = builder.convert(codes, Scalar::F32);
        let zero_points = self.emit_zero_points(builder, load);
        let ratios = self.ratios.as_ref().map(|ratios| ratios.emit(builder, load));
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
        let ([groups, rows, _], loaded_channels) = (self.sizes(), builder.dims(value)[3].unwrap_or(1));
        builder.reshape(value, &[groups * rows, loaded_channels])
    }
}

/// For each group of each channel, how far its codes reach from its zero point.
fn largest_levels(codes: &Tensor, zero_points: &[i8]) -> Vec<u8> {
    let (rows, channels) = (codes.shape()[1], codes.shape()[2]);
    let mut largest = vec![0; zero_points.len()];
    for (number, row) in codes.data::<i8>().chunks(channels).enumerate() {
        let first = number / rows * channels;
        for ((largest, code), &zero_point) in largest[first..].iter_mut().zip(row).zip(&zero_points[first..]) {
            *largest = code.abs_diff(zero_point).max(*largest);
        }
    }
    largest
}
