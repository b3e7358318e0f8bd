//! A GGUF file in memory: its metadata, and its tensors as they are stored.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;

use gguf_rs_lib::format::{GGUFHeader, Metadata, TensorInfo};
use gguf_rs_lib::reader::GGUFFileReader;
use strum::VariantArray;

use crate::budget::Budget;
use crate::error::{Error, Result, error};
use crate::ir::{BlockType, FloatKind, Pager, Scalar, Tensor};
use crate::rewrite::StoredRows;
use crate::wording::printable;

/// Each tensor is padded to it. The usual one is 32.
const MOST_ALIGNMENT: u64 = 1 << 16;

const FLOAT_TYPES: [(u32, FloatKind); 3] = [(0, FloatKind::F32), (1, FloatKind::F16), (30, FloatKind::BF16)];

#[derive(Clone)]
pub struct GgufFile {
    pub metadata: Metadata,
    pub tensors: Vec<GgufTensor>,
}

#[derive(Clone)]
pub struct GgufTensor {
    pub name: String,
    /// The length of a row comes first, then the rows of a matrix, then the matrices of a stack.
    pub sizes: Vec<u64>,
    pub type_id: u32,
    pub bytes: Tensor,
}

impl GgufFile {
    /// The tensors stay in the file, and are paged in within the memory budget.
    pub fn open(path: &Path) -> Result<Self> {
        let unreadable = |cause| Error::io("read", path, &cause);
        let file = File::open(path).map_err(unreadable)?;
        if !file.metadata().map_err(unreadable)?.is_file() {
            return Err(error!("cannot read {}: it is no plain file", path.display()).help("name a .gguf file"));
        }
        let mapped = Pager::new(Budget::current()).map(&file).map_err(unreadable)?;
        Self::read(BufReader::new(file), |offset, length| Tensor::in_file(Scalar::I8, &[length], &mapped, offset))
            .map_err(|error| error.in_file(path.display()))
    }

    /// `bytes_at` gives so many bytes from an offset on, if the file has them.
    pub fn read(file: impl Read + Seek, bytes_at: impl Fn(usize, usize) -> Option<Tensor>) -> Result<Self> {
        let damaged = |cause: String| {
            error!("this is not a whole GGUF file of version 3: {}", printable(&cause))
                .help("make it again with convert_hf_to_gguf.py of llama.cpp")
        };
        let reader = GGUFFileReader::new(file).map_err(|cause| damaged(cause.to_string()))?;
        let metadata = reader.metadata().clone();
        if metadata.get_u64("split.count").is_some_and(|count| count > 1) {
            return Err(
                error!("this is one part of a split file").help("join the parts with `llama-gguf-split --merge`")
            );
        }
        if reader.tensor_alignment() > MOST_ALIGNMENT {
            return Err(damaged(format!("its tensors are aligned to more than {MOST_ALIGNMENT} bytes")));
        }
        let mut tensors = Vec::new();
        for info in reader.tensor_infos() {
            let offset =
                reader.tensor_data_offset().checked_add(info.data_offset()).and_then(|sum| sum.try_into().ok());
            let bytes = offset
                .zip(info.expected_data_size().try_into().ok())
                .and_then(|(offset, length)| bytes_at(offset, length));
            tensors.push(GgufTensor {
                bytes: bytes.ok_or_else(|| damaged(format!("it ends within `{}`", info.name())))?,
                name: info.name().to_owned(),
                sizes: info.shape().dims().to_vec(),
                type_id: info.tensor_type() as u32,
            });
        }
        Ok(Self { metadata, tensors })
    }

    /// The bytes of the file, as a header and then each tensor with its padding.
    pub fn pieces(&self) -> Result<Vec<Tensor>> {
        let failure = |cause: gguf_rs_lib::GGUFError| error!("cannot write the header of the GGUF file: {cause}");
        let alignment = self.metadata.tensor_alignment().map_err(failure)?;
        let mut header = Vec::new();
        GGUFHeader::new(self.tensors.len() as u64, self.metadata.len() as u64)
            .write_to(&mut header)
            .map_err(failure)?;
        self.metadata.write_to(&mut header).map_err(failure)?;
        let mut offset = 0;
        for GgufTensor { name, sizes, type_id, bytes } in &self.tensors {
            TensorInfo::new(name.clone(), sizes.clone(), *type_id, offset as u64)
                .write_to(&mut header)
                .map_err(failure)?;
            offset += bytes.bytes().next_multiple_of(alignment);
        }
        let header = Tensor::from_vec(Scalar::I8, &[header.len()], header);
        let padded = |piece: &Tensor| {
            [piece.clone(), Tensor::zeros(Scalar::I8, &[piece.bytes().next_multiple_of(alignment) - piece.bytes()])]
        };
        Ok([&header].into_iter().chain(self.tensors.iter().map(|tensor| &tensor.bytes)).flat_map(padded).collect())
    }
}

impl GgufTensor {
    pub fn block_type(&self) -> Option<BlockType> {
        BlockType::VARIANTS.iter().copied().find(|kind| kind.id() == self.type_id)
    }

    pub fn float_type(&self) -> Option<FloatKind> {
        FLOAT_TYPES.iter().find(|(id, _)| *id == self.type_id).map(|&(_, kind)| kind)
    }

    /// As llama.cpp spells it.
    pub fn type_name(&self) -> &'static str {
        gguf_rs_lib::format::GGUFTensorType::from_u32(self.type_id).map_or("unknown", |known| known.name())
    }

    /// All of them, across the matrices of a stack. `None` for a type that we cannot decode.
    pub fn rows(&self) -> Option<StoredRows> {
        let count = self.sizes.iter().skip(1).product::<u64>() as usize;
        let scalar = self.float_type().map(Scalar::Float).or(self.block_type().map(|_| Scalar::I8))?;
        let length = (self.bytes.bytes() / scalar.bytes()).checked_div(count).filter(|&length| length > 0)?;
        Some(StoredRows { kind: self.block_type(), data: self.bytes.bytes_as(scalar, &[count, length])? })
    }

    /// Each matrix of a stack. A vector has none.
    pub fn matrices(&self) -> Vec<StoredRows> {
        let Some((rows, &count)) = self.rows().zip(self.sizes.get(1)) else { return Vec::new() };
        (0..rows.count()).step_by(count as usize).map(|first| rows.part(first..first + count as usize)).collect()
    }

    /// Its numbers, if it has one row of `length` floats.
    pub fn vector(&self, length: usize) -> Option<Vec<f32>> {
        let is_vector = self.float_type().is_some() && self.sizes == [length as u64];
        is_vector.then(|| Some(self.rows()?.row(0)))?
    }

    pub fn with_vector(&self, numbers: Vec<f32>) -> Self {
        Self { type_id: FLOAT_TYPES[0].0, bytes: Tensor::new(&[numbers.len()], numbers), ..self.clone() }
    }
}
