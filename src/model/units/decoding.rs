//! What a model does after its last layers: a sigmoid, a softmax, the arithmetic of boxes.

use std::collections::HashSet;

use crate::ir::{Function, Operation, Value};

/// The values of the function's own body that no layer depends on. The results of the last layers are among them.
pub fn decoding_values(function: &Function, is_layer: impl Fn(&Operation) -> bool) -> HashSet<Value> {
    let (mut feeds_layer, mut decoding) = (HashSet::new(), HashSet::new());
    for op in function.body().operations.iter().rev() {
        let mut holds_layer = is_layer(op);
        for block in op.blocks() {
            block.walk(&mut |inner| holds_layer |= is_layer(inner));
        }
        if holds_layer || op.results.iter().any(|result| feeds_layer.contains(result)) {
            op.each_use(&mut |value| _ = feeds_layer.insert(value));
        }
        decoding.extend(op.results.iter().filter(|result| !feeds_layer.contains(result)));
    }
    decoding
}
