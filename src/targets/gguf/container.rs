//! A GGUF file in memory: its metadata, and its tensors as they are stored.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use gguf_rs_lib::GGUFError;
use gguf_rs_lib::format::{GGUFHeader, GGUFTensorType, MetadataValue, TensorInfo};
use strum::VariantArray;

use super::metadata::Metadata;
use crate::budget::Budget;
use crate::error::{Error, Result, error};
use crate::ir::{BlockType, FloatKind, Pager, Scalar, Tensor};
use crate::rewrite::StoredRows;
use crate::wording::printable;

/// The largest tokenizers take a quarter of this.
const MOST_HEADER_BYTES: u64 = 64 << 20;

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
    pub fn read(file: impl Read, bytes_at: impl Fn(usize, usize) -> Option<Tensor>) -> Result<Self> {
        let file = Self::read_parts(file, bytes_at).map_err(|cause| {
            error!("this is not a whole GGUF file of version 3: {}", printable(&cause.to_string()))
                .help("make it again with convert_hf_to_gguf.py of llama.cpp")
        })?;
        if file.metadata.get("split.count").and_then(MetadataValue::as_u64).is_some_and(|count| count > 1) {
            let error = error!("this is one part of a split file");
            return Err(error.help("join the parts with `llama-gguf-split --merge`"));
        }
        Ok(file)
    }

    fn read_parts(file: impl Read, bytes_at: impl Fn(usize, usize) -> Option<Tensor>) -> Result<Self, GGUFError> {
        let mut file = file.take(MOST_HEADER_BYTES);
        let header = GGUFHeader::read_from(&mut file)?;
        header.validate_comprehensive()?;
        let metadata = Metadata::read(&mut file, header.metadata_kv_count)?;
        let infos: Vec<_> =
            (0..header.tensor_count).map(|_| TensorInfo::read_from(&mut file)).collect::<Result<_, _>>()?;
        let start = ((MOST_HEADER_BYTES - file.limit()) as usize).next_multiple_of(alignment_in(&metadata)?);
        let tensor_of = |info: TensorInfo| {
            let length = GGUFTensorType::from_u32(info.tensor_type)?.checked_calculate_size(info.element_count());
            let bytes = || bytes_at(start.checked_add(info.offset.try_into().ok()?)?, length?.try_into().ok()?);
            let bytes = bytes().ok_or_else(|| GGUFError::Format(format!("it ends within `{}`", info.name)))?;
            Ok(GgufTensor { name: info.name, sizes: info.dimensions, type_id: info.tensor_type, bytes })
        };
        Ok(Self { tensors: infos.into_iter().map(tensor_of).collect::<Result<_, GGUFError>>()?, metadata })
    }

    /// The bytes of the file, as a header and then each tensor with its padding.
    pub fn pieces(&self) -> Result<Vec<Tensor>> {
        let failure = |cause: GGUFError| error!("cannot write the header of the GGUF file: {cause}");
        let (alignment, mut header) = (alignment_in(&self.metadata).map_err(failure)?, Vec::new());
        GGUFHeader::new(self.tensors.len() as u64, self.metadata.count() as u64)
            .write_to(&mut header)
            .map_err(failure)?;
        self.metadata.write(&mut header).map_err(failure)?;
        let mut offset = 0;
        for GgufTensor { name, sizes, type_id, bytes } in &self.tensors {
            let info = TensorInfo::new(name.clone(), sizes.clone(), *type_id, offset as u64);
            info.write_to(&mut header).map_err(failure)?;
            offset += bytes.bytes().next_multiple_of(alignment);
        }
        let header = Tensor::from_vec(Scalar::I8, &[header.len()], header);
        let padded = |piece: &Tensor| {
            [piece.clone(), Tensor::zeros(Scalar::I8, &[piece.bytes().next_multiple_of(alignment) - piece.bytes()])]
        };
        Ok([&header].into_iter().chain(self.tensors.iter().map(|tensor| &tensor.bytes)).flat_map(padded).collect())
    }
}

/// What each tensor is padded to.
fn alignment_in(metadata: &Metadata) -> Result<usize, GGUFError> {
    const USUAL: usize = 32;
    const MOST: u64 = 1 << 16;
    match metadata.get("general.alignment").map(MetadataValue::as_u64) {
        None => Ok(USUAL),
        Some(Some(alignment)) if alignment.is_power_of_two() && alignment <= MOST => Ok(alignment as usize),
        Some(_) => Err(GGUFError::Format(format!("its alignment is no power of two up to {MOST}"))),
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
        GGUFTensorType::from_u32(self.type_id).map_or("unknown", |known| known.name())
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
