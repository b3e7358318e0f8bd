//! The defaults hold on inputs that calibration has not shown.

use crate::graph::{Graph, Node};
use crate::scenario::{SEEDS, scenario, weight};
use crate::support::{Folder, constant, noise};

fn relu(graph: &mut Graph, x: &Node) -> Node {
    graph.with("maximum", x, 1, &[0.0])
}

#[test]
fn an_expert_that_no_sample_chose_still_computes() {
    // The sign of a row's first feature chooses between two experts with biases.
    let (mut graph, x) = Graph::new(&[4, 16]);
    let first = graph.op("slice", &[&x], " [0:4, 0:1]", &[4, 1]);
    let signs = graph.op("sign", &[&first], "", &[4, 1]);
    let signs = graph.op("broadcast_in_dim", &[&signs], ", dims = [0, 1]", &[4, 16]);
    let mut answers = Vec::new();
    for (seed, side) in [(1, 1.0), (5, -1.0)] {
        let signs = graph.with("multiply", &signs, 1, &[side]);
        let gate = relu(&mut graph, &signs);
        let masked = graph.binary("multiply", &x, &gate);
        let hidden = graph.dot(&masked, &weight(seed, 16, 24));
        let hidden = graph.with("add", &hidden, 1, &weight(seed + 1, 24, 1));
        let hidden = relu(&mut graph, &hidden);
        let answer = graph.dot(&hidden, &weight(seed + 2, 24, 16));
        answers.push(graph.binary("multiply", &answer, &gate));
    }
    let sum = graph.binary("add", &answers[0], &answers[1]);
    let mut samples = noise(9, 80 * 4 * 16);
    for (row, features) in samples.chunks_mut(16).enumerate() {
        features[0] = if row < 64 * 4 { 1.0 } else { -1.0 };
    }
    let folder = scenario(&graph.finish(&sum), &[4, 16], &samples, 64);
    for flags in ["", "--effort quick", "--full-integer"] {
        assert!(folder.scored(flags) > 35.0, "{flags}: {} dB", folder.reported_sqnr());
    }
}

fn presets(folder: &Folder) -> Vec<String> {
    let report = folder.json("report.json");
    report["units"].as_array().unwrap().iter().map(|unit| unit["preset"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_router_keeps_its_precision_and_a_classifier_does_not() {
    let model = |result: &str| {
        let (router, expert) = (constant("32x4", &weight(1, 32, 4)), constant("32x32", &weight(2, 32, 32)));
        format!(
            "func.func @main(%x: tensor<2x32xf32>) -> (tensor<2x32xf32>, tensor<2x1xf32>) {{
               %router = {router}
               %expert = {expert}
               %scores = stablehlo.dot %x, %router : (tensor<2x32xf32>, tensor<32x4xf32>) -> tensor<2x4xf32>
               %gates = stablehlo.logistic %scores : tensor<2x4xf32>
               %best, %which = chlo.top_k(%gates, k = 1) : tensor<2x4xf32> -> (tensor<2x1xf32>, tensor<2x1xi32>)
               %spread = stablehlo.broadcast_in_dim %best, dims = [0, 1] : (tensor<2x1xf32>) -> tensor<2x32xf32>
               %answer = stablehlo.dot %x, %expert : (tensor<2x32xf32>, tensor<32x32xf32>) -> tensor<2x32xf32>
               %gated = stablehlo.multiply %answer, %spread : tensor<2x32xf32>
               return {result}, %best : tensor<2x32xf32>, tensor<2x1xf32>
             }}"
        )
    };
    let samples = noise(3, 12 * 2 * 32);
    let folder = scenario(&model("%gated"), &[2, 32], &samples, 8);
    for (preset, expected) in [("w4", ["float", "w4"]), ("w4a4", ["w8a8", "w4a4"])] {
        folder.scored(&format!("--preset {preset} --effort quick"));
        assert_eq!(presets(&folder), expected);
    }
    folder.write("spec.toml", "[[unit]]\nname = \"dot_0\"\npreset = \"w4\"\n");
    folder.scored("--preset w4 --effort quick --spec spec.toml");
    assert_eq!(presets(&folder), ["w4", "w4"]);

    let folder = scenario(&model("%answer"), &[2, 32], &samples, 8);
    folder.scored("--preset w4 --effort quick");
    assert_eq!(presets(&folder), ["w4", "w4"]);
}

#[test]
fn tokens_of_another_language_are_not_clipped() {
    for seed in SEEDS {
        // Each half of the table is loud in channels of its own.
        let mut table = noise(seed, 200 * 32);
        for (place, value) in table.iter_mut().enumerate() {
            *value *= if (place % 32) / 12 == place / (100 * 32) { 1.0 } else { 0.1 };
        }
        let (table, head) = (constant("200x32", &table), constant("32x24", &weight(seed + 1, 32, 24)));
        let folder = Folder::new();
        folder.write(
            "model.mlir",
            format!(
                r#"func.func @main(%ids: tensor<1x16xi32>) -> tensor<1x16x24xf32> {{
                  %table = {table}
                  %head = {head}
                  %rows = "stablehlo.gather"(%table, %ids) <{{dimension_numbers = #stablehlo.gather<offset_dims = [2],
                    collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 2>, slice_sizes = array<i64: 1, 32>}}>
                    : (tensor<200x32xf32>, tensor<1x16xi32>) -> tensor<1x16x32xf32>
                  %tags = stablehlo.dot_general %rows, %head, contracting_dims = [2] x [0]
                    : (tensor<1x16x32xf32>, tensor<32x24xf32>) -> tensor<1x16x24xf32>
                  return %tags : tensor<1x16x24xf32>
                }}"#
            ),
        );
        let ids = |first: i32, count: i32| (0..count * 16).map(|place| first + place * 37 % 100).collect::<Vec<_>>();
        folder.write_npy("calib.npy", &[64, 1, 16], &ids(0, 64));
        folder.write_npy("eval.npy", &[8, 1, 16], &ids(100, 8));
        // Smoothing that knows only the samples' half leaves about 14 dB.
        assert!(folder.scored("") > 30.0, "seed {seed}: {} dB", folder.reported_sqnr());
    }
}

#[test]
fn many_small_probabilities_do_not_round_to_zero() {
    for (length, share_of_first) in [(600, 0.5f32), (240, 0.75)] {
        let (mut graph, x) = Graph::new(&[length, 9]);
        let scores = graph.op("slice", &[&x], &format!(" [0:{length}, 0:1]"), &[length, 1]);
        let values = graph.op("slice", &[&x], &format!(" [0:{length}, 1:9]"), &[length, 8]);
        let scores = graph.op("reshape", &[&scores], "", &[1, length]);
        let powers = graph.op("exponential", &[&scores], "", &[1, length]);
        let total = graph.row_sums(&powers);
        let total = graph.op("broadcast_in_dim", &[&total], ", dims = [0]", &[1, length]);
        let probabilities = graph.binary("divide", &powers, &total);
        let mixed = graph.op("dot_general", &[&probabilities, &values], ", contracting_dims = [1] x [0]", &[1, 8]);
        let result = graph.dot(&mixed, &weight(1, 8, 8));

        let mut samples = noise(2, 20 * length * 9);
        for (row, numbers) in samples.chunks_mut(9).enumerate() {
            let lead = (share_of_first / (1.0 - share_of_first) * length as f32).ln();
            numbers[0] = if row % length == row / length { lead } else { 0.0 };
            numbers[1..].iter_mut().for_each(|value| *value += 2.0);
        }
        let folder = scenario(&graph.finish(&result), &[length as u64, 9], &samples, 16);
        assert!(folder.scored("--effort quick") > 28.0, "{length} tokens: {} dB", folder.reported_sqnr());
    }
}

#[test]
fn a_quantized_cache_has_room_for_the_positions_that_the_text_did_not_reach() {
    // The key grows with its position, as a slow rotary channel does.
    let table = constant("16x2", &noise(1, 32));
    let cache = "tensor<1x1x96x2xf32>";
    let folder = Folder::new();
    folder.write(
        "model.mlir",
        format!(
            r#"func.func @main(%ids: tensor<1x1xi32> loc("input_ids"), %position: tensor<i32> loc("position"), %keys: {cache})
                -> (tensor<1x16xf32>, {cache}) {{
              %table = {table}
              %zero = stablehlo.constant dense<0> : tensor<i32>
              %none = stablehlo.constant dense<0.0> : tensor<f32>
              %row = "stablehlo.gather"(%table, %ids) <{{dimension_numbers = #stablehlo.gather<offset_dims = [1],
                collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 2>}}>
                : (tensor<16x2xf32>, tensor<1x1xi32>) -> tensor<1x2xf32>
              %place = stablehlo.convert %position : (tensor<i32>) -> tensor<f32>
              %places = stablehlo.broadcast_in_dim %place, dims = [] : (tensor<f32>) -> tensor<1x2xf32>
              %key = stablehlo.add %row, %places : tensor<1x2xf32>
              %update = stablehlo.reshape %key : (tensor<1x2xf32>) -> tensor<1x1x1x2xf32>
              %new = stablehlo.dynamic_update_slice %keys, %update, %zero, %zero, %position, %zero
                : ({cache}, tensor<1x1x1x2xf32>, tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>) -> {cache}
              %sum = stablehlo.reduce(%new init: %none) applies stablehlo.add across dimensions = [1, 2]
                : ({cache}, tensor<f32>) -> tensor<1x2xf32>
              %head = {head}
              %logits = stablehlo.dot %sum, %head : (tensor<1x2xf32>, tensor<2x16xf32>) -> tensor<1x16xf32>
              return %logits, %new : tensor<1x16xf32>, {cache}
            }}"#,
            head = constant("2x16", &noise(2, 32).iter().map(|value| value / 4000.0).collect::<Vec<_>>()),
        ),
    );
    let words: Vec<_> = (0..16).map(|id| format!(r#""w{id}": {id}"#)).collect();
    let model = format!(r#"{{"type": "WordLevel", "unk_token": "w0", "vocab": {{{}}}}}"#, words.join(", "));
    folder.write("tokenizer.json", format!(r#"{{"pre_tokenizer": {{"type": "WhitespaceSplit"}}, "model": {model}}}"#));
    let text = |tokens: usize| (0..tokens).map(|place| format!("w{} ", place * 7 % 16)).collect::<String>();
    folder.write("short.txt", text(25));
    folder.write("long.txt", text(97));
    let job = "model.mlir --state arg2=out1 --calib short.txt --eval long.txt --tokenizer tokenizer.json --preset w8";
    folder.quantize(&format!("{job} --effort quick --quantize-state --no-labels --report r.json")).succeeds();
    let state_db = folder.json("r.json")["state"]["sqnr_db"].as_f64().unwrap();
    assert!(state_db > 35.0, "{state_db} dB");
}
