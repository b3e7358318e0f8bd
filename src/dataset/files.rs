//! Finds the sample files in a folder, and tells them from strays.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::labels::is_label_name;
use crate::error::{Error, Result, error};
use crate::wording::list;

/// In the order of preference for a folder that holds equally many files of several kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Arrays,
    Images,
    /// Tables and text: what they hold shows only when they are read.
    Text,
}

const FORMATS: &str = "samples are .npz, .npy, .safetensors or .tfrecord files, JPEG or PNG images, \
    .csv or .tsv rows, or text (.txt, .tsv, .csv, .jsonl) with --tokenizer";

pub fn extension_of(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub fn stem_of(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn kind_of(path: &Path) -> Option<Kind> {
    match extension_of(path).as_str() {
        "npy" | "npz" | "safetensors" | "tfrecord" | "tfrecords" => Some(Kind::Arrays),
        "jpg" | "jpeg" | "png" => Some(Kind::Images),
        "csv" | "tsv" | "txt" | "jsonl" | "ndjson" => Some(Kind::Text),
        _ => None,
    }
}

pub fn is_sample_file(path: &Path) -> bool {
    kind_of(path).is_some()
}

/// The samples at `path`, all of one kind, in natural order.
pub fn find(path: &Path, wants_text: bool, notes: &mut Vec<String>) -> Result<(Kind, Vec<PathBuf>)> {
    if !path.metadata().map_err(|cause| Error::io("read", path, &cause))?.is_dir() {
        // TensorFlow's saver writes TFRecord files under any name.
        return Ok((kind_of(path).unwrap_or(Kind::Arrays), vec![path.to_owned()]));
    }
    let mut files = Vec::new();
    walk(path, &mut HashSet::new(), &mut files)?;
    let sample_kind = |file: &PathBuf| kind_of(file).filter(|_| !is_stray(file));
    let count = |kind| files.iter().filter(|file| sample_kind(file) == Some(kind)).count();
    let kind = match (count(Kind::Arrays), count(Kind::Images), count(Kind::Text)) {
        (0, 0, 0) => {
            let error = error!("{} holds no samples", path.display()).help(FORMATS);
            return Err(if files.is_empty() {
                error
            } else {
                error.note(format!("it holds {}", names_in(path, &files)))
            });
        }
        (0, 0, _) => Kind::Text,
        (.., 1..) if wants_text => Kind::Text,
        (arrays, images, _) if arrays >= images => Kind::Arrays,
        _ => Kind::Images,
    };
    let (samples, strays): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| sample_kind(file) == Some(kind));
    if !strays.is_empty() {
        notes.push(format!("passed over in {}: {}", path.display(), names_in(path, &strays)));
    }
    Ok((kind, samples))
}

fn names_in(folder: &Path, files: &[PathBuf]) -> String {
    list(files.iter().map(|file| file.strip_prefix(folder).unwrap_or(file).display()))
}

fn is_hidden(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with(['.', '~']) || name == "__MACOSX"
}

fn is_stray(file: &Path) -> bool {
    let stem = stem_of(file).to_lowercase();
    let is_about_samples = is_label_name(&stem)
        || stem.ends_with("labels")
        || ["readme", "license", "licence", "credits", "notes", "classes"].contains(&stem.as_str());
    is_hidden(file) || is_about_samples && kind_of(file) != Some(Kind::Images)
}

/// `ancestors` keeps a link to an enclosing folder from being followed for ever.
fn walk(folder: &Path, ancestors: &mut HashSet<PathBuf>, files: &mut Vec<PathBuf>) -> Result<()> {
    let unreadable = |cause| Error::io("read", folder, &cause);
    let identity = folder.canonicalize().map_err(unreadable)?;
    if !ancestors.insert(identity.clone()) {
        return Ok(());
    }
    let entries = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.map_err(unreadable)?;
    entries.sort_by_cached_key(|path| {
        (natural_key(&path.file_name().unwrap_or_default().to_string_lossy()), path.clone())
    });
    for path in entries {
        if path.is_dir() && !is_hidden(&path) { walk(&path, ancestors, files)? } else { files.push(path) }
    }
    ancestors.remove(&identity);
    Ok(())
}

/// Sorts `2.npz` before `10.npz`: each run of digits is preceded by its length.
pub fn natural_key(name: &str) -> Vec<u8> {
    let mut key = Vec::new();
    for run in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        let digits = &run[run.iter().take_while(|&&byte| byte == b'0').count()..];
        if run[0].is_ascii_digit() {
            key.extend([b'0', digits.len() as u8]);
        }
        key.extend(digits);
    }
    key
}
