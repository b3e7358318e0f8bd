//! A module on its way to disk: as text, bytecode or .tflite, and perhaps with its weights beside it.

use std::path::{Component, Path};

use super::args::FormArgs;
use super::output::{OutputFile, OutputKind, Outputs, folder_of, has_extension, is_stream};
use crate::error::{Error, Result, error};
use crate::ir::Module;
use crate::syntax;
use crate::targets::litert;
use crate::targets::mlir::lower::{Form, Target};
use crate::targets::mlir::storage::{self, Access};

pub struct ModuleFiles {
    module: OutputFile,
    is_bytecode: bool,
    weights: Option<ExternalWeights>,
}

struct ExternalWeights {
    file: OutputFile,
    /// From the module's folder.
    name: String,
    access: Access,
}

impl ModuleFiles {
    /// Refuses all that can be refused ahead of the work. `is_split` stands for --split-input-file.
    pub fn claim(outputs: &mut Outputs, path: &Path, form: &FormArgs, is_split: bool) -> Result<Self> {
        check_tflite_flags(path, form, is_split)?;
        let is_bytecode = has_extension(path, "mlirbc");
        if is_split && (is_bytecode || form.external_weights.is_some()) {
            return Err(error!("bytecode and a weights file each hold one module")
                .help("leave out --split-input-file, or write text without --external-weights"));
        }
        let module = outputs.claim(path, OutputKind::Module)?;
        let weights =
            form.external_weights.as_deref().map(|weights| ExternalWeights::claim(outputs, weights, path, form));
        Ok(Self { module, is_bytecode, weights: weights.transpose()? })
    }

    pub fn is_stdout(&self) -> bool {
        self.module.is_stdout()
    }

    /// `part` counts the modules before this one. Returns the bytes of the weights, if they have a file.
    pub fn write(&mut self, part: usize, mut module: Module) -> Result<Option<u64>> {
        let mut stored_bytes = None;
        if let Some(ExternalWeights { file, name, access }) = &mut self.weights {
            let weights = storage::store_outside(&mut module, name, *access)?;
            file.write(|writer| weights.write(writer))?;
            stored_bytes = module.stored_bytes;
        } else if self.is_bytecode {
            storage::pack_in_place(&mut module)?;
        }
        self.module.write(|writer| {
            if self.is_bytecode {
                return syntax::write_bytecode(&module, writer);
            }
            writer.write_all(if part > 0 { b"\n// -----\n" } else { b"" })?;
            syntax::print(&module, writer)
        })?;
        Ok(stored_bytes)
    }

    pub fn write_tflite(&mut self, file: &litert::File) -> Result<()> {
        self.module.write_bytes(&file.bytes)
    }

    /// The weights go first, so that a new module never lacks them.
    pub fn finish(self) -> Result<()> {
        if let Some(weights) = self.weights {
            weights.file.finish()?;
        }
        self.module.finish()
    }
}

impl ExternalWeights {
    fn claim(outputs: &mut Outputs, path: &Path, module: &Path, form: &FormArgs) -> Result<Self> {
        if !has_extension(path, "safetensors") {
            return Err(error!("cannot write weights to {}", path.display()).help("name a .safetensors file"));
        }
        if form.output(module).form() == Form::Fused {
            return Err(error!("the fused form needs its weights as constants, with their scales in their types")
                .help("leave out --external-weights, or use --target xla, --target iree or the default form"));
        }
        let access = if form.target == Some(Target::Iree) { Access::IreeParameters } else { Access::Arguments };
        Ok(Self { file: outputs.claim(path, OutputKind::Weights)?, name: relative_name(path, module)?, access })
    }
}

fn check_tflite_flags(path: &Path, form: &FormArgs, is_split: bool) -> Result<()> {
    let first_given =
        |flags: &[(&'static str, bool)]| flags.iter().find(|(_, is_given)| *is_given).map(|(flag, _)| *flag);
    if !has_extension(path, "tflite") {
        let own = [
            ("--io-type", form.io_type.is_some()),
            ("--nhwc-input", form.nhwc_input),
            ("--require-integer", form.require_integer),
        ];
        return first_given(&own)
            .map_or(Ok(()), |flag| Err(error!("{flag} is about a .tflite file").help("add -o model.tflite")));
    }
    let foreign = [
        ("--emit", form.emit.is_some()),
        ("--target", form.target.is_some_and(|target| target != Target::Litert)),
        ("--external-weights", form.external_weights.is_some()),
        ("--split-input-file", is_split),
    ];
    first_given(&foreign).map_or(Ok(()), |flag| {
        Err(error!("{flag} does not go with a .tflite file, which holds one whole model for LiteRT")
            .help(format!("leave out {flag}, or name a .mlir file")))
    })
}

/// `file` as seen from the folder of `module`, or from the current one if that is a stream.
fn relative_name(file: &Path, module: &Path) -> Result<String> {
    let resolved = |path: &Path| folder_of(path).canonicalize().map_err(|cause| Error::io("write", path, &cause));
    let from = resolved(if is_stream(module) { Path::new("-") } else { module })?;
    let to = resolved(file)?.join(file.file_name().unwrap_or_default());

    let shared = from.components().zip(to.components()).take_while(|(a, b)| a == b).count();
    let steps = from.components().skip(shared).map(|_| Component::ParentDir).chain(to.components().skip(shared));
    let steps: Option<Vec<_>> = steps.map(|step| step.as_os_str().to_str()).collect();
    let not_text = || error!("a module cannot record the name {}", file.display()).help("choose a name in UTF-8");
    Ok(steps.ok_or_else(not_text)?.join("/"))
}
