//! Which values hold attention masks, whose huge negative entries are markers and not data.

use std::collections::HashMap;

use crate::ir::{Index, Operation, Value};

/// The mildest number that models use to mask a score. In `bf16` it is 9984.
pub const MILDEST_SENTINEL: f64 = 9.9e3;

/// The sentinel that each masked value holds.
pub struct Masks(HashMap<Value, f64>);

impl Masks {
    pub fn find(index: &Index) -> Self {
        let mut masks = Self(HashMap::new());
        for op in index.function.operations() {
            if let Some(&result) = op.results.first().filter(|&&result| index.ty(result).is_float()) {
                masks.0.extend(masks.sentinel_of(index, op).map(|sentinel| (result, sentinel)));
            }
        }
        masks
    }

    /// The negative number that stands for "masked" in `value`, if it may hold one.
    pub fn sentinel(&self, value: Value) -> Option<f64> {
        self.0.get(&value).copied().filter(|&sentinel| sentinel < 0.0)
    }

    fn sentinel_of(&self, index: &Index, op: &Operation) -> Option<f64> {
        let masked = |side: usize| self.0.get(op.operands.get(side)?).copied();
        let filler = |side: usize| index.splat(op.operands[side]).filter(|number| number.abs() >= MILDEST_SENTINEL);
        // As in `(1 - mask) * -1e9`.
        let scaled_flags = |side: usize| {
            let flags = index.definition(index.source(op.operands[1 - side], Operation::is_data_movement))?;
            let is_inverted = || flags.stablehlo() == "subtract" && index.splat(flags.operands[0]) == Some(1.0);
            filler(side).filter(|_| flags.stablehlo() == "convert" || is_inverted())
        };
        match op.stablehlo() {
            "constant" => mask_constant(op),
            "select" => filler(1).or(filler(2)).or(masked(1)).or(masked(2)),
            "multiply" => scaled_flags(0).or(scaled_flags(1)),
            "subtract" => masked(0).or(masked(1).map(|sentinel| -sentinel)),
            "add" | "concatenate" => (0..op.operands.len()).find_map(masked),
            "convert" | "pad" => masked(0),
            _ if op.is_data_movement() || op.quant() == "stats" => masked(0),
            _ => None,
        }
    }
}

/// The sentinel of a constant that holds it and zeros, and nothing else.
fn mask_constant(op: &Operation) -> Option<f64> {
    let data = op.constant()?.data();
    let sentinel = data.numbers().find(|&number| number != 0.0).filter(|&number| number <= -MILDEST_SENTINEL)?;
    let is_mask = data.numbers().all(|number| number == 0.0 || number == sentinel);
    (is_mask && data.numbers().any(|number| number == 0.0)).then_some(sentinel)
}
