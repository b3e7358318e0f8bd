//! Which results have their rows in an order that the model computes, as a detector's best boxes do.
//!
//! Any rounding swaps near-ties among such rows. That reads as noise, and is none.

use std::collections::HashSet;

use crate::ir::{Function, Index, Value};
use crate::model::Constants;
use crate::model::units::{self, Unit};

/// For each result of `function`.
pub fn ranked_results(function: &Function, units: &[Unit]) -> Vec<bool> {
    let index = Index::new(function);
    let (constants, hidden) = (Constants::new(&index), units::hidden_values(&index, units));
    let mut ranked: HashSet<Value> = HashSet::new();
    for op in function.operations() {
        let picks_rows = match op.stablehlo() {
            "gather" | "dynamic_gather" | "dynamic_slice" => {
                !constants.is_constant(op.operands[0]) && op.operands[1..].iter().any(|start| hidden.contains(start))
            }
            "sort" => op.operands.len() > 1 && op.operands.iter().any(|operand| hidden.contains(operand)),
            _ => false,
        };
        if picks_rows || op.operands.iter().any(|operand| ranked.contains(operand)) {
            ranked.extend(&op.results);
        }
    }
    function.body().returned().iter().map(|result| ranked.contains(result)).collect()
}
