//! TFRecord files of samples, as TensorFlow's saver of representative datasets writes them.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use prost::Message;

use super::{Array, Place};
use crate::ir::Elements;
use crate::tensorflow::messages::RepresentativeDataSample;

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

/// The named tensors of the next record, and the bytes that it takes.
pub fn read_record(file: &mut dyn Read) -> io::Result<(Vec<(String, Elements)>, u64)> {
    let damaged = || io::Error::other("a record's checksum is wrong, so the file is damaged");
    let (mut header, mut data, mut check) = ([0; HEADER], Vec::new(), [0; 4]);
    file.read_exact(&mut header)?;
    file.take(length_in(&header).ok_or_else(damaged)?).read_to_end(&mut data)?;
    file.read_exact(&mut check)?;
    if checksum(&data) != check {
        return Err(damaged());
    }
    let sample =
        RepresentativeDataSample::decode(&data[..]).ok().filter(|sample| !sample.tensor_proto_inputs.is_empty());
    let sample = sample.ok_or_else(|| {
        io::Error::other("its records are not samples; write them with TfRecordRepresentativeDatasetSaver")
    })?;
    let tensors = sample
        .tensor_proto_inputs
        .into_iter()
        .map(|(name, tensor)| Ok((name, tensor.elements().map_err(io::Error::other)?)));
    Ok((tensors.collect::<io::Result<_>>()?, (HEADER + data.len() + check.len()) as u64))
}

/// The arrays of each record.
pub fn open(file: File, path: &Arc<Path>) -> io::Result<Vec<Vec<Array>>> {
    let size = file.metadata()?.len();
    let (mut file, mut offset, mut records) = (BufReader::new(file), 0, Vec::new());
    while offset < size {
        let (tensors, length) = read_record(&mut file)?;
        let array = |(index, (name, data)): (usize, (String, Elements))| {
            Array::new(
                name,
                data.data().scalar(),
                data.shape().to_vec(),
                path,
                Place::Record { offset, index },
                u64::MAX,
            )
        };
        records.push(tensors.into_iter().enumerate().map(array).collect::<io::Result<_>>()?);
        offset += length;
    }
    Ok(records)
}
