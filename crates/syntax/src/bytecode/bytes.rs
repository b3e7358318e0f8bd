//! The primitives of the format: variable-width integers, lists and sections.

use quantize_base::error::{Error, Result, error};

/// What is left to read of a file or of a part of it.
#[derive(Clone, Copy, Default)]
pub struct Bytes<'a> {
    pub rest: &'a [u8],
    /// From the start of the file, which alignment refers to.
    offset: usize,
}

pub fn damaged(what: &str) -> Error {
    error!("the bytecode is damaged: {what}")
}

/// `table[index]`, for an index that the file gives.
pub fn entry<T>(table: &[T], index: usize) -> Result<&T> {
    table.get(index).ok_or_else(|| damaged("a reference is out of range"))
}

impl<'a> Bytes<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        Self { rest: file, offset: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn take(&mut self, length: usize) -> Result<Self> {
        let (taken, rest) = self.rest.split_at_checked(length).ok_or_else(|| damaged("it is cut short"))?;
        let part = Self { rest: taken, offset: self.offset };
        *self = Self { rest, offset: self.offset + length };
        Ok(part)
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?.rest[0])
    }

    /// The trailing zeros of the first byte count the bytes that follow it.
    pub fn unsigned(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros();
        let high = self.take(more as usize)?.rest.iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte));
        Ok(if first == 0 { high } else { (high << 8 | u64::from(first)) >> (more + 1) })
    }

    pub fn signed(&mut self) -> Result<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    pub fn index(&mut self) -> Result<usize> {
        self.unsigned()?.try_into().map_err(|_| damaged("a number is too large"))
    }

    /// A number with a flag in its lowest bit.
    pub fn flagged(&mut self) -> Result<(usize, bool)> {
        self.index().map(|both| (both >> 1, both & 1 == 1))
    }

    /// A length, then that many bytes.
    pub fn blob(&mut self) -> Result<Self> {
        self.index().and_then(|length| self.take(length))
    }

    /// A count, then that many items, each of at least one byte.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.index()?).map(|_| item(self)).collect()
    }

    /// A section's number and its content.
    pub fn section(&mut self) -> Result<(u8, Self)> {
        const IS_ALIGNED: u8 = 0x80;
        let (id, length) = (self.byte()?, self.index()?);
        if id & IS_ALIGNED != 0 {
            let alignment = self.index()?;
            let start =
                self.offset.checked_next_multiple_of(alignment).ok_or_else(|| damaged("an alignment is wrong"))?;
            self.take(start - self.offset)?;
        }
        Ok((id & !IS_ALIGNED, self.take(length)?))
    }
}
