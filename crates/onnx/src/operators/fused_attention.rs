//! The attention operators that ONNX Runtime's optimizer and its model builder write.

use quantize_base::error::Result;
use quantize_emitter::{DIVIDE, Emitter, MAXIMUM, MULTIPLY, SUBTRACT, Size, of};
use quantize_ir::{Scalar, Value};

use super::Rule::Many;
use super::attention::{
    after_past, angles_at, attend, join_heads, mask_bias, per_row, rotated, split_heads, token_positions,
};
use super::elementwise::plus;
use super::movement::{equal_parts, split_into, with_unit_axes};
use super::windows::numbers;
use super::{Node, Rules};

pub const RULES: Rules = &[
    ("com.microsoft.Attention", Many(projecting_attention)),
    ("com.microsoft.MultiHeadAttention", Many(multi_head_attention)),
    ("com.microsoft.GroupQueryAttention", Many(group_query_attention)),
];

/// Attends with the padding mask at input `mask`, the bias at input 5, and the node's `unidirectional`.
fn attend_with_masks(e: &mut Emitter, node: &Node, heads @ [query, key, _]: [Value; 3], mask: usize) -> Result<Value> {
    let past = e.calculate(SUBTRACT, e.sizes(key)[2], e.sizes(query)[2]);
    let past = e.size_value(past, Scalar::I32);
    let ([query_place, key_place], hidden) =
        (token_positions(e, [query, key], past), node.float("mask_filter_value", -10000.0));
    let mut biases: Vec<_> = node.optional(5).into_iter().collect();
    if let Some(mask) = node.optional_ranked(e, mask, 1..=3)? {
        let rows = e.sizes(query)[0].fixed().zip(e.sizes(mask)[0].fixed());
        let is_visible = match e.rank(mask) {
            1 if rows.is_some_and(|(batch, rows)| batch != rows) => {
                return Err(node.unsupported("has a mask with starts"));
            }
            1 => of(key_place).is("LT", per_row(e, mask)),
            2 => of(with_unit_axes(e, mask, &[1, 2])).is("GT", 0.0),
            _ => of(with_unit_axes(e, mask, &[1])).is("GT", 0.0),
        };
        biases.push(mask_bias(e, is_visible, hidden, query));
    }
    if node.flag("unidirectional") {
        biases.push(mask_bias(e, of(key_place).is("LE", query_place), f64::NEG_INFINITY, query));
    }
    let output = attend(e, node, heads, &biases, false)?.output;
    Ok(join_heads(e, output))
}

fn projecting_attention(e: &mut Emitter, node: &Node) -> Result<Vec<Value>> {
    node.refuse_extras(6.., "num_heads scale mask_filter_value qkv_hidden_sizes unidirectional")?;
    let product = e.einsum(&node.op, "bti,io->bto", &node.first::<2>()?)?;
    let packed = plus(e, product, node.optional_ranked(e, 2, 1..=1)?);
    let parts = match node.ints("qkv_hidden_sizes") {
        Some(_) => {
            let widths: Vec<_> = numbers(node, "qkv_hidden_sizes", 3, 1)?.into_iter().map(Size::of).collect();
            split_into(e, node, packed, 2, &widths)?
        }
        None => equal_parts::<3>(e, node, packed)?.into(),
    };
    let mut heads = [packed; 3];
    for (position, head) in heads.iter_mut().enumerate() {
        *head = split_heads(e, node, parts[position], "num_heads")?;
        if let Some(both) = node.optional_ranked(e, 4, 5..=5)?.filter(|_| position > 0) {
            let past = e.stretch(&node.op, both, 0, Size::of(position - 1), Size::ONE)?;
            let past = e.squeeze(past, &[0]);
            *head = e.join(&node.op, &[past, *head], 2)?;
        }
    }
    let mut results = vec![attend_with_masks(e, node, heads, 3)?];
    if node.gives(1) {
        let present = [heads[1], heads[2]].map(|cache| with_unit_axes(e, cache, &[0]));
        results.push(e.join(&node.op, &present, 0)?);
    }
    Ok(results)
}

fn multi_head_attention(e: &mut Emitter, node: &Node) -> Result<Vec<Value>> {
    node.refuse_extras(8.., "num_heads scale mask_filter_value unidirectional")?;
    let mut heads = [node.ranked(e, 0, 3..=3)?, node.ranked(e, 1, 3..=4)?, node.ranked(e, 2, 3..=4)?];
    if let Some(bias) = node.optional_ranked(e, 3, 1..=1)? {
        let width = e.sizes(heads[0])[2];
        let both = e.sum(&[width, width]);
        let widths = [width, width, e.calculate(SUBTRACT, e.sizes(bias)[0], both)];
        // Keys and values that come in heads have their biases already.
        for (head, bias) in heads.iter_mut().zip(split_into(e, node, bias, 0, &widths)?) {
            *head = plus(e, *head, Some(bias).filter(|_| e.rank(*head) == 3));
        }
    }
    for head in &mut heads {
        *head = split_heads(e, node, *head, "num_heads")?;
    }
    let heads = [heads[0], after_past(e, node, 6, heads[1])?, after_past(e, node, 7, heads[2])?];
    Ok(vec![attend_with_masks(e, node, heads, 4)?, heads[1], heads[2]])
}

fn grouped_heads(e: &mut Emitter, node: &Node) -> Result<[Value; 3]> {
    let first = node.ranked(e, 0, 3..=3)?;
    let parts = if node.optional(1).is_some() {
        node.first::<3>()?.into()
    } else {
        let counts = [node.count("num_heads")?, node.count("kv_num_heads")?, node.count("kv_num_heads")?];
        let width = e.calculate(DIVIDE, e.sizes(first)[2], Size::of(counts.iter().sum()));
        let widths = counts.map(|count| e.calculate(MULTIPLY, width, Size::of(count)));
        split_into(e, node, first, 2, &widths)?
    };
    let [key, value] = [parts[1], parts[2]].map(|part| split_heads(e, node, part, "kv_num_heads"));
    Ok([split_heads(e, node, parts[0], "num_heads")?, key?, value?])
}

fn group_query_attention(e: &mut Emitter, node: &Node) -> Result<Vec<Value>> {
    let known = "num_heads kv_num_heads scale softcap do_rotary rotary_interleaved local_window_size causal \
        q_norm_epsilon k_norm_epsilon qk_norm_epsilon";
    node.refuse_extras(11.., known)?;
    if node.int("causal", 1) == 0 {
        return Err(node.unsupported("is not causal"));
    }
    let [mut query, mut key, value] = grouped_heads(e, node)?;
    let (count, total) = (e.sizes(query)[2], e.list(&node.op, node.input(6)?, 1)?[0]);

    // A first prompt starts at zero, whatever its padding. Later tokens end at each row's last position.
    let (last, [new, all]) = (per_row(e, node.input(5)?), [count, total].map(|size| e.size_value(size, Scalar::I32)));
    let start = e.compute(of(new).is("EQ", all).select(0.0, of(last) + 1.0 - new));
    if node.flag("do_rotary") {
        let [query_place, _] = token_positions(e, [query, key], start);
        let positions = node.optional(9).unwrap_or_else(|| e.squeeze(query_place, &[1, 3]));
        let (angles, is_interleaved) = (angles_at(e, node, 7, positions)?, node.flag("rotary_interleaved"));
        (query, key) =
            (rotated(e, node, query, angles, is_interleaved)?, rotated(e, node, key, angles, is_interleaved)?);
    }
    let [key, value] = [(3, key), (4, value)].map(|(past, new)| written_to_cache(e, node, past, new, start, total));
    let heads = [query, key?, value?];

    let [query_place, key_place] = token_positions(e, [query, heads[1]], start);
    let mut is_visible = of(key_place).is("LE", query_place);
    if node.int("local_window_size", -1) > 0 {
        is_visible = is_visible & of(key_place).is("GT", of(query_place) - node.count("local_window_size")? as f64);
    }
    let mut biases = vec![mask_bias(e, is_visible, f64::NEG_INFINITY, query)];
    biases.extend(node.optional(10));
    let output = attend(e, node, heads, &biases, false)?.output;
    Ok(vec![join_heads(e, output), heads[1], heads[2]])
}

/// The cache at input `position`, grown to hold `total` tokens, with the `new` ones from each row's `start` on.
fn written_to_cache(
    e: &mut Emitter,
    node: &Node,
    position: usize,
    new: Value,
    start: Value,
    total: Size,
) -> Result<Value> {
    let Some(past) = node.optional_ranked(e, position, 4..=4)? else { return Ok(new) };
    let (held, count) = (e.sizes(past)[2], e.sizes(new)[2]);
    let length = e.calculate(MAXIMUM, held, total);
    let (zero, mut padding) = (e.number_like(0.0, past), [[Size::ZERO; 3]; 4]);
    padding[2][1] = e.calculate(SUBTRACT, length, held);
    let grown = e.pad(past, zero, &padding);

    let (places, count) = (e.positions(&[length, Size::ONE], 0, Scalar::I32), e.size_value(count, Scalar::I32));
    let offsets = e.compute(of(places) - start);
    let indices = e.squeeze(offsets, &[1, 3]);
    let placed = e.take(&node.op, new, indices, 2, 1)?;
    Ok(e.compute(of(offsets).is("LT", 0.0).select(grown, of(offsets).is("LT", count).select(placed, 0.0))))
}
