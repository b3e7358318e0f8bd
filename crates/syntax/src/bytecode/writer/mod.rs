//! Writes bytecode: a portable artifact if VHLO can say all that the module does, else plain bytecode.
//!
//! Everything but the data of constants is encoded in memory first, since sections start with their
//! lengths. That data is then streamed into its places.

mod attributes;
mod buffer;
mod operations;
mod tables;
mod types;
mod versioned;

use std::io::{self, BufWriter, Write};

use super::MAGIC;
use buffer::Buffer;
use quantize_ir::Module;
use tables::Tables;

const FORMAT_VERSION: u64 = 6;

/// Whose operations, types and attributes are written.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Flavor {
    /// Each dialect's own. Nothing fails to be encoded in it.
    Plain,
    /// VHLO's copies, which every later release reads. Encoding gives `None` for what has no copy.
    Portable,
}

pub fn write_bytecode(module: &Module, out: &mut dyn Write) -> io::Result<()> {
    let file = encode(module, Flavor::Portable).or_else(|| encode(module, Flavor::Plain));
    let file = file.ok_or_else(|| io::Error::other("the module uses a value outside the region that defines it"))?;
    let mut out = BufWriter::with_capacity(1 << 16, out);
    file.write(&mut out)?;
    out.flush()
}

fn encode(module: &Module, flavor: Flavor) -> Option<Buffer> {
    let mut tables = Tables::default();
    let operations = operations::encode(module, flavor, &mut tables)?;

    let mut file = Buffer::default();
    file.raw(MAGIC).unsigned(FORMAT_VERSION);
    let producer = if flavor == Flavor::Portable { versioned::PRODUCER } else { "quantize" };
    file.raw(producer.as_bytes()).byte(0);
    tables.write_sections(&mut file);
    file.section(operations::SECTION, operations);
    Some(file)
}
