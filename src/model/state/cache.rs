//! The axis of a cache along which it holds one entry for each position.

use super::Wiring;
use crate::ir::{Function, GatherDimensions, Index, Operation, Value};

/// `None` for a state of fewer than three axes, which is no cache.
pub fn position_axis(wiring: &Wiring, entries: &[Function], slot: usize) -> Option<usize> {
    let dims = wiring.slots[slot].dims().filter(|dims| dims.len() >= 3)?;
    if let Some(growing) = (1..dims.len()).find(|&axis| dims[axis].is_none()) {
        return Some(growing);
    }
    let written = entries.iter().zip(&wiring.ports).find_map(|(entry, ports)| {
        let (index, result) = (Index::new(entry), entry.body().returned()[ports.result_for(slot)?]);
        partly_written_axes(&index, index.definition(result)?)
    });
    // Without an update to tell by, the channels are taken to come last.
    written.unwrap_or_else(|| (0..dims.len() - 1).collect()).into_iter().max_by_key(|&axis| dims[axis])
}

/// The axes along which an update covers only a part of what it updates.
fn partly_written_axes(index: &Index, op: &Operation) -> Option<Vec<usize>> {
    let (update, update_axes) = update_of(index, op)?;
    let (whole, part) = (index.ty(op.operands[0]).dims()?, index.ty(update).dims()?);
    let is_partial = |&axis: &usize| update_axes[axis].map_or(Some(1), |update_axis| part[update_axis]) != whole[axis];
    Some((0..whole.len()).filter(is_partial).collect::<Vec<_>>()).filter(|axes| !axes.is_empty())
}

/// If `op` overwrites a part of its first operand: with what, and where each of the operand's axes lies in that.
pub(super) fn update_of(index: &Index, op: &Operation) -> Option<(Value, Vec<Option<usize>>)> {
    let rank = index.ty(*op.operands.first()?).rank()?;
    match op.stablehlo() {
        "dynamic_update_slice" => Some((op.operands[1], (0..rank).map(Some).collect())),
        "scatter" if op.results.len() == 1 => {
            let body = op.blocks().next()?;
            let dimensions =
                GatherDimensions::of_scatter(op).ok().filter(|_| body.returned() == &body.arguments[1..])?;
            let mut axes = vec![None; rank];
            for (axis, &update_axis) in dimensions.window_axes(rank).into_iter().zip(&dimensions.offset_dims) {
                axes[axis] = Some(update_axis);
            }
            Some((op.operands[2], axes))
        }
        _ => None,
    }
}
