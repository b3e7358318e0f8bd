//! The ways in which custom forms shorten an operation's types.

use quantize_ir::{Element, Scalar, Type};

/// What follows the colon of a custom form.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signature {
    /// `(A, B) -> R`.
    Functional,
    /// `A, B -> R`.
    Arrow,
    /// `A to R`, with this word between the two.
    Cast(&'static str),
    /// The one type of all operands and of the result.
    Same,
    /// The predicate's type, then that of the other operands and of the result.
    Select,
    /// As `Select`, but a predicate of type `i1` goes unwritten.
    ScalarSelect,
    /// The complex result; the operands are its parts.
    Complex,
    /// The tuple that holds the operands.
    Tuple,
    /// One type for each operand and the result beside it.
    Pairwise,
    /// The operands' types. There is no result.
    Operands,
    /// The one type of all operands. There is no result.
    SameOperands,
    /// The operands' types. The result always has the same type.
    OperandsGiving(Fixed),
    /// The one type of both operands. The result holds booleans.
    Comparison,
    /// The result; any operands are indices.
    Result,
    /// The result; the operands are its elements.
    FromElements,
    /// The first operand; the others and the result are indices.
    Size,
    /// The first operand; the others are indices, and the result is an element.
    Extract,
    /// Nothing: the operands are booleans, and there is no result.
    Assertion,
}

/// A result type that a form leaves unwritten.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fixed {
    Bool,
    Witness,
}

impl Signature {
    /// The types of `count` operands and of the results, given the `written` list.
    pub fn expand(self, written: &[Type], count: usize) -> Option<(Vec<Type>, Vec<Type>)> {
        let bare = |scalar: Scalar| Type::Element(scalar.into());
        let repeat = |ty: &Type| vec![ty.clone(); count];
        let indexed = |ty: &Type| [vec![ty.clone()], vec![bare(Scalar::Index); count.saturating_sub(1)]].concat();
        Some(match (self, written) {
            (Self::Same, [ty]) => (repeat(ty), vec![ty.clone()]),
            (Self::Select | Self::ScalarSelect, [predicate, ty]) => {
                (vec![predicate.clone(), ty.clone(), ty.clone()], vec![ty.clone()])
            }
            (Self::ScalarSelect, [ty]) => (vec![bare(Scalar::Bool), ty.clone(), ty.clone()], vec![ty.clone()]),
            (Self::Complex, [ty]) => match ty.scalar()? {
                Scalar::Complex(part) => (repeat(&ty.with_element(Scalar::Float(part))), vec![ty.clone()]),
                _ => return None,
            },
            (Self::Tuple, [Type::Tuple(members)]) => (members.clone(), written.to_vec()),
            (Self::Pairwise, _) => (written.to_vec(), written.to_vec()),
            (Self::Operands, _) => (written.to_vec(), Vec::new()),
            (Self::SameOperands, [ty]) => (repeat(ty), Vec::new()),
            (Self::OperandsGiving(Fixed::Bool), _) => (written.to_vec(), vec![bare(Scalar::Bool)]),
            (Self::OperandsGiving(Fixed::Witness), _) => {
                (written.to_vec(), vec![Type::Element(Element::Opaque("!shape.witness".into()))])
            }
            (Self::Comparison, [ty]) => (repeat(ty), vec![ty.with_element(Scalar::Bool)]),
            (Self::Result, [ty]) => (repeat(&bare(Scalar::Index)), vec![ty.clone()]),
            (Self::FromElements, [ty]) => (repeat(&Type::Element(ty.element()?.clone())), vec![ty.clone()]),
            (Self::Size, [ty]) => (indexed(ty), vec![bare(Scalar::Index)]),
            (Self::Extract, [ty]) => (indexed(ty), vec![Type::Element(ty.element()?.clone())]),
            (Self::Assertion, []) => (repeat(&bare(Scalar::Bool)), Vec::new()),
            _ => return None,
        })
    }

    /// The list that [`Self::expand`] turns into exactly these types, if there is one.
    pub fn shorten(self, operands: &[Type], results: &[Type]) -> Option<Vec<Type>> {
        let written = match self {
            Self::Select | Self::ScalarSelect => operands.get(..2)?,
            Self::Pairwise | Self::Operands | Self::OperandsGiving(_) => operands,
            Self::SameOperands | Self::Comparison | Self::Size | Self::Extract => operands.get(..1)?,
            Self::Assertion => &[],
            _ => results,
        };
        let expanded = self.expand(written, operands.len())?;
        (expanded.0 == operands && expanded.1 == results).then(|| written.to_vec())
    }

    /// Whether StableHLO takes `(A, B) -> R` where the short spelling does not fit.
    pub fn may_be_functional(self) -> bool {
        matches!(self, Self::Functional | Self::Same | Self::Select | Self::Complex)
    }
}
