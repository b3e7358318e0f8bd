//! Activation functions and softmax.

use super::Raiser;
use super::kernels::Finish;
use super::operator::Opcode;
use super::view::View;
use crate::error::Result;
use crate::model::patterns::{Activation, Pattern};

impl Raiser<'_> {
    pub(super) fn activation(&mut self, pattern: &Pattern, activation: Activation) -> Result<()> {
        let input = self.view(pattern.input)?;
        let finish = Finish::on(self.grid_after(pattern.output));
        let result = self.kernels.activation(&mut self.graph, activation, input.tensor, finish);
        self.define(pattern.output, input.of(result));
        Ok(())
    }

    pub(super) fn softmax(&mut self, pattern: &Pattern, axis: usize) -> Result<()> {
        let input = self.view(pattern.input)?;
        let mut order = self.graph.whole_order(&input);
        order.retain(|&held| held != Some(axis));
        order.push(Some(axis));
        let scores = self.graph.spread(&input, &order);
        let finish = Finish::on(self.grid_after(pattern.output));
        let result = self.compute(Opcode::Softmax, &[scores], &[], &self.graph.shape(scores), finish);
        self.define(pattern.output, View::new(result, &input.shape, &order));
        Ok(())
    }
}
