//! What a target has written, while it is still in memory.

use std::io::{self, Write};
use std::sync::Arc;

use quantize_onnx::proto::{Bytes, Message, ModelProto};

use super::mlir::storage::{self, Access};
use super::onnx;
use crate::error::{Result, error};
use crate::ir::{Module, Scalar, Tensor};
use crate::syntax;

#[derive(Clone)]
pub enum Content {
    /// It can go into any [`Container`]. `access` is how it would get at a weights file.
    Module {
        module: Module,
        access: Access,
    },
    /// Its tensors can go into a data file.
    Onnx(Arc<ModelProto>),
    Bytes(Arc<Vec<u8>>),
    /// The bytes of one tensor after the other. Large ones wait in temporary files.
    Pieces(Arc<[Tensor]>),
    Folder(Arc<[NamedFile]>),
}

/// One file of a folder, as the bytes of its pieces.
#[derive(Clone)]
pub struct NamedFile {
    pub name: String,
    pub pieces: Vec<Tensor>,
}

impl NamedFile {
    pub fn new(name: &str, bytes: Vec<u8>) -> Self {
        Self { name: name.into(), pieces: vec![Tensor::from_vec(Scalar::I8, &[bytes.len()], bytes)] }
    }

    pub fn write(&self, writer: &mut dyn Write) -> io::Result<()> {
        write_pieces(&self.pieces, writer)
    }
}

fn write_pieces(pieces: &[Tensor], writer: &mut dyn Write) -> io::Result<()> {
    pieces.iter().flat_map(Tensor::pieces).try_for_each(|piece| writer.write_all(piece.data()))
}

/// Where the weights of a module are written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Container {
    WeightsFile,
    Bytecode,
    Text,
}

type Writing = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()>>;

/// A model with a weights file.
pub struct Split {
    pub write_model: Writing,
    pub write_weights: Writing,
    /// What the weights take on disk.
    pub stored_bytes: Option<u64>,
}

impl Content {
    pub fn module(&self) -> Option<&Module> {
        if let Self::Module { module, .. } = self { Some(module) } else { None }
    }

    /// As a module, if it is a file that can be imported.
    pub fn imported(&self) -> Option<Result<Module>> {
        if let Self::Onnx(model) = self { Some(storage::parse(&model.encode_to_vec())) } else { None }
    }

    pub fn module_mut(&mut self) -> Option<&mut Module> {
        if let Self::Module { module, .. } = self { Some(module) } else { None }
    }

    /// Of the file that holds the weights. Nothing is kept.
    pub fn size(&self, container: Container) -> Result<u64> {
        match (self, container) {
            (Self::Bytes(bytes), _) => Ok(bytes.len() as u64),
            (Self::Pieces(pieces), _) => Ok(pieces.iter().map(|piece| piece.bytes() as u64).sum()),
            (Self::Folder(files), _) => {
                Ok(files.iter().flat_map(|file| &file.pieces).map(|piece| piece.bytes() as u64).sum())
            }
            (Self::Onnx(model), _) => Ok(model.encoded_len() as u64),
            (Self::Module { module, .. }, Container::WeightsFile) => storage::size_outside(module.clone()),
            (Self::Module { .. }, _) => {
                let mut counter = Counter(0);
                self.write(container, &mut counter).map_err(|cause| error!("cannot measure the module: {cause}"))?;
                Ok(counter.0)
            }
        }
    }

    /// Whether one file cannot hold it.
    pub fn needs_weights_file(&self) -> bool {
        matches!(self, Self::Onnx(model) if onnx::is_too_large(model))
    }

    /// The model and its weights apart. It finds them under `name`.
    pub fn split(&self, name: &str, container: Container) -> Result<Split> {
        match self {
            Self::Module { module, access } => {
                let mut module = module.clone();
                let weights = storage::store_outside(&mut module, name, *access)?;
                Ok(Split {
                    stored_bytes: module.stored_bytes,
                    write_weights: Box::new(move |writer| weights.write(writer)),
                    write_model: Box::new(move |mut writer| match container {
                        Container::Bytecode => syntax::write_bytecode(&module, &mut writer),
                        _ => syntax::print(&module, &mut writer),
                    }),
                })
            }
            Self::Onnx(whole) => {
                let (model, pieces) = onnx::with_external_data(whole, name);
                Ok(Split {
                    stored_bytes: Some((model.encoded_len() + pieces.iter().map(Bytes::len).sum::<usize>()) as u64),
                    write_weights: Box::new(move |writer| pieces.iter().try_for_each(|piece| writer.write_all(piece))),
                    write_model: Box::new(move |writer| onnx::write_whole(&model, writer)),
                })
            }
            Self::Bytes(_) | Self::Pieces(_) | Self::Folder(_) => Err(error!("this format holds its weights itself")),
        }
    }

    /// Of a target's own file. A module's depends on its [`Container`].
    pub fn file_bytes(&self) -> Option<u64> {
        self.module().is_none().then(|| self.size(Container::Bytecode).ok())?
    }

    /// One file, with the weights in it.
    pub fn write(&self, container: Container, mut writer: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Bytes(bytes) => writer.write_all(bytes),
            Self::Pieces(pieces) => write_pieces(pieces, writer),
            Self::Folder(_) => Err(io::Error::other("this model is a folder of files, so it has to be saved")),
            Self::Onnx(model) => onnx::write_whole(model, writer),
            Self::Module { module, .. } if container == Container::Text => syntax::print(module, &mut writer),
            Self::Module { module, .. } => {
                let mut packed = module.clone();
                storage::pack_in_place(&mut packed).map_err(io::Error::other)?;
                syntax::write_bytecode(&packed, &mut writer)
            }
        }
    }
}

impl From<Module> for Content {
    fn from(module: Module) -> Self {
        Self::Module { module, access: Access::Arguments }
    }
}

struct Counter(u64);

impl Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
