//! Writes out the trips of a loop over layers.

use std::collections::{HashMap, HashSet};

use super::branches::take_known_branches;
use super::counted::{CountedLoop, MOST_OPERATIONS, body_of, stacked_loops};
use super::{copy_operation, layer_marks, stacks};
use crate::error::Result;
use crate::ir::{self, Attribute, Attributes, Builder, Function, Index, Operation, QuantizedType, Scalar, Value};
use crate::model::Constants;
use crate::model::units::{TRIP_SEPARATOR, marks, without_trip};

/// Unrolls the loops that slice a unit's weight from a stack, and those that we rolled. Returns whether
/// there were any. The units must be tagged with their names.
pub fn unroll_stacked(function: &mut Function) -> Result<bool> {
    unroll_while(function, stacked_loops, |_| true)
}

/// Unrolls every loop whose number of trips is known, for a format that is given none.
pub fn unroll_counted(function: &mut Function) -> Result<()> {
    unroll_rolled(function)?;
    unroll_while(function, outermost_counted_loops, |_| true).map(drop)
}

fn outermost_counted_loops(constants: &Constants) -> HashMap<Value, CountedLoop> {
    let operations = constants.index.function.body().operations.iter();
    operations.filter_map(|op| CountedLoop::of(constants.index, op).map(|counted| (op.results[0], counted))).collect()
}

/// Gives back the layers of the loops that [`roll`](super::roll) has made.
pub fn unroll_rolled(function: &mut Function) -> Result<()> {
    let is_ours = |op: &Operation| op.attribute(marks::TRIPS).is_some();
    if function.operations().into_iter().any(is_ours) {
        unroll_while(function, stacked_loops, is_ours)?;
    }
    Ok(())
}

/// From the outside in, until no loop is left that is `wanted`, or the function has grown too long.
fn unroll_while(
    function: &mut Function,
    find: fn(&Constants) -> HashMap<Value, CountedLoop>,
    wanted: fn(&Operation) -> bool,
) -> Result<bool> {
    let mut has_unrolled = false;
    loop {
        let index = Index::new(function);
        let mut loops = find(&Constants::new(&index));
        loops.retain(|&result, _| index.definition(result).is_some_and(wanted));
        let operations =
            function.operations().len() + loops.values().map(|found_loop| found_loop.operations).sum::<usize>();
        if loops.is_empty() || operations > MOST_OPERATIONS {
            return Ok(has_unrolled);
        }

        name_gathers(function, &loops.values().flat_map(|found_loop| found_loop.experts.iter().copied()).collect());
        let mut slices = HashSet::new();
        function.rewrite(|builder, op| {
            match op.results.first().and_then(|result| loops.get(result)) {
                Some(counted) => emit_trips(builder, &op, counted, &mut slices),
                None => builder.push(op),
            }
            Ok(())
        })?;
        take_known_branches(function)?;
        stacks::slice_ahead(function, &slices)?;
        ir::finish_pass("unroll", function)?;
        has_unrolled = true;
    }
}

/// Makes units of the gathers with these `results`. Every other unit keeps its name.
fn name_gathers(function: &mut Function, results: &HashSet<Value>) {
    let names = function.operations().into_iter().filter_map(|op| marks::text(op, marks::NAME));
    let taken: HashSet<_> = names.map(|name| without_trip(name).to_owned()).collect();
    let mut free = (0usize..).map(|number| format!("gather_{number}")).filter(|name| !taken.contains(name));
    function.body_mut().walk_mut(&mut |op| {
        if op.results.first().is_some_and(|result| results.contains(result))
            && let Some(name) = free.next()
        {
            op.set(marks::NAME, Attribute::string(&name));
        }
    });
}

/// Adds the results of the trips' dynamic slices to `slices`.
fn emit_trips(builder: &mut Builder, op: &Operation, counted: &CountedLoop, slices: &mut HashSet<Value>) {
    let body = body_of(op);
    let name = loop_name(op);
    let mut state = op.operands.clone();
    for trip in 0..counted.trips {
        let arguments: Vec<_> = state.iter().map(|&value| builder.values.add(builder.ty(value))).collect();
        emit_boundary(builder, &name, counted, trip, [&state, &arguments]);

        let mut renamed: HashMap<_, _> = body.arguments.iter().copied().zip(arguments).collect();
        for original in &body.operations[..body.operations.len() - 1] {
            let mut copy = copy_operation(original, &mut renamed, builder.values);
            let own_marks = marks_in_layer(&mut copy, trip);
            if own_marks.get(layer_marks::ABSENT).is_some() && !copy.operands.is_empty() {
                renamed.extend(original.results.iter().map(|&result| (result, copy.operands[0])));
                continue;
            }
            restore_cast(builder, &mut copy, &own_marks);
            let mut note_slice = |op: &Operation| {
                if op.stablehlo() == "dynamic_slice" {
                    slices.insert(op.results[0]);
                }
            };
            note_slice(&copy);
            for block in copy.blocks() {
                block.walk(&mut note_slice);
            }
            builder.push(copy);
        }
        state = body.returned().iter().map(|value| renamed.get(value).copied().unwrap_or(*value)).collect();
    }
    emit_boundary(builder, &name, counted, counted.trips, [&state, &op.results]);
}

/// A loop is called after its first unit.
fn loop_name(op: &Operation) -> String {
    let mut name = None;
    body_of(op).walk(&mut |inner| name = name.or(marks::text(inner, marks::NAME)));
    name.unwrap_or_default().to_owned()
}

/// Defines the state at the start of `trip`: the counters as constants, and the rest behind a barrier.
fn emit_boundary(builder: &mut Builder, name: &str, counted: &CountedLoop, trip: usize, [from, to]: [&[Value]; 2]) {
    let mut barrier = Operation::new("stablehlo.optimization_barrier", &[], &[]);
    for (slot, counter) in counted.counters.iter().enumerate() {
        let Some(counter) = counter else {
            barrier.operands.push(from[slot]);
            barrier.results.push(to[slot]);
            continue;
        };
        let scalar = builder.values[to[slot]].scalar().unwrap_or(Scalar::I32);
        let constant = builder.scalar(scalar, counter.at(trip));
        builder.define(to[slot], constant);
    }
    builder.emit(barrier.with(marks::BOUNDARY, Attribute::string(name)));
}

/// Gives `op` the name and the marks that it has in layer `trip`, and returns the other facts about it.
fn marks_in_layer(op: &mut Operation, trip: usize) -> Attributes {
    let add_trip = &mut |op: &mut Operation| {
        if let Some(name) = marks::text(op, marks::NAME) {
            op.set(marks::NAME, Attribute::string(&format!("{name}{TRIP_SEPARATOR}{trip}")));
        }
    };
    add_trip(op);
    for block in op.blocks_mut() {
        block.walk_mut(add_trip);
    }
    let Some(Attribute::Array(layers)) = op.remove(marks::LAYERS) else { return Attributes::default() };
    let layer_marks = layers.get(trip).and_then(Attribute::as_fields).cloned().unwrap_or_default();
    for (key, mark) in
        layer_marks.iter().filter(|(key, _)| key.starts_with(marks::PREFIX) || *key == layer_marks::PER_TENSOR)
    {
        op.set(key, mark.clone());
    }
    layer_marks
}

/// Turns the two halves of a cast whose parameters were sliced back into a cast with a type of its own.
fn restore_cast(builder: &mut Builder, op: &mut Operation, layer_marks: &Attributes) {
    let &[result] = &op.results[..] else { return };
    if let Some(name) = layer_marks.get(layer_marks::DEQUANTIZE).and_then(Attribute::as_str) {
        op.name = name.to_owned().into();
        builder.values[result] = builder.values[result].with_element(Scalar::F32);
    }
    let scale = layer_marks.get(layer_marks::SCALE).and_then(Attribute::as_float);
    let zero_point = layer_marks.get(layer_marks::ZERO_POINT).and_then(Attribute::as_integer);
    if let (Some(scale), Some(zero_point), Some(unit)) = (scale, zero_point, builder.values[result].quantized()) {
        let ty = QuantizedType { scales: vec![scale].into(), zero_points: vec![zero_point].into(), ..(**unit).clone() };
        builder.values[result] = builder.values[result].with_element(ty);
    }
}
