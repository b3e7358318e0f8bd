//! How numbers are stored: from a range to a scale and a zero point, and from a value to its code.
//!
//! The arithmetic is TensorFlow's to the last digit. No other stage rounds a value to a grid.

use super::Range;
use crate::ir::{FloatKind, Granularity, QuantizedType, Storage};

/// A row of zeros gets the scale of this peak, so that nothing divides by zero.
pub const LEAST_ROW_PEAK: f32 = 1e-30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Format {
    pub element: Element,
    pub sharing: Sharing,
    pub scale: ScaleKind,
}

/// A signed integer. A weight's may have any width from 2 to 8 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    pub bits: u8,
    /// The zero point is 0.
    pub symmetric: bool,
}

/// Which values share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    Tensor,
    Channel,
    /// This many consecutive rows of a channel. The last group may be shorter.
    Group(usize),
}

/// Where a scale comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScaleKind {
    /// Solved from the stored values themselves, as a weight's is.
    Solved,
    /// Fixed ahead of the values from what samples gave, as an activation's is.
    Calibrated,
    /// Computed by the model for each row, which is divided by it. The cast itself has a scale of 1.
    RunTime,
}

impl Format {
    pub const fn weight(bits: u8, symmetric: bool, sharing: Sharing) -> Self {
        Self { element: Element { bits, symmetric }, sharing, scale: ScaleKind::Solved }
    }

    pub const fn activation(bits: u8, symmetric: bool) -> Self {
        Self { element: Element { bits, symmetric }, sharing: Sharing::Tensor, scale: ScaleKind::Calibrated }
    }

    pub const fn run_time(bits: u8) -> Self {
        Self { element: Element { bits, symmetric: true }, sharing: Sharing::Tensor, scale: ScaleKind::RunTime }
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
        let full = Storage::signed(self.bits());
        let is_narrowed = self.scale == ScaleKind::Solved && self.element.symmetric && self.bits() == 8;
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
            (ScaleKind::Solved, true) if self.bits() == 8 => {
                Parameters::centred(range.symmetric().for_constant(), storage)
            }
            (ScaleKind::Solved, true) => Parameters::centred(range.for_constant(), storage),
            (ScaleKind::Solved, false) => Parameters::spanning(range.for_constant(), storage),
        }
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

    /// The codes, scales and zero points of a matrix.
    pub fn stored_bytes(self, rows: usize, channels: usize) -> f64 {
        const SCALE_BITS: usize = 32;
        let scales = match self.sharing {
            Sharing::Tensor => 1,
            Sharing::Channel => channels,
            Sharing::Group(size) => channels * rows.div_ceil(size),
        };
        let bits = usize::from(self.bits());
        let zero_point_bits = if self.element.symmetric { 0 } else { bits };
        (rows * channels * bits + scales * (SCALE_BITS + zero_point_bits)) as f64 / 8.0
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

    /// The code of a constant. Ties go away from zero; only 8 bits add the zero point first.
    #[inline]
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

/// The fast twin of [`Parameters::encode`] and [`Parameters::decode`], for searches that round every
/// value many times. It works in `f32`, which every CPU vectorises, and sends ties to even as a
/// running model does. A level is a code less its zero point.
#[derive(Clone, Copy, Debug)]
pub struct Levels {
    pub scale: f32,
    pub inverse: f32,
    pub lowest: f32,
    pub highest: f32,
}

impl Levels {
    #[inline]
    pub fn new(Parameters { scale, zero_point }: Parameters, storage: Storage) -> Self {
        Self {
            scale: scale as f32,
            inverse: scale.recip() as f32,
            lowest: (storage.min - zero_point) as f32,
            highest: (storage.max - zero_point) as f32,
        }
    }

    /// The level that lies nearest to a number of `steps`.
    #[inline]
    pub fn nearest_to_steps(self, steps: f32) -> f32 {
        // Adding this pushes the fraction out of the mantissa.
        const SHIFT: f32 = 1.5 * (1 << 23) as f32;
        let raised = if steps > self.lowest { steps } else { self.lowest };
        let clamped = if raised < self.highest { raised } else { self.highest };
        clamped + SHIFT - SHIFT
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
        }
    }

    pub fn column(&self, column: usize) -> Levels {
        let (scale, inverse) = (self.scales[column], self.inverses[column]);
        Levels { scale, inverse, lowest: self.lowest[column], highest: self.highest[column] }
    }

    #[inline(always)]
    pub fn nearest(&self, weights: &[f32], levels: &mut [f32]) {
        let grids = self.scales.iter().zip(&self.inverses).zip(self.lowest.iter().zip(&self.highest));
        for ((level, &weight), ((&scale, &inverse), (&lowest, &highest))) in levels.iter_mut().zip(weights).zip(grids) {
            *level = Levels { scale, inverse, lowest, highest }.nearest(weight);
        }
    }
}

#[cfg(test)]
#[path = "format_tests.rs"]
mod tests;
