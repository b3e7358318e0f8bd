//! A recursive-descent parser that works on the bytes themselves, with no token stream.

mod aliases;
mod attributes;
mod cursor;
mod custom;
mod elements;
mod hex;
mod locations;
mod module;
mod operations;
mod structured;
mod types;

use std::collections::HashMap;
use std::sync::Arc;

pub use cursor::MAX_DEPTH;
pub use types::scalar_named;

use quantize_base::error::Result;
use quantize_ir::{Attribute, Module, QuantizedType, Type};

/// Told of each long stretch of the text that has been read, so that its memory can be freed.
pub type Release<'a> = &'a (dyn Fn(&[u8]) + Sync);

struct Parser<'a> {
    text: &'a [u8],
    at: cursor::Mark,
    release: Release<'a>,
    /// How many constructs enclose the one being read.
    depth: usize,
    aliases: aliases::Aliases<'a>,
    /// By their text, so that equal types share their scales.
    quantized_types: HashMap<&'a [u8], Arc<QuantizedType>>,
    /// The hex digits of each resource, and where they are.
    blobs: HashMap<String, (cursor::Mark, &'a [u8])>,
    scope: operations::Scope<'a>,
}

/// Parses `text`, which starts on line `line` of its file.
pub fn parse_module(text: &[u8], line: u32, release: Release) -> Result<Module> {
    Parser::new(text, line, release).file()
}

pub fn parse_attribute(text: &[u8]) -> Result<Attribute> {
    Parser::new(text, 1, &|_| {}).attribute()
}

pub fn parse_type(text: &[u8]) -> Result<Type> {
    Parser::new(text, 1, &|_| {}).ty()
}

impl<'a> Parser<'a> {
    fn new(text: &'a [u8], line: u32, release: Release<'a>) -> Self {
        Self {
            text,
            at: cursor::Mark { offset: 0, line, line_start: 0 },
            release,
            depth: 0,
            aliases: aliases::Aliases::default(),
            quantized_types: HashMap::new(),
            blobs: HashMap::new(),
            scope: operations::Scope::default(),
        }
    }
}
