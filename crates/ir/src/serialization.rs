//! Serde for the types that cannot derive it. Unlike MLIR's own formats, it keeps the identity of every value.
//!
//! It serves processes of one release, and is no stored format.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use serde::de::{self, DeserializeSeed, SeqAccess, Visitor};
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Location, LocationKind, PagedList, Pager, Scalar, Tensor};
use quantize_base::budget::Budget;
use quantize_base::limits::check_size;

/// Where the tensors that this thread deserializes go.
struct Room {
    free_bytes: usize,
    pager: Arc<Pager>,
}

thread_local! {
    static ROOM: RefCell<Option<Room>> = const { RefCell::new(None) };
}

/// Runs `deserialize`. Once its tensors take as much as a model in memory may, the others go to temporary files.
pub fn within_budget<T>(deserialize: impl FnOnce() -> T) -> T {
    let budget = Budget::current();
    ROOM.set(Some(Room { free_bytes: budget.whole_model_bytes(), pager: Pager::new(budget) }));
    let value = deserialize();
    ROOM.set(None);
    value
}

fn placed(tensor: Tensor) -> Tensor {
    ROOM.with_borrow_mut(|room| match room {
        Some(room) if tensor.bytes() > room.free_bytes => tensor.parked(Some(&room.pager)),
        Some(room) => {
            room.free_bytes -= tensor.bytes();
            tensor
        }
        None => tensor,
    })
}

/// The element type and the shape, and then the bytes in pieces, so that neither side holds a second copy.
impl Serialize for Tensor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let pieces: Vec<_> = self.pieces().collect();
        let mut items = serializer.serialize_seq(Some(1 + pieces.len()))?;
        items.serialize_element(&(self.scalar(), self.shape()))?;
        for piece in &pieces {
            items.serialize_element(&Piece(piece.data()))?;
        }
        items.end()
    }
}

struct Piece<'a>(&'a [u8]);

impl Serialize for Piece<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl<'de> Deserialize<'de> for Tensor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(TensorVisitor).map(placed)
    }
}

struct TensorVisitor;

impl<'de> Visitor<'de> for TensorVisitor {
    type Value = Tensor;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a tensor")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Tensor, A::Error> {
        let cut_short = || de::Error::custom("a tensor is cut short");
        let (scalar, shape): (Scalar, Vec<usize>) = items.next_element()?.ok_or_else(cut_short)?;
        check_size(&shape, scalar.bytes()).map_err(de::Error::custom)?;
        let (mut tensor, mut filled) = (Tensor::zeros(scalar, &shape), 0);
        while filled < tensor.bytes() {
            filled += items.next_element_seed(Unfilled(&mut tensor.data_mut()[filled..]))?.ok_or_else(cut_short)?;
        }
        Ok(tensor)
    }
}

/// Takes the next piece, and gives its length.
struct Unfilled<'a>(&'a mut [u8]);

impl<'de> DeserializeSeed<'de> for Unfilled<'_> {
    type Value = usize;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<usize, D::Error> {
        deserializer.deserialize_bytes(self)
    }
}

impl Visitor<'_> for Unfilled<'_> {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at most {} bytes", self.0.len())
    }

    fn visit_bytes<E: de::Error>(self, piece: &[u8]) -> Result<usize, E> {
        if piece.len() > self.0.len() {
            return Err(E::invalid_length(piece.len(), &self));
        }
        self.0[..piece.len()].copy_from_slice(piece);
        Ok(piece.len())
    }
}

impl<T: Pod + Serialize> Serialize for PagedList<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for PagedList<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self::from)
    }
}

/// Only the name, which errors show. Each operation would otherwise repeat the long chains that they share.
impl Serialize for Location {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.name().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Location {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let named = |name: String| LocationKind::Name { name: name.as_bytes().into(), child: Self::UNKNOWN }.into();
        Ok(Option::deserialize(deserializer)?.map_or(Self::UNKNOWN, named))
    }
}
