//! A module's file, read with its weights: packed and external ones come back as ordinary constants.

use std::path::PathBuf;

use super::FILE_MARK;
use super::restore::{restore, weights_path};
use crate::error::Result;
use crate::ir::Module;
use crate::options::InputFile;
use crate::syntax::{self, Source};

/// Reads a module from memory. Errors have a line and a column, but no file name.
pub fn parse(bytes: &[u8]) -> Result<Module> {
    restore(syntax::parse(bytes)?, None)
}

pub struct ModuleFile(Source);

impl ModuleFile {
    /// `-` is standard input.
    pub fn open(file: &InputFile) -> Result<Self> {
        let source = match (file.on_disk(), file.spill()) {
            (Some(path), _) => Source::open(path),
            (None, Some(spill)) => Source::of_file(file.name(), spill),
            (None, None) => Source::of_bytes(file.name(), file.read()?),
        };
        source.map(Self)
    }

    /// What messages call this file.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// The file that holds the module's weights, if it has one. That file is not read.
    pub fn weights_path(&self) -> Option<PathBuf> {
        if !self.0.mentions(FILE_MARK) {
            return None;
        }
        weights_path(&self.0.parse().ok()?, self.0.path())
    }

    pub fn parse(&self) -> Result<Module> {
        self.restore(self.0.parse()?)
    }

    /// Parses the parts between `// -----` lines one by one.
    pub fn parse_parts(&self) -> impl Iterator<Item = Result<Module>> {
        self.0.parse_parts().map(|part| self.restore(part?))
    }

    fn restore(&self, module: Module) -> Result<Module> {
        restore(module, Some(self.0.path())).map_err(|error| error.in_file(self.name()))
    }
}
