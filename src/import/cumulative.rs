//! `chlo.scan` as JAX writes a cumulative sum for a GPU, turned into the window that it writes for
//! a CPU.

use crate::emitter::{ADD, Emitter, MULTIPLY, SUBTRACT, Size, WindowReduction, axis_in, operands};
use crate::error::Result;
use crate::ir::{Attribute, Operation, Value, other_axes};

pub fn is_running_total(op: &Operation) -> bool {
    combiner(op).is_some()
}

/// The operation that is the whole body of a scan, and the number that it leaves others unchanged with.
fn combiner(op: &Operation) -> Option<(&'static str, f64)> {
    if op.name != "chlo.scan" || op.operands.len() != 2 {
        return None;
    }
    let body = op.blocks().next()?;
    let ([step, _], &[a, b]) = (&body.operations[..], &body.arguments[..]) else { return None };
    let &[total] = &step.results[..] else { return None };
    if step.operands != [a, b] && step.operands != [b, a] || body.returned() != [total, total] {
        return None;
    }
    match step.stablehlo() {
        "add" => Some((ADD, 0.0)),
        "multiply" => Some((MULTIPLY, 1.0)),
        _ => None,
    }
}

/// The running totals, and the last of them.
pub fn windowed(e: &mut Emitter, op: &Operation) -> Result<Vec<Value>> {
    let (name, identity) = combiner(op).ok_or_else(|| op.error("is neither a running sum nor a running product"))?;
    let [input, start] = operands(op)?;
    let sizes = e.sizes(input);
    let axis = axis_in(op, op.required("dimension", Attribute::as_integer)?, sizes.len())?;
    if e.rank(start) + 1 != sizes.len() {
        return Err(op.error("needs an initial value with one axis fewer than its input"));
    }

    // Each window spans the whole axis, and padding hides the elements that have not been reached.
    let is_reverse = op.attribute("is_reverse") == Some(&Attribute::Bool(true));
    let mut window = vec![Size::ONE; sizes.len()];
    let mut padding = vec![[Size::ZERO; 3]; sizes.len()];
    window[axis] = sizes[axis];
    padding[axis][usize::from(is_reverse)] = e.calculate(SUBTRACT, sizes[axis], Size::ONE);
    let element = e.scalar_of(input).into();
    let reduction = WindowReduction {
        sizes: &window,
        strides: &vec![1; sizes.len()],
        dilations: &[],
        padding: &padding,
        initial: e.number_like(identity, input),
        body: e.combiner(name, element),
    };
    let totals = e.reduce_windows(op, input, reduction)?;

    let starts = e.spread(start, &other_axes(sizes.len(), &[axis]), &sizes);
    let total = e.reduce(name, input, identity, &[axis]);
    Ok(vec![e.binary(name, totals, starts), e.binary(name, total, start)])
}
