//! Multiplies the codes of a dot's dequantized operands, and scales the sums, as a runtime with integer kernels does.

use std::collections::HashMap;

use super::graph::Slot;
use super::lowering::Lowering;
use crate::ops::Formula;
use crate::view::View;
use quantize_base::error::Result;
use quantize_ir::{Attribute, DotDimensions, FloatKind, Function, Granularity, Operation, Scalar};

/// Sums of more products could overflow.
const MOST_DEPTH: usize = 1 << 15;

/// With fewer weights, the steps around the product take longer than it does.
const FEWEST_WEIGHTS: usize = 1 << 16;

/// The step between the values of a dot's left operand, if those are dequantized bytes.
const ROW_SCALE: &str = "engine.row_scale";

/// Marks the dots of `function` that may run on codes. A mark outlasts a cut between the cast and the dot, so that
/// results do not depend on where a function is cut.
pub fn mark_cast_rows(function: &mut Function) {
    let (values, mut scales) = (function.values.clone(), HashMap::new());
    function.body_mut().walk_mut(&mut |op| {
        let Some(&first) = op.operands.first() else { return };
        if let Some(ty) = values[first].quantized().filter(|_| op.is_dequantize()) {
            let is_byte = ty.storage.scalar.is_integer() && ty.storage.scalar.bytes() == 1;
            if is_byte && ty.granularity == Granularity::Tensor && ty.expressed == FloatKind::F32 {
                scales.insert(op.results[0], ty.scales[0]);
            }
        } else if let ("dot" | "dot_general", Some(&scale)) = (op.stablehlo(), scales.get(&first)) {
            op.attributes.set(ROW_SCALE, Attribute::Float(scale.to_bits(), FloatKind::F64));
        }
    });
}

impl Lowering<'_> {
    /// `None` unless `op` is marked, and its weights are symmetric bytes with a scale for each channel.
    pub fn lower_on_codes(&mut self, op: &Operation, [rows, weights]: [Slot; 2]) -> Result<Option<Slot>> {
        let row_scale = op.attribute(ROW_SCALE).and_then(Attribute::as_float);
        let (Some(row_scale), Some(parts)) = (row_scale, self.graph.quantized_weight(weights)) else { return Ok(None) };
        let Some(scales) = self.channel_scales(op, parts) else { return Ok(None) };
        let [one, nothing, row_scale] =
            [1.0, 0.0, row_scale].map(|number| self.graph.constant(View::number(Scalar::F32, number)));
        let rows = self.graph.elementwise(Formula::Quantize(-255, 255), &[rows, nothing, row_scale], Scalar::I32)?;
        let rows = self.graph.convert(rows, Scalar::F32)?;
        let weights = self.graph.elementwise(Formula::Dequantize, &[parts[0], nothing, one], Scalar::F32)?;
        let sums = self.contract(op, [rows, weights], Scalar::I32)?;
        let (sums, scales) = (self.graph.convert(sums, Scalar::F32)?, self.graph.constant(scales));
        let multiply = Formula::of("multiply", op)?.expect("a known function");
        let scales = self.graph.elementwise(multiply, &[scales, row_scale], Scalar::F32)?;
        self.graph.elementwise(multiply, &[sums, scales], Scalar::F32).map(Some)
    }

    /// The scales of a matrix of codes, in a shape that spreads over the result of `op`.
    fn channel_scales(&self, op: &Operation, parts: [Slot; 3]) -> Option<View> {
        let [codes, zero_points, scales]: [View; 3] = self.graph.values(&parts)?.try_into().ok()?;
        let rank = self.values[op.operands[0]].rank()?;
        let axes = DotDimensions::with_left_rank(op, rank).ok().filter(|axes| axes.batching[0].is_empty())?;
        let (&[summed], 2) = (&axes.contracting[1][..], codes.rank()) else { return None };
        let is_plain = zero_points.splat() == Some(0.0) && scales.strides[summed] == 0;
        let mut shape = vec![1; rank];
        shape[rank - 1] = codes.shape[1 - summed];
        (is_plain && codes.shape[summed] <= MOST_DEPTH && codes.len() >= FEWEST_WEIGHTS)
            .then(|| scales.at(summed, 0).broadcast(&[rank - 1], &shape))
    }
}
