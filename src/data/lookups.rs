//! Finds the arguments that are token ids, whose values a table limits.

use crate::ir::{Function, GatherDimensions, Index, Operation, Value};

/// For each argument, the rows of the shortest table of weights that its values index as they are. A compiled
/// lookup takes any index, so only a check ahead of the call finds one that is too large.
pub fn vocabulary_sizes(function: &Function) -> Vec<Option<usize>> {
    let index = Index::new(function);
    let mut sizes = vec![None; function.arguments().len()];
    for op in function.operations() {
        if !matches!(op.stablehlo(), "gather" | "dynamic_gather") {
            continue;
        }
        let [table, indices, ..] = op.operands[..] else { continue };
        let Some(rows) = rows_of_table(op, table, &index) else { continue };
        let ids = unchanged_source(indices, &index);
        if let Some(position) = function.arguments().iter().position(|&argument| argument == ids) {
            sizes[position] = Some(sizes[position].map_or(rows, |known| rows.min(known)));
        }
    }
    sizes
}

/// `None` unless `gather` picks along one axis of a matrix that is stored in the module.
fn rows_of_table(gather: &Operation, table: Value, index: &Index) -> Option<usize> {
    let is_stored = index.definition(index.source(table, |_| true)).is_some_and(Operation::is_constant);
    let dims = index.ty(table).dims().filter(|dims| is_stored && dims.len() > 1)?;
    let [axis] = GatherDimensions::of(gather).ok()?.start_index_map[..] else { return None };
    *dims.get(axis)?
}

/// Where `indices` come from, through all that leaves an index from zero up as it is.
fn unchanged_source(indices: Value, index: &Index) -> Value {
    let converts_integers = |op: &Operation| op.stablehlo() == "convert" && !index.ty(op.operands[0]).is_float();
    let source = index.source(indices, |op| op.is_rearrangement() || op.is_broadcast() || converts_integers(op));
    match index.definition(source) {
        Some(op) if wraps_negative_indices(op, index) => unchanged_source(op.operands[2], index),
        _ => source,
    }
}

/// `select(i < 0, i + rows, i)`, as JAX writes it ahead of each lookup.
fn wraps_negative_indices(op: &Operation, index: &Index) -> bool {
    let ("select", &[condition, wrapped, plain]) = (op.stablehlo(), &op.operands[..]) else { return false };
    let takes_plain = |op: &Operation, name: &str| op.stablehlo() == name && op.operands[0] == plain;
    let compares_with_zero = |op: &Operation| takes_plain(op, "compare") && index.splat(op.operands[1]) == Some(0.0);
    index.definition(condition).is_some_and(compares_with_zero)
        && index.definition(wrapped).is_some_and(|op| takes_plain(op, "add"))
}
