//! Prints operations in generic form, and regions.

use super::{Printer, emit};
use crate::forms::{Form, form_of, is_property};
use quantize_ir::{Attribute, Attributes, Block, Operation, Region, Type, Value};

/// Who prints the arguments of a region's first block.
#[derive(Clone, Copy, PartialEq)]
pub enum Entry {
    /// The block's own label.
    Label,
    /// The custom form around the region.
    Form,
    /// A function, in whose body `func.` goes unwritten.
    Function,
}

/// The properties and the attributes together.
pub fn entries_of(op: &Operation) -> Vec<(&str, &Attribute)> {
    op.properties.iter().chain(op.attributes.iter()).collect()
}

impl Printer<'_> {
    pub(super) fn operation(&mut self, op: &Operation, in_function: bool) {
        self.new_line();
        if let Some(&first) = op.results.first() {
            self.text.push_str(self.names.get(first).0);
            if op.results.len() > 1 {
                emit!(self, ":{}", op.results.len());
            }
            self.put(" = ");
        }
        let (length, gaps) = (self.text.len(), self.gaps.len());
        if self.custom_form(op, in_function).is_none() {
            self.text.truncate(length);
            self.gaps.truncate(gaps);
            self.string(op.name.as_bytes());
            self.generic_form(op);
        }
        self.trailing_location(&op.location);
    }

    /// Gives `None` if the operation has no custom form that holds all of it.
    fn custom_form(&mut self, op: &Operation, in_function: bool) -> Option<()> {
        let form = form_of(&op.name).filter(|_| op.successors.is_empty())?;
        self.put(op.name.strip_prefix("func.").filter(|_| in_function).unwrap_or(&op.name));
        match form {
            Form::Pieces(pieces) => self.pieces(pieces, op),
            Form::Constant => self.constant(op),
            Form::Reduce => self.reduce(op),
            Form::While => self.while_loop(op),
            Form::Scan | Form::Function | Form::Module | Form::Graph | Form::Island | Form::Assuming => None,
        }
    }

    /// Everything after the name.
    pub(super) fn generic_form(&mut self, op: &Operation) {
        self.put("(");
        self.operands(&op.operands);
        self.put(")");
        if !op.successors.is_empty() {
            self.put("[");
            self.separated(&op.successors, |printer, block| emit!(printer, "^bb{block}"));
            self.put("]");
        }
        let (mut properties, attributes): (Vec<_>, Vec<_>) =
            op.attributes.iter().partition(|(name, _)| is_property(op.stablehlo(), name));
        properties.extend(op.properties.iter());
        if !properties.is_empty() {
            self.dictionary_after(" <", properties);
            self.put(">");
        }
        if !op.regions.is_empty() {
            self.put(" (");
            self.separated(&op.regions, |printer, region| printer.region(region, Entry::Label));
            self.put(")");
        }
        self.dictionary_after(" ", attributes);
        self.functional_signature(op);
    }

    pub(super) fn functional_signature(&mut self, op: &Operation) {
        self.put(" : ");
        self.function_type(&self.types_of(&op.operands), &self.types_of(&op.results));
    }

    pub(super) fn types_of(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.values[value].clone()).collect()
    }

    pub(super) fn value(&mut self, value: Value) {
        match self.names.get(value) {
            (name, Some(number)) => emit!(self, "{name}#{number}"),
            (name, None) => self.text.push_str(name),
        }
    }

    pub(super) fn operands(&mut self, operands: &[Value]) {
        self.separated(operands.iter().copied(), Self::value);
    }

    /// `%arg0: type {attributes} loc(...)`.
    pub(super) fn argument(&mut self, block: &Block, index: usize, attributes: Option<&Attributes>) {
        self.value(block.arguments[index]);
        self.put(": ");
        self.ty(&self.values[block.arguments[index]]);
        self.dictionary_after(" ", attributes.into_iter().flat_map(Attributes::iter));
        if let Some(location) = block.argument_locations.get(index) {
            self.trailing_location(location);
        }
    }

    pub(super) fn region(&mut self, region: &Region, entry: Entry) {
        self.put("{");
        for (number, block) in region.blocks.iter().enumerate() {
            let is_plain = block.arguments.is_empty() && !block.operations.is_empty();
            if number > 0 || (entry == Entry::Label && !is_plain) {
                self.new_line();
                emit!(self, "^bb{number}");
                if !block.arguments.is_empty() {
                    self.put("(");
                    self.separated(0..block.arguments.len(), |printer, index| printer.argument(block, index, None));
                    self.put(")");
                }
                self.put(":");
            }
            self.indent += 1;
            for op in &block.operations {
                self.operation(op, entry == Entry::Function);
            }
            self.indent -= 1;
        }
        self.new_line();
        self.put("}");
    }
}
