//! Respells PyTorch's guard around a masked softmax, whose comparison and choice are slow in runtimes.
//!
//! A row is masked all through only if its mask is, so the guard can look at the mask, which all heads and
//! layers share. With a finite sentinel such a row gives no NaN, and a product can zero it.

use std::collections::{HashMap, HashSet};

use crate::error::Result;
use crate::ir::{self, Function, Index, Scalar};
use crate::model::Constants;
use crate::model::patterns::SoftmaxGuard;
use crate::model::units::Masks;

const FINITE_SENTINEL: f64 = -1e30;

pub fn guard_on_masks(function: &mut Function) -> Result<()> {
    let index = Index::new(function);
    let (constants, masks) = (Constants::new(&index), Masks::find(&index));
    let (mut sums, mut comparisons, mut selects) = (HashSet::new(), HashMap::new(), HashSet::new());
    for op in function.operations() {
        let Some(guard) = SoftmaxGuard::of(&constants, op) else { continue };
        let Some(sum) = index.definition(guard.scores).filter(|op| op.stablehlo() == "add") else { continue };
        let is_masked = |side: usize| masks.sentinel(sum.operands[side]).is_some();
        if is_masked(1) && !is_masked(0) && index.ty(guard.scores).scalar() == Some(Scalar::F32) {
            sums.insert(guard.scores);
            comparisons.insert(guard.comparison.results[0], sum.operands[1]);
            selects.insert(op.results[0]);
        }
    }
    function.rewrite(|builder, mut op| {
        match op.results.first().copied() {
            Some(result) if selects.contains(&result) => {
                let is_open = builder.unary("stablehlo.not", op.operands[0]);
                let factors = builder.convert(is_open, Scalar::F32);
                let product = builder.binary("stablehlo.multiply", op.operands[2], factors);
                builder.define(result, product);
                return Ok(());
            }
            Some(result) if sums.contains(&result) => {
                op.operands[1] = builder.binary_with("stablehlo.maximum", op.operands[1], FINITE_SENTINEL)
            }
            Some(result) if let Some(&mask) = comparisons.get(&result) => op.operands[0] = mask,
            _ => {}
        }
        builder.push(op);
        Ok(())
    })?;
    ir::finish_pass("guard-on-masks", function)
}
