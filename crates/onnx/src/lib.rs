//! ONNX files: their messages, and what an ONNX output keeps of an ONNX input.

mod envelope;
pub mod proto;

pub use envelope::Envelope;
