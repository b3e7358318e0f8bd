//! Reads the custom forms that the table spells out piece by piece.

use super::Parser;
use crate::forms::{Form, Piece, SLICE_FIELDS, Spelling, WINDOW_FIELDS};
use crate::signature::Signature;
use quantize_base::error::Result;
use quantize_ir::{Attribute, DotDimensions, Operation, Scalar, Tensor};

fn dialect_of(op: &Operation) -> &str {
    op.name.split('.').next().unwrap_or_default()
}

/// A list of integers as the operation's dialect stores it.
pub fn list_attribute(op: &Operation, list: Tensor) -> Attribute {
    if dialect_of(op) == "mhlo" { list.into() } else { Attribute::DenseArray(list) }
}

impl Parser<'_> {
    pub(super) fn custom_form(&mut self, form: Form, op: &mut Operation) -> Result<()> {
        match form {
            Form::Pieces(pieces) => {
                for &piece in pieces {
                    self.piece(piece, op)?;
                }
                Ok(())
            }
            Form::Constant => self.constant(op),
            Form::Reduce => self.reduce(op),
            Form::While => self.while_loop(op),
            Form::Scan => self.scan(op),
            Form::Function => self.function(op),
            Form::Module => self.nested_module(op),
            Form::Graph => self.graph(op),
            Form::Island => self.island(op),
            Form::Assuming => self.assuming(op),
        }
    }

    fn piece(&mut self, piece: Piece, op: &mut Operation) -> Result<()> {
        match piece {
            Piece::Text(text) => self.expect_phrase(text)?,
            Piece::Operand => op.operands.push(self.operand()?),
            Piece::Operands => op.operands.extend(self.operands()?),
            Piece::BracketedOperands => {
                if self.eat_phrase(", [") {
                    op.operands.extend(self.list_until("]", Self::operand)?);
                }
            }
            Piece::Regions => self.optional_regions(op)?,
            Piece::Optional(text, ..) if !self.eat_phrase(text) => {}
            Piece::Field(name, spelling) | Piece::Optional(_, name, spelling) => {
                let value = self.field(spelling, op)?;
                op.attributes.set(name, value);
            }
            Piece::Dictionary => self.more_attributes(op)?,
            Piece::Types(signature) => self.signature(signature, op)?,
            Piece::DotDimensions => self.dot_dimensions(op)?,
            Piece::Window => self.window(op)?,
            Piece::SliceRanges => self.slice_ranges(op)?,
            Piece::FloatFormat => {
                let start = self.mark();
                let widths = self.word().strip_prefix('e').and_then(|widths| widths.split_once('m'));
                let widths = widths.and_then(|(exponent, mantissa)| exponent.parse().ok().zip(mantissa.parse().ok()));
                let (exponent, mantissa): (i32, i32) =
                    widths.ok_or_else(|| self.error_at(start, "expected a format such as `e5m10`"))?;
                op.attributes.set("exponent_bits", Attribute::Integer(exponent.into(), Scalar::I32));
                op.attributes.set("mantissa_bits", Attribute::Integer(mantissa.into(), Scalar::I32));
            }
        }
        Ok(())
    }

    /// Adds the entries of a dictionary, if one comes next.
    pub(super) fn more_attributes(&mut self, op: &mut Operation) -> Result<()> {
        let start = self.mark();
        if self.eat_phrase("<{") {
            self.at.offset -= 1;
            op.properties = self.dictionary()?;
            self.expect(">")?;
        }
        for (name, value) in self.optional_dictionary()?.iter() {
            if op.attribute(name).is_some() {
                return Err(self.error_at(start, format_args!("the attribute {name:?} is given twice")));
            }
            op.attributes.set(name, value.clone());
        }
        Ok(())
    }

    pub(super) fn field(&mut self, spelling: Spelling, op: &Operation) -> Result<Attribute> {
        let dialect = dialect_of(op);
        let case = |parser: &mut Self, kind: &str| {
            let case = parser.expect_word(&format!("a {}", kind.replace('_', " ")))?;
            Ok(Attribute::Enum { dialect: dialect.into(), kind: kind.into(), case: case.into() })
        };
        Ok(match spelling {
            Spelling::Plain => self.attribute()?,
            Spelling::Number(scalar) => self.number_attribute(scalar)?,
            Spelling::List => list_attribute(op, self.number_list(Scalar::I64)?),
            Spelling::Extents => self.number_list(Scalar::Index)?.into(),
            Spelling::Enum(kind) => case(self, kind)?,
            Spelling::Precisions => Attribute::Array(self.bracketed(|parser| case(parser, "precision"))?),
            Spelling::Keyword(words) => match words.iter().position(|word| self.eat(word)) {
                Some(position) => Attribute::i64(position as i64),
                None => return Err(self.expected(format_args!("one of {}", words.join(", ")))),
            },
            Spelling::SymbolName => Attribute::string(&self.symbol()?),
            Spelling::Stripped(_) if self.peek() == b'#' => self.attribute()?,
            Spelling::Stripped(name) => self.dialect_body(&format!("{dialect}.{name}"))?,
            Spelling::ConvolutionDimensions => self.convolution_dimensions(dialect)?,
        })
    }

    fn number_list(&mut self, scalar: Scalar) -> Result<Tensor> {
        let bits = self.bracketed(|parser| parser.scalar_bits(scalar))?;
        Ok(Tensor::from_bits(scalar, &[bits.len()], bits.into_iter()))
    }

    fn signature(&mut self, signature: Signature, op: &mut Operation) -> Result<()> {
        let is_list = matches!(signature, Signature::Operands | Signature::Pairwise);
        if signature == Signature::Pairwise && op.operands.is_empty() {
            self.eat_phrase("()");
        }
        let is_written = signature != Signature::Assertion && !(is_list && op.operands.is_empty());
        if is_written {
            self.expect(":")?;
        }
        let start = self.mark();
        let (inputs, results) = if signature == Signature::Functional || (is_written && self.adjacent() == b'(') {
            let ty = self.function_type()?;
            (ty.inputs, ty.results)
        } else {
            let written = if is_written { self.types()? } else { Vec::new() };
            match signature {
                Signature::Arrow => (written, self.expect("->").and_then(|()| self.result_types())?),
                Signature::Cast(word) => (written, self.expect(word).and_then(|()| self.types())?),
                _ => signature
                    .expand(&written, op.operands.len())
                    .ok_or_else(|| self.error_at(start, format_args!("these types do not fit `{}`", op.name)))?,
            }
        };
        self.apply_types(op, &inputs, results, start)
    }

    fn dot_dimensions(&mut self, op: &mut Operation) -> Result<()> {
        let pair = |parser: &mut Self| -> Result<_> {
            let left = parser.bracketed(Self::integer)?;
            parser.expect("x")?;
            Ok([left, parser.bracketed(Self::integer)?])
        };
        let mut dimensions = DotDimensions::default();
        if self.eat_phrase("batching_dims =") {
            dimensions.batching = pair(self)?;
            self.expect(",")?;
        }
        self.expect_phrase("contracting_dims =")?;
        dimensions.contracting = pair(self)?;
        let mut attribute = dimensions.to_attribute();
        if let Attribute::Record(name, _) = &mut attribute {
            *name = format!("{}.dot", dialect_of(op));
        }
        op.attributes.set("dot_dimension_numbers", attribute);
        Ok(())
    }

    fn window(&mut self, op: &mut Operation) -> Result<()> {
        while self.peek() != b'}' {
            let Some(&(word, name)) = WINDOW_FIELDS.iter().find(|(word, _)| self.eat(word)) else {
                return Err(self.expected("`stride`, `pad`, `lhs_dilate`, `rhs_dilate` or `reverse`"));
            };
            self.expect("=")?;
            let value = match word {
                "pad" => {
                    let start = self.mark();
                    let pairs = self.bracketed(|parser| parser.bracketed(Self::integer::<i64>))?;
                    if pairs.iter().any(|pair| pair.len() != 2) {
                        return Err(self.error_at(start, "expected a low and a high padding for each axis"));
                    }
                    Tensor::new(&[pairs.len(), 2], pairs.concat()).into()
                }
                "reverse" => list_attribute(op, self.number_list(Scalar::Bool)?),
                _ => self.field(Spelling::List, op)?,
            };
            op.attributes.set(name, value);
            if !self.eat(",") {
                break;
            }
        }
        Ok(())
    }

    fn slice_ranges(&mut self, op: &mut Operation) -> Result<()> {
        let ranges: Vec<[i64; 3]> = self.bracketed(|parser| {
            let start = parser.integer()?;
            parser.expect(":")?;
            Ok([start, parser.integer()?, if parser.eat(":") { parser.integer()? } else { 1 }])
        })?;
        for (part, name) in SLICE_FIELDS.into_iter().enumerate() {
            let list = Tensor::new(&[ranges.len()], ranges.iter().map(|range| range[part]).collect());
            op.attributes.set(name, list_attribute(op, list));
        }
        Ok(())
    }
}
