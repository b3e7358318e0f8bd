//! What exporters take apart and ONNX has one operator for: activation functions, softmax, norms, resizes and spectra.

use quantize_onnx::proto::AttributeProto;

use super::graph::{TensorId, int, node, text};
use super::sizes::Size;
use super::view::View;
use super::writer::Writer;
use crate::error::Result;
use crate::ir::{Attribute, Operation, Scalar, Storage, Value, other_axes, pick};
use crate::model::patterns::{Activation, Interpolation, Kind, Norm, Pattern};
use crate::model::units::{Affine, Bounds, Tail};
use crate::targets::raise::grid::Grid;

/// The codes of a gate span 0 to 1.
const GATE: Grid = Grid { scalar: Scalar::I8, scale: 1.0 / 255.0, zero_point: -128 };

impl Writer<'_> {
    pub(super) fn pattern(&mut self, pattern: &Pattern) -> Result<()> {
        let Pattern { input, output, .. } = *pattern;
        let view = match &pattern.kind {
            Kind::Identity => self.view(input)?,
            Kind::Activation(activation) => self.activation(*activation, input, output)?,
            Kind::Softmax { axis } => {
                let scores = self.whole(input)?;
                let real = self.real(&scores);
                scores.of(self.graph.op_with("Softmax", &[real], [int("axis", scores.place(*axis))]))
            }
            Kind::Mean { axes } => self.mean(input, axes, output)?,
            Kind::Nearest { axes } => self.nearest(input, *axes, output)?,
            Kind::Bilinear(interpolation) => return self.bilinear(input, interpolation, output),
        };
        self.define(output, view);
        Ok(())
    }

    fn activation(&mut self, activation: Activation, input: Value, output: Value) -> Result<View> {
        let view = self.view(input)?;
        let (x, is_integer) = (self.real(&view), view.has_bytes() && self.bytes_after(output).is_some());
        let gate = match activation {
            Activation::Silu => self.graph.op("Sigmoid", &[x]),
            Activation::HardSwish if is_integer => self.shift_codes(&view, 1.0 / 6.0, 0.5),
            Activation::HardSwish => return Ok(view.of(self.graph.op("HardSwish", &[x]))),
            Activation::Sigmoid => return Ok(view.of(self.graph.op("Sigmoid", &[x]))),
            Activation::Tanh => return Ok(view.of(self.graph.op("Tanh", &[x]))),
            Activation::Elu => return Ok(view.of(self.graph.op("Elu", &[x]))),
            Activation::LeakyRelu { slope } => {
                return Ok(view.of(self.graph.op_with("LeakyRelu", &[x], [AttributeProto::float("alpha", slope)])));
            }
            Activation::Gelu { is_approximate } => {
                let form = text("approximate", if is_approximate { "tanh" } else { "none" });
                return Ok(view.of(self.graph.op_with("Gelu", &[x], [form])));
            }
        };
        // With a cast on the gate, both steps have integer kernels.
        let gate = self.on_grid(&view.of(gate), is_integer.then_some(GATE));
        let gate = self.real(&gate);
        Ok(view.of(self.graph.op("Mul", &[x, gate])))
    }

    /// Writes the run that starts with `op`, unless its single operations do as well.
    pub(super) fn affine(&mut self, op: &Operation, affine: &Affine) -> Result<bool> {
        let view = self.view(affine.input)?;
        let is_integer = view.has_bytes() && self.bytes_after(affine.output).is_some();
        let result = match affine.axis {
            _ if !affine.has_scale() && !affine.has_shift() => view,
            None if is_integer && affine.scale[0] > 0.0 => {
                view.of(self.shift_codes(&view, affine.scale[0], affine.shift[0]))
            }
            Some(axis) if is_integer && view.rank() > 2 && view.place(axis) == 1 => {
                let view = self.whole(affine.input)?;
                let Some(scaled) = self.scale_channels(&view, affine) else { return Ok(false) };
                view.of(scaled)
            }
            _ if op.stablehlo() == "batch_norm_inference" => {
                let mut shape = vec![1; view.rank()];
                affine.axis.inspect(|&axis| shape[view.place(axis)] = affine.scale.len());
                let [scale, shift] =
                    [&affine.scale, &affine.shift].map(|numbers| self.graph.floats(&shape, numbers.clone()));
                let view = self.whole(affine.input)?;
                let real = self.real(&view);
                let scaled = self.graph.op("Mul", &[real, scale]);
                view.of(self.graph.op("Add", &[scaled, shift]))
            }
            _ => return Ok(false),
        };
        let bounded = self.bounded(&result, affine.bounds, affine.output);
        self.define_ahead(op, affine.output, bounded);
        Ok(true)
    }

    /// `view * factor + shift`, as an addition of codes.
    fn shift_codes(&mut self, view: &View, factor: f64, shift: f64) -> TensorId {
        let grid = view.grid.map(|grid| Grid { scale: grid.scale * factor as f32, ..grid });
        let scaled = self.real(&View { grid, ..view.clone() });
        let step =
            Grid { scalar: Scalar::I8, scale: if shift == 0.0 { 1.0 } else { shift.abs() as f32 }, zero_point: 0 };
        let (scalar, offset) = self.stored_as(step);
        let code = self.graph.number(scalar, step.code(shift as f32) + offset);
        let shift = self.real(&View { grid: Some(step), ..view.of(code) });
        self.graph.op("Add", &[scaled, shift])
    }

    /// `view` within `bounds`, which is the value `output`.
    pub(super) fn bounded(&mut self, view: &View, bounds: Bounds, output: Value) -> View {
        let ends = [bounds.lower, bounds.upper];
        let Some(grid) = self.bytes_after(output) else {
            let real = self.real(view);
            return match ends {
                [None, None] => view.clone(),
                [Some(0.0), None] => view.of(self.graph.op("Relu", &[real])),
                _ => view.of(self.clip(real, ends)),
            };
        };
        // The cast comes first, since ONNX Runtime fuses no layer with a cast that lies behind a bound.
        let (codes, all, (_, offset)) =
            (self.on_grid(view, Some(grid)), Storage::full(grid.scalar), self.stored_as(grid));
        let is_inside = |code: &f64| (all.min as f64) < *code && *code < all.max as f64;
        let ends = ends.map(|end| Some(Some(grid.code(end? as f32)).filter(is_inside)? + offset));
        if ends == [None, None] { codes } else { View { tensor: self.clip(codes.tensor, ends), ..codes } }
    }

    pub(super) fn clip(&mut self, tensor: TensorId, ends: [Option<f64>; 2]) -> TensorId {
        let (scalar, absent) = (self.graph.scalar(tensor), self.graph.absent());
        let [lower, upper] = ends.map(|end| end.map_or(absent, |end| self.graph.number(scalar, end)));
        self.graph.op("Clip", &[tensor, lower, upper][..if upper == absent { 2 } else { 3 }])
    }

    /// With size 1 along the `axes`. Also returns all its sizes.
    fn mean_along(&mut self, input: Value, axes: &[usize], output: Value) -> Result<(View, Vec<Size>)> {
        let view = self.whole(input)?;
        let (real, mut places) = (self.real(&view), axes.iter().map(|&axis| view.place(axis)).collect::<Vec<_>>());
        places.sort_unstable();
        let mean = if view.rank() > 2 && places.iter().copied().eq(2..view.rank()) {
            self.graph.op("GlobalAveragePool", &[real])
        } else {
            let places = self.graph.axes(&places);
            self.graph.op("ReduceMean", &[real, places])
        };
        let (mean, mut sizes) = (self.on_grid(&view.of(mean), self.bytes_after(output)), self.sizes(input)?);
        axes.iter().for_each(|&axis| sizes[axis] = Size::Fixed(1));
        Ok((mean, sizes))
    }

    fn mean(&mut self, input: Value, axes: &[usize], output: Value) -> Result<View> {
        let ((mean, sizes), wanted) = (self.mean_along(input, axes, output)?, self.sizes(output)?);
        if wanted == sizes {
            return Ok(mean);
        }
        let kept = other_axes(sizes.len(), axes);
        let squeezed = self.squeezed(&mean, axes);
        let in_order = self.arranged(&squeezed, &Vec::from_iter(0..kept.len()));
        Ok(self.reshaped(&in_order, &pick(&sizes, &kept), &wanted))
    }

    /// `Some` if `op` only gives a mean its axes back. Without them, ONNX Runtime would transpose the pool's result.
    pub(super) fn mean_with_its_axes(&mut self, op: &Operation) -> Result<Option<View>> {
        let source = op.operands.first().filter(|_| op.is_reshape() || op.is_broadcast());
        let source = source.map(|&operand| self.index.source(operand, |op| op.is_quantize() || op.is_dequantize()));
        let Some(Pattern { kind: Kind::Mean { axes }, input, output, .. }) =
            source.and_then(|mean| self.patterns.ending_in(mean))
        else {
            return Ok(None);
        };
        let (mean, sizes) = self.mean_along(*input, axes, *output)?;
        let is_whole = self.sizes(op.results[0])? == sizes && mean.grid == self.view(op.operands[0])?.grid;
        let keeps_places = op
            .attribute("broadcast_dimensions")
            .and_then(Attribute::as_axes)
            .is_none_or(|places| places == other_axes(sizes.len(), axes));
        Ok((is_whole && keeps_places).then_some(mean))
    }

    /// It takes the factors and offsets that follow as its own.
    pub(super) fn norm(&mut self, norm: &Norm, result: Value) -> Result<()> {
        let mut order = self.view(norm.input)?.order;
        order.retain(|&axis| axis != norm.axis);
        order.push(norm.axis);
        let view = self.whole_in(norm.input, &order)?;
        let (x, tail) = (self.real(&view), Tail::following(self.constants, result, Some(vec![norm.axis])));
        let gain = tail.scale.iter().zip(&norm.gain).map(|(&later, &gain)| later * f64::from(gain));
        let (gain, bias) =
            (self.graph.floats(&[norm.gain.len()], gain), self.graph.floats(&[norm.gain.len()], tail.bias.clone()));
        let normalized = if norm.is_centred {
            // On a CPU, ONNX Runtime's kernel for an addition and a norm in one is several times slower than the two.
            let follows_sum = self.index.definition(norm.input).is_some_and(|op| op.stablehlo() == "add");
            let x = if follows_sum && !self.options.is_symmetric { self.graph.barrier(x) } else { x };
            self.graph.op_with(
                "LayerNormalization",
                &[x, gain, bias],
                [AttributeProto::float("epsilon", norm.epsilon as f32)],
            )
        } else {
            // ONNX Runtime fuses this very spelling, which older opsets have too.
            let (squares, last) = (self.graph.op_by("Pow", x, 2.0), self.graph.integers(&[-1]));
            let mean = self.graph.op("ReduceMean", &[squares, last]);
            let sum = self.graph.op_by("Add", mean, norm.epsilon);
            let root = self.graph.op("Sqrt", &[sum]);
            let unit = self.graph.op("Div", &[x, root]);
            let scaled = self.graph.op("Mul", &[unit, gain]);
            if tail.has_bias() { self.graph.op("Add", &[scaled, bias]) } else { scaled }
        };
        self.define_tail(result, tail.linear, &view.of(normalized))
    }

    /// Defines `linear`, which a [`Tail`] leads to from `result`, by a view with the axes of `result`.
    pub(super) fn define_tail(&mut self, result: Value, linear: Value, view: &View) -> Result<()> {
        let mut view = view.clone();
        if self.dims(linear)? != self.dims(result)? {
            let (from, to) = (self.sizes(result)?, self.sizes(linear)?);
            let in_order = self.arranged(&view, &Vec::from_iter(0..from.len()));
            view = self.reshaped(&in_order, &from, &to);
        }
        match self.index.definition(result) {
            Some(op) => self.define_ahead(op, linear, view),
            None => self.define(linear, view),
        }
        Ok(())
    }

    /// The real part, the imaginary part or the magnitude of a spectrum. No other complex number is written.
    pub(super) fn part_of_spectrum(&mut self, op: &Operation, fft: &Operation) -> Result<View> {
        let is_real = fft.attribute("fft_type").and_then(Attribute::as_str) == Some("RFFT");
        if !is_real || fft.required("fft_length", Attribute::as_axes)?.len() != 1 {
            return Err(self.no_operator(fft, "other than that of real numbers along one axis"));
        }
        let (signal, rank) = (self.plain(fft.operands[0])?, self.dims(fft.operands[0])?.len());
        let (signal, last) = (self.unsqueeze(signal, &[rank]), self.graph.axes(&[rank]));
        let pairs = self.graph.op_with("DFT", &[signal], [int("onesided", 1)]);
        let part = if op.stablehlo() == "abs" {
            self.graph.op_with("ReduceL2", &[pairs, last], [int("keepdims", 0)])
        } else {
            let place = self.graph.number(Scalar::I64, f64::from(op.stablehlo() == "imag"));
            self.graph.op_with("Gather", &[pairs, place], [int("axis", rank)])
        };
        Ok(View::new(part, 0..rank))
    }

    fn nearest(&mut self, input: Value, axes: [usize; 2], output: Value) -> Result<View> {
        let mut order = self.view(input)?.order;
        order.retain(|axis| !axes.contains(axis));
        order.extend(axes);
        let (image, from, to) = (self.whole_in(input, &order)?, self.shape(input)?, self.shape(output)?);
        // The two agree for whole factors, and the first has a faster kernel.
        let is_whole = axes.iter().all(|&axis| to[axis].is_multiple_of(from[axis]));
        let (coordinates, rounding) =
            if is_whole { ("asymmetric", "floor") } else { ("half_pixel", "round_prefer_ceil") };
        let form = [text("coordinate_transformation_mode", coordinates), text("nearest_mode", rounding)];
        let (absent, sizes) = (self.graph.absent(), self.graph.axes(&pick(&to, &order)));
        Ok(self.moved(&image, |writer, pixels| writer.graph.op_with("Resize", &[pixels, absent, absent, sizes], form)))
    }

    fn bilinear(&mut self, input: Value, interpolation: &Interpolation, output: Value) -> Result<()> {
        let (image, Interpolation { axis, size, aligns_corners, permutation }) = (self.whole(input)?, interpolation);
        // The kernel resizes only the last two of four axes. Elsewhere the dot stands.
        if image.rank() != 4 || image.place(*axis) < 2 {
            return Ok(());
        }
        let coordinates = if *aligns_corners { "align_corners" } else { "half_pixel" };
        let resize = node("Resize", [text("mode", "linear"), text("coordinate_transformation_mode", coordinates)]);
        let (mut sizes, mut pixels) = (self.sizes(input)?, self.real(&image));
        sizes[*axis] = Size::from(*size);
        // Exporters interpolate along one axis at a time. One operator does both, from the image before the first.
        if let Some(first) =
            self.patterns.ending_in(self.index.source(input, |op| op.is_quantize() || op.is_dequantize()))
            && let Kind::Bilinear(earlier) = &first.kind
            && earlier.aligns_corners == *aligns_corners
            && earlier.permutation[*axis] != earlier.axis
            && let whole = self.whole(first.input)?
            && whole.transposed(&earlier.permutation).order == image.order
            && whole.place(earlier.axis) >= 2
        {
            pixels = self.real(&whole);
        }
        let (absent, sizes) = (self.graph.absent(), self.size_list(&pick(&sizes, &image.order)));
        let resized = self.graph.typed(resize, &[pixels, absent, absent, sizes], Scalar::F32);
        self.define(output, image.of(resized).transposed(permutation));
        Ok(())
    }
}
