//! How numbers are stored: from a range to a scale and a zero point, and from a value to its code.
//!
//! The arithmetic is TensorFlow's to the last digit. No other stage rounds a value to a grid.

use serde::{Deserialize, Serialize};

use super::levels::Levels;
use super::{Range, SmallFloat};
use crate::ir::{BlockType, FloatKind, Granularity, QuantizedType, Scalar, Storage};

/// A row of zeros gets the scale of this peak, so that nothing divides by zero.
pub const LEAST_ROW_PEAK: f32 = 1e-30;

/// The largest code of which two products with unsigned bytes still fit 16 bits.
pub const REDUCED_RANGE: i64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Format {
    pub element: Element,
    pub sharing: Sharing,
    pub scale: ScaleKind,
}

/// A signed integer or a small float. A weight's integer may have any width from 2 to 8 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Element {
    pub bits: u8,
    /// The zero point is 0.
    pub symmetric: bool,
    /// `None` for an integer.
    pub float: Option<FloatKind>,
    /// The codes of a symmetric byte keep to [`REDUCED_RANGE`].
    pub is_reduced: bool,
}

/// Which values share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Sharing {
    Tensor,
    Channel,
    /// This many consecutive rows of a channel. The last group may be shorter.
    Group(usize),
}

/// Where a scale comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum ScaleKind {
    /// Solved from the stored values themselves, as a weight's is.
    Solved,
    /// The same for a group, as a whole multiple of a unit that its channel has: see [`Fractions`](super::Fractions).
    Fraction { bits: u8 },
    /// The same, with only as many significant bits as this float has.
    Float(FloatKind),
    /// Stored among the codes, in the way of this type of GGUF.
    Blocks(BlockType),
    /// Fixed ahead of the values from what samples gave, as an activation's is.
    Calibrated,
    /// Computed by the model for each row, which is divided by it. The cast itself has a scale of 1.
    RunTime,
}

impl Format {
    pub const fn weight(bits: u8, symmetric: bool, sharing: Sharing) -> Self {
        Self { element: Element { bits, symmetric, float: None, is_reduced: false }, sharing, scale: ScaleKind::Solved }
    }

    pub const fn activation(bits: u8, symmetric: bool) -> Self {
        Self { scale: ScaleKind::Calibrated, ..Self::weight(bits, symmetric, Sharing::Tensor) }
    }

    pub const fn run_time(bits: u8) -> Self {
        Self { scale: ScaleKind::RunTime, ..Self::weight(bits, true, Sharing::Tensor) }
    }

    pub fn in_blocks(kind: BlockType) -> Self {
        let plain = Self::weight(kind.bits(), kind.minimum_bounds() == [0, 0], Sharing::Group(kind.group()));
        Self { scale: ScaleKind::Blocks(kind), ..plain }
    }

    pub fn block_type(self) -> Option<BlockType> {
        if let ScaleKind::Blocks(kind) = self.scale { Some(kind) } else { None }
    }

    /// The same with floats of this `kind` for its elements.
    pub fn in_floats(self, kind: FloatKind) -> Self {
        Self {
            element: Element { bits: kind.bits() as u8, symmetric: true, float: Some(kind), is_reduced: false },
            ..self
        }
    }

    pub fn small_float(self) -> Option<SmallFloat> {
        SmallFloat::of(self.storage())
    }

    /// False if a scale cannot be multiplied by any factor that one likes.
    pub fn has_free_scales(self) -> bool {
        !matches!(self.scale, ScaleKind::Float(_) | ScaleKind::Blocks(_))
    }

    pub fn has_fractions(self) -> bool {
        matches!(self.scale, ScaleKind::Fraction { .. })
    }

    pub fn is_run_time(self) -> bool {
        self.scale == ScaleKind::RunTime
    }

    /// The grid that the model gives a row at run time, if `peak` is its largest magnitude.
    pub fn levels_of_row(self, peak: f32) -> Levels {
        let scale = f64::from(peak.max(LEAST_ROW_PEAK)) / self.storage().max as f64;
        Levels::new(Parameters { scale, zero_point: 0 }, self.storage())
    }

    pub fn bits(self) -> u8 {
        self.element.bits
    }

    /// Eight-bit kernels want symmetric weights without -128. Fewer bits cannot spare a code.
    pub fn storage(self) -> Storage {
        if let Some(kind) = self.element.float {
            return Storage::full(Scalar::Float(kind));
        }
        let full = Storage::signed(self.bits());
        if self.element.is_reduced {
            return Storage { min: -REDUCED_RANGE, max: REDUCED_RANGE, ..full };
        }
        let is_weight = !matches!(self.scale, ScaleKind::Calibrated | ScaleKind::RunTime);
        let is_narrowed = is_weight && self.element.symmetric && self.bits() == 8;
        if is_narrowed { full.narrowed() } else { full }
    }

    /// The finest grid that covers `range`.
    pub fn parameters(self, range: Range) -> Parameters {
        self.parameters_in(self.storage(), range)
    }

    /// The same for a loop, which finds the format's `storage` once.
    #[inline(always)]
    pub(super) fn parameters_in(self, storage: Storage, range: Range) -> Parameters {
        match (self.scale, self.element.symmetric) {
            (ScaleKind::Calibrated, true) => Parameters::centred(range.symmetric().for_activation(), storage),
            (ScaleKind::Calibrated, false) => Parameters::spanning(range.for_activation(), storage),
            (ScaleKind::RunTime, _) => Parameters::UNIT,
            (_, true) if self.bits() == 8 => Parameters::centred(range.symmetric().for_constant(), storage),
            (_, true) => Parameters::centred(range.for_constant(), storage),
            (_, false) => Parameters::spanning(range.for_constant(), storage),
        }
    }

    /// The finest grid for a weight's `range` whose scale can be stored. `unit` is that of its channel's fractions.
    #[inline(always)]
    pub(super) fn storable_parameters(self, storage: Storage, range: Range, unit: f64) -> Parameters {
        let exact = self.parameters_in(storage, range);
        let scale = match self.scale {
            ScaleKind::Fraction { bits } => (exact.scale / unit).ceil().clamp(1.0, f64::from(1 << bits)) * unit,
            ScaleKind::Float(kind) => {
                let dropped = (1 << (f64::MANTISSA_DIGITS - 1 - kind.field_bits().1)) - 1;
                f64::from_bits((exact.scale.to_bits() + dropped) & !dropped)
            }
            ScaleKind::Solved | ScaleKind::Blocks(_) | ScaleKind::Calibrated | ScaleKind::RunTime => return exact,
        };
        if self.element.symmetric {
            return Parameters { scale, zero_point: 0 };
        }
        // The codes that a coarser scale has to spare go to both ends.
        let (lowest, highest) = (storage.min as f64, storage.max as f64);
        let zero_point = lowest.midpoint(highest) - (range.min + range.max) / 2.0 / scale;
        Parameters { scale, zero_point: nearest(zero_point.clamp(lowest, highest)) }
    }

    pub fn levels(self, range: Range) -> Levels {
        Levels::new(self.parameters(range), self.storage())
    }

    /// Compilers lower no expressed type but `f32`, so other floats are converted around the casts.
    pub fn quantized_type(self, parameters: impl Iterator<Item = Parameters>, axis: Option<usize>) -> QuantizedType {
        let (scales, zero_points) = parameters.map(|grid| (grid.scale, grid.zero_point)).unzip();
        let granularity = axis.map_or(Granularity::Tensor, Granularity::Axis);
        QuantizedType { storage: self.storage(), expressed: FloatKind::F32, granularity, scales, zero_points }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Parameters {
    pub scale: f64,
    pub zero_point: i64,
}

impl Parameters {
    pub const UNIT: Self = Self { scale: 1.0, zero_point: 0 };

    /// Spreads the codes of `storage` over `range`, and moves the grid so that zero lies on it.
    #[inline(always)]
    pub fn spanning(Range { min, max }: Range, storage: Storage) -> Self {
        if (max - min).abs() < f64::EPSILON {
            return Self { scale: 1.0, zero_point: storage.min };
        }
        let (lowest, highest) = (storage.min as f64, storage.max as f64);
        let scale = (max - min) / (highest - lowest);
        // Of the two equal formulas, take the one with the smaller terms and so the smaller error.
        let from_min = lowest.abs() + (min / scale).abs() < highest.abs() + (max / scale).abs();
        let zero_point = if from_min { lowest - min / scale } else { highest - max / scale };
        Self { scale, zero_point: nearest(zero_point.clamp(lowest, highest)) }
    }

    /// The finest grid with zero point 0 that covers `range`.
    pub fn centred(range: Range, storage: Storage) -> Self {
        Self { scale: (range.max / storage.max as f64).max(range.min / storage.min as f64), zero_point: 0 }
    }

    /// The code of a constant. Ties go away from zero; only 8 bits add the zero point first. It is the plain twin
    /// of [`Levels`].
    #[cfg(test)]
    pub fn encode(self, value: f32, storage: Storage) -> i64 {
        let steps = f64::from(value) / self.scale;
        let code = match storage.scalar.bits() {
            8 => nearest(steps + self.zero_point as f64),
            _ => nearest(steps).saturating_add(self.zero_point),
        };
        code.clamp(storage.min, storage.max)
    }

    /// [`Self::encode`] for a row of finite weights with a grid each. It stays in `f64`, which vectorises.
    #[inline(always)]
    pub(super) fn encode_row(grids: &[Self], values: &[f32], storage: Storage, codes: &mut [i8]) {
        if let Some(float) = SmallFloat::of(storage) {
            for ((code, &value), &grid) in codes.iter_mut().zip(values).zip(grids) {
                *code = float.encode(Levels::new(grid, storage).nearest(value));
            }
            return;
        }
        // Adding this leaves a whole number in the low bits of the mantissa.
        const SHIFT: f64 = 1.5 * (1u64 << 52) as f64;
        let (lowest, highest, adds_first) = (storage.min as f64, storage.max as f64, storage.scalar.bits() == 8);
        for ((code, &value), grid) in codes.iter_mut().zip(values).zip(grids) {
            let zero_point = grid.zero_point as f64;
            let (before, after) = if adds_first { (zero_point, 0.0) } else { (0.0, zero_point) };
            let steps = f64::from(value) / grid.scale + before;
            let rounded = (steps + ALMOST_HALF.copysign(steps)).trunc() + after;
            *code = (rounded.max(lowest).min(highest) + SHIFT).to_bits() as i8;
        }
    }

    #[inline]
    pub fn decode(self, code: i64) -> f32 {
        (code - self.zero_point) as f32 * self.scale as f32
    }
}

/// Added to anything short of a half, this stays below the next integer.
const ALMOST_HALF: f64 = 0.499_999_999_999_999_94;

/// Ties go away from zero. Unlike `f64::round`, this calls no library.
#[inline]
fn nearest(real: f64) -> i64 {
    (real + ALMOST_HALF.copysign(real)) as i64
}

#[cfg(test)]
#[path = "format_tests.rs"]
mod tests;
