//! Dissolves the regions that only group operations: executor graphs, islands, device launches.

use std::collections::HashMap;

use crate::error::Result;
use crate::ir::{Function, Operation};

fn only_groups(op: &Operation) -> bool {
    matches!(
        &*op.name,
        "tf_executor.graph" | "tf_executor.island" | "tf_device.launch" | "tf_device.cluster" | "shape.assuming"
    )
}

pub fn dissolve(function: &mut Function) -> Result<()> {
    let mut replacements = HashMap::new();
    function.rewrite(|builder, mut op| {
        let is_plain = op.blocks().count() == 1 && op.blocks().all(|block| block.arguments.is_empty());
        if !(only_groups(&op) && is_plain) {
            builder.push(op);
            return Ok(());
        }
        let mut inner: Vec<_> = op.blocks_mut().flat_map(|block| std::mem::take(&mut block.operations)).collect();
        let yielded = inner.pop().map_or(Vec::new(), |terminator| terminator.operands);
        // Control tokens come last, and only order what is in order already.
        replacements.extend(op.results.into_iter().zip(yielded));
        for op in inner {
            builder.push(op);
        }
        Ok(())
    })?;
    function.replace_uses(&replacements);
    Ok(())
}
