//! From a range to a scale and a zero point, with TensorFlow's arithmetic to the last digit.

use crate::ir::{FloatKind, Granularity, QuantizedType, Storage};

/// Ranges narrower than this are widened, so that no scale is zero.
const TINY: f64 = 1e-6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range {
    pub min: f64,
    pub max: f64,
}

impl Range {
    /// The ends are `f32`, as a stats op holds them, so a saved range gives the same scale.
    pub fn new(min: f32, max: f32) -> Self {
        Self { min: min.into(), max: max.into() }
    }

    /// The least range that holds all of `ranges`.
    pub fn union(ranges: &[Self]) -> Self {
        let join = |a: Self, b: Self| Self { min: a.min.min(b.min), max: a.max.max(b.max) };
        ranges.iter().copied().reduce(join).unwrap_or(Self::new(0.0, 0.0))
    }

    pub fn rounded(self) -> Self {
        Self::new(self.min as f32, self.max as f32)
    }

    pub fn with_zero(self) -> Self {
        Self { min: self.min.min(0.0), max: self.max.max(0.0) }
    }

    pub fn symmetric(self) -> Self {
        let peak = self.with_zero().max.max(-self.min);
        Self { min: -peak, max: peak }
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self { min: self.min * factor, max: self.max * factor }
    }

    /// The range that an activation's grid spans.
    pub fn for_activation(self) -> Self {
        let range = self.with_zero();
        if range.max - range.min < TINY { Self { min: range.min - TINY, max: range.max + TINY } } else { range }
    }

    /// The range that a constant's grid spans.
    pub fn for_constant(self) -> Self {
        let range = self.with_zero();
        if range.max - range.min > TINY {
            return range;
        }
        Self { min: range.min.min(-TINY / 2.0), max: range.max.max(TINY / 2.0) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Parameters {
    pub scale: f64,
    pub zero_point: i64,
}

impl Parameters {
    /// Spreads the codes of `storage` over `range`, and moves the grid so that zero lies on it.
    pub fn spanning(Range { min, max }: Range, storage: Storage) -> Self {
        if (max - min).abs() < f64::EPSILON {
            return Self { scale: 1.0, zero_point: storage.min };
        }
        let (lowest, highest) = (storage.min as f64, storage.max as f64);
        let scale = (max - min) / (highest - lowest);
        // Of the two equal formulas, take the one with the smaller terms and so the smaller error.
        let from_min = lowest.abs() + (min / scale).abs() < highest.abs() + (max / scale).abs();
        let zero_point = if from_min { lowest - min / scale } else { highest - max / scale };
        Self { scale, zero_point: zero_point.clamp(lowest, highest).round() as i64 }
    }

    /// The finest grid with zero point 0 that covers `range`.
    pub fn centred(range: Range, storage: Storage) -> Self {
        Self { scale: (range.max / storage.max as f64).max(range.min / storage.min as f64), zero_point: 0 }
    }

    /// The code of a constant. Ties go away from zero; only 8 bits add the zero point first.
    #[inline]
    pub fn encode(self, value: f32, storage: Storage) -> i64 {
        // The sum stays below the next integer for anything short of a half.
        let nearest = |real: f64| (real + 0.499_999_999_999_999_94f64.copysign(real)) as i64;
        let steps = f64::from(value) / self.scale;
        let code = match storage.scalar.bits() {
            8 => nearest(steps + self.zero_point as f64),
            _ => nearest(steps).saturating_add(self.zero_point),
        };
        code.clamp(storage.min, storage.max)
    }
}

/// How an activation is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ActivationScheme {
    pub bits: u8,
    pub symmetric: bool,
}

impl ActivationScheme {
    pub fn storage(self) -> Storage {
        Storage::signed(self.bits)
    }

    pub fn parameters(self, range: Range) -> Parameters {
        match self.symmetric {
            true => Parameters::centred(range.symmetric().for_activation(), self.storage()),
            false => Parameters::spanning(range.for_activation(), self.storage()),
        }
    }

    /// The type of a tensor with one range, or with one per index of `axis`.
    pub fn quantized_type(self, ranges: &[Range], axis: Option<usize>) -> QuantizedType {
        let parameters = ranges.iter().map(|&range| self.parameters(range));
        let (scales, zero_points) = parameters.map(|grid| (grid.scale, grid.zero_point)).unzip();
        let granularity = axis.map_or(Granularity::Tensor, Granularity::Axis);
        // Compilers lower no other expressed type, so other floats are converted around the casts.
        QuantizedType { storage: self.storage(), expressed: FloatKind::F32, granularity, scales, zero_points }
    }
}

#[cfg(test)]
#[path = "parameters_tests.rs"]
mod tests;
