//! Lowers operations on quantized types: to the stored integers where that is exact, and
//! otherwise to dequantize, compute and quantize.

use super::graph::Slot;
use super::lowering::Lowering;
use super::stored;
use crate::ops::{self, Formula};
use crate::view::View;
use quantize_base::error::{Result, bail};
use quantize_ir::{FloatKind, Granularity, Operation, QuantizedType, Scalar, Tensor, Type, row_major_strides};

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
        if quantized.expressed == FloatKind::F64 {
            let [zero_points, scales] = self.parameters(ty, quantized, Scalar::F64)?;
            let codes = self.graph.convert(slot, Scalar::F64)?;
            let steps = self.in_f64("subtract", &[codes, zero_points])?;
            return self.in_f64("multiply", &[steps, scales]);
        }
        let real = self.with_parameters(Formula::Dequantize, slot, ty, quantized, Scalar::F32)?;
        self.graph.convert(real, Scalar::Float(quantized.expressed))
    }

    /// The real numbers in `slot` as values of type `ty`.
    pub fn quantized(&mut self, slot: Slot, ty: &Type) -> Result<Slot> {
        let Some(quantized) = ty.quantized() else { return self.graph.convert(slot, stored(ty)?) };
        if quantized.expressed == FloatKind::F64 {
            return self.quantized_in_f64(slot, ty, quantized);
        }
        let (real, storage) = (self.graph.convert(slot, Scalar::F32)?, quantized.storage);
        self.with_parameters(Formula::Quantize(storage.min, storage.max), real, ty, quantized, storage.scalar)
    }

    /// Step by step, since the fused formula computes in `f32`.
    fn quantized_in_f64(&mut self, slot: Slot, ty: &Type, quantized: &QuantizedType) -> Result<Slot> {
        let storage = quantized.storage;
        let [zero_points, scales] = self.parameters(ty, quantized, Scalar::F64)?;
        let [min, max] =
            [storage.min, storage.max].map(|code| self.graph.constant(View::number(Scalar::F64, code as f64)));
        let real = self.graph.convert(slot, Scalar::F64)?;
        let steps = self.in_f64("divide", &[real, scales])?;
        let shifted = self.in_f64("add", &[steps, zero_points])?;
        let mut codes = self.graph.elementwise(Formula::Clamp, &[min, shifted, max], Scalar::F64)?;
        if storage.scalar.is_integer() {
            codes = self.in_f64("round_nearest_even", &[codes])?;
        }
        self.graph.convert(codes, storage.scalar)
    }

    fn in_f64(&mut self, function: &str, inputs: &[Slot]) -> Result<Slot> {
        self.graph.elementwise(Formula::named(function), inputs, Scalar::F64)
    }

    /// The zero points and the scales, as constants of type `scalar` that spread over `ty`.
    fn parameters(&mut self, ty: &Type, quantized: &QuantizedType, scalar: Scalar) -> Result<[Slot; 2]> {
        let zero_points: Vec<_> = quantized.zero_points.iter().map(|&zero| zero as f64).collect();
        let zero_points = spread(&zero_points, scalar, ty, quantized)?;
        let scales = spread(&quantized.scales, scalar, ty, quantized)?;
        Ok([self.graph.constant(zero_points), self.graph.constant(scales)])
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
        let [zero_points, scales] = self.parameters(ty, quantized, Scalar::F32)?;
        self.graph.elementwise(formula, &[slot, zero_points, scales], result)
    }
}

/// The type that arithmetic on values of type `ty` happens in.
pub fn expressed(ty: &Type) -> Result<Scalar> {
    ty.quantized().map_or_else(|| stored(ty), |quantized| Ok(Scalar::Float(quantized.expressed)))
}

/// One number for each channel or block, in a shape that spreads over a tensor of type `ty`.
fn spread(numbers: &[f64], scalar: Scalar, ty: &Type, quantized: &QuantizedType) -> Result<View> {
    let is_uniform = numbers.iter().all(|number| *number == numbers[0]);
    let list = View::from(match scalar {
        Scalar::F64 => Tensor::new(&[numbers.len()], numbers.to_vec()),
        _ => Tensor::new(&[numbers.len()], numbers.iter().map(|&number| number as f32).collect()),
    });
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
