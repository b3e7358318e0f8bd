//! One function, written to a temporary folder for a compiler to read.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use tempfile::TempDir;

use super::Compiler;
use crate::error::{Error, Result, error};
use crate::ir::{Function, Module};
use crate::syntax;
use crate::targets::mlir::storage;

pub struct Program {
    folder: TempDir,
    pub inputs: Vec<Input>,
    pub has_weights_file: bool,
    /// Of the module and its weights on disk.
    pub bytes: u64,
}

/// Every element of it is 1, which is a valid token, position and mask.
#[derive(Serialize)]
pub struct Input {
    pub shape: Vec<usize>,
    /// As MLIR spells it.
    pub element: String,
}

impl Program {
    /// The function `entry` of a module that is lowered for `compiler`.
    pub fn new(mut module: Module, entry: &str, compiler: &dyn Compiler, has_weights_file: bool) -> Result<Self> {
        module.retain_reachable(&[entry]);
        for function in &mut module.functions {
            if function.name == entry {
                function.name = "main".into();
            }
        }
        let folder = tempfile::tempdir().map_err(|cause| Error::io("write", &std::env::temp_dir(), &cause))?;
        let mut program = Self { folder, inputs: Vec::new(), has_weights_file, bytes: 0 };
        if has_weights_file {
            let weights = storage::store_outside(&mut module, "weights.safetensors", compiler.access())?;
            program.bytes += write(&program.weights(), |writer| weights.write(writer))?;
        } else {
            storage::pack_in_place(&mut module)?;
        }
        program.inputs = inputs_of(&module.functions[module.entry(Some("main"))?], entry)?;
        program.bytes += write(&program.module(), |writer| syntax::write_bytecode(&module, writer))?;
        Ok(program)
    }

    pub fn module(&self) -> PathBuf {
        self.file("module.mlirbc")
    }

    pub fn weights(&self) -> PathBuf {
        self.file("weights.safetensors")
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

fn inputs_of(function: &Function, name: &str) -> Result<Vec<Input>> {
    let mut inputs = Vec::new();
    for &argument in function.arguments() {
        let ty = &function.values[argument];
        let (Some(shape), Some(scalar)) = (ty.shape(), ty.scalar()) else {
            return Err(error!("@{name} takes a {ty}, and timing needs tensors of known sizes")
                .help("export the model with the sizes that you will use"));
        };
        inputs.push(Input { shape, element: scalar.to_string() });
    }
    Ok(inputs)
}

/// Returns the file's size.
pub fn write(path: &Path, fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<u64> {
    let written = File::create(path).map(BufWriter::new).and_then(|mut writer| {
        fill(&mut writer)?;
        writer.flush()?;
        Ok(writer.get_ref().metadata()?.len())
    });
    written.map_err(|cause| Error::io("write", path, &cause))
}
