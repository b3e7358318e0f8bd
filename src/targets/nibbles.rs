//! Codes of 4 bits, as every file format here packs them.

use rayon::prelude::*;

/// Two codes to a byte, the first in the low half.
pub fn pack_nibbles(codes: &[i8]) -> Vec<i8> {
    const PAIRS_PER_TASK: usize = 1 << 16;
    let pairs = codes.par_chunks(2).with_min_len(PAIRS_PER_TASK);
    pairs.map(|pair| pair[0] & 0xF | pair.get(1).unwrap_or(&0) << 4).collect()
}
