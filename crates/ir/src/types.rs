//! Types of values. Each prints as it is written in MLIR text.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{FloatKind, QuantizedType};

/// The size of an axis; `None` is dynamic (`?`).
pub type Dim = Option<usize>;

/// `iN`, `siN` or `uiN`. StableHLO computes on signless integers as signed ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum Signedness {
    Signless,
    Signed,
    Unsigned,
}

/// An element type that tensor data can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum Scalar {
    /// `i1`.
    Bool,
    /// Up to 64 bits.
    Int(Signedness, u8),
    Index,
    Float(FloatKind),
    Complex(FloatKind),
}

impl Scalar {
    pub const I8: Self = Self::int(8);
    pub const I32: Self = Self::int(32);
    pub const I64: Self = Self::int(64);
    pub const F32: Self = Self::Float(FloatKind::F32);
    pub const F64: Self = Self::Float(FloatKind::F64);

    pub const fn int(bits: u8) -> Self {
        Self::Int(Signedness::Signless, bits)
    }

    pub const fn unsigned(bits: u8) -> Self {
        Self::Int(Signedness::Unsigned, bits)
    }

    #[inline]
    pub fn bits(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::Int(_, bits) => u32::from(bits),
            Self::Index => 64,
            Self::Float(kind) => kind.bits(),
            Self::Complex(kind) => 2 * kind.bits(),
        }
    }

    /// The room that one element takes in memory: a power of two, at least one byte.
    #[inline]
    pub fn bytes(self) -> usize {
        (self.bits().div_ceil(8) as usize).next_power_of_two()
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float(_))
    }

    /// True for integers and `index`, but not for `i1`.
    /// True for the floats of 16 bits, which `f32` holds exactly.
    pub fn is_half(self) -> bool {
        matches!(self, Self::Float(FloatKind::BF16 | FloatKind::F16))
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int(..) | Self::Index)
    }

    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::Int(Signedness::Unsigned, _) | Self::Bool)
    }
}

/// What a tensor holds.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub enum Element {
    Scalar(Scalar),
    Quantized(Arc<QuantizedType>),
    /// Any other type, as its text.
    Opaque(Arc<str>),
}

impl Element {
    pub fn scalar(&self) -> Option<Scalar> {
        if let Self::Scalar(scalar) = self { Some(*scalar) } else { None }
    }

    pub fn quantized(&self) -> Option<&Arc<QuantizedType>> {
        if let Self::Quantized(quantized) = self { Some(quantized) } else { None }
    }

    /// The type of the data behind this element: itself, or a quantized type's integers.
    pub fn stored(&self) -> Option<Scalar> {
        self.scalar().or_else(|| self.quantized().map(|quantized| quantized.storage.scalar))
    }
}

impl From<Scalar> for Element {
    fn from(scalar: Scalar) -> Self {
        Self::Scalar(scalar)
    }
}

impl From<QuantizedType> for Element {
    fn from(quantized: QuantizedType) -> Self {
        Self::Quantized(Arc::new(quantized))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct TensorType {
    /// `None` is unranked (`*`).
    pub dims: Option<Vec<Dim>>,
    pub element: Element,
    /// The text of the encoding attribute, such as `#stablehlo.bounds<4, ?>`.
    pub encoding: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct FunctionType {
    pub inputs: Vec<Type>,
    pub results: Vec<Type>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub enum Type {
    Tensor(TensorType),
    /// A type outside a tensor: `f32`, `index`, or an opaque one such as `!stablehlo.token`.
    Element(Element),
    Tuple(Vec<Type>),
    Function(Box<FunctionType>),
}

impl Type {
    /// A tensor of static shape.
    pub fn tensor(shape: &[usize], element: impl Into<Element>) -> Self {
        Self::ranked(shape.iter().copied().map(Some).collect(), element)
    }

    pub fn ranked(dims: Vec<Dim>, element: impl Into<Element>) -> Self {
        Self::Tensor(TensorType { dims: Some(dims), element: element.into(), encoding: None })
    }

    /// The axes of a ranked tensor.
    pub fn dims(&self) -> Option<&[Dim]> {
        if let Self::Tensor(tensor) = self { tensor.dims.as_deref() } else { None }
    }

    pub fn rank(&self) -> Option<usize> {
        self.dims().map(<[Dim]>::len)
    }

    /// The sizes of a tensor whose axes are all static.
    pub fn shape(&self) -> Option<Vec<usize>> {
        self.dims()?.iter().copied().collect()
    }

    /// The number of elements of a static tensor, saturating.
    pub fn element_count(&self) -> Option<usize> {
        self.dims()?.iter().try_fold(1usize, |count, dim| Some(count.saturating_mul((*dim)?)))
    }

    pub fn element(&self) -> Option<&Element> {
        match self {
            Self::Tensor(TensorType { element, .. }) | Self::Element(element) => Some(element),
            Self::Tuple(_) | Self::Function(_) => None,
        }
    }

    /// The element type, unless it is quantized or opaque.
    pub fn scalar(&self) -> Option<Scalar> {
        self.element()?.scalar()
    }

    pub fn quantized(&self) -> Option<&Arc<QuantizedType>> {
        self.element()?.quantized()
    }

    pub fn is_float(&self) -> bool {
        self.scalar().is_some_and(Scalar::is_float)
    }

    /// The same shape around another element type.
    pub fn with_element(&self, element: impl Into<Element>) -> Self {
        match self {
            Self::Tensor(tensor) => Self::Tensor(TensorType { element: element.into(), ..tensor.clone() }),
            _ => Self::Element(element.into()),
        }
    }

    /// A tensor of the same element type with other axes. Other types stay as they are.
    pub fn with_dims(&self, dims: Vec<Dim>) -> Self {
        self.element().map_or_else(|| self.clone(), |element| Self::ranked(dims, element.clone()))
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool => f.write_str("i1"),
            Self::Int(Signedness::Signless, bits) => write!(f, "i{bits}"),
            Self::Int(Signedness::Signed, bits) => write!(f, "si{bits}"),
            Self::Int(Signedness::Unsigned, bits) => write!(f, "ui{bits}"),
            Self::Index => f.write_str("index"),
            Self::Float(kind) => f.write_str(kind.name()),
            Self::Complex(kind) => write!(f, "complex<{}>", kind.name()),
        }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(scalar) => scalar.fmt(f),
            Self::Quantized(quantized) => quantized.fmt(f),
            Self::Opaque(text) => f.write_str(text),
        }
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.dims.is_some() { "tensor<" } else { "tensor<*x" })?;
        for dim in self.dims.iter().flatten() {
            match dim {
                Some(size) => write!(f, "{size}x")?,
                None => f.write_str("?x")?,
            }
        }
        match &self.encoding {
            Some(encoding) => write!(f, "{}, {encoding}>", self.element),
            None => write!(f, "{}>", self.element),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |types: &[Type]| types.iter().map(Type::to_string).collect::<Vec<_>>().join(", ");
        match self {
            Self::Tensor(tensor) => tensor.fmt(f),
            Self::Element(element) => element.fmt(f),
            Self::Tuple(types) => write!(f, "tuple<{}>", list(types)),
            Self::Function(function) => match &function.results[..] {
                [result] if !matches!(result, Self::Function(_)) => {
                    write!(f, "({}) -> {result}", list(&function.inputs))
                }
                results => write!(f, "({}) -> ({})", list(&function.inputs), list(results)),
            },
        }
    }
}
