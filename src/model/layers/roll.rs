//! Makes a loop of its layers again.

use std::collections::HashMap;

use super::lanes::operand_lanes;
use super::roller::Roller;
use crate::error::Result;
use crate::ir::{self, Attribute, Block, Builder, Function, Index, Operation, Scalar, Type, Values};
use crate::model::Constants;
use crate::model::units::marks;
use crate::wording;

/// Rolls every loop whose layers differ only in their constants. Returns a note on the others.
pub fn roll(function: &mut Function) -> Result<Option<String>> {
    let first_new = function.values.len();
    // The last first, so that a loop inside another is rolled before that one is looked at.
    for (name, _) in loops(function).into_iter().rev() {
        let mut values = function.values.clone();
        let Some(operations) = rolled_loop(function, &name, &mut values) else { continue };
        function.values = values;
        replace_last_boundary(function, operations)?;
        // Two loops may go through one stack.
        function.merge_duplicates(|op, _| op.is_constant() && op.results[0].index() >= first_new);
        ir::finish_pass("roll", function)?;
    }
    dissolve(function, "its layers differ in more than their constants")
}

/// The last of `operations` is the loop, which has the results of that boundary.
fn replace_last_boundary(function: &mut Function, mut operations: Vec<Operation>) -> Result<()> {
    let result = operations.last().and_then(|op| op.results.last()).copied();
    function.rewrite(|builder, op| {
        if op.results.last().copied() != result {
            builder.push(op);
            return Ok(());
        }
        for op in operations.drain(..) {
            builder.push(op);
        }
        Ok(())
    })
}

/// Leaves the layers one after the other, for `reason`. Returns a note, if that undoes a loop.
pub fn dissolve(function: &mut Function, reason: &str) -> Result<Option<String>> {
    let loops = loops(function);
    if loops.is_empty() {
        return Ok(None);
    }
    let boundaries = function.operations().into_iter().filter(|op| marks::is_trip_boundary(op));
    let passed_on = boundaries.flat_map(|op| op.results.iter().copied().zip(op.operands.iter().copied())).collect();
    function.replace_uses(&passed_on);
    ir::finish_pass("dissolve", function)?;

    let names: Vec<_> = loops.into_iter().filter(|(_, layers)| *layers > 1).map(|(name, _)| name).collect();
    if names.is_empty() {
        return Ok(None);
    }
    Ok(Some(format!("the loop around {} is written out layer by layer, since {reason}", wording::list(&names))))
}

fn is_boundary_of(op: &Operation, name: &str) -> bool {
    marks::is_trip_boundary(op) && marks::text(op, marks::BOUNDARY) == Some(name)
}

/// The name of each unrolled loop and the number of its layers, in the order in which they start.
fn loops(function: &Function) -> Vec<(String, usize)> {
    let mut loops: Vec<(String, usize)> = Vec::new();
    for op in function.operations().into_iter().filter(|op| marks::is_trip_boundary(op)) {
        let name = marks::text(op, marks::BOUNDARY).unwrap_or_default();
        match loops.iter_mut().find(|(known, _)| known == name) {
            Some((_, layers)) => *layers += 1,
            None => loops.push((name.to_owned(), 0)),
        }
    }
    loops
}

/// The stacks, and the loop that takes the place of the last boundary.
fn rolled_loop(function: &Function, name: &str, values: &mut Values) -> Option<Vec<Operation>> {
    let index = Index::new(function);
    let boundaries: Vec<_> = function.operations().into_iter().filter(|op| is_boundary_of(op, name)).collect();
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
