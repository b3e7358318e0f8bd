//! Prints the custom forms that the table spells out piece by piece.
//!
//! Each step gives `None` where the operation does not fit, and the generic form takes over.

use super::operations::entries_of;
use super::{Printer, emit};
use crate::forms::{Piece, SLICE_FIELDS, Spelling, WINDOW_FIELDS};
use crate::signature::Signature;
use quantize_ir::{Attribute, DotDimensions, Operation, Scalar, spell_f64};

/// Whether `piece` spells the attribute `name`.
fn spells(piece: &Piece, name: &str) -> bool {
    match *piece {
        Piece::Field(field, _) | Piece::Optional(_, field, _) => field == name,
        Piece::DotDimensions => name == "dot_dimension_numbers",
        Piece::Window => WINDOW_FIELDS.iter().any(|(_, field)| *field == name),
        Piece::SliceRanges => SLICE_FIELDS.contains(&name),
        Piece::FloatFormat => matches!(name, "exponent_bits" | "mantissa_bits"),
        Piece::Operand | Piece::Operands | Piece::BracketedOperands | Piece::Regions => false,
        Piece::Text(_) | Piece::Dictionary | Piece::Types(_) => false,
    }
}

/// MHLO's own parser lacks most of the forms that spell attributes.
fn is_generic_in_mhlo(name: &str, pieces: &[Piece]) -> bool {
    let is_plain =
        |piece: &Piece| matches!(piece, Piece::Text(_) | Piece::Operands | Piece::Dictionary | Piece::Types(_));
    name.strip_prefix("mhlo.").is_some_and(|name| {
        !matches!(name, "compare" | "convolution" | "custom_call" | "get_tuple_element") && !pieces.iter().all(is_plain)
    })
}

impl Printer<'_> {
    pub(super) fn pieces(&mut self, pieces: &[Piece], op: &Operation) -> Option<()> {
        if !op.regions.is_empty() || is_generic_in_mhlo(&op.name, pieces) {
            return None;
        }
        let mut operands = &op.operands[..];
        let mut has_types = false;
        for piece in pieces {
            match *piece {
                Piece::Text(text) => self.put(text),
                Piece::Operand => self.value(*operands.split_off_first()?),
                Piece::Operands if operands.is_empty() => self.text.truncate(self.text.trim_end().len()),
                Piece::Operands => self.operands(std::mem::take(&mut operands)),
                // An operation that has these is printed in generic form.
                Piece::BracketedOperands | Piece::Regions => {}
                Piece::Field(name, spelling) => self.field(op.attribute(name)?, spelling)?,
                Piece::Optional(text, name, spelling) => {
                    if let Some(value) = op.attribute(name) {
                        self.put(text);
                        self.field(value, spelling)?;
                    }
                }
                Piece::Dictionary => {
                    let is_left = |(name, _): &(&str, _)| !pieces.iter().any(|piece| spells(piece, name));
                    self.dictionary_after(" ", entries_of(op).into_iter().filter(is_left));
                }
                Piece::Types(signature) => {
                    self.signature(signature, op)?;
                    has_types = true;
                }
                Piece::DotDimensions => self.dot_dimensions(op)?,
                Piece::Window => self.window(op)?,
                Piece::SliceRanges => self.slice_ranges(op)?,
                Piece::FloatFormat => {
                    let width = |name| u16::try_from(op.attribute(name)?.as_integer()?).ok();
                    emit!(self, "e{}m{}", width("exponent_bits")?, width("mantissa_bits")?);
                }
            }
        }
        let leaves_something_out = !operands.is_empty() || !has_types && !op.results.is_empty();
        if leaves_something_out { None } else { Some(()) }
    }

    pub(super) fn field(&mut self, value: &Attribute, spelling: Spelling) -> Option<()> {
        match (spelling, value) {
            (Spelling::Plain, Attribute::Opaque(_) | Attribute::Integer(..) | Attribute::Float(..)) => return None,
            (Spelling::Plain, _) => self.attribute(value),
            (Spelling::Number(Scalar::F64), Attribute::Float(bits, kind)) => {
                self.put(&spell_f64(kind.decode(*bits)));
            }
            (Spelling::Number(scalar), Attribute::Integer(number, _)) if scalar.is_integer() => {
                let number = u32::try_from(*number).ok().filter(|&number| i32::try_from(number).is_ok())?;
                emit!(self, "{number}");
            }
            (Spelling::List | Spelling::Extents, _) => emit!(self, "{:?}", value.as_integers()?),
            (Spelling::Enum(wanted), Attribute::Enum { kind, case, .. }) if kind == wanted => self.put(case),
            (Spelling::Precisions, Attribute::Array(items)) if !items.is_empty() => {
                for (index, item) in items.iter().enumerate() {
                    self.put(if index == 0 { "[" } else { ", " });
                    self.field(item, Spelling::Enum("precision"))?;
                }
                self.put("]");
            }
            (Spelling::Keyword(words), _) => self.put(words.get(usize::try_from(value.as_integer()?).ok()?)?),
            (Spelling::SymbolName, Attribute::String(_)) => {
                self.symbol(value.as_str().filter(|name| !name.is_empty())?)
            }
            (Spelling::Stripped(wanted), Attribute::Record(..) | Attribute::Opaque(_)) => {
                let start = self.text.len();
                self.attribute(value);
                let (name, _) = self.text[start..].split_once('<').filter(|_| self.text.ends_with('>'))?;
                name.split_once('.')
                    .filter(|(_, name)| *name == wanted && self.gaps.last().is_none_or(|gap| gap.0 < start))?;
                self.text.replace_range(start..start + name.len(), "");
            }
            (Spelling::ConvolutionDimensions, Attribute::ConvolutionDimensions(_, axes)) => {
                self.convolution_dimensions(axes)
            }
            _ => return None,
        }
        Some(())
    }

    fn signature(&mut self, signature: Signature, op: &Operation) -> Option<()> {
        let (operands, results) = (self.types_of(&op.operands), self.types_of(&op.results));
        match (signature, signature.shorten(&operands, &results)) {
            (Signature::Arrow | Signature::Cast(_), _) => {
                if operands.is_empty() || results.is_empty() {
                    return None;
                }
                self.put(" : ");
                self.separated(&operands, Self::ty);
                if let Signature::Cast(word) = signature {
                    emit!(self, " {word} ");
                    self.separated(&results, Self::ty);
                } else {
                    self.put(" -> ");
                    self.result_types(&results);
                }
            }
            // The generic form spells an empty list in a way that every version reads.
            (Signature::Pairwise, Some(written)) if written.is_empty() => return None,
            (_, Some(written)) => {
                self.put(if written.is_empty() { "" } else { " : " });
                self.separated(&written, Self::ty);
            }
            (_, None) if signature.may_be_functional() && op.name.contains("hlo.") => self.functional_signature(op),
            (Signature::Functional, None) => self.functional_signature(op),
            (_, None) => return None,
        }
        Some(())
    }

    fn dot_dimensions(&mut self, op: &Operation) -> Option<()> {
        let DotDimensions { batching, contracting } =
            DotDimensions::from_attribute(op.attribute("dot_dimension_numbers")?)?;
        if batching.iter().any(|axes| !axes.is_empty()) {
            emit!(self, "batching_dims = {:?} x {:?}, ", batching[0], batching[1]);
        }
        emit!(self, "contracting_dims = {:?} x {:?}", contracting[0], contracting[1]);
        Some(())
    }

    fn window(&mut self, op: &Operation) -> Option<()> {
        let present = WINDOW_FIELDS.iter().filter_map(|&(word, name)| Some((word, op.attribute(name)?)));
        for (index, (word, value)) in present.enumerate() {
            emit!(self, "{}{word} = ", if index == 0 { "" } else { ", " });
            let numbers = value.as_integers()?;
            match (word, numbers.as_chunks::<2>()) {
                ("pad", (pairs, [])) => emit!(self, "{pairs:?}"),
                ("pad", _) => return None,
                ("reverse", _) => emit!(self, "{:?}", numbers.iter().map(|&flag| flag != 0).collect::<Vec<_>>()),
                _ => emit!(self, "{numbers:?}"),
            }
        }
        Some(())
    }

    fn slice_ranges(&mut self, op: &Operation) -> Option<()> {
        let [starts, limits, strides] = SLICE_FIELDS.map(|name| op.attribute(name)?.as_integers());
        let (starts, limits, strides) = (starts?, limits?, strides?);
        if starts.len() != limits.len() || starts.len() != strides.len() {
            return None;
        }
        self.put("[");
        self.separated(0..starts.len(), |printer, axis| {
            emit!(printer, "{}:{}", starts[axis], limits[axis]);
            if strides[axis] != 1 {
                emit!(printer, ":{}", strides[axis]);
            }
        });
        self.put("]");
        Some(())
    }
}
