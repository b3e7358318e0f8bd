//! The kernels that multiply by weights: in integers, with run-time scales, or in float.

use crate::ir::{FloatKind, Scalar, Tensor};
use crate::targets::raise::graph::{Graph, Quantization, TensorId, TensorInfo};
use crate::targets::raise::grid::I16;
use crate::targets::raise::kernels::{Filter, Finish, Product, Weights};
use crate::targets::raise::operator::{Opcode, Options, Window};

pub const I4: Scalar = Scalar::int(4);

impl Filter {
    /// Coarsens the channels whose bias would not fit in 32 bits at their scale. The solver has made room for the
    /// biases of units, but not for those of pools and affine maps, nor for an input that has got another grid.
    fn make_room_for_bias(&mut self, bias: &[f64], input_scale: f32) {
        const LARGEST_BIAS: f64 = (1 << 30) as f64;
        let excess = |(bias, scale): (&f64, &f32)| (bias.abs() / f64::from(scale * input_scale) / LARGEST_BIAS) as f32;
        let factors: Vec<_> = bias.iter().zip(&self.scales).map(|pair| excess(pair).max(1.0)).collect();
        if factors.iter().all(|&factor| factor == 1.0) {
            return;
        }
        let channels = self.channels();
        for (code, channel) in self.codes.data_mut::<i8>().iter_mut().zip(channels) {
            *code = (f32::from(*code) / factors[channel]).round() as i8;
        }
        for (scale, factor) in self.scales.iter_mut().zip(factors) {
            *scale *= factor;
        }
    }
}

impl Graph {
    pub(super) fn product(&mut self, input: TensorId, product: Product) -> TensorId {
        let Product { operator, weights, bias, shape, finish } = product;
        let builtin = operator.opcode;
        let weights = match (weights, self.grid(input).and(finish.grid)) {
            (Weights::Quantized(mut filter), Some(grid))
                if filter.block_size.is_none() && builtin != Opcode::Conv3d =>
            {
                let scalar = self.kernel_scalar(&[input], grid);
                let input = self.codes_in(input, scalar);
                let input_scale = self.grid(input).map_or(1.0, |input_grid| input_grid.scale);
                if scalar != I16 {
                    filter.make_room_for_bias(&bias, input_scale);
                }
                let grid = self.not_too_fine(grid, input_scale * filter.scales.iter().copied().fold(0.0, f32::max));
                let bias = self.integer_bias(&bias, &filter, input_scale, scalar);
                let filter = self.filter(filter, matches!(builtin, Opcode::Conv2d | Opcode::FullyConnected));
                let operands = self.operands(builtin, [input, filter, bias], &shape);
                let result = TensorInfo::on_grid(&shape, grid.widened_to(scalar));
                return self.emit_integer(operator, &operands, result, finish.bounds, grid);
            }
            (Weights::Quantized(filter), _) if builtin == Opcode::Conv3d => self.constant(filter.dequantized()),
            // The kernel finds a scale for each row of its float input.
            (Weights::Quantized(filter), _) => self.filter(filter, builtin == Opcode::FullyConnected),
            (Weights::Tensor(tensor), _) => self.real(tensor),
        };
        let input = self.real(input);
        let bias = self.constant(Tensor::from_numbers(Scalar::F32, &[bias.len()], bias.iter().copied()));
        let operands = self.operands(builtin, [input, weights, bias], &shape);
        self.emit_bounded(operator, &operands, TensorInfo::plain(&shape, Scalar::F32), finish.bounds)
    }

    fn operands(&mut self, builtin: Opcode, [input, weights, bias]: [TensorId; 3], shape: &[usize]) -> Vec<TensorId> {
        match builtin {
            Opcode::TransposeConv => vec![self.integer_list(shape), weights, input, bias],
            _ => vec![input, weights, bias],
        }
    }

    /// Codes of 4 bits take a byte each unless the kernel `takes_nibbles`.
    pub(super) fn filter(&mut self, filter: Filter, takes_nibbles: bool) -> TensorId {
        let Filter { codes, bits, channel_axis, scales, block_size } = filter;
        let quantization = match block_size {
            Some(size) => {
                let (channels, half) = (codes.shape()[0], Scalar::Float(FloatKind::F16));
                let scales = self.constant(Tensor::from_f32(half, &[channels, scales.len() / channels], scales));
                Quantization::Blocks { size, scales }
            }
            None => Quantization::Channels { axis: channel_axis, scales },
        };
        // XNNPACK wants each row to start at a whole byte.
        let has_even_rows = (codes.len() / codes.shape()[0]).is_multiple_of(2);
        let codes = if bits <= 4 && takes_nibbles && has_even_rows { codes.reinterpreted(I4) } else { codes };
        self.quantized_constant(codes, quantization)
    }

    fn integer_bias(&mut self, bias: &[f64], filter: &Filter, input_scale: f32, input: Scalar) -> TensorId {
        let scales: Vec<_> = filter.scales.iter().map(|scale| scale * input_scale).collect();
        let codes = bias.iter().zip(&scales).map(|(bias, &scale)| (bias / f64::from(scale)).round());
        let codes = Tensor::from_numbers(if input == I16 { Scalar::I64 } else { Scalar::I32 }, &[bias.len()], codes);
        self.quantized_constant(codes, Quantization::Channels { axis: 0, scales })
    }

    /// `input * scale + shift` on codes, with one of each for every index of the last axis. A depthwise
    /// convolution holds both exactly, where a multiplication and an addition would round them to 8 bits.
    pub(super) fn scale_channels(&mut self, input: TensorId, scale: &[f64], shift: &[f64], finish: Finish) -> TensorId {
        let shape = self.shape(input);
        let pixels = shape.iter().product::<usize>() / scale.len();
        let is_image = shape.len() == 4 && shape[3] == scale.len();
        let image_shape = if is_image { shape.clone() } else { vec![1, 1, pixels, scale.len()] };
        let image = self.reshape(input, &image_shape);
        let options = Options::Depthwise { window: Window::of_one_pixel(), multiplier: 1 };
        let product = Product {
            operator: Opcode::DepthwiseConv2d.with(options),
            weights: Weights::Quantized(Filter::of_factors(&[1, 1], scale)),
            bias: shift.to_vec(),
            shape: image_shape,
            finish,
        };
        let scaled = self.product(image, product);
        self.reshape(scaled, &shape)
    }
}
