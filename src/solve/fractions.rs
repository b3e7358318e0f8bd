//! The scales of groups as whole multiples of one unit for each channel, as in llama.cpp's k-quants.
//!
//! A quantized type can only list plain scales. Each of them is exactly `unit * fraction` in `f32`, so the two
//! come back from the list with nothing lost, whatever form a module has been through.

use super::Format;

/// What the widest fraction, of 8 bits, can reach.
const LARGEST_FRACTION: f64 = 256.0;

#[derive(Clone, Debug, PartialEq)]
pub struct Fractions {
    /// For each channel.
    pub units: Vec<f32>,
    /// For each channel of the first group, then of the next. None is less than 1.
    pub fractions: Vec<i16>,
}

impl Fractions {
    /// `scales` are those of each of the `channels` in the first group, then in the next. `None` unless there are
    /// several groups, and each channel's scales are small multiples of one number.
    pub fn of(scales: &[f64], channels: usize) -> Option<Self> {
        if scales.len() <= channels || !scales.len().is_multiple_of(channels) {
            return None;
        }
        let mut units = vec![0.0; channels];
        for group in scales.chunks(channels) {
            for (unit, &scale) in units.iter_mut().zip(group) {
                let scale = Some(scale as f32).filter(|scale| scale.is_normal() && *scale > 0.0)?;
                *unit = common_divisor(scale.into(), *unit)?;
            }
        }
        let mut fractions = Vec::with_capacity(scales.len());
        for (&scale, unit) in scales.iter().zip(units.iter().cycle()) {
            let fraction = f64::from(scale as f32) / unit;
            if fraction > LARGEST_FRACTION {
                return None;
            }
            fractions.push(fraction as i16);
        }
        Some(Self { units: units.into_iter().map(|unit| unit as f32).collect(), fractions })
    }

    pub fn scales(&self) -> impl Iterator<Item = f32> {
        self.fractions.iter().zip(self.units.iter().cycle()).map(|(&fraction, unit)| f32::from(fraction) * unit)
    }

    /// The width that holds every fraction.
    pub fn bits(&self) -> u32 {
        self.fractions.iter().max().map_or(0, |largest| largest.cast_unsigned().next_power_of_two().ilog2())
    }
}

/// Euclid's algorithm, in which every remainder is exact. `None` once the divisor is too small for `scale`.
fn common_divisor(scale: f64, unit: f64) -> Option<f64> {
    let (mut divisor, mut remainder) = (scale, unit);
    while remainder > 0.0 {
        if remainder * LARGEST_FRACTION < scale {
            return None;
        }
        (divisor, remainder) = (remainder, divisor - remainder * (divisor / remainder).floor());
    }
    Some(divisor)
}

/// The unit whose largest multiple of `bits` covers `largest_scale`.
pub(super) fn unit_for(largest_scale: f64, bits: u8) -> f64 {
    short(largest_scale / f64::from(1 << bits))
}

/// Rounded up to 16 significant bits, which leaves `f32` room for a fraction's 8.
fn short(unit: f64) -> f64 {
    f32::from_bits(((unit as f32).to_bits() + 0xFF) & !0xFF).into()
}

impl Format {
    /// `scales`, laid out as for [`Fractions::of`], times a factor for each channel. The codes stay as they are, and
    /// fractions stay fractions. `None` if the format could not store such scales.
    pub fn rescaled(self, scales: &[f64], factors: &[f64]) -> Option<Vec<f64>> {
        if !self.has_free_scales() {
            return None;
        }
        let Some(mut fractions) = self.has_fractions().then(|| Fractions::of(scales, factors.len())).flatten() else {
            return Some(scales.iter().zip(factors.iter().cycle()).map(|(scale, factor)| scale * factor).collect());
        };
        for (unit, factor) in fractions.units.iter_mut().zip(factors) {
            *unit = short(f64::from(*unit) * factor) as f32;
        }
        Some(fractions.scales().map(f64::from).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::solve::{ScaleKind, Sharing};

    #[test]
    fn fractions_come_back_from_their_scales_also_after_rescaling() {
        let units = [unit_for(0.0137, 6), unit_for(911.3, 8)].map(|unit| unit as f32);
        let fractions = Fractions { units: units.into(), fractions: vec![64, 255, 35, 256, 1, 3] };
        let scales: Vec<_> = fractions.scales().map(f64::from).collect();
        assert_eq!(Fractions::of(&scales, 2).as_ref(), Some(&fractions));

        let format = Format { scale: ScaleKind::Fraction { bits: 8 }, ..Format::weight(4, false, Sharing::Group(32)) };
        let stretched = format.rescaled(&scales, &[1.003, 0.37]).unwrap();
        assert_eq!(Fractions::of(&stretched, 2).unwrap().fractions, fractions.fractions);
        assert!((stretched[3] / scales[3] / 0.37 - 1.0).abs() < 1e-4);
    }

    #[test]
    fn unrelated_scales_are_no_fractions() {
        assert_eq!(Fractions::of(&[0.0137, 0.0141], 1), None);
        assert_eq!(Fractions::of(&[257.0, 1.0], 1), None);
        assert_eq!(Fractions::of(&[1.0, 257.0], 1), None);
    }
}
