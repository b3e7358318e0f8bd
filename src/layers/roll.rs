//! Makes a loop of its layers again.

use std::collections::HashMap;

use super::lanes::operand_lanes;
use super::roller::Roller;
use crate::error::Result;
use crate::ir::{Attribute, Block, Builder, Function, Index, Operation, Scalar, Type, Values};
use crate::units::{Constants, marks};
use crate::{passes, wording};

/// Rolls every loop whose layers differ only in their constants. Returns a note on the others.
pub fn roll(function: &mut Function) -> Result<Option<String>> {
    for name in loop_names(function) {
        let mut values = function.values.clone();
        let Some(operations) = rolled_loop(function, &name, &mut values) else { continue };
        function.values = values;
        let body = &mut function.body_mut().operations;
        if let Some(last) = body.iter().rposition(|op| is_boundary_of(op, &name)) {
            body.splice(last..=last, operations);
        }
        passes::finish("roll", function)?;
    }
    dissolve(function, "its layers differ in more than their constants")
}

/// Leaves the layers one after the other, for `reason`. Returns a note, if there are any.
pub fn dissolve(function: &mut Function, reason: &str) -> Result<Option<String>> {
    let names = loop_names(function);
    if names.is_empty() {
        return Ok(None);
    }
    let boundaries = function.body().operations.iter().filter(|op| marks::is_trip_boundary(op));
    let passed_on = boundaries.flat_map(|op| op.results.iter().copied().zip(op.operands.iter().copied())).collect();
    function.replace_uses(&passed_on);
    passes::finish("dissolve", function)?;
    Ok(Some(format!("the loop around {} is written out layer by layer, since {reason}", wording::list(&names))))
}

fn is_boundary_of(op: &Operation, name: &str) -> bool {
    marks::is_trip_boundary(op) && marks::text(op, marks::BOUNDARY) == Some(name)
}

fn loop_names(function: &Function) -> Vec<String> {
    let boundaries = function.body().operations.iter().filter(|op| marks::is_trip_boundary(op));
    let mut names: Vec<_> = boundaries.filter_map(|op| marks::text(op, marks::BOUNDARY)).map(str::to_owned).collect();
    names.dedup();
    names
}

/// The stacks, and the loop that takes the place of the last boundary.
fn rolled_loop(function: &Function, name: &str, values: &mut Values) -> Option<Vec<Operation>> {
    let index = Index::new(function);
    let boundaries: Vec<_> = function.body().operations.iter().filter(|op| is_boundary_of(op, name)).collect();
    let (last, starts) = boundaries.split_last().filter(|(_, starts)| starts.len() > 1)?;
    let state_types = |op: &Operation| op.results.iter().map(|&value| index.ty(value).clone()).collect::<Vec<_>>();
    if starts.iter().any(|op| state_types(op) != state_types(last)) {
        return None;
    }
    let types = [vec![Type::tensor(&[], Scalar::I32)], state_types(last)].concat();
    let arguments: Vec<_> = types.iter().map(|ty| values.add(ty.clone())).collect();

    let mut roller = Roller {
        constants: &Constants::new(&index),
        body: Builder::new(values),
        prelude: Vec::new(),
        rolled: HashMap::new(),
        counter: arguments[0],
    };
    for (slot, &argument) in arguments[1..].iter().enumerate() {
        roller.rolled.insert(starts.iter().map(|op| op.results[slot]).collect(), argument);
    }
    let mut returned = vec![roller.body.binary_with("stablehlo.add", roller.counter, 1.0)];
    for slot in 0..last.operands.len() {
        returned.push(roller.roll(operand_lanes(&boundaries[1..], slot))?);
    }
    let Roller { mut body, mut prelude, .. } = roller;
    body.emit(Operation::new("stablehlo.return", &returned, &[]));
    let body = Block::new(arguments, body.finish());

    let mut builder = Builder::new(values);
    builder.stand_in_for(last);
    let zero = builder.scalar(Scalar::I32, 0.0);
    let condition = builder.region(&types, |condition, state| {
        let limit = condition.scalar(Scalar::I32, starts.len() as f64);
        vec![condition.compare("LT", state[0], limit)]
    });
    let operands = [&[zero], &starts[0].operands[..]].concat();
    let results = [&[builder.values.add(types[0].clone())], &last.results[..]].concat();
    let op = Operation::new("stablehlo.while", &operands, &results);
    builder.emit(op.with(marks::TRIPS, Attribute::i64(starts.len() as i64))).regions = vec![condition, body.into()];
    prelude.extend(builder.finish());
    Some(prelude)
}
