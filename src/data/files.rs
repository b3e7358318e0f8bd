//! Finds the sample files in a folder, and tells them from strays.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::arrays::is_weights_file;
use super::labels::is_label_name;
use crate::error::{Error, Result, error};
use crate::options::InputFile;
use crate::wording::list;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Arrays,
    Images,
    Sounds,
    /// Tables and text: what they hold shows only when they are read.
    Text,
}

const FORMATS: &str = "samples are .npz, .npy, .safetensors or .tfrecord files, \
    JPEG, PNG, WebP, BMP or TIFF images, WAV or FLAC sounds, .csv, .tsv or .parquet rows, \
    or text (.txt, .tsv, .csv, .jsonl, .parquet) with a tokenizer";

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
        "jpg" | "jpeg" | "jfif" | "png" | "webp" | "bmp" | "tif" | "tiff" => Some(FileKind::Images),
        "wav" | "flac" => Some(FileKind::Sounds),
        "csv" | "tsv" | "txt" | "jsonl" | "ndjson" | "parquet" => Some(FileKind::Text),
        _ => None,
    }
}

/// All files at `path` that could be read as samples or as their labels.
pub fn sample_files(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.to_owned()];
    }
    let mut files = Vec::new();
    // A folder that cannot be read gets its error from the reader of samples.
    _ = walk(path, &mut HashSet::new(), &mut files);
    files.retain(|file| kind_of(file).is_some() && !is_weights_file(file));
    files
}

/// Whether the samples would be read as text.
pub fn holds_text(set: &InputFile) -> bool {
    sort_out(set, true).is_ok_and(|found| found.kind == FileKind::Text)
}

/// The samples of `set`, all of one kind, in natural order.
pub fn find(set: &InputFile, wants_text: bool, notes: &mut Vec<String>) -> Result<(FileKind, Vec<InputFile>)> {
    let Found { kind, samples, others } = sort_out(set, wants_text)?;
    let Some(path) = set.on_disk() else { return Ok((kind, vec![set.clone()])) };
    let stems: HashSet<_> = samples.iter().map(|sample| stem_of(sample)).collect();
    let lost: Vec<_> = others.iter().filter(|file| may_be_sample(file, &stems)).cloned().collect();
    if lost.len() > samples.len() {
        let (read, all) = (samples.len(), samples.len() + lost.len());
        return Err(error!("only {read} of the {all} files in {} would be read", path.display())
            .note(format!("the others are {}", names_in(path, &lost)))
            .note(FORMATS)
            .help("convert the others, or name a file or a folder that holds samples of one kind"));
    }
    if !others.is_empty() {
        notes.push(format!("passed over in {}: {}", path.display(), names_in(path, &others)));
    }
    Ok((kind, samples.into_iter().map(InputFile::from).collect()))
}

struct Found {
    kind: FileKind,
    samples: Vec<PathBuf>,
    others: Vec<PathBuf>,
}

fn sort_out(set: &InputFile, wants_text: bool) -> Result<Found> {
    let path = set.name();
    if set.on_disk().is_none() || !path.metadata().map_err(|cause| Error::io("read", path, &cause))?.is_dir() {
        // TensorFlow's saver writes TFRecord files under any name.
        let kind = kind_of(path).filter(|_| set.arrays().is_none()).unwrap_or(FileKind::Arrays);
        return Ok(Found { kind, samples: vec![path.to_owned()], others: Vec::new() });
    }
    let mut files = Vec::new();
    walk(path, &mut HashSet::new(), &mut files)?;

    let is_sample = |file: &PathBuf, kind| kind_of(file) == Some(kind) && !is_stray(file);
    let count = |kind| files.iter().filter(|file| is_sample(file, kind)).count();
    let counts = [FileKind::Arrays, FileKind::Images, FileKind::Sounds, FileKind::Text].map(count);
    let kind = match counts {
        [0, 0, 0, 0] => return Err(no_samples(path, &files)),
        [0, 0, 0, _] => FileKind::Text,
        [.., texts] if wants_text && texts > 0 => FileKind::Text,
        [arrays, images, sounds, _] if arrays >= images.max(sounds) => FileKind::Arrays,
        [_, images, sounds, _] if images >= sounds => FileKind::Images,
        _ => FileKind::Sounds,
    };
    let (samples, others) = files.into_iter().partition(|file| is_sample(file, kind));
    Ok(Found { kind, samples, others })
}

/// Whether the user may think that `file` is read. `stems` are those of the files that are.
fn may_be_sample(file: &Path, stems: &HashSet<String>) -> bool {
    const OF_MODELS: [&str; 7] = ["mlir", "mlirbc", "tflite", "vmfb", "onnx", "stats", "fit"];
    const OF_PROJECTS: [&str; 12] =
        ["md", "html", "toml", "yaml", "yml", "txtpb", "ini", "db", "log", "py", "ipynb", "sh"];
    const DESCRIPTIONS: [&str; 8] =
        ["config", "tokenizer", "meta", "manifest", "info", "state", "report", "annotation"];
    let (stem, extension) = (stem_of(file), extension_of(file));
    let is_no_data = OF_MODELS.iter().chain(&OF_PROJECTS).any(|known| *known == extension);
    let describes_set = extension == "json" && DESCRIPTIONS.iter().any(|word| stem.contains(word));
    // As `0001.xml` does beside `0001.jpg`.
    let describes_sample = stems.contains(&stem);
    !(is_stray(file) || is_no_data || describes_set || describes_sample)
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
    let is_medium = matches!(kind_of(file), Some(FileKind::Images | FileKind::Sounds));
    is_hidden(file) || is_about_samples && !is_medium || is_weights_file(file)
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
