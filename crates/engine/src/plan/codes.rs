//! Multiplies the codes of a dot's dequantized operands, and scales the sums, as a runtime with integer kernels does.

use super::graph::Slot;
use super::lowering::Lowering;
use crate::number::integer_range;
use crate::ops::Formula;
use crate::view::View;
use quantize_base::error::Result;
use quantize_ir::{DotDimensions, Operation, Scalar};

/// Sums of more products could overflow.
const MOST_DEPTH: usize = 1 << 15;

/// With fewer weights, the steps around the product take longer than it does.
const FEWEST_WEIGHTS: usize = 1 << 16;

impl Lowering<'_> {
    /// `None` unless the rows are bytes with one scale, and the weights are symmetric bytes with one for each channel.
    pub fn lower_on_codes(&mut self, op: &Operation, [rows, weights]: [Slot; 2]) -> Result<Option<Slot>> {
        let (Some((codes, zero, row_scale)), Some(parts)) =
            (self.cast_bytes(rows), self.graph.quantized_weight(weights))
        else {
            return Ok(None);
        };
        let Some(scales) = self.channel_scales(op, parts) else { return Ok(None) };
        let [one, nothing] = [1.0, 0.0].map(|number| self.graph.constant(View::number(Scalar::F32, number)));
        let rows = self.graph.elementwise(Formula::Dequantize, &[codes, zero, one], Scalar::F32)?;
        let weights = self.graph.elementwise(Formula::Dequantize, &[parts[0], nothing, one], Scalar::F32)?;
        let sums = self.contract(op, [rows, weights], Scalar::I32)?;
        let (sums, scales) = (self.graph.convert(sums, Scalar::F32)?, self.graph.constant(scales));
        let multiply = Formula::of("multiply", op)?.expect("a known function");
        let scales = self.graph.elementwise(multiply, &[scales, row_scale], Scalar::F32)?;
        self.graph.elementwise(multiply, &[sums, scales], Scalar::F32).map(Some)
    }

    /// The codes, the one zero point and the one scale that `slot` is dequantized from.
    fn cast_bytes(&self, slot: Slot) -> Option<(Slot, Slot, Slot)> {
        let (Formula::Dequantize, &[codes, zero, scale]) = self.graph.formula_of(slot)? else { return None };
        let (scalar, number) =
            (self.graph.scalar(codes), |slot| self.graph.value(slot).filter(|view| view.rank() == 0));
        if !scalar.is_integer() || scalar.bytes() != 1 || self.graph.scalar(slot) != Scalar::F32 {
            return None;
        }
        let ((least, greatest), zero_point) = (integer_range(scalar), number(zero)?.splat()?);
        let is_code = zero_point.fract() == 0.0 && (least as f64..=greatest as f64).contains(&zero_point);
        (is_code && number(scale).is_some()).then_some((codes, zero, scale))
    }

    /// The scales of a matrix of codes, in a shape that spreads over the result of `op`.
    fn channel_scales(&self, op: &Operation, parts: [Slot; 3]) -> Option<View> {
        let [codes, zero_points, scales]: [View; 3] = self.graph.values(&parts)?.try_into().ok()?;
        let rank = self.values[op.operands[0]].rank().filter(|_| op.stablehlo() != "convolution")?;
        let axes = DotDimensions::with_left_rank(op, rank).ok().filter(|axes| axes.batching[0].is_empty())?;
        let (&[summed], 2) = (&axes.contracting[1][..], codes.rank()) else { return None };
        let is_plain = zero_points.splat() == Some(0.0) && scales.strides[summed] == 0;
        let mut shape = vec![1; rank];
        shape[rank - 1] = codes.shape[1 - summed];
        (is_plain && codes.shape[summed] <= MOST_DEPTH && codes.len() >= FEWEST_WEIGHTS)
            .then(|| scales.at(summed, 0).broadcast(&[rank - 1], &shape))
    }
}
