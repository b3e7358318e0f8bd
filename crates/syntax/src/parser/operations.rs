//! Operations in generic form, regions, and the names of values.

use std::collections::HashMap;

use super::Parser;
use super::cursor::Mark;
use crate::assemble::clipped;
use crate::forms::form_of;
use crate::known::{advise_downgrade, is_from_unknown_release};
use quantize_base::error::Result;
use quantize_ir::{Block, Location, Operation, Region, Type, Value, Values};

/// The values of one function, and the names by which they can be reached.
#[derive(Default)]
pub struct Scope<'a> {
    pub values: Values,
    names: HashMap<&'a str, Vec<Value>>,
    /// The names in order of definition, so that a region can forget its own.
    defined: Vec<&'a str>,
    /// The blocks that operations of the current region branch to.
    successors: Vec<(&'a str, Mark)>,
}

/// A block argument, before its block is entered.
#[derive(Clone)]
pub struct Argument<'a> {
    pub name: &'a str,
    pub start: Mark,
    pub ty: Type,
    pub location: Location,
}

impl<'a> Parser<'a> {
    /// `%a, %b:2 = name ... loc(...)`.
    pub(super) fn operation(&mut self) -> Result<Operation> {
        let start = self.mark();
        let mut names = Vec::new();
        while self.peek() == b'%' {
            let (start, name) = (self.at, self.sigil_name(b'%', "the name of a result")?);
            names.push((name, start, if self.eat(":") { self.integer::<u32>()? as usize } else { 1 }));
            if !self.eat(",") {
                self.expect("=")?;
                break;
            }
        }
        let op = self.nested(Self::unnamed_operation)?;
        let named: usize = names.iter().map(|(.., count)| count).sum();
        if !names.is_empty() && named != op.results.len() {
            let count = op.results.len();
            return Err(self.error_at(start, format_args!("`{}` has {count} results, but {named} are named", op.name)));
        }
        let mut results = op.results.iter().copied();
        for (name, start, count) in names {
            self.define(name, start, results.by_ref().take(count).collect())?;
        }
        Ok(op)
    }

    /// An operation from its name on.
    pub(super) fn unnamed_operation(&mut self) -> Result<Operation> {
        let start = self.mark();
        let is_generic = self.adjacent() == b'"';
        let name = match self.key("an operation")? {
            name if is_generic || name.contains('.') => name,
            name if name == "module" || name == "unrealized_conversion_cast" => format!("builtin.{name}"),
            name if form_of(&format!("func.{name}")).is_some() => format!("func.{name}"),
            _ => {
                self.at = start;
                return Err(self.expected("an operation"));
            }
        };
        let mut op = Operation { name: name.into(), position: Some(start.position()), ..Operation::default() };
        // These two cannot see the values around them, and so may reuse their names.
        let outer_names =
            matches!(&*op.name, "func.func" | "builtin.module").then(|| std::mem::take(&mut self.scope.names));
        match form_of(&op.name) {
            _ if is_generic => self.generic_form(&mut op)?,
            Some(form) => self.custom_form(form, &mut op)?,
            None if is_from_unknown_release(&op.name) => {
                let error = self.error_at(start, format_args!("`{}` is not an operation that is known", op.name));
                return Err(advise_downgrade(error.note("it is misspelled, or comes from a newer release")));
            }
            None => {
                let error =
                    self.error_at(start, format_args!("`{}` is not an operation whose custom form is known", op.name));
                return Err(error.help(
                    "check its spelling, or print the module in generic form: `--mlir-print-op-generic`, or \
                     `get_asm(print_generic_op_form=True)` in Python",
                ));
            }
        }
        if let Some(names) = outer_names {
            self.scope.names = names;
        }
        let location = self.trailing_location()?;
        if location.kind().is_some() {
            op.location = location;
        }
        Ok(op)
    }

    /// `(operands) [successors] <{properties}> (regions) {attributes} : type`.
    pub(super) fn generic_form(&mut self, op: &mut Operation) -> Result<()> {
        self.expect("(")?;
        op.operands = self.list_until(")", Self::operand)?;
        if self.peek() == b'[' {
            op.successors = self.bracketed(|parser| {
                let (start, label) = (parser.mark(), parser.sigil_name(b'^', "a block")?);
                parser.scope.successors.push((label, start));
                Ok(parser.scope.successors.len() - 1)
            })?;
        }
        if self.eat("<") {
            op.properties = self.dictionary()?;
            self.expect(">")?;
        }
        self.optional_regions(op)?;
        op.attributes = self.optional_dictionary()?;
        self.functional_signature(op)
    }

    /// `({ ... }, { ... })`, if it comes next.
    pub(super) fn optional_regions(&mut self, op: &mut Operation) -> Result<()> {
        if self.eat("(") {
            op.regions = self.list_until(")", |parser| parser.region(Vec::new()))?;
        }
        Ok(())
    }

    /// `: (A, B) -> R`.
    pub(super) fn functional_signature(&mut self, op: &mut Operation) -> Result<()> {
        self.expect(":")?;
        let start = self.mark();
        let ty = self.function_type()?;
        self.apply_types(op, &ty.inputs, ty.results, start)
    }

    /// Checks the operands against the types written at `start`, and creates the results.
    pub(super) fn apply_types(
        &mut self,
        op: &mut Operation,
        inputs: &[Type],
        results: Vec<Type>,
        start: Mark,
    ) -> Result<()> {
        if inputs.len() != op.operands.len() {
            let (name, operands, types) = (&op.name, op.operands.len(), inputs.len());
            return Err(self.error_at(start, format_args!("`{name}` has {operands} operands, but types for {types}")));
        }
        for (index, (&operand, written)) in op.operands.iter().zip(inputs).enumerate() {
            let defined = &self.scope.values[operand];
            if defined != written {
                let message = format!("operand {index} of `{}` has another type than its definition", op.name);
                let types = format!("written here as {}\nbut defined as  {}", clipped(written), clipped(defined));
                return Err(self.error_at(start, message).note(types));
            }
        }
        self.add_results(op, results);
        Ok(())
    }

    pub(super) fn add_results(&mut self, op: &mut Operation, types: Vec<Type>) {
        op.results = types.into_iter().map(|ty| self.scope.values.add(ty)).collect();
    }

    /// `%name` or `%name#1`.
    pub(super) fn operand(&mut self) -> Result<Value> {
        let start = self.mark();
        let name = self.sigil_name(b'%', "a value such as `%0`")?;
        let index = if self.adjacent() == b'#' { self.expect("#").and_then(|()| self.integer())? } else { 0usize };
        let Some(values) = self.scope.names.get(name) else {
            return Err(self.error_at(start, format_args!("`{name}` is not defined before this use")));
        };
        values.get(index).copied().ok_or_else(|| self.error_at(start, format_args!("`{name}` has no result {index}")))
    }

    /// Operands between commas. A comma that something else follows is left alone.
    pub(super) fn operands(&mut self) -> Result<Vec<Value>> {
        let mut operands = Vec::new();
        loop {
            let start = self.at;
            if !((operands.is_empty() || self.eat(",")) && self.peek() == b'%') {
                self.at = start;
                return Ok(operands);
            }
            operands.push(self.operand()?);
        }
    }

    fn define(&mut self, name: &'a str, start: Mark, values: Vec<Value>) -> Result<()> {
        self.scope.defined.push(name);
        match self.scope.names.insert(name, values) {
            Some(_) => Err(self.error_at(start, format_args!("`{name}` is defined twice"))),
            None => Ok(()),
        }
    }

    /// `%name: type`, without what may follow.
    pub(super) fn typed_name(&mut self) -> Result<Argument<'a>> {
        let (start, name) = (self.mark(), self.sigil_name(b'%', "an argument such as `%arg0`")?);
        self.expect(":")?;
        Ok(Argument { name, start, ty: self.ty()?, location: Location::UNKNOWN })
    }

    pub(super) fn argument(&mut self) -> Result<Argument<'a>> {
        let argument = self.typed_name()?;
        Ok(Argument { location: self.trailing_location()?, ..argument })
    }

    /// `{ blocks }`. A custom form passes the `arguments` that it gave the first block.
    pub(super) fn region(&mut self, mut arguments: Vec<Argument<'a>>) -> Result<Region> {
        self.expect("{")?;
        let outer_names = self.scope.defined.len();
        let outer_successors = std::mem::take(&mut self.scope.successors);
        let mut labels = HashMap::new();
        let mut blocks = Vec::new();
        while !(arguments.is_empty() && self.eat("}")) {
            if arguments.is_empty() && self.peek() == b'^' {
                let (start, label) = (self.at, self.sigil_name(b'^', "a block")?);
                if labels.insert(label, blocks.len()).is_some() {
                    return Err(self.error_at(start, format_args!("`{label}` is defined twice")));
                }
                if self.eat("(") {
                    arguments = self.list_until(")", Self::argument)?;
                }
                self.expect(":")?;
            }
            blocks.push(self.block(std::mem::take(&mut arguments))?);
        }
        for name in self.scope.defined.split_off(outer_names) {
            self.scope.names.remove(name);
        }
        let successors = std::mem::replace(&mut self.scope.successors, outer_successors);
        for successor in blocks.iter_mut().flat_map(|block| &mut block.operations).flat_map(|op| &mut op.successors) {
            let (label, start) = successors[*successor];
            *successor =
                *labels.get(label).ok_or_else(|| self.error_at(start, format_args!("`{label}` is not defined")))?;
        }
        Ok(Region { blocks })
    }

    fn block(&mut self, arguments: Vec<Argument<'a>>) -> Result<Block> {
        let mut block = Block::default();
        for Argument { name, start, ty, location } in arguments {
            let value = self.scope.values.add(ty);
            self.define(name, start, vec![value])?;
            block.arguments.push(value);
            block.argument_locations.push(location);
        }
        while !matches!(self.peek(), b'}' | b'^') {
            block.operations.push(self.operation()?);
        }
        Ok(block)
    }
}
