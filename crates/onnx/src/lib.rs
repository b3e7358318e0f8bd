//! ONNX files: their messages, their translation to StableHLO, and what an ONNX output keeps of an ONNX input.
//!
//! `import` reads a file and walks its graph, and `operators` says what each node becomes.

mod envelope;
mod import;
mod operators;
pub mod proto;
#[cfg(test)]
mod tests;

pub use envelope::Envelope;
pub use import::{ModelFile, NEWEST_OPSET, is_model};
pub use operators::{operator_names, untyped_rounding};
