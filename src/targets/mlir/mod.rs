//! What the targets that take MLIR share.

pub mod bench;
mod bit_planes;
pub mod lower;
pub mod storage;
