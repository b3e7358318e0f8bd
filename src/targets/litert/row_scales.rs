//! Dynamic scales, which LiteRT's kernels find for themselves.

use std::collections::HashMap;

use crate::error::Result;
use crate::ir::{self, Attribute, Builder, Function, Index, Operation, Value, other_axes};
use crate::model::units::marks::Step;
use crate::solve::LEAST_ROW_PEAK;

/// Takes out the operations that scale and round each row.
pub fn leave_to_kernels(function: &mut Function) -> Result<()> {
    let index = Index::new(function);
    let rescales = function.operations().into_iter().filter(|op| Step::of(op) == Some(Step::Rescale));
    let unrounded = rescales.map(|op| (op.results[0], rows_behind(&index, op))).collect();
    function.replace_uses(&unrounded);
    ir::finish_pass("remove-row-scales", function)
}

/// LiteRT's scales span each row from its least to its largest value, where ours are symmetric.
pub fn round_as_kernels_do(function: &mut Function) -> Result<()> {
    let (index, mut rows_of) = (Index::new(function), HashMap::new());
    for op in function.operations().into_iter().filter(|op| Step::of(op) == Some(Step::Rescale)) {
        let spread = index.definition(op.operands[1]).and_then(|op| op.attribute("broadcast_dimensions"));
        if let Some(row_axes) = spread.and_then(Attribute::as_axes) {
            rows_of.insert(op.results[0], (rows_behind(&index, op), row_axes));
        }
    }
    function.rewrite(|builder, op| {
        match op.results.first().and_then(|result| rows_of.get(result)) {
            Some((rows, row_axes)) => {
                let rounded = round_rows(builder, *rows, row_axes);
                builder.define(op.results[0], rounded);
            }
            None => builder.push(op),
        }
        Ok(())
    })
}

/// What was divided by its row scales and cast, before `rescale` has multiplied by them again.
fn rows_behind(index: &Index, rescale: &Operation) -> Value {
    let steps = index.source(rescale.operands[0], |op| op.is_quantize() || op.is_dequantize());
    index.definition(steps).map_or(steps, |division| division.operands[0])
}

/// `rows` on a grid of 8 bits for each index of `row_axes`.
pub fn round_rows(builder: &mut Builder, rows: Value, row_axes: &[usize]) -> Value {
    let summed = other_axes(builder.dims(rows).len(), row_axes);
    let highest = builder.reduce("stablehlo.maximum", rows, 0.0, &summed);
    let lowest = builder.reduce("stablehlo.minimum", rows, 0.0, &summed);
    let width = builder.binary("stablehlo.subtract", highest, lowest);
    let width = builder.binary_with("stablehlo.maximum", width, LEAST_ROW_PEAK.into());
    let scales = builder.binary_with("stablehlo.divide", width, 255.0);
    let scales = builder.broadcast_like(scales, row_axes, rows);
    let steps = builder.binary("stablehlo.divide", rows, scales);
    let codes = builder.unary("stablehlo.round_nearest_even", steps);
    builder.binary("stablehlo.multiply", codes, scales)
}
