//! Scaled dot-product attention and rotary embeddings. Heads are laid out as batch, head, token, feature.

use quantize_base::error::Result;
use quantize_emitter::movement::shuffle;
use quantize_emitter::reductions::softmax;
use quantize_emitter::{ADD, DIVIDE, Emitter, Expression, MAXIMUM, SUBTRACT, Size, axis_in, of};
use quantize_ir::{Scalar, Value};

use super::Rule::{Many, One};
use super::elementwise::{TANH, plus, times, widened};
use super::movement::{equal_parts, split_into, with_unit_axes};
use super::{Node, Rules};

pub const LAYERS: Rules = &[("Attention", Many(attention))];
pub const RULES: Rules = &[("RotaryEmbedding com.microsoft.RotaryEmbedding", One(rotary_embedding))];

/// Splits the features of a tensor of rank 3 into heads. One of rank 4 has them already.
pub fn split_heads(e: &mut Emitter, node: &Node, x: Value, attribute: &str) -> Result<Value> {
    match e.rank(x) {
        3 => Ok(in_heads(e, x, Size::of(node.count(attribute)?))),
        4 => Ok(x),
        _ => Err(node.unsupported(format!("takes heads as {}", e.values[x]))),
    }
}

fn in_heads(e: &mut Emitter, x: Value, heads: Size) -> Value {
    let sizes = e.sizes(x);
    let width = e.calculate(DIVIDE, sizes[2], heads);
    let split = e.reshape_to(x, &[sizes[0], sizes[1], heads, width]);
    e.transpose(split, &[0, 2, 1, 3])
}

pub fn join_heads(e: &mut Emitter, x: Value) -> Value {
    let sizes = e.sizes(x);
    let width = e.product(&[sizes[1], sizes[3]]);
    shuffle(e, x, &sizes, &[0, 2, 1, 3], &[sizes[0], sizes[2], width])
}

/// `new` after the tokens of the cache at input `position`, if there is one.
pub fn after_past(e: &mut Emitter, node: &Node, position: usize, new: Value) -> Result<Value> {
    node.optional_ranked(e, position, 4..=4)?.map_or(Ok(new), |past| e.join(&node.op, &[past, new], 2))
}

/// The position of each query and of each key, in shapes that spread over the scores. The queries start at `offset`.
pub fn token_positions(e: &mut Emitter, [query, key]: [Value; 2], offset: Value) -> [Value; 2] {
    let [queries, keys] = [query, key].map(|heads| e.iota(e.sizes(heads)[2], Scalar::I32));
    let queries = with_unit_axes(e, queries, &[1]);
    [e.combine(ADD, queries, offset), keys]
}

/// One number for each row of the batch, in a shape that spreads over the scores.
pub fn per_row(e: &mut Emitter, numbers: Value) -> Value {
    let (numbers, count) = (e.convert(numbers, Scalar::I32), e.product(&e.sizes(numbers)));
    e.reshape_to(numbers, &[count, Size::ONE, Size::ONE, Size::ONE])
}

/// Zero where a key `is_visible`, and else `hidden`, in the type of `like`.
pub fn mask_bias(e: &mut Emitter, is_visible: Expression, hidden: f64, like: Value) -> Value {
    let zero = e.number_like(0.0, like);
    e.compute(is_visible.select(zero, hidden))
}

/// Each head of keys or values, once for every one of the query `heads` that shares it.
fn repeated(e: &mut Emitter, x: Value, heads: Size) -> Value {
    let sizes = e.sizes(x);
    if sizes[1] == heads || sizes[1].fixed().zip(heads.fixed()).is_none() {
        return x;
    }
    let copies = e.calculate(DIVIDE, heads, sizes[1]);
    let spread = e.spread(x, &[0, 1, 3, 4], &[sizes[0], sizes[1], copies, sizes[2], sizes[3]]);
    e.reshape_to(spread, &[sizes[0], heads, sizes[2], sizes[3]])
}

pub struct Attended {
    pub output: Value,
    /// After the scale, the cap, the bias and the softmax.
    pub scores: [Value; 4],
}

/// If the `biases` `may_hide_all` keys from a query, its output is zero.
pub fn attend(
    e: &mut Emitter,
    node: &Node,
    [query, key, value]: [Value; 3],
    biases: &[Value],
    may_hide_all: bool,
) -> Result<Attended> {
    let sizes = e.sizes(query);
    let [key, value] = [key, value].map(|shared| repeated(e, shared, sizes[1]));
    let products = e.einsum(&node.op, "bhqd,bhkd->bhqk", &[query, key])?;
    let scaled = match (node.float("scale", 0.0), sizes[3]) {
        (0.0, Size::Fixed(width)) => times(e, products, (width as f64).sqrt().recip()),
        (0.0, _) => return Err(node.unsupported("has heads of open width")),
        (scale, _) => times(e, products, scale),
    };
    let cap = node.float("softcap", 0.0);
    let capped = if cap > 0.0 { e.compute((of(scaled) / cap).then(TANH) * cap) } else { scaled };
    let bias = biases.iter().copied().reduce(|sum, bias| e.combine(ADD, sum, bias));
    let biased = plus(e, capped, bias);
    if e.rank(biased) != 4 {
        return Err(node.error("has a mask of more than four axes"));
    }
    let wide = widened(e, biased);
    let mut weights = softmax(e, wide, 3, false);
    if let Some(bias) = bias.filter(|&bias| may_hide_all && e.rank(bias) > 0) {
        let last = e.rank(bias) - 1;
        let peak = e.reduce(MAXIMUM, bias, f64::NEG_INFINITY, &[last]);
        let peak = with_unit_axes(e, peak, &[last]);
        weights = e.compute(of(peak).is("EQ", f64::NEG_INFINITY).select(0.0, weights));
    }
    let weights = e.convert(weights, e.scalar_of(value));
    let output = e.einsum(&node.op, "bhqk,bhkd->bhqd", &[weights, value])?;
    Ok(Attended { output, scores: [scaled, capped, biased, weights] })
}

fn attention(e: &mut Emitter, node: &Node) -> Result<Vec<Value>> {
    let [queries, keys, values] = node.first()?;
    let query = split_heads(e, node, queries, "q_num_heads")?;
    let [key, value] = [split_heads(e, node, keys, "kv_num_heads")?, split_heads(e, node, values, "kv_num_heads")?];
    let past = node.optional_ranked(e, 4, 4..=4)?.map_or(Size::ZERO, |past| e.sizes(past)[2]);
    let [key, value] = [after_past(e, node, 4, key)?, after_past(e, node, 5, value)?];

    let lengths = node.optional(6).map(|lengths| per_row(e, lengths));
    let [past, count] = [past, e.sizes(query)[2]].map(|size| e.size_value(size, Scalar::I32));
    let offset = lengths.map_or(past, |lengths| e.combine(SUBTRACT, lengths, count));
    let [query_place, key_place] = token_positions(e, [query, key], offset);
    let reach = |name: &str| Some(node.int(name, -1).min(1 << 30) as f64).filter(|&reach| reach >= 0.0);
    let limits = [
        node.flag("is_causal").then(|| of(key_place).is("LE", query_place)),
        reach("left_window_size").map(|reach| of(key_place).is("GE", of(query_place) - reach)),
        reach("right_window_size").map(|reach| of(key_place).is("LE", of(query_place) + reach)),
        lengths.map(|lengths| of(key_place).is("LT", lengths)),
    ];
    let may_hide_all = node.optional(3).is_some() || limits[1..].iter().any(Option::is_some);
    let mut biases: Vec<_> =
        limits.into_iter().flatten().map(|limit| mask_bias(e, limit, f64::NEG_INFINITY, query)).collect();
    if let Some(mask) = node.optional_ranked(e, 3, 1..)? {
        biases.push(given_bias(e, mask, key));
    }

    let Attended { output, scores } = attend(e, node, [query, key, value], &biases, may_hide_all)?;
    let shown = usize::try_from(node.int("qk_matmul_output_mode", 0)).ok().and_then(|mode| scores.get(mode));
    let &shown = shown.ok_or_else(|| node.error("has an unknown `qk_matmul_output_mode`"))?;
    Ok(vec![if e.rank(queries) == 3 { join_heads(e, output) } else { output }, key, value, shown])
}

/// A mask as a bias. It hides the keys that it is too short for.
fn given_bias(e: &mut Emitter, mask: Value, key: Value) -> Value {
    let bias = match e.scalar_of(mask) {
        Scalar::Bool => mask_bias(e, of(mask), f64::NEG_INFINITY, key),
        _ => e.convert(mask, e.scalar_of(key)),
    };
    let (hidden, last) = (e.number_like(f64::NEG_INFINITY, bias), e.rank(bias) - 1);
    let mut padding = vec![[Size::ZERO; 3]; last + 1];
    let missing = e.calculate(SUBTRACT, e.sizes(key)[2], e.sizes(bias)[last]);
    if missing.fixed().is_some_and(i64::is_positive) {
        padding[last][1] = missing;
    }
    e.pad(bias, hidden, &padding)
}

/// Turns the leading features of each head. `angles` holds cosines and sines, by batch, token and pair of features.
pub fn rotated(e: &mut Emitter, node: &Node, x: Value, angles: [Value; 2], is_interleaved: bool) -> Result<Value> {
    if angles.iter().any(|&angle| e.rank(angle) != 3) {
        return Err(node.error("has positions or caches of the wrong rank"));
    }
    let ([cos, sin], sizes) = (angles.map(|angle| with_unit_axes(e, angle, &[1])), e.sizes(x));
    let pairs = e.sizes(cos)[3];
    let width = e.sum(&[pairs, pairs]);
    let lengths = [width, e.calculate(SUBTRACT, sizes[3], width)];
    let mut parts = split_into(e, node, x, 3, &lengths)?;
    let [first, second] = if is_interleaved {
        let paired = e.reshape_to(parts[0], &[&sizes[..3], &[pairs, Size::Fixed(2)]].concat());
        equal_parts(e, node, paired)?.map(|half| e.squeeze(half, &[4]))
    } else {
        equal_parts(e, node, parts[0])?
    };
    let turned = [of(first) * cos - of(second) * sin, of(first) * sin + of(second) * cos].map(|half| e.compute(half));
    let turned = if is_interleaved { turned.map(|half| with_unit_axes(e, half, &[4])) } else { turned };
    let joined = e.join(&node.op, &turned, 3 + usize::from(is_interleaved))?;
    parts[0] = e.reshape_to(joined, &[&sizes[..3], &[width]].concat());
    if lengths[1] == Size::ZERO { Ok(parts[0]) } else { e.join(&node.op, &parts, 3) }
}

/// The rows of the caches of cosines and sines, which are the inputs from `first` on.
pub fn angles_at(e: &mut Emitter, node: &Node, first: usize, positions: Value) -> Result<[Value; 2]> {
    let [cos, sin] = [first, first + 1].map(|cache| e.take(&node.op, node.ranked(e, cache, 2..=2)?, positions, 0, 0));
    Ok([cos?, sin?])
}

fn rotary_embedding(e: &mut Emitter, node: &Node) -> Result<Value> {
    let (input, is_standard) = (node.ranked(e, 0, 3..=4)?, node.proto.domain.is_empty());
    let x = match e.rank(input) {
        3 if !node.flag("num_heads") => {
            let cache = node.ranked(e, 2, 1..)?;
            let width = e.product(&[e.sizes(cache)[e.rank(cache) - 1], Size::Fixed(2)]);
            let heads = e.calculate(DIVIDE, e.sizes(input)[2], width);
            in_heads(e, input, heads)
        }
        _ => split_heads(e, node, input, "num_heads")?,
    };
    let mut angles = match node.optional(if is_standard { 3 } else { 1 }) {
        Some(positions) if is_standard => angles_at(e, node, 1, positions)?,
        None => [node.input(1)?, node.input(2)?],
        Some(mut positions) => {
            node.refuse_extras(4.., "num_heads rotary_embedding_dim interleaved scale")?;
            // A single position is that of the first token.
            if e.rank(positions) < 2 {
                let sizes = [Size::ONE, e.sizes(x)[2]];
                let counted = e.positions(&sizes, 1, e.scalar_of(positions));
                positions = e.combine(ADD, counted, positions);
            }
            angles_at(e, node, 2, positions)?
        }
    };
    for angle in angles.iter_mut().filter(|_| node.flag("rotary_embedding_dim")) {
        let pairs = Size::of(node.count("rotary_embedding_dim")? / 2);
        *angle = e.slice_axis(&node.op, *angle, axis_in(&node.op, -1, e.rank(*angle))?, [Size::ZERO, pairs], 1)?;
    }
    let result = rotated(e, node, x, angles, node.flag("interleaved"))?;
    Ok(if e.rank(input) == 3 { join_heads(e, result) } else { result })
}
