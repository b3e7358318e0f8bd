//! A model that is a folder of files, on its way to disk.

use std::fs;
use std::path::{Path, PathBuf};

use super::output::{OutputFile, OutputKind, Outputs, folder_of, is_standard_stream};
use crate::error::{Error, Result, error};
use crate::targets::NamedFile;
use crate::targets::vllm::{is_part_of_model, written_earlier};

pub struct ModelFolder {
    path: PathBuf,
    /// The files of an earlier output in it.
    earlier: Vec<String>,
}

impl ModelFolder {
    /// The folder may be new, or hold other things, or be an earlier output. It may not hold another kind of model.
    pub fn claim(outputs: &Outputs, path: &Path) -> Result<Self> {
        let refusal = |cause: &str, advice: &str| Err(error!("cannot write {}: {cause}", path.display()).help(advice));
        if is_standard_stream(path) || (path.exists() && !path.is_dir()) {
            return refusal("the output is a folder, and this is none", "name a folder");
        }
        let (earlier, parts) =
            (written_earlier(path), names_in(path).filter(|name| is_part_of_model(name)).collect::<Vec<_>>());
        parts.iter().try_for_each(|name| outputs.check_is_no_input(&path.join(name)))?;
        if earlier.is_empty() && !parts.is_empty() {
            return refusal("it holds another model", "name a new folder");
        }
        // The same check as for a file's draft, so that the long work is not lost.
        let place = if path.exists() { path } else { folder_of(path) };
        match tempfile::tempfile_in(place) {
            Ok(_) => Ok(Self { path: path.to_owned(), earlier }),
            Err(cause) => refusal(
                cause.to_string().split(" at path ").next().unwrap_or_default(),
                "create the folder that holds it first",
            ),
        }
    }

    /// No file takes its place before all are whole.
    pub fn write(self, files: &[NamedFile], outputs: &mut Outputs) -> Result<()> {
        let is_new = !self.path.exists();
        let draft_of = |file: &NamedFile| {
            let path = self.path.join(&file.name);
            fs::create_dir_all(folder_of(&path)).map_err(|cause| Error::io("write", &path, &cause))?;
            let mut draft = outputs.claim(&path, OutputKind::Weights)?;
            draft.write(|writer| file.write(writer)).map(|()| draft)
        };
        let drafts: Result<Vec<_>> = files.iter().map(draft_of).collect();
        if drafts.is_err() && is_new {
            _ = fs::remove_dir_all(&self.path);
        }
        drafts?.into_iter().try_for_each(OutputFile::finish)?;
        // A loader would take an earlier output's shards or templates for ours.
        let is_stale = |name: &&String| files.iter().all(|file| file.name != **name) && self.path.join(name).is_file();
        for stale in self.earlier.iter().filter(is_stale) {
            let stale = self.path.join(stale);
            fs::remove_file(&stale).map_err(|cause| Error::io("remove", &stale, &cause))?;
        }
        Ok(())
    }
}

fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name().to_string_lossy().into_owned())
}
