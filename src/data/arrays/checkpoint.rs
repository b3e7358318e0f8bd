//! A checkpoint, in one file or in several.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::{Array, is_weights_file, open_arrays};
use crate::data::files::extension_of;
use crate::data::read_text;
use crate::error::{Error, Result, error};
use crate::options::InputFile;

/// The arrays of an npz or safetensors file, of a folder of them, or of a sharded checkpoint's index.
pub fn open_checkpoint(checkpoint: &InputFile) -> Result<Vec<Array>> {
    let Some(path) = checkpoint.on_disk() else { return open_arrays(checkpoint) };
    let mut arrays = Vec::new();
    for file in checkpoint_files(path)? {
        arrays.extend(open_arrays(&file.into())?);
    }
    Ok(arrays)
}

/// The files that hold its arrays. The weights that an earlier job has written into its folder are not among them.
pub fn checkpoint_files(path: &Path) -> Result<BTreeSet<PathBuf>> {
    #[derive(serde::Deserialize)]
    struct ShardIndex {
        weight_map: BTreeMap<String, PathBuf>,
    }
    if path.is_dir() {
        let entries = path.read_dir().map_err(|cause| Error::io("read", path, &cause))?.flatten();
        let holds_arrays = |file: &PathBuf| ["safetensors", "npz", "npy"].contains(&extension_of(file).as_str());
        return Ok(entries
            .map(|entry| entry.path())
            .filter(|file| holds_arrays(file) && !is_weights_file(file))
            .collect());
    }
    if extension_of(path) != "json" {
        return Ok([path.to_owned()].into());
    }
    let index: ShardIndex = serde_json::from_str(&read_text(&path.into())?)
        .map_err(|cause| error!("this is not the index of a sharded checkpoint: {cause}").in_file(path.display()))?;
    Ok(index.weight_map.values().map(|shard| path.with_file_name(shard)).collect())
}

/// The index, the settings and the tokenizer in a checkpoint's folder, without which the model no longer loads.
pub fn checkpoint_companions(folder: &Path) -> Vec<PathBuf> {
    const ENDINGS: [&str; 6] =
        ["index.json", "config.json", "tokenizer.json", "vocab.json", "tokens.json", "tokens_map.json"];
    let is_companion = |file: &PathBuf| ENDINGS.iter().any(|ending| file.to_string_lossy().ends_with(ending));
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).filter(is_companion).collect()
}
