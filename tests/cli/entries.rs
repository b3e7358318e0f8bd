//! Several entry points that share weights, and streams that carry a state.

use ndarray::{Array1, Array2};

use crate::graph::Graph;
use crate::scenario::{correlated, weight};
use crate::support::{Folder, constant, noise, sqnr_db};

/// `rows` rows times a matrix that all these functions share, then times one of `seed`.
fn function(name: &str, rows: usize, seed: u64) -> String {
    let (mut graph, x) = Graph::new(&[rows, 32]);
    let shared = graph.dot(&x, &weight(1, 32, 32));
    let own = graph.dot(&shared, &weight(seed, 32, 8));
    graph.finish(&own).replace("@main", name)
}

fn two_functions() -> Folder {
    let folder = Folder::new();
    folder.write("model.mlir", function("@main", 1, 2) + &function("@other", 3, 3));
    folder.write_npy("small.npy", &[96, 32], &correlated(4, 96, 32, 6));
    folder.write_npy("large.npy", &[96, 32], &correlated(4, 96, 32, 6).iter().map(|x| 50.0 * x).collect::<Vec<_>>());
    folder
}

fn unit<'a>(report: &'a serde_json::Value, name: &str) -> &'a serde_json::Value {
    report["units"].as_array().unwrap().iter().find(|unit| unit["name"] == name).unwrap()
}

#[test]
fn a_function_without_samples_borrows_what_it_can_and_the_rest_is_named() {
    let folder = two_functions();
    let outcome = folder.quantize("model.mlir --calib small.npy -o out.mlir --report r.json").succeeds();
    outcome.says(&["other/dot_1: its function has no samples"]);
    let report = folder.json("r.json");
    assert_eq!(unit(&report, "other/dot_0")["preset"], "w8a8");
    assert_eq!(unit(&report, "other/dot_0")["operands"][0]["range"], unit(&report, "dot_0")["operands"][0]["range"]);
    assert_eq!(report["outputs"][0]["name"], "out0");
    assert_eq!(folder.read("out.mlir").matches("call @weight_0()").count(), 2);

    let [exact, approximate] =
        ["model", "out"].map(|name| folder.result_of(&format!("{name}.mlir --entry other"), "small.npy"));
    assert!((35.0..70.0).contains(&sqnr_db(&exact, &approximate)));
    folder.quantize("compare model.mlir out.mlir --entry other --eval small.npy --report r.json").succeeds();
    assert_eq!(unit(&folder.json("r.json"), "dot_0")["preset"], "w8a8");
    folder.quantize("model.mlir --calib small.npy --preset w4a8 --target-sqnr 30").succeeds().says(&["Target met"]);
}

#[test]
fn a_function_with_its_own_samples_gets_its_own_ranges() {
    let folder = two_functions();
    let samples = "--calib small.npy --calib other=large.npy --eval main=small.npy --eval other=large.npy";
    folder.quantize(&format!("model.mlir {samples} -o out.mlir --report r.json")).succeeds().says(&["4 quantized"]);
    let report = folder.json("r.json");
    for (output, name) in report["outputs"].as_array().unwrap().iter().zip(["main.out0", "other.out0"]) {
        assert!(output["name"] == name && output["sqnr_db"].as_f64().unwrap() > 33.0, "{output}");
    }
    assert!(unit(&report, "other/dot_1")["effect_db"].as_f64().unwrap() > 33.0);

    std::fs::copy(folder.path("small.npy"), folder.path("other=large.npy")).unwrap();
    folder
        .quantize("model.mlir --calib other=large.npy")
        .succeeds()
        .says(&["other/dot_1: its function has no samples"]);
    folder.quantize("model.mlir --calib third=small.npy").fails_with(&["@third", "main, other"]);
    folder.quantize("model.mlir --calib small.npy --calib large.npy").fails_with(&["twice"]);
    folder.quantize("model.mlir model.mlir --preset w8").fails_with(&["@main", "different names"]);
}

/// Wide enough for each product to be a stage that takes many calls at once.
const WIDTH: usize = 256;

/// `h = tanh(x W + h U)`, which returns its first 4 numbers and itself.
fn recurrent_step() -> String {
    let [input, recurrent] = [1, 2].map(|seed| constant("256x256", &weight(seed, WIDTH, WIDTH)));
    format!(
        "!t = tensor<1x256xf32>
        func.func @main(%x: !t, %h: !t) -> (tensor<1x4xf32>, !t) {{
          %scaled = stablehlo.negate %x : !t
          %w = {input}
          %u = {recurrent}
          %a = stablehlo.dot %scaled, %w : (!t, tensor<256x256xf32>) -> !t
          %negated = stablehlo.negate %h : !t
          %b = stablehlo.dot %negated, %u : (!t, tensor<256x256xf32>) -> !t
          %sum = stablehlo.add %a, %b : !t
          %new = stablehlo.tanh %sum : !t
          %y = stablehlo.slice %new [0:1, 0:4] : (!t) -> tensor<1x4xf32>
          return %y, %new : tensor<1x4xf32>, !t
        }}"
    )
}

#[test]
fn a_stream_carries_its_state_from_step_to_step_and_not_from_sample_to_sample() {
    let (folder, samples, steps) = (Folder::new(), 6, 5);
    let inputs = noise(3, samples * steps * WIDTH);
    folder.write("model.mlir", recurrent_step());
    folder.write_npy("steps.npy", &[samples as u64, steps as u64, WIDTH as u64], &inputs);

    let [w, u] = [1, 2].map(|seed| Array2::from_shape_vec((WIDTH, WIDTH), weight(seed, WIDTH, WIDTH)).unwrap());
    let (mut outputs, mut last_states) = (Vec::new(), Vec::new());
    for sample in inputs.chunks(steps * WIDTH) {
        let mut state = Array1::zeros(WIDTH);
        for x in sample.chunks(WIDTH) {
            state = (Array1::from(x.to_vec()).dot(&w) + state.dot(&u)).mapv(|sum: f32| (-sum).tanh());
            outputs.extend(state.iter().take(4));
        }
        last_states.extend(state);
    }
    assert!(sqnr_db(&outputs, &folder.result_of("model.mlir --state arg1=out1", "steps.npy")) > 90.0);
    assert!(sqnr_db(&last_states, &folder.read_result("result.npz", "out1")) > 90.0);

    // Two arguments have the state's type, so it has to be named.
    folder.quantize("model.mlir --calib steps.npy").exits_with(1);
    folder.quantize("model.mlir --calib steps.npy --state arg1=out1 -o out.mlir --report r.json").succeeds();
    let own_state = sqnr_db(&outputs, &folder.result_of("out.mlir --state arg1=out1", "steps.npy"));
    let report = folder.json("r.json");
    assert!(
        own_state > 25.0 && (report["outputs"][0]["sqnr_db"].as_f64().unwrap() - own_state).abs() < 0.01,
        "{report}"
    );
    assert!(report["state"]["bytes_per_token"].is_null() && report["outputs"].as_array().unwrap().len() == 1);
}

#[test]
fn high_effort_polishes_a_recurrent_layer_and_says_what_it_cannot_do() {
    let folder = Folder::new();
    folder.write("model.mlir", recurrent_step());
    folder.write_npy("steps.npy", &[16, 24, WIDTH as u64], &correlated(3, 16 * 24, WIDTH, 24));
    let job = "model.mlir --calib steps.npy --state arg1=out1 --preset w4 -o -";
    let high = folder.quantize(&format!("{job} --effort high")).succeeds().says(&["fitted to float activations"]);
    assert!(high.stdout != folder.quantize(job).succeeds().stdout);
}

#[test]
fn a_decoder_reads_what_its_encoder_gives() {
    let (folder, [encoder, decoder]) = (Folder::new(), [1, 2].map(|seed| constant("8x8", &weight(seed, 8, 8))));
    let types = "!memory = tensor<3x8xf32>\n!row = tensor<1x8xf32>\n!sums = tensor<1x3xf32>\n";
    let encode = format!(
        "{types}func.func @main(%audio: !memory loc(\"audio\")) -> !memory {{
          %w = {encoder}
          %memory = stablehlo.dot %audio, %w : (!memory, tensor<8x8xf32>) -> !memory
          return %memory : !memory
        }}"
    );
    let decode = format!(
        "{types}func.func @main(%x: !row loc(\"x\"), %sums: !sums, %memory: !memory) -> (tensor<3xf32>, !sums) {{
          %w = {decoder}
          %query = stablehlo.dot %x, %w : (!row, tensor<8x8xf32>) -> !row
          %scores = stablehlo.dot_general %query, %memory, contracting_dims = [1] x [1] : (!row, !memory) -> !sums
          %new = stablehlo.add %sums, %scores : !sums
          %y = stablehlo.reshape %new : (!sums) -> tensor<3xf32>
          return %y, %new : tensor<3xf32>, !sums
        }}"
    );
    folder.write("encode.mlir", encode);
    folder.write("decode.mlir", decode);
    folder.write_npy("audio.npy", &[20, 3, 8], &noise(3, 20 * 3 * 8));
    folder.write_npy("steps.npy", &[20, 6, 1, 8], &noise(4, 20 * 6 * 8));
    folder.write_npy("fewer.npy", &[19, 6, 1, 8], &noise(4, 19 * 6 * 8));

    let model = "decode.mlir encode.mlir -o out.mlir --report r.json";
    folder
        .quantize(&format!("{model} --calib encode=audio.npy --calib decode=steps.npy"))
        .succeeds()
        .says(&["2 quantized"]);
    let report = folder.json("r.json");
    assert!((30.0..60.0).contains(&report["outputs"][0]["sqnr_db"].as_f64().unwrap()), "{report}");
    assert!(report["state"]["tensors"] == 2 && unit(&report, "encode/dot_0")["effect_db"].as_f64().unwrap() < 60.0);

    // These samples also fit the encoder alone.
    for number in 0..3 {
        folder.write_npy("one/audio.npy", &[3, 8], &noise(number, 3 * 8));
        folder.write_npy("one/x.npy", &[6, 1, 8], &noise(number + 9, 6 * 8));
        folder.write_npz(&format!("runs/{number}.npz"), "one", &["audio", "x"]);
    }
    folder.quantize(&format!("{model} --calib runs")).succeeds().says(&["2 quantized"]);

    let named = format!("{model} --state decode:arg1=out1 --state decode:arg2=encode:out0");
    folder
        .quantize(&format!("{named} --calib encode=audio.npy --calib decode=fewer.npy"))
        .fails_with(&["20 for @encode"]);
    folder.quantize(&format!("{named} --calib decode=steps.npy")).fails_with(&["has no samples"]);
}
