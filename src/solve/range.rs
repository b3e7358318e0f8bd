//! The interval that a grid of codes has to cover.

use serde::{Deserialize, Serialize};

/// Magnitudes from here up are infinities or mask sentinels, in any model.
pub const CEILING: f32 = 1e30;

/// Ranges narrower than this are widened, so that no scale is zero.
const TINY: f64 = 1e-6;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Range {
    pub min: f64,
    pub max: f64,
}

impl Range {
    /// The ends are `f32`, as a stats op holds them, so a saved range gives the same scale.
    #[inline]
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

    #[inline]
    pub fn with_zero(self) -> Self {
        Self { min: self.min.min(0.0), max: self.max.max(0.0) }
    }

    #[inline]
    pub fn symmetric(self) -> Self {
        let peak = self.with_zero().max.max(-self.min);
        Self { min: -peak, max: peak }
    }

    pub fn width(self) -> f64 {
        self.max - self.min
    }

    /// The part that lies inside `bounds`.
    pub fn within(self, bounds: Self) -> Self {
        Self { min: self.min.max(bounds.min), max: self.max.min(bounds.max) }
    }

    #[inline]
    pub fn scaled(self, factor: f64) -> Self {
        Self { min: self.min * factor, max: self.max * factor }
    }

    /// The range that an activation's grid spans.
    pub fn for_activation(self) -> Self {
        let range = self.with_zero();
        if range.max - range.min < TINY { Self { min: range.min - TINY, max: range.max + TINY } } else { range }
    }

    /// The range that a constant's grid spans.
    #[inline]
    pub fn for_constant(self) -> Self {
        let range = self.with_zero();
        if range.max - range.min > TINY {
            return range;
        }
        Self { min: range.min.min(-TINY / 2.0), max: range.max.max(TINY / 2.0) }
    }
}
