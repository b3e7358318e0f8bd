//! Decodes hex constants straight into tensors, on all cores.

use rayon::prelude::*;

use super::Release;
use crate::error::{Result, bail, error};
use crate::ir::{Elements, Scalar, Tensor, Type};

/// Decoded bytes per task.
const CHUNK: usize = 1 << 20;

/// Reads the little-endian data of a whole tensor, or of one element that fills it.
pub fn decode(digits: &[u8], scalar: Scalar, shape: &[usize], release: Release) -> Result<Elements> {
    let count: usize = shape.iter().product();
    let (found, needed) = (digits.len() / 2, count * scalar.bytes());
    if !digits.len().is_multiple_of(2) {
        bail!("the hex data has an odd number of digits");
    }
    if found == needed {
        Ok(normalized(decode_raw(digits, scalar, shape, release)?).into())
    } else if scalar == Scalar::Bool && found == count.div_ceil(8) {
        let packed = decode_raw(digits, Scalar::I8, &[found], release)?;
        let bits = (0..count).map(|index| packed.bits_at(index / 8) >> (index % 8) & 1);
        Ok(Tensor::from_bits(scalar, shape, bits).into())
    } else if found == scalar.bytes() {
        Ok(Elements::splat(shape, normalized(decode_raw(digits, scalar, &[], release)?)))
    } else {
        bail!("the hex data has {found} bytes, but {} needs {needed}", Type::tensor(shape, scalar))
    }
}

fn decode_raw(digits: &[u8], scalar: Scalar, shape: &[usize], release: Release) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(scalar, shape);
    let chunks = tensor.data_mut::<u8>().par_chunks_mut(CHUNK).zip(digits.par_chunks(2 * CHUNK));
    let is_hex = chunks.all(|(bytes, digits)| {
        let is_hex = const_hex::decode_to_slice(digits, bytes).is_ok();
        release(digits);
        is_hex
    });
    is_hex.then_some(tensor).ok_or_else(|| error!("the hex data holds a character that is not a hex digit"))
}

/// Sets the bits that a narrow type leaves unused, as [`Tensor`] requires.
fn normalized(mut tensor: Tensor) -> Tensor {
    let scalar = tensor.scalar();
    let unused = 8 * scalar.bytes() as u32 - scalar.bits();
    let is_signed = scalar.is_integer() && !scalar.is_unsigned();
    match scalar {
        Scalar::Complex(_) => {}
        _ if unused == 0 => {}
        Scalar::Bool => tensor.data_mut::<u8>().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0)),
        _ if scalar.bytes() > 1 => {
            let shift = 64 - scalar.bits();
            let raised = (0..tensor.len()).map(|index| tensor.bits_at(index) << shift);
            let bits = raised.map(|bits| if is_signed { (bits as i64 >> shift) as u64 } else { bits >> shift });
            return Tensor::from_bits(scalar, tensor.shape(), bits);
        }
        _ if is_signed => tensor.data_mut::<i8>().iter_mut().for_each(|byte| *byte = *byte << unused >> unused),
        _ => tensor.data_mut::<u8>().iter_mut().for_each(|byte| *byte &= 0xFF >> unused),
    }
    tensor
}
