//! Where each block type keeps its numbers. One table serves both packing and unpacking.

use std::ops::Range;

use super::BlockType;

/// The levels of IQ4_NL and IQ4_XS.
const NON_LINEAR: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// Twice the values of `f4E2M1FN`.
const DOUBLED_E2M1: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

pub(super) struct Layout {
    /// As a file numbers it.
    pub id: u32,
    pub weights: usize,
    pub bytes: usize,
    pub group: usize,
    /// The bytes at which the unit of the scales lies, and that of the minimums.
    pub units_at: &'static [usize],
    pub codes: Field,
    pub scales: Field,
    pub minimums: Field,
    pub codebook: Option<&'static [i8; 16]>,
}

/// A list of small integers, each stored with `bias` added. Without planes, each is minus the bias.
pub(super) struct Field {
    planes: &'static [Plane],
    bias: i8,
}

/// Some bits of each integer from `first` on. `span` integers go into as many bytes, and the next `span` into the bits
/// above them, until those bytes are full.
#[derive(Clone, Copy)]
struct Plane {
    at: usize,
    bits: u8,
    span: usize,
    /// Of these bits in the integer, and of the first integer's in its byte.
    place: u8,
    shift: u8,
    first: usize,
    end: usize,
}

const fn plane(at: usize, bits: u8, span: usize) -> Plane {
    Plane { at, bits, span, place: 0, shift: 0, first: 0, end: usize::MAX }
}

impl Plane {
    const fn above(self, place: u8) -> Self {
        Self { place, ..self }
    }

    const fn shifted(self, shift: u8) -> Self {
        Self { shift, ..self }
    }

    const fn of(self, integers: Range<usize>) -> Self {
        Self { first: integers.start, end: integers.end, ..self }
    }

    /// Shows `visit` each span of a list of `count`: its integers, its first byte and its shift.
    #[inline(always)]
    fn each_span(self, count: usize, mut visit: impl FnMut(Range<usize>, usize, u8)) {
        let (mut byte, mut shift) = (self.at, self.shift);
        for first in (self.first..self.end.min(count)).step_by(self.span) {
            visit(first..first + self.span, byte, shift);
            shift += self.bits;
            if shift >= 8 {
                (byte, shift) = (byte + self.span, 0);
            }
        }
    }

    fn mask(self) -> u8 {
        u8::MAX >> (8 - self.bits)
    }
}

impl Field {
    pub fn bits(&self) -> u8 {
        self.planes.iter().map(|plane| plane.place + plane.bits).max().unwrap_or(0)
    }

    /// The least and the greatest integer. Whole bytes are signed, and kernels may negate them.
    pub fn bounds(&self) -> [i8; 2] {
        match self.bits() {
            8 => [-i8::MAX, i8::MAX],
            bits => [-self.bias, (1 << bits) - 1 - self.bias],
        }
    }

    #[inline(always)]
    pub fn read(&self, block: &[u8], integers: &mut [i8]) {
        integers.fill(-self.bias);
        for plane in self.planes {
            plane.each_span(integers.len(), |span, at, shift| {
                for (integer, byte) in integers[span].iter_mut().zip(&block[at..]) {
                    *integer = integer.wrapping_add(((byte >> shift & plane.mask()) << plane.place).cast_signed());
                }
            });
        }
    }

    /// Into bits that are still zero.
    pub fn write(&self, integers: &[i8], block: &mut [u8]) {
        for plane in self.planes {
            plane.each_span(integers.len(), |span, at, shift| {
                for (integer, byte) in integers[span].iter().zip(&mut block[at..]) {
                    *byte |= ((integer + self.bias).cast_unsigned() >> plane.place & plane.mask()) << shift;
                }
            });
        }
    }
}

const fn field(planes: &'static [Plane], bias: i8) -> Field {
    Field { planes, bias }
}

const fn always(integer: i8) -> Field {
    field(&[], -integer)
}

const Q4_0: Layout = Layout {
    id: 2,
    weights: 32,
    bytes: 18,
    group: 32,
    units_at: &[0],
    codes: field(&[plane(2, 4, 16)], 8),
    scales: always(1),
    minimums: always(0),
    codebook: None,
};

const Q4_1: Layout =
    Layout { id: 3, bytes: 20, units_at: &[0, 2], codes: field(&[plane(4, 4, 16)], 0), minimums: always(-1), ..Q4_0 };

const Q5_0: Layout = Layout { id: 6, bytes: 22, codes: field(&[plane(6, 4, 16), plane(2, 1, 1).above(4)], 16), ..Q4_0 };

const Q5_1: Layout = Layout { id: 7, bytes: 24, codes: field(&[plane(8, 4, 16), plane(4, 1, 1).above(4)], 0), ..Q4_1 };

const Q8_0: Layout = Layout { id: 8, bytes: 34, codes: field(&[plane(2, 8, 32)], 0), ..Q4_0 };

const Q2_K: Layout = Layout {
    id: 10,
    weights: 256,
    bytes: 84,
    group: 16,
    units_at: &[80, 82],
    codes: field(&[plane(16, 2, 32)], 0),
    scales: field(&[plane(0, 4, 16)], 0),
    minimums: field(&[plane(0, 4, 16).shifted(4)], 0),
    codebook: None,
};

const Q3_K: Layout = Layout {
    id: 11,
    bytes: 110,
    units_at: &[108],
    codes: field(&[plane(32, 2, 32), plane(0, 1, 32).above(2)], 4),
    scales: field(&[plane(96, 4, 8), plane(104, 2, 4).above(4)], 32),
    minimums: always(0),
    ..Q2_K
};

const Q4_K: Layout = Layout {
    id: 12,
    weights: 256,
    bytes: 144,
    group: 32,
    units_at: &[0, 2],
    codes: field(&[plane(16, 4, 32)], 0),
    scales: field(&[plane(4, 6, 4).of(0..4), plane(12, 4, 4).of(4..8), plane(4, 2, 4).shifted(6).above(4).of(4..8)], 0),
    minimums: field(
        &[plane(8, 6, 4).of(0..4), plane(12, 4, 4).shifted(4).of(4..8), plane(8, 2, 4).shifted(6).above(4).of(4..8)],
        0,
    ),
    codebook: None,
};

const Q5_K: Layout =
    Layout { id: 13, bytes: 176, codes: field(&[plane(48, 4, 32), plane(16, 1, 32).above(4)], 0), ..Q4_K };

const Q6_K: Layout = Layout {
    id: 14,
    bytes: 210,
    units_at: &[208],
    codes: field(&[plane(0, 4, 64), plane(128, 2, 32).above(4)], 32),
    scales: field(&[plane(192, 8, 16)], 0),
    ..Q3_K
};

const IQ4_NL: Layout = Layout { id: 20, codes: field(&[plane(2, 4, 16)], 0), codebook: Some(&NON_LINEAR), ..Q4_0 };

const IQ4_XS: Layout = Layout {
    id: 23,
    weights: 256,
    bytes: 136,
    codes: field(&[plane(8, 4, 16)], 0),
    scales: field(&[plane(4, 4, 1), plane(2, 2, 1).above(4)], 32),
    ..IQ4_NL
};

const MXFP4: Layout =
    Layout { id: 39, bytes: 17, codes: field(&[plane(1, 4, 16)], 0), codebook: Some(&DOUBLED_E2M1), ..Q4_0 };

impl BlockType {
    pub(super) const fn layout(self) -> &'static Layout {
        match self {
            Self::Q2K => &Q2_K,
            Self::Q3K => &Q3_K,
            Self::Q4K => &Q4_K,
            Self::Q5K => &Q5_K,
            Self::Q6K => &Q6_K,
            Self::Iq4Xs => &IQ4_XS,
            Self::Iq4Nl => &IQ4_NL,
            Self::Q4_0 => &Q4_0,
            Self::Q4_1 => &Q4_1,
            Self::Q5_0 => &Q5_0,
            Self::Q5_1 => &Q5_1,
            Self::Q8_0 => &Q8_0,
            Self::Mxfp4 => &MXFP4,
        }
    }
}
