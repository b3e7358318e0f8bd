//! The header of a .safetensors file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use serde::Deserialize;
use serde_json::Value;

use super::{Array, Place};
use crate::ir::{FloatKind, Scalar};

pub fn open(mut file: File, path: &Arc<Path>) -> io::Result<Vec<Array>> {
    let size = file.metadata()?.len();
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    // Entry by entry, since the crate refuses a whole header for one type that it does not know.
    let mut entries: BTreeMap<String, Value> = serde_json::from_reader(BufReader::new(file.take(length)))?;
    entries.remove("__metadata__");

    let mut arrays = Vec::new();
    for (name, entry) in entries {
        let Some(scalar) = Dtype::deserialize(&entry["dtype"]).ok().and_then(scalar_of) else {
            arrays.push(Array::unsupported(name, entry["dtype"].to_string(), path));
            continue;
        };
        let TensorInfo { shape, data_offsets: (start, end), .. } = TensorInfo::deserialize(&entry)?;
        let [start, end] = [start, end].map(|offset| length.saturating_add(8).saturating_add(offset as u64));
        arrays.push(Array::new(name, scalar, shape, path, Place::Plain(start), end.min(size).saturating_sub(start))?);
    }
    Ok(arrays)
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
