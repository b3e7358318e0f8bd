//! Reads and writes MLIR bytecode, and StableHLO's portable artifacts, which are bytecode of the VHLO dialect.
//!
//! The format is described in MLIR's "Bytecode Format" document. Each dialect encodes its own
//! attributes and types, and an operation's properties are stored without their names, so both
//! need tables. The result is the module that the same text would give.

mod attributes;
mod bytes;
mod file;
mod hlo;
mod operations;
mod shardy;
mod tables;
mod types;
mod vhlo;
mod writer;

pub use writer::write_bytecode;

use super::known;
use super::parser::Release;
use quantize_base::error::Result;
use quantize_ir::Module;

const MAGIC: &[u8] = b"ML\xEFR";

/// The bytecode in `bytes`: all of them, or the module inside what `jax.export` serializes.
pub fn find(bytes: &[u8]) -> Option<&[u8]> {
    if bytes.starts_with(MAGIC) {
        return Some(bytes);
    }
    // A flatbuffer starts with a small offset, and puts its length before each vector.
    let [_, _, 0, 0] = *bytes.first_chunk()? else { return None };
    let (before, rest) = bytes.split_at(memchr::memmem::find(bytes, MAGIC)?);
    rest.get(..u32::from_le_bytes(*before.last_chunk()?) as usize).filter(|module| module.starts_with(MAGIC))
}

pub fn parse_module(bytes: &[u8], release: Release) -> Result<Module> {
    let (producer, sections) = file::header(bytes)?;
    let module = file::File::read(sections).and_then(|file| operations::read_module(&file, release));
    // A file of a newer release is read as long as it holds nothing that is new.
    module.map_err(|error| {
        let error = error.note(format!("in bytecode written by {producer}"));
        if known::is_newer(&producer) {
            return known::advise_downgrade(error);
        }
        error.help("copy the file again, or save the module as text")
    })
}
