//! Which operations give a rotated result from rotated operands.

use crate::ir::{Attribute, DotDimensions, Index, Operation, Value, other_axes};
use crate::model::Constants;

/// True if `value` does not vary along `axis`. The basis leaves such a value as it is.
pub fn is_uniform(constants: &Constants, value: Value, axis: usize) -> bool {
    let index = constants.index;
    let Some((source, positions)) = constants.before_broadcasts(value) else { return false };
    let own_axis = positions.iter().position(|&position| position == axis);
    let is_spread =
        own_axis.is_none_or(|source_axis| index.ty(source).dims().is_some_and(|dims| dims[source_axis] == Some(1)));
    is_spread || index.splat(value).is_some()
}

pub fn is_sum(op: &Operation) -> bool {
    let body = op.blocks().next().map(|block| &block.operations[..]);
    op.stablehlo() == "reduce" && matches!(body, Some([add, _]) if add.stablehlo() == "add")
}

/// `value` is an operand or the result of `op`, and is rotated in runs of `size` along `axis`. These are the operands
/// and the result that must be rotated alike, each with its axis. `None` if `op` does not let the rotation through.
pub fn alike(
    constants: &Constants,
    op: &Operation,
    value: Value,
    axis: usize,
    size: usize,
) -> Option<Vec<(Value, usize)>> {
    let index = constants.index;
    let with_result =
        |operands: &[Value]| Some(operands.iter().chain(&op.results).map(|&value| (value, axis)).collect());
    let list = |name| op.attribute(name).and_then(Attribute::as_axes);
    let keeps_size =
        |a: Value, b: Value| index.ty(a).dims().map(|dims| dims[axis]) == index.ty(b).dims().map(|dims| dims[axis]);
    let has_whole_runs = |part: Value| {
        index.ty(part).dims().and_then(|dims| dims[axis]).is_some_and(|length| length.is_multiple_of(size))
    };
    let uniform = |operand: Value| is_uniform(constants, operand, axis);
    match (op.stablehlo(), &op.operands[..]) {
        ("add" | "subtract" | "negate" | "convert", operands) => with_result(operands),
        ("concatenate", operands) if operands.iter().all(|&part| has_whole_runs(part)) => with_result(operands),
        ("multiply" | "divide", &[rows, per_row]) if uniform(per_row) => with_result(&[rows]),
        ("multiply", &[per_row, rows]) if uniform(per_row) => with_result(&[rows]),
        ("select", &[condition, on_true, on_false]) if uniform(condition) => with_result(&[on_true, on_false]),
        ("slice", &[whole]) => {
            let takes_runs = list("start_indices")?[axis].is_multiple_of(size) && list("strides")?[axis] == 1;
            if takes_runs { with_result(&[whole]) } else { None }
        }
        ("dynamic_slice", &[whole, ..]) if keeps_size(whole, op.results[0]) => with_result(&[whole]),
        ("dynamic_update_slice", &[whole, update, ..]) if keeps_size(whole, update) => with_result(&[whole, update]),
        ("optimization_barrier", operands) => {
            let pairs =
                operands.iter().zip(&op.results).filter(|&(&operand, &result)| operand == value || result == value);
            Some(pairs.flat_map(|(&operand, &result)| [(operand, axis), (result, axis)]).collect())
        }
        ("dot" | "dot_general", _) => through_product(index, op, value, axis),
        (_, &[operand, ..]) => {
            let moves = axis_moves(index, op)?;
            let is_own = |&(from, to): &(usize, usize)| if value == operand { from == axis } else { to == axis };
            let (from, to) = moves.into_iter().find(is_own).filter(|_| value == operand || value == op.results[0])?;
            Some(vec![(operand, from), (op.results[0], to)])
        }
        _ => None,
    }
}

/// The axes of the first operand whose runs stay together, each with the axis of the result that it becomes.
fn axis_moves(index: &Index, op: &Operation) -> Option<Vec<(usize, usize)>> {
    let (before, after) = (index.ty(op.operands[0]).dims()?, index.ty(*op.results.first()?).dims()?);
    let list = |name| op.attribute(name).and_then(Attribute::as_axes);
    if op.stablehlo() == "transpose" {
        return Some(list("permutation")?.into_iter().zip(0..).collect());
    }
    if op.is_broadcast() {
        let moves = list("broadcast_dimensions")?.into_iter().enumerate();
        return Some(moves.filter(|&(from, to)| before[from] == after[to]).collect());
    }
    if is_sum(op) {
        return Some(other_axes(before.len(), &list("dimensions")?).into_iter().zip(0..).collect());
    }
    if !op.is_reshape() {
        return None;
    }
    // Neighbours along an axis stay neighbours if as many elements lie between them.
    let stride = |dims: &[Option<usize>], axis: usize| dims[axis + 1..].iter().copied().product::<Option<usize>>();
    let mut moves = Vec::new();
    for from in (0..before.len()).filter(|&from| before[from] != Some(1) && stride(before, from).is_some()) {
        let to = (0..after.len()).find(|&to| after[to] != Some(1) && stride(after, to) == stride(before, from));
        moves.extend(to.map(|to| (from, to)));
    }
    Some(moves)
}

/// A product of two activations passes a rotation on along a free axis, and cancels one that both operands have.
fn through_product(index: &Index, op: &Operation, value: Value, axis: usize) -> Option<Vec<(Value, usize)>> {
    let dot = DotDimensions::of(op, &index.function.values).ok().filter(|_| op.operands[0] != op.operands[1])?;
    let mut pairs = Vec::new();
    for (&left, &right) in dot.contracting[0].iter().zip(&dot.contracting[1]) {
        pairs.push([(op.operands[0], left), (op.operands[1], right)]);
    }
    let mut result_axis = dot.batching[0].len();
    for (side, &operand) in op.operands.iter().enumerate() {
        for free in dot.free(side, index.ty(operand).rank()?) {
            pairs.push([(operand, free), (op.results[0], result_axis)]);
            result_axis += 1;
        }
    }
    pairs.into_iter().find(|pair| pair.contains(&(value, axis))).map(Vec::from)
}
