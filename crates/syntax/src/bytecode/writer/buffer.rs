//! The primitives of the format, the other way round from `bytes`.

use std::io::{self, Write};

use xxhash_rust::xxh3::Xxh3;

use quantize_ir::{Scalar, Tensor};

/// Encoded bytes, with gaps for the data of constants.
#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    /// Each at its offset in `bytes`.
    gaps: Vec<(usize, Tensor)>,
}

impl Buffer {
    /// The start of an attribute or a type.
    pub fn with_code(code: u64) -> Self {
        let mut buffer = Self::default();
        buffer.unsigned(code);
        buffer
    }

    pub fn len(&self) -> usize {
        self.bytes.len() + self.gaps.iter().map(|(_, data)| data.bytes()).sum::<usize>()
    }

    pub fn hash(&self) -> u128 {
        let mut hasher = Xxh3::new();
        hasher.update(&self.bytes);
        for piece in self.gaps.iter().flat_map(|(_, data)| data.pieces()) {
            hasher.update(piece.data());
        }
        hasher.digest128()
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend(bytes);
        self
    }

    pub fn byte(&mut self, byte: u8) -> &mut Self {
        self.raw(&[byte])
    }

    /// The trailing zeros of the first byte count the bytes that follow it.
    pub fn unsigned(&mut self, number: u64) -> &mut Self {
        let length = (u64::BITS - number.leading_zeros()).div_ceil(7).max(1) as usize;
        if length > 8 {
            return self.byte(0).raw(&number.to_le_bytes());
        }
        self.raw(&((number << 1 | 1) << (length - 1)).to_le_bytes()[..length])
    }

    pub fn signed(&mut self, number: i64) -> &mut Self {
        self.unsigned((number << 1 ^ number >> 63).cast_unsigned())
    }

    pub fn index(&mut self, index: usize) -> &mut Self {
        self.unsigned(index as u64)
    }

    pub fn flagged(&mut self, index: usize, flag: bool) -> &mut Self {
        self.index(index << 1 | usize::from(flag))
    }

    /// A count, then the indices.
    pub fn list(&mut self, indices: &[usize]) -> &mut Self {
        self.index(indices.len());
        for &index in indices {
            self.index(index);
        }
        self
    }

    /// A length, then the elements, which are not copied.
    pub fn data(&mut self, tensor: &Tensor) -> &mut Self {
        self.index(tensor.bytes());
        self.gaps.push((self.bytes.len(), tensor.clone()));
        self
    }

    pub fn append(&mut self, other: Self) -> &mut Self {
        let start = self.bytes.len();
        self.gaps.extend(other.gaps.into_iter().map(|(offset, data)| (start + offset, data)));
        self.raw(&other.bytes)
    }

    pub fn section(&mut self, id: u8, content: Self) -> &mut Self {
        self.byte(id).index(content.len()).append(content)
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let mut written = 0;
        for (offset, data) in &self.gaps {
            out.write_all(&self.bytes[written..*offset])?;
            write_data(data, out)?;
            written = *offset;
        }
        out.write_all(&self.bytes[written..])
    }
}

fn write_data(data: &Tensor, out: &mut impl Write) -> io::Result<()> {
    for piece in data.pieces() {
        if let Scalar::Int(_, bits @ ..8) = piece.scalar() {
            // MLIR keeps the unused bits of a narrow integer clear.
            out.write_all(&piece.data::<u8>().iter().map(|byte| byte & ((1 << bits) - 1)).collect::<Vec<_>>())?;
        } else {
            out.write_all(piece.data())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bytecode::bytes::Bytes;

    #[test]
    fn numbers_of_every_length_are_read_back() {
        for number in (0..64).flat_map(|shift| [1i64 << shift, !(1 << shift), (1i64 << shift).wrapping_sub(1)]) {
            let mut buffer = Buffer::default();
            buffer.signed(number).unsigned(number.cast_unsigned());
            let mut bytes = Bytes::new(&buffer.bytes);
            assert_eq!((bytes.signed().unwrap(), bytes.unsigned().unwrap()), (number, number.cast_unsigned()));
            assert!(bytes.is_empty());
        }
    }
}
