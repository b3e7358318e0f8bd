//! Numbers each distinct string, name, attribute, type and list of properties, and writes their sections.

use std::collections::HashMap;
use std::hash::Hash;

use super::buffer::Buffer;
use quantize_ir::{LocationKind, QuantizedType};

// The numbers of the sections.
const STRINGS: u8 = 0;
const DIALECTS: u8 = 1;
const ENTRIES: u8 = 2;
const ENTRY_SIZES: u8 = 3;
const PROPERTIES: u8 = 8;

#[derive(Default)]
pub struct Tables {
    strings: Numbered<Vec<u8>, Vec<u8>>,
    /// Their names, among the strings.
    dialects: Numbered<usize, usize>,
    /// The dialect, and the rest of the name among the strings.
    operation_names: Numbered<(usize, usize), (usize, usize)>,
    attributes: Entries,
    types: Entries,
    properties: Numbered<u128, Buffer>,
    /// What is shared by address is encoded once. The module keeps those addresses in use.
    pub locations: HashMap<*const LocationKind, usize>,
    pub quantized_types: HashMap<(*const QuantizedType, super::Flavor), usize>,
}

type Entries = Numbered<(usize, bool, u128), Entry>;

/// An attribute or a type.
struct Entry {
    dialect: usize,
    is_custom: bool,
    data: Buffer,
}

/// How an attribute or a type is spelled.
pub enum Encoding {
    /// In the code of this dialect.
    Custom(&'static str, Buffer),
    Text(String),
}

struct Numbered<Key, Item> {
    numbers: HashMap<Key, usize>,
    items: Vec<Item>,
}

impl<Key, Item> Default for Numbered<Key, Item> {
    fn default() -> Self {
        Self { numbers: HashMap::new(), items: Vec::new() }
    }
}

impl<Key: Eq + Hash, Item> Numbered<Key, Item> {
    fn add(&mut self, key: Key, item: Item) -> usize {
        *self.numbers.entry(key).or_insert_with(|| {
            self.items.push(item);
            self.items.len() - 1
        })
    }
}

impl Tables {
    pub fn add_string(&mut self, text: &[u8]) -> usize {
        self.strings.add(text.to_vec(), text.to_vec())
    }

    fn add_dialect(&mut self, name: &str) -> usize {
        let name = self.add_string(name.as_bytes());
        self.dialects.add(name, name)
    }

    pub fn add_operation_name(&mut self, name: &str) -> usize {
        let (dialect, name) = name.split_once('.').unwrap_or((name, ""));
        let parts = (self.add_dialect(dialect), self.add_string(name.as_bytes()));
        self.operation_names.add(parts, parts)
    }

    pub fn add_attribute(&mut self, encoding: Encoding) -> usize {
        let entry = self.entry(encoding);
        self.attributes.add((entry.dialect, entry.is_custom, entry.data.hash()), entry)
    }

    pub fn add_type(&mut self, encoding: Encoding) -> usize {
        let entry = self.entry(encoding);
        self.types.add((entry.dialect, entry.is_custom, entry.data.hash()), entry)
    }

    pub fn add_properties(&mut self, data: Buffer) -> usize {
        self.properties.add(data.hash(), data)
    }

    fn entry(&mut self, encoding: Encoding) -> Entry {
        match encoding {
            Encoding::Custom(dialect, data) => Entry { dialect: self.add_dialect(dialect), is_custom: true, data },
            Encoding::Text(text) => {
                let mut data = Buffer::default();
                data.raw(text.as_bytes()).byte(0);
                // Text names its own dialect.
                Entry { dialect: self.add_dialect("builtin"), is_custom: false, data }
            }
        }
    }

    pub fn write_sections(self, file: &mut Buffer) {
        file.section(STRINGS, self.string_section()).section(DIALECTS, self.dialect_section());

        let (mut sizes, mut data) = (Buffer::default(), Buffer::default());
        sizes.index(self.attributes.items.len()).index(self.types.items.len());
        for entries in [self.attributes.items, self.types.items] {
            for run in entries.chunk_by(|a, b| a.dialect == b.dialect) {
                sizes.index(run[0].dialect).index(run.len());
                for entry in run {
                    sizes.flagged(entry.data.len(), entry.is_custom);
                }
            }
            for entry in entries {
                data.append(entry.data);
            }
        }
        file.section(ENTRY_SIZES, sizes).section(ENTRIES, data);

        let mut properties = Buffer::default();
        properties.index(self.properties.items.len());
        for item in self.properties.items {
            properties.index(item.len()).append(item);
        }
        file.section(PROPERTIES, properties);
    }

    /// The lengths come last string first, and count a final zero byte.
    fn string_section(&self) -> Buffer {
        let mut section = Buffer::default();
        section.list(&self.strings.items.iter().rev().map(|text| text.len() + 1).collect::<Vec<_>>());
        for text in &self.strings.items {
            section.raw(text).byte(0);
        }
        section
    }

    fn dialect_section(&self) -> Buffer {
        let (has_version, is_registered) = (false, true);
        let mut section = Buffer::default();
        section.index(self.dialects.items.len());
        for &name in &self.dialects.items {
            section.flagged(name, has_version);
        }
        section.index(self.operation_names.items.len());
        for run in self.operation_names.items.chunk_by(|a, b| a.0 == b.0) {
            section.index(run[0].0).index(run.len());
            for &(_, name) in run {
                section.flagged(name, is_registered);
            }
        }
        section
    }
}
