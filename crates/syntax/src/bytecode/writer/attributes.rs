//! Encodes attributes and locations. Plain bytecode has those of other dialects as text.

use super::Flavor::{self, Plain, Portable};
use super::buffer::Buffer;
use super::tables::{Encoding, Tables};
use crate::bytecode::hlo::ENUMS;
use crate::printer::attribute_text;
use quantize_ir::{Attribute, Elements, Location, LocationKind, Scalar};

impl Tables {
    pub fn attribute(&mut self, attribute: &Attribute, flavor: Flavor) -> Option<usize> {
        let mut data;
        match (attribute, flavor) {
            (Attribute::String(text), _) => return Some(self.string(text, flavor)),
            (Attribute::Dictionary(fields), _) => return self.dictionary(fields.iter().collect(), flavor, flavor),
            (Attribute::Array(items), _) => {
                data = flavor.start(0, 1);
                data.list(&items.iter().map(|item| self.attribute(item, flavor)).collect::<Option<Vec<_>>>()?);
            }
            (Attribute::Type(ty), _) => {
                data = flavor.start(6, 17);
                data.index(self.ty(ty, flavor)?);
            }
            (&Attribute::Integer(value, scalar), _) if scalar != Scalar::Bool => {
                data = self.number(flavor.start(8, 9), value.cast_unsigned(), scalar, flavor)?;
            }
            (&Attribute::Float(bits, kind), _) => {
                data = self.number(flavor.start(9, 8), bits, Scalar::Float(kind), flavor)?;
            }
            // Versions of MLIR disagree on how booleans are packed, but VHLO never changes.
            (Attribute::Elements(elements), _) if flavor == Portable || elements.data().scalar() != Scalar::Bool => {
                data = flavor.start(18, 15);
                data.index(self.ty(&elements.ty(), flavor)?);
                append_elements(&mut data, elements);
            }
            (_, Plain) => return Some(self.add_attribute(Encoding::Text(attribute_text(attribute)))),
            (Attribute::Bool(_) | Attribute::Integer(..), Portable) => {
                data = Buffer::with_code(2);
                data.unsigned(u64::from(attribute.as_integer()? != 0));
            }
            (Attribute::Enum { dialect, kind, case }, Portable) if dialect == "stablehlo" => {
                let (_, code, _, cases) = ENUMS.iter().find(|(_, _, known, _)| known == kind)?;
                data = Buffer::with_code(*code);
                data.index(cases.split(' ').position(|known| known == case)?);
            }
            (_, Portable) => return None,
        }
        Some(self.add_attribute(flavor.encoding(data)))
    }

    fn string(&mut self, text: &[u8], flavor: Flavor) -> usize {
        let mut data = flavor.start(2, 14);
        data.index(self.add_string(text));
        self.add_attribute(flavor.encoding(data))
    }

    /// An operation's own dictionary is builtin even where its `values` are VHLO's.
    pub fn dictionary(&mut self, mut fields: Vec<(&str, &Attribute)>, flavor: Flavor, values: Flavor) -> Option<usize> {
        fields.sort_by_key(|(name, _)| *name);
        let mut data = flavor.start(1, 6);
        data.index(fields.len());
        for (name, value) in fields {
            data.index(self.string(name.as_bytes(), flavor)).index(self.attribute(value, values)?);
        }
        Some(self.add_attribute(flavor.encoding(data)))
    }

    fn number(&mut self, mut data: Buffer, bits: u64, scalar: Scalar, flavor: Flavor) -> Option<Buffer> {
        let unused = u64::BITS - scalar.bits();
        let bits = bits << unused >> unused;
        data.index(self.element(&scalar.into(), flavor)?);
        if scalar.bits() <= 8 {
            data.byte(bits as u8);
        } else {
            data.signed(bits.cast_signed());
        }
        Some(data)
    }

    pub fn location(&mut self, location: &Location) -> Option<usize> {
        let Some(kind) = location.kind() else {
            return Some(self.add_attribute(Plain.encoding(Buffer::with_code(15))));
        };
        if let Some(&number) = self.locations.get(&std::ptr::from_ref(kind)) {
            return Some(number);
        }
        let mut data;
        match kind {
            LocationKind::CallSite { callee, caller } => {
                data = Buffer::with_code(10);
                data.index(self.location(callee)?).index(self.location(caller)?);
            }
            LocationKind::File { name, start, end: None } => {
                data = Buffer::with_code(11);
                data.index(self.string(name, Plain)).unsigned(start.0).unsigned(start.1);
            }
            LocationKind::File { name, start, end: Some(end) } => {
                data = Buffer::with_code(22);
                data.index(self.string(name, Plain)).index(4);
                data.unsigned(start.0).unsigned(start.1).unsigned(end.0).unsigned(end.1);
            }
            LocationKind::Fused { metadata, parts } => {
                data = Buffer::with_code(if metadata.is_some() { 13 } else { 12 });
                data.list(&parts.iter().map(|part| self.location(part)).collect::<Option<Vec<_>>>()?);
                if let Some(metadata) = metadata {
                    data.index(self.attribute(metadata, Plain)?);
                }
            }
            LocationKind::Name { name, child } => {
                data = Buffer::with_code(14);
                data.index(self.string(name, Plain)).index(self.location(child)?);
            }
        }
        let number = self.add_attribute(Plain.encoding(data));
        self.locations.insert(kind, number);
        Some(number)
    }
}

/// Elements that are all the same are one element; booleans are bits, and such a one fills its byte.
fn append_elements(buffer: &mut Buffer, elements: &Elements) {
    let data = elements.data();
    let (bytes, width) = (data.data::<u8>(), data.scalar().bytes());
    if elements.len() == 0 {
        buffer.index(0);
        return;
    }
    match (data.scalar(), bytes[width..] == bytes[..bytes.len() - width]) {
        (Scalar::Bool, true) => buffer.index(1).byte(if bytes[0] == 0 { 0 } else { u8::MAX }),
        (Scalar::Bool, false) => {
            let packed = bytes.chunks(8).map(|bits| bits.iter().rev().fold(0, |byte, bit| byte << 1 | bit));
            buffer.index(packed.len()).raw(&packed.collect::<Vec<u8>>())
        }
        (_, true) => buffer.data(&data.strided(&[], &[], 0)),
        (_, false) => buffer.data(data),
    };
}
