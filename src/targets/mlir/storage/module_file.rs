//! A model's file, read with its weights: packed and external ones come back as ordinary constants.

use std::path::PathBuf;
use std::sync::Arc;

use quantize_onnx::proto::Bytes;
use quantize_onnx::{self as onnx, ModelFile};

use super::FILE_MARK;
use super::restore::{restore, weights_path};
use crate::error::Result;
use crate::ir::Module;
use crate::options::InputFile;
use crate::syntax::{self, Source};

/// Reads a module from memory. Errors have a line and a column, but no file name.
pub fn parse(bytes: &[u8]) -> Result<Module> {
    if onnx::is_model(bytes) {
        return ModelFile::decode(Bytes::copy_from_slice(bytes), None)?.import(&|_| {});
    }
    restore(syntax::parse(bytes)?, None)
}

/// MLIR or ONNX.
#[derive(Clone)]
pub struct ModuleFile {
    source: Arc<Source>,
    /// `None` for a stream, or content in memory.
    path: Option<PathBuf>,
}

impl AsRef<[u8]> for ModuleFile {
    fn as_ref(&self) -> &[u8] {
        self.source.bytes()
    }
}

impl ModuleFile {
    /// `-` is standard input.
    pub fn open(file: &InputFile) -> Result<Self> {
        let source = match (file.on_disk(), file.spill()) {
            (Some(path), _) => Source::open(path),
            (None, Some(spill)) => Source::of_file(file.name(), spill),
            (None, None) => Source::of_bytes(file.name(), file.read()?),
        };
        Ok(Self { source: Arc::new(source?), path: file.on_disk().filter(|path| path.is_file()).map(PathBuf::from) })
    }

    /// What messages call this file.
    pub fn name(&self) -> &str {
        self.source.name()
    }

    /// The file that holds the module's weights, if it has one. That file is not read.
    pub fn weights_path(&self) -> Option<PathBuf> {
        if self.is_onnx() || !self.source.mentions(FILE_MARK) {
            return None;
        }
        weights_path(&self.source.parse().ok()?, self.source.path())
    }

    /// The files that hold the external data of an ONNX model.
    pub fn data_files(&self) -> Vec<PathBuf> {
        self.is_onnx().then(|| self.decode_onnx().ok()).flatten().map_or(Vec::new(), ModelFile::data_files)
    }

    fn is_onnx(&self) -> bool {
        onnx::is_model(self.as_ref())
    }

    fn decode_onnx(&self) -> Result<ModelFile> {
        ModelFile::decode(Bytes::from_owner(self.clone()), self.path.as_deref())
    }

    pub fn parse(&self) -> Result<Module> {
        if self.is_onnx() {
            let module = self.decode_onnx().and_then(|file| file.import(&|read| self.source.release(read)));
            return module.map_err(|error| error.in_file(self.name()));
        }
        self.restore(self.source.parse()?)
    }

    /// Parses the parts between `// -----` lines one by one.
    pub fn parse_parts(&self) -> Vec<Result<Module>> {
        if self.is_onnx() {
            vec![self.parse()]
        } else {
            self.source.parse_parts().map(|part| self.restore(part?)).collect()
        }
    }

    fn restore(&self, module: Module) -> Result<Module> {
        restore(module, Some(self.source.path())).map_err(|error| error.in_file(self.name()))
    }
}
