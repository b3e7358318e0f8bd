//! Reads a file as one module, or part by part.

use std::path::Path;

use super::Status;
use super::console::Console;
use crate::error::Result;
use crate::ir::Module;
use crate::targets::mlir::storage::ModuleFile;

/// Hands `work` the module in `path`, and names the file in an error about one of its lines.
pub fn with_module<T>(path: &Path, work: impl FnOnce(Module) -> Result<T>) -> Result<T> {
    let source = ModuleFile::open(path)?;
    let (name, module) = (source.name().to_owned(), source.parse()?);
    drop(source);
    work(module).map_err(|error| error.in_module(&name))
}

/// Hands `work` the module in `path`, or each of its parts with its number. A part that fails is
/// reported, and the others go on.
pub fn each_module(
    path: &Path,
    is_split: bool,
    console: &Console,
    mut work: impl FnMut(usize, Module) -> Result<Status>,
) -> Result<Status> {
    if !is_split {
        return with_module(path, |module| work(0, module));
    }
    let source = ModuleFile::open(path)?;
    let (mut worst, mut has_failed) = (Status::Done, false);
    for (number, part) in source.parse_parts().enumerate() {
        match part.and_then(|module| work(number, module)) {
            Ok(status) => worst = worst.max(status),
            Err(error) => {
                console.error(&error.in_module(source.name()));
                has_failed = true;
            }
        }
    }
    Ok(if has_failed { Status::Failed } else { worst })
}
