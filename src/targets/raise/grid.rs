//! The scale and zero point of an activation, as runtimes store them.

use crate::ir::{Granularity, QuantizedType, Scalar, Storage};
use crate::solve::{Format, Range};

pub const I16: Scalar = Scalar::int(16);
pub const U8: Scalar = Scalar::unsigned(8);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    pub scalar: Scalar,
    pub scale: f32,
    pub zero_point: i64,
}

impl Grid {
    /// `None` for a type that no kernel takes. Unsigned bytes become signed ones with the same values.
    pub fn of(ty: &QuantizedType) -> Option<Self> {
        let grid = Self { scalar: ty.storage.scalar, scale: ty.scales[0] as f32, zero_point: ty.zero_points[0] };
        let grid = if grid.scalar == U8 {
            Self { scalar: Scalar::I8, zero_point: grid.zero_point - 128, ..grid }
        } else {
            grid
        };
        let has_kernels = grid.scalar == Scalar::I8 || (grid.scalar == I16 && grid.zero_point == 0);
        (has_kernels && ty.granularity == Granularity::Tensor).then_some(grid)
    }

    /// The finest grid of `scalar` that covers `range`.
    pub fn covering(range: Range, scalar: Scalar) -> Self {
        let parameters = Format::activation(scalar.bits() as u8, scalar == I16).parameters(range);
        Self { scalar, scale: parameters.scale as f32, zero_point: parameters.zero_point }
    }

    /// The values of the lowest and the highest code.
    pub fn range(self) -> Range {
        let storage = Storage::full(self.scalar);
        let [min, max] = [storage.min, storage.max].map(|code| (code - self.zero_point) as f64 * f64::from(self.scale));
        Range { min, max }
    }

    pub fn code(self, value: f32) -> f64 {
        let storage = Storage::full(self.scalar);
        let code = f64::from((value / self.scale).round_ties_even()) + self.zero_point as f64;
        code.clamp(storage.min as f64, storage.max as f64)
    }

    /// A grid of `scalar` that holds every value of this one exactly.
    pub fn widened_to(self, scalar: Scalar) -> Self {
        if self.scalar == scalar { self } else { Self { scalar, scale: self.scale / 128.0, zero_point: 0 } }
    }

    /// The same values under the codes 0 to 255.
    pub fn unsigned(self) -> Self {
        Self { scalar: U8, zero_point: self.zero_point + 128, ..self }
    }
}
