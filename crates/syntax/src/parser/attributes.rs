//! Attributes and dictionaries of them.

use std::collections::HashSet;

use super::Parser;
use super::aliases::Meaning;
use super::cursor::Mark;
use quantize_base::error::Result;
use quantize_ir::{Attribute, Attributes, ConvolutionDimensions, Element, Scalar, Tensor, Type};

impl Parser<'_> {
    pub(super) fn attribute(&mut self) -> Result<Attribute> {
        self.nested(|parser| match parser.peek() {
            b'"' => Ok(Attribute::String(parser.string()?.into())),
            b'[' => Ok(Attribute::Array(parser.bracketed(Self::dictionary_value)?)),
            b'{' => Ok(Attribute::Dictionary(parser.dictionary()?)),
            b'@' => parser.symbol_reference(),
            b'#' => parser.dialect_attribute(),
            b'-' | b'0'..=b'9' => parser.typed_number(),
            b'(' | b'!' => Ok(Attribute::Type(parser.ty()?)),
            _ => parser.keyword_attribute(),
        })
    }

    /// An attribute where a colon after it can only bring its own type.
    fn dictionary_value(&mut self) -> Result<Attribute> {
        let start = self.mark();
        let attribute = self.attribute()?;
        if !self.eat(":") {
            return Ok(attribute);
        }
        self.ty()?;
        Ok(Attribute::Opaque(self.opaque_since(start)?))
    }

    /// `{name = value, flag}`.
    pub(super) fn dictionary(&mut self) -> Result<Attributes> {
        self.expect("{")?;
        self.fields_until("}")
    }

    pub(super) fn optional_dictionary(&mut self) -> Result<Attributes> {
        if self.peek() == b'{' { self.dictionary() } else { Ok(Attributes::default()) }
    }

    fn fields_until(&mut self, close: &str) -> Result<Attributes> {
        let mut names = HashSet::new();
        let fields = self.list_until(close, |parser| {
            let start = parser.mark();
            let name = parser.key("the name of an attribute")?;
            if !names.insert(name.clone()) {
                return Err(parser.error_at(start, format_args!("the attribute {name:?} is given twice")));
            }
            Ok((name, if parser.eat("=") { parser.dictionary_value()? } else { Attribute::Unit }))
        })?;
        Ok(fields.into_iter().collect())
    }

    fn symbol_reference(&mut self) -> Result<Attribute> {
        let start = self.mark();
        let name = self.symbol()?;
        if !self.rest().starts_with(b"::") {
            return Ok(Attribute::Symbol(name));
        }
        while self.eat("::") {
            self.symbol()?;
        }
        Ok(Attribute::Opaque(self.opaque_since(start)?))
    }

    fn typed_number(&mut self) -> Result<Attribute> {
        let start = self.mark();
        let literal = self.number()?;
        let scalar = match self.eat(":").then(|| self.ty()).transpose()? {
            None if !literal.contains('x') && literal.contains(['.', 'e', 'E']) => Scalar::F64,
            None => Scalar::I64,
            Some(Type::Element(Element::Scalar(scalar))) if !matches!(scalar, Scalar::Complex(_)) => scalar,
            Some(Type::Element(Element::Opaque(_))) => return Ok(Attribute::Opaque(self.opaque_since(start)?)),
            Some(_) => return Err(self.error_at(start, "a number needs an integer or float type")),
        };
        let end = std::mem::replace(&mut self.at, start);
        let number = self.number_attribute(scalar)?;
        self.at = end;
        Ok(number)
    }

    /// A bare number, read as `scalar`.
    pub(super) fn number_attribute(&mut self, scalar: Scalar) -> Result<Attribute> {
        let bits = self.scalar_bits(scalar)?;
        Ok(match scalar {
            Scalar::Bool => Attribute::Bool(bits != 0),
            Scalar::Float(kind) => Attribute::Float(bits, kind),
            _ => Attribute::Integer(bits.cast_signed(), scalar),
        })
    }

    fn keyword_attribute(&mut self) -> Result<Attribute> {
        let start = self.mark();
        match self.word() {
            "true" => return Ok(Attribute::Bool(true)),
            "false" => return Ok(Attribute::Bool(false)),
            "unit" => return Ok(Attribute::Unit),
            "array" => return self.dense_array(),
            "dense" | "dense_resource" | "sparse" | "opaque" => {
                self.at = start;
                return Ok(self.typed_elements()?.0);
            }
            "affine_map" | "affine_set" | "strided" | "loc" => self.skip_brackets()?,
            "distinct" => self.skip_brackets().and_then(|()| self.skip_brackets())?,
            "" => return Err(self.expected("an attribute")),
            _ => {
                self.at = start;
                return Ok(Attribute::Type(self.ty()?));
            }
        }
        Ok(Attribute::Opaque(self.opaque_since(start)?))
    }

    /// `<i64: 1, 2>`.
    fn dense_array(&mut self) -> Result<Attribute> {
        self.expect("<")?;
        let start = self.mark();
        let scalar = match self.ty()? {
            Type::Element(Element::Scalar(scalar)) if !matches!(scalar, Scalar::Complex(_)) => scalar,
            _ => return Err(self.error_at(start, "an array holds integers or floats")),
        };
        if self.peek() != b'>' {
            self.expect(":")?;
        }
        let bits = self.list_until(">", |parser| parser.scalar_bits(scalar))?;
        Ok(Attribute::DenseArray(Tensor::from_bits(scalar, &[bits.len()], bits.into_iter())))
    }

    fn dialect_attribute(&mut self) -> Result<Attribute> {
        let start = self.mark();
        let name = self.sigil_name(b'#', "an attribute")?;
        if self.adjacent() == b'<' {
            return self.dialect_body(&name[1..]);
        }
        if !name.contains('.')
            && let Meaning::Attribute(attribute) = self.alias(name, start)?
        {
            return Ok(attribute);
        }
        Ok(Attribute::Opaque(self.opaque_since(start)?))
    }

    /// The `<...>` of the attribute `#name`.
    pub(super) fn dialect_body(&mut self, name: &str) -> Result<Attribute> {
        let start = self.mark();
        self.expect("<")?;
        match name.split_once('.') {
            Some((dialect @ ("stablehlo" | "mhlo"), "conv")) => {
                let dimensions = self.convolution_dimensions(dialect)?;
                return self.expect(">").map(|()| dimensions);
            }
            Some((
                "stablehlo" | "mhlo" | "chlo",
                "dot" | "gather" | "scatter" | "dot_algorithm" | "channel_handle",
            )) => {
                return Ok(Attribute::Record(name.to_owned(), self.fields_until(">")?));
            }
            Some((dialect @ ("stablehlo" | "mhlo"), kind @ ("block_scaling_config" | "sparsity_config"))) => {
                let sides =
                    self.list_until(">", |parser| parser.operand_config(&format!("{dialect}.tensor_{kind}")))?;
                return Ok(Attribute::Record(name.to_owned(), sides.into_iter().collect()));
            }
            Some(("stablehlo" | "mhlo" | "chlo", _)) => {
                let has_values = |fields: &Attributes| fields.iter().all(|(_, value)| *value != Attribute::Unit);
                if let Some(fields) = self.fields_until(">").ok().filter(has_values) {
                    return Ok(Attribute::Record(name.to_owned(), fields));
                }
            }
            Some(_) => {}
            None => {
                let (kind, case) = (self.word(), self.word());
                if !case.is_empty() && self.eat(">") {
                    return Ok(Attribute::Enum { dialect: name.into(), kind: kind.into(), case: case.into() });
                }
            }
        }
        self.at = start;
        self.skip_brackets()?;
        Ok(Attribute::Opaque(format!("#{name}{}", self.opaque_since(start)?).into()))
    }

    /// `rhs = <...>`, where the record's `name` may be written before its fields.
    fn operand_config(&mut self, name: &str) -> Result<(String, Attribute)> {
        let side = self.key("`lhs` or `rhs`")?;
        self.expect("=")?;
        if self.peek() == b'#' {
            return Ok((side, self.attribute()?));
        }
        self.expect("<")?;
        Ok((side, Attribute::Record(name.to_owned(), self.fields_until(">")?)))
    }

    /// `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`, or `raw` and the fields by name.
    pub(super) fn convolution_dimensions(&mut self, dialect: &str) -> Result<Attribute> {
        let start = self.mark();
        let roles = if self.eat("raw") {
            self.raw_axis_roles(start)?
        } else {
            let input = self.axis_roles(["b", "f"])?;
            self.expect("x")?;
            let kernel = self.axis_roles(["i", "o"])?;
            self.expect("->")?;
            [input, kernel, self.axis_roles(["b", "f"])?]
        };
        let dimensions = ConvolutionDimensions::from_roles(roles).ok_or_else(|| {
            self.error_at(start, "the input, kernel and result must each name all their axes, equally many")
        })?;
        Ok(Attribute::ConvolutionDimensions(dialect.to_owned(), Box::new(dimensions)))
    }

    /// The axes that have the two `letters`, then the spatial ones in their order.
    fn axis_roles(&mut self, letters: [&str; 2]) -> Result<Vec<usize>> {
        let start = self.mark();
        let roles = self.bracketed(|parser| match letters.iter().position(|letter| parser.eat(letter)) {
            Some(role) => Ok(role),
            None => parser.integer::<u8>().map(|spatial| usize::from(spatial) + 2),
        })?;
        let axes = (0..roles.len().max(2)).map(|role| roles.iter().position(|&found| found == role));
        axes.collect::<Option<_>>().ok_or_else(|| {
            self.error_at(start, format_args!("expected `{}`, `{}` and each spatial axis once", letters[0], letters[1]))
        })
    }

    fn raw_axis_roles(&mut self, start: Mark) -> Result<[Vec<usize>; 3]> {
        let fields = self.fields_until(">")?;
        // The bracket belongs to the caller.
        self.at.offset -= 1;
        let axes = |tensor: &str, roles: [&str; 2]| {
            let axis = |role| fields.get(&format!("{tensor}_{role}_dimension")).map_or(Some(0), Attribute::as_integer);
            let spatial = fields.axes(&format!("{tensor}_spatial_dimensions"));
            Some([vec![axis(roles[0])?.try_into().ok()?, axis(roles[1])?.try_into().ok()?], spatial?].concat())
        };
        let all = || {
            let data = ["batch", "feature"];
            Some([axes("input", data)?, axes("kernel", ["input_feature", "output_feature"])?, axes("output", data)?])
        };
        all().ok_or_else(|| self.error_at(start, "these dimension numbers are not axes"))
    }
}
