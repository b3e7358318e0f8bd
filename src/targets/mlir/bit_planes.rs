//! Signed codes of any width up to 8 bits, packed so that shifts alone take them apart.
//!
//! A width is split into planes of 4, 2 and 1 bits, each of which fills whole bytes. Codes are `[outer, rows, inner]`,
//! and a byte holds codes of different rows, so that the last axis stays whole for vectors. The planes follow each
//! other along the rows, the most significant first. Within one, the lowest bits of the bytes hold the first rows.

use std::collections::HashMap;

use rayon::prelude::*;

use crate::ir::{Builder, Scalar, Value};

/// How `rows` codes of `bits` each are packed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BitPlanes {
    pub bits: u8,
    pub rows: usize,
}

#[derive(Clone, Copy)]
struct Plane {
    bits: u8,
    /// How many bits of a code lie in the planes after it.
    below: u8,
    first_byte_row: usize,
    byte_rows: usize,
}

impl Plane {
    fn codes_per_byte(self) -> usize {
        usize::from(8 / self.bits)
    }

    /// The row of bytes that holds code number `row`, and the position of its lowest bit there.
    fn place_of(self, row: usize) -> (usize, u8) {
        (self.first_byte_row + row % self.byte_rows, (row / self.byte_rows) as u8 * self.bits)
    }

    /// The first plane holds the sign.
    fn shift_right(self) -> &'static str {
        if self.first_byte_row == 0 { "stablehlo.shift_right_arithmetic" } else { "stablehlo.shift_right_logical" }
    }
}

impl BitPlanes {
    /// `None` unless every plane fills whole bytes.
    pub fn new(bits: u8, rows: usize) -> Option<Self> {
        let narrowest = 1 << bits.trailing_zeros().min(3);
        ((2..=8).contains(&bits) && rows > 0 && rows.is_multiple_of(8 / narrowest)).then_some(Self { bits, rows })
    }

    pub fn byte_rows(self) -> usize {
        self.rows * usize::from(self.bits) / 8
    }

    fn planes(self) -> Vec<Plane> {
        let (mut planes, mut first_byte_row) = (Vec::new(), 0);
        for bits in [8, 4, 2, 1].into_iter().filter(|width| self.bits & width != 0) {
            let byte_rows = self.rows * usize::from(bits) / 8;
            planes.push(Plane { bits, below: self.bits & (bits - 1), first_byte_row, byte_rows });
            first_byte_row += byte_rows;
        }
        planes
    }

    pub fn pack(self, codes: &[i8], inner: usize) -> Vec<i8> {
        let (planes, mut packed) = (self.planes(), vec![0; codes.len() / self.rows * self.byte_rows()]);
        let blocks = packed.par_chunks_mut(self.byte_rows() * inner).zip(codes.par_chunks(self.rows * inner));
        blocks.with_min_len(self.blocks_per_task(inner)).for_each(|(packed, codes)| {
            for plane in &planes {
                for (row, codes) in codes.chunks(inner).enumerate() {
                    let (byte_row, position) = plane.place_of(row);
                    for (byte, code) in packed[byte_row * inner..].iter_mut().zip(codes) {
                        let field = (code >> plane.below).cast_unsigned() & (u8::MAX >> (8 - plane.bits));
                        *byte |= (field << position).cast_signed();
                    }
                }
            }
        });
        packed
    }

    pub fn unpack(self, packed: &[i8], inner: usize) -> Vec<i8> {
        let (planes, mut codes) = (self.planes(), vec![0; packed.len() / self.byte_rows() * self.rows]);
        let blocks = codes.par_chunks_mut(self.rows * inner).zip(packed.par_chunks(self.byte_rows() * inner));
        blocks.with_min_len(self.blocks_per_task(inner)).for_each(|(codes, packed)| {
            for (number, plane) in planes.iter().enumerate() {
                let unused = 8 - plane.bits;
                for (row, codes) in codes.chunks_mut(inner).enumerate() {
                    let (byte_row, position) = plane.place_of(row);
                    for (code, byte) in codes.iter_mut().zip(&packed[byte_row * inner..]) {
                        let raised: i8 = byte << (unused - position);
                        let field = if number == 0 { raised >> unused } else { (raised as u8 >> unused) as i8 };
                        *code |= field << plane.below;
                    }
                }
            }
        });
        codes
    }

    fn blocks_per_task(self, inner: usize) -> usize {
        (1usize << 16).div_ceil(self.rows * inner)
    }

    /// The twin of [`Self::unpack`] in StableHLO, which compilers fuse into one loop. The rows of its result lie
    /// along two axes: `[outer, codes of a byte of the first plane, its rows of bytes, inner]`.
    pub fn emit_unpack(self, builder: &mut Builder, packed: Value) -> Value {
        let [outer, inner] = [0, 2].map(|axis| builder.dims(packed)[axis].unwrap_or(1));
        let mut codes = None;
        for plane in self.planes() {
            let (first, unused) = (plane.first_byte_row, f64::from(8 - plane.bits));
            let bytes = builder.slice(packed, &[0, first, 0], &[outer, first + plane.byte_rows, inner], &[1, 1, 1]);
            let repeated =
                builder.broadcast(bytes, &[0, 2, 3], &[outer, plane.codes_per_byte(), plane.byte_rows, inner]);
            let raises = (0..plane.codes_per_byte()).map(|field| unused - field as f64 * f64::from(plane.bits));
            let raised = builder.per_channel("stablehlo.shift_left", repeated, &[1], raises);
            let fields = builder.binary_with(plane.shift_right(), raised, unused);
            codes = Some(append_bits(builder, codes, fields, plane));
        }
        codes.expect("a width has planes")
    }

    /// Each row of codes by itself, as `[outer, inner]` of `i32`, in the order in which their bytes lie.
    pub fn emit_rows(self, builder: &mut Builder, packed: Value, mut take: impl FnMut(&mut Builder, usize, Value)) {
        let [outer, inner] = [0, 2].map(|axis| builder.dims(packed)[axis].unwrap_or(1));
        let (planes, mut loaded) = (self.planes(), HashMap::new());
        let stride = planes[0].byte_rows;
        for row in (0..stride).flat_map(|first| (first..self.rows).step_by(stride)) {
            let mut codes = None;
            for &plane in &planes {
                let (byte_row, position) = plane.place_of(row);
                let mut fields = *loaded.entry(byte_row).or_insert_with(|| {
                    let bytes = builder.slice(packed, &[0, byte_row, 0], &[outer, byte_row + 1, inner], &[1, 1, 1]);
                    let bytes = builder.reshape(bytes, &[outer, inner]);
                    builder.convert(bytes, Scalar::I32)
                });
                // Widening has already spread the sign of the highest field.
                if codes.is_none() && position + plane.bits == 8 {
                    fields = builder.binary_with(plane.shift_right(), fields, position.into());
                } else {
                    fields = builder.binary_with("stablehlo.shift_left", fields, (32 - plane.bits - position).into());
                    fields = builder.binary_with(plane.shift_right(), fields, (32 - plane.bits).into());
                }
                codes = Some(append_bits(builder, codes, fields, plane));
            }
            take(builder, row, codes.expect("a width has planes"));
        }
    }
}

/// The `fields` of `plane` below the `higher` bits, in the shape of those.
fn append_bits(builder: &mut Builder, higher: Option<Value>, fields: Value, plane: Plane) -> Value {
    let Some(higher) = higher else { return fields };
    let fields = builder.reshape(fields, &builder.values[higher].shape().unwrap_or_default());
    let raised = builder.binary_with("stablehlo.shift_left", higher, plane.bits.into());
    builder.binary("stablehlo.or", raised, fields)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Plan;
    use crate::ir::{Block, Function, Module, Operation, Tensor, Values};

    #[test]
    fn three_bits_are_a_plane_of_two_and_a_plane_of_one() {
        let packed = BitPlanes::new(3, 8).unwrap().pack(&[-4, -3, -2, -1, 0, 1, 2, 3], 1);
        assert_eq!(packed, [0b01_00_11_10, 0b01_00_11_10, 0b1010_1010_u8 as i8]);
        assert_eq!(BitPlanes::new(3, 12), None);
    }

    #[test]
    fn every_code_of_every_width_comes_back_in_rust_and_in_stablehlo() {
        const SHAPE: [usize; 3] = [3, 16, 17];
        for bits in 2..=8u8 {
            let planes = BitPlanes::new(bits, SHAPE[1]).unwrap();
            let codes: Vec<_> =
                (0..SHAPE.iter().product()).map(|n: usize| ((n * 37 / 3) as i8) >> (8 - bits)).collect();
            let packed = planes.pack(&codes, SHAPE[2]);
            assert_eq!(packed.len() * 8, codes.len() * usize::from(bits));
            assert_eq!(planes.unpack(&packed, SHAPE[2]), codes);

            let mut values = Values::default();
            let mut builder = Builder::new(&mut values);
            let packed = builder.constant(Tensor::new(&[SHAPE[0], planes.byte_rows(), SHAPE[2]], packed));
            let (whole, mut rows) = (planes.emit_unpack(&mut builder, packed), [packed; SHAPE[1]]);
            planes.emit_rows(&mut builder, packed, |_, row, codes| rows[row] = codes);
            let by_rows = builder.concatenate(&rows, 1);
            builder.emit(Operation::new("func.return", &[whole, by_rows], &[]));
            let function = Function::new("main", Block::new(Vec::new(), builder.finish()), values);
            for result in Plan::new(&Module::default(), &function, &[]).unwrap().run(&[]).unwrap() {
                assert_eq!(result.integers().map(|code| code as i8).collect::<Vec<_>>(), codes, "{bits} bits");
            }
        }
    }
}
