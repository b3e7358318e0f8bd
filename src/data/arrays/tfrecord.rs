//! TFRecord files of samples, as TensorFlow's saver of representative datasets writes them.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use prost::Message;

use super::{Array, Place};
use crate::import::tensorflow::messages::RepresentativeDataSample;
use crate::import::tensorflow::messages::tensor_proto::DataType;
use crate::ir::Tensor;

/// A length and its check.
pub const HEADER: usize = 12;

pub fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xA282_EAD8).to_le_bytes()
}

/// The length of the record that starts with `header`, if one does.
pub fn length_in(header: &[u8]) -> Option<u64> {
    let (length, check) = header.split_first_chunk()?;
    (checksum(length) == check).then(|| u64::from_le_bytes(*length))
}

/// The next record, and the bytes that it takes.
fn read_record(file: &mut dyn Read) -> io::Result<(RepresentativeDataSample, u64)> {
    let damaged = || io::Error::other("a record's checksum is wrong, so the file is damaged");
    let (mut header, mut data, mut check) = ([0; HEADER], Vec::new(), [0; 4]);
    file.read_exact(&mut header)?;
    file.take(length_in(&header).ok_or_else(damaged)?).read_to_end(&mut data)?;
    file.read_exact(&mut check)?;
    if checksum(&data) != check {
        return Err(damaged());
    }
    match RepresentativeDataSample::decode(&data[..]) {
        Ok(sample) if !sample.tensor_proto_inputs.is_empty() => {
            Ok((sample, (HEADER + data.len() + check.len()) as u64))
        }
        _ => Err(io::Error::other("its records are not samples; write them with TfRecordRepresentativeDatasetSaver")),
    }
}

/// Tensor number `index` of the next record.
pub fn read_tensor(file: &mut dyn Read, index: usize) -> io::Result<Tensor> {
    let (sample, _) = read_record(file)?;
    let tensor = sample.tensor_proto_inputs.values().nth(index).ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(tensor.elements().map_err(io::Error::other)?.to_tensor())
}

/// The arrays of each record.
pub fn open(file: File, path: &Arc<Path>) -> io::Result<Vec<Vec<Array>>> {
    let size = file.metadata()?.len();
    let (mut file, mut offset, mut records) = (BufReader::new(file), 0, Vec::new());
    while offset < size {
        let (sample, length) = read_record(&mut file)?;
        let mut arrays = Vec::new();
        for (index, (name, tensor)) in sample.tensor_proto_inputs.into_iter().enumerate() {
            if matches!(tensor.dtype(), DataType::DtString | DataType::DtInvalid) {
                arrays.push(Array::unsupported(name, format!("TensorFlow's type number {}", tensor.dtype), path));
                continue;
            }
            let elements = tensor.elements().map_err(io::Error::other)?;
            let (scalar, shape) = (elements.data().scalar(), elements.shape().to_vec());
            arrays.push(Array::new(name, scalar, shape, path, Place::Record { offset, index }, u64::MAX)?);
        }
        records.push(arrays);
        offset += length;
    }
    Ok(records)
}
