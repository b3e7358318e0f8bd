//! Convolutions: plain, grouped, depthwise and transposed, in one to three dimensions.

use super::Raiser;
use super::kernels::{Product, Weights};
use super::operator::{Opcode, Options, Padding};
use super::view::{Order, View, order_of, shape_in};
use super::windows::{STILL, window_of};
use crate::error::Result;
use crate::ir::{Convolution, Operation, Tensor, WindowAxis, row_major_strides};

impl Raiser<'_> {
    pub(super) fn convolution(&mut self, op: &Operation) -> Result<()> {
        let (convolution, result) = (Convolution::of(op)?, op.results[0]);
        let (input, kernel_shape, shape) =
            (self.view(op.operands[0])?, self.shape(op.operands[1])?, self.shape(result)?);
        let dimensions = &convolution.dimensions;
        let sizes = dimensions.kernel_spatial.iter().map(|&axis| kernel_shape[axis]);
        let mut axes: Vec<_> = sizes.enumerate().map(|(axis, size)| convolution.window(axis, size)).collect();
        let added_axes = 2usize.saturating_sub(axes.len());
        axes.splice(0..0, vec![STILL; added_axes]);
        let [input_order, _, output_order] =
            dimensions.to_channels_last().map(|order| with_unit_axes(&order, added_axes));

        let channels = input.shape[dimensions.input_feature];
        let opcode = self.opcode_for(op, &convolution, &axes, channels)?;
        let image = self.graph.spread(&input, &input_order);
        let image_shape = self.graph.shape(image);
        let mut sums_shape = shape_in(&output_order, &shape);
        let (image, window, starts) = if opcode == Opcode::TransposeConv {
            let (padding, starts) = transposed_padding(&axes, &image_shape, &mut sums_shape);
            let strided: Vec<_> = axes.iter().map(|axis| WindowAxis { stride: axis.input_dilation, ..*axis }).collect();
            (image, window_of(&strided, padding), starts)
        } else {
            let (image, window) = self.graph.under_window(image, &axes, 0.0);
            (image, window, vec![0; sums_shape.len()])
        };
        let options = match opcode {
            Opcode::DepthwiseConv2d => {
                Options::Depthwise { window, multiplier: shape[dimensions.output_feature] / channels }
            }
            _ => Options::Window(window),
        };

        let mut weights = self.kernel(op, &convolution, opcode, added_axes)?;
        let epilogue = self.epilogue(result, vec![dimensions.output_feature], &mut weights);
        let (operator, bias, finish) = (opcode.with(options), epilogue.bias, epilogue.finish);
        let sums = self.kernels.product(
            &mut self.graph,
            image,
            Product { operator, weights, bias, shape: sums_shape, finish },
        );
        let sums = self.graph.slice(sums, &starts, &shape_in(&output_order, &shape), &vec![1; starts.len()]);
        self.define_fused(result, epilogue.output, &View::new(sums, &shape, &output_order))
    }

    fn opcode_for(
        &self,
        op: &Operation,
        convolution: &Convolution,
        axes: &[WindowAxis],
        channels: usize,
    ) -> Result<Opcode> {
        let (groups, has_constant_kernel) = (convolution.feature_groups, self.constants.is_constant(op.operands[1]));
        if !self.index.ty(op.results[0]).is_float() {
            return Err(self.no_operator(op, "on plain integers"));
        } else if convolution.batch_groups > 1 {
            return Err(self.no_operator(op, "with groups of samples"));
        } else if axes.len() > 3 || (axes.len() == 3 && groups > 1) {
            return Err(self.no_operator(op, "with so many spatial axes"));
        } else if !has_constant_kernel && convolution.reversed.contains(&true) {
            return Err(self.no_operator(op, "with a computed kernel that is reversed"));
        }
        // Any other spread input gets its zeros from a pad.
        let is_transposed = axes.iter().any(|axis| axis.input_dilation > 1)
            && axes.iter().all(|axis| {
                let stays_within = axis.padding.iter().all(|&end| end < axis.size as i64);
                axis.stride == 1 && axis.dilation == 1 && axis.size >= axis.input_dilation && stays_within
            });
        Ok(match axes.len() {
            3 => Opcode::Conv3d,
            _ if groups > 1 && groups == channels => Opcode::DepthwiseConv2d,
            _ if groups == 1 && is_transposed && has_constant_kernel => Opcode::TransposeConv,
            _ => Opcode::Conv2d,
        })
    }

    /// The kernel in the layout that `opcode` takes.
    fn kernel(
        &mut self,
        op: &Operation,
        convolution: &Convolution,
        opcode: Opcode,
        added_axes: usize,
    ) -> Result<Weights> {
        let (value, dimensions) = (op.operands[1], &convolution.dimensions);
        let (inputs, outputs, spatial) =
            (dimensions.kernel_input, dimensions.kernel_output, &dimensions.kernel_spatial[..]);
        let (order, first_spatial, channel_axis) = match opcode {
            Opcode::Conv3d => ([spatial, &[inputs, outputs]].concat(), 0, 4),
            Opcode::DepthwiseConv2d => ([&[inputs], spatial, &[outputs]].concat(), 1, 3),
            _ => ([&[outputs], spatial, &[inputs]].concat(), 1, 0),
        };
        let padded_order = with_unit_axes(&order, added_axes);
        if !self.constants.is_constant(value) {
            let view = self.view(value)?;
            return Ok(Weights::Tensor(self.graph.spread(&view, &padded_order)));
        }

        // A transposed convolution scatters through the kernel that StableHLO's gathers through, mirrored.
        let is_mirrored = |axis: &usize| convolution.reversed[*axis] != (opcode == Opcode::TransposeConv);
        let mirrored: Vec<_> =
            (0..spatial.len()).filter(is_mirrored).map(|axis| first_spatial + added_axes + axis).collect();
        let shape = shape_in(&padded_order, &self.shape(value)?);
        if let Some(mut filter) = self.filter(op, 1, &order, &shape, channel_axis)? {
            filter.codes = reversed(filter.codes, &mirrored);
            return Ok(Weights::Quantized(filter));
        }
        let kernel = self.constants.get(value)?.widened().transposed(&order).reshaped(&shape);
        Ok(Weights::Tensor(self.graph.constant(reversed(kernel, &mirrored))))
    }
}

/// `order` with `count` axes of size 1 after its first.
fn with_unit_axes(order: &[usize], count: usize) -> Order {
    let mut order = order_of(order.iter().copied());
    order.splice(1..1, vec![None; count]);
    order
}

/// The padding of a transposed convolution that gives `shape`, and where that starts in the operator's result.
/// Unless `SAME` fits, the operator gives all the positions that any input reaches, and `shape` becomes that.
fn transposed_padding(axes: &[WindowAxis], input: &[usize], shape: &mut [usize]) -> (Padding, Vec<usize>) {
    let skipped = |axis: &WindowAxis| (axis.size as i64 - 1 - axis.padding[0]) as usize;
    let is_same = axes.iter().enumerate().all(|(number, axis)| {
        shape[number + 1] == input[number + 1] * axis.input_dilation
            && skipped(axis) == (axis.size - axis.input_dilation) / 2
    });
    let mut starts = vec![0; shape.len()];
    if is_same {
        return (Padding::Same, starts);
    }
    for (number, axis) in axes.iter().enumerate() {
        starts[number + 1] = skipped(axis);
        shape[number + 1] = (input[number + 1] - 1) * axis.input_dilation + axis.size;
    }
    (Padding::Valid, starts)
}

pub fn reversed(mut tensor: Tensor, axes: &[usize]) -> Tensor {
    for &axis in axes {
        let size = tensor.shape()[axis];
        let slab = row_major_strides(tensor.shape())[axis] * tensor.scalar().bytes();
        for block in tensor.data_mut::<u8>().chunks_mut(size * slab) {
            // The first reverses the order of the slabs, and the second restores that within each.
            block.reverse();
            for bytes in block.chunks_mut(slab) {
                bytes.reverse();
            }
        }
    }
    tensor
}
