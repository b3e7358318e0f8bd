//! Reads the custom forms that no list of pieces describes: constants, and operations with regions.

use super::Parser;
use super::operations::Argument;
use crate::forms::Spelling;
use quantize_base::error::Result;
use quantize_ir::{Attribute, Block, Element, Location, Operation, Scalar, Tensor, Type};

fn control_type() -> Type {
    Type::Element(Element::Opaque("!tf_executor.control".into()))
}

impl Parser<'_> {
    /// `{attributes} value`, or the generic form without its quotes.
    pub(super) fn constant(&mut self, op: &mut Operation) -> Result<()> {
        if self.peek() == b'(' {
            return self.generic_form(op);
        }
        self.more_attributes(op)?;
        let start = self.mark();
        let is_tensor = matches!(self.word(), "dense" | "dense_resource" | "sparse" | "opaque");
        self.at = start;
        let (value, ty) = if is_tensor {
            self.typed_elements()?
        } else {
            let value = self.attribute()?;
            let ty = match &value {
                Attribute::Bool(_) => Type::Element(Scalar::Bool.into()),
                Attribute::Integer(_, scalar) => Type::Element((*scalar).into()),
                Attribute::Float(_, kind) => Type::Element(Scalar::Float(*kind).into()),
                Attribute::Elements(elements) => elements.ty(),
                Attribute::MissingResource(_, ty) => ty.clone(),
                _ => return Err(self.error_at(start, "expected a constant, such as `dense<1.0> : tensor<f32>`")),
            };
            (value, ty)
        };
        op.attributes.set("value", value);
        self.add_results(op, vec![ty]);
        Ok(())
    }

    /// `(%x init: %zero) applies name across dimensions = [0] : type`, or with a `reducer` region.
    pub(super) fn reduce(&mut self, op: &mut Operation) -> Result<()> {
        let mut initial = Vec::new();
        while initial.is_empty() || self.eat(",") {
            self.expect("(")?;
            op.operands.push(self.operand()?);
            self.expect_phrase("init:")?;
            initial.push(self.operand()?);
            self.expect(")")?;
        }
        op.operands.extend(initial);
        let start = self.mark();
        let combiner = self.eat("applies").then(|| self.expect_word("an operation")).transpose()?;
        self.expect_phrase("across dimensions =")?;
        let dimensions = self.field(Spelling::List, op)?;
        op.attributes.set("dimensions", dimensions);
        self.more_attributes(op)?;
        self.functional_signature(op)?;

        let Some(combiner) = combiner else { return self.reducer(op) };
        if op.operands.len() != 2 {
            return Err(self.error_at(start, "`applies` takes one input and one initial value"));
        }
        op.location = self.trailing_location()?;
        let ty = self.scope.values[op.operands[0]].with_dims(Vec::new());
        let [left, right, combined] = [(); 3].map(|()| self.scope.values.add(ty.clone()));
        let operations = [
            Operation::new(combiner.to_owned(), &[left, right], &[combined]),
            Operation::new(op.name.replace(".reduce", ".return"), &[combined], &[]),
        ];
        let located =
            operations.map(|inner| Operation { location: op.location.clone(), position: op.position, ..inner });
        op.regions.push(Block::new(vec![left, right], located.into()).into());
        Ok(())
    }

    /// `reducer(%a: A, %b: A) (%c: C, %d: C) { ... }`, whose block takes `%a, %c, %b, %d`.
    fn reducer(&mut self, op: &mut Operation) -> Result<()> {
        self.expect("reducer")?;
        let (mut arguments, mut seconds) = (Vec::new(), Vec::new());
        while self.eat("(") {
            arguments.push(self.argument()?);
            self.expect(",")?;
            seconds.push(self.argument()?);
            self.expect(")")?;
        }
        arguments.extend(seconds);
        op.regions.push(self.region(arguments)?);
        Ok(())
    }

    /// `(%state = %initial) : types attributes {...} cond { ... } do { ... }`.
    pub(super) fn while_loop(&mut self, op: &mut Operation) -> Result<()> {
        self.expect("(")?;
        let names = self.list_until(")", |parser| {
            let named = (parser.mark(), parser.sigil_name(b'%', "the name of a loop variable")?);
            parser.expect("=")?;
            op.operands.push(parser.operand()?);
            Ok(named)
        })?;
        let start = self.mark();
        let types = if names.is_empty() { Vec::new() } else { self.expect(":").and_then(|()| self.types())? };
        self.apply_types(op, &types, types.clone(), start)?;
        self.keyword_attributes(op)?;
        let argument = |((start, name), ty)| Argument { name, start, ty, location: Location::UNKNOWN };
        let arguments: Vec<_> = names.into_iter().zip(types).map(argument).collect();
        for keyword in ["cond", "do"] {
            self.expect(keyword)?;
            op.regions.push(self.region(arguments.clone())?);
        }
        Ok(())
    }

    /// `(%input) inits (%start) dimension=1 attributes {...} { ... } : type`.
    pub(super) fn scan(&mut self, op: &mut Operation) -> Result<()> {
        self.expect("(")?;
        let inputs = self.list_until(")", Self::operand)?;
        self.expect_phrase("inits (")?;
        let initial = self.list_until(")", Self::operand)?;
        op.operands = [&inputs[..], &initial].concat();
        self.expect_phrase("dimension =")?;
        op.properties.set("dimension", self.number_attribute(Scalar::I64)?);
        self.keyword_attributes(op)?;
        op.regions.push(self.region(Vec::new())?);
        self.functional_signature(op)?;

        // The generic form needs these to tell inputs from carried values.
        let groups = |all: usize| vec![all.saturating_sub(initial.len()) as i32, initial.len() as i32];
        for (name, all) in [("operandSegmentSizes", op.operands.len()), ("resultSegmentSizes", op.results.len())] {
            op.properties.set(name, Attribute::DenseArray(Tensor::new(&[2], groups(all))));
        }
        Ok(())
    }

    /// `attributes {...}`, if it comes next.
    pub(super) fn keyword_attributes(&mut self, op: &mut Operation) -> Result<()> {
        if self.eat("attributes") { self.more_attributes(op) } else { Ok(()) }
    }

    /// `%witness -> (types) { ... }`.
    pub(super) fn assuming(&mut self, op: &mut Operation) -> Result<()> {
        op.operands.push(self.operand()?);
        let types = if self.eat("->") { self.result_types()? } else { Vec::new() };
        self.add_results(op, types);
        self.body_ending_in("shape.assuming_yield", op)?;
        self.more_attributes(op)
    }

    /// `{ ... }`. The results are what the graph fetches, without control tokens.
    pub(super) fn graph(&mut self, op: &mut Operation) -> Result<()> {
        let mut types = self.body_ending_in("tf_executor.fetch", op)?;
        types.retain(|ty| *ty != control_type());
        self.add_results(op, types);
        self.more_attributes(op)
    }

    /// `(controls) wraps operation` or `(controls) { ... }`. The last result is a control token.
    pub(super) fn island(&mut self, op: &mut Operation) -> Result<()> {
        if self.eat("(") {
            op.operands = self.list_until(")", Self::operand)?;
        }
        let mut types = if self.eat("wraps") {
            let wrapped = self.nested(Self::unnamed_operation)?;
            op.location = wrapped.location.clone();
            let terminator = Operation::new("tf_executor.yield", &wrapped.results, &[]);
            let terminator = Operation { location: op.location.clone(), position: op.position, ..terminator };
            let types = wrapped.results.iter().map(|&result| self.scope.values[result].clone()).collect();
            op.regions.push(Block::new(Vec::new(), vec![wrapped, terminator]).into());
            types
        } else {
            self.body_ending_in("tf_executor.yield", op)?
        };
        types.push(control_type());
        self.add_results(op, types);
        self.more_attributes(op)
    }

    /// Reads a region whose `terminator` may go unwritten, and returns the types that it yields.
    fn body_ending_in(&mut self, terminator: &'static str, op: &mut Operation) -> Result<Vec<Type>> {
        let mut region = self.region(Vec::new())?;
        region.blocks.resize_with(region.blocks.len().max(1), Block::default);
        let block = &mut region.blocks[0];
        if block.operations.last().is_none_or(|last| last.name != terminator) {
            block.operations.push(Operation::new(terminator, &[], &[]));
        }
        let types = block.returned().iter().map(|&value| self.scope.values[value].clone()).collect();
        op.regions.push(region);
        Ok(types)
    }
}
