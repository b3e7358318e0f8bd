//! Attributes: the constant data on operations.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ConvolutionDimensions, FloatKind, Scalar, Tensor, Type};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub enum Attribute {
    Unit,
    Bool(bool),
    /// `3 : i32`. A `ui64` wraps.
    Integer(i64, Scalar),
    /// The bits of a float, so that NaN payloads survive.
    Float(u64, FloatKind),
    /// MLIR strings are bytes, and some hold protocol buffers.
    String(Arc<[u8]>),
    Type(Type),
    /// `@name`, without the sigil.
    Symbol(String),
    Array(Vec<Attribute>),
    Dictionary(Attributes),
    /// `array<i64: 1, 2>`, as a tensor of rank 1.
    DenseArray(Tensor),
    /// `dense<...>`, or a `dense_resource` whose blob was found.
    Elements(Elements),
    /// A `dense_resource` without a blob, such as `__elided__`: its key and type.
    MissingResource(String, Type),
    /// `#stablehlo<comparison_direction LT>`.
    Enum {
        dialect: String,
        kind: String,
        case: String,
    },
    /// `#stablehlo.dot<lhs_contracting_dimensions = [1], ...>`: the name without `#`, and fields.
    Record(String, Attributes),
    /// `#stablehlo.conv<[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]>`, with the dialect's name.
    ConvolutionDimensions(String, Box<ConvolutionDimensions>),
    /// Anything else, as its text.
    Opaque(Arc<str>),
}

impl Attribute {
    pub fn string(text: &str) -> Self {
        Self::String(text.as_bytes().into())
    }

    pub fn i64(value: i64) -> Self {
        Self::Integer(value, Scalar::I64)
    }

    /// `array<i64: ...>`.
    pub fn i64_array(values: impl IntoIterator<Item = i64>) -> Self {
        let values: Vec<_> = values.into_iter().collect();
        Self::DenseArray(Tensor::new(&[values.len()], values))
    }

    /// `array<i64: ...>` of axes or sizes.
    pub fn axes(axes: &[usize]) -> Self {
        Self::i64_array(axes.iter().map(|&axis| axis as i64))
    }

    /// `[0, 1]`, as the fields of records are written.
    pub fn axis_list(axes: &[usize]) -> Self {
        Self::Array(axes.iter().map(|&axis| Self::i64(axis as i64)).collect())
    }

    pub fn stablehlo_enum(kind: &str, case: &str) -> Self {
        Self::Enum { dialect: "stablehlo".into(), kind: kind.into(), case: case.into() }
    }

    /// The text of a string, a symbol or an enum's case.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(bytes) => str::from_utf8(bytes).ok(),
            Self::Symbol(text) | Self::Enum { case: text, .. } => Some(text),
            _ => None,
        }
    }

    pub fn as_integer(&self) -> Option<i64> {
        match self {
            Self::Integer(value, _) => Some(*value),
            Self::Bool(value) => Some(i64::from(*value)),
            _ => None,
        }
    }

    pub fn as_float(&self) -> Option<f64> {
        if let Self::Float(bits, kind) = self { Some(kind.decode(*bits)) } else { None }
    }

    /// A list of integers or booleans in any of its three spellings, flattened.
    pub fn as_integers(&self) -> Option<Vec<i64>> {
        /// Lists hold axes and sizes; a longer splat is not one.
        const LONGEST_SPLAT: usize = 1 << 16;
        match self {
            Self::Array(items) => items.iter().map(Self::as_integer).collect(),
            Self::DenseArray(data) if !data.scalar().is_float() => Some(data.integers().collect()),
            Self::Elements(elements) if !elements.data().scalar().is_float() => {
                (elements.len() <= LONGEST_SPLAT).then(|| elements.to_tensor().integers().collect())
            }
            _ => None,
        }
    }

    /// A list of integers that are not negative.
    pub fn as_axes(&self) -> Option<Vec<usize>> {
        self.as_integers()?.into_iter().map(|value| value.try_into().ok()).collect()
    }

    pub fn as_elements(&self) -> Option<&Elements> {
        if let Self::Elements(elements) = self { Some(elements) } else { None }
    }

    /// The entries of a dictionary or a record.
    pub fn as_fields(&self) -> Option<&Attributes> {
        match self {
            Self::Dictionary(fields) | Self::Record(_, fields) => Some(fields),
            _ => None,
        }
    }
}

impl From<Tensor> for Attribute {
    fn from(tensor: Tensor) -> Self {
        Self::Elements(tensor.into())
    }
}

/// A tensor constant. A splat holds one element, however large its shape.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Elements {
    shape: Vec<usize>,
    data: Tensor,
}

impl Elements {
    /// `value`, which has one element, repeated over `shape`.
    pub fn splat(shape: &[usize], value: Tensor) -> Self {
        Self { shape: shape.to_vec(), data: value.reshaped(&[]) }
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements, saturating.
    pub fn len(&self) -> usize {
        self.shape.iter().fold(1, |count, &size| count.saturating_mul(size))
    }

    pub fn ty(&self) -> Type {
        Type::tensor(&self.shape, self.data.scalar())
    }

    pub fn is_splat(&self) -> bool {
        self.data.shape().is_empty()
    }

    /// What is stored: a tensor of rank 0 for a splat, else all elements.
    pub fn data(&self) -> &Tensor {
        &self.data
    }

    /// All elements. This expands a splat, so check [`Self::len`] first.
    pub fn to_tensor(&self) -> Tensor {
        if self.data.shape() == self.shape {
            return self.data.clone();
        }
        self.data.strided(&self.shape, &vec![0; self.shape.len()], 0)
    }
}

impl From<Tensor> for Elements {
    fn from(data: Tensor) -> Self {
        let shape = data.shape().to_vec();
        if data.len() == 1 { Self::splat(&shape, data) } else { Self { shape, data } }
    }
}

/// Named attributes, in the order in which they were added.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Attributes(Vec<(String, Attribute)>);

impl Attributes {
    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.iter().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    /// The list called `name`, which is left out where it is empty.
    pub fn axes(&self, name: &str) -> Option<Vec<usize>> {
        self.get(name).map_or(Some(Vec::new()), Attribute::as_axes)
    }

    pub fn set(&mut self, name: &str, value: Attribute) {
        match self.0.iter_mut().find(|(key, _)| key == name) {
            Some((_, slot)) => *slot = value,
            None => self.0.push((name.to_owned(), value)),
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<Attribute> {
        let index = self.0.iter().position(|(key, _)| key == name)?;
        Some(self.0.remove(index).1)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Attribute)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&str, &mut Attribute)> {
        self.0.iter_mut().map(|(key, value)| (key.as_str(), value))
    }
}

impl<Name: Into<String>> FromIterator<(Name, Attribute)> for Attributes {
    fn from_iter<I: IntoIterator<Item = (Name, Attribute)>>(entries: I) -> Self {
        Self(entries.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }
}
