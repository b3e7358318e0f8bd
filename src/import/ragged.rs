//! `chlo.ragged_dot`, as a `dot_general` whose left operand is zero outside each group.

use crate::emitter::{ADD, AND, Emitter, SUBTRACT, operands};
use crate::error::Result;
use crate::ir::{DotDimensions, Operation, Type, Value};

pub fn ragged_dot(e: &mut Emitter, op: &Operation, ty: &Type) -> Result<Value> {
    const NUMBERS: &str = "ragged_dot_dimension_numbers";
    let [mut lhs, rhs, group_sizes] = operands(op)?;
    let mut dot = op.required(NUMBERS, DotDimensions::from_attribute)?;
    let axes = |name: &str| op.required(NUMBERS, |all| all.as_fields()?.axes(name));
    let (rank, group_axes) = (e.rank(lhs), axes("rhs_group_dimensions")?);
    let misfit = || op.error("has axes or group sizes that do not fit its operands");
    let [ragged] = axes("lhs_ragged_dimensions")?[..] else { return Err(misfit()) };
    let (free, is_summed) = (dot.free(0, rank), dot.contracting[0].contains(&ragged));

    // Groups along a batch axis change nothing.
    if !dot.batching[0].contains(&ragged) {
        let peers = if is_summed { &dot.contracting[0] } else { &free };
        let outer = dot.batching[0].iter().chain(peers.iter().take_while(|&&axis| axis != ragged));
        let outer: Vec<_> = outer.copied().filter(|_| e.rank(group_sizes) > 1).collect();
        let fits = outer.iter().chain([&ragged]).all(|&axis| axis < rank) && outer.len() + 1 == e.rank(group_sizes);
        if !fits || group_axes.len() != usize::from(!is_summed) {
            return Err(misfit());
        }
        lhs = split_into_groups(e, lhs, ragged, group_sizes, &outer);
        dot.contracting[0].extend(group_axes.first().map(|_| rank));
        dot.contracting[1].extend(group_axes);
    }
    let product =
        Operation::new("stablehlo.dot_general", &[lhs, rhs], &[]).with("dot_dimension_numbers", dot.to_attribute());
    let element_of = e.values.add(ty.clone());
    let product = e.inferred(product, element_of, op)?;
    let mut order: Vec<_> = (0..e.rank(product)).collect();
    if is_summed {
        order[..=dot.batching[0].len() + free.len()].rotate_right(1);
    }
    let result = e.transpose(product, &order);
    Ok(e.retyped(result, ty))
}

/// `value` with a last axis of groups. `group_sizes` has one too, after the axes `outer` of `value`.
fn split_into_groups(e: &mut Emitter, value: Value, ragged: usize, group_sizes: Value, outer: &[usize]) -> Value {
    let (group_extents, last, scalar) = (e.sizes(group_sizes), outer.len(), e.scalar_of(group_sizes));
    let square = [&group_extents[..], &group_extents[last..]].concat();
    let [earlier, later] = [last, last + 1].map(|axis| e.positions(&square, axis, scalar));
    let (counts, all) =
        (e.compare("LE", earlier, later), e.spread(group_sizes, &(0..=last).collect::<Vec<_>>(), &square));
    let terms = zero_unless(e, counts, all);
    let ends = e.reduce(ADD, terms, 0.0, &[last]);
    let starts = e.binary(SUBTRACT, ends, group_sizes);

    let (rank, sizes) = (e.rank(value), [&e.sizes(value)[..], &group_extents[last..]].concat());
    let positions = e.positions(&sizes, ragged, scalar);
    let [has_begun, has_not_ended] = [("GE", starts), ("LT", ends)].map(|(direction, bounds)| {
        let bounds = e.spread(bounds, &[outer, &[rank]].concat(), &sizes);
        e.compare(direction, positions, bounds)
    });
    let (is_member, copies) =
        (e.binary(AND, has_begun, has_not_ended), e.spread(value, &(0..rank).collect::<Vec<_>>(), &sizes));
    zero_unless(e, is_member, copies)
}

fn zero_unless(e: &mut Emitter, condition: Value, value: Value) -> Value {
    let zeros = e.filled_like(0.0, value);
    e.select(condition, value, zeros)
}
