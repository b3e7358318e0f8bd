//! The header of a .safetensors file.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::{Array, Place};
use crate::ir::{FloatKind, Scalar};

pub fn open(mut file: File, path: &Arc<Path>) -> io::Result<Vec<Array>> {
    let size = file.metadata()?.len();
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    let metadata: Metadata = serde_json::from_reader(BufReader::new(file.take(length)))?;
    let mut tensors: Vec<_> = metadata.tensors().into_iter().collect();
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    let array = |(name, info): (String, &safetensors::tensor::TensorInfo)| {
        let unsupported =
            || io::Error::other(format!("`{}` holds {}, which is not supported", name.escape_debug(), info.dtype));
        let scalar = scalar_of(info.dtype).ok_or_else(unsupported)?;
        let offset = (8 + length).saturating_add(info.data_offsets.0 as u64);
        Array::new(name, scalar, info.shape.clone(), path, Place::Plain(offset), size.saturating_sub(offset))
    };
    tensors.into_iter().map(array).collect()
}

fn scalar_of(dtype: Dtype) -> Option<Scalar> {
    let float = |name| FloatKind::from_name(name).map(Scalar::Float);
    match dtype {
        Dtype::BOOL => Some(Scalar::Bool),
        Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64 => Some(Scalar::int(dtype.bitsize() as u8)),
        Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64 => Some(Scalar::unsigned(dtype.bitsize() as u8)),
        Dtype::F8_E4M3 => float("f8E4M3FN"),
        Dtype::F8_E5M2 => float("f8E5M2"),
        Dtype::F16 => float("f16"),
        Dtype::BF16 => float("bf16"),
        Dtype::F32 => Some(Scalar::F32),
        Dtype::F64 => Some(Scalar::F64),
        Dtype::C64 => Some(Scalar::Complex(FloatKind::F32)),
        _ => None,
    }
}
