//! The module that computes what a file computes, for the report to measure.

use std::collections::HashMap;

use super::{IoType, Options, decoding, row_scales};
use crate::error::Result;
use crate::ir::{self, Function, Index, Scalar};
use crate::model::{Model, layers};
use crate::targets::raise::grid::{Grid, I16};

pub fn as_it_runs(model: &Model, options: Options) -> Result<Model> {
    let mut model = model.clone();
    let function = &mut model.function;
    layers::unroll_rolled(function)?;
    row_scales::round_as_kernels_do(function)?;
    if !options.needs_static_scales() {
        round_last_inputs(function)?;
    }
    if options.io_type != IoType::Float {
        narrow_results(function)?;
    }
    ir::finish_pass("litert-scales", function)?;
    Ok(model)
}

fn round_last_inputs(function: &mut Function) -> Result<()> {
    let layers: HashMap<_, _> =
        decoding::leave_in_float(function)?.into_iter().map(|layer| (layer.result, layer)).collect();
    function.rewrite(|builder, mut op| {
        if let Some(layer) = op.results.first().and_then(|result| layers.get(result)) {
            op.operands[layer.side] = row_scales::round_rows(builder, op.operands[layer.side], &layer.row_axes);
        }
        builder.push(op);
        Ok(())
    })
}

/// A result of 16 bits, such as a recurrent state, leaves the file as bytes.
fn narrow_results(function: &mut Function) -> Result<()> {
    let index = Index::new(function);
    let mut steps = HashMap::new();
    for &result in function.body().returned() {
        let codes =
            index.source(result, |op| op.is_dequantize() || op.is_data_movement() || op.stablehlo() == "convert");
        let grid = index.ty(codes).quantized().and_then(|ty| Grid::of(ty)).filter(|grid| grid.scalar == I16);
        steps.extend(grid.map(|grid| (result, f64::from(Grid::covering(grid.range(), Scalar::I8).scale))));
    }
    function.rewrite(|builder, mut op| {
        for operand in op.operands.iter_mut().filter(|_| op.name == "func.return") {
            let Some(&step) = steps.get(operand) else { continue };
            let scaled = builder.binary_with("stablehlo.divide", *operand, step);
            let codes = builder.unary("stablehlo.round_nearest_even", scaled);
            *operand = builder.binary_with("stablehlo.multiply", codes, step);
        }
        builder.push(op);
        Ok(())
    })
}
