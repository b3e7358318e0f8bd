//! `--quantize-state`: the state crosses calls as plain `i8`, with fixed symmetric scales.
//!
//! A state of zeros still stands for zeros. Where a call writes a few positions into a cache, only
//! those are rounded, and the others keep their codes.

use std::collections::HashMap;

use super::Wiring;
use super::cache::update_of;
use crate::error::Result;
use crate::ir::{
    self, Attribute, Builder, Function, Index, Operation, Scalar, Tensor, Type, Value, other_axes, row_major_strides,
};
use crate::model::Model;

/// On an argument or a result: what one step of its codes stands for, in a shape that spreads over it.
const SCALES: &str = "quantize.scales";

const TOP_CODE: f64 = 127.0;

#[derive(Clone, Debug)]
pub struct NarrowState {
    pub wiring: Wiring,
    /// By slot. One that holds no floats stays as it is.
    pub scales: Vec<Option<SlotScales>>,
}

#[derive(Clone, Debug)]
pub struct SlotScales {
    /// The axes along which the scales vary, and their sizes.
    axes: Vec<usize>,
    sizes: Vec<usize>,
    rank: usize,
    /// The largest magnitude at each index of `axes`.
    peaks: Vec<f32>,
}

impl SlotScales {
    /// Every channel of every head gets its own. The rows of a batch and the positions share them.
    pub fn new(ty: &Type, batch: usize, position_axis: Option<usize>) -> Option<Self> {
        let dims = ty.dims().filter(|_| ty.is_float())?;
        let batch_axis = dims.iter().position(|&dim| dim.is_none_or(|size| size == batch));
        let varies = |&axis: &usize| ![batch_axis, position_axis].contains(&Some(axis)) && dims[axis] > Some(1);
        let axes: Vec<_> = (0..dims.len()).filter(varies).collect();
        let sizes: Vec<_> = axes.iter().filter_map(|&axis| dims[axis]).collect();
        Some(Self { peaks: vec![0.0; sizes.iter().product()], axes, sizes, rank: dims.len() })
    }

    pub fn observe(&mut self, state: &Tensor) {
        let others = other_axes(self.rank, &self.axes);
        let rows = state.transposed(&[&others[..], &self.axes].concat());
        for row in rows.to_f32().chunks(self.peaks.len()) {
            for (peak, value) in self.peaks.iter_mut().zip(row) {
                *peak = peak.max(if value.is_finite() { value.abs() } else { 0.0 });
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for (peak, theirs) in self.peaks.iter_mut().zip(&other.peaks) {
            *peak = peak.max(*theirs);
        }
    }

    fn steps(&self) -> Vec<f64> {
        /// New text reaches a little further than the samples did.
        const HEADROOM: f64 = 1.1;
        /// A channel that the samples hardly moved may move elsewhere.
        const LEAST_SHARE: f32 = 1.0 / 16.0;
        let mut sorted = self.peaks.clone();
        sorted.sort_by(f32::total_cmp);
        let least = (sorted[sorted.len() / 2] * LEAST_SHARE).max(1e-20);
        self.peaks.iter().map(|peak| f64::from((f64::from(peak.max(least)) * HEADROOM / TOP_CODE) as f32)).collect()
    }

    fn to_attribute(&self) -> Attribute {
        let mut shape = vec![1; self.rank];
        for (&axis, &size) in self.axes.iter().zip(&self.sizes) {
            shape[axis] = size;
        }
        Tensor::from_numbers(Scalar::F32, &shape, self.steps()).into()
    }

    /// `axes` are where those of the scales lie in `real`.
    fn quantize(&self, builder: &mut Builder, real: Value, axes: &[usize]) -> Value {
        let mut value = builder.convert(real, Scalar::F32);
        value = builder.per_channel("stablehlo.divide", value, axes, self.steps());
        value = builder.binary_with("stablehlo.maximum", value, -TOP_CODE);
        value = builder.binary_with("stablehlo.minimum", value, TOP_CODE);
        value = builder.unary("stablehlo.round_nearest_even", value);
        builder.convert(value, Scalar::I8)
    }

    /// Makes `real` the values that `codes` stand for.
    fn dequantize(&self, builder: &mut Builder, codes: Value, real: Value) {
        let mut value = builder.convert(codes, Scalar::F32);
        value = builder.per_channel("stablehlo.multiply", value, &self.axes, self.steps());
        value = builder.convert(value, builder.values[real].scalar().unwrap_or(Scalar::F32));
        builder.define(real, value);
    }
}

/// An operation that writes into a state's argument, and can do so on the codes.
struct Update<'a> {
    scales: &'a SlotScales,
    /// The position of the operand that holds the new values, and the axes of the scales in it.
    operand: usize,
    axes: Vec<usize>,
}

impl NarrowState {
    pub fn apply(&self, model: &mut Model) -> Result<()> {
        let (mut arguments, mut results) = (Vec::new(), Vec::new());
        for (number, (entry, ports)) in model.entries().iter().zip(&self.wiring.ports).enumerate() {
            for (position, scales) in self.narrowed(&ports.arguments) {
                model.mark_argument(number, position, SCALES, scales.to_attribute());
                arguments.push((entry.arguments.start + position, scales));
            }
            for (position, scales) in self.narrowed(&ports.results) {
                model.mark_result(number, position, SCALES, scales.to_attribute());
                results.push((entry.results.start + position, scales));
            }
        }
        narrow(&mut model.function, &arguments, &results)
    }

    fn narrowed(&self, slots: &[Option<usize>]) -> Vec<(usize, &SlotScales)> {
        let scales_at = |(position, slot): (usize, &Option<usize>)| Some((position, self.scales[(*slot)?].as_ref()?));
        slots.iter().enumerate().filter_map(scales_at).collect()
    }
}

fn narrow(function: &mut Function, arguments: &[(usize, &SlotScales)], results: &[(usize, &SlotScales)]) -> Result<()> {
    let updates = updates_of(function, arguments);
    // For each float value that has them: its codes, and the scales that those are for.
    let mut codes_of: HashMap<Value, (Value, &SlotScales)> = HashMap::new();
    let Function { region, values, result_types, .. } = function;
    let (body, mut builder) = (&mut region.blocks[0], Builder::new(values));
    for &(position, scales) in arguments {
        let real = body.arguments[position];
        let codes = builder.values.add(builder.ty(real).with_element(Scalar::I8));
        scales.dequantize(&mut builder, codes, real);
        body.arguments[position] = codes;
        codes_of.insert(real, (codes, scales));
    }
    for mut op in std::mem::take(&mut body.operations) {
        builder.stand_in_for(&op);
        if op.name == "func.return" {
            for &(position, scales) in results {
                let real = op.operands[position];
                let known = codes_of.get(&real).filter(|(_, earlier)| std::ptr::eq(*earlier, scales));
                op.operands[position] =
                    known.map_or_else(|| scales.quantize(&mut builder, real, &scales.axes), |earlier| earlier.0);
                result_types[position] = builder.ty(op.operands[position]);
            }
        }
        match op.results.first().and_then(|result| Some((*result, updates.get(result)?))) {
            Some((real, update)) => {
                let old_codes = codes_of[&op.operands[0]].0;
                codes_of.insert(real, (update.emit(&mut builder, op, old_codes), update.scales));
            }
            None => builder.push(op),
        }
    }
    body.operations = builder.finish();
    ir::finish_pass("narrow-state", function)
}

/// By their results.
fn updates_of<'a>(function: &Function, arguments: &[(usize, &'a SlotScales)]) -> HashMap<Value, Update<'a>> {
    let index = Index::new(function);
    let states: HashMap<_, _> =
        arguments.iter().map(|&(position, slot_scales)| (function.arguments()[position], slot_scales)).collect();
    let update_by = |op: &Operation| {
        let (&scales, (update, update_axes)) = (states.get(op.operands.first()?)?, update_of(&index, op)?);
        let axes: Vec<_> = scales.axes.iter().map(|&axis| update_axes[axis]).collect::<Option<_>>()?;
        let dims = index.ty(update).dims()?;
        let covers_scales = axes.iter().zip(&scales.sizes).all(|(&axis, &size)| dims[axis] == Some(size));
        let operand = op.operands.iter().rposition(|&operand| operand == update).filter(|_| covers_scales)?;
        Some((op.results[0], Update { scales, operand, axes }))
    };
    function.body().operations.iter().filter_map(update_by).collect()
}

impl Update<'_> {
    /// Emits `op` on codes, and returns the new ones.
    fn emit(&self, builder: &mut Builder, mut op: Operation, old_codes: Value) -> Value {
        let real = op.results[0];
        let codes = builder.values.add(builder.ty(real).with_element(Scalar::I8));
        op.operands[self.operand] = self.scales.quantize(builder, op.operands[self.operand], &self.axes);
        (op.operands[0], op.results[0]) = (old_codes, codes);
        for region in &mut op.regions {
            let code = Type::tensor(&[], Scalar::I8);
            *region = builder.region(&[code.clone(), code], |_, pair| vec![pair[1]]);
        }
        builder.push(op);
        self.scales.dequantize(builder, codes, real);
        codes
    }
}

/// What result `position` of `function` stands for, if that is `tensor`.
pub fn real_values(function: &Function, position: usize, tensor: Tensor) -> Tensor {
    let scales = function.result_attributes.get(position).and_then(|attributes| attributes.get(SCALES)?.as_elements());
    let spreads = |shape: &[usize]| {
        shape.len() == tensor.shape().len()
            && shape.iter().zip(tensor.shape()).all(|(scale_size, size)| *scale_size == 1 || scale_size == size)
    };
    let Some(scales) = scales.filter(|scales| spreads(scales.shape())) else { return tensor };
    let stride = |(stride, &size): (usize, &usize)| if size == 1 { 0 } else { stride };
    let strides: Vec<_> = row_major_strides(scales.shape()).into_iter().zip(scales.shape()).map(stride).collect();
    let spread = scales.to_tensor().strided(tensor.shape(), &strides, 0);
    Tensor::new(tensor.shape(), tensor.to_f32().iter().zip(&*spread.to_f32()).map(|(code, step)| code * step).collect())
}
