//! Puts two numbers of 16 bits into each float's 32, which one instruction multiplies and adds.

use super::simd::vectorized;

/// The two numbers in an element. The first is in the low half.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pair {
    /// `i16`, from floats that hold such integers. Their sums are `i32`.
    Integers,
    /// `bf16`, rounded to nearest. Their sums are `f32`.
    Halves,
}

impl Pair {
    /// An odd last number is paired with zero.
    pub fn of_neighbours(self, numbers: &[f32], pairs: &mut [u32]) {
        let (whole, rest) = numbers.as_chunks();
        self.fill(pairs, whole.iter().copied());
        self.fill(&mut pairs[whole.len()..], rest.iter().map(|&last| [last, 0.0]));
    }

    pub fn of_rows(self, first: &[f32], second: &[f32], pairs: &mut [u32]) {
        self.fill(pairs, first.iter().zip(second).map(|(&low, &high)| [low, high]));
    }

    fn fill(self, pairs: &mut [u32], numbers: impl Iterator<Item = [f32; 2]>) {
        vectorized(
            #[inline(always)]
            || match self {
                Self::Integers => {
                    for (pair, [low, high]) in pairs.iter_mut().zip(numbers) {
                        *pair = integer(low) | integer(high) << 16;
                    }
                }
                Self::Halves => {
                    for (pair, [low, high]) in pairs.iter_mut().zip(numbers) {
                        *pair = half(low) | half(high) << 16;
                    }
                }
            },
        );
    }
}

/// The lowest 16 bits of the nearest integer.
#[inline(always)]
pub(super) fn integer(number: f32) -> u32 {
    /// Adding this leaves a small integer in a float's lowest bits, without a conversion's range checks.
    const ALIGNER: f32 = (3 << 22) as f32;
    (number + ALIGNER).to_bits() & 0xFFFF
}

/// `bf16::from_f32` branches, which keeps a loop from being vectorised.
#[inline(always)]
fn half(number: f32) -> u32 {
    const NAN: u32 = 0x7FC0;
    let bits = number.to_bits();
    if number.is_nan() { NAN } else { (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 }
}
