//! Reads MLIR bytecode, and StableHLO's portable artifacts, which are bytecode of the VHLO dialect.
//!
//! The format is described in MLIR's "Bytecode Format" document. Each dialect encodes its own
//! attributes and types, and an operation's properties are stored without their names, so both
//! need the tables in this folder. The result is the module that the same text would give.

mod attributes;
mod bytes;
mod file;
mod hlo;
mod operations;
mod properties;
mod shardy;
mod tables;
mod types;
mod vhlo;

use super::parser::Release;
use crate::error::Result;
use crate::ir::Module;

const MAGIC: &[u8] = b"ML\xEFR";

/// The newest StableHLO whose portable artifacts are known to be read in full.
const NEWEST_STABLEHLO: [u32; 2] = [1, 17];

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
    module.map_err(|error| {
        let version = producer
            .strip_prefix("StableHLO_v")
            .map(|version| version.split('.').map_while(|part| part.parse::<u32>().ok()));
        if version.is_some_and(|version| version.take(2).gt(NEWEST_STABLEHLO)) {
            let [major, minor] = NEWEST_STABLEHLO;
            return error
                .note(format!(
                    "the artifact is {producer}, newer than v{major}.{minor}, the last version that is known"
                ))
                .help("serialize it for an older version, or save the module as text");
        }
        error.note(format!("in bytecode written by {producer}")).help("copy the file again, or save the module as text")
    })
}
