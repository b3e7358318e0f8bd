//! Branches, loops and scans, and the two operators that only name a value.

use quantize_base::error::Result;
use quantize_emitter::{Emitter, MAXIMUM, MINIMUM, Size, axis_in};
use quantize_ir::{Operation, Scalar, Tensor, Value};

use super::Rule::Scoped;
use super::loops::{Body, Slot, item_of, repeat};
use super::movement::move_axis;
use super::{Node, Rules};
use crate::import::Scope;

pub const RULES: Rules = &[
    ("Constant", Scoped(|scope, e, node| Ok(vec![e.known_constant(scope.constant(node)?)]))),
    ("Identity", Scoped(|_, _, node| Ok(vec![node.input(0)?]))),
    ("If", Scoped(branch)),
    ("Loop", Scoped(conditional_loop)),
    ("Scan", Scoped(scan)),
];

fn known_flag(e: &Emitter, flag: Value) -> Option<bool> {
    e.data_of(flag).filter(|data| data.len() == 1).map(|data| data.number_at(0) != 0.0)
}

fn branch(scope: &mut Scope, e: &mut Emitter, node: &Node) -> Result<Vec<Value>> {
    const BRANCHES: [&str; 2] = ["then_branch", "else_branch"];
    let flag = node.single(e, 0)?.map_or_else(|| node.input(0), Ok)?;
    if let Some(is_true) = known_flag(e, flag) {
        return scope.graph(e, node, BRANCHES[usize::from(!is_true)], &[]);
    }
    let [first, second] = BRANCHES.map(|name| Body::build(e, node, &[], |e, _| scope.graph(e, node, name, &[])));
    let bodies = [first?, second?];
    let mut slots = Slot::all(e, node, &bodies[0].results)?;
    Slot::widen(&mut slots, e, node, &bodies[1].results)?;
    let regions = bodies.map(|body| body.finish(e, &slots)).into();
    let results: Vec<_> = slots.iter().map(|slot| slot.new_value(e)).collect();
    e.emit(Operation::new("stablehlo.if", &[flag], &results)).regions = regions;
    Ok(results)
}

fn trip_count(e: &mut Emitter, node: &Node) -> Result<Size> {
    const MOST: i64 = i32::MAX as i64;
    let Some(count) = node.single(e, 0)? else { return Ok(Size::Fixed(MOST)) };
    Ok(match e.list(&node.op, count, 1)?[0] {
        Size::Fixed(count) => Size::Fixed(count.clamp(0, MOST)),
        Size::Element(..) => {
            let count = e.with_number(MINIMUM, count, MOST as f64);
            Size::Element(e.with_number(MAXIMUM, count, 0.0), 0)
        }
        size => e.calculate(MAXIMUM, size, Size::ZERO),
    })
}

fn conditional_loop(scope: &mut Scope, e: &mut Emitter, node: &Node) -> Result<Vec<Value>> {
    let (trips, always) = (trip_count(e, node)?, e.known_constant(Tensor::from_numbers(Scalar::Bool, &[], [1.0])));
    let mut state = vec![node.single(e, 1)?.unwrap_or(always)];
    for position in 2..node.inputs.len() {
        state.push(node.input(position)?);
    }
    let mut step = |e: &mut Emitter, counter: Value, state: &[Value]| {
        let counter = e.convert(counter, Scalar::I64);
        let mut results = scope.graph(e, node, "body", &[&[counter], state].concat())?;
        let flag = results.first_mut().ok_or_else(|| node.error("has a body without outputs"))?;
        *flag = if known_flag(e, *flag) == Some(true) { always } else { e.reshape_to(*flag, &[]) };
        Ok(results)
    };

    // Most loops only count. The later stages can unroll those, and their stacks have fixed sizes.
    let counter = e.scalar(Scalar::I32, 0.0);
    let mut slots = Slot::all(e, node, &[&[counter], &state[1..]].concat())?;
    slots.iter_mut().for_each(Slot::forget_sizes);
    let trial =
        Body::build(e, node, &slots, |e, arguments| step(e, arguments[0], &[&[always], &arguments[1..]].concat()));
    let only_counts = known_flag(e, state[0]) == Some(true) && trial.is_ok_and(|trial| trial.results[0] == always);
    if !only_counts {
        return Ok(repeat(e, node, trips, true, &state, &mut step)?.split_off(1));
    }
    repeat(e, node, trips, false, &state[1..], &mut |e, counter, state| {
        Ok(step(e, counter, &[&[always], state].concat())?.split_off(1))
    })
}

fn scan(scope: &mut Scope, e: &mut Emitter, node: &Node) -> Result<Vec<Value>> {
    let mut state = node.all()?;
    let states =
        state.len().checked_sub(node.count("num_scan_inputs")?).ok_or_else(|| node.error("has too few inputs"))?;
    let setting =
        |name: &str, position: usize| node.ints(name).and_then(|list| list.get(position).copied()).unwrap_or(0);
    let mut sequences = state.split_off(states);
    for (position, sequence) in sequences.iter_mut().enumerate() {
        let axis = axis_in(&node.op, setting("scan_input_axes", position), e.rank(*sequence))?;
        *sequence = move_axis(e, *sequence, axis, 0);
        if setting("scan_input_directions", position) != 0 {
            *sequence = e.reverse(*sequence, &[0]);
        }
    }
    let mut results = repeat(e, node, e.sizes(sequences[0])[0], false, &state, &mut |e, counter, state| {
        let items =
            sequences.iter().map(|&sequence| item_of(e, node, sequence, counter)).collect::<Result<Vec<_>>>()?;
        scope.graph(e, node, "body", &[state, &items].concat())
    })?;
    for (position, stack) in results[states..].iter_mut().enumerate() {
        if setting("scan_output_directions", position) != 0 {
            *stack = e.reverse(*stack, &[0]);
        }
        *stack = move_axis(e, *stack, 0, axis_in(&node.op, setting("scan_output_axes", position), e.rank(*stack))?);
    }
    Ok(results)
}
