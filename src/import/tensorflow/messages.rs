//! The messages of `schemas/tensorflow.proto`, from binary or text.

use std::sync::LazyLock;

use prost::Name;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, Value};

use crate::error::{Result, bail, error};
use crate::ir::{ConvolutionDimensions, Elements, FloatKind, Scalar, Tensor};
use tensor_proto::DataType;

include!(concat!(env!("OUT_DIR"), "/tensorflow.rs"));

fn descriptor<M: Name>() -> MessageDescriptor {
    static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
        DescriptorPool::decode(&include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"))[..])
            .expect("the build wrote valid descriptors")
    });
    POOL.get_message_by_name(&M::full_name()).expect("each message type comes from these descriptors")
}

pub fn parse_text<M: Name + Default>(text: &str) -> Result<M> {
    let message = DynamicMessage::parse_text_format(descriptor::<M>(), text).map_err(|cause| {
        let offset = miette::Diagnostic::labels(&cause)
            .and_then(|mut labels| labels.next())
            .map_or(text.len(), |label| label.offset());
        error!("{cause}").at_line(text[..text.floor_char_boundary(offset)].matches('\n').count() as u32 + 1, None)
    })?;
    message.transcode_to().map_err(|cause| error!("{cause}"))
}

/// Decodes `bytes` only if all that they hold makes sense as an `M`, since a file does not say which message it is.
pub fn decode_strictly<M: Name + Default>(bytes: &[u8]) -> Option<M> {
    fn is_sound(value: &Value) -> bool {
        match value {
            Value::Message(message) => {
                message.unknown_fields().next().is_none() && message.fields().all(|(_, value)| is_sound(value))
            }
            Value::List(items) => items.iter().all(is_sound),
            Value::Map(entries) => entries.iter().all(|(key, value)| key.as_str() != Some("") && is_sound(value)),
            Value::String(text) => !text.contains(char::is_control),
            _ => true,
        }
    }
    let message = Value::Message(DynamicMessage::decode(descriptor::<M>(), bytes).ok()?);
    if is_sound(&message) { M::decode(bytes).ok() } else { None }
}

/// The paths of the fields that `message` sets, such as `calibration_options.calibration_method`.
pub fn fields_set_in<M: Name>(message: &M) -> Vec<String> {
    fn paths(message: &DynamicMessage) -> Vec<String> {
        let mut all = Vec::new();
        for (field, value) in message.fields() {
            let inner = value.as_message().map(paths).unwrap_or_default();
            if inner.is_empty() {
                all.push(field.name().to_owned());
            }
            all.extend(inner.iter().map(|path| format!("{}.{path}", field.name())));
        }
        all
    }
    let dynamic = DynamicMessage::decode(descriptor::<M>(), &message.encode_to_vec()[..]);
    paths(&dynamic.expect("a message fits its own descriptor"))
}

/// The elements of a tensor that leaves out the repeats of its last number.
const MOST_REPEATED: usize = 1 << 24;

impl TensorProto {
    fn scalar(&self) -> Result<Scalar> {
        Ok(match self.dtype() {
            DataType::DtFloat => Scalar::F32,
            DataType::DtDouble => Scalar::F64,
            DataType::DtHalf => Scalar::Float(FloatKind::F16),
            DataType::DtBfloat16 => Scalar::Float(FloatKind::BF16),
            DataType::DtBool => Scalar::Bool,
            DataType::DtInt8 | DataType::DtQint8 => Scalar::I8,
            DataType::DtInt16 | DataType::DtQint16 => Scalar::int(16),
            DataType::DtInt32 | DataType::DtQint32 => Scalar::I32,
            DataType::DtInt64 => Scalar::I64,
            DataType::DtUint8 | DataType::DtQuint8 => Scalar::unsigned(8),
            DataType::DtUint16 | DataType::DtQuint16 => Scalar::unsigned(16),
            DataType::DtUint32 => Scalar::unsigned(32),
            DataType::DtUint64 => Scalar::unsigned(64),
            DataType::DtInvalid | DataType::DtString => {
                bail!("a tensor of TensorFlow's type number {} holds no plain numbers", self.dtype)
            }
        })
    }

    /// The bits of the numbers that are listed one by one. Each type has a list of its own.
    fn listed_bits(&self) -> Vec<u64> {
        let mut bits: Vec<u64> = self.float_val.iter().map(|number| number.to_bits().into()).collect();
        bits.extend(self.double_val.iter().map(|number| number.to_bits()));
        bits.extend(self.int_val.iter().chain(&self.half_val).map(|&number| number as u64));
        bits.extend(self.int64_val.iter().map(|&number| number as u64));
        bits.extend(&self.uint64_val);
        bits.extend(self.bool_val.iter().map(|&flag| u64::from(flag)));
        bits.extend(self.uint32_val.iter().map(|&number| u64::from(number)));
        bits
    }

    pub fn elements(&self) -> Result<Elements> {
        let scalar = self.scalar()?;
        let shape: Vec<_> =
            self.tensor_shape.iter().flat_map(|shape| &shape.dim).map(|dim| dim.size as usize).collect();
        if shape.iter().fold(1usize, |count, &size| count.saturating_mul(size.max(1))) > i32::MAX as usize {
            bail!("a tensor has too many elements");
        }
        let (count, bits) = (shape.iter().product::<usize>(), self.listed_bits());
        match (self.tensor_content.len(), &bits[..]) {
            (bytes, []) if bytes == count * scalar.bytes() => {
                let mut tensor = Tensor::zeros(scalar, &shape);
                tensor.data_mut().copy_from_slice(&self.tensor_content);
                Ok(tensor.into())
            }
            (0, [] | [_]) => {
                Ok(Elements::splat(&shape, Tensor::from_bits(scalar, &[], bits.into_iter().chain([0]).take(1))))
            }
            (0, &[.., last]) if count <= bits.len().max(MOST_REPEATED) => {
                Ok(Tensor::from_bits(scalar, &shape, bits.into_iter().chain(std::iter::repeat(last)).take(count))
                    .into())
            }
            (0, numbers) => bail!("a tensor of shape {shape:?} holds only {} numbers", numbers.len()),
            (bytes, _) => bail!("a tensor of shape {shape:?} holds {bytes} bytes"),
        }
    }
}

impl ConvolutionDimensionNumbers {
    pub fn dimensions(&self) -> Option<ConvolutionDimensions> {
        let roles = [
            [&[self.input_batch_dimension, self.input_feature_dimension], &self.input_spatial_dimensions[..]],
            [
                &[self.kernel_input_feature_dimension, self.kernel_output_feature_dimension],
                &self.kernel_spatial_dimensions[..],
            ],
            [&[self.output_batch_dimension, self.output_feature_dimension], &self.output_spatial_dimensions[..]],
        ];
        ConvolutionDimensions::from_roles(
            roles.map(|axes| axes.concat().into_iter().map(|axis| axis as usize).collect()),
        )
    }
}
