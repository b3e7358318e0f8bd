//! The files of a Hugging Face folder beside its tensors.

use std::path::{Component, Path};

use serde_json::Value;

use crate::error::{Error, Result};
use crate::targets::NamedFile;

pub const CONFIG: &str = "config.json";

/// In the config of a folder of ours: the files that we have written.
const OWN_FILES: &str = "quantize_files";

/// The endings of the files that go with the tensors: settings, the tokenizer and its templates, a processor and code.
const COMPANIONS: [&str; 12] = [
    "_config.json",
    "tokenizer.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "tokens.json",
    "tokens_map.json",
    "chat_template.json",
    ".jinja",
    ".model",
    ".tiktoken",
    ".py",
];

const MORE_TEMPLATES: &str = "additional_chat_templates";

pub fn companions_in(folder: &Path) -> Result<Vec<NamedFile>> {
    let mut files = Vec::new();
    for (place, prefix) in
        [(folder.to_owned(), String::new()), (folder.join(MORE_TEMPLATES), format!("{MORE_TEMPLATES}/"))]
    {
        for entry in place.read_dir().into_iter().flatten().flatten() {
            let (name, path) = (format!("{prefix}{}", entry.file_name().to_string_lossy()), entry.path());
            if path.is_file() && is_companion(&name) {
                files.push(NamedFile::new(
                    &name,
                    std::fs::read(&path).map_err(|cause| Error::io("read", &path, &cause))?,
                ));
            }
        }
    }
    files.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(files)
}

/// It goes last, so that a folder that has it is whole.
pub fn add_config(mut config: Value, files: &mut Vec<NamedFile>) {
    config[OWN_FILES] = files.iter().map(|file| &file.name[..]).collect();
    files.push(NamedFile::new(CONFIG, format!("{config:#}\n").into_bytes()));
}

/// The files that an earlier job has written into `folder`.
pub fn written_earlier(folder: &Path) -> Vec<String> {
    let listed = || {
        let mut config: Value = serde_json::from_slice(&std::fs::read(folder.join(CONFIG)).ok()?).ok()?;
        serde_json::from_value::<Vec<String>>(config.get_mut(OWN_FILES)?.take()).ok()
    };
    let is_inside = |name: &str| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    listed().into_iter().flatten().filter(|name| is_inside(name) && is_part_of_model(name)).collect()
}

/// Whether a loader would look at a file of this name.
pub fn is_part_of_model(name: &str) -> bool {
    name == CONFIG
        || is_companion(name)
        || [".safetensors", ".index.json", ".bin"].iter().any(|ending| name.ends_with(ending))
}

fn is_companion(name: &str) -> bool {
    COMPANIONS.iter().any(|ending| name.ends_with(ending))
}
