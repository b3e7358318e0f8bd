//! Takes the branch that a layer's number decides on, so that the other leaves no unit and no weight behind.

use std::collections::HashMap;

use crate::error::Result;
use crate::ir::{Function, Index, Operation};
use crate::model::Constants;
use crate::model::units::marks;

/// Branches without units stay, since they do not keep the layers from being rolled again.
pub fn take_known_branches(function: &mut Function) -> Result<()> {
    let index = Index::new(function);
    let constants = Constants::new(&index);
    let mut taken = HashMap::new();
    for op in function.operations().into_iter().filter(|op| matches!(op.stablehlo(), "if" | "case")) {
        if op.results.is_empty() || !constants.is_plain(op.operands[0]) || !holds_units(op) {
            continue;
        }
        let (number, last) = (constants.get(op.operands[0])?.integer_at(0), op.regions.len() - 1);
        let branch = if op.stablehlo() == "if" {
            usize::from(number == 0)
        } else {
            usize::try_from(number).map_or(last, |number| number.min(last))
        };
        taken.insert(op.results[0], branch);
    }

    let mut replacements = HashMap::new();
    function.rewrite(|builder, mut op| {
        let Some(&branch) = op.results.first().and_then(|result| taken.get(result)) else {
            builder.push(op);
            return Ok(());
        };
        let mut block = op.regions.swap_remove(branch).blocks.swap_remove(0);
        replacements.extend(op.results.iter().copied().zip(block.returned().iter().copied()));
        block.operations.pop();
        for inner in block.operations {
            builder.push(inner);
        }
        Ok(())
    })?;
    function.replace_uses(&replacements);
    Ok(())
}

fn holds_units(op: &Operation) -> bool {
    let mut found = false;
    for block in op.blocks() {
        block.walk(&mut |inner| found |= inner.attribute(marks::NAME).is_some());
    }
    found
}
