//! A small causal language model with one attention layer, as its prefill, decode and single-pass functions.

use crate::scenario::weight;
use crate::support::{Folder, constant, noise};

/// Large enough for the table to get a stage of its own.
pub const VOCABULARY: usize = 4096;
pub const CACHE: usize = 12;
pub const CACHE_TYPE: &str = "tensor<1x2x12x8xf32>";

#[derive(Clone, Copy, PartialEq)]
pub enum Cache {
    /// The function takes the position and the cache.
    Continued,
    /// It takes only tokens, and returns the cache that they fill.
    Started,
    /// It takes only tokens, and returns the logits of them all.
    Hidden,
}

/// Position 0 has an embedding that is many times larger than the others, as in real models.
pub fn function(name: &str, tokens: usize, cache: Cache) -> String {
    let table: Vec<_> = noise(1, VOCABULARY * 16).iter().map(|value| value / 2.0).collect();
    let mut positions = noise(2, CACHE * 16);
    positions[3] = 12.0;
    let [query, key, value, output] = [3, 4, 5, 6].map(|seed| constant("16x16", &weight(seed, 16, 16)));
    let (table, positions) =
        (constant(&format!("{VOCABULARY}x16"), &table), constant(&format!("{CACHE}x16"), &positions));

    let (ids, rows, heads) = (
        format!("tensor<1x{tokens}xi32>"),
        format!("tensor<1x{tokens}x16xf32>"),
        format!("tensor<1x2x{tokens}x8xf32>"),
    );
    let (scores, places) = (format!("tensor<1x2x{tokens}x12xf32>"), format!("tensor<1x2x{tokens}x12xi32>"));
    let (split, sums, scalar) =
        (format!("tensor<1x{tokens}x2x8xf32>"), format!("tensor<1x2x{tokens}xf32>"), "tensor<i32>");
    let project = |name: &str, weight: &str| {
        format!(
            "%{name}w = {weight}
            %{name}0 = stablehlo.dot_general %x, %{name}w, contracting_dims = [2] x [0] : ({rows}, tensor<16x16xf32>) -> {rows}
            %{name}1 = stablehlo.reshape %{name}0 : ({rows}) -> {split}
            %{name} = stablehlo.transpose %{name}1, dims = [0, 2, 1, 3] : ({split}) -> {heads}"
        )
    };
    let (query, key, value) = (project("q", &query), project("k", &key), project("v", &value));
    let (arguments, start) = match cache {
        Cache::Continued => (format!(", %start: {scalar}, %keys: {CACHE_TYPE}, %values: {CACHE_TYPE}"), String::new()),
        _ => {
            let empty = format!("stablehlo.constant dense<0.0> : {CACHE_TYPE}");
            (
                String::new(),
                format!("%start = stablehlo.constant dense<0> : {scalar}\n%keys = {empty}\n%values = {empty}"),
            )
        }
    };
    let scored = if cache == Cache::Hidden { tokens } else { 1 };
    let (first, last, logits) =
        (tokens - scored, format!("tensor<1x{scored}x16xf32>"), format!("tensor<1x{scored}x{VOCABULARY}xf32>"));
    let (results, returned) = match cache {
        Cache::Hidden => (logits.clone(), "%logits"),
        _ => (format!("{logits}, {CACHE_TYPE}, {CACHE_TYPE}"), "%logits, %new_keys, %new_values"),
    };
    let update = format!(
        "%zero, %zero, %start, %zero : ({CACHE_TYPE}, {heads}, {scalar}, {scalar}, {scalar}, {scalar}) -> {CACHE_TYPE}"
    );
    format!(
        r#"func.func public @{name}(%ids: {ids}{arguments}) -> ({results}) {{
        {start}
        %zero = stablehlo.constant dense<0> : {scalar}
        %table = {table}
        %embedded = "stablehlo.gather"(%table, %ids) {{dimension_numbers = #stablehlo.gather<offset_dims = [2], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 2>, slice_sizes = array<i64: 1, 16>}} : (tensor<{VOCABULARY}x16xf32>, {ids}) -> {rows}
        %positions = {positions}
        %own = stablehlo.dynamic_slice %positions, %start, %zero, sizes = [{tokens}, 16] : (tensor<12x16xf32>, {scalar}, {scalar}) -> tensor<{tokens}x16xf32>
        %offsets = stablehlo.reshape %own : (tensor<{tokens}x16xf32>) -> {rows}
        %x = stablehlo.add %embedded, %offsets : {rows}
        {query}
        {key}
        {value}
        %new_keys = stablehlo.dynamic_update_slice %keys, %k, {update}
        %new_values = stablehlo.dynamic_update_slice %values, %v, {update}
        %products = stablehlo.dot_general %q, %new_keys, batching_dims = [0, 1] x [0, 1], contracting_dims = [3] x [3] : ({heads}, {CACHE_TYPE}) -> {scores}
        %bounded = stablehlo.tanh %products : {scores}
        %raised = stablehlo.exponential %bounded : {scores}
        %key_places = stablehlo.iota dim = 3 : {places}
        %token = stablehlo.iota dim = 2 : {places}
        %starts = stablehlo.broadcast_in_dim %start, dims = [] : ({scalar}) -> {places}
        %query_places = stablehlo.add %token, %starts : {places}
        %is_seen = stablehlo.compare LE, %key_places, %query_places : ({places}, {places}) -> tensor<1x2x{tokens}x12xi1>
        %nothing = stablehlo.constant dense<0.0> : {scores}
        %masked = stablehlo.select %is_seen, %raised, %nothing : tensor<1x2x{tokens}x12xi1>, {scores}
        %none = stablehlo.constant dense<0.0> : tensor<f32>
        %total = stablehlo.reduce(%masked init: %none) applies stablehlo.add across dimensions = [3] : ({scores}, tensor<f32>) -> {sums}
        %totals = stablehlo.broadcast_in_dim %total, dims = [0, 1, 2] : ({sums}) -> {scores}
        %shares = stablehlo.divide %masked, %totals : {scores}
        %mixed = stablehlo.dot_general %shares, %new_values, batching_dims = [0, 1] x [0, 1], contracting_dims = [3] x [2] : ({scores}, {CACHE_TYPE}) -> {heads}
        %by_token = stablehlo.transpose %mixed, dims = [0, 2, 1, 3] : ({heads}) -> {split}
        %joined = stablehlo.reshape %by_token : ({split}) -> {rows}
        %ow = {output}
        %attended = stablehlo.dot_general %joined, %ow, contracting_dims = [2] x [0] : ({rows}, tensor<16x16xf32>) -> {rows}
        %sum = stablehlo.add %x, %attended : {rows}
        %y = stablehlo.tanh %sum : {rows}
        %last = stablehlo.slice %y [0:1, {first}:{tokens}, 0:16] : ({rows}) -> {last}
        %logits = stablehlo.dot_general %last, %table, contracting_dims = [2] x [1] : ({last}, tensor<{VOCABULARY}x16xf32>) -> {logits}
        return {returned} : {results}
        }}
        "#
    )
}

impl Folder {
    /// With `prefill.mlir`, `decode.mlir`, both as `model.mlir`, `single.mlir`, a tokenizer, `calib.txt` and `eval.txt`.
    pub fn with_decoder(prompt: usize, prefill: Cache) -> Self {
        let folder = Self::new();
        folder.write("prefill.mlir", function("main", prompt, prefill));
        folder.write("decode.mlir", function("main", 1, Cache::Continued));
        folder.write("model.mlir", function("prefill", prompt, prefill) + &function("decode", 1, Cache::Continued));
        folder.write("single.mlir", function("main", CACHE, Cache::Hidden));

        let words: Vec<_> = (0..VOCABULARY).map(|id| format!("\"w{id}\": {id}")).collect();
        let model = format!(r#"{{"type": "WordLevel", "unk_token": "w0", "vocab": {{{}}}}}"#, words.join(", "));
        folder.write(
            "tokenizer.json",
            format!(r#"{{"version": "1.0", "pre_tokenizer": {{"type": "Whitespace"}}, "model": {model}}}"#),
        );
        for (name, seed, windows) in [("calib.txt", 7, 28), ("eval.txt", 8, 4)] {
            let word = |number: &f32| format!("w{} ", number.to_bits() as usize / 7 % VOCABULARY);
            folder.write(name, noise(seed, windows * CACHE + 1).iter().map(word).collect::<String>());
        }
        folder
    }
}
