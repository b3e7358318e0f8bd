//! Leaves the decoding in float, where a file returns floats. No range then clips an output or rounds a score.
//!
//! A last layer keeps its integer weights and sums, and gives floats, as a layer with dynamic scales does.

use std::collections::{HashMap, HashSet};

use crate::error::Result;
use crate::ir::{self, Convolution, DotDimensions, Function, Index, Operation, Scalar, Storage, Value, other_axes};
use crate::model::Constants;
use crate::model::units::{decoding_values, marks};
use crate::targets::raise::grid::I16;

/// A last layer whose kernel finds the scales of its input as it runs.
pub struct ScaledAtRunTime {
    pub result: Value,
    /// The operand that is its input.
    pub side: usize,
    /// The axes of the input along which each index has its own scale.
    pub row_axes: Vec<usize>,
}

/// Takes out the casts that follow the last layers.
pub fn leave_in_float(function: &mut Function) -> Result<Vec<ScaledAtRunTime>> {
    let index = Index::new(function);
    let constants = Constants::new(&index);
    let is_layer = |op: &Operation| op.attribute(marks::BITS).is_some() && op.stablehlo() != "gather";
    let decoding = decoding_values(function, is_layer);
    let is_decoding = |op: &&Operation| op.results.first().is_some_and(|result| decoding.contains(result));
    let operations = || function.body().operations.iter().filter(is_decoding);

    // The last step of a recurrent layer has to stay like the others, or it could not be part of their loop.
    if operations().any(|op| is_layer(op) && is_recurrent_step(&index, op)) {
        return Ok(Vec::new());
    }

    let (mut scaled, mut kept, mut uncast) = (Vec::new(), HashSet::new(), HashMap::new());
    for op in operations().filter(|op| is_layer(op)) {
        let Some(layer) = with_float_result(&constants, op) else {
            kept.extend(cast_after(&index, op.results[0]));
            continue;
        };
        let input = op.operands[layer.side];
        let source = index.source(input, |op| op.is_quantize() || op.is_dequantize());
        if function.arguments().contains(&source) && index.only_reader(input).is_some() {
            uncast.insert(input, source);
        }
        scaled.push(layer);
    }
    for op in operations().filter(|op| op.is_dequantize() && !constants.is_constant(op.results[0])) {
        let cast =
            index.definition(op.operands[0]).filter(|cast| cast.is_quantize() && !kept.contains(&cast.results[0]));
        if let Some(cast) = cast.filter(|cast| index.ty(cast.operands[0]) == index.ty(op.results[0])) {
            uncast.insert(op.results[0], cast.operands[0]);
        }
    }
    function.replace_uses(&uncast);
    ir::finish_pass("float-decoding", function)?;
    Ok(scaled)
}

/// True if `layer` has 16-bit inputs, and other layers have its weight.
fn is_recurrent_step(index: &Index, layer: &Operation) -> bool {
    let is_wide = storage_of(index, layer.operands[0]).is_some_and(|storage| storage.scalar == I16);
    is_wide && index.readers(layer.operands[1]).filter(|op| op.attribute(marks::BITS).is_some()).count() > 1
}

/// Of the codes that `value` is dequantized from.
fn storage_of(index: &Index, value: Value) -> Option<Storage> {
    let cast = index.definition(index.source(value, |op| op.is_data_movement() || op.stablehlo() == "convert"))?;
    Some(index.ty(*cast.operands.first().filter(|_| cast.is_dequantize())?).quantized()?.storage)
}

/// `None` unless XNNPACK has a kernel for `op` that gives floats, and is about as quick as the one that gives codes.
fn with_float_result(constants: &Constants, op: &Operation) -> Option<ScaledAtRunTime> {
    let index = constants.index;
    let side = [0, 1].into_iter().find(|&side| constants.is_constant(op.operands[1 - side]))?;
    let (input, weights) = (storage_of(index, op.operands[side])?, storage_of(index, op.operands[1 - side])?);
    let row_axes = if op.stablehlo() == "convolution" {
        let convolution = Convolution::of(op).ok()?;
        let is_plain = convolution.feature_groups == 1 && convolution.input_dilation.iter().all(|&gap| gap == 1);
        // That kernel takes a whole byte for each weight.
        let fits = side == 0 && is_plain && convolution.strides.len() <= 2 && weights.max > 7;
        fits.then(|| vec![convolution.dimensions.input_batch])?
    } else {
        let dot = DotDimensions::of(op, &index.function.values).ok()?;
        other_axes(index.ty(op.operands[side]).rank()?, &dot.contracting[side])
    };
    (input.scalar == Scalar::I8).then_some(ScaledAtRunTime { result: op.results[0], side, row_axes })
}

/// The codes that a layer's `result` becomes, after its bias and activation.
fn cast_after(index: &Index, mut result: Value) -> Option<Value> {
    loop {
        let op = index.only_reader(result)?;
        result = *op.results.first()?;
        if op.is_quantize() {
            return Some(result);
        }
    }
}
