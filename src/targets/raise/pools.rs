//! Reductions over windows: pools and running sums.

use super::Raiser;
use super::graph::TensorId;
use super::kernels::{Filter, Finish, Product, Weights};
use super::operator::{Opcode, Options};
use super::view::{View, order_of, place_of, shape_in};
use super::windows::{STILL, is_running};
use crate::error::Result;
use crate::ir::{Operation, Value, WindowAxis, other_axes};
use crate::model::patterns::{Combiner, combiner_of};
use crate::model::units::Tail;

/// A value as an image whose channels come last.
struct Image {
    /// The value's axes in the order of the image, which may join several into its batch and its channels.
    order: Vec<usize>,
    axes: [WindowAxis; 2],
    input_shape: [usize; 4],
    output_shape: [usize; 4],
}

impl Raiser<'_> {
    pub(super) fn reduce_window(&mut self, op: &Operation) -> Result<()> {
        let (input, axes) = (self.view(op.operands[0])?, WindowAxis::of(op)?);
        let combiner = combiner_of(self.constants, op);
        let moving: Vec<_> = (0..axes.len()).filter(|&axis| axes[axis] != STILL).collect();
        if let (Some(Combiner::Sum), &[axis]) = (combiner, &moving[..])
            && is_running(&axes[axis], input.shape[axis])
        {
            return self.running_sum(op, &input, axis);
        }
        if moving.len() > 2 || !self.index.ty(op.results[0]).is_float() {
            return Err(self.no_operator(op, "over more than two axes, or on integers"));
        }
        let image = self.as_image(&input, &axes, &moving);
        match combiner {
            Some(Combiner::Maximum) if axes.iter().all(|axis| axis.dilation == 1) => self.max_pool(op, &input, &image),
            Some(Combiner::Sum) => self.sum_pool(op, &input, &image),
            _ => Err(self.no_operator(op, "other than a sum or a maximum of neighbours")),
        }
    }

    fn as_image(&self, input: &View, axes: &[WindowAxis], moving: &[usize]) -> Image {
        let stored = self.graph.order_with(input, 0..axes.len());
        let mut still = other_axes(axes.len(), moving);
        still.sort_by_key(|&axis| place_of(&stored, axis));
        let (batch, channels) = still.split_at(still.len().saturating_sub(1));
        let size_of = |group: &[usize]| group.iter().map(|&axis| input.shape[axis]).product();

        let mut image = Image {
            order: [batch, moving, channels].concat(),
            axes: [STILL; 2],
            input_shape: [size_of(batch), 1, 1, size_of(channels)],
            output_shape: [size_of(batch), 1, 1, size_of(channels)],
        };
        for (&axis, place) in moving.iter().zip(2 - moving.len()..) {
            image.axes[place] = axes[axis];
            image.input_shape[place + 1] = input.shape[axis];
            image.output_shape[place + 1] = axes[axis].places(input.shape[axis]);
        }
        image
    }

    fn max_pool(&mut self, op: &Operation, input: &View, image: &Image) -> Result<()> {
        let pixels = self.graph.spread(input, &order_of(image.order.clone()));
        let pixels = self.graph.reshape(pixels, &image.input_shape);
        let (padded, window) = self.graph.under_window(pixels, &image.axes, f64::NEG_INFINITY);
        let pooled = self.graph.moved(Opcode::MaxPool2d.with(Options::Window(window)), &[padded], &image.output_shape);
        self.define_image(op, op.results[0], pooled, image)
    }

    /// A depthwise convolution: an average pool cannot change the scale, and often has no integer kernel.
    fn sum_pool(&mut self, op: &Operation, input: &View, image: &Image) -> Result<()> {
        let tail = Tail::following(self.constants, op.results[0], Some(Vec::new()));
        let (finish, output) = self.finish_after(tail.linear);
        let pixels = self.graph.spread(input, &order_of(image.order.clone()));
        let pixels = self.graph.reshape(pixels, &image.input_shape);
        let (padded, window) = self.graph.under_window(pixels, &image.axes, 0.0);

        let channels = image.input_shape[3];
        let filter = Filter::of_factors(&window.sizes, &tail.scale.repeat(channels));
        let weights = match self.graph.grid(padded).and(finish.grid) {
            Some(_) => Weights::Quantized(filter),
            None => Weights::Tensor(self.graph.constant(filter.dequantized())),
        };
        let operator = Opcode::DepthwiseConv2d.with(Options::Depthwise { window, multiplier: 1 });
        let product =
            Product { operator, weights, bias: tail.bias.repeat(channels), shape: image.output_shape.to_vec(), finish };
        let pooled = self.kernels.product(&mut self.graph, padded, product);
        self.define_image(op, output, pooled, image)
    }

    fn define_image(&mut self, op: &Operation, output: Value, pooled: TensorId, image: &Image) -> Result<()> {
        let (shape, order) = (self.shape(op.results[0])?, order_of(image.order.clone()));
        let tensor = self.graph.reshape(pooled, &shape_in(&order, &shape));
        self.define_fused(op.results[0], output, &View::new(tensor, &shape, &order))
    }

    fn running_sum(&mut self, op: &Operation, input: &View, axis: usize) -> Result<()> {
        let order = self.graph.whole_order(input);
        let terms = self.graph.spread(input, &order);
        let place = self.graph.integer_list(&[place_of(&order, axis)]);
        let sums = self.compute(Opcode::Cumsum, &[terms], &[place], &self.graph.shape(terms), Finish::default());
        self.define(op.results[0], View::new(sums, &input.shape, &order));
        Ok(())
    }
}
