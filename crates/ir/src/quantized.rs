//! `!quant.uniform`: a stored integer `q` stands for `(q - zero_point) * scale`.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{FloatKind, PagedList, Pager, Scalar, Signedness, spell_f64};

/// The integers of a quantized type, and the part of their range that is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Storage {
    pub scalar: Scalar,
    pub min: i64,
    pub max: i64,
    /// Written `u8`, not `ui8`. Consumers treat the two differently, so the spelling is kept.
    pub short_unsigned: bool,
}

impl Storage {
    /// The whole range of `scalar`.
    pub fn full(scalar: Scalar) -> Self {
        let bits = scalar.bits().min(32);
        let (min, max) = match scalar {
            Scalar::Float(kind) => (-kind.largest() as i64, kind.largest() as i64),
            _ if scalar.is_unsigned() => (0, (1 << bits) - 1),
            _ => (-(1 << (bits - 1)), (1 << (bits - 1)) - 1),
        };
        Self { scalar, min, max, short_unsigned: false }
    }

    /// Compilers know integers of 4, 8, 16 and 32 bits, so any other width is a range within the next of those.
    pub fn signed(bits: u8) -> Self {
        Self { scalar: Scalar::int(bits.next_power_of_two().max(4)), ..Self::full(Scalar::int(bits)) }
    }

    /// The width that its codes need, which may be less than the scalar has.
    pub fn bits(self) -> u8 {
        if !self.scalar.is_integer() || self.scalar.is_unsigned() {
            return self.scalar.bits() as u8;
        }
        let magnitude = self.max.max(!self.min).max(1);
        magnitude.ilog2() as u8 + 2
    }

    /// Gives up the lowest code, which makes a signed range symmetric.
    pub fn narrowed(self) -> Self {
        Self { min: self.min + 1, ..self }
    }
}

/// Which elements share a scale and a zero point.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Granularity {
    Tensor,
    Axis(usize),
    /// Sub-channel: `blocks` holds (axis, block size), and the parameters form a row-major grid
    /// of shape `grid`, which has the tensor's rank.
    Blocks {
        blocks: Vec<(usize, usize)>,
        grid: Vec<usize>,
    },
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct QuantizedType {
    pub storage: Storage,
    pub expressed: FloatKind,
    pub granularity: Granularity,
    pub scales: PagedList<f64>,
    /// As many as there are scales.
    pub zero_points: PagedList<i64>,
}

impl QuantizedType {
    /// With its scales and zero points in temporary files of `pager`, if they are many.
    pub fn parked(self, pager: Option<&Arc<Pager>>) -> Self {
        Self { scales: self.scales.parked(pager), zero_points: self.zero_points.parked(pager), ..self }
    }

    fn write_parameter(&self, f: &mut fmt::Formatter<'_>, index: usize) -> fmt::Result {
        f.write_str(&spell_f64(self.scales[index]))?;
        match self.zero_points[index] {
            0 => Ok(()),
            zero_point => write!(f, ":{zero_point}"),
        }
    }

    fn write_grid(&self, f: &mut fmt::Formatter<'_>, grid: &[usize], first: usize, separator: &str) -> fmt::Result {
        let Some((&count, inner)) = grid.split_first() else {
            return self.write_parameter(f, first);
        };
        let stride: usize = inner.iter().product();
        f.write_str("{")?;
        for index in 0..count {
            f.write_str(if index == 0 { "" } else { separator })?;
            self.write_grid(f, inner, first + index * stride, separator)?;
        }
        f.write_str("}")
    }
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.scalar {
            Scalar::Int(Signedness::Unsigned, bits) if self.short_unsigned => write!(f, "u{bits}")?,
            scalar => scalar.fmt(f)?,
        }
        let full = Self::full(self.scalar);
        if (self.min, self.max) != (full.min, full.max) {
            write!(f, "<{}:{}>", self.min, self.max)?;
        }
        Ok(())
    }
}

impl fmt::Display for QuantizedType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "!quant.uniform<{}:{}", self.storage, self.expressed.name())?;
        match &self.granularity {
            Granularity::Tensor => {
                f.write_str(", ")?;
                self.write_parameter(f, 0)?;
            }
            Granularity::Axis(axis) => {
                write!(f, ":{axis}, ")?;
                self.write_grid(f, &[self.scales.len()], 0, ",")?;
            }
            Granularity::Blocks { blocks, grid } => {
                let blocks: Vec<_> = blocks.iter().map(|(axis, size)| format!("{axis}:{size}")).collect();
                write!(f, ":{{{}}}, ", blocks.join(", "))?;
                self.write_grid(f, grid, 0, ", ")?;
            }
        }
        f.write_str(">")
    }
}
