//! Replaces a quantize op on a constant by the integer constant that it gives.

use std::collections::HashMap;

use crate::engine::Evaluator;
use crate::error::Result;
use crate::ir::{Function, Index, Operation};

pub fn fold_constant_casts(function: &mut Function) -> Result<()> {
    let mut codes = HashMap::new();
    let index = Index::new(function);
    let evaluator = Evaluator::new(&index);
    for op in function.operations().into_iter().filter(|op| op.is_quantize()) {
        let result = op.results[0];
        if evaluator.is_constant(result) && index.ty(result).shape().is_some() {
            codes.insert(result, evaluator.get(result)?);
        }
    }
    function.rewrite(|builder, op| {
        match op.results.first().and_then(|result| codes.remove(result)) {
            Some(codes) => {
                _ = builder.emit(Operation::new("stablehlo.constant", &[], &op.results).with("value", codes.into()))
            }
            None => builder.push(op),
        }
        Ok(())
    })?;
    function.remove_dead_code();
    Ok(())
}
