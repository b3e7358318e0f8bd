//! Turns the division by a square root into a multiplication, which has an integer kernel.

use std::collections::HashSet;

use crate::error::Result;
use crate::ir::{self, Function, Index, Operation, Value};

pub fn multiply_by_reciprocal_roots(function: &mut Function) -> Result<()> {
    let (index, mut changed) = (Index::new(function), HashSet::new());
    for root in function.operations().into_iter().filter(|op| op.stablehlo() == "sqrt") {
        let mut divisions = Vec::new();
        if only_divides(&index, root.results[0], &mut divisions) {
            changed.extend(divisions.into_iter().chain([root.results[0]]));
        }
    }
    function.body_mut().walk_mut(&mut |op| {
        if op.results.first().is_some_and(|result| changed.contains(result)) {
            op.name = if op.stablehlo() == "sqrt" { "stablehlo.rsqrt" } else { "stablehlo.multiply" }.into();
        }
    });
    ir::finish_pass("reciprocal-roots", function)
}

/// Collects the results of the `divisions` by `value`, and returns whether it has no other use.
fn only_divides(index: &Index, value: Value, divisions: &mut Vec<Value>) -> bool {
    index.readers(value).all(|op: &Operation| {
        if op.stablehlo() == "divide" && op.operands[0] != value {
            divisions.push(op.results[0]);
            return true;
        }
        op.is_data_movement() && only_divides(index, op.results[0], divisions)
    })
}
