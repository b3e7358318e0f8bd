//! What a target has written, while it is still in memory.

use std::io::{self, Write};
use std::sync::Arc;

use super::mlir::storage::{self, Access};
use crate::error::{Result, error};
use crate::ir::Module;
use crate::syntax;

#[derive(Clone)]
pub enum Content {
    /// It can go into any [`Container`]. `access` is how it would get at a weights file.
    Module {
        module: Module,
        access: Access,
    },
    Bytes(Arc<Vec<u8>>),
}

/// Where the weights of a module are written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Container {
    WeightsFile,
    Bytecode,
    Text,
}

impl Content {
    pub fn module(&self) -> Option<&Module> {
        if let Self::Module { module, .. } = self { Some(module) } else { None }
    }

    pub fn module_mut(&mut self) -> Option<&mut Module> {
        if let Self::Module { module, .. } = self { Some(module) } else { None }
    }

    /// Of the file that holds the weights. Nothing is kept.
    pub fn size(&self, container: Container) -> Result<u64> {
        match (self, container) {
            (Self::Bytes(bytes), _) => Ok(bytes.len() as u64),
            (Self::Module { module, .. }, Container::WeightsFile) => storage::size_outside(module.clone()),
            (Self::Module { .. }, _) => {
                let mut counter = Counter(0);
                self.write(container, &mut counter).map_err(|cause| error!("cannot measure the module: {cause}"))?;
                Ok(counter.0)
            }
        }
    }

    /// One file, with the weights in it.
    pub fn write(&self, container: Container, mut writer: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Bytes(bytes) => writer.write_all(bytes),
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
