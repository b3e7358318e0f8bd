//! Puts two small integers into each float's 32 bits, which one instruction multiplies and adds.

use super::simd::vectorized;

/// Adding this leaves a small integer in a float's lowest bits, without a conversion's range checks.
const ALIGNER: f32 = (3 << 22) as f32;

#[inline(always)]
fn pair(low: f32, high: f32) -> u32 {
    (low + ALIGNER).to_bits() & 0xFFFF | (high + ALIGNER).to_bits() << 16
}

pub fn of_neighbours(integers: &[f32], pairs: &mut [u32]) {
    vectorized(
        #[inline(always)]
        || {
            for (target, &[low, high]) in pairs.iter_mut().zip(integers.as_chunks().0) {
                *target = pair(low, high);
            }
        },
    );
}

/// Pairs each even row of `width` integers with the next.
pub fn of_rows(integers: &[f32], width: usize, pairs: &mut [u32]) {
    for (targets, rows) in pairs.chunks_mut(width).zip(integers.chunks(2 * width)) {
        for ((target, &low), &high) in targets.iter_mut().zip(rows).zip(&rows[width..]) {
            *target = pair(low, high);
        }
    }
}
