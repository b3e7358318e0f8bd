//! Decodes each attribute and type when it is first used, and remembers it.

use super::bytes::{Bytes, damaged, entry};
use super::file::{Encoded, File};
use crate::parser::{Release, parse_attribute, parse_type};
use quantize_base::error::{Error, Result, error};
use quantize_ir::{Attribute, Location, Type};

/// Entries refer to one another, so a small file could describe an endless or enormous tree.
const DEEPEST: usize = 500;
const MOST_NODES: usize = 1 << 27;

#[derive(Clone)]
pub enum Entry {
    Attribute(Attribute),
    Location(Location),
    Type(Type),
}

#[derive(Clone)]
struct Decoded {
    entry: Entry,
    height: usize,
    nodes: usize,
}

pub struct Tables<'a> {
    pub file: &'a File<'a>,
    pub release: Release<'a>,
    /// The attributes, then the types.
    decoded: Vec<Option<Decoded>>,
    depth: usize,
    /// The greatest height among the entries that the current one has read.
    height: usize,
    nodes: usize,
}

pub fn unknown_code(dialect: &str, code: u64) -> Error {
    error!("the bytecode holds an attribute or type of the `{dialect}` dialect, number {code}, that is not supported")
}

impl<'a> Tables<'a> {
    pub fn new(file: &'a File<'a>, release: Release<'a>) -> Self {
        Self {
            file,
            release,
            decoded: vec![None; file.attributes.len() + file.types.len()],
            depth: 0,
            height: 0,
            nodes: 0,
        }
    }

    pub fn attribute_at(&mut self, index: usize) -> Result<Attribute> {
        match self.entry_at(index, *entry(&self.file.attributes, index)?)? {
            Entry::Attribute(attribute) => Ok(attribute),
            _ => Ok(Attribute::Opaque("loc(unknown)".into())),
        }
    }

    pub fn type_at(&mut self, index: usize) -> Result<Type> {
        let encoded = *entry(&self.file.types, index)?;
        match self.entry_at(self.file.attributes.len() + index, encoded)? {
            Entry::Type(ty) => Ok(ty),
            _ => Err(damaged("expected a type")),
        }
    }

    pub fn attribute(&mut self, bytes: &mut Bytes) -> Result<Attribute> {
        self.attribute_at(bytes.index()?)
    }

    pub fn optional_attribute(&mut self, bytes: &mut Bytes) -> Result<Option<Attribute>> {
        let (index, is_present) = bytes.flagged()?;
        is_present.then(|| self.attribute_at(index)).transpose()
    }

    pub fn ty(&mut self, bytes: &mut Bytes) -> Result<Type> {
        self.type_at(bytes.index()?)
    }

    pub fn location(&mut self, bytes: &mut Bytes) -> Result<Location> {
        let index = bytes.index()?;
        match self.entry_at(index, *entry(&self.file.attributes, index)?)? {
            Entry::Location(location) => Ok(location),
            _ => Ok(Location::UNKNOWN),
        }
    }

    pub fn string(&self, bytes: &mut Bytes) -> Result<&'a [u8]> {
        entry(&self.file.strings, bytes.index()?).copied()
    }

    /// The text of a string attribute.
    pub fn name(&mut self, bytes: &mut Bytes) -> Result<String> {
        match self.attribute(bytes)? {
            Attribute::String(name) => Ok(String::from_utf8_lossy(&name).into_owned()),
            _ => Err(damaged("expected a name")),
        }
    }

    fn entry_at(&mut self, slot: usize, encoded: Encoded) -> Result<Entry> {
        if self.depth > DEEPEST || self.height > DEEPEST || self.nodes > MOST_NODES {
            return Err(damaged("its attributes are nested too deeply"));
        }
        let decoded = match self.decoded[slot].clone() {
            Some(decoded) => decoded,
            None => {
                let (height, nodes) = (std::mem::take(&mut self.height), self.nodes);
                self.depth += 1;
                let entry = self.decode(slot < self.file.attributes.len(), encoded)?;
                self.depth -= 1;
                // Locations are shared, not copied.
                let size = if matches!(entry, Entry::Location(_)) { 1 } else { self.nodes - nodes + 1 };
                let decoded = Decoded { entry, height: self.height + 1, nodes: size };
                (self.height, self.nodes) = (height, nodes);
                self.decoded[slot].insert(decoded).clone()
            }
        };
        self.height = self.height.max(decoded.height);
        self.nodes += decoded.nodes;
        Ok(decoded.entry)
    }

    fn decode(&mut self, is_attribute: bool, Encoded { dialect, mut data, is_text }: Encoded) -> Result<Entry> {
        if is_text {
            let entry = if is_attribute {
                parse_attribute(data.rest).map(Entry::Attribute)
            } else {
                parse_type(data.rest).map(Entry::Type)
            };
            return entry.map_err(|error| damaged(error.message()));
        }
        let (code, bytes) = (data.unsigned()?, &mut data);
        match (dialect, is_attribute) {
            ("builtin", true) => self.builtin_attribute(code, bytes),
            ("vhlo", true) => self.vhlo_attribute(code, bytes).map(Entry::Attribute),
            ("stablehlo" | "mhlo" | "chlo", true) => self.hlo_attribute(dialect, code, bytes).map(Entry::Attribute),
            ("sdy", true) => self.shardy_text(code, bytes).map(|text| Entry::Attribute(Attribute::Opaque(text.into()))),
            (_, true) => Err(unknown_code(dialect, code)),
            (_, false) => self.dialect_type(dialect, code, bytes).map(Entry::Type),
        }
    }
}
