//! Takes what a loop never changes out of its state, so that a weight in a loop is seen as one.

use std::collections::HashMap;

use crate::ir::{Function, Operation, Value, Values};

pub fn hoist_invariants(function: &mut Function) {
    // An outer loop's state can pass unchanged through an inner loop, hence the repetition.
    loop {
        let mut replacements = HashMap::new();
        let Function { region, values, .. } = function;
        for block in &mut region.blocks {
            block.walk_mut(&mut |op| {
                if op.stablehlo() == "while" {
                    hoist_from(op, values, &mut replacements);
                }
            });
        }
        if replacements.is_empty() {
            return;
        }
        function.replace_uses(&replacements);
    }
}

fn hoist_from(op: &mut Operation, values: &Values, replacements: &mut HashMap<Value, Value>) {
    for slot in (0..op.operands.len()).rev() {
        let (initial, body) = (op.operands[slot], &op.regions[1].blocks[0]);
        let is_invariant = [body.arguments[slot], initial].contains(&body.returned()[slot]);
        if !is_invariant || values[initial] != values[body.arguments[slot]] || op.operands.len() == 1 {
            continue;
        }
        op.operands.remove(slot);
        replacements.insert(op.results.remove(slot), initial);
        for block in op.blocks_mut() {
            replacements.insert(block.arguments.remove(slot), initial);
            block.argument_locations.clear();
        }
        if let Some(terminator) = op.regions[1].blocks[0].operations.last_mut() {
            terminator.operands.remove(slot);
        }
    }
}
