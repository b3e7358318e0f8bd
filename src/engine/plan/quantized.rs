//! Lowers operations on quantized types: to the stored integers where that is exact, and
//! otherwise to dequantize, compute and quantize.

use super::graph::Slot;
use super::lowering::Lowering;
use super::stored;
use crate::engine::ops::{self, Formula};
use crate::engine::view::View;
use crate::error::{Result, bail};
use crate::ir::{Granularity, Operation, QuantizedType, Scalar, Tensor, Type, row_major_strides};

impl Lowering<'_> {
    pub fn lower_quantized(&mut self, op: &Operation, mut inputs: Vec<Slot>, results: &[Scalar]) -> Result<Vec<Slot>> {
        let (from, to) = (self.types(&op.operands), self.types(&op.results));
        if op.is_quantize() || op.is_dequantize() {
            let real = self.dequantized(inputs[0], from[0])?;
            return Ok(vec![self.quantized(real, to[0])?]);
        }
        if op.quant() == "scast" {
            return Ok(self.graph.kernel(ops::bitcast(results[0]), &inputs, results));
        }
        let mut parameters = from.iter().chain(&to).filter_map(|ty| ty.quantized());
        let first = parameters.next();
        let is_selection = matches!(
            op.stablehlo(),
            "pad" | "concatenate" | "select" | "dynamic_update_slice" | "dynamic_pad" | "dynamic_gather" | "broadcast"
        );
        let is_per_channel = first.is_some_and(|first| first.granularity != Granularity::Tensor);
        let ignores_values = matches!(op.stablehlo(), "bitcast_convert" | "get_dimension_size" | "sort" | "map");
        let keeps_codes = parameters.all(|other| Some(other) == first) && (is_selection || op.is_data_movement());
        if keeps_codes || ignores_values || is_per_channel && op.is_data_movement() {
            return self.lower_plain(op, inputs, results);
        }
        if !op.regions.is_empty() {
            // A body computes in the type of the results, which may be wider than that of the operands.
            let quantized = (0..from.len()).filter(|&position| from[position].quantized().is_some());
            for (position, result) in quantized.zip(to.iter().cycle()).filter(|_| to.len() == 1) {
                let Some(wanted) = result.element().filter(|&wanted| Some(wanted) != from[position].element()) else {
                    continue;
                };
                let real = self.dequantized(inputs[position], from[position])?;
                inputs[position] = self.quantized(real, &from[position].with_element(wanted.clone()))?;
            }
            return self.lower_plain(op, inputs, results);
        }
        let reals = inputs.iter().zip(&from).map(|(&slot, ty)| self.dequantized(slot, ty)).collect::<Result<_>>()?;
        let outputs = self.lower_plain(op, reals, &to.iter().map(|ty| expressed(ty)).collect::<Result<Vec<_>>>()?)?;
        outputs.into_iter().zip(to).map(|(slot, ty)| self.quantized(slot, ty)).collect()
    }

    /// The real numbers that `slot`, of type `ty`, stands for.
    pub fn dequantized(&mut self, slot: Slot, ty: &Type) -> Result<Slot> {
        let Some(quantized) = ty.quantized() else { return Ok(slot) };
        let real = self.with_parameters(Formula::Dequantize, slot, ty, quantized, Scalar::F32)?;
        self.graph.convert(real, Scalar::Float(quantized.expressed))
    }

    /// The real numbers in `slot` as values of type `ty`.
    pub fn quantized(&mut self, slot: Slot, ty: &Type) -> Result<Slot> {
        let Some(quantized) = ty.quantized() else { return self.graph.convert(slot, stored(ty)?) };
        let (real, storage) = (self.graph.convert(slot, Scalar::F32)?, quantized.storage);
        self.with_parameters(Formula::Quantize(storage.min, storage.max), real, ty, quantized, storage.scalar)
    }

    /// Applies `formula` to `slot` and the zero points and scales of `quantized`.
    pub fn with_parameters(
        &mut self,
        formula: Formula,
        slot: Slot,
        ty: &Type,
        quantized: &QuantizedType,
        result: Scalar,
    ) -> Result<Slot> {
        let zero_points = spread(quantized.zero_points.iter().map(|&zero| zero as f32).collect(), ty, quantized)?;
        let scales = spread(quantized.scales.iter().map(|&scale| scale as f32).collect(), ty, quantized)?;
        let inputs = [slot, self.graph.constant(zero_points), self.graph.constant(scales)];
        self.graph.elementwise(formula, &inputs, result)
    }
}

/// The type that arithmetic on values of type `ty` happens in.
pub fn expressed(ty: &Type) -> Result<Scalar> {
    ty.quantized().map_or_else(|| stored(ty), |quantized| Ok(Scalar::Float(quantized.expressed)))
}

/// One number for each channel or block, in a shape that spreads over a tensor of type `ty`.
fn spread(numbers: Vec<f32>, ty: &Type, quantized: &QuantizedType) -> Result<View> {
    let is_uniform = numbers.iter().all(|number| *number == numbers[0]);
    let list = View::from(Tensor::new(&[numbers.len()], numbers));
    Ok(match (&quantized.granularity, ty.rank(), ty.shape()) {
        _ if is_uniform && list.len() > 0 => list.at(0, 0),
        (Granularity::Axis(axis), Some(rank), _) => list.broadcast(
            &[*axis],
            &(0..rank).map(|other| if other == *axis { list.len() } else { 1 }).collect::<Vec<_>>(),
        ),
        (Granularity::Blocks { grid, .. }, _, Some(shape)) => {
            let sizes = grid.iter().zip(&shape).flat_map(|(&blocks, size)| [blocks, size / blocks.max(1)]);
            let strides = row_major_strides(grid).into_iter().flat_map(|stride| [stride, 0]);
            list.restrided(sizes.collect(), strides.collect(), 0).reshaped(&shape)
        }
        _ => bail!("scales for each channel or block need a tensor of known shape"),
    })
}
