//! Decodes hex constants straight into tensors, on all cores.

use rayon::prelude::*;

use super::Release;
use crate::raw;
use quantize_base::error::{Result, bail, error};
use quantize_ir::{Elements, Scalar, Tensor};

/// Decoded bytes per task.
const CHUNK: usize = 1 << 20;

/// Reads the little-endian data of a whole tensor, or of one element that fills it.
pub fn decode(digits: &[u8], scalar: Scalar, shape: &[usize], release: Release) -> Result<Elements> {
    if !digits.len().is_multiple_of(2) {
        bail!("the hex data has an odd number of digits");
    }
    raw::elements(digits.len() / 2, scalar, shape, |scalar, shape| decode_raw(digits, scalar, shape, release))
}

fn decode_raw(digits: &[u8], scalar: Scalar, shape: &[usize], release: Release) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(scalar, shape);
    let chunks = tensor.data_mut::<u8>().par_chunks_mut(CHUNK).zip(digits.par_chunks(2 * CHUNK));
    let is_hex = chunks.all(|(bytes, digits)| {
        let is_hex = const_hex::decode_to_slice(digits, bytes).is_ok();
        release(digits);
        is_hex
    });
    if !is_hex {
        return Err(error!("the hex data holds a character that is not a hex digit"));
    }
    Ok(tensor)
}
