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
use crate::data::files::extension_of;
use crate::ir::{FloatKind, Scalar};

const METADATA: &str = "__metadata__";

/// On a module with external weights, and in the metadata of their file: the digest of the tensors.
pub const WEIGHTS_DIGEST: &str = "quantize.weights_digest";

/// Its length, and its entries. They are kept apart, since the crate refuses a whole header for one unknown type.
fn read_header(mut file: File) -> io::Result<(u64, BTreeMap<String, Value>)> {
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    Ok((length, serde_json::from_reader(BufReader::new(file.take(length)))?))
}

/// Whether `--external-weights` has written this file.
pub fn is_weights_file(path: &Path) -> bool {
    if extension_of(path) != "safetensors" || !path.is_file() {
        return false;
    }
    let Ok((_, entries)) = File::open(path).and_then(read_header) else { return false };
    entries.get(METADATA).is_some_and(|metadata| metadata.get(WEIGHTS_DIGEST).is_some())
}

pub fn open(file: File, path: &Arc<Path>) -> io::Result<Vec<Array>> {
    let size = file.metadata()?.len();
    let (length, mut entries) = read_header(file)?;
    entries.remove(METADATA);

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
