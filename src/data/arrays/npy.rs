//! NumPy's .npy files, and .npz archives of them.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Write};
use std::path::Path;
use std::sync::Arc;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Array, Place};
use crate::data::files::stem_of;
use crate::ir::{FloatKind, Scalar, Tensor};
use crate::options::for_numpy;

pub fn open_npy(file: File, path: &Arc<Path>) -> io::Result<Array> {
    let size = file.metadata()?.len();
    read_header(file, stem_of(path), path, size, Place::Plain)
}

pub fn open_npz(file: File, path: &Arc<Path>) -> io::Result<Vec<Array>> {
    /// Deflate cannot compress by more.
    const BEST_RATIO: u64 = 1032;
    let most_bytes = file.metadata()?.len().saturating_mul(BEST_RATIO);
    let mut archive = ZipArchive::new(BufReader::new(file))?;
    let mut arrays = Vec::new();
    for index in 0..archive.len() {
        let member = archive.by_index(index)?;
        let Some(name) = member.name()?.strip_suffix(".npy").map(str::to_owned) else { continue };
        let stored_at = member.data_start().filter(|_| member.compression() == CompressionMethod::Stored);
        let size = member.size().min(most_bytes);
        arrays.push(read_header(member, name, path, size, |header| Place::Member { index, header, stored_at })?);
    }
    if arrays.is_empty() && !archive.is_empty() {
        return Err(io::Error::other("the archive holds no NumPy arrays; save them with numpy.savez"));
    }
    Ok(arrays)
}

fn read_header(
    data: impl Read,
    name: String,
    path: &Arc<Path>,
    size: u64,
    place: impl FnOnce(u64) -> Place,
) -> io::Result<Array> {
    /// NumPy's own bound, with room to spare.
    const LONGEST: u64 = 1 << 16;
    let mut data = data.take(LONGEST);
    let mut start = [0; 12];
    data.read_exact(&mut start)?;
    // From version 2 on, the header's length has four bytes.
    if start[6] > 1 && start[10..] != [0, 0] {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let header = match NpyHeader::from_reader(start.chain(&mut data)) {
        Ok(header) => header,
        Err(cause) if cause.kind() == io::ErrorKind::InvalidData => {
            return Ok(Array::unsupported(name, format!("an unknown type ({cause})"), path));
        }
        Err(cause) => return Err(cause),
    };
    let length = LONGEST - data.limit();
    let dtype = header.dtype();
    let Some((scalar, is_big_endian)) = scalar_of(&dtype) else {
        return Ok(Array::unsupported(name, dtype.descr(), path));
    };
    let shape = header.shape().iter().map(|&size| size as usize).collect();
    let array = Array::new(name, scalar, shape, path, place(length), size.saturating_sub(length))?;
    Ok(Array { is_big_endian, is_column_major: header.order() == Order::Fortran, ..array })
}

fn scalar_of(dtype: &DType) -> Option<(Scalar, bool)> {
    let DType::Plain(ty) = dtype else { return None };
    let float = |bytes| {
        [FloatKind::F16, FloatKind::F32, FloatKind::F64].into_iter().find(|kind| u64::from(kind.bits()) == 8 * bytes)
    };
    let scalar = match (ty.type_char(), ty.size_field()) {
        (TypeChar::Bool, 1) => Scalar::Bool,
        (TypeChar::Int, bytes @ (1 | 2 | 4 | 8)) => Scalar::int(8 * bytes as u8),
        (TypeChar::Uint, bytes @ (1 | 2 | 4 | 8)) => Scalar::unsigned(8 * bytes as u8),
        (TypeChar::Float, bytes @ ..=8) => Scalar::Float(float(bytes)?),
        (TypeChar::Complex, bytes @ ..=16) => Scalar::Complex(float(bytes / 2)?),
        // This is how NumPy saves the bfloat16 arrays of JAX and TensorFlow.
        (TypeChar::RawData, 2) => Scalar::Float(FloatKind::BF16),
        _ => return None,
    };
    Some((scalar, ty.endianness() == Endianness::Big))
}

/// Writes an archive that `numpy.load` reads. Types that NumPy lacks are widened.
pub fn write_npz(arrays: &[(String, Tensor)], out: &mut dyn Write) -> io::Result<()> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, tensor) in arrays {
        let widened = for_numpy(tensor);
        let data = widened.data::<u8>();
        let options = zip::write::SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(data.len() >= 1 << 31);
        archive.start_file(format!("{name}.npy"), options)?;
        archive.write_all(&header_of(&widened))?;
        archive.write_all(data)?;
    }
    out.write_all(archive.finish()?.get_ref())
}

fn header_of(tensor: &Tensor) -> Vec<u8> {
    const PREFIX: &[u8] = b"\x93NUMPY\x01\x00";
    let letter = match tensor.scalar() {
        Scalar::Bool => 'b',
        Scalar::Float(_) => 'f',
        Scalar::Complex(_) => 'c',
        scalar if scalar.is_unsigned() => 'u',
        _ => 'i',
    };
    let shape: String = tensor.shape().iter().map(|size| format!("{size}, ")).collect();
    let fields =
        format!("{{'descr': '<{letter}{}', 'fortran_order': False, 'shape': ({shape})}}", tensor.scalar().bytes());
    let before = PREFIX.len() + size_of::<u16>();
    let length = (before + fields.len() + 1).next_multiple_of(64) - before;
    [PREFIX, &(length as u16).to_le_bytes(), format!("{fields:0$}\n", length - 1).as_bytes()].concat()
}
