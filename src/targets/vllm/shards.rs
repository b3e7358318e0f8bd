//! The safetensors files of a Hugging Face folder, in and out. Tensors stay in their files.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensors};
use serde_json::json;

use crate::budget::Budget;
use crate::data::checkpoint_files;
use crate::error::{Error, Result, error};
use crate::ir::{FloatKind, Pager, Scalar, Tensor};
use crate::targets::NamedFile;

pub const SINGLE: &str = "model.safetensors";
pub const INDEX: &str = "model.safetensors.index.json";

/// As Transformers long had it.
const SHARD_BYTES: usize = 5_000_000_000;

const FLOAT_TYPES: [(Dtype, FloatKind); 3] =
    [(Dtype::F32, FloatKind::F32), (Dtype::F16, FloatKind::F16), (Dtype::BF16, FloatKind::BF16)];

#[derive(Clone)]
pub struct Stored {
    pub key: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: Tensor,
}

impl Stored {
    pub fn of_floats(key: String, floats: Tensor) -> Self {
        let dtype = FLOAT_TYPES.iter().find(|(_, kind)| floats.scalar() == Scalar::Float(*kind));
        Self {
            key,
            dtype: dtype.map_or(Dtype::F32, |&(dtype, _)| dtype),
            shape: floats.shape().to_vec(),
            bytes: floats,
        }
    }

    pub fn float_type(&self) -> Option<FloatKind> {
        FLOAT_TYPES.iter().find(|(dtype, _)| *dtype == self.dtype).map(|&(_, kind)| kind)
    }

    /// If it has `rank` axes of floats.
    pub fn floats(&self, rank: usize) -> Option<Tensor> {
        let kind = self.float_type().filter(|_| self.shape.len() == rank)?;
        self.bytes.bytes_as(Scalar::Float(kind), &self.shape)
    }
}

/// In the order of their keys.
pub fn read(folder: &Path) -> Result<Vec<Stored>> {
    let single = folder.join(SINGLE);
    let (pager, mut all) = (Pager::new(Budget::current()), Vec::new());
    for path in checkpoint_files(&if single.exists() { single } else { folder.join(INDEX) })? {
        let mapped = File::open(&path).and_then(|file| Ok((file.metadata()?.len(), pager.map(&file)?)));
        let (length, mapped) = mapped.map_err(|cause| Error::io("read", &path, &cause))?;
        let damaged = |cause: String| error!("this is not a whole safetensors file: {cause}").in_file(path.display());
        let file =
            Tensor::in_file(Scalar::I8, &[length as usize], &mapped, 0).ok_or_else(|| damaged("it is empty".into()))?;
        let (header, metadata) = SafeTensors::read_metadata(file.data()).map_err(|cause| damaged(cause.to_string()))?;
        for (key, TensorInfo { dtype, shape, data_offsets: (start, end) }) in metadata.tensors() {
            let first = size_of::<u64>() + header;
            all.push(Stored { key, dtype: *dtype, shape: shape.clone(), bytes: file.part(first + start..first + end) });
        }
    }
    all.sort_by(|a, b| a.key.cmp(&b.key));
    Ok(all)
}

/// One file, or several with their index.
pub fn write(tensors: &[Stored]) -> Vec<NamedFile> {
    write_in_shards_of(SHARD_BYTES, tensors)
}

fn write_in_shards_of(most_bytes: usize, tensors: &[Stored]) -> Vec<NamedFile> {
    let (mut shards, mut room): (Vec<Vec<&Stored>>, usize) = (Vec::new(), 0);
    // The tensors of one layer stay together.
    for layer in tensors.chunk_by(|a, b| layer_of(&a.key) == layer_of(&b.key)) {
        let bytes: usize = layer.iter().map(|tensor| tensor.bytes.bytes()).sum();
        match shards.last_mut().filter(|_| bytes <= room) {
            Some(shard) => shard.extend(layer),
            None => {
                shards.push(layer.iter().collect());
                room = most_bytes;
            }
        }
        room = room.saturating_sub(bytes);
    }
    if let [only] = &mut shards[..] {
        return vec![shard(SINGLE.into(), only)];
    }
    let (count, mut files, mut weight_map) = (shards.len(), Vec::new(), BTreeMap::new());
    for (number, tensors) in (1..).zip(&mut shards) {
        let name = format!("model-{number:05}-of-{count:05}.safetensors");
        weight_map.extend(tensors.iter().map(|&tensor| (&tensor.key, name.clone())));
        files.push(shard(name, tensors));
    }
    let total_size: usize = tensors.iter().map(|tensor| tensor.bytes.bytes()).sum();
    let index = json!({ "metadata": { "total_size": total_size }, "weight_map": weight_map });
    files.push(NamedFile::new(INDEX, format!("{index:#}\n").into_bytes()));
    files
}

pub fn layer_of(key: &str) -> &str {
    key.rsplit_once('.').map_or(key, |(layer, _)| layer)
}

fn shard(name: String, tensors: &mut [&Stored]) -> NamedFile {
    // There may be no gaps, so the widest go first to keep all aligned.
    tensors.sort_by_key(|tensor| std::cmp::Reverse(tensor.dtype.bitsize()));
    let (mut header, mut end) = (json!({ "__metadata__": { "format": "pt" } }), 0);
    for Stored { key, dtype, shape, bytes } in tensors.iter().copied() {
        header[key] =
            json!(TensorInfo { dtype: *dtype, shape: shape.clone(), data_offsets: (end, end + bytes.bytes()) });
        end += bytes.bytes();
    }
    let mut header = header.to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    let mut file = NamedFile::new(&name, [&(header.len() as u64).to_le_bytes(), &header[..]].concat());
    file.pieces.extend(tensors.iter().map(|tensor| tensor.bytes.clone()));
    file
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_and_their_index_give_the_tensors_back() {
        let floats = |key: &str, scalar, count: usize| {
            Stored::of_floats(
                key.into(),
                Tensor::from_numbers(scalar, &[count], (0..count).map(|number| number as f64)),
            )
        };
        let half = Scalar::Float(FloatKind::BF16);
        let tensors = [
            floats("a.bias", half, 3),
            floats("a.weight", Scalar::F32, 9),
            floats("b.weight", half, 20),
            floats("c.weight", half, 2),
        ];
        let (folder, files) = (tempfile::tempdir().unwrap(), write_in_shards_of(45, &tensors));
        let names: Vec<_> = files.iter().map(|file| &file.name[..]).collect();
        assert_eq!(names, ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors", INDEX]);
        for file in &files {
            file.write(&mut File::create(folder.path().join(&file.name)).unwrap()).unwrap();
        }
        let contents =
            |all: &[Stored]| all.iter().map(|own| (own.key.clone(), own.floats(1).unwrap())).collect::<Vec<_>>();
        assert_eq!(contents(&read(folder.path()).unwrap()), contents(&tensors));
    }
}
