//! `LSTM`, `GRU` and `RNN`: one product for the inputs of all steps, then a loop for each direction.

use quantize_base::error::Result;
use quantize_emitter::{Emitter, Expression, Size, of};
use quantize_ir::{Scalar, Value};

use super::Rule::Many;
use super::activations::activated;
use super::elementwise::plus;
use super::loops::{item_of, repeat};
use super::movement::{equal_parts, move_axis, split_into, with_unit_axes};
use super::{Node, Rules};

pub const RULES: Rules = &[("LSTM GRU RNN", Many(recurrent))];

/// The parameters of one direction.
struct Cell<'a> {
    node: &'a Node<'a>,
    recurrent_weights: Value,
    /// Only a GRU may need it apart from the inputs' bias.
    recurrent_bias: Option<Value>,
    peepholes: Option<[Value; 3]>,
    activations: Vec<&'a str>,
}

fn recurrent(e: &mut Emitter, node: &Node) -> Result<Vec<Value>> {
    let reversals: &[bool] = match node.text("direction", "forward") {
        "forward" => &[false],
        "reverse" => &[true],
        "bidirectional" => &[false, true],
        _ => return Err(node.unknown("direction")),
    };
    if node.flag("input_forget") {
        return Err(node.unsupported("sets `input_forget`"));
    }
    let mut outputs = vec![Vec::new(); 3];
    for (direction, &is_reversed) in reversals.iter().enumerate() {
        for (position, result) in one_direction(e, node, direction, is_reversed)?.into_iter().enumerate() {
            outputs[position].push(with_unit_axes(e, result, &[usize::from(position == 0)]));
        }
    }
    let mut results = Vec::new();
    for (position, parts) in outputs.iter().enumerate().filter(|(_, parts)| !parts.is_empty()) {
        let axis = usize::from(position == 0);
        let joined = e.join(&node.op, parts, axis)?;
        results.push(if node.flag("layout") { move_axis(e, joined, axis + 1, 0) } else { joined });
    }
    Ok(results)
}

/// Gives the hidden state of every step, then the last states.
fn one_direction(e: &mut Emitter, node: &Node, direction: usize, is_reversed: bool) -> Result<Vec<Value>> {
    let batch_axis = usize::from(!node.flag("layout"));
    let part = |e: &mut Emitter, position: usize, rank: usize, axis: usize| -> Result<Option<Value>> {
        let Some(all) = node.optional_ranked(e, position, rank..=rank)? else { return Ok(None) };
        let slice = e.stretch(&node.op, all, axis, Size::of(direction), Size::ONE)?;
        Ok(Some(e.squeeze(slice, &[axis])))
    };
    let (Some(weights), Some(recurrent_weights)) = (part(e, 1, 3, 0)?, part(e, 2, 3, 0)?) else {
        return Err(node.error("lacks its weights"));
    };
    let (mut bias, mut recurrent_bias) = (None, None);
    if let Some(both) = part(e, 3, 2, 0)? {
        let [first, second] = equal_parts(e, node, both)?;
        let is_apart = node.flag("linear_before_reset");
        (bias, recurrent_bias) =
            if is_apart { (Some(first), Some(second)) } else { (Some(e.compute(of(first) + second)), None) };
    }
    let peepholes = part(e, 7, 2, 0)?.map(|all| equal_parts(e, node, all)).transpose()?;
    let cell = Cell { node, recurrent_weights, recurrent_bias, peepholes, activations: activations(node, direction)? };

    let x = move_axis(e, node.ranked(e, 0, 3..=3)?, batch_axis, 1);
    let products = e.einsum(&node.op, "tbi,gi->tbg", &[x, weights])?;
    let (inputs, sizes) = (plus(e, products, bias), e.sizes(x));
    let (zero, hidden) = (e.number_like(0.0, x), e.sizes(recurrent_weights)[1]);
    let mut state = Vec::new();
    for position in if node.kind() == "LSTM" { 5..7 } else { 5..6 } {
        let initial = part(e, position, 3, 1 - batch_axis)?;
        state.push(e.spread_last(initial.unwrap_or(zero), &[sizes[1], hidden]));
    }
    let lengths = node.optional_ranked(e, 4, 1..=1)?.map(|lengths| with_unit_axes(e, lengths, &[1]));

    let in_order = |e: &mut Emitter, steps: Value| if is_reversed { e.reverse(steps, &[0]) } else { steps };
    let inputs = in_order(e, inputs);
    let mut results = repeat(e, node, sizes[0], false, &state, &mut |e, trip, state| {
        let input = item_of(e, node, inputs, trip)?;
        let mut next = cell.step(e, input, state)?;
        let mut output = next[0];
        if let Some(lengths) = lengths {
            let time = if is_reversed { of(e.size_value(sizes[0], Scalar::I32)) - 1.0 - trip } else { of(trip) };
            let is_inside = e.compute(time.is("LT", lengths));
            output = e.compute(of(is_inside).select(output, 0.0));
            for (new, &old) in next.iter_mut().zip(state) {
                *new = e.compute(of(is_inside).select(*new, old));
            }
        }
        next.push(output);
        Ok(next)
    })?;
    results.rotate_right(1);
    results[0] = in_order(e, results[0]);
    Ok(results)
}

fn activations<'a>(node: &Node<'a>, direction: usize) -> Result<Vec<&'a str>> {
    let defaults: &[&str] = match node.kind() {
        "LSTM" => &["Sigmoid", "Tanh", "Tanh"],
        "GRU" => &["Sigmoid", "Tanh"],
        _ => &["Tanh"],
    };
    let Some(listed) = node.proto.attribute("activations") else { return Ok(defaults.to_vec()) };
    let known = |name: &Vec<u8>| {
        ["Sigmoid", "Tanh", "Relu", "Softsign", "Softplus"]
            .into_iter()
            .find(|known| name.eq_ignore_ascii_case(known.as_bytes()))
    };
    let names =
        listed.strings.chunks_exact(defaults.len()).nth(direction).and_then(|names| names.iter().map(known).collect());
    names.ok_or_else(|| node.unsupported("has too few activations, or one with parameters"))
}

impl Cell<'_> {
    /// Activation function number `which` of `sum`.
    fn activate(&self, e: &mut Emitter, which: usize, sum: Expression) -> Value {
        let bound = self.node.float("clip", f64::INFINITY);
        let sum = e.compute(if bound.is_finite() && which < 2 { sum.max(-bound).min(bound) } else { sum });
        activated(self.activations[which], sum, |_, default| default).map_or(sum, |formula| e.compute(formula))
    }

    fn product(&self, e: &mut Emitter, hidden: Value, weights: Value) -> Result<Value> {
        let product = e.einsum(&self.node.op, "bh,gh->bg", &[hidden, weights])?;
        Ok(plus(e, product, self.recurrent_bias))
    }

    /// The next state. `input` has been multiplied by its weights.
    fn step(&self, e: &mut Emitter, input: Value, state: &[Value]) -> Result<Vec<Value>> {
        if self.node.kind() == "GRU" {
            return Ok(vec![self.gated_step(e, input, state[0])?]);
        }
        let product = self.product(e, state[0], self.recurrent_weights)?;
        let sums = e.compute(of(input) + product);
        let &[_, memory] = state else { return Ok(vec![self.activate(e, 0, of(sums))]) };

        let [input, output, forget, candidate] = equal_parts(e, self.node, sums)?;
        let gate = |e: &mut Emitter, sum: Value, which: usize, memory: Value| {
            self.activate(e, 0, self.peepholes.map_or(of(sum), |peepholes| of(sum) + of(peepholes[which]) * memory))
        };
        let (input, forget) = (gate(e, input, 0, memory), gate(e, forget, 2, memory));
        let candidate = self.activate(e, 1, of(candidate));
        let memory = e.compute(of(forget) * memory + of(input) * candidate);
        let (output, shown) = (gate(e, output, 1, memory), self.activate(e, 2, of(memory)));
        Ok(vec![e.compute(of(output) * shown), memory])
    }

    fn gated_step(&self, e: &mut Emitter, input: Value, hidden: Value) -> Result<Value> {
        let [update, reset, candidate] = equal_parts(e, self.node, input)?;
        let (update, recurrent) = if self.node.flag("linear_before_reset") {
            let product = self.product(e, hidden, self.recurrent_weights)?;
            let [for_update, for_reset, for_candidate] = equal_parts(e, self.node, product)?;
            (of(update) + for_update, of(self.activate(e, 0, of(reset) + for_reset)) * for_candidate)
        } else {
            let size = e.sizes(hidden)[1];
            let lengths = [e.sum(&[size, size]), size];
            let weights = split_into(e, self.node, self.recurrent_weights, 0, &lengths)?;
            let product = self.product(e, hidden, weights[0])?;
            let [for_update, for_reset] = equal_parts(e, self.node, product)?;
            let reset = self.activate(e, 0, of(reset) + for_reset);
            let kept = e.compute(of(reset) * hidden);
            (of(update) + for_update, of(self.product(e, kept, weights[1])?))
        };
        let (update, candidate) = (self.activate(e, 0, update), self.activate(e, 1, recurrent + candidate));
        Ok(e.compute((of(1.0) - update) * candidate + of(update) * hidden))
    }
}
