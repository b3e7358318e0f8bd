//! Operations, the blocks that hold them, and the values that connect them.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Attribute, Attributes, Elements, Location, Position, Type};
use quantize_base::error::{Error, Result, error};

/// An operation's result or a block's argument, within one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Value(u32);

impl Value {
    /// The position in side tables, which have [`Values::len`] entries.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The type of each value. Entries are never removed, so a value outlives its definition.
///
/// Every part that is cut from a function gets the whole table, so clones share its pages.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Values(Vec<Arc<Vec<Type>>>);

impl Values {
    const PAGE: usize = 256;

    pub fn add(&mut self, ty: Type) -> Value {
        let value = Value(self.len() as u32);
        match self.0.last_mut().filter(|page| page.len() < Self::PAGE) {
            Some(page) => Arc::make_mut(page).push(ty),
            None => self.0.push(Arc::new(vec![ty])),
        }
        value
    }

    pub fn len(&self) -> usize {
        self.0.split_last().map_or(0, |(last, full)| full.len() * Self::PAGE + last.len())
    }
}

impl std::ops::Index<Value> for Values {
    type Output = Type;

    fn index(&self, value: Value) -> &Type {
        &self.0[value.index() / Self::PAGE][value.index() % Self::PAGE]
    }
}

impl std::ops::IndexMut<Value> for Values {
    fn index_mut(&mut self, value: Value) -> &mut Type {
        &mut Arc::make_mut(&mut self.0[value.index() / Self::PAGE])[value.index() % Self::PAGE]
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Block {
    pub arguments: Vec<Value>,
    /// Of the first arguments; the others are unknown.
    pub argument_locations: Vec<Location>,
    /// The last one is the terminator.
    pub operations: Vec<Operation>,
}

impl Block {
    pub fn new(arguments: Vec<Value>, operations: Vec<Operation>) -> Self {
        Self { arguments, argument_locations: Vec::new(), operations }
    }

    /// What the terminator returns.
    pub fn returned(&self) -> &[Value] {
        self.operations.last().map_or(&[], |terminator| &terminator.operands)
    }

    /// Visits every operation in program order, each before those nested in it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Operation)) {
        for op in &self.operations {
            visit(op);
            for block in op.blocks() {
                block.walk(visit);
            }
        }
    }

    pub fn walk_mut(&mut self, visit: &mut impl FnMut(&mut Operation)) {
        for op in &mut self.operations {
            visit(op);
            for block in op.blocks_mut() {
                block.walk_mut(visit);
            }
        }
    }
}

/// The regions of StableHLO and TensorFlow have exactly one block.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Region {
    pub blocks: Vec<Block>,
}

impl From<Block> for Region {
    fn from(block: Block) -> Self {
        Self { blocks: vec![block] }
    }
}

/// An operation in MLIR's generic form: attributes have the names that the generic form uses.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Operation {
    pub name: Cow<'static, str>,
    pub operands: Vec<Value>,
    pub results: Vec<Value>,
    /// What the text held in `<{...}>`. Kept apart only so that unknown operations print as read.
    pub properties: Attributes,
    pub attributes: Attributes,
    pub regions: Vec<Region>,
    /// Positions of blocks in the enclosing region.
    pub successors: Vec<usize>,
    pub location: Location,
    pub position: Option<Position>,
}

impl Operation {
    pub fn new(name: impl Into<Cow<'static, str>>, operands: &[Value], results: &[Value]) -> Self {
        Self { name: name.into(), operands: operands.to_vec(), results: results.to_vec(), ..Self::default() }
    }

    /// The name without its dialect, if that is StableHLO; otherwise the empty string.
    pub fn stablehlo(&self) -> &str {
        self.name.strip_prefix("stablehlo.").unwrap_or("")
    }

    /// The name without its dialect, if that is one of the three that hold `qcast` and `stats`.
    pub fn quant(&self) -> &str {
        match self.name.split_once('.') {
            Some(("quant" | "quantfork" | "quantization", name)) => name,
            _ => "",
        }
    }

    pub fn is_quantize(&self) -> bool {
        self.quant() == "qcast" || self.stablehlo() == "uniform_quantize"
    }

    pub fn is_dequantize(&self) -> bool {
        self.quant() == "dcast" || self.stablehlo() == "uniform_dequantize" || self.decoded_type().is_some()
    }

    pub fn is_constant(&self) -> bool {
        matches!(&*self.name, "stablehlo.constant" | "arith.constant")
    }

    pub fn is_broadcast(&self) -> bool {
        matches!(self.stablehlo(), "broadcast_in_dim" | "dynamic_broadcast_in_dim")
    }

    pub fn is_reshape(&self) -> bool {
        matches!(self.stablehlo(), "reshape" | "dynamic_reshape")
    }

    /// True if the result holds each element of the first operand exactly once.
    pub fn is_rearrangement(&self) -> bool {
        self.is_reshape() || matches!(self.stablehlo(), "transpose" | "reverse")
    }

    /// True if the result holds nothing but elements of the first operand.
    pub fn is_data_movement(&self) -> bool {
        self.is_rearrangement()
            || self.is_broadcast()
            || matches!(self.stablehlo(), "slice" | "dynamic_slice" | "real_dynamic_slice" | "gather")
    }

    /// The data of a constant.
    pub fn constant(&self) -> Option<&Elements> {
        self.attribute("value").filter(|_| self.is_constant())?.as_elements()
    }

    /// The function that a call or a composite runs.
    pub fn callee(&self) -> Option<&str> {
        match &*self.name {
            "func.call" => self.attribute("callee")?.as_str(),
            "stablehlo.composite" => self.attribute("decomposition")?.as_str(),
            _ => None,
        }
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.regions.iter().flat_map(|region| &region.blocks)
    }

    pub fn blocks_mut(&mut self) -> impl Iterator<Item = &mut Block> {
        self.regions.iter_mut().flat_map(|region| &mut region.blocks)
    }

    /// Visits the operands, then those of every nested operation.
    pub fn each_use(&self, visit: &mut impl FnMut(Value)) {
        for &operand in &self.operands {
            visit(operand);
        }
        for block in self.blocks() {
            for op in &block.operations {
                op.each_use(visit);
            }
        }
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.properties.get(name).or_else(|| self.attributes.get(name))
    }

    pub fn set(&mut self, name: &str, value: Attribute) {
        match self.properties.get(name) {
            Some(_) => self.properties.set(name, value),
            None => self.attributes.set(name, value),
        }
    }

    pub fn with(mut self, name: &str, value: Attribute) -> Self {
        self.set(name, value);
        self
    }

    pub fn remove(&mut self, name: &str) -> Option<Attribute> {
        self.properties.remove(name).or_else(|| self.attributes.remove(name))
    }

    /// Reads an attribute that may be absent, but must have the right form if it is there.
    pub fn optional<'a, T>(&'a self, name: &str, read: impl FnOnce(&'a Attribute) -> Option<T>) -> Result<Option<T>> {
        let malformed = || self.error(format!("has a malformed attribute `{name}`"));
        self.attribute(name).map(|attribute| read(attribute).ok_or_else(malformed)).transpose()
    }

    /// Reads an attribute, as in `op.required("permutation", Attribute::as_axes)`.
    pub fn required<'a, T>(&'a self, name: &str, read: impl FnOnce(&'a Attribute) -> Option<T>) -> Result<T> {
        self.optional(name, read)?.ok_or_else(|| self.error(format!("lacks the attribute `{name}`")))
    }

    /// An error that names this operation and points at it. `predicate` follows the name.
    pub fn error(&self, predicate: impl std::fmt::Display) -> Error {
        self.locate(error!("`{}` {predicate}", self.name))
    }

    /// Points `error` at this operation.
    pub fn locate(&self, error: Error) -> Error {
        match (self.position, self.location.name()) {
            (Some(Position { line, column }), _) => error.at_line(line, Some(column)),
            (None, Some(name)) => error.note(format!("at loc({name:?})")),
            (None, None) => error,
        }
    }
}
