//! The model that a job takes, and the module that it gives.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::saving::Origin;
use crate::error::{Result, error};
use crate::flag::CALIB;
use crate::ir;
use crate::options::InputFile;
use crate::targets::mlir::storage::{self, ModuleFile};
use crate::targets::{Container, Content};

/// A model in memory: an MLIR module, float or quantized, or a target's own file. Clones share their weights.
#[derive(Clone)]
pub struct Module {
    /// What messages and reports call it.
    pub(super) name: String,
    pub(crate) content: Content,
    /// The files that it was made from.
    pub(super) kept_files: Arc<[PathBuf]>,
    pub(super) origin: Option<Arc<Origin>>,
}

impl Module {
    /// Reads MLIR text, bytecode, a StableHLO portable artifact or an ONNX model.
    pub fn parse(bytes: impl AsRef<[u8]>) -> Result<Self> {
        Ok(Self::new("the module", storage::parse(bytes.as_ref())?))
    }

    /// The same from a file, which is never held in memory whole. It finds the module's external weights too.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let file = ModuleFile::open(&path.as_ref().into())?;
        Ok(Self::new(file.name(), file.parse()?))
    }

    /// The parts between `// -----` lines of a file, each of which may fail by itself.
    pub fn open_parts(path: impl AsRef<Path>) -> Result<Vec<Result<Self>>> {
        let file = ModuleFile::open(&path.as_ref().into())?;
        Ok(file.parse_parts().into_iter().map(|part| Ok(Self::new(file.name(), part?))).collect())
    }

    fn new(name: &str, module: ir::Module) -> Self {
        Self { name: name.into(), content: module.into(), kept_files: Arc::default(), origin: None }
    }

    /// Writes MLIR text, or the target's own file.
    pub fn write(&self, mut writer: impl Write) -> io::Result<()> {
        self.content.write(Container::Text, &mut writer)
    }

    /// Writes MLIR bytecode: a StableHLO portable artifact where the form allows.
    pub fn write_bytecode(&self, mut writer: impl Write) -> io::Result<()> {
        self.mlir().map_err(io::Error::other)?;
        self.content.write(Container::Bytecode, &mut writer)
    }

    /// False for a target's own format. Of those, jobs read only ONNX.
    pub fn is_mlir(&self) -> bool {
        self.content.module().is_some()
    }

    /// A string that the MLIR module carries, as it does a language model's tokenizer and config.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.content.module()?.attributes.get(name)?.as_str()
    }

    /// Whether any of its values is a float of fewer than 32 bits.
    pub fn has_narrow_floats(&self) -> bool {
        let is_narrow = |scalar: ir::Scalar| scalar.is_float() && scalar.bits() < 32;
        let mut functions = self.content.module().into_iter().flat_map(|module| &module.functions);
        functions.any(|function| {
            let mut results = function.operations().into_iter().flat_map(|op| &op.results);
            results.any(|&value| function.values[value].scalar().is_some_and(is_narrow))
        })
    }

    pub(crate) fn mlir(&self) -> Result<&ir::Module> {
        let refusal = || error!("{} is no MLIR module", self.name).help("start from the module that it was made of");
        self.content.module().ok_or_else(refusal)
    }
}

/// The model of a job. A path or a [`Module`] converts into it.
#[derive(Clone)]
pub enum ModelSource {
    /// One file, or one for each entry point, which is named by its stem. `-` is standard input.
    Files(Vec<InputFile>),
    /// One that has been read, or made by another job.
    Module(Module),
}

impl ModelSource {
    /// What messages and reports call it.
    pub(super) fn name(&self) -> String {
        match self {
            Self::Files(files) if files.len() == 1 && files[0].name() == "-" => "<stdin>".into(),
            Self::Files(files) => files.iter().map(InputFile::to_string).collect::<Vec<_>>().join(" + "),
            Self::Module(module) => module.name.clone(),
        }
    }

    pub(super) fn read(&self) -> Result<ir::Module> {
        let files = match self {
            Self::Module(module) => return module.content.imported().unwrap_or_else(|| module.mlir().cloned()),
            Self::Files(files) => files,
        };
        if let [only] = &files[..] {
            return ModuleFile::open(only)?.parse();
        }
        let mut model = ir::Module::default();
        for file in files {
            let stem = file.name().file_stem().unwrap_or_default().to_string_lossy();
            let part = ModuleFile::open(file).and_then(|file| file.parse()).map_err(|error| {
                error.note(format!(
                    "several files are one model's entry points; samples go after {CALIB}, and a command comes first"
                ))
            })?;
            model.link(part, &stem).map_err(|error| error.in_file(file))?;
        }
        Ok(model)
    }

    /// Hands `work` the module, and names its file in an error about one of its lines.
    pub(super) fn with_module<T>(&self, work: impl FnOnce(ir::Module) -> Result<T>) -> Result<T> {
        self.read().and_then(work).map_err(|error| error.in_module(self.name()))
    }
}

impl From<Module> for ModelSource {
    fn from(module: Module) -> Self {
        Self::Module(module)
    }
}

impl<T: Into<InputFile>> From<T> for ModelSource {
    fn from(file: T) -> Self {
        Self::Files(vec![file.into()])
    }
}
