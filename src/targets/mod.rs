//! The runtimes and file formats that a quantized model is written for.

pub mod litert;
pub mod mlir;
pub mod python;
pub mod tensorflow;
pub mod verify;
