//! MLIR text or bytecode in, and out.
//!
//! The parser turns every custom form into the generic operation that it stands for, and the
//! printer goes back to the custom form wherever that loses nothing. Both follow the table in
//! `forms`.

mod assemble;
mod bytecode;
mod forms;
mod known;
mod parser;
mod printer;
mod raw;
mod signature;
mod source;
#[cfg(test)]
mod tests;

pub use bytecode::write_bytecode;
pub use known::{advise_downgrade, is_from_unknown_release};
pub use parser::scalar_named;
pub use printer::print;
pub use source::{Source, parse};
