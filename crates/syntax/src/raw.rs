//! The layouts that MLIR gives the bytes of a constant.

use quantize_base::error::{Result, bail};
use quantize_ir::{Elements, Scalar, Tensor, Type};

/// Reads `found` bytes: a whole tensor, packed booleans, or one element that fills the tensor.
/// `read` gives the bytes as a tensor of exactly their size.
pub fn elements(
    found: usize,
    scalar: Scalar,
    shape: &[usize],
    read: impl FnOnce(Scalar, &[usize]) -> Result<Tensor>,
) -> Result<Elements> {
    let count: usize = shape.iter().product();
    let needed = count * scalar.bytes();
    if found == needed {
        Ok(normalized(read(scalar, shape)?).into())
    } else if scalar == Scalar::Bool && found == count.div_ceil(8) {
        let packed = read(Scalar::I8, &[found])?;
        let bits = (0..count).map(|index| packed.bits_at(index / 8) >> (index % 8) & 1);
        Ok(Tensor::from_bits(scalar, shape, bits).into())
    } else if found == scalar.bytes() {
        Ok(Elements::splat(shape, normalized(read(scalar, &[])?)))
    } else {
        bail!("the data has {found} bytes, but {} needs {needed}", Type::tensor(shape, scalar))
    }
}

/// Sets the bits that a narrow type leaves unused, as [`Tensor`] requires.
fn normalized(mut tensor: Tensor) -> Tensor {
    let scalar = tensor.scalar();
    let unused = 8 * scalar.bytes() as u32 - scalar.bits();
    let is_signed = scalar.is_integer() && !scalar.is_unsigned();
    match scalar {
        Scalar::Complex(_) => {}
        _ if unused == 0 => {}
        Scalar::Bool => {
            for byte in tensor.data_mut::<u8>().iter_mut() {
                *byte = u8::from(*byte != 0);
            }
        }
        _ if scalar.bytes() > 1 => {
            let shift = 64 - scalar.bits();
            let raised = (0..tensor.len()).map(|index| tensor.bits_at(index) << shift);
            let bits = raised.map(|bits| if is_signed { (bits as i64 >> shift) as u64 } else { bits >> shift });
            return Tensor::from_bits(scalar, tensor.shape(), bits);
        }
        _ if is_signed => {
            for byte in tensor.data_mut::<i8>().iter_mut() {
                *byte = *byte << unused >> unused;
            }
        }
        _ => {
            for byte in tensor.data_mut::<u8>().iter_mut() {
                *byte &= 0xFF >> unused;
            }
        }
    }
    tensor
}
