//! The tuned loops. Each takes a dispatch level, and has a plain twin that tests hold it against.

pub mod chain;
pub mod columns;
pub mod epilogue;
pub mod gemm;
pub mod lanes;
mod math;
pub mod operands;
pub mod pairs;
pub mod quads;
pub mod rows;
pub mod simd;
pub mod tally;
mod tile;
pub mod transpose;
pub mod window;
pub mod winograd;
