//! Splits a file into its sections, and those into entries, without decoding any.

use super::MAGIC;
use super::bytes::{Bytes, damaged, entry};
use quantize_base::error::{Result, error};

/// Version 5 came with MLIR 17. Every portable artifact from StableHLO 1.0 on has version 6.
const VERSIONS: std::ops::RangeInclusive<u64> = 5..=6;

pub struct File<'a> {
    pub strings: Vec<&'a [u8]>,
    pub operation_names: Vec<OperationName>,
    pub attributes: Vec<Encoded<'a>>,
    pub types: Vec<Encoded<'a>>,
    pub properties: Vec<Bytes<'a>>,
    pub resources: Vec<Resource<'a>>,
    pub operations: Bytes<'a>,
}

/// A key, and its data unless that was elided.
pub type Resource<'a> = (&'a str, Option<&'a [u8]>);

pub struct OperationName {
    pub name: String,
    /// If the writer did not know the operation, it stored the properties with their names.
    pub is_registered: bool,
}

/// An attribute or a type.
#[derive(Clone, Copy)]
pub struct Encoded<'a> {
    pub dialect: &'a str,
    pub data: Bytes<'a>,
    pub is_text: bool,
}

/// The name of the writer, and the sections.
pub fn header(file: &[u8]) -> Result<(String, Bytes<'_>)> {
    let mut bytes = Bytes::new(file);
    bytes.take(MAGIC.len())?;
    let version = bytes.unsigned()?;
    let length = memchr::memchr(0, bytes.rest).unwrap_or(bytes.rest.len());
    let producer = bytes.take(length + 1)?.rest[..length.min(80)].escape_ascii().to_string();
    if !VERSIONS.contains(&version) {
        let (oldest, newest) = VERSIONS.into_inner();
        return Err(error!("this is MLIR bytecode of version {version}, written by {producer}")
            .help(format!("versions {oldest} to {newest} can be read; save the module as text")));
    }
    Ok((producer, bytes))
}

impl<'a> File<'a> {
    pub fn read(mut bytes: Bytes<'a>) -> Result<Self> {
        let mut sections = [Bytes::default(); 9];
        while !bytes.is_empty() {
            let (id, content) = bytes.section()?;
            *sections.get_mut(usize::from(id)).ok_or_else(|| damaged("a section is of no known kind"))? = content;
        }
        let [strings, mut dialects, entries, entry_sizes, operations, blobs, blob_sizes, _, mut properties] = sections;
        let strings = read_strings(strings)?;
        let name = |index| str::from_utf8(entry(&strings, index)?).map_err(|_| damaged("a name is not UTF-8"));

        let dialect_names = dialects.list(|bytes| {
            let (index, has_version) = bytes.flagged()?;
            if has_version {
                bytes.section()?;
            }
            name(index)
        })?;
        dialects.index()?;
        let operation_names = by_dialect(dialects, &dialect_names, |dialect, bytes| {
            let (index, is_registered) = bytes.flagged()?;
            Ok(OperationName { name: format!("{dialect}.{}", name(index)?), is_registered })
        })?;
        let (attributes, types) = read_entries(entry_sizes, entries, &dialect_names)?;
        let resources = read_resources(blob_sizes, blobs, &dialect_names, name)?;
        let properties = if properties.is_empty() { Vec::new() } else { properties.list(Bytes::blob)? };
        Ok(Self { strings, operation_names, attributes, types, properties, resources, operations })
    }
}

/// The lengths come last string first, and count a final zero byte.
fn read_strings(mut section: Bytes<'_>) -> Result<Vec<&[u8]>> {
    let lengths = section.list(Bytes::index)?;
    lengths.into_iter().rev().map(|length| Ok(&section.take(length)?.rest[..length.saturating_sub(1)])).collect()
}

/// Reads the rest of `bytes` as lists of items, each list under a dialect.
fn by_dialect<'a, T>(
    mut bytes: Bytes<'a>,
    dialects: &[&'a str],
    mut item: impl FnMut(&'a str, &mut Bytes<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    while !bytes.is_empty() {
        let dialect = *entry(dialects, bytes.index()?)?;
        items.extend(bytes.list(|bytes| item(dialect, bytes))?);
    }
    Ok(items)
}

fn read_entries<'a>(
    mut sizes: Bytes<'a>,
    mut data: Bytes<'a>,
    dialects: &[&'a str],
) -> Result<(Vec<Encoded<'a>>, Vec<Encoded<'a>>)> {
    let (attribute_count, _type_count) = (sizes.index()?, sizes.index()?);
    let mut attributes = by_dialect(sizes, dialects, |dialect, bytes| {
        let (size, is_custom) = bytes.flagged()?;
        Ok(Encoded { dialect, data: data.take(size)?, is_text: !is_custom })
    })?;
    let types = attributes.split_off(attribute_count.min(attributes.len()));
    Ok((attributes, types))
}

fn read_resources<'a>(
    mut sizes: Bytes<'a>,
    mut data: Bytes<'a>,
    dialects: &[&'a str],
    name: impl Fn(usize) -> Result<&'a str>,
) -> Result<Vec<Resource<'a>>> {
    const BLOB: u8 = 0;
    if sizes.is_empty() {
        return Ok(Vec::new());
    }
    let mut resource = |bytes: &mut Bytes<'a>| {
        let (key, mut content, kind) = (name(bytes.index()?)?, data.take(bytes.index()?)?, bytes.byte()?);
        if kind != BLOB || content.is_empty() {
            return Ok((key, None));
        }
        let (_alignment, size) = (content.index()?, content.index()?);
        content.take(content.rest.len().saturating_sub(size))?;
        Ok((key, Some(content.take(size)?.rest)))
    };
    // Resources outside any dialect come first, and no attribute refers to them.
    sizes.list(|bytes| bytes.index().and_then(|_| bytes.list(&mut resource)))?;
    by_dialect(sizes, dialects, |_, bytes| resource(bytes))
}
