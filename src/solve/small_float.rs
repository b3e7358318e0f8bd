//! The codes of floats of 8 bits or fewer, fast enough for every weight of a model.

use crate::ir::{FloatKind, Scalar, Storage};

const F32_MANTISSA_BITS: u32 = f32::MANTISSA_DIGITS - 1;

/// The fast twin of [`FloatKind::encode`] and [`FloatKind::decode`], for finite values that the format holds.
#[derive(Clone, Copy, Debug)]
pub struct SmallFloat {
    exponent_bits: u32,
    mantissa_bits: u32,
    /// The least value above zero.
    pub smallest: f32,
}

impl SmallFloat {
    #[inline]
    pub fn of(storage: Storage) -> Option<Self> {
        let Scalar::Float(kind) = storage.scalar else { return None };
        Some(Self::new(kind))
    }

    #[inline]
    fn new(kind: FloatKind) -> Self {
        let (exponent_bits, mantissa_bits) = kind.field_bits();
        let bias = (1 << (exponent_bits - 1)) - 1;
        Self { exponent_bits, mantissa_bits, smallest: 1.0 / (1 << (bias - 1 + mantissa_bits)) as f32 }
    }

    /// The distance from 1 to the next value.
    #[inline]
    pub fn epsilon(self) -> f32 {
        1.0 / (1 << self.mantissa_bits) as f32
    }

    /// The power of the rounding error over that of the values, if those spread over several octaves.
    pub fn relative_noise(self) -> f64 {
        /// The mean of `1 / m^2`, for a significand `m` whose logarithm is uniform.
        const MEAN_INVERSE_SQUARE: f64 = 0.541;
        f64::from(self.epsilon()).powi(2) / 12.0 * MEAN_INVERSE_SQUARE
    }

    #[inline]
    pub fn encode(self, level: f32) -> i8 {
        let least_normal = self.smallest / self.epsilon();
        let magnitude = if level.abs() < least_normal {
            (level.abs() / self.smallest) as u32
        } else {
            let past_least_normal = level.abs().to_bits() - least_normal.to_bits();
            (past_least_normal >> (F32_MANTISSA_BITS - self.mantissa_bits)) + (1 << self.mantissa_bits)
        };
        (magnitude | u32::from(level < 0.0) << (self.exponent_bits + self.mantissa_bits)) as i8
    }

    #[inline]
    pub fn decode(self, code: i8) -> f32 {
        let sign_bit = 1 << (self.exponent_bits + self.mantissa_bits);
        let magnitude = code as u32 & (sign_bit - 1);
        let value = match magnitude.checked_sub(1 << self.mantissa_bits) {
            None => magnitude as f32 * self.smallest,
            Some(past_least_normal) => {
                let least_normal = (self.smallest / self.epsilon()).to_bits();
                f32::from_bits(least_normal + (past_least_normal << (F32_MANTISSA_BITS - self.mantissa_bits)))
            }
        };
        if code as u32 & sign_bit == 0 { value } else { -value }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::solve::Parameters;
    use crate::solve::levels::Levels;

    #[test]
    fn rounding_and_codes_are_those_of_the_exact_conversion() {
        for kind in [FloatKind::F4E2M1FN, FloatKind::F8E4M3FN, FloatKind::F8E5M2] {
            let (float, levels) =
                (SmallFloat::new(kind), Levels::new(Parameters::UNIT, Storage::full(Scalar::Float(kind))));
            // Every level and every tie, and values beyond the largest.
            for value in (-24..18).flat_map(|octave| (32..64).map(move |steps| steps as f32 * 2f32.powi(octave - 5))) {
                for value in [value, -value] {
                    let exact = kind.decode(kind.encode(f64::from(value).clamp(-kind.largest(), kind.largest())));
                    let code = float.encode(levels.nearest(value));
                    assert_eq!(kind.decode(u64::from(code as u8)), exact, "{kind:?} {value}");
                    assert_eq!(f64::from(float.decode(code)), exact, "{kind:?} {value}");
                }
            }
        }
    }
}
