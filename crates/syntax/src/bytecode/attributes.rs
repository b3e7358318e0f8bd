//! The attributes and locations of the builtin dialect.

use std::sync::Arc;

use rayon::prelude::*;

use super::bytes::{Bytes, damaged, entry};
use super::tables::{Entry, Tables, unknown_code};
use crate::raw;
use quantize_base::error::Result;
use quantize_ir::{Attribute, Element, Elements, Location, LocationKind, Scalar, Tensor, Type};

impl Tables<'_> {
    pub(super) fn builtin_attribute(&mut self, code: u64, bytes: &mut Bytes) -> Result<Entry> {
        Ok(Entry::Attribute(match code {
            0 => self.array(bytes)?,
            1 => self.dictionary(bytes)?,
            2 | 3 => Attribute::String(self.string(bytes)?.into()),
            4 => Attribute::Symbol(self.name(bytes)?),
            6 => Attribute::Type(self.ty(bytes)?),
            7 => Attribute::Unit,
            8 | 9 => self.number(bytes)?,
            10..=15 | 22 => return self.builtin_location(code, bytes).map(Entry::Location),
            16 => match (self.ty(bytes)?, *entry(&self.file.resources, bytes.index()?)?) {
                (ty, (_, Some(data))) => Attribute::Elements(self.elements(&ty, data)?),
                (ty, (key, None)) => Attribute::MissingResource(key.to_owned(), ty),
            },
            17 => {
                let (ty, length, data) = (self.ty(bytes)?, bytes.index()?, bytes.blob()?.rest);
                let ty = Some(ty.with_dims(vec![Some(length)])).filter(|_| length <= data.len());
                Attribute::DenseArray(
                    self.elements(&ty.ok_or_else(|| damaged("an array is cut short"))?, data)?.to_tensor(),
                )
            }
            18 => self.dense(bytes)?,
            _ => return Err(unknown_code("builtin", code)),
        }))
    }

    pub(super) fn array(&mut self, bytes: &mut Bytes) -> Result<Attribute> {
        bytes.list(|bytes| self.attribute(bytes)).map(Attribute::Array)
    }

    pub(super) fn dictionary(&mut self, bytes: &mut Bytes) -> Result<Attribute> {
        let entries = bytes.list(|bytes| Ok((self.name(bytes)?, self.attribute(bytes)?)))?;
        Ok(Attribute::Dictionary(entries.into_iter().collect()))
    }

    pub(super) fn number(&mut self, bytes: &mut Bytes) -> Result<Attribute> {
        let scalar = self.ty(bytes)?.scalar().filter(|scalar| !matches!(scalar, Scalar::Complex(_)));
        let scalar = scalar.ok_or_else(|| damaged("a number has no numeric type"))?;
        let bits = if scalar.bits() <= 8 { bytes.byte()?.into() } else { bytes.signed()? };
        let unused = 64 - scalar.bits();
        let unsigned = bits.cast_unsigned() << unused >> unused;
        Ok(match scalar {
            Scalar::Bool => Attribute::Bool(bits != 0),
            Scalar::Float(kind) => Attribute::Float(unsigned, kind),
            _ if scalar.is_unsigned() => Attribute::Integer(unsigned.cast_signed(), scalar),
            _ => Attribute::Integer(bits << unused >> unused, scalar),
        })
    }

    pub(super) fn dense(&mut self, bytes: &mut Bytes) -> Result<Attribute> {
        let ty = self.ty(bytes)?;
        self.elements(&ty, bytes.blob()?.rest).map(Attribute::Elements)
    }

    fn elements(&self, ty: &Type, data: &[u8]) -> Result<Elements> {
        const CHUNK: usize = 1 << 21;
        let (Some(scalar), Some(shape)) = (ty.element().and_then(Element::stored), ty.shape()) else {
            return Err(damaged("a constant has no static tensor type"));
        };
        let release = self.release;
        raw::elements(data.len(), scalar, &shape, |scalar, shape| {
            let mut tensor = Tensor::zeros(scalar, shape);
            tensor.data_mut().par_chunks_mut(CHUNK).zip(data.par_chunks(CHUNK)).for_each(|(target, source)| {
                target.copy_from_slice(source);
                release(source);
            });
            Ok(tensor)
        })
    }

    fn builtin_location(&mut self, code: u64, bytes: &mut Bytes) -> Result<Location> {
        let mut name = |bytes: &mut Bytes| self.name(bytes).map(|name| Arc::from(name.as_bytes()));
        Ok(Location::from(match code {
            10 => LocationKind::CallSite { callee: self.location(bytes)?, caller: self.location(bytes)? },
            11 => LocationKind::File { name: name(bytes)?, start: (bytes.unsigned()?, bytes.unsigned()?), end: None },
            12 | 13 => {
                let parts = bytes.list(|bytes| self.location(bytes))?;
                LocationKind::Fused { parts, metadata: (code == 13).then(|| self.attribute(bytes)).transpose()? }
            }
            14 => LocationKind::Name { name: name(bytes)?, child: self.location(bytes)? },
            15 => return Ok(Location::UNKNOWN),
            _ => {
                let name = name(bytes)?;
                let (start, end) = match bytes.list(Bytes::unsigned)?[..] {
                    [line] => ((line, 0), None),
                    [line, column] => ((line, column), None),
                    [line, column, end_column] => ((line, column), Some((line, end_column))),
                    [line, column, end_line, end_column] => ((line, column), Some((end_line, end_column))),
                    _ => ((0, 0), None),
                };
                LocationKind::File { name, start, end }
            }
        }))
    }
}
