//! A node with the values of its inputs, and checked ways to read those and its attributes.

use std::fmt::Display;
use std::ops::RangeBounds;

use quantize_base::error::{Error, Result};
use quantize_base::wording::printable;
use quantize_emitter::layers::LARGEST_STEP;
use quantize_emitter::{Emitter, Size, axis_in};
use quantize_ir::{Operation, Scalar, Tensor, Value};

use crate::import::location;
use crate::proto::{AttributeProto, DataType, NodeProto};

pub struct Node<'a> {
    pub proto: &'a NodeProto,
    /// `None` for one that is left out.
    pub inputs: Vec<Option<Value>>,
    /// It has the node's operator and name, for the errors and the locations of what is emitted.
    pub op: Operation,
}

impl<'a> Node<'a> {
    pub fn new(proto: &'a NodeProto) -> Self {
        let op =
            Operation { location: location(proto.label()), ..Operation::new(printable(&proto.operator()), &[], &[]) };
        Self { proto, inputs: Vec::new(), op }
    }

    /// Without the domain.
    pub fn kind(&self) -> &'a str {
        &self.proto.op_type
    }

    pub fn error(&self, predicate: impl Display) -> Error {
        self.op.error(printable(&predicate.to_string()))
    }

    pub fn unsupported(&self, predicate: impl Display) -> Error {
        self.error(format!("{predicate}, which is not supported"))
    }

    pub fn optional(&self, position: usize) -> Option<Value> {
        *self.inputs.get(position)?
    }

    pub fn input(&self, position: usize) -> Result<Value> {
        self.optional(position).ok_or_else(|| self.error(format!("lacks its input {position}")))
    }

    /// The first `N` inputs.
    pub fn first<const N: usize>(&self) -> Result<[Value; N]> {
        let mut inputs = [self.input(0)?; N];
        for (position, input) in inputs.iter_mut().enumerate() {
            *input = self.input(position)?;
        }
        Ok(inputs)
    }

    /// All inputs, of which there is at least one.
    pub fn all(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|position| self.input(position)).collect()
    }

    /// An input that must have one of these `ranks`.
    pub fn ranked(&self, e: &Emitter, position: usize, ranks: impl RangeBounds<usize>) -> Result<Value> {
        let input = self.input(position)?;
        if ranks.contains(&e.rank(input)) {
            return Ok(input);
        }
        Err(self.error(format!("cannot take {} as its input {position}", e.values[input])))
    }

    pub fn optional_ranked(
        &self,
        e: &Emitter,
        position: usize,
        ranks: impl RangeBounds<usize>,
    ) -> Result<Option<Value>> {
        self.optional(position).map(|_| self.ranked(e, position, ranks)).transpose()
    }

    /// An input of one element, as a tensor of rank 0.
    pub fn single(&self, e: &mut Emitter, position: usize) -> Result<Option<Value>> {
        let Some(input) = self.optional(position) else { return Ok(None) };
        if e.values[input].element_count().is_some_and(|count| count != 1) {
            return Err(self.error(format!("needs one number as its input {position}, but has {}", e.values[input])));
        }
        Ok(Some(match e.data_of(input) {
            Some(data) => e.known_constant(data.reshaped(&[])),
            None => e.reshape_to(input, &[]),
        }))
    }

    /// The data of an input that must be known before the model runs.
    pub fn constant(&self, e: &Emitter, position: usize) -> Result<Option<Tensor>> {
        let known = |input| {
            e.data_of(input).ok_or_else(|| self.unsupported(format!("has an input {position} that is no constant")))
        };
        self.optional(position).map(known).transpose()
    }

    /// The integers of an input that must be known before the model runs.
    pub fn integers(&self, e: &Emitter, position: usize) -> Result<Option<Vec<i64>>> {
        self.optional(position).map(|input| e.integers(&self.op, input)).transpose()
    }

    /// The integers of an input that may hold open sizes.
    pub fn sizes(&self, e: &Emitter, position: usize) -> Result<Vec<Size>> {
        e.contents(&self.op, self.input(position)?)
    }

    /// Whether anything may read this output.
    pub fn gives(&self, position: usize) -> bool {
        self.proto.output.get(position).is_some_and(|name| !name.is_empty())
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.proto.attribute(name).map_or(default, |attribute| attribute.i())
    }

    pub fn flag(&self, name: &str) -> bool {
        self.int(name, 0) != 0
    }

    /// An attribute that must be there, and be positive.
    pub fn count(&self, name: &str) -> Result<usize> {
        let count = usize::try_from(self.int(name, 0)).ok().filter(|count| (1..LARGEST_STEP).contains(count));
        count.ok_or_else(|| self.error(format!("needs a `{name}` from 1 to {}", LARGEST_STEP - 1)))
    }

    pub fn float(&self, name: &str, default: f64) -> f64 {
        self.proto.attribute(name).map_or(default, |attribute| attribute.f().into())
    }

    pub fn text(&self, name: &str, default: &'a str) -> &'a str {
        self.proto.attribute(name).map_or(default, |attribute| str::from_utf8(attribute.s()).unwrap_or("?"))
    }

    /// The error for a text attribute that has none of the known values.
    pub fn unknown(&self, name: &str) -> Error {
        self.unsupported(format!("has the `{name}` {:?}", self.text(name, "")))
    }

    pub fn ints(&self, name: &str) -> Option<&'a [i64]> {
        Some(&self.proto.attribute(name)?.ints[..]).filter(|list| !list.is_empty())
    }

    /// The element type that an attribute names, if it is set.
    pub fn scalar(&self, name: &str) -> Result<Option<Scalar>> {
        let known = i32::try_from(self.int(name, 0)).ok().and_then(|number| DataType::try_from(number).ok());
        match known {
            Some(DataType::Undefined) => Ok(None),
            _ if let Some(scalar) = known.and_then(DataType::scalar) => Ok(Some(scalar)),
            _ => Err(self.unsupported(format!("has the `{name}` {}", known.map_or("?", |known| known.as_str_name())))),
        }
    }

    /// The attribute `axis`, of a tensor of this `rank`.
    pub fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        axis_in(&self.op, self.int("axis", default), rank)
    }

    /// Axes of a tensor of this `rank`, of which none may come twice.
    pub fn axes(&self, listed: &[i64], rank: usize) -> Result<Vec<usize>> {
        let mut axes = Vec::new();
        for &axis in listed {
            let axis = axis_in(&self.op, axis, rank)?;
            if axes.contains(&axis) {
                return Err(self.error(format!("names axis {axis} twice")));
            }
            axes.push(axis);
        }
        Ok(axes)
    }

    /// Refuses these inputs, and any attribute that is set and not `known`. ONNX Runtime adds both without a new version.
    pub fn refuse_extras(&self, inputs: impl RangeBounds<usize>, known: &str) -> Result<()> {
        if let Some(position) = (0..self.inputs.len()).find(|at| inputs.contains(at) && self.inputs[*at].is_some()) {
            return Err(self.unsupported(format!("has an input {position}")));
        }
        let is_set = |attribute: &&AttributeProto| {
            attribute.i() > 0
                || attribute.f() != 0.0
                || !attribute.ints.is_empty()
                || !matches!(attribute.s(), b"" | b"NONE")
        };
        match self
            .proto
            .attribute
            .iter()
            .filter(is_set)
            .find(|attribute| !known.split_whitespace().any(|name| name == attribute.name))
        {
            Some(attribute) => Err(self.unsupported(format!("sets `{}`", attribute.name))),
            None => Ok(()),
        }
    }
}
