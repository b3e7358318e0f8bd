//! The files that a job reads and writes.

mod inputs;
mod model_folder;
mod module_files;
mod output;

pub use inputs::files_read;
pub use module_files::{ModelFiles, container_for, container_of};
pub use output::{
    OutputFile, OutputKind, Outputs, clean_up_on_sudden_exits, is_standard_stream, is_stream, remove_drafts,
};

use std::path::{Path, PathBuf};

use crate::error::Result;

/// Writes one file as a job would: whole or not at all, and never over one of `kept_files`.
pub fn save(path: &Path, kind: OutputKind, bytes: &[u8], kept_files: &[PathBuf]) -> Result<()> {
    let mut file = Outputs::new(|| kept_files.to_vec()).claim(path, kind)?;
    file.write_bytes(bytes)?;
    file.finish()
}
