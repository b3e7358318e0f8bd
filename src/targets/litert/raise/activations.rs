//! Activation functions and softmax.

use super::Raiser;
use crate::error::Result;
use crate::model::patterns::{Activation, Pattern};
use crate::model::units::Bounds;
use crate::solve::Range;
use crate::targets::litert::graph::TensorId;
use crate::targets::litert::grid::Grid;
use crate::targets::litert::kernels::{Finish, fixed_grid};
use crate::targets::litert::operator::{Builtin, Options};
use crate::targets::litert::view::View;

impl Raiser<'_> {
    pub(super) fn activation(&mut self, pattern: &Pattern, activation: Activation) -> Result<()> {
        let input = self.view(pattern.input)?;
        let (tensor, shape) = (input.tensor, self.graph.shape(input.tensor));
        let finish = Finish::on(self.grid_after(pattern.output));
        let scalar = self.graph.grid(tensor).and(finish.grid).map(|grid| self.graph.kernel_scalar(&[tensor], grid));
        let (operator, inputs) = match (activation, scalar) {
            (Activation::Sigmoid, _) => (Builtin::Logistic.into(), vec![tensor]),
            (Activation::Tanh, _) => (Builtin::Tanh.into(), vec![tensor]),
            (Activation::Elu, _) => (Builtin::Elu.into(), vec![tensor]),
            (Activation::Gelu { is_approximate }, _) => {
                (Builtin::Gelu.with(Options::Gelu { is_approximate }), vec![tensor])
            }
            (Activation::LeakyRelu { slope }, _) => (Builtin::LeakyRelu.with(Options::Slope(slope)), vec![tensor]),
            (Activation::HardSwish, None) => (Builtin::HardSwish.into(), vec![tensor]),
            // XNNPACK has no integer HARD_SWISH.
            (Activation::HardSwish, Some(scalar)) => {
                let gate = self.hard_sigmoid(tensor, Grid::covering(Range { min: 0.0, max: 1.0 }, scalar));
                (Builtin::Mul.into(), vec![tensor, gate])
            }
            (Activation::Silu, _) => {
                let grid = scalar.and_then(|scalar| fixed_grid(Builtin::Logistic, scalar));
                let gate = self.graph.compute(Builtin::Logistic, &[tensor], &[], &shape, Finish::on(grid));
                (Builtin::Mul.into(), vec![tensor, gate])
            }
        };
        let result = self.graph.compute(operator, &inputs, &[], &shape, finish);
        self.define(pattern.output, input.of(result));
        Ok(())
    }

    fn hard_sigmoid(&mut self, tensor: TensorId, grid: Grid) -> TensorId {
        let channels = self.graph.shape(tensor).last().copied().unwrap_or(1);
        let bounds = Bounds { lower: Some(0.0), upper: Some(1.0) };
        let finish = Finish { bounds, grid: Some(grid) };
        self.graph.scale_channels(tensor, &vec![1.0 / 6.0; channels], &vec![0.5; channels], finish)
    }

    pub(super) fn softmax(&mut self, pattern: &Pattern, axis: usize) -> Result<()> {
        let input = self.view(pattern.input)?;
        let mut order = self.graph.whole_order(&input);
        order.retain(|&held| held != Some(axis));
        order.push(Some(axis));
        let scores = self.graph.spread(&input, &order);
        let finish = Finish::on(self.grid_after(pattern.output));
        let result = self.graph.compute(Builtin::Softmax, &[scores], &[], &self.graph.shape(scores), finish);
        self.define(pattern.output, View::new(result, &input.shape, &order));
        Ok(())
    }
}
