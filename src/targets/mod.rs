//! The runtimes and file formats that a quantized model is written for.

pub mod litert;
pub mod mlir;
mod nibbles;
pub mod python;
mod raise;
pub mod tensorflow;
pub mod verify;
