//! Quantized weights, in the layouts that ONNX Runtime's kernels take.

use quantize_onnx::proto::pack;
use rayon::prelude::*;

use super::graph::{TensorId, int, node};
use super::layers::Layer;
use super::sizes::Size;
use super::view::View;
use super::writer::Writer;
use crate::error::Result;
use crate::ir::{Granularity, Operation, Scalar, Tensor};
use crate::rewrite::recipe::EncodedMatrix;
use crate::solve::REDUCED_RANGE;
use crate::targets::raise::grid::U8;

/// A weight for `MatMulNBits` or `GatherBlockQuantized`, with a row for each channel.
pub(super) struct Blocks {
    pub codes: Tensor,
    /// Then the zero points, unless they all lie in the middle of the codes.
    pub parameters: Vec<TensorId>,
    pub bits: u8,
}

impl Writer<'_> {
    /// Signed `codes` as bytes. Narrow ones are packed in the file, and widened as it is loaded.
    pub(super) fn stored_codes(&mut self, codes: Tensor, bits: u8) -> TensorId {
        if bits > 4 || self.options.is_symmetric {
            return self.graph.constant(codes.reinterpreted(Scalar::I8));
        }
        let packed = self.graph.constant(codes.reinterpreted(Scalar::int(4)));
        self.graph.cast(packed, Scalar::I8)
    }

    /// The same for a kernel that multiplies them by unsigned bytes, with their zero point.
    ///
    /// On x86 without VNNI, that kernel adds two products in 16 bits. Codes that could overflow those are stored
    /// unsigned, which takes a slower kernel there.
    pub(super) fn kernel_codes(&mut self, codes: Tensor, bits: u8, is_safe: bool) -> (TensorId, i16) {
        let is_reduced = || codes.data::<i8>().par_iter().all(|&code| i64::from(code).abs() <= REDUCED_RANGE);
        if is_safe || self.options.has_vnni || self.options.is_symmetric || is_reduced() {
            return (self.stored_codes(codes, bits), 0);
        }
        (self.unsigned_codes(&codes), 128)
    }

    pub(super) fn unsigned_codes(&mut self, codes: &Tensor) -> TensorId {
        let shifted: Vec<_> = codes.data::<u8>().iter().map(|code| code ^ 0x80).collect();
        self.graph.constant(Tensor::from_vec(U8, codes.shape(), shifted))
    }

    /// The real numbers of `codes`, which have one of `scales` for each index of `axis`.
    pub(super) fn dequantized(
        &mut self,
        (codes, zero_point): (TensorId, i16),
        scales: &[f64],
        axis: usize,
    ) -> TensorId {
        let shape = [scales.len()];
        let zero_points = Tensor::from_numbers(self.graph.scalar(codes), &shape, vec![zero_point.into(); scales.len()]);
        let inputs = [codes, self.graph.floats(&shape, scales.to_vec()), self.graph.constant(zero_points)];
        self.graph.typed(node("DequantizeLinear", [int("axis", axis)]), &inputs, Scalar::F32)
    }

    /// The bias in steps of the sums, as an integer kernel adds it. `None` if it has too many of those.
    pub(super) fn integer_bias(&mut self, bias: &[f64], input_scale: f32, scales: &[f64]) -> Option<TensorId> {
        let steps: Vec<_> = scales.iter().map(|&scale| f64::from(input_scale * scale as f32)).collect();
        let codes: Vec<_> = bias.iter().zip(&steps).map(|(bias, step)| (bias / step).round()).collect();
        // The solver has made room for it in half the range, ahead of its correction. The sums need less than a quarter.
        if !codes.iter().all(|code| code.abs() < f64::from(i32::MAX / 4 * 3)) {
            return None;
        }
        let codes = self.graph.constant(Tensor::from_numbers(Scalar::I32, &[codes.len()], codes));
        let inputs = [codes, self.graph.floats(&[steps.len()], steps)];
        Some(self.graph.typed(node("DequantizeLinear", [int("axis", 0)]), &inputs, Scalar::F32))
    }

    /// `matrix` with each channel multiplied by one of `factors`.
    pub(super) fn blocks(&mut self, matrix: &EncodedMatrix, size: usize, factors: &[f64]) -> Blocks {
        let (rows, channels, count) = (matrix.rows(), matrix.channels(), matrix.rows().div_ceil(size));
        let bits = matrix.format.bits().next_power_of_two();
        let unsigned = |code: i8| code.cast_unsigned().wrapping_add(1 << (bits - 1));
        let by_channel = matrix.codes.transposed(&[1, 0]);
        let pack_row = |row: &[i8]| {
            let codes: Vec<_> =
                row.iter().copied().chain(std::iter::repeat(0)).take(count * size).map(unsigned).collect();
            pack(&codes, bits.into())
        };
        let codes: Vec<u8> = by_channel.data::<i8>().par_chunks(rows).flat_map_iter(pack_row).collect();

        let places =
            |channel: usize| (0..count).map(move |block| block * size / matrix.rows_per_group * channels + channel);
        let (scales, zero_points) = (matrix.scales.data::<f64>(), matrix.zero_points.data::<i8>());
        let scales =
            (0..channels).flat_map(|channel| places(channel).map(move |place| scales[place] * factors[channel]));
        let mut parameters = vec![self.graph.floats(&[channels, count], scales)];
        if zero_points.iter().any(|&zero_point| zero_point != 0) {
            let of_channel = |channel| {
                pack(&places(channel).map(|place| unsigned(zero_points[place])).collect::<Vec<_>>(), bits.into())
            };
            let packed: Vec<_> = (0..channels).flat_map(of_channel).collect();
            parameters.push(self.graph.constant(Tensor::from_vec(U8, &[channels, packed.len() / channels], packed)));
        }
        Blocks { codes: Tensor::from_vec(U8, &[channels, codes.len() / channels], codes), parameters, bits }
    }

    /// The `rows` of a quantized table, each of the sizes `row`. `None` if `op` reads no such table.
    pub(super) fn look_up(
        &mut self,
        op: &Operation,
        rows: TensorId,
        rank: usize,
        row: &[Size],
    ) -> Result<Option<TensorId>> {
        let Some(layer) = self.layers.of(op) else { return Ok(None) };
        let (matrix, width) = (layer.weight.matrix(), Size::from(layer.weight.rows));
        if self.product(row) != width || self.index.ty(op.operands[0]).element_count() != Some(matrix.codes.len()) {
            return Ok(None);
        }
        let found = if let Some(size) = layer.block_size {
            let Blocks { codes, parameters, bits } = self.blocks(&matrix, size, &vec![1.0; matrix.channels()]);
            let form = [int("bits", bits), int("block_size", size), int("gather_axis", 0), int("quantize_axis", 1)];
            // The kernel takes no single index.
            let rows = self.unsqueeze(rows, &Vec::from_iter((rank == 0).then_some(0)));
            let inputs = [&[self.graph.constant(codes), rows], &parameters[..]].concat();
            let found = self.graph.typed(node("microsoft.GatherBlockQuantized", form), &inputs, Scalar::F32);
            self.name_kernel(layer, "GatherBlockQuantized");
            let found = self.squeezed(&View::new(found, 0..2), &Vec::from_iter((rank == 0).then_some(0))).tensor;
            if matrix.rows().is_multiple_of(size) { found } else { self.part(found, rank, Size::Fixed(0), width) }
        } else if let Some(scales) = channel_scales(&matrix) {
            let codes = self.stored_codes(matrix.codes.transposed(&[1, 0]), matrix.format.bits());
            let codes = self.graph.op("Gather", &[codes, rows]);
            self.name_kernel(layer, "Gather");
            let (codes, scales) = (self.graph.cast(codes, Scalar::F32), self.graph.floats(&[scales.len(), 1], scales));
            let scales = self.graph.op("Gather", &[scales, rows]);
            self.graph.op("Mul", &[codes, scales])
        } else {
            return Ok(None);
        };
        // The lookups keep their sizes, whatever those are.
        let lookups = vec![Size::Open(rows); rank];
        Ok(Some(self.reshape(found, &[&lookups[..], &[width]].concat(), &[&lookups[..], row].concat())))
    }

    /// Records the integer kernel of the node that was appended last, and gives that node the unit's name.
    pub(super) fn name_kernel(&mut self, layer: Layer, kernel: &'static str) {
        self.name_unit(&layer.unit.name, Some(kernel));
    }

    /// For a weight that no integer kernel reads. ONNX Runtime computes these steps once, as it loads the file, while
    /// it would run a `DequantizeLinear` in every call.
    pub(super) fn dequantized_at_load(&mut self, cast: &Operation) -> Result<View> {
        let (stored, ty) = (self.constants.get(cast.operands[0])?, self.index.ty(cast.operands[0]));
        let rank = stored.shape().len();
        let quantized = ty
            .quantized()
            .filter(|ty| ty.storage.scalar.is_integer() && !matches!(ty.granularity, Granularity::Blocks { .. }));
        let quantized = quantized.ok_or_else(|| self.no_operator(cast, &format!("from {ty}")))?;
        let axis = if let Granularity::Axis(axis) = quantized.granularity { Some(axis) } else { None };
        let has_zero_points = quantized.zero_points.iter().any(|&zero_point| zero_point != 0);
        let is_signed_byte = quantized.storage.scalar.bits() <= 8 && !quantized.storage.scalar.is_unsigned();
        let codes = if is_signed_byte {
            self.stored_codes(stored, quantized.storage.bits())
        } else {
            self.graph.constant(stored)
        };
        if let Some(axis) = axis.filter(|_| self.options.is_symmetric && !has_zero_points) {
            return Ok(View::new(self.dequantized((codes, 0), &quantized.scales, axis), 0..rank));
        }

        let shape = axis.map_or(Vec::new(), |axis| [&[quantized.scales.len()], &vec![1; rank - axis - 1][..]].concat());
        let mut values = self.graph.cast(codes, Scalar::F32);
        if has_zero_points {
            let zero_points = quantized.zero_points.iter().map(|&zero_point| zero_point as f64);
            let zero_points = self.graph.constant(Tensor::from_numbers(
                if is_signed_byte { Scalar::I8 } else { Scalar::I32 },
                &shape,
                zero_points,
            ));
            let zero_points = self.graph.cast(zero_points, Scalar::F32);
            values = self.graph.op("Sub", &[values, zero_points]);
        }
        let scales = self.graph.floats(&shape, quantized.scales.iter().copied());
        Ok(View::new(self.graph.op("Mul", &[values, scales]), 0..rank))
    }
}

/// `None` unless each channel has one scale and no zero point, as integer kernels need it.
pub(super) fn channel_scales(matrix: &EncodedMatrix) -> Option<Vec<f64>> {
    let is_centred = matrix.zero_points.data::<i8>().iter().all(|&zero_point| zero_point == 0);
    (matrix.groups() == 1 && is_centred).then(|| matrix.scales.data().to_vec())
}
