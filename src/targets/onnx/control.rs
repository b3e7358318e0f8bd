//! Loops and branches, whose regions become subgraphs.

use super::graph::{Scope, TensorId, node};
use super::view::View;
use super::writer::Writer;
use crate::error::Result;
use crate::ir::{Block, Operation, Scalar, Value};

impl<'a> Writer<'a> {
    /// ONNX asks for the condition ahead of the loop, and again at the end of each trip.
    pub(super) fn while_loop(&mut self, op: &'a Operation) -> Result<()> {
        let [condition, body] = op.blocks().collect::<Vec<_>>()[..] else {
            return Err(self.no_operator(op, "with so many blocks"));
        };
        let initial = op.operands.iter().map(|&operand| self.plain(operand)).collect::<Result<Vec<_>>>()?;
        let scalars: Vec<_> = initial.iter().map(|&tensor| self.graph.scalar(tensor)).collect();
        let starts = self.results_of(condition, &initial)?[0];
        let trip = self.subgraph(|writer| {
            for scalar in [Scalar::I64, Scalar::Bool] {
                writer.graph.add_input("", scalar, &[]);
            }
            let mut state = Vec::new();
            for (&value, &scalar) in op.results.iter().zip(&scalars) {
                state.push(writer.graph.add_input("", scalar, writer.dims(value)?));
            }
            let state = writer.results_of(body, &state)?;
            let goes_on = writer.results_of(condition, &state)?[0];
            writer.graph.add_output("", goes_on, &[]);
            writer.add_outputs(&state, &op.results)
        })?;
        let inputs = [&[self.graph.absent(), starts], &initial[..]].concat();
        let results = self.graph.append(node("Loop", []), &inputs, &scalars, vec![("body", trip)]);
        self.define_plain(&op.results, &results)
    }

    pub(super) fn branches(&mut self, op: &'a Operation) -> Result<()> {
        let choice = self.plain(op.operands[0])?;
        let results = self.branch(op, choice, 0)?;
        self.define_plain(&op.results, &results)
    }

    /// Takes branch `number` or a later one. A `case` takes its last for any choice that is out of range.
    fn branch(&mut self, op: &'a Operation, choice: TensorId, number: usize) -> Result<Vec<TensorId>> {
        let blocks: Vec<_> = op.blocks().collect();
        if number + 1 == blocks.len() {
            return self.results_of(blocks[number], &[]);
        }
        let is_taken = match self.graph.scalar(choice) {
            Scalar::Bool => choice,
            scalar => {
                let this = self.graph.number(scalar, number as f64);
                self.graph.compare("Equal", choice, this)
            }
        };
        let taken = self.subgraph(|writer| {
            let results = writer.results_of(blocks[number], &[])?;
            writer.add_outputs(&results, &op.results)
        })?;
        let others = self.subgraph(|writer| {
            let results = writer.branch(op, choice, number + 1)?;
            writer.add_outputs(&results, &op.results)
        })?;
        let scalars = op.results.iter().map(|&result| self.scalar(result)).collect::<Result<Vec<_>>>()?;
        Ok(self.graph.append(
            node("If", []),
            &[is_taken],
            &scalars,
            vec![("then_branch", taken), ("else_branch", others)],
        ))
    }

    /// What `write` defines is forgotten afterwards, since nothing outside can read it.
    fn subgraph(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<Scope> {
        let (views, outer) = (self.views.clone(), self.graph.enter());
        let outcome = write(self);
        self.views = views;
        let inner = self.graph.leave(outer);
        outcome.map(|()| inner)
    }

    /// Writes the operations of `block` into the current graph.
    fn results_of(&mut self, block: &'a Block, arguments: &[TensorId]) -> Result<Vec<TensorId>> {
        self.define_plain(&block.arguments, arguments)?;
        self.write_block(block)?;
        block.returned().iter().map(|&value| self.plain(value)).collect()
    }

    fn define_plain(&mut self, values: &[Value], tensors: &[TensorId]) -> Result<()> {
        for (&value, &tensor) in values.iter().zip(tensors) {
            self.define(value, View::new(tensor, 0..self.dims(value)?.len()));
        }
        Ok(())
    }

    fn add_outputs(&mut self, tensors: &[TensorId], values: &[Value]) -> Result<()> {
        for (&tensor, &value) in tensors.iter().zip(values) {
            self.graph.add_output("", tensor, self.dims(value)?);
        }
        Ok(())
    }
}
