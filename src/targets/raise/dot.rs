//! A dot, as a fully connected layer or a batched product of matrices.

use super::Raiser;
use super::graph::TensorId;
use super::kernels::{Finish, Product, Weights};
use super::operator::{Opcode, Options};
use super::view::{Order, View, order_of, place_of, shape_in};
use crate::error::Result;
use crate::ir::{DotDimensions, Operation, pick};

impl Raiser<'_> {
    pub(super) fn dot(&mut self, op: &Operation) -> Result<()> {
        if !op.operands.iter().chain(&op.results).all(|&value| self.index.ty(value).is_float()) {
            return Err(self.no_operator(op, "on plain integers"));
        }
        let dot = DotDimensions::of(op, &self.index.function.values)?;
        match [1, 0].into_iter().find(|&side| self.constants.is_constant(op.operands[side])) {
            Some(side) if dot.batching[0].is_empty() => self.fully_connected(op, &dot, side),
            _ => self.batch_matmul(op, &dot),
        }
    }

    /// The weight is operand `side`.
    fn fully_connected(&mut self, op: &Operation, dot: &DotDimensions, side: usize) -> Result<()> {
        let (weight, result) = (op.operands[side], op.results[0]);
        let (input, weight_shape) = (self.view(op.operands[1 - side])?, self.shape(weight)?);
        let (row_axes, channel_axes) = (dot.free(1 - side, input.shape.len()), dot.free(side, weight_shape.len()));
        let channel_sizes = pick(&weight_shape, &channel_axes);
        let channels = channel_sizes.iter().product();
        let depth = pick(&weight_shape, &dot.contracting[side]).iter().product();

        // The rows stay in the order in which they lie.
        let mut row_order = self.graph.whole_order(&input);
        row_order.retain(|held| held.is_none_or(|axis| row_axes.contains(&axis)));
        if row_order.is_empty() {
            row_order.push(None);
        }
        let row_sizes = shape_in(&row_order, &input.shape);
        let rows =
            self.graph.spread(&input, &[row_order.clone(), order_of(dot.contracting[1 - side].clone())].concat());
        let rows = self.graph.reshape(rows, &[&row_sizes[..], &[depth]].concat());

        let weight_order = [&channel_axes[..], &dot.contracting[side]].concat();
        let mut weights = match self.filter(op, side, &weight_order, &[channels, depth], 0)? {
            Some(filter) => Weights::Quantized(filter),
            None => {
                let matrix = self.constants.get(weight)?.widened().transposed(&weight_order);
                Weights::Tensor(self.graph.constant(matrix.reshaped(&[channels, depth])))
            }
        };
        let (first_row, first_channel) = if side == 1 { (0, row_axes.len()) } else { (channel_axes.len(), 0) };
        let result_channels = first_channel..first_channel + channel_axes.len();
        let epilogue = self.epilogue(result, result_channels.clone().collect(), &mut weights);
        let product = Product {
            operator: Opcode::FullyConnected.into(),
            weights,
            bias: epilogue.bias,
            shape: [&row_sizes[..], &[channels]].concat(),
            finish: epilogue.finish,
        };
        let sums = self.kernels.product(&mut self.graph, rows, product);

        let sums = self.graph.reshape(sums, &[row_sizes, channel_sizes].concat());
        let in_result = |axis: usize| first_row + row_axes.iter().take_while(|&&row_axis| row_axis != axis).count();
        let order: Order = row_order.iter().map(|held| held.map(in_result)).chain(result_channels.map(Some)).collect();
        self.define_fused(result, epilogue.output, &View::new(sums, &self.shape(result)?, &order))
    }

    fn batch_matmul(&mut self, op: &Operation, dot: &DotDimensions) -> Result<()> {
        let [left, right] = [self.view(op.operands[0])?, self.view(op.operands[1])?];
        let [left_free, right_free] = [dot.free(0, left.shape.len()), dot.free(1, right.shape.len())];
        let right_order = self.graph.whole_order(&right);
        let is_right_transposed =
            dot.contracting[1].iter().any(|&axis| place_of(&right_order, axis) + 1 == right_order.len());
        let mut right_groups = [&dot.contracting[1][..], &right_free];
        if is_right_transposed {
            right_groups.reverse();
        }
        let operands = [
            self.matrices(&left, &dot.batching[0], [&left_free, &dot.contracting[0]]),
            self.matrices(&right, &dot.batching[1], right_groups),
        ];

        let (result, mut shape) = (op.results[0], self.graph.shape(operands[0]));
        shape.pop();
        shape.push(pick(&right.shape, &right_free).iter().product());
        let finish = Finish::on(self.grid_after(result));
        let operator = Opcode::BatchMatmul.with(Options::BatchMatmul { is_right_transposed });
        let sums = self.compute(operator, &operands, &[], &shape, finish);
        let view = self.graph.reshaped_view(&View::plain(sums, &shape), &self.shape(result)?);
        self.define(result, view);
        Ok(())
    }

    /// `view` as matrices whose rows and columns are the two `groups` of its axes.
    fn matrices(&mut self, view: &View, batch_axes: &[usize], groups: [&[usize]; 2]) -> TensorId {
        /// The kernel takes tensors of up to five axes.
        const MOST_BATCH_AXES: usize = 3;
        let tensor = self.graph.spread(view, &order_of([batch_axes, groups[0], groups[1]].concat()));
        let mut shape = pick(&view.shape, batch_axes);
        if shape.len() > MOST_BATCH_AXES {
            shape = vec![shape.iter().product()];
        }
        shape.extend(groups.map(|axes| pick(&view.shape, axes).iter().product::<usize>()));
        self.graph.reshape(tensor, &shape)
    }
}
