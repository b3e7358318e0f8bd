//! What a job reads: a path, or what a file would hold.

use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

use super::store::{Store, Stored};
use crate::error::{Error, Result};
use crate::ir::{FloatKind, Scalar};
use crate::syntax::scalar_named;

/// A file or a folder, or the content of a file, which then never has to be saved.
#[derive(Clone, Deserialize)]
#[serde(from = "PathBuf")]
pub struct InputFile {
    /// For content, only what messages call it. Its extension tells the format all the same.
    path: PathBuf,
    content: Content,
    store: Store,
}

#[derive(Clone)]
enum Content {
    OnDisk,
    Bytes(Stored),
    /// Each entry stands for one .npz file, and has its name.
    Arrays(Arc<Vec<(PathBuf, Vec<StoredArray>)>>),
}

#[derive(Clone)]
pub struct StoredArray {
    pub key: String,
    pub scalar: Scalar,
    pub shape: Vec<usize>,
    pub data: Stored,
}

impl InputFile {
    /// The content of a file, such as a module, a spec or a tokenizer. Messages call it `name`.
    pub fn in_memory(name: &str, bytes: &[u8]) -> Result<Self> {
        let stored = Store::default().add(bytes.len(), bytes)?;
        Ok(Self { content: Content::Bytes(stored), ..name.into() })
    }

    /// Named arrays, as of labels or weights, which [`Self::add_array`] fills.
    pub fn of_arrays(name: &str) -> Self {
        Self { content: Content::Arrays(Arc::default()), ..name.into() }
    }

    /// Adds the array `key` to `group`, which stands for one .npz file. `element` is a type as MLIR spells it, such as
    /// `f32`, and `data` gives the elements in row-major order and in this machine's byte order.
    pub fn add_array(&mut self, group: &str, key: &str, element: &str, shape: &[usize], data: impl Read) -> Result<()> {
        let scalar = match element.strip_prefix("complex<").and_then(|part| part.strip_suffix('>')) {
            Some(part) => FloatKind::from_name(part).map(Scalar::Complex),
            None => scalar_named(element),
        };
        let scalar =
            scalar.ok_or_else(|| Error::new(format!("`{key}` holds {element}, which is not plain numbers")))?;
        let Content::Arrays(groups) = &mut self.content else {
            return Err(Error::new(format!("{self} is a file, so no array can be added to it")));
        };
        let length = shape.iter().fold(scalar.bytes(), |bytes, &size| bytes.saturating_mul(size));
        let array = StoredArray { key: key.into(), scalar, shape: shape.into(), data: self.store.add(length, data)? };
        let groups = Arc::make_mut(groups);
        match groups.last_mut().filter(|(name, _)| name == Path::new(group)) {
            Some((_, arrays)) => arrays.push(array),
            None => groups.push((group.into(), vec![array])),
        }
        Ok(())
    }

    /// `None` for content.
    pub fn on_disk(&self) -> Option<&Path> {
        matches!(self.content, Content::OnDisk).then_some(&self.path)
    }

    /// The whole file.
    pub fn read(&self) -> Result<Vec<u8>> {
        let bytes = match &self.content {
            Content::OnDisk => std::fs::read(&self.path),
            Content::Bytes(stored) => stored.read_all(),
            Content::Arrays(_) => Err(io::Error::other("it holds arrays")),
        };
        bytes.map_err(|cause| Error::io("read", &self.path, &cause))
    }

    pub(crate) fn name(&self) -> &Path {
        &self.path
    }

    /// A temporary file that holds the content and nothing else, if it is too large for memory.
    pub(crate) fn spill(&self) -> Option<File> {
        let Content::Bytes(stored) = &self.content else { return None };
        stored.spill().map(|(file, _)| file)
    }

    pub(crate) fn arrays(&self) -> Option<&[(PathBuf, Vec<StoredArray>)]> {
        if let Content::Arrays(groups) = &self.content { Some(groups) } else { None }
    }

    /// For a process that has left the working `folder` in which the path was given.
    pub(crate) fn resolve_from(&mut self, folder: &Path) {
        if let Some(path) = self.on_disk().map(|path| folder.join(path)).filter(|path| path.exists()) {
            self.path = path;
        }
    }
}

impl From<PathBuf> for InputFile {
    fn from(path: PathBuf) -> Self {
        Self { path, content: Content::OnDisk, store: Store::default() }
    }
}

impl From<&Path> for InputFile {
    fn from(path: &Path) -> Self {
        path.to_owned().into()
    }
}

impl From<&str> for InputFile {
    fn from(path: &str) -> Self {
        Path::new(path).into()
    }
}

impl From<OsString> for InputFile {
    fn from(path: OsString) -> Self {
        PathBuf::from(path).into()
    }
}

impl fmt::Display for InputFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

impl Serialize for InputFile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
