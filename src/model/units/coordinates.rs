//! Tells arithmetic on positions and angles from a layer.
//!
//! A layer sums many terms, whose rounding errors average out. An angle of 2000 radians that is
//! off by one part in 256 has lost all its meaning, and its few factors take no room anyway.

use std::collections::HashSet;

use super::{Geometry, Unit};
use crate::ir::{Index, Operation, Scalar, Value};
use crate::model::Constants;
use crate::model::patterns::Interpolation;

/// No position has more coordinates than this: three in space, and time.
const FEW_TERMS: usize = 4;

/// Such arithmetic is short, so a longer search has strayed into the network.
const MOST_VISITS: usize = 64;

pub(super) fn is_coordinates(constants: &Constants, unit: &Unit) -> bool {
    let Geometry::Dot(dot) = &unit.geometry else { return false };
    let Some(dims) = unit.operands[1].ty.dims().filter(|_| unit.result_type.is_float()) else { return false };
    // A stats op or a cast shows that the user wants the unit quantized.
    let source = |value| constants.index.definition(constants.index.source(value, Operation::is_data_movement));
    let is_marked = |op: &Operation| op.quant() == "stats" || op.is_dequantize();
    if unit.operands.iter().any(|operand| source(operand.value).is_some_and(is_marked)) {
        return false;
    }
    if constants.index.definition(unit.result).is_some_and(|op| Interpolation::of(constants, op).is_some()) {
        return true;
    }
    let terms: Option<usize> = dot.contracting[1].iter().map(|&axis| dims[axis]).product();
    if terms == Some(1) {
        return true;
    }
    let has_few_terms = terms.is_some_and(|terms| terms <= FEW_TERMS);
    let ends = Ends::of(constants.index, unit.result);
    if unit.operands.iter().all(|operand| is_counted(constants, operand.value)) {
        return has_few_terms || ends.is_some();
    }
    // A sine alone after a wide dot is an activation function.
    ends.is_some_and(|ends| !ends.integer && (has_few_terms || (ends.sine && ends.cosine)))
}

fn is_plain_arithmetic(op: &Operation) -> bool {
    let is_movement = op.is_data_movement() && op.stablehlo() != "gather";
    let name = op.stablehlo();
    is_movement || matches!(name, "add" | "subtract" | "multiply" | "divide" | "negate" | "concatenate" | "convert")
}

/// True if `value` is computed from constants and wide integers alone. Pixels and flags are narrow.
fn is_counted(constants: &Constants, value: Value) -> bool {
    let (mut pending, mut seen) = (vec![value], HashSet::new());
    while let Some(value) = pending.pop() {
        if constants.is_plain(value) || !seen.insert(value) {
            continue;
        }
        match (constants.index.ty(value).scalar(), constants.index.definition(value)) {
            (Some(Scalar::Int(_, 32..)), _) => {}
            (_, Some(op)) if op.stablehlo() == "dynamic_iota" => {}
            (Some(Scalar::Float(_)), Some(op)) if is_plain_arithmetic(op) && seen.len() < MOST_VISITS => {
                pending.extend(&op.operands);
            }
            _ => return false,
        }
    }
    true
}

/// What a value ends in, if that is nothing but angles and indices.
#[derive(Default)]
struct Ends {
    sine: bool,
    cosine: bool,
    integer: bool,
}

impl Ends {
    fn of(index: &Index, value: Value) -> Option<Self> {
        let mut ends = Self::default();
        let (mut pending, mut seen) = (vec![value], HashSet::new());
        while let Some(value) = pending.pop() {
            for reader in index.readers(value) {
                let result = *reader.results.first()?;
                match reader.stablehlo() {
                    "sine" | "tan" => ends.sine = true,
                    "cosine" => ends.cosine = true,
                    "floor" | "round_nearest_even" | "round_nearest_afz" | "remainder" => ends.integer = true,
                    "convert" if !index.ty(result).is_float() => ends.integer = true,
                    _ if !is_plain_arithmetic(reader) || seen.len() >= MOST_VISITS => return None,
                    _ if seen.insert(result) => pending.push(result),
                    _ => {}
                }
            }
        }
        Some(ends)
    }
}
