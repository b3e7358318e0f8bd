//! Rounding for the searches that round every value many times.

use super::Parameters;
use super::blocks::Codebook;
use super::small_float::SmallFloat;
use crate::ir::Storage;

/// The fast twin of [`Parameters::encode`] and [`Parameters::decode`]. It works in `f32`, which every CPU
/// vectorises, and sends ties to even as a running model does. A level is what the scale multiplies: a code less
/// its zero point, or the value of a small float.
#[derive(Clone, Copy, Debug)]
pub struct Levels {
    pub scale: f32,
    pub inverse: f32,
    pub lowest: f32,
    pub highest: f32,
    spacing: Spacing,
}

/// The distance between two levels: `least`, or the share `relative` of the power of two below them.
#[derive(Clone, Copy, Debug)]
struct Spacing {
    least: f32,
    relative: f32,
}

impl Spacing {
    const WHOLE: Self = Self { least: 1.0, relative: 0.0 };

    #[inline]
    fn of(storage: Storage) -> Self {
        match SmallFloat::of(storage) {
            Some(float) => Self { least: float.smallest, relative: float.epsilon() },
            None => Self::WHOLE,
        }
    }

    #[inline(always)]
    fn round(self, steps: f32) -> f32 {
        const EXPONENT_FIELD: u32 = 0x7F80_0000;
        // Adding so many spacings pushes anything finer out of the mantissa.
        const SHIFT: f32 = 1.5 * (1 << 23) as f32;
        let by_size = f32::from_bits(steps.to_bits() & EXPONENT_FIELD) * self.relative;
        let shift = SHIFT * if by_size > self.least { by_size } else { self.least };
        steps + shift - shift
    }
}

impl Levels {
    #[inline]
    pub fn new(Parameters { scale, zero_point }: Parameters, storage: Storage) -> Self {
        Self {
            scale: scale as f32,
            inverse: scale.recip() as f32,
            lowest: (storage.min - zero_point) as f32,
            highest: (storage.max - zero_point) as f32,
            spacing: Spacing::of(storage),
        }
    }

    /// The level that lies nearest to a number of `steps`.
    #[inline]
    pub fn nearest_to_steps(self, steps: f32) -> f32 {
        let raised = if steps > self.lowest { steps } else { self.lowest };
        self.spacing.round(if raised < self.highest { raised } else { self.highest })
    }

    #[inline]
    pub fn nearest(self, value: f32) -> f32 {
        self.nearest_to_steps(value * self.inverse)
    }

    /// What quantizing and dequantizing make of `value`.
    #[inline]
    pub fn round_trip(self, value: f32) -> f32 {
        self.nearest(value) * self.scale
    }
}

/// [`Levels::nearest_to_steps`] in `f64`, in which TensorFlow scores the ranges of a histogram.
#[inline]
pub(super) fn nearest_level(steps: f64, lowest: f64, highest: f64) -> f64 {
    const SHIFT: f64 = 1.5 * (1u64 << 52) as f64;
    steps.max(lowest).min(highest) + SHIFT - SHIFT
}

/// The [`Levels`] of each weight in a row, laid out for vector arithmetic.
pub struct RowLevels {
    pub scales: Vec<f32>,
    inverses: Vec<f32>,
    lowest: Vec<f32>,
    highest: Vec<f32>,
    spacing: Spacing,
    /// Takes the place of the bounds and the spacing.
    codebook: Option<Codebook>,
}

impl RowLevels {
    #[inline(always)]
    pub fn new(parameters: impl Iterator<Item = Parameters>, storage: Storage) -> Self {
        let all: Vec<_> = parameters.map(|grid| Levels::new(grid, storage)).collect();
        Self {
            scales: all.iter().map(|levels| levels.scale).collect(),
            inverses: all.iter().map(|levels| levels.inverse).collect(),
            lowest: all.iter().map(|levels| levels.lowest).collect(),
            highest: all.iter().map(|levels| levels.highest).collect(),
            spacing: Spacing::of(storage),
            codebook: None,
        }
    }

    /// Of a block type, whose `scales` may be negative or zero.
    pub(super) fn of_blocks(scales: Vec<f32>, bounds: [i8; 2], codebook: Option<Codebook>) -> Self {
        let [lowest, highest] = bounds.map(|bound| vec![bound.into(); scales.len()]);
        let inverses = scales.iter().map(|&scale| if scale == 0.0 { 0.0 } else { scale.recip() }).collect();
        Self { scales, inverses, lowest, highest, spacing: Spacing::WHOLE, codebook }
    }

    /// The level of `column` that lies nearest to a number of `steps`.
    #[inline]
    pub fn nearest_to_steps(&self, column: usize, steps: f32) -> f32 {
        let (lowest, highest) = (self.lowest[column], self.highest[column]);
        match &self.codebook {
            Some(codebook) => codebook.nearest([steps])[0],
            None => Levels { scale: 1.0, inverse: 1.0, lowest, highest, spacing: self.spacing }.nearest_to_steps(steps),
        }
    }

    #[inline(always)]
    pub fn nearest(&self, weights: &[f32], levels: &mut [f32]) {
        if let Some(codebook) = &self.codebook {
            for ((level, weight), inverse) in levels.iter_mut().zip(weights).zip(&self.inverses) {
                *level = codebook.nearest([weight * inverse])[0];
            }
            return;
        }
        let grids = self.scales.iter().zip(&self.inverses).zip(self.lowest.iter().zip(&self.highest));
        for ((level, &weight), ((&scale, &inverse), (&lowest, &highest))) in levels.iter_mut().zip(weights).zip(grids) {
            *level = Levels { scale, inverse, lowest, highest, spacing: self.spacing }.nearest(weight);
        }
    }
}
