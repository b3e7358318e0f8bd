//! A checkpoint, in one file or in several.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::{Array, open_arrays};
use crate::dataset::files::extension_of;
use crate::dataset::read_text;
use crate::error::{Error, Result, error};

/// The arrays of an npz or safetensors file, of a folder of them, or of a sharded checkpoint's index.
pub fn open_checkpoint(path: &Path) -> Result<Vec<Array>> {
    #[derive(serde::Deserialize)]
    struct ShardIndex {
        weight_map: BTreeMap<String, PathBuf>,
    }
    let files: BTreeSet<_> = if path.is_dir() {
        let entries = path.read_dir().map_err(|cause| Error::io("read", path, &cause))?.flatten();
        entries
            .map(|entry| entry.path())
            .filter(|file| ["safetensors", "npz", "npy"].contains(&extension_of(file).as_str()))
            .collect()
    } else if extension_of(path) == "json" {
        let index: ShardIndex = serde_json::from_str(&read_text(path)?).map_err(|cause| {
            error!("this is not the index of a sharded checkpoint: {cause}").in_file(path.display())
        })?;
        index.weight_map.values().map(|shard| path.with_file_name(shard)).collect()
    } else {
        [path.to_owned()].into()
    };
    let mut arrays = Vec::new();
    for file in files {
        arrays.extend(open_arrays(&file)?);
    }
    Ok(arrays)
}
