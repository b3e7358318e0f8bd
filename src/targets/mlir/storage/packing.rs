//! The ways to store one tensor in fewer bytes.

use half::f16;
use rayon::prelude::*;

use crate::ir::{Attribute, Attributes, Builder, FloatKind, Scalar, Signedness, Tensor, Type, Value};
use crate::targets::mlir::bit_planes::BitPlanes;
use crate::targets::nibbles::pack_nibbles;

const F16: Scalar = Scalar::Float(FloatKind::F16);
const ELEMENTS_PER_TASK: usize = 1 << 16;

/// The rows and the columns of the blocks that [`Packing::Bits`] cuts a tensor into. Zeros fill up the last.
const BLOCK: [usize; 2] = [8, 32];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packing {
    /// As it is.
    Whole,
    /// Booleans, wider integers that fit a byte, or the bits of 8-bit floats.
    Bytes,
    /// Integers from -8 to 7 or the bits of 4-bit floats, two to a byte, the first in the low half.
    Nibbles,
    /// Integers that are `offset` more than a signed one of `bits`, as [`BitPlanes`].
    Bits { bits: u8, offset: i16 },
    /// `f16` numbers that stand for `2^exponent` times as much.
    Halves { exponent: i32 },
}

impl Packing {
    /// The smallest that loses nothing. `None` for a type that stays in the module: safetensors
    /// lacks it, or JAX would narrow such an argument.
    pub fn lossless(tensor: &Tensor) -> Option<Self> {
        Some(match tensor.scalar() {
            Scalar::Int(Signedness::Signless, ..=8 | 16) => Self::of_integers(tensor),
            Scalar::Float(FloatKind::F4E2M1FN) => Self::Nibbles,
            Scalar::Bool | Scalar::Int(_, ..8) => Self::Bytes,
            Scalar::Float(kind) if kind.bits() == 8 => Self::Bytes,
            Scalar::Int(Signedness::Signless | Signedness::Unsigned, 8 | 16 | 32) => Self::Whole,
            Scalar::Float(FloatKind::F16 | FloatKind::BF16 | FloatKind::F32) => Self::Whole,
            _ => return None,
        })
    }

    fn of_integers(tensor: &Tensor) -> Self {
        let (least, most) = extremes(tensor);
        let plain = match (least, most) {
            (-8.., ..=7) => Self::Nibbles,
            (-128.., ..=127) if tensor.scalar() != Scalar::I8 => Self::Bytes,
            _ => Self::Whole,
        };
        let bits = (most.saturating_sub(least).max(2).ilog2() + 1) as u8;
        if bits > 8 {
            return plain;
        }
        let half = 1 << (bits - 1);
        let offset = if least >= -half && most < half { 0 } else { least + half };
        let Ok(offset) = i16::try_from(offset) else { return plain };
        let narrow = Self::Bits { bits, offset };
        if Layout::of(tensor, narrow).bytes() < Layout::of(tensor, plain).bytes() { narrow } else { plain }
    }

    /// True if it takes less than a byte for each element.
    pub fn is_narrow(self) -> bool {
        matches!(self, Self::Nibbles | Self::Bits { bits: ..8, .. })
    }

    /// Sixteen bits in which every scale is a normal number, and so keeps 11 significant bits. Scales
    /// that lie too far apart for that stay whole.
    pub fn of_group_scales(scales: &[f32]) -> Self {
        const NORMAL_EXPONENTS: (i32, i32) = (f16::MIN_EXP - 1, f16::MAX_EXP - 1);
        // Keeps `2^exponent` and its inverse normal in `f32`.
        const LARGEST_SHIFT: i32 = 100;
        if !scales.iter().all(|&scale| scale.is_normal() && scale > 0.0) {
            return Self::Whole;
        }
        // After rounding, so that scales that were stored once are stored the same way again.
        let exponent_of = |scale: f32| ((scale.to_bits() + (1 << 12)) >> 23) as i32 - 127;
        let least = exponent_of(scales.iter().copied().fold(f32::MAX, f32::min));
        let greatest = exponent_of(scales.iter().copied().fold(0.0, f32::max));
        let allowed = (greatest - NORMAL_EXPONENTS.1)..=(least - NORMAL_EXPONENTS.0);
        match allowed.min_by_key(|exponent| exponent.abs()) {
            Some(exponent) if exponent.abs() <= LARGEST_SHIFT => Self::Halves { exponent },
            _ => Self::Whole,
        }
    }
}

/// A tensor's own type, and how it is packed.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub shape: Vec<usize>,
    pub scalar: Scalar,
    pub packing: Packing,
}

impl Layout {
    pub fn of(tensor: &Tensor, packing: Packing) -> Self {
        Self { shape: tensor.shape().to_vec(), scalar: tensor.scalar(), packing }
    }

    fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.packed_shape().iter().product::<usize>() * self.packed_scalar().bytes()
    }

    fn blocks(&self) -> usize {
        self.len().div_ceil(BLOCK[0] * BLOCK[1])
    }

    pub fn packed_scalar(&self) -> Scalar {
        match self.packing {
            Packing::Whole => self.scalar,
            Packing::Bytes | Packing::Nibbles | Packing::Bits { .. } => Scalar::I8,
            Packing::Halves { .. } => F16,
        }
    }

    /// Nibbles halve the last axis, or lie in one row if that axis is odd.
    pub fn packed_shape(&self) -> Vec<usize> {
        match (self.packing, self.shape.split_last()) {
            (Packing::Nibbles, Some((last, outer))) if last % 2 == 0 => [outer, &[last / 2]].concat(),
            (Packing::Nibbles, _) => vec![self.len().div_ceil(2)],
            (Packing::Bits { bits, .. }, _) => vec![self.blocks(), planes(bits).byte_rows(), BLOCK[1]],
            _ => self.shape.clone(),
        }
    }

    pub fn pack(&self, tensor: &Tensor) -> Tensor {
        let packed = match self.packing {
            Packing::Whole => tensor.clone(),
            Packing::Bytes => with_width(tensor, Scalar::I8),
            Packing::Nibbles => {
                let packed = pack_nibbles(with_width(tensor, Scalar::I8).data());
                Tensor::new(&[packed.len()], packed)
            }
            Packing::Bits { bits, offset } => {
                let mut codes: Vec<_> = tensor.integers().map(|value| (value - i64::from(offset)) as i8).collect();
                codes.resize(self.blocks() * BLOCK[0] * BLOCK[1], 0);
                Tensor::new(&self.packed_shape(), planes(bits).pack(&codes, BLOCK[1]))
            }
            Packing::Halves { exponent } => {
                let factor = 2f32.powi(-exponent);
                let halves: Vec<_> = tensor.to_f32().iter().map(|scale| f16::from_f32(scale * factor)).collect();
                Tensor::from_vec(F16, &self.shape, halves)
            }
        };
        packed.reshaped(&self.packed_shape())
    }

    /// The bytes of [`Self::pack`] a piece at a time, for a tensor that may lie in a file.
    pub fn pack_in_pieces(&self, tensor: &Tensor) -> impl Iterator<Item = Tensor> {
        tensor.pieces().map(|piece| Self::of(&piece, self.packing).pack(&piece))
    }

    /// `None` if `packed` is not what [`Self::pack`] gives for this layout.
    pub fn unpack(&self, packed: &Tensor) -> Option<Tensor> {
        if packed.scalar() != self.packed_scalar() || packed.len() != self.packed_shape().iter().product::<usize>() {
            return None;
        }
        let is_integer = self.scalar.is_integer() || self.scalar == Scalar::Bool;
        let tensor = match self.packing {
            Packing::Whole => packed.clone(),
            Packing::Bytes if is_integer || self.scalar.bits() == 8 => with_width(packed, self.scalar),
            Packing::Nibbles if self.scalar == Scalar::Float(FloatKind::F4E2M1FN) => {
                let halves = packed.data::<u8>().iter().flat_map(|byte| [byte & 0xF, byte >> 4]);
                Tensor::from_vec(self.scalar, &self.shape, halves.take(self.len()).collect())
            }
            Packing::Bits { bits, offset } if is_integer => {
                let codes = planes(bits).unpack(packed.data(), BLOCK[1]).into_iter().take(self.len());
                Tensor::from_bits(
                    self.scalar,
                    &self.shape,
                    codes.map(|code| (i64::from(code) + i64::from(offset)) as u64),
                )
            }
            Packing::Nibbles if is_integer => {
                let pairs = packed.data::<i8>().par_iter().with_min_len(ELEMENTS_PER_TASK);
                let mut codes = pairs.map(|&byte| [byte << 4 >> 4, byte >> 4]).collect::<Vec<_>>().into_flattened();
                codes.truncate(self.len());
                with_width(&Tensor::new(&self.shape, codes), self.scalar)
            }
            Packing::Halves { exponent } if self.scalar == Scalar::F32 => {
                let factor = 2f32.powi(exponent);
                Tensor::new(&self.shape, packed.to_f32().iter().map(|half| half * factor).collect())
            }
            _ => return None,
        };
        Some(tensor.reshaped(&self.shape))
    }

    /// The twin of [`Self::unpack`] in StableHLO. The result's elements are converted to `scalar`.
    pub fn emit_unpack(&self, builder: &mut Builder, packed: Value, scalar: Scalar) -> Value {
        let packed = builder.reshape(packed, &self.packed_shape());
        let mut value = match self.packing {
            Packing::Whole | Packing::Bytes => packed,
            Packing::Nibbles => self.emit_nibbles(builder, packed),
            Packing::Bits { bits, offset } => self.emit_bits(builder, packed, bits, offset),
            Packing::Halves { exponent: 0 } => packed,
            Packing::Halves { exponent } => {
                let wide = builder.convert(packed, Scalar::F32);
                builder.binary_with("stablehlo.multiply", wide, 2f64.powi(exponent))
            }
        };
        if self.scalar.is_float() && self.packed_scalar() == Scalar::I8 {
            let bits = builder.convert(value, Scalar::int(self.scalar.bits() as u8));
            value = builder.op("stablehlo.bitcast_convert", &[bits], builder.ty(bits).with_element(self.scalar));
        }
        builder.convert(value, scalar)
    }

    fn emit_bits(&self, builder: &mut Builder, packed: Value, bits: u8, offset: i16) -> Value {
        let blocks = planes(bits).emit_unpack(builder, packed);
        let padded = builder.reshape(blocks, &[self.blocks() * BLOCK[0] * BLOCK[1]]);
        let flat = builder.slice(padded, &[0], &[self.len()], &[1]);
        let codes = builder.reshape(flat, &self.shape);
        if offset == 0 {
            return codes;
        }
        let wide = builder.convert(codes, Scalar::I32);
        builder.binary_with("stablehlo.add", wide, offset.into())
    }

    /// Each byte is read twice, and its low half is moved up first. Compilers fuse this into one loop.
    fn emit_nibbles(&self, builder: &mut Builder, packed: Value) -> Value {
        let shape = self.packed_shape();
        let (axes, pairs): (Vec<_>, _) = ((0..shape.len()).collect(), [&shape[..], &[2]].concat());
        let doubled = builder.broadcast(packed, &axes, &pairs);
        let raised = builder.per_channel("stablehlo.shift_left", doubled, &[shape.len()], [4.0, 0.0]);
        let mut codes = builder.binary_with("stablehlo.shift_right_arithmetic", raised, 4.0);
        if self.len() % 2 == 1 {
            codes = builder.reshape(codes, &[self.len() + 1]);
            codes = builder.slice(codes, &[0], &[self.len()], &[1]);
        }
        builder.reshape(codes, &self.shape)
    }

    pub fn to_attribute(&self) -> Attribute {
        let mut fields = Attributes::default();
        let name = match self.packing {
            Packing::Whole => "whole",
            Packing::Bytes => "bytes",
            Packing::Nibbles => "nibbles",
            Packing::Bits { bits, offset } => {
                fields.set("bits", Attribute::i64(bits.into()));
                fields.set("offset", Attribute::i64(offset.into()));
                "bits"
            }
            Packing::Halves { exponent } => {
                fields.set("exponent", Attribute::i64(exponent.into()));
                "halves"
            }
        };
        fields.set("packing", Attribute::string(name));
        fields.set("type", Attribute::Type(Type::tensor(&self.shape, self.scalar)));
        Attribute::Dictionary(fields)
    }

    pub fn from_attribute(attribute: &Attribute) -> Option<Self> {
        let fields = attribute.as_fields()?;
        let packing = match fields.get("packing")?.as_str()? {
            "whole" => Packing::Whole,
            "bytes" => Packing::Bytes,
            "nibbles" => Packing::Nibbles,
            "bits" => Packing::Bits {
                bits: BitPlanes::new(fields.get("bits")?.as_integer()?.try_into().ok()?, BLOCK[0])?.bits,
                offset: fields.get("offset")?.as_integer()?.try_into().ok()?,
            },
            "halves" => Packing::Halves { exponent: fields.get("exponent")?.as_integer()?.try_into().ok()? },
            _ => return None,
        };
        let Attribute::Type(ty) = fields.get("type")? else { return None };
        Some(Self { shape: ty.shape()?, scalar: ty.scalar()?, packing })
    }
}

/// Of integers of up to 16 bits.
fn extremes(tensor: &Tensor) -> (i64, i64) {
    fn of<T: Copy + Ord + Into<i64>>(values: &[T]) -> (i64, i64) {
        let (least, most) =
            values.iter().fold((values[0], values[0]), |(least, most), &value| (least.min(value), most.max(value)));
        (least.into(), most.into())
    }
    let pieces = tensor
        .pieces()
        .map(|piece| if piece.scalar().bytes() == 1 { of::<i8>(piece.data()) } else { of::<i16>(piece.data()) });
    pieces.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default()
}

fn planes(bits: u8) -> BitPlanes {
    BitPlanes { bits, rows: BLOCK[0] }
}

/// The same integers in a type that can hold them.
fn with_width(integers: &Tensor, scalar: Scalar) -> Tensor {
    if integers.scalar().bytes() == scalar.bytes() {
        return integers.clone().reinterpreted(scalar);
    }
    Tensor::from_bits(scalar, integers.shape(), integers.integers().map(i64::cast_unsigned))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored_scales(scales: &[f32]) -> (Packing, Vec<f32>) {
        let tensor = Tensor::new(&[scales.len()], scales.to_vec());
        let layout = Layout::of(&tensor, Packing::of_group_scales(scales));
        (layout.packing, layout.unpack(&layout.pack(&tensor)).unwrap().to_f32().into_owned())
    }

    #[test]
    fn the_first_code_of_a_pair_is_the_low_half_and_an_odd_count_is_padded() {
        let codes = Tensor::new(&[1, 3], vec![1i8, -2, -8]);
        let layout = Layout::of(&codes, Packing::lossless(&codes).unwrap());
        assert_eq!(layout.pack(&codes).data::<u8>(), [0xE1, 0x08]);
        assert_eq!(layout.unpack(&layout.pack(&codes)), Some(codes));
    }

    #[test]
    fn integers_take_the_bits_that_their_spread_needs() {
        for (least, most, bits) in [(-2, 1, 2), (-4, 3, 3), (-16, 15, 5), (-32, 31, 6), (1, 32, 5), (1, 256, 8)] {
            let values: Vec<i16> = (least..=most).cycle().take(2500).collect();
            let tensor = Tensor::from_vec(Scalar::int(16), &[50, 50], values);
            let layout = Layout::of(&tensor, Packing::lossless(&tensor).unwrap());
            assert_eq!(layout.bytes(), 2560 * bits / 8);
            assert_eq!(layout.unpack(&layout.pack(&tensor)), Some(tensor));
        }
    }

    #[test]
    fn scales_outside_the_range_of_f16_keep_eleven_bits() {
        for scales in [[3.3e-9, 1.7e-3], [7.7e5, 1.1], [65_530.0, 1.0]] {
            let (packing, stored) = stored_scales(&scales);
            assert!(matches!(packing, Packing::Halves { exponent } if exponent != 0));
            assert!(scales.iter().zip(&stored).all(|(scale, stored)| (stored / scale - 1.0).abs() <= 2f32.powi(-11)));
            assert_eq!(stored_scales(&stored), (packing, stored));
        }
    }

    #[test]
    fn scales_that_no_exponent_can_serve_stay_whole() {
        assert_eq!(stored_scales(&[1.1e-12, 1.1]), (Packing::Whole, vec![1.1e-12, 1.1]));
    }
}
