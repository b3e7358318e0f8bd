//! Element types and tensor data, between ONNX's form and ours.

use quantize_base::error::{Result, bail, error};
use quantize_base::limits::check_size;
use quantize_base::wording::printable;
use quantize_ir::{FloatKind, Scalar, Signedness, Tensor};

use super::{Bytes, DataType, TensorProto};

const ELEMENT_TYPES: [(DataType, Scalar); 25] = [
    (DataType::Float, Scalar::F32),
    (DataType::Double, Scalar::F64),
    (DataType::Float16, Scalar::Float(FloatKind::F16)),
    (DataType::Bfloat16, Scalar::Float(FloatKind::BF16)),
    (DataType::Float8e4m3fn, Scalar::Float(FloatKind::F8E4M3FN)),
    (DataType::Float8e4m3fnuz, Scalar::Float(FloatKind::F8E4M3FNUZ)),
    (DataType::Float8e5m2, Scalar::Float(FloatKind::F8E5M2)),
    (DataType::Float8e5m2fnuz, Scalar::Float(FloatKind::F8E5M2FNUZ)),
    (DataType::Float8e8m0, Scalar::Float(FloatKind::F8E8M0FNU)),
    (DataType::Float4e2m1, Scalar::Float(FloatKind::F4E2M1FN)),
    (DataType::Bool, Scalar::Bool),
    (DataType::Int2, Scalar::int(2)),
    (DataType::Int4, Scalar::int(4)),
    (DataType::Int8, Scalar::I8),
    (DataType::Int16, Scalar::int(16)),
    (DataType::Int32, Scalar::I32),
    (DataType::Int64, Scalar::I64),
    (DataType::Uint2, Scalar::unsigned(2)),
    (DataType::Uint4, Scalar::unsigned(4)),
    (DataType::Uint8, Scalar::unsigned(8)),
    (DataType::Uint16, Scalar::unsigned(16)),
    (DataType::Uint32, Scalar::unsigned(32)),
    (DataType::Uint64, Scalar::unsigned(64)),
    (DataType::Complex64, Scalar::Complex(FloatKind::F32)),
    (DataType::Complex128, Scalar::Complex(FloatKind::F64)),
];

impl DataType {
    pub fn of(scalar: Scalar) -> Option<Self> {
        let scalar = if let Scalar::Int(Signedness::Signed, bits) = scalar { Scalar::int(bits) } else { scalar };
        ELEMENT_TYPES.iter().find(|pair| pair.1 == scalar).map(|pair| pair.0)
    }

    pub fn scalar(self) -> Option<Scalar> {
        ELEMENT_TYPES.iter().find(|pair| pair.0 == self).map(|pair| pair.1)
    }
}

/// Whether several elements share a byte in a file.
fn is_packed(scalar: Scalar) -> bool {
    matches!(scalar.bits(), 2 | 4)
}

/// Puts codes of 2, 4 or 8 `bits` side by side, the first in the lowest bits of a byte.
pub fn pack(codes: &[u8], bits: u32) -> Vec<u8> {
    let mask = u8::MAX >> (8 - bits);
    let byte = |codes: &[u8]| (0..).zip(codes).map(|(place, code)| (code & mask) << (place * bits)).sum::<u8>();
    codes.chunks(8 / bits as usize).map(byte).collect()
}

/// Undoes [`pack`]. The codes come back unsigned.
pub fn unpack(bytes: &[u8], bits: u32) -> impl Iterator<Item = u8> {
    let mask = u8::MAX >> (8 - bits);
    bytes.iter().flat_map(move |byte| (0..8 / bits).map(move |place| (byte >> (place * bits)) & mask))
}

/// Lends a tensor's memory to [`Bytes`].
struct Shared(Tensor);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        self.0.data()
    }
}

impl TensorProto {
    /// Shares the tensor's memory, unless its elements must be packed.
    pub fn new(name: &str, tensor: &Tensor) -> Result<Self> {
        let scalar = tensor.scalar();
        let data_type = DataType::of(scalar).ok_or_else(|| error!("ONNX has no tensors of {scalar}"))?.into();
        let raw_data = match is_packed(scalar) {
            true => pack(tensor.data(), scalar.bits()).into(),
            false => Bytes::from_owner(Shared(tensor.clone())),
        };
        let dims = tensor.shape().iter().map(|&size| size as i64).collect();
        Ok(Self { name: name.into(), dims, data_type, raw_data, ..Self::default() })
    }

    /// The element type and the shape, within the job's limits.
    pub fn layout(&self) -> Result<(Scalar, Vec<usize>)> {
        let name = printable(&self.name);
        let Some(scalar) = self.data_type().scalar() else {
            bail!("the tensor `{name}` holds {}, which is not supported", self.data_type().as_str_name());
        };
        let Ok(shape) = self.dims.iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>() else {
            bail!("the tensor `{name}` has a negative size: {:?}", self.dims);
        };
        check_size(&shape, 0)?;
        Ok((scalar, shape))
    }

    /// What the data takes in a file.
    pub fn stored_bytes(&self) -> Result<usize> {
        let (scalar, shape) = self.layout()?;
        let count = shape.iter().product::<usize>();
        Ok(if is_packed(scalar) { count.div_ceil(8 / scalar.bits() as usize) } else { count * scalar.bytes() })
    }

    /// A copy of the data that the message itself holds.
    pub fn to_tensor(&self) -> Result<Tensor> {
        if !self.raw_data.is_empty() {
            return self.tensor_from(&self.raw_data);
        }
        let width = self.layout()?.0.bytes().min(8);
        let mut bytes = Vec::new();
        bytes.extend(self.float_data.iter().flat_map(|number| number.to_le_bytes()));
        bytes.extend(self.double_data.iter().flat_map(|number| number.to_le_bytes()));
        bytes.extend(self.int64_data.iter().flat_map(|number| number.to_le_bytes()));
        // These two lists also hold the bits of all narrower types.
        bytes.extend(self.int32_data.iter().flat_map(|number| number.to_le_bytes().into_iter().take(width)));
        bytes.extend(self.uint64_data.iter().flat_map(|number| number.to_le_bytes().into_iter().take(width)));
        self.tensor_from(&bytes)
    }

    /// The tensor that this message describes, from the `bytes` of its raw or external data.
    pub fn tensor_from(&self, bytes: &[u8]) -> Result<Tensor> {
        let (scalar, shape) = self.layout()?;
        let (needed, bits) = (self.stored_bytes()?, scalar.bits());
        if bytes.len() != needed {
            let (name, found) = (printable(&self.name), bytes.len());
            bail!("the tensor `{name}` has {found} bytes of data, but {shape:?} of {scalar} take {needed}");
        }
        let mut tensor = Tensor::zeros(scalar, &shape);
        let elements = tensor.data_mut::<u8>();
        if is_packed(scalar) {
            let unused = if scalar.is_integer() && !scalar.is_unsigned() { 8 - bits } else { 0 };
            for (element, code) in elements.iter_mut().zip(unpack(bytes, bits)) {
                *element = ((code << unused).cast_signed() >> unused).cast_unsigned();
            }
        } else {
            elements.copy_from_slice(bytes);
        }
        if scalar == Scalar::Bool {
            elements.iter_mut().for_each(|element| *element = u8::from(*element != 0));
        }
        Ok(tensor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrow_integers_are_packed_from_the_lowest_bits() {
        let codes = Tensor::from_numbers(Scalar::int(4), &[3], [-8.0, 7.0, -1.0]);
        let message = TensorProto::new("codes", &codes).unwrap();
        assert_eq!(message.raw_data[..], [0x78, 0x0f]);
        assert_eq!(message.to_tensor().unwrap(), codes);
    }

    #[test]
    fn data_of_another_length_than_the_shape_is_refused() {
        let message =
            TensorProto { dims: vec![1 << 30], ..TensorProto::new("w", &Tensor::new(&[1], vec![1f32])).unwrap() };
        assert!(message.to_tensor().unwrap_err().message().contains("`w` has 4 bytes"));
    }
}
