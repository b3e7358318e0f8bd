//! The tensors that leave a module, and the .safetensors file that holds them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use xxhash_rust::xxh3::Xxh3;

use super::DIGEST_MARK;
use super::packing::Layout;
use crate::ir::{FloatKind, Scalar, Tensor, Type};

/// IREE maps a tensor that starts at a multiple of this, and copies any other.
const ALIGNMENT: usize = 64;

/// It shares the module's tensors, and packs each one only while it is hashed or written.
#[derive(Default)]
pub struct WeightsFile {
    entries: BTreeMap<String, Entry>,
    keys: HashMap<(Scalar, u128), String>,
}

struct Entry {
    tensor: Tensor,
    layout: Layout,
    hash: u128,
}

impl Entry {
    fn bytes(&self) -> usize {
        self.layout.bytes()
    }

    fn ty(&self) -> Type {
        Type::tensor(&self.layout.packed_shape(), self.layout.packed_scalar())
    }
}

impl WeightsFile {
    /// The key and the type under which `tensor` is stored: `key`, unless the same bytes have one already.
    pub(super) fn add(&mut self, key: String, tensor: Tensor, layout: &Layout) -> (String, Type) {
        let hash = hash_of(layout.pack_in_pieces(&tensor));
        let key = self.keys.entry((layout.packed_scalar(), hash)).or_insert(key).clone();
        let ty = self.entries.entry(key.clone()).or_insert_with(|| Entry { tensor, layout: layout.clone(), hash }).ty();
        (key, ty)
    }

    /// In the order of the keys.
    pub(super) fn types(&self) -> BTreeMap<String, Type> {
        self.entries.iter().map(|(key, entry)| (key.clone(), entry.ty())).collect()
    }

    pub(super) fn digest(&self) -> String {
        digest_of(self.entries.iter().map(|(key, entry)| (key, entry.hash)))
    }

    pub(super) fn size(&self) -> u64 {
        (self.header().len() + self.entries.values().map(Entry::bytes).sum::<usize>()) as u64
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(&self.header())?;
        for (_, entry) in self.in_file_order() {
            for piece in entry.layout.pack_in_pieces(&entry.tensor) {
                out.write_all(piece.data())?;
            }
        }
        Ok(())
    }

    /// The format allows no gaps, so the tensors that keep the next one aligned come first.
    fn in_file_order(&self) -> Vec<(&String, &Entry)> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_by_key(|(_, entry)| Reverse((entry.bytes() | ALIGNMENT).trailing_zeros()));
        entries
    }

    /// With the length that precedes it.
    fn header(&self) -> Vec<u8> {
        #[derive(serde::Serialize)]
        struct Header<'a> {
            /// A loader can tell from the digest whose weights these are, without reading them.
            #[serde(rename = "__metadata__")]
            metadata: BTreeMap<&'a str, String>,
            #[serde(flatten)]
            infos: BTreeMap<&'a String, TensorInfo>,
        }
        let (mut infos, mut offset) = (BTreeMap::new(), 0);
        for (key, entry) in self.in_file_order() {
            let (dtype, shape) = (dtype_of(entry.layout.packed_scalar()), entry.layout.packed_shape());
            infos.insert(key, TensorInfo { dtype, shape, data_offsets: (offset, offset + entry.bytes()) });
            offset += entry.bytes();
        }
        let header = Header { metadata: [(DIGEST_MARK, self.digest())].into(), infos };
        let mut json = serde_json::to_vec(&header).expect("names and numbers are valid JSON");
        json.resize((size_of::<u64>() + json.len()).next_multiple_of(ALIGNMENT) - size_of::<u64>(), b' ');
        [&(json.len() as u64).to_le_bytes()[..], &json].concat()
    }
}

/// What [`WeightsFile::digest`] gives for the file that holds these tensors.
pub(super) fn digest(tensors: &BTreeMap<String, Tensor>) -> String {
    digest_of(tensors.iter().map(|(key, tensor)| (key, hash_of(tensor.pieces()))))
}

fn hash_of(pieces: impl Iterator<Item = Tensor>) -> u128 {
    let mut hasher = Xxh3::new();
    for piece in pieces {
        hasher.update(piece.data());
    }
    hasher.digest128()
}

fn digest_of<'a>(hashes: impl Iterator<Item = (&'a String, u128)>) -> String {
    let mut hasher = Xxh3::new();
    for (key, hash) in hashes {
        hasher.update(key.as_bytes());
        hasher.update(&hash.to_le_bytes());
    }
    format!("{:016x}", hasher.digest())
}

/// For the types that a packing gives.
fn dtype_of(scalar: Scalar) -> Dtype {
    match (scalar, scalar.bits(), scalar.is_unsigned()) {
        (Scalar::Float(FloatKind::F16), ..) => Dtype::F16,
        (Scalar::Float(FloatKind::BF16), ..) => Dtype::BF16,
        (Scalar::Float(_), ..) => Dtype::F32,
        (_, 8, false) => Dtype::I8,
        (_, 8, true) => Dtype::U8,
        (_, 16, false) => Dtype::I16,
        (_, 16, true) => Dtype::U16,
        (_, _, false) => Dtype::I32,
        (_, _, true) => Dtype::U32,
    }
}
