//! Mixtures of experts: a gather that picks whole matrices, which a dot then multiplies by.

use std::collections::HashMap;

use super::view::axes_before;
use super::{Geometry, Role, Unit, UnitId};
use crate::ir::{Index, Value};

/// The gather holds the weight, and stores it as the dot would.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Experts {
    pub gather: UnitId,
    pub dot: UnitId,
    /// The dot's operand that the gather gives.
    pub side: usize,
}

pub(super) fn link(index: &Index, units: &mut [Unit]) {
    let gathers: HashMap<_, _> =
        units.iter().filter(|unit| unit.is_gather()).map(|unit| (unit.result, unit.id)).collect();
    let dots: Vec<_> = units.iter().filter(|unit| unit.weight().is_none()).map(|unit| unit.id).collect();
    for dot in dots {
        let Geometry::Dot(dimensions) = units[dot].geometry.clone() else { continue };
        for side in [1, 0] {
            let operand = units[dot].operands[side].value;
            let Some((gather, summed)) = gather_behind(index, &gathers, operand, &dimensions.contracting[side]) else {
                continue;
            };
            let Some(reduced) = table_axes(&units[gather], &summed) else { continue };
            if let Role::Weight(view) = &mut units[gather].operands[0].role {
                view.reduced = reduced.clone();
            }
            units[gather].summed_in_experts = Some(reduced);
            let experts = Some(Experts { gather, dot, side });
            (units[gather].experts, units[dot].experts) = (experts, experts);
            units[dot].weight_shape = units[gather].weight_shape.clone();
            break;
        }
    }
}

/// The gather that gives `operand` and nothing else, and where `axes` of the operand lie in its result.
fn gather_behind(
    index: &Index,
    gathers: &HashMap<Value, UnitId>,
    operand: Value,
    axes: &[usize],
) -> Option<(UnitId, Vec<usize>)> {
    let (mut value, mut axes) = (operand, axes.to_vec());
    loop {
        index.only_reader(value)?;
        if let Some(&gather) = gathers.get(&value) {
            return Some((gather, axes));
        }
        let op = index.definition(value)?;
        // `jnp.take` fills in a NaN where an index is out of bounds.
        if op.stablehlo() == "select" && index.splat(op.operands[2]).is_some() {
            value = op.operands[1];
        } else {
            axes = axes_before(index, op, &axes)?;
            value = op.operands[0];
        }
    }
}

/// The axes of the table that become the `summed` axes of the result, if each lookup gives a matrix.
fn table_axes(gather: &Unit, summed: &[usize]) -> Option<Vec<usize>> {
    let Geometry::Gather(dimensions) = &gather.geometry else { return None };
    if gather.weight().is_some_and(|(_, view)| !view.path.is_empty()) {
        return None;
    }
    let (table, result) = (gather.operands[0].ty.shape()?, gather.result_type.dims()?);
    let mut reduced = vec![None; summed.len()];
    let mut has_channels = false;
    for (axis, &offset) in dimensions.window_axes(table.len()).into_iter().zip(&dimensions.offset_dims) {
        let is_whole = result[offset] == Some(table[axis]);
        match summed.iter().position(|&summed_axis| summed_axis == offset) {
            Some(position) => reduced[position] = Some(axis).filter(|_| is_whole),
            None => has_channels |= is_whole && table[axis] > 1,
        }
    }
    if !has_channels || summed.is_empty() {
        return None;
    }
    reduced.into_iter().collect()
}
