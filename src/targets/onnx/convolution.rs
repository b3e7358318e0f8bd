//! Convolutions, with their channels first.
//!
//! ONNX Runtime fuses one with its casts only if its result is cast to bytes too. Any other takes `ConvInteger`.

use quantize_onnx::proto::AttributeProto;

use super::graph::{TensorId, int, node};
use super::layers::Layer;
use super::phases::Phases;
use super::reductions::window_attributes;
use super::sizes::Size;
use super::view::View;
use super::weights::channel_scales;
use super::writer::Writer;
use crate::error::Result;
use crate::ir::{Attribute, Convolution, Operation, Scalar, Tensor, Value, WindowAxis, padded_size, pick};
use crate::model::units::{Affine, Bounds, marks};
use crate::rewrite::recipe::StoredActivation;
use crate::solve::REDUCED_RANGE;
use crate::targets::raise::reversed;
use crate::targets::raise::windows::STILL;

/// A convolution in ONNX's terms. Each order names the axes of a value as the operator's tensor holds them.
struct Geometry {
    input_order: Vec<usize>,
    kernel_order: Vec<usize>,
    output_order: Vec<usize>,
    /// In that order.
    kernel_shape: Vec<usize>,
    windows: Vec<WindowAxis>,
    groups: usize,
}

fn attributes(windows: &[WindowAxis], groups: usize) -> Vec<AttributeProto> {
    let pads = [0, 1].into_iter().flat_map(|side| windows.iter().map(move |window| window.padding[side].max(0)));
    [window_attributes(windows, pads), vec![int("group", groups)]].concat()
}

impl Writer<'_> {
    pub(super) fn convolution(&mut self, op: &Operation) -> Result<()> {
        let (convolution, result, kernel_shape) = (Convolution::of(op)?, op.results[0], self.shape(op.operands[1])?);
        if convolution.batch_groups > 1 || !self.index.ty(result).is_float() || kernel_shape.len() < 3 {
            return Err(self.no_operator(op, "on plain integers, with groups of samples, or without a window"));
        }
        let axes = &convolution.dimensions;
        let kernel_order = [&[axes.kernel_output, axes.kernel_input], &axes.kernel_spatial[..]].concat();
        let kernel_shape = pick(&kernel_shape, &kernel_order);
        let mut geometry = Geometry {
            input_order: [&[axes.input_batch, axes.input_feature], &axes.input_spatial[..]].concat(),
            output_order: [&[axes.output_batch, axes.output_feature], &axes.output_spatial[..]].concat(),
            windows: kernel_shape[2..].iter().enumerate().map(|(axis, &size)| convolution.window(axis, size)).collect(),
            groups: convolution.feature_groups,
            kernel_order,
            kernel_shape,
        };
        let is_transposed = geometry.windows.iter().any(|axis| axis.input_dilation > 1)
            && geometry.windows.iter().all(|axis| axis.stride == 1);
        let phases = Phases::of(&geometry.windows).filter(|_| is_transposed && !self.options.is_symmetric);
        if let Some(layer) = self.layers.of(op).filter(|layer| layer.side == 1 && is_transposed == phases.is_some())
            && self.integer_convolution(op, layer, &mut geometry, &convolution.reversed, phases.as_ref())?
        {
            return Ok(());
        }

        let kernel = self.whole_in(op.operands[1], &geometry.kernel_order)?;
        // A transposed convolution scatters through the kernel that StableHLO's gathers through, mirrored.
        let mirrored: Vec<_> = (0..geometry.windows.len())
            .filter(|&axis| convolution.reversed[axis] != is_transposed)
            .map(|axis| axis + 2)
            .collect();
        let kernel = self.real(&kernel);
        let kernel = self.reverse(kernel, &mirrored);
        let sums = if is_transposed {
            self.transposed_convolution(op, kernel, &geometry)?
        } else {
            let image = self.image(op.operands[0], &mut geometry)?;
            let image = self.real_for_floats(&image);
            let sums = self.graph.op_with("Conv", &[image, kernel], attributes(&geometry.windows, geometry.groups));
            marks::text(op, marks::NAME).inspect(|name| self.name_unit(name, None));
            sums
        };
        self.define(result, View::new(sums, geometry.output_order));
        Ok(())
    }

    /// `input` with all padding that the operator cannot apply. The operator takes over a `pad` that comes before.
    fn image(&mut self, mut input: Value, geometry: &mut Geometry) -> Result<View> {
        let grid = self.view(input)?.grid;
        let before_casts = self.index.source(input, |op| op.is_quantize() || op.is_dequantize());
        if let Some(pad) = self.index.definition(before_casts).filter(|op| op.stablehlo() == "pad")
            && self.constants.uniform(pad.operands[1]) == Some(0.0)
            && geometry
                .windows
                .iter()
                .all(|window| window.input_dilation == 1 && window.padding.iter().all(|&end| end >= 0))
        {
            let list = |name| Ok(pick(&pad.required(name, Attribute::as_integers)?, &geometry.input_order));
            let [low, high, gaps]: [Result<Vec<i64>>; 3] =
                ["edge_padding_low", "edge_padding_high", "interior_padding"].map(list);
            let (low, high) = (low?, high?);
            if gaps?.iter().chain(&low[..2]).chain(&high[..2]).all(|&size| size == 0)
                && low.iter().chain(&high).all(|&end| end >= 0)
            {
                for (axis, window) in (2..).zip(&mut geometry.windows) {
                    window.padding = [window.padding[0] + low[axis], window.padding[1] + high[axis]];
                }
                input = pad.operands[0];
            }
        }
        let (view, sizes) = (self.whole(input)?, pick(&self.sizes(input)?, &geometry.input_order));
        let view = self.on_grid(&view, grid);
        let view = self.arranged(&view, &geometry.input_order);
        let all = [&[STILL; 2], &geometry.windows[..]].concat();
        let gaps: Vec<_> = all.iter().map(|window| window.input_dilation as i64 - 1).collect();
        let [low, high] =
            [0, 1].map(|side| all.iter().map(|window| Size::Fixed(window.padding[side].min(0))).collect::<Vec<_>>());
        Ok(self.moved(&view, |writer, pixels| {
            let zero = writer.graph.number(Scalar::F32, 0.0);
            let spread = writer.pad_interior(pixels, sizes, &gaps, zero);
            writer.pad(spread, &low, &high, zero)
        }))
    }

    /// Returns false if no kernel takes such operands.
    fn integer_convolution(
        &mut self,
        op: &Operation,
        layer: Layer,
        geometry: &mut Geometry,
        mirrored: &[bool],
        phases: Option<&Phases>,
    ) -> Result<bool> {
        let (result, matrix, shape) = (op.results[0], layer.weight.matrix(), geometry.kernel_shape.clone());
        let cast = StoredActivation::behind(self.index, op.operands[0]);
        let cast = cast.filter(|cast| cast.row_scales.is_none() || cast.ty.storage.scalar.bits() == 8);
        let (Some(cast), Some(scales), true) = (cast, channel_scales(&matrix), matrix.channels() == shape[0]) else {
            return Ok(false);
        };
        // The matrix has a row for each tap and input channel.
        let (rank, bits) = (shape.len(), matrix.format.bits());
        let codes = matrix.codes.reshaped(&[&shape[2..], &[shape[1], shape[0]]].concat());
        let codes = codes.transposed(&[rank - 1, rank - 2].into_iter().chain(0..rank - 2).collect::<Vec<_>>());
        let mut codes = reversed(codes, &Vec::from_iter((2..rank).filter(|axis| mirrored[axis - 2])));
        let mut epilogue = self.epilogue(result, Some(vec![geometry.output_order[1]]));
        let mut scales = epilogue.scaled(&scales);
        if let Some(phases) = phases {
            (codes, scales, geometry.windows) =
                (phases.kernel(&codes), phases.repeated(&scales), phases.windows.clone());
            epilogue.bias = epilogue.bias.map(|bias| phases.repeated(&bias));
        }
        let (image, shape) = (self.image(cast.codes, geometry)?, codes.shape().to_vec());
        let (bounds, output) = Bounds::following(self.constants, epilogue.linear);
        let gives_bytes = cast.row_scales.is_none() && self.bytes_after(output).is_some();
        // Sixteen bits have no kernel on a CPU, but other providers look for the same casts.
        let has_casts = gives_bytes || !image.has_bytes();
        let bias = match &epilogue.bias {
            Some(bias) if self.options.is_symmetric => {
                let bias = self.graph.floats(&[bias.len()], bias.clone());
                epilogue.bias = None;
                Some(bias)
            }
            _ if has_casts => self.take_integer_bias(&mut epilogue, &image, &scales),
            _ => None,
        };
        let sums = if self.options.is_symmetric || !image.has_bytes() || (gives_bytes && epilogue.bias.is_none()) {
            // A depthwise kernel widens its operands first.
            let codes =
                self.kernel_codes(codes, bits, shape[1] == 1 && shape[0] == geometry.groups && geometry.groups > 1);
            let inputs = [&[self.real(&image), self.dequantized(codes, &scales, 0)], bias.as_slice()].concat();
            let sums = self.graph.op_with("Conv", &inputs, attributes(&geometry.windows, geometry.groups));
            self.name_unit(&layer.unit.name, image.has_bytes().then_some("QLinearConv"));
            self.add_bias(sums, &epilogue, rank - 2)
        } else {
            let (operator, codes) = (
                node("ConvInteger", attributes(&geometry.windows, geometry.groups)),
                (self.unsigned_codes(&codes), 128),
            );
            let scales = Tensor::new(&[&[shape[0]], &vec![1; rank - 2][..]].concat(), scales);
            let mut sums = self.integer_sums(layer, operator, &image, codes, &scales);
            if let Some(scales) = &cast.row_scales {
                let scales = self.row_scales(scales, &geometry.input_order, rank)?;
                sums = self.graph.op("Mul", &[sums, scales]);
            }
            self.add_bias(sums, &epilogue, rank - 2)
        };
        let sums = View::new(sums, geometry.output_order.clone());
        let Some(phases) = phases else { return self.define_tail(result, epilogue.linear, &sums).map(|()| true) };
        // The cast has to follow the convolution at once.
        let sums = self.bounded(&sums, bounds, output);
        let sizes = [(op.operands[0], &geometry.input_order), (result, &geometry.output_order)];
        let [input, wanted] = sizes.map(|(value, order)| self.sizes(value).map(|sizes| pick(&sizes, order)));
        let woven = self.weave(&sums, phases, &input?, &wanted?);
        self.define_tail(result, output, &woven).map(|()| true)
    }

    /// In float.
    fn transposed_convolution(&mut self, op: &Operation, kernel: TensorId, geometry: &Geometry) -> Result<TensorId> {
        let (groups, shape) = (geometry.groups, &geometry.kernel_shape);
        let sizes =
            |leading: &[usize]| leading.iter().chain(&shape[2..]).map(|&size| Size::from(size)).collect::<Vec<_>>();
        let apart = self.reshape(kernel, &[], &sizes(&[groups, shape[0] / groups, shape[1]]));
        let swapped = self.transpose(apart, &[0, 2, 1].into_iter().chain(3..=shape.len()).collect::<Vec<_>>());
        let kernel = self.reshape(swapped, &[], &sizes(&[groups * shape[1], shape[0] / groups]));

        // The operator gives every position that an input reaches, less its padding. Those beyond are zeros.
        let skipped =
            |axis: &WindowAxis| axis.padding.map(|end| padded_size(axis.size, [-1, -end], axis.dilation - 1) as i64);
        let turned = |axis: &WindowAxis| WindowAxis { stride: axis.input_dilation, padding: skipped(axis), ..*axis };
        let windows: Vec<_> = geometry.windows.iter().map(turned).collect();
        let zeros = |side: usize| {
            [0, 0]
                .into_iter()
                .chain(windows.iter().map(|axis| (-axis.padding[side]).max(0)))
                .map(Size::Fixed)
                .collect::<Vec<_>>()
        };
        let [low, high] = [0, 1].map(zeros);
        let image = self.whole_in(op.operands[0], &geometry.input_order)?;
        let image = self.real_for_floats(&image);
        let sums = self.graph.op_with("ConvTranspose", &[image, kernel], attributes(&windows, groups));
        marks::text(op, marks::NAME).inspect(|name| self.name_unit(name, None));
        let zero = self.graph.number(Scalar::F32, 0.0);
        Ok(self.pad(sums, &low, &high, zero))
    }

    /// A factor and an offset for each channel of `image`, as a depthwise convolution of one pixel.
    pub(super) fn scale_channels(&mut self, image: &View, affine: &Affine) -> Option<TensorId> {
        let (channels, windows) = (affine.scale.len(), vec![STILL; image.rank() - 2]);
        let code = |factor: &f64| if *factor == 0.0 { 0 } else { REDUCED_RANGE as i8 * factor.signum() as i8 };
        let scale = |factor: &f64| if *factor == 0.0 { 1.0 } else { factor.abs() } / REDUCED_RANGE as f64;
        let scales: Vec<_> = affine.scale.iter().map(scale).collect();
        let bias = self.integer_bias(&affine.shift, image.grid?.scale, &scales)?;
        let shape = [&[channels], &vec![1; image.rank() - 1][..]].concat();
        let codes = self.graph.constant(Tensor::new(&shape, affine.scale.iter().map(code).collect::<Vec<i8>>()));
        let inputs = [self.real(image), self.dequantized((codes, 0), &scales, 0), bias];
        Some(self.graph.op_with("Conv", &inputs, attributes(&windows, channels)))
    }
}
