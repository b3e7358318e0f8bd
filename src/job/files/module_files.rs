//! A model on its way to disk, perhaps with its weights beside it.

use std::path::{Component, Path, PathBuf};

use super::model_folder::ModelFolder;
use super::output::{OutputFile, OutputKind, Outputs, folder_of, has_extension, is_stream};
use crate::error::{Error, Result, error};
use crate::options::Options;
use crate::targets::{Container, Content, Registration};

pub enum ModelFiles {
    Module(Box<ModuleFiles>),
    Folder(ModelFolder),
}

pub struct ModuleFiles {
    path: PathBuf,
    target: &'static Registration,
    module: OutputFile,
    container: Container,
    /// With its name as seen from the module's folder.
    weights: Option<(OutputFile, String)>,
}

/// What the name of a module's file asks for.
pub fn container_for(path: &Path) -> Container {
    if has_extension(path, "mlirbc") { Container::Bytecode } else { Container::Text }
}

/// Where the weights of a job's result go. One that is not written yet counts as bytecode.
pub fn container_of(options: &Options) -> Container {
    match &options.form.external_weights {
        Some(_) => Container::WeightsFile,
        None => options.output.as_deref().map_or(Container::Bytecode, container_for),
    }
}

impl ModelFiles {
    /// Refuses all that can be refused ahead of the work.
    pub fn claim(
        outputs: &mut Outputs,
        path: &Path,
        weights: Option<&Path>,
        target: &'static Registration,
    ) -> Result<Self> {
        if target.writes_folder() {
            return ModelFolder::claim(outputs, path).map(Self::Folder);
        }
        Ok(Self::Module(ModuleFiles::claim(outputs, path, weights, target)?.into()))
    }

    /// Puts the files in their places. Returns the bytes of the weights, if they have a file.
    pub fn write(self, content: &Content, outputs: &mut Outputs, notes: &mut Vec<String>) -> Result<Option<u64>> {
        match (self, content) {
            (Self::Folder(folder), Content::Folder(files)) => folder.write(files, outputs).map(|()| None),
            (Self::Folder(_), _) => Err(error!("this model is no folder of files")),
            (Self::Module(mut files), _) => {
                notes.extend(files.make_room(content, outputs)?);
                let bytes = files.write(content)?;
                files.finish().map(|()| bytes)
            }
        }
    }
}

impl ModuleFiles {
    fn claim(
        outputs: &mut Outputs,
        path: &Path,
        weights: Option<&Path>,
        target: &'static Registration,
    ) -> Result<Self> {
        let mut files = Self {
            path: path.to_owned(),
            target,
            module: outputs.claim(path, OutputKind::Model(target))?,
            container: container_for(path),
            weights: None,
        };
        if let Some(weights) = weights {
            files.claim_weights(outputs, weights)?;
        }
        Ok(files)
    }

    fn claim_weights(&mut self, outputs: &mut Outputs, weights: &Path) -> Result<()> {
        let (file, name) = (outputs.claim(weights, OutputKind::Weights)?, relative_name(weights, &self.path)?);
        self.target
            .check_weights_name(&name)
            .map_err(|advice| error!("cannot write weights to {}", weights.display()).help(advice))?;
        self.weights = Some((file, name));
        Ok(())
    }

    /// Gives `content` a weights file beside the module, if it has none and is too large for one file. Returns a note on it.
    fn make_room(&mut self, content: &Content, outputs: &mut Outputs) -> Result<Option<String>> {
        if self.weights.is_some() || !content.needs_weights_file() {
            return Ok(None);
        }
        let weights = self.path.with_added_extension("data");
        self.claim_weights(outputs, &weights)?;
        Ok(Some(format!("the model is too large for one file, so its weights are in {}", weights.display())))
    }

    fn write(&mut self, content: &Content) -> Result<Option<u64>> {
        let Some((file, name)) = &mut self.weights else {
            self.module.write(|writer| content.write(self.container, writer))?;
            return Ok(None);
        };
        let split = content.split(name, self.container)?;
        file.write(split.write_weights)?;
        self.module.write(split.write_model)?;
        Ok(split.stored_bytes)
    }

    /// The weights go first, so that a new module never lacks them.
    fn finish(self) -> Result<()> {
        if let Some((weights, _)) = self.weights {
            weights.finish()?;
        }
        self.module.finish()
    }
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
