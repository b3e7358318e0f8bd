//! Steers around what IREE 3.14 miscompiles. `tests/outside/test_iree.py` has the smallest module for each fault.

use std::collections::{HashMap, HashSet};

use crate::error::Result;
use crate::ir::{self, Builder, DotDimensions, Function, Index, Operation, Scalar, Value};
use crate::model::units::marks::{self, Step};
use crate::targets::mlir::lower::barrier;

/// No processor's tile has more rows.
const TILE_ROWS: usize = 16;

/// A strip of so many rows, one vector of floats wide, fills the stack that IREE allows a kernel.
const ROWS_ON_STACK: usize = 512;

/// Where a dot needs barriers.
#[derive(Clone, Copy, Default)]
struct Barriers {
    operands: [bool; 2],
    result: bool,
}

/// For a lowered function, whose loops have yet to be rolled.
pub fn guard_dots(function: &mut Function) -> Result<()> {
    let index = Index::new(function);
    let mut dots = HashMap::new();
    for op in function.operations().into_iter().filter(|op| matches!(op.stablehlo(), "dot" | "dot_general")) {
        dots.extend(barriers_for(&index, op).map(|barriers| (op.results[0], barriers)));
    }
    let masks = stored_masks(&index);
    function.rewrite(|builder, mut op| {
        let Some(&result) = op.results.first() else {
            builder.push(op);
            return Ok(());
        };
        let barriers = dots.get(&result).copied().unwrap_or_default();
        for (side, operand) in op.operands.iter_mut().enumerate() {
            if barriers.operands.get(side) == Some(&true) {
                *operand = barrier(builder, *operand);
                Step::Layout.mark(builder);
            } else if masks.contains(&(result, side)) {
                *operand = emit_mask_from_bytes(builder, *operand);
            }
        }
        if !barriers.result {
            builder.push(op);
            return Ok(());
        }
        let sums = builder.values.add(builder.ty(result));
        op.results[0] = sums;
        builder.push(op);
        builder.emit(Operation::new("stablehlo.optimization_barrier", &[sums], &[result]));
        Ok(())
    })?;
    ir::finish_pass("guard-dots", function)
}

fn barriers_for(index: &Index, op: &Operation) -> Option<Barriers> {
    let dot = DotDimensions::of(op, &index.function.values).ok()?;
    let shapes = [index.ty(op.operands[0]).shape()?, index.ty(op.operands[1]).shape()?];
    let size = |side: usize, axes: &[usize]| axes.iter().map(|&axis| shapes[side][axis]).product::<usize>();
    let rows = [0, 1].map(|side| size(side, &dot.free(side, shapes[side].len())));
    let is_computed = |side: usize| {
        let source = index.definition(index.source(op.operands[side], Operation::is_rearrangement));
        source.is_some_and(|op| is_elementwise(index, op))
    };

    // For one row, IREE dequantizes a whole strip of the matrix on its stack, which a long sum overruns.
    if size(0, &dot.batching[0]) == 1 {
        let is_long = size(0, &dot.contracting[0]) >= ROWS_ON_STACK && index.ty(op.results[0]).is_float();
        let operands = [0, 1].map(|side| is_long && rows[1 - side] == 1 && rows[side] > 1 && is_computed(side));
        return Some(Barriers { operands, result: false });
    }

    // IREE tiles a tensor in the kernel that computes it, where it has merged the batch with the rows. Unless those
    // fill whole tiles, every matrix but the first lands in the wrong place. That befalls the operands of a batched
    // dot, and whatever is added to its result in the same kernel.
    let is_ragged = rows.map(|rows| rows > 1 && !rows.is_multiple_of(TILE_ROWS));
    // A narrow right operand is tiled as the left one of the transposed product.
    let is_tiled_by_rows = [true, rows[1] < TILE_ROWS];
    let operands = [0, 1].map(|side| is_ragged[side] && is_tiled_by_rows[side] && is_computed(side));
    Some(Barriers { operands, result: is_ragged.contains(&true) })
}

/// Of any dialect, so it is known by its shapes: nothing else gives a result in the shape of all its operands, but for
/// the few operations that are named here.
fn is_elementwise(index: &Index, op: &Operation) -> bool {
    let &[result] = &op.results[..] else { return false };
    let has_its_shape =
        |&operand: &Value| index.ty(operand).rank() == Some(0) || index.ty(operand).dims() == index.ty(result).dims();
    let is_other = op.is_data_movement()
        || !op.regions.is_empty()
        || matches!(
            op.stablehlo(),
            "optimization_barrier" | "dot" | "dot_general" | "convolution" | "dynamic_update_slice"
        );
    !is_other && !op.operands.is_empty() && op.operands.iter().all(has_its_shape)
}

/// IREE stores booleans as bytes, and forgets that when it tiles one for the arithmetic after a dot. Returns the
/// operations that read such a stored mask, by their results, each with the mask's position.
fn stored_masks(index: &Index) -> HashSet<(Value, usize)> {
    let is_mask = |value: Value| index.ty(value).scalar() == Some(Scalar::Bool);
    let is_fused = |op: &Operation| is_elementwise(index, op) || op.is_rearrangement() || op.is_broadcast();
    let (mut after_dots, mut readers) = (HashSet::new(), Vec::new());
    for op in index.function.operations() {
        let follows_dot = is_fused(op) && op.operands.iter().any(|operand| after_dots.contains(operand));
        if follows_dot || matches!(op.stablehlo(), "dot" | "dot_general" | "convolution") {
            after_dots.insert(op.results[0]);
            readers.extend(follows_dot.then_some(op));
        }
    }
    let (mut stored, mut seen) = (HashSet::new(), HashSet::new());
    while let Some(op) = readers.pop() {
        for (side, &mask) in op.operands.iter().enumerate().filter(|(_, operand)| is_mask(**operand)) {
            let has_many = index.ty(mask).element_count().is_some_and(|count| count > 1);
            match index.definition(mask) {
                Some(maker) if is_fused(maker) => readers.extend(seen.insert(mask).then_some(maker)),
                _ if has_many && index.splat(mask).is_none() => _ = stored.insert((op.results[0], side)),
                _ => {}
            }
        }
    }
    stored
}

fn emit_mask_from_bytes(builder: &mut Builder, mask: Value) -> Value {
    let bytes = builder.convert(mask, Scalar::I8);
    let bytes = barrier(builder, bytes);
    let zeros = builder.splat_like(0.0, bytes);
    builder.compare("NE", bytes, zeros)
}

/// A barrier on a value that a loop or a branch hands over makes IREE forget to wait for it, so that a trip reads what
/// the last one is still writing. Such a value is in memory already, so the barrier has nothing to keep apart.
pub fn free_carried_values(function: &mut Function) -> Result<()> {
    let mut carried: HashSet<Value> = HashSet::new();
    for op in function.operations() {
        let is_view =
            op.is_data_movement() || op.stablehlo() == "optimization_barrier" || is_idle_convert(function, op);
        if matches!(op.stablehlo(), "while" | "if" | "case") {
            carried.extend(op.results.iter().chain(op.blocks().flat_map(|block| &block.arguments)));
        } else if is_view && op.operands.iter().take(1).any(|operand| carried.contains(operand)) {
            carried.extend(&op.results);
        }
    }
    let mut freed = HashMap::new();
    function.rewrite(|builder, mut op| {
        if op.stablehlo() == "optimization_barrier" && op.operands.iter().any(|operand| carried.contains(operand)) {
            if op.attribute(marks::NAME).is_none() {
                freed.extend(op.results.iter().copied().zip(op.operands.iter().copied()));
                return Ok(());
            }
            // It holds a unit's marks, so it stays, behind a copy that IREE cannot leave out.
            let zero = builder.scalar(builder.values[op.operands[0]].scalar().unwrap_or(Scalar::F32), 0.0);
            let zero = barrier(builder, zero);
            let zeros = builder.broadcast_like(zero, &[], op.operands[0]);
            op.operands[0] = builder.binary("stablehlo.add", op.operands[0], zeros);
            Step::Layout.mark(builder);
        }
        builder.push(op);
        Ok(())
    })?;
    function.replace_uses(&freed);
    ir::finish_pass("free-carried-values", function)
}

fn is_idle_convert(function: &Function, op: &Operation) -> bool {
    op.stablehlo() == "convert" && function.values[op.operands[0]] == function.values[op.results[0]]
}
