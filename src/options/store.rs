//! Keeps the bytes that a caller hands over: the first in memory, the rest in a temporary file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::{Arc, Mutex, PoisonError};

use crate::error::{Error, Result};
use crate::flag::LIMIT;

/// How much of one input is held in memory. The rest waits in a temporary file, so that memory does not grow with the
/// samples.
const HELD_BYTES: usize = 16 << 20;

/// So that a tensor can be used where it lies in the file.
const ALIGNMENT: u64 = 64;

#[derive(Clone, Default)]
pub struct Store {
    held_bytes: usize,
    /// It has no name, so it goes with the process however that ends.
    spill: Option<Arc<Mutex<File>>>,
}

#[derive(Clone)]
pub enum Stored {
    Held(Arc<Vec<u8>>),
    Spilled { file: Arc<Mutex<File>>, offset: u64, length: usize },
}

impl Store {
    /// Takes the next `length` bytes of `data`.
    pub fn add(&mut self, length: usize, mut data: impl Read) -> Result<Stored> {
        if self.held_bytes.saturating_add(length) <= HELD_BYTES {
            let mut bytes = vec![0; length];
            data.read_exact(&mut bytes).map_err(|cause| Error::new(format!("cannot read an array: {cause}")))?;
            self.held_bytes += length;
            return Ok(Stored::Held(Arc::new(bytes)));
        }
        self.add_to_spill(length, data).map_err(|cause| {
            Error::io("write a temporary file in", &std::env::temp_dir(), &cause)
                .help(format!("set TMPDIR to a folder with more room, or read fewer samples with {LIMIT}"))
        })
    }

    fn add_to_spill(&mut self, length: usize, data: impl Read) -> io::Result<Stored> {
        let file = match &self.spill {
            Some(file) => file.clone(),
            None => self.spill.insert(Arc::new(Mutex::new(tempfile::tempfile()?))).clone(),
        };
        let mut writer = file.lock().unwrap_or_else(PoisonError::into_inner);
        let offset = writer.metadata()?.len().next_multiple_of(ALIGNMENT);
        writer.seek(SeekFrom::Start(offset))?;
        let mut pieces = io::BufReader::with_capacity(1 << 20, data.take(length as u64));
        if io::copy(&mut pieces, &mut *writer)? < length as u64 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        drop(writer);
        Ok(Stored::Spilled { file, offset, length })
    }
}

impl Stored {
    /// Fills `target` with the bytes from `start` on.
    pub fn read_at(&self, start: usize, target: &mut [u8]) -> io::Result<()> {
        match self {
            Self::Held(bytes) => (&bytes[start..]).read_exact(target),
            Self::Spilled { file, offset, .. } => {
                let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
                file.seek(SeekFrom::Start(offset + start as u64))?;
                file.read_exact(target)
            }
        }
    }

    pub fn read_all(&self) -> io::Result<Vec<u8>> {
        let mut bytes = match self {
            Self::Held(bytes) => vec![0; bytes.len()],
            Self::Spilled { length, .. } => vec![0; *length],
        };
        self.read_at(0, &mut bytes)?;
        Ok(bytes)
    }

    /// The temporary file, to be mapped, and the offset in it.
    pub fn spill(&self) -> Option<(File, u64)> {
        let Self::Spilled { file, offset, .. } = self else { return None };
        Some((file.lock().unwrap_or_else(PoisonError::into_inner).try_clone().ok()?, *offset))
    }
}
