//! The scale of each group, as a ratio to a scale with which its whole channel fits in bytes.

use half::f16;

use super::packed::Load;
use crate::ir::{Builder, FloatKind, Scalar, Tensor, Value};
use crate::solve::Fractions;

const F16: Scalar = Scalar::Float(FloatKind::F16);

const LARGEST_BYTE: f64 = super::LARGEST_BYTE as f64;

/// The share, 1 dB, that rounding to bytes may add to the noise of the average group.
const MOST_ADDED_NOISE: f64 = 0.25;

pub struct Ratios {
    /// `[groups, channels]`: integers if there are `factors`, and otherwise the ratios themselves in `f16`.
    of_groups: Tensor,
    /// For each channel, in `f16`.
    factors: Option<Tensor>,
    /// False if a channel's groups differ too much in size to share its bytes.
    pub fit_bytes: bool,
}

impl Ratios {
    /// `levels` tell how far each group's codes reach. Also returns each channel's scale. `None` if 16 bits cannot
    /// hold the ratios.
    pub fn new(
        scales: &[f64],
        fractions: Option<Fractions>,
        levels: &[u8],
        channels: usize,
    ) -> Option<(Self, Vec<f64>)> {
        let (mut ratios, channel_scales) = match fractions {
            Some(fractions) => Self::of_fractions(&fractions, levels),
            None => Self::of_any_scales(scales, levels, channels)?,
        };
        // A group of zeros loses nothing, and a few groups of almost nothing must not decide for all.
        let places = (0..levels.len()).filter(|&place| levels[place] > 0);
        let added_noise: f64 = places.map(|place| f64::from(ratios.at(place)).powi(-2).min(1.0)).sum();
        ratios.fit_bytes = added_noise <= MOST_ADDED_NOISE * levels.len() as f64;
        Some((ratios, channel_scales))
    }

    fn of_fractions(scales: &Fractions, levels: &[u8]) -> (Self, Vec<f64>) {
        let channels = scales.units.len();
        let mut reaches = vec![1.0f64; channels];
        for (place, (&level, &fraction)) in levels.iter().zip(&scales.fractions).enumerate() {
            let reach = &mut reaches[place % channels];
            *reach = reach.max(f64::from(level) * f64::from(fraction));
        }
        // Rounding a factor moves the largest byte by far less than a half.
        let factors: Vec<_> = reaches.iter().map(|reach| f16::from_f64(LARGEST_BYTE / reach)).collect();
        let channel_scales =
            scales.units.iter().zip(&factors).map(|(&unit, factor)| f64::from(unit) / factor.to_f64()).collect();
        let scalar = Scalar::int(if scales.bits() < 7 { 8 } else { 16 });
        let fractions = scales.fractions.iter().map(|&fraction| fraction as u64);
        let of_groups = Tensor::from_bits(scalar, &[levels.len() / channels, channels], fractions);
        (
            Self { of_groups, factors: Some(Tensor::from_vec(F16, &[channels], factors)), fit_bytes: true },
            channel_scales,
        )
    }

    fn of_any_scales(group_scales: &[f64], levels: &[u8], channels: usize) -> Option<(Self, Vec<f64>)> {
        let group_scales: Vec<_> = group_scales.iter().map(|&scale| as_stored(scale)).collect();
        let mut scales = vec![f64::from(f32::MIN_POSITIVE); channels];
        for (place, &level) in levels.iter().enumerate() {
            let scale = &mut scales[place % channels];
            *scale = scale.max(f64::from(level) * group_scales[place] / LARGEST_BYTE);
        }
        let mut ratios = Vec::new();
        for (place, &level) in levels.iter().enumerate() {
            // A group of zeros may have any scale.
            let ratio = if level == 0 { LARGEST_BYTE } else { group_scales[place] / scales[place % channels] };
            ratios.push(f16::from_f64(ratio));
        }
        let vanishing = ratios.iter().filter(|ratio| !ratio.is_normal()).count();
        if vanishing > ratios.len() / 100 {
            return None;
        }
        let of_groups = Tensor::from_vec(F16, &[levels.len() / channels, channels], ratios);
        Some((Self { of_groups, factors: None, fit_bytes: true }, scales))
    }

    /// `place` counts each channel of the first group, then of the next.
    pub fn at(&self, place: usize) -> f32 {
        let Some(factors) = &self.factors else { return self.of_groups.data::<f16>()[place].to_f32() };
        self.of_groups.integer_at(place) as f32 * factors.data::<f16>()[place % factors.len()].to_f32()
    }

    /// `[groups, channels]` floats.
    pub fn emit(&self, builder: &mut Builder, load: &mut Load) -> Value {
        let of_groups = load(builder, &self.of_groups);
        let of_groups = builder.convert(of_groups, Scalar::F32);
        let Some(factors) = &self.factors else { return of_groups };
        let factors = load(builder, factors);
        let factors = builder.convert(factors, Scalar::F32);
        let factors = builder.broadcast_like(factors, &[1], of_groups);
        builder.binary("stablehlo.multiply", of_groups, factors)
    }
}

/// With the 11 bits that a weights file keeps, so that a module gives the same bytes before and after it has been in one.
fn as_stored(scale: f64) -> f64 {
    let (fraction, exponent) = libm::frexpf(scale as f32);
    libm::ldexp(f16::from_f32(fraction).to_f64(), exponent)
}
