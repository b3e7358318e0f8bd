//! Removes operations that return their operand, such as PyTorch's multiplications by one.

use std::collections::HashMap;

use crate::error::Result;
use crate::ir::{self, Function, Index, Operation, Value};

pub fn remove_identities(function: &mut Function) -> Result<()> {
    let index = Index::new(function);
    let unchanged = |op: &Operation| Some((*op.results.first()?, unchanged_operand(&index, op)?));
    let replacements: HashMap<_, _> = function.operations().into_iter().filter_map(unchanged).collect();
    function.replace_uses(&replacements);
    ir::finish_pass("remove-identities", function)
}

fn unchanged_operand(index: &Index, op: &Operation) -> Option<Value> {
    let is_one = |side: usize| index.splat(op.operands[side]) == Some(1.0);
    let operand = match op.stablehlo() {
        "convert" | "reshape" => op.operands[0],
        "multiply" | "divide" if is_one(1) => op.operands[0],
        "multiply" if is_one(0) => op.operands[1],
        _ => return None,
    };
    (index.ty(operand) == index.ty(op.results[0]) && index.ty(operand).quantized().is_none()).then_some(operand)
}
