//! Tensor constants: `dense<...>` and `dense_resource<...>`.

use super::cursor::{Mark, parse_integer};
use super::{Parser, hex};
use quantize_base::error::Result;
use quantize_ir::{Attribute, Element, Elements, Scalar, Tensor, Type};

impl Parser<'_> {
    /// `dense<...> : type` or one of its kin, and that type.
    pub(super) fn typed_elements(&mut self) -> Result<(Attribute, Type)> {
        let start = self.mark();
        let keyword = self.word();
        let open = self.mark();
        self.expect("<")?;
        let body = self.mark();
        // The type comes last, so the data is passed over first and read once the type is known.
        let digits = if keyword == "dense" && self.adjacent() == b'"' { Some(self.raw_string()?) } else { None };
        if !(digits.is_some() && self.eat(">")) {
            self.at = open;
            self.skip_brackets()?;
        }
        self.expect(":")?;
        let type_start = self.mark();
        let ty = self.ty()?;
        let end = self.at;

        let scalar = ty.element().and_then(Element::stored);
        let attribute = match (keyword, scalar, ty.shape()) {
            ("dense_resource", ..) => {
                self.at = body;
                let key = self.key("the name of a resource")?;
                self.expect(">")?;
                Attribute::MissingResource(key, ty.clone())
            }
            ("dense", Some(scalar), Some(shape)) => Attribute::Elements(match digits {
                Some(digits) => self.hex_elements(digits, scalar, &shape, body)?,
                None => self.decimal_elements(scalar, &shape, body)?,
            }),
            ("dense", Some(_), None) => {
                return Err(self.error_at(type_start, "a constant needs a tensor type of static shape"));
            }
            _ => Attribute::Opaque(self.opaque_since(start)?),
        };
        self.at = end;
        Ok((attribute, ty))
    }

    fn hex_elements(&self, literal: &[u8], scalar: Scalar, shape: &[usize], start: Mark) -> Result<Elements> {
        let digits = literal.strip_prefix(b"0x").ok_or_else(|| self.error_at(start, "expected hex data after `0x`"))?;
        hex::decode(digits, scalar, shape, self.release).map_err(|error| self.error_at(start, error.message()))
    }

    fn decimal_elements(&mut self, scalar: Scalar, shape: &[usize], start: Mark) -> Result<Elements> {
        self.at = start;
        if shape.contains(&0) && self.eat(">") {
            return Ok(Tensor::zeros(scalar, shape).into());
        }
        let mut bits = Vec::new();
        let found = self.nest("[", "]", &mut |parser| {
            let Scalar::Complex(kind) = scalar else {
                return parser.scalar_bits(scalar).map(|value| bits.push(value));
            };
            for before in ["(", ","] {
                parser.expect(before)?;
                bits.push(parser.scalar_bits(Scalar::Float(kind))?);
            }
            parser.expect(")")
        })?;
        self.expect(">")?;
        (self.release)(&self.text[start.offset..self.at.offset]);
        if found.is_empty() {
            return Ok(Elements::splat(shape, Tensor::from_bits(scalar, &[], bits.into_iter())));
        }
        if found != shape && !(bits.is_empty() && shape.starts_with(&found)) {
            return Err(self.error_at(start, format_args!("the data has shape {found:?}, but its type has {shape:?}")));
        }
        Ok(Tensor::from_bits(scalar, shape, bits.into_iter()).into())
    }

    /// Reads lists of lists of equal length, calling `leaf` for each item, and returns their shape.
    pub(super) fn nest(
        &mut self,
        open: &str,
        close: &str,
        leaf: &mut impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<Vec<usize>> {
        if !self.eat(open) {
            return leaf(self).map(|()| Vec::new());
        }
        let mut inner = None;
        let items = self.nested(|parser| {
            parser.list_until(close, |parser| {
                let start = parser.mark();
                let shape = parser.nest(open, close, leaf)?;
                if *inner.get_or_insert_with(|| shape.clone()) != shape {
                    return Err(parser.error_at(start, "this row differs in length from the ones before it"));
                }
                Ok(())
            })
        })?;
        Ok([vec![items.len()], inner.unwrap_or_default()].concat())
    }

    /// The bits of one literal of type `scalar`. Signed integers are extended to 64 bits.
    pub(super) fn scalar_bits(&mut self, scalar: Scalar) -> Result<u64> {
        if scalar == Scalar::Bool
            && let Some(value) = ["false", "true"].iter().position(|word| self.eat(word))
        {
            return Ok(value as u64);
        }
        let start = self.mark();
        let literal = self.number()?;
        let width = scalar.bits();
        let fits = |lowest: i128| move |value: &i128| (lowest..1 << width).contains(value);
        let bits = match scalar {
            Scalar::Float(kind) if !literal.contains('x') => literal.parse().ok().map(|value| kind.encode(value)),
            Scalar::Bool => parse_integer(literal).filter(fits(-1)).map(|value| value as u64 & 1),
            Scalar::Float(_) => parse_integer(literal).filter(fits(0)).map(|value| value as u64),
            _ if scalar.is_unsigned() => parse_integer(literal).filter(fits(0)).map(|value| value as u64),
            // A signless integer may be written by its unsigned value.
            _ => parse_integer(literal)
                .filter(fits(-(1 << (width - 1))))
                .map(|value| ((value as i64) << (64 - width) >> (64 - width)) as u64),
        };
        bits.ok_or_else(|| self.error_at(start, format_args!("this is not a value of type `{scalar}`")))
    }

    /// `{-# dialect_resources: { builtin: { name: "0x..." } } #-}`, after its opening.
    pub(super) fn resources(&mut self) -> Result<()> {
        self.keyed_entries("#-}", |parser, _section| {
            parser.expect("{")?;
            parser.keyed_entries("}", Self::resources_of_dialect)
        })
    }

    /// `{ name: "0x...", ... }`. Only those of the builtin dialect hold tensors.
    fn resources_of_dialect(&mut self, dialect: String) -> Result<()> {
        self.expect("{")?;
        self.keyed_entries("}", |parser, key| parser.resource_value(key, dialect == "builtin"))
    }

    fn resource_value(&mut self, key: String, is_kept: bool) -> Result<()> {
        let start = self.mark();
        if self.adjacent() != b'"' {
            self.expect_word("a string")?;
            return Ok(());
        }
        let literal = self.raw_string()?;
        (self.release)(literal);
        if is_kept {
            self.blobs.insert(key, (start, literal));
        }
        Ok(())
    }

    /// `key: value, ...` up to `close`.
    fn keyed_entries(&mut self, close: &str, mut value: impl FnMut(&mut Self, String) -> Result<()>) -> Result<()> {
        self.list_until(close, |parser| {
            let key = parser.key("a name")?;
            parser.expect(":")?;
            value(parser, key)
        })?;
        Ok(())
    }

    /// The data of the resource `key`, if the file holds it.
    pub(super) fn resource(&self, key: &str, ty: &Type) -> Result<Option<Elements>> {
        /// `0x`, then the blob's alignment in four bytes.
        const HEADER: usize = 10;
        let (Some(&(start, literal)), Some(scalar), Some(shape)) =
            (self.blobs.get(key), ty.element().and_then(Element::stored), ty.shape())
        else {
            return Ok(None);
        };
        let digits = literal.get(HEADER..).filter(|_| literal.starts_with(b"0x"));
        let digits = digits.ok_or_else(|| self.error_at(start, "expected `0x`, an alignment and hex data"))?;
        hex::decode(digits, scalar, &shape, self.release)
            .map(Some)
            .map_err(|error| self.error_at(start, error.message()))
    }
}
