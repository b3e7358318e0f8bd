//! Finds the sample files in a folder, and tells them from strays.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::labels::is_label_name;
use crate::error::{Error, Result, error};
use crate::wording::list;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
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

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn kind_of(path: &Path) -> Option<FileKind> {
    match extension_of(path).as_str() {
        "npy" | "npz" | "safetensors" | "tfrecord" | "tfrecords" => Some(FileKind::Arrays),
        "jpg" | "jpeg" | "png" => Some(FileKind::Images),
        "csv" | "tsv" | "txt" | "jsonl" | "ndjson" => Some(FileKind::Text),
        _ => None,
    }
}

pub fn is_sample_file(path: &Path) -> bool {
    kind_of(path).is_some()
}

/// Whether the samples at `path` would be read as text.
pub fn holds_text(path: &Path) -> bool {
    find(path, true, &mut Vec::new()).is_ok_and(|(kind, _)| kind == FileKind::Text)
}

/// The samples at `path`, all of one kind, in natural order.
pub fn find(path: &Path, wants_text: bool, notes: &mut Vec<String>) -> Result<(FileKind, Vec<PathBuf>)> {
    if !path.metadata().map_err(|cause| Error::io("read", path, &cause))?.is_dir() {
        // TensorFlow's saver writes TFRecord files under any name.
        return Ok((kind_of(path).unwrap_or(FileKind::Arrays), vec![path.to_owned()]));
    }
    let mut files = Vec::new();
    walk(path, &mut HashSet::new(), &mut files)?;

    let is_sample = |file: &PathBuf, kind| kind_of(file) == Some(kind) && !is_stray(file);
    let count = |kind| files.iter().filter(|file| is_sample(file, kind)).count();
    let kind = match (count(FileKind::Arrays), count(FileKind::Images), count(FileKind::Text)) {
        (0, 0, 0) => return Err(no_samples(path, &files)),
        (0, 0, _) => FileKind::Text,
        (.., 1..) if wants_text => FileKind::Text,
        (arrays, images, _) if arrays >= images => FileKind::Arrays,
        _ => FileKind::Images,
    };
    let (samples, strays): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| is_sample(file, kind));
    if !strays.is_empty() {
        notes.push(format!("passed over in {}: {}", path.display(), names_in(path, &strays)));
    }
    Ok((kind, samples))
}

fn no_samples(folder: &Path, files: &[PathBuf]) -> Error {
    let error = error!("{} holds no samples", folder.display()).help(FORMATS);
    if files.is_empty() { error } else { error.note(format!("it holds {}", names_in(folder, files))) }
}

fn names_in(folder: &Path, files: &[PathBuf]) -> String {
    list(files.iter().map(|file| file.strip_prefix(folder).unwrap_or(file).display()))
}

fn is_hidden(path: &Path) -> bool {
    let name = name_of(path);
    name.starts_with(['.', '~']) || name == "__MACOSX"
}

fn is_stray(file: &Path) -> bool {
    let stem = stem_of(file).to_lowercase();
    let is_about_samples = is_label_name(&stem)
        || stem.ends_with("labels")
        || ["readme", "license", "licence", "credits", "notes", "classes"].contains(&stem.as_str());
    is_hidden(file) || is_about_samples && kind_of(file) != Some(FileKind::Images)
}

/// What a folder holds, in natural order.
fn entries_of(folder: &Path) -> Result<Vec<PathBuf>> {
    let unreadable = |cause| Error::io("read", folder, &cause);
    let mut entries = Vec::new();
    for entry in folder.read_dir().map_err(unreadable)? {
        entries.push(entry.map_err(unreadable)?.path());
    }
    entries.sort_by_cached_key(|path| (natural_key(&name_of(path)), path.clone()));
    Ok(entries)
}

/// `ancestors` keeps a link to an enclosing folder from being followed for ever.
fn walk(folder: &Path, ancestors: &mut HashSet<PathBuf>, files: &mut Vec<PathBuf>) -> Result<()> {
    let identity = folder.canonicalize().map_err(|cause| Error::io("read", folder, &cause))?;
    if !ancestors.insert(identity.clone()) {
        return Ok(());
    }
    for path in entries_of(folder)? {
        if path.is_dir() && !is_hidden(&path) {
            walk(&path, ancestors, files)?;
        } else {
            files.push(path);
        }
    }
    ancestors.remove(&identity);
    Ok(())
}

/// The names of the folders in `root`, but for hidden ones.
pub fn subfolder_names(root: &Path) -> Result<Vec<String>> {
    Ok(entries_of(root)?.iter().filter(|path| path.is_dir() && !is_hidden(path)).map(|path| name_of(path)).collect())
}

/// The name of the folder in `root` that `file` lies below.
pub fn subfolder_holding(file: &Path, root: &Path) -> Option<String> {
    let (file, root) = (std::path::absolute(file).ok()?, std::path::absolute(root).ok()?);
    let folder = file.parent()?.strip_prefix(root).ok()?.iter().next()?;
    Some(folder.to_string_lossy().into_owned())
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
