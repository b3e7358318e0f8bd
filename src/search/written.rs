//! The size of a file that is not written yet.

use std::io::{self, Write};

use crate::error::{Result, error};

/// How many bytes `write` writes. None of them is kept.
pub fn written_bytes(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<u64> {
    let mut counter = Counter(0);
    write(&mut counter).map_err(|cause| error!("cannot measure the module: {cause}"))?;
    Ok(counter.0)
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
