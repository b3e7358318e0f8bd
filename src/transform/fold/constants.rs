//! Replaces operations on constants by the constants that they give.

use std::collections::HashMap;

use crate::engine::Evaluator;
use crate::error::Result;
use crate::ir::{self, Attribute, Elements, Function, Index, Operation, Tensor, Value};
use crate::model::Constants;

/// A quantize op on a constant becomes its codes.
pub fn fold_constant_casts(function: &mut Function) -> Result<()> {
    let index = Index::new(function);
    let evaluator = Evaluator::new(&index);
    let mut folded = HashMap::new();
    for op in function.operations().into_iter().filter(|op| op.is_quantize()) {
        let result = op.results[0];
        if evaluator.is_constant(result) && index.ty(result).shape().is_some() {
            folded.insert(result, evaluator.get(result)?.into());
        }
    }
    replace_by_constants(function, folded)?;
    ir::finish_pass("fold-casts", function)
}

/// A product of constants is no unit, but it would keep a float copy of its weight alive. The first
/// step of an unrolled recurrent layer, which multiplies a state of zeros, is one.
pub fn fold_constant_products(function: &mut Function) -> Result<()> {
    let index = Index::new(function);
    let constants = Constants::new(&index);
    let mut folded = HashMap::new();
    for op in function.operations() {
        if !matches!(op.stablehlo(), "dot" | "dot_general" | "convolution") || !constants.is_plain(op.results[0]) {
            continue;
        }
        let (result, ty) = (op.results[0], index.ty(op.results[0]));
        let (Some(shape), Some(scalar)) = (ty.shape(), ty.scalar()) else { continue };
        if op.operands.iter().any(|&operand| index.splat(operand) == Some(0.0)) {
            folded.insert(result, Elements::splat(&shape, Tensor::zeros(scalar, &[])));
        } else if shape.iter().product::<usize>() < constants.origin(result).map_or(0, Tensor::len) {
            folded.insert(result, constants.get(result)?.into());
        }
    }
    replace_by_constants(function, folded)?;
    ir::finish_pass("fold-products", function)
}

fn replace_by_constants(function: &mut Function, mut folded: HashMap<Value, Elements>) -> Result<()> {
    function.rewrite(|builder, op| {
        match op.results.first().and_then(|result| folded.remove(result)) {
            Some(data) => {
                builder.emit(
                    Operation::new("stablehlo.constant", &[], &op.results).with("value", Attribute::Elements(data)),
                );
            }
            None => builder.push(op),
        }
        Ok(())
    })
}
