//! A dot, in the spelling for which ONNX Runtime has an integer kernel.
//!
//! | Input | Weight | Spelling | Kernel |
//! | --- | --- | --- | --- |
//! | Static scale | Channels | `Gemm` on dequantized operands and bias | `QGemm` |
//! | A scale for each row | Channels | `MatMul` on dequantized operands, times the rows' scales | `MatMulIntegerToFloat` |
//! | Float, or a scale for each row | Groups | `MatMulNBits` | The same |
//!
//! A `MatMul` with an added bias would be turned into a `Gemm` of floats before its casts are looked at.

use super::epilogue::Epilogue;
use super::graph::{TensorId, int, node};
use super::layers::Layer;
use super::sizes::Size;
use super::view::View;
use super::weights::{Blocks, channel_scales};
use super::writer::Writer;
use crate::error::Result;
use crate::ir::{DotDimensions, Index, Operation, Scalar, Tensor, Value, pick};
use crate::model::units::marks;
use crate::rewrite::recipe::{EncodedMatrix, StoredActivation};
use crate::targets::raise::without_repeats;

/// Selects the kernel of `MatMulNBits` that rounds each block of its input to bytes.
const INTEGER_ACCURACY: i64 = 4;

/// An input with the summed axis last.
struct Rows {
    view: View,
    /// Of its other axes.
    sizes: Vec<Size>,
}

impl Writer<'_> {
    pub(super) fn dot(&mut self, op: &Operation) -> Result<()> {
        let dot = DotDimensions::of(op, &self.index.function.values)?;
        if let Some(layer) = self.layers.of(op)
            && self.weighted_dot(op, &dot, layer)?
        {
            return Ok(());
        }
        let result = op.results[0];
        let (scalar, sizes, batch) = (self.scalar(result)?, self.sizes(result)?, dot.batching[0].len());
        let free = [dot.free(0, self.dims(op.operands[0])?.len()), dot.free(1, self.dims(op.operands[1])?.len())];
        // Without a batch, the left operand's own axes can serve as one.
        let (kept, joined) = free[0].split_at(if batch == 0 { free[0].len().saturating_sub(1) } else { 0 });
        let left = self.matrices(op.operands[0], &[&dot.batching[0], kept].concat(), [joined, &dot.contracting[0]])?;
        let right = self.matrices(op.operands[1], &dot.batching[1], [&dot.contracting[1], &free[1]])?;
        let (has_codes, has_bytes) = (left.grid.and(right.grid).is_some(), left.has_bytes() && right.has_bytes());
        let operands = [&left, &right].map(|view| {
            let real = if has_codes { self.real(view) } else { self.real_for_floats(view) };
            self.graph.cast(real, if scalar.is_float() || scalar.bits() == 64 { scalar } else { Scalar::I32 })
        });
        let sums = self.graph.op("MatMul", &operands);
        if let Some(name) = marks::text(op, marks::NAME) {
            self.name_unit(name, has_bytes.then_some("MatMulIntegerToFloat"));
        }
        let sums = if has_bytes { self.apart_from_casts(sums, result) } else { sums };

        let (leading, rest) = sizes.split_at(batch + kept.len());
        let (rows, columns) = rest.split_at(joined.len());
        let from = [leading, &[self.product(rows), self.product(columns)]].concat();
        let (sums, rank) = (self.reshape(sums, &from, &sizes), sizes.len());
        let sums = self.graph.cast(sums, scalar);
        self.define(result, View::new(sums, 0..rank));
        Ok(())
    }

    /// `value` with the `leading` axes, and then one axis for each of the `groups`.
    fn matrices<const N: usize>(&mut self, value: Value, leading: &[usize], groups: [&[usize]; N]) -> Result<View> {
        let (sizes, order) = (self.sizes(value)?, [leading, &groups.concat()].concat());
        let joined = groups.map(|axes| self.product(&pick(&sizes, axes)));
        let view = self.whole_in(value, &order)?;
        Ok(self.reshaped(&view, &pick(&sizes, &order), &[&pick(&sizes, leading)[..], &joined].concat()))
    }

    /// Returns false if no kernel takes such operands.
    fn weighted_dot(&mut self, op: &Operation, dot: &DotDimensions, layer: Layer) -> Result<bool> {
        let (side, result) = (layer.side, op.results[0]);
        let (input, weight) = (op.operands[1 - side], op.operands[side]);
        let Some(matrices) = layer.matrices(op, self.index.function)? else { return Ok(false) };
        // Only the batch can be open, and then the weight is the same all along it.
        let shape: Vec<_> = self.dims(weight)?.iter().map(|size| size.unwrap_or(1)).collect();
        let (row_axes, channel_axes) = (dot.free(1 - side, self.dims(input)?.len()), dot.free(side, shape.len()));
        let (batch, cast) = (dot.batching[0].len(), StoredActivation::behind(self.index, input));
        // The result has the batch's axes, then the left operand's, then the right one's.
        let (first_row, first_channel) =
            if side == 1 { (batch, batch + row_axes.len()) } else { (batch + channel_axes.len(), batch) };
        let channel_places: Vec<_> = (first_channel..).take(channel_axes.len()).collect();
        let order: Vec<_> =
            (0..batch).chain((first_row..).take(row_axes.len())).chain(channel_places.clone()).collect();
        let leading = [&dot.batching[1 - side][..], &row_axes].concat();

        // ONNX Runtime would round any other input of a `MatMul` with dequantized weights to bytes.
        let has_spelling = |cast: &&StoredActivation| {
            cast.ty.storage.scalar.bits() == 8 || (matrices == 1 && cast.row_scales.is_none())
        };
        let codes = cast.as_ref().filter(|cast| layer.block_size.is_none() && has_spelling(cast));
        let source = match codes {
            Some(cast) => cast.codes,
            None => before_row_scales(self.index, input),
        };
        let sizes = pick(&self.sizes(input)?, &leading);
        let rows = Rows { view: self.matrices(source, &leading, [&dot.contracting[1 - side]])?, sizes };
        let (matrix, mut epilogue) =
            (layer.weight.matrix(), self.epilogue(result, (matrices == 1).then_some(channel_places)));
        let row_scales = match codes.and_then(|cast| cast.row_scales.as_ref()) {
            Some(scales) => Some(self.row_scales(scales, &leading, leading.len() + 1)?),
            None => None,
        };
        let scales = channel_scales(&matrix).filter(|_| codes.is_some()).map(|scales| epilogue.scaled(&scales));
        let sums = match (layer.block_size, scales) {
            (Some(size), _) => self.in_blocks(layer, &rows, &matrix, size, &mut epilogue),
            (None, Some(scales)) if matrices > 1 && dot.batching[side].iter().copied().eq(0..batch) => {
                self.batched(layer, &rows, &matrix, &scales, &shape[..batch])
            }
            (None, Some(scales)) if matrices == 1 => {
                self.on_codes(layer, &rows, &matrix, &scales, row_scales.is_none(), &mut epilogue)
            }
            (None, None)
                if matrices == 1
                    && cast.is_none()
                    && self.options.is_symmetric
                    && layer.weight.format.element.symmetric =>
            {
                self.weights_alone(layer, &rows, &matrix, &epilogue)
            }
            _ => return Ok(false),
        };
        let sums = row_scales.map_or(sums, |scales| self.graph.op("Mul", &[sums, scales]));
        let sums = self.add_bias(sums, &epilogue, 0);
        let channels: Vec<_> = channel_axes.iter().map(|&axis| Size::from(shape[axis])).collect();
        let from = [&rows.sizes[..], &[self.product(&channels)]].concat();
        let sums = self.reshape(sums, &from, &[rows.sizes, channels].concat());
        self.define_tail(result, epilogue.linear, &View::new(sums, order)).map(|()| true)
    }

    fn on_codes(
        &mut self,
        layer: Layer,
        rows: &Rows,
        matrix: &EncodedMatrix,
        scales: &[f64],
        is_static: bool,
        epilogue: &mut Epilogue,
    ) -> TensorId {
        let (bits, [depth, channels]) = (matrix.format.bits(), [matrix.rows(), matrix.channels()].map(Size::from));
        if !is_static || self.options.is_symmetric {
            // A table has a row for each channel, and the file holds it once.
            let (codes, zero_point) = self.kernel_codes(
                if layer.is_tied { matrix.codes.transposed(&[1, 0]) } else { matrix.codes.clone() },
                bits,
                false,
            );
            let codes = if layer.is_tied { self.graph.op("Transpose", &[codes]) } else { codes };
            let operands = [self.real(&rows.view), self.dequantized((codes, zero_point), scales, 1)];
            let sums = self.graph.op("MatMul", &operands);
            self.name_kernel(layer, "MatMulIntegerToFloat");
            return sums;
        }
        let count = self.product(&rows.sizes);
        let flat = self.reshaped(&rows.view, &[&rows.sizes[..], &[depth]].concat(), &[count, depth]);
        let codes = self.kernel_codes(matrix.codes.transposed(&[1, 0]), bits, false);
        let mut inputs = vec![self.real(&flat), self.dequantized(codes, scales, 0)];
        inputs.extend(self.take_integer_bias(epilogue, &flat, scales));
        let sums = self.graph.op_with("Gemm", &inputs, [int("transB", 1)]);
        self.name_unit(&layer.unit.name, rows.view.has_bytes().then_some("QGemm"));
        let sums = self.apart_from_casts(sums, epilogue.linear);
        self.reshape(sums, &[count, channels], &[&rows.sizes[..], &[channels]].concat())
    }

    /// A weight with a matrix for each index of its `batch`, which come first. No cast has such scales.
    fn batched(
        &mut self,
        layer: Layer,
        rows: &Rows,
        matrix: &EncodedMatrix,
        scales: &[f64],
        batch: &[usize],
    ) -> TensorId {
        let (count, depth) = (batch.iter().product::<usize>(), matrix.rows());
        let (channels, units) =
            (matrix.channels() / count, vec![1; (rows.sizes.len() - batch.len()).saturating_sub(1)]);
        let codes = matrix.codes.clone().reshaped(&[depth, count, channels]).transposed(&[1, 0, 2]);
        // PyTorch writes some plain layers so, with the same matrix for the whole batch.
        let is_repeated = (1..count).all(|number| codes.part(number..number + 1) == codes.part(0..1));
        let codes = if is_repeated {
            codes.part(0..1).reshaped(&[depth, channels])
        } else {
            codes.reshaped(&[batch, &units, &[depth, channels]].concat())
        };
        let (codes, zero_point) = self.kernel_codes(codes, matrix.format.bits(), false);

        let has_rows = rows.sizes.len() > batch.len();
        let input = View {
            tensor: self.unsqueeze(rows.view.tensor, &Vec::from_iter((!has_rows).then_some(batch.len()))),
            ..rows.view.clone()
        };
        let scales = without_repeats(Tensor::from_numbers(
            Scalar::F64,
            &[batch, &units, &[1, channels]].concat(),
            scales.to_vec(),
        ));
        let sums = self.integer_sums(layer, node("MatMulInteger", []), &input, (codes, zero_point), &scales);
        self.squeezed(&View::new(sums, 0..batch.len() + 2), &Vec::from_iter((!has_rows).then_some(batch.len()))).tensor
    }

    fn in_blocks(
        &mut self,
        layer: Layer,
        rows: &Rows,
        matrix: &EncodedMatrix,
        size: usize,
        epilogue: &mut Epilogue,
    ) -> TensorId {
        let Blocks { codes, mut parameters, bits } =
            self.blocks(matrix, size, &epilogue.scaled(&vec![1.0; matrix.channels()]));
        let shape = [matrix.channels(), matrix.rows().div_ceil(size), size * usize::from(bits) / 8];
        let codes = match layer.is_tied {
            true => {
                let inputs = [self.graph.constant(codes), self.graph.axes(&shape)];
                self.graph.op("Reshape", &inputs)
            }
            false => self.graph.constant(codes.reshaped(&shape)),
        };
        if let Some(bias) = epilogue.bias.take() {
            parameters.resize(3, self.graph.absent());
            parameters.push(self.graph.floats(&[bias.len()], bias));
        }
        let inputs = [&[self.real(&rows.view), codes], &parameters[..]].concat();
        let form = [
            int("K", matrix.rows()),
            int("N", matrix.channels()),
            int("bits", bits),
            int("block_size", size),
            int("accuracy_level", INTEGER_ACCURACY),
        ];
        let sums = self.graph.op_with("microsoft.MatMulNBits", &inputs, form);
        self.name_kernel(layer, "MatMulNBits");
        sums
    }

    /// Blocks in ONNX's own operators.
    fn weights_alone(&mut self, layer: Layer, rows: &Rows, matrix: &EncodedMatrix, epilogue: &Epilogue) -> TensorId {
        let scalar = if matrix.format.bits() <= 4 { Scalar::int(4) } else { Scalar::I8 };
        let codes = self.graph.constant(matrix.codes.clone().reinterpreted(scalar));
        let scales: Vec<_> =
            matrix.scales.data::<f64>().chunks(matrix.channels()).flat_map(|group| epilogue.scaled(group)).collect();
        let weights = if matrix.groups() == 1 {
            self.dequantized((codes, 0), &scales, 1)
        } else {
            let inputs = [codes, self.graph.floats(matrix.scales.shape(), scales)];
            let form = [int("axis", 0), int("block_size", matrix.rows_per_group)];
            self.graph.typed(node("DequantizeLinear", form), &inputs, Scalar::F32)
        };
        let input = self.real(&rows.view);
        let sums = self.graph.op("MatMul", &[input, weights]);
        self.name_unit(&layer.unit.name, None);
        sums
    }
}

/// `input` itself, unless it has been rounded with a scale for each row.
pub(super) fn before_row_scales(index: &Index, input: Value) -> Value {
    let steps =
        StoredActivation::behind(index, input).filter(|cast| cast.row_scales.is_some()).and_then(|cast| cast.float);
    steps.and_then(|steps| index.definition(steps)).map_or(input, |division| division.operands[0])
}
