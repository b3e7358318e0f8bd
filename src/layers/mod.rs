//! A counted loop over stacked weights, as `jax.lax.scan` writes a deep model, seen as its layers.
//!
//! [`unroll_stacked`] writes the trips out, with a barrier between each two so that no pass moves
//! anything from one to the next. Every stage then treats a layer like any other unit. At the end,
//! [`roll`] makes the loop again, with all that differs between the layers stacked and sliced.

mod counted;
mod lanes;
mod roll;
mod stacks;
mod unroll;

use std::collections::HashMap;

pub use roll::{dissolve, roll};
pub use unroll::{has_stacked_loops, unroll_rolled, unroll_stacked};

use crate::ir::{Operation, Value, Values};

/// Marks that an operation in a rolled loop has in single layers, beside those of its units.
mod layer_marks {
    /// The layer has no such operation: it passes its first operand on.
    pub const ABSENT: &str = "absent";
    /// On a cast to a scale of one: the layer's own parameters.
    pub const SCALE: &str = "scale";
    pub const ZERO_POINT: &str = "zero_point";
    /// On what reads that cast's codes: the name of the operation that dequantizes them.
    pub const DEQUANTIZE: &str = "dequantize";
    /// On the slice of a dequantized stack: whether the layer's weight has a single scale.
    pub const PER_TENSOR: &str = "per_tensor";
}

/// `op` with new values for all that it defines. `renamed` says what it reads, and learns its results.
fn copy_operation(op: &Operation, renamed: &mut HashMap<Value, Value>, values: &mut Values) -> Operation {
    let mut copy = op.clone();
    rename(&mut copy, renamed, values);
    copy
}

fn rename(op: &mut Operation, renamed: &mut HashMap<Value, Value>, values: &mut Values) {
    for operand in &mut op.operands {
        *operand = renamed.get(operand).copied().unwrap_or(*operand);
    }
    for block in op.blocks_mut() {
        redefine(&mut block.arguments, renamed, values);
        for inner in &mut block.operations {
            rename(inner, renamed, values);
        }
    }
    redefine(&mut op.results, renamed, values);
}

fn redefine(defined: &mut [Value], renamed: &mut HashMap<Value, Value>, values: &mut Values) {
    for value in defined {
        let new = values.add(values[*value].clone());
        renamed.insert(*value, new);
        *value = new;
    }
}
