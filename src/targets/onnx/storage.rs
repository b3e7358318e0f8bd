//! An ONNX model on disk: one file, or one with its large tensors in a data file beside it.

use std::io::{self, Write};

use quantize_onnx::proto::{Bytes, DataLocation, Message, ModelProto, StringStringEntryProto};

/// Smaller tensors stay in the model, where shape inference can read them.
const LEAST_EXTERNAL_BYTES: usize = 1024;

/// Of each tensor in a data file, so that a runtime can use it where it is mapped.
const ALIGNMENT: usize = 64;

/// Protobuf's readers stop at 2 GiB.
pub fn is_too_large(model: &ModelProto) -> bool {
    model.encoded_len() > i32::MAX as usize
}

pub fn write_whole(model: &ModelProto, writer: &mut dyn Write) -> io::Result<()> {
    if is_too_large(model) {
        return Err(io::Error::other("an ONNX model over 2 GiB needs a data file, so save it to a path"));
    }
    writer.write_all(&model.encode_to_vec())
}

/// `model` without its large tensors, and the pieces of the file `name` that holds them.
pub fn with_external_data(model: &ModelProto, name: &str) -> (ModelProto, Vec<Bytes>) {
    let (mut model, mut pieces, mut offset) = (model.clone(), Vec::new(), 0);
    let tensors = model.graph.iter_mut().flat_map(|graph| &mut graph.initializer);
    for tensor in tensors.filter(|tensor| tensor.raw_data.len() >= LEAST_EXTERNAL_BYTES) {
        let data = std::mem::take(&mut tensor.raw_data);
        let entries =
            [("location", name.to_owned()), ("offset", offset.to_string()), ("length", data.len().to_string())];
        tensor.external_data = entries.map(|(key, value)| StringStringEntryProto { key: key.into(), value }).into();
        tensor.set_data_location(DataLocation::External);
        let gap = data.len().next_multiple_of(ALIGNMENT) - data.len();
        offset += data.len() + gap;
        pieces.extend([data, vec![0; gap].into()]);
    }
    (model, pieces)
}
