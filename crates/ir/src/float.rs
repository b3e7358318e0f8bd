//! MLIR's floating-point formats, and exact conversion between their bits and `f64`.

use serde::{Deserialize, Serialize};

/// A floating-point format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[allow(clippy::upper_case_acronyms, reason = "the formats' own names")]
pub enum FloatKind {
    F4E2M1FN,
    F6E2M3FN,
    F6E3M2FN,
    F8E3M4,
    F8E4M3,
    F8E4M3FN,
    F8E4M3FNUZ,
    F8E4M3B11FNUZ,
    F8E5M2,
    F8E5M2FNUZ,
    F8E8M0FNU,
    BF16,
    F16,
    F32,
    F64,
}

/// How a format spends its codes on values that are not finite.
#[derive(Clone, Copy, PartialEq)]
enum Specials {
    Ieee,
    AllOnesIsNan,
    NegativeZeroIsNan,
    None,
}

struct Format {
    kind: FloatKind,
    name: &'static str,
    exponent_bits: u32,
    mantissa_bits: u32,
    bias: i32,
    specials: Specials,
}

const fn format(
    kind: FloatKind,
    name: &'static str,
    (exponent_bits, mantissa_bits, bias): (u32, u32, i32),
    specials: Specials,
) -> Format {
    Format { kind, name, exponent_bits, mantissa_bits, bias, specials }
}

/// In the order of [`FloatKind`].
const FORMATS: [Format; 15] = [
    format(FloatKind::F4E2M1FN, "f4E2M1FN", (2, 1, 1), Specials::None),
    format(FloatKind::F6E2M3FN, "f6E2M3FN", (2, 3, 1), Specials::None),
    format(FloatKind::F6E3M2FN, "f6E3M2FN", (3, 2, 3), Specials::None),
    format(FloatKind::F8E3M4, "f8E3M4", (3, 4, 3), Specials::Ieee),
    format(FloatKind::F8E4M3, "f8E4M3", (4, 3, 7), Specials::Ieee),
    format(FloatKind::F8E4M3FN, "f8E4M3FN", (4, 3, 7), Specials::AllOnesIsNan),
    format(FloatKind::F8E4M3FNUZ, "f8E4M3FNUZ", (4, 3, 8), Specials::NegativeZeroIsNan),
    format(FloatKind::F8E4M3B11FNUZ, "f8E4M3B11FNUZ", (4, 3, 11), Specials::NegativeZeroIsNan),
    format(FloatKind::F8E5M2, "f8E5M2", (5, 2, 15), Specials::Ieee),
    format(FloatKind::F8E5M2FNUZ, "f8E5M2FNUZ", (5, 2, 16), Specials::NegativeZeroIsNan),
    format(FloatKind::F8E8M0FNU, "f8E8M0FNU", (8, 0, 127), Specials::AllOnesIsNan),
    format(FloatKind::BF16, "bf16", (8, 7, 127), Specials::Ieee),
    format(FloatKind::F16, "f16", (5, 10, 15), Specials::Ieee),
    format(FloatKind::F32, "f32", (8, 23, 127), Specials::Ieee),
    format(FloatKind::F64, "f64", (11, 52, 1023), Specials::Ieee),
];

impl FloatKind {
    fn format(self) -> &'static Format {
        &FORMATS[self as usize]
    }

    pub fn from_name(name: &str) -> Option<Self> {
        FORMATS.iter().rev().find(|format| format.name == name).map(|format| format.kind)
    }

    pub fn name(self) -> &'static str {
        self.format().name
    }

    #[inline]
    pub fn bits(self) -> u32 {
        if self == Self::F32 {
            return 32;
        }
        let format = self.format();
        u32::from(self != Self::F8E8M0FNU) + format.exponent_bits + format.mantissa_bits
    }

    /// The widths of the exponent and of the mantissa.
    pub fn field_bits(self) -> (u32, u32) {
        (self.format().exponent_bits, self.format().mantissa_bits)
    }

    /// The least value above zero.
    pub fn smallest(self) -> f64 {
        self.decode(u64::from(self != Self::F8E8M0FNU))
    }

    /// The greatest finite value.
    pub fn largest(self) -> f64 {
        self.decode(self.format().largest_code())
    }

    /// The value that `bits` stands for.
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Self::F64 => f64::from_bits(bits),
            Self::F32 => f64::from(f32::from_bits(bits as u32)),
            Self::BF16 => f64::from(f32::from_bits((bits as u32) << 16)),
            Self::F16 => half::f16::from_bits(bits as u16).to_f64(),
            Self::F8E8M0FNU if bits == 0xFF => f64::NAN,
            Self::F8E8M0FNU => libm::ldexp(1.0, bits as i32 - 127),
            _ => self.format().decode(bits),
        }
    }

    /// The bits of the nearest value, ties to even. Overflow gives infinity, else NaN, else the
    /// greatest value: whichever the format has.
    pub fn encode(self, value: f64) -> u64 {
        match self {
            Self::F64 => value.to_bits(),
            Self::F32 => u64::from((value as f32).to_bits()),
            Self::F8E8M0FNU if !(value >= 0.0 && value.is_finite()) => 0xFF,
            Self::F8E8M0FNU if value == 0.0 => 0,
            Self::F8E8M0FNU => {
                let (fraction, exponent) = libm::frexp(value);
                (exponent + 126 + i32::from(fraction >= 0.75)).clamp(0, 0xFF) as u64
            }
            _ => self.format().encode(value),
        }
    }
}

impl Format {
    fn sign_bit(&self) -> u64 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    fn largest_code(&self) -> u64 {
        match self.specials {
            Specials::Ieee => self.sign_bit() - (1 << self.mantissa_bits) - 1,
            Specials::AllOnesIsNan => self.sign_bit() - 2,
            Specials::NegativeZeroIsNan | Specials::None => self.sign_bit() - 1,
        }
    }

    fn decode(&self, bits: u64) -> f64 {
        let code = bits & (self.sign_bit() - 1);
        let negative = bits & self.sign_bit() != 0;
        let exponent = (code >> self.mantissa_bits) as i32;
        let mantissa = code & ((1 << self.mantissa_bits) - 1);
        let magnitude = if code > self.largest_code() {
            if self.specials == Specials::Ieee && mantissa == 0 { f64::INFINITY } else { f64::NAN }
        } else if negative && code == 0 && self.specials == Specials::NegativeZeroIsNan {
            f64::NAN
        } else {
            let significand = mantissa + (u64::from(exponent > 0) << self.mantissa_bits);
            libm::ldexp(significand as f64, exponent.max(1) - self.bias - self.mantissa_bits as i32)
        };
        if negative { -magnitude } else { magnitude }
    }

    fn encode(&self, value: f64) -> u64 {
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        let code = if value.is_finite() { self.nearest_code(value.abs()) } else { u64::MAX };
        if code <= self.largest_code() {
            let unsigned_zero = code == 0 && self.specials == Specials::NegativeZeroIsNan;
            return if unsigned_zero { 0 } else { sign | code };
        }
        let past_largest = sign | (self.largest_code() + 1);
        match self.specials {
            Specials::Ieee if value.is_nan() => past_largest | 1 << (self.mantissa_bits - 1),
            Specials::Ieee | Specials::AllOnesIsNan => past_largest,
            Specials::NegativeZeroIsNan => self.sign_bit(),
            Specials::None => sign | self.largest_code(),
        }
    }

    fn nearest_code(&self, magnitude: f64) -> u64 {
        let exponent = ((magnitude.to_bits() >> 52) as i32 - 1023).max(1 - self.bias);
        let steps = libm::ldexp(magnitude, self.mantissa_bits as i32 - exponent).round_ties_even();
        // A significand that rounds up to the next power of two carries into the exponent.
        (((exponent + self.bias - 1) as u64) << self.mantissa_bits) + steps as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_of_the_narrow_formats_round_trips() {
        for kind in FORMATS.iter().map(|format| format.kind).filter(|kind| kind.bits() <= 16) {
            for bits in 0..1 << kind.bits() {
                let value = kind.decode(bits);
                if value.is_nan() {
                    assert!(kind.decode(kind.encode(value)).is_nan(), "{kind:?} {bits:#x}");
                } else {
                    assert_eq!(kind.encode(value), bits, "{kind:?} {value}");
                }
            }
        }
    }

    #[test]
    fn limits_and_ties_follow_each_format() {
        assert_eq!(FloatKind::F16.largest(), 65504.0);
        assert_eq!(FloatKind::F8E4M3FN.largest(), 448.0);
        assert_eq!(FloatKind::F8E4M3FNUZ.largest(), 240.0);
        assert_eq!(FloatKind::F4E2M1FN.largest(), 6.0);
        assert_eq!(FloatKind::F16.decode(FloatKind::F16.encode(2049.0)), 2048.0);
        assert_eq!(FloatKind::F16.decode(FloatKind::F16.encode(65520.0)), f64::INFINITY);
    }
}
