//! Lowers dots and convolutions on floats, integers and quantized types.

use std::sync::Arc;

use super::graph::{Slot, Work};
use super::lowering::Lowering;
use super::quantized::expressed;
use super::stored;
use super::weights::matrix_shape;
use crate::number::integer_range;
use crate::ops::{Contraction, Formula, Held, sums_in_f32};
use crate::view::View;
use quantize_base::error::Result;
use quantize_ir::{Attribute, Convolution, DotDimensions, Granularity, Operation, QuantizedType, Scalar, Type};

impl Lowering<'_> {
    pub fn lower_contraction(&mut self, op: &Operation, inputs: &[Slot]) -> Result<Slot> {
        if let Some(merged) = self.with_margins(op) {
            self.graph.origin = Arc::new(merged.clone());
            return self.lower_contraction(&merged, &self.read(&merged.operands));
        }
        let (from, to) = (self.types(&op.operands), &self.values[op.results[0]]);
        if is_integer_product(from[0], from[1], to) {
            let mut centered = [0; 2];
            for ((slot, &input), (ty, quantized)) in
                centered.iter_mut().zip(inputs).zip(from.iter().filter_map(|ty| Some((ty, ty.quantized()?))))
            {
                let unscaled =
                    QuantizedType { scales: vec![1.0; quantized.scales.len()].into(), ..(**quantized).clone() };
                *slot = self.with_parameters(Formula::Dequantize, input, ty, &unscaled, Scalar::F32)?;
            }
            return self.contract(op, centered, stored(to)?);
        }
        let result = expressed(to)?;
        let mut operands = [self.dequantized(inputs[0], from[0])?, self.dequantized(inputs[1], from[1])?];
        if result.is_integer()
            && result.bits() <= 32
            && let [Some(lhs), Some(rhs)] = operands.map(|slot| self.bytes_behind(slot))
        {
            operands = [self.graph.convert(lhs, Scalar::F32)?, self.graph.convert(rhs, Scalar::F32)?];
            let sums = self.contract(op, operands, Scalar::I32)?;
            return self.graph.convert(sums, result);
        }
        if result == Scalar::F32
            && let Some(scaled) = self.lower_on_codes(op, operands)?
        {
            return self.quantized(scaled, to);
        }
        let sums = if sums_in_f32(result) { Scalar::F32 } else { result };
        let operands = [self.graph.convert(operands[0], sums)?, self.graph.convert(operands[1], sums)?];
        let sums = self.contract(op, operands, sums)?;
        let rounded = self.graph.convert(sums, result)?;
        self.quantized(rounded, to)
    }

    /// The slot of integers of at most 8 bits that `slot` is, or was widened from.
    fn bytes_behind(&self, slot: Slot) -> Option<Slot> {
        let is_byte = |slot| self.graph.scalar(slot).is_integer() && self.graph.scalar(slot).bytes() == 1;
        match self.graph.formula_of(slot) {
            _ if is_byte(slot) => Some(slot),
            Some((Formula::Convert, &[source])) if is_byte(source) && self.graph.scalar(slot).bits() == 32 => {
                Some(source)
            }
            _ => None,
        }
    }

    /// `f32` operands with an integer `result` must hold integers up to 255 in magnitude.
    pub fn contract(&mut self, op: &Operation, [lhs, rhs]: [Slot; 2], result: Scalar) -> Result<Slot> {
        if let Some((held, shape)) = self.read_as_stored(op, rhs).filter(|_| result == Scalar::F32) {
            let mut contraction = Contraction::new(self.graph.origin.clone(), result, true, self.precision)?;
            let stand_in = self.graph.constant(contraction.hold_as_stored(held, &shape));
            let work = Work::Contraction(Box::new(contraction), self.shape_rule(op));
            return Ok(self.graph.push(work, &[lhs, stand_in], &[result], false)[0]);
        }
        let rhs = match self.graph.narrow_weight(rhs).and_then(|halves| self.graph.value(halves)) {
            Some(halves) => self.graph.constant(halves.to_checked_tensor()?.widened().into()),
            None => self.with_groups_spread(rhs)?,
        };
        let weights = self.graph.quantized_weight(rhs).map_or(vec![rhs], Vec::from);
        let is_constant = self.graph.values(&weights).is_some();
        let mut contraction = Contraction::new(self.graph.origin.clone(), result, is_constant, self.precision)?;
        let (rule, mut inputs) = (self.shape_rule(op), [vec![lhs], weights].concat());
        let fold = |views: Vec<_>| contraction.run(&views, &rule.result_of(&views[..2]).ok()?).ok();
        if let Some(view) = self.graph.values(&inputs).and_then(fold) {
            return Ok(self.graph.constant(view));
        }
        if let Some(stand_in) = self.graph.value(rhs).and_then(|weights| contraction.hold(weights, &self.spare_bytes)) {
            inputs[1] = self.graph.constant(stand_in);
        }
        Ok(self.graph.push(Work::Contraction(Box::new(contraction), rule), &inputs, &[result], false)[0])
    }

    /// The weight in `rhs` and its shape, if `op` can read it without spreading it out first.
    fn read_as_stored(&self, op: &Operation, rhs: Slot) -> Option<(Held, Vec<usize>)> {
        if op.stablehlo() == "convolution" {
            return None;
        }
        if let Some(halves) = self.graph.narrow_weight(rhs).and_then(|halves| self.graph.value(halves)) {
            return Some((Held::Floats(halves.clone()), halves.shape.clone()));
        }
        let parts = self.grouped.get(&rhs)?;
        let axes = DotDimensions::with_left_rank(op, self.values[op.operands[0]].rank()?).ok()?;
        let is_plain = axes.batching[1].is_empty() && axes.contracting[1] == [0];
        is_plain.then(|| (Held::Groups(parts.clone()), matrix_shape(&parts[0]).to_vec()))
    }

    /// Notes `op` if it only puts zeros around a tensor, which a convolution does without a copy.
    pub fn note_margins(&mut self, op: &Operation, inputs: &[Slot]) {
        let list = |name| op.attribute(name).and_then(Attribute::as_axes);
        let is_zero =
            self.graph.value(inputs[1]).and_then(View::splat) == Some(0.0) && self.values[op.results[0]].is_float();
        if let (Some(low), Some(high), Some(interior)) =
            (list("edge_padding_low"), list("edge_padding_high"), list("interior_padding"))
            && is_zero
            && interior.iter().all(|&gap| gap == 0)
        {
            let margins = low.into_iter().zip(high).map(|(low, high)| [low as i64, high as i64]).collect();
            self.margins.insert(op.results[0], (op.operands[0], margins));
        }
    }

    /// A convolution that does the work of the `pad` before it as well as that of `op`.
    fn with_margins(&self, op: &Operation) -> Option<Operation> {
        let (source, margins) = self.margins.get(&op.operands[0])?;
        let mut convolution = Convolution::of(op).ok()?;
        let axes = &convolution.dimensions;
        let is_spatial = margins.len() == axes.input_spatial.len() + 2
            && [axes.input_batch, axes.input_feature].iter().all(|&axis| margins.get(axis) == Some(&[0, 0]));
        for (ends, &axis) in convolution.padding.iter_mut().zip(&axes.input_spatial) {
            *ends = [ends[0].checked_add(margins.get(axis)?[0])?, ends[1].checked_add(margins[axis][1])?];
        }
        if !is_spatial || convolution.input_dilation.iter().any(|&step| step != 1) {
            return None;
        }
        let mut merged = op.clone();
        merged.operands[0] = *source;
        convolution.write_to(&mut merged);
        Some(merged)
    }
}

/// Whether the result's codes are the plain sums of products of the operands' centred bytes.
fn is_integer_product(lhs: &Type, rhs: &Type, result: &Type) -> bool {
    let (Some(lhs), Some(rhs), Some(result)) = (lhs.quantized(), rhs.quantized(), result.quantized()) else {
        return false;
    };
    let is_byte = |side: &QuantizedType| {
        let scalar = side.storage.scalar;
        scalar.is_integer() && scalar.bytes() == 1 && {
            let (least, greatest) = integer_range(scalar);
            side.zero_points.iter().all(|&zero| (least..=greatest).contains(&zero.into()))
        }
    };
    let is_product = |(result, rhs): (&f64, &f64)| (lhs.scales[0] * rhs / result - 1.0).abs() < 1e-6;
    is_byte(lhs)
        && is_byte(rhs)
        && lhs.granularity == Granularity::Tensor
        && !matches!(rhs.granularity, Granularity::Blocks { .. })
        && (result.storage.scalar == Scalar::I32 && result.zero_points.iter().all(|&zero| zero == 0))
        && (result.scales.len() == rhs.scales.len() && result.scales.iter().zip(&rhs.scales).all(is_product))
}
