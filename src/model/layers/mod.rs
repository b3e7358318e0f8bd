//! A counted loop over stacked weights, as `jax.lax.scan` writes a deep model, seen as its layers.
//!
//! [`unroll_stacked`] writes the trips out, with a barrier between each two so that no pass moves
//! anything from one to the next. Every stage then treats a layer like any other unit. At the end,
//! [`roll`] makes the loop again, with all that differs between the layers stacked and sliced.

mod branches;
mod counted;
mod lanes;
mod layer_marks;
mod roll;
mod roller;
mod slices;
mod stacks;
mod unroll;

use std::collections::HashMap;

pub use roll::{dissolve, roll};
pub use unroll::{unroll_counted, unroll_rolled, unroll_stacked};

use crate::ir::{Operation, Value, Values};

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
