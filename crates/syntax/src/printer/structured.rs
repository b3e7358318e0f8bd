//! Prints the custom forms that no list of pieces describes: constants, reductions and loops.

use super::operations::{Entry, entries_of};
use super::{Printer, emit};
use crate::forms::Spelling;
use quantize_ir::{Attribute, Block, Operation, Region, Scalar, Type};

impl Printer<'_> {
    pub(super) fn constant(&mut self, op: &Operation) -> Option<()> {
        let (&[result], [], []) = (&op.results[..], &op.operands[..], &op.regions[..]) else { return None };
        let value = op.attribute("value")?;
        let ty = match value {
            Attribute::Elements(elements) => elements.ty(),
            Attribute::MissingResource(_, ty) => ty.clone(),
            Attribute::Bool(_) => Type::Element(Scalar::Bool.into()),
            Attribute::Integer(_, scalar) => Type::Element((*scalar).into()),
            Attribute::Float(_, kind) => Type::Element(Scalar::Float(*kind).into()),
            _ => return None,
        };
        if ty != self.values[result] {
            if op.stablehlo() != "constant" {
                return None;
            }
            self.generic_form(op);
            return Some(());
        }
        self.dictionary_after(" ", entries_of(op).into_iter().filter(|(name, _)| *name != "value"));
        self.put(" ");
        self.attribute(value);
        Some(())
    }

    pub(super) fn reduce(&mut self, op: &Operation) -> Option<()> {
        let [region @ Region { blocks }] = &op.regions[..] else { return None };
        let count = op.operands.len() / 2;
        let body = blocks.first().filter(|body| count > 0 && body.arguments.len() == 2 * count)?;
        if !op.operands.len().is_multiple_of(2) {
            return None;
        }
        self.separated(0..count, |printer, index| {
            printer.put("(");
            printer.value(op.operands[index]);
            printer.put(" init: ");
            printer.value(op.operands[count + index]);
            printer.put(")");
        });
        let combiner = self.plain_combiner(op, body).filter(|_| blocks.len() == 1);
        if let Some(name) = &combiner {
            emit!(self, " applies {name}");
        }
        self.put(" across dimensions = ");
        self.field(op.attribute("dimensions")?, Spelling::List)?;
        self.dictionary_after(" ", entries_of(op).into_iter().filter(|(name, _)| *name != "dimensions"));
        self.functional_signature(op);
        if combiner.is_none() {
            self.new_line();
            self.put(" reducer");
            for index in 0..count {
                self.put("(");
                self.separated([index, count + index], |printer, index| printer.argument(body, index, None));
                self.put(") ");
            }
            self.put(" ");
            self.region(region, Entry::Form);
        }
        Some(())
    }

    /// The name of the one operation in `body`, if `applies` and that name rebuild the body.
    fn plain_combiner<'o>(&self, op: &Operation, body: &'o Block) -> Option<&'o str> {
        let [combiner, terminator] = &body.operations[..] else { return None };
        let dialect = op.name.strip_suffix("reduce")?;
        let ty = self.values[op.operands[0]].with_dims(Vec::new());
        let is_plain = matches!(
            combiner.name.strip_prefix(dialect)?,
            "add" | "multiply" | "maximum" | "minimum" | "and" | "or" | "xor"
        ) && terminator.name.strip_prefix(dialect)? == "return"
            && (body.arguments.len(), combiner.results.len()) == (2, 1)
            && (&combiner.operands, &terminator.operands) == (&body.arguments, &combiner.results)
            && body.operations.iter().all(|inner| entries_of(inner).is_empty() && inner.regions.is_empty())
            && body.arguments.iter().chain(&combiner.results).all(|&value| self.values[value] == ty);
        is_plain.then_some(&combiner.name)
    }

    pub(super) fn while_loop(&mut self, op: &Operation) -> Option<()> {
        let [condition, body] = &op.regions[..] else { return None };
        let (first, second) = (&condition.blocks.first()?.arguments, &body.blocks.first()?.arguments);
        let types = self.types_of(&op.operands);
        if [first, second, &op.results].iter().any(|values| self.types_of(values) != types) {
            return None;
        }
        self.put("(");
        self.separated(0..types.len(), |printer, index| {
            printer.names.rename(first[index], "iterArg");
            printer.names.share(first[index], second[index]);
            printer.value(first[index]);
            printer.put(" = ");
            printer.value(op.operands[index]);
        });
        self.put(if types.is_empty() { ")" } else { ") : " });
        self.separated(&types, Self::ty);
        self.dictionary_after(" attributes ", entries_of(op));
        self.new_line();
        self.put("cond ");
        self.region(condition, Entry::Form);
        self.put(" do ");
        self.region(body, Entry::Form);
        Some(())
    }
}
