//! The figures of a report, on outputs whose right figures are known.

use serde_json::Value;

use crate::data::{compressed_npz, floats, integers};
use crate::graph::Graph;
use crate::support::{Folder, noise};

const COMPARE: &str = "compare float.mlir quantized.mlir --eval eval --labels labels.npy";

/// Two models whose scores, of type `ty`, are the first and the second of their arguments.
fn with_pair(ty: &str) -> Folder {
    let folder = Folder::new();
    for (name, returned) in [("float.mlir", "a"), ("quantized.mlir", "b")] {
        let ty = format!("tensor<{ty}xf32>");
        folder.write(name, format!("func.func @main(%a: {ty}, %b: {ty}) -> {ty} {{ return %{returned} : {ty} }}"));
    }
    folder
}

fn write_batch(folder: &Folder, number: usize, shape: &str, scores: [&[f32]; 2]) {
    let arrays = [0, 1].map(|model| (format!("arg{model}"), floats(shape, scores[model])));
    folder.write(&format!("eval/{number}.npz"), compressed_npz(&arrays));
}

fn report(folder: &Folder, command: &str) -> Value {
    folder.quantize(&format!("{command} --report report.json")).succeeds();
    folder.json("report.json")
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    assert!((value.as_f64().unwrap() / expected - 1.0).abs() < 1e-3, "{value} is not {expected}");
}

#[test]
fn perplexity_is_a_mean_over_tokens() {
    let logits =
        [[0.5f32, 0.5].repeat(9), [0.01, 0.99].repeat(9)].concat().into_iter().map(f32::ln).collect::<Vec<_>>();
    for batch in ["1", "2", "?"] {
        let folder = with_pair(&format!("{batch}x9x2"));
        write_batch(&folder, 0, "2, 9, 2", [&logits, &logits]);
        folder.write_npy("labels.npy", &[2, 9], &[vec![0; 10], vec![-100; 8]].concat());
        let score = &report(&folder, COMPARE)["accuracy"][0];
        assert_near(&score["float"], (2f64.powi(9) * 100.0).powf(0.1));
        assert_eq!(score["observations"], 2);
    }
}

#[test]
fn the_rows_of_a_batch_are_observations_of_their_own() {
    let labels: Vec<i32> = (0..24 * 12).map(|position| position * 7 % 10).collect();
    let hint = |index: usize| if labels[index / 10] as usize == index % 10 { 2.0 } else { 0.0 };
    let exact: Vec<_> = noise(1, 2880).iter().enumerate().map(|(index, draw)| draw + hint(index)).collect();
    let noisy: Vec<_> = exact.iter().zip(noise(2, 2880)).map(|(logit, draw)| logit + 2.0 * draw).collect();
    let scores = ["1", "8", "?"].map(|batch| {
        let folder = with_pair(&format!("{batch}x12x10"));
        write_batch(&folder, 0, "24, 12, 10", [&exact, &noisy]);
        folder.write_npy("labels.npy", &[24, 12], &labels);
        report(&folder, COMPARE)["accuracy"][0].clone()
    });
    assert!(scores[0]["p_value"].as_f64().unwrap() < 1e-8, "{}", scores[0]);
    assert!(scores[0] == scores[1] && scores[0] == scores[2], "{scores:?}");
}

#[test]
fn agreement_and_kl_weigh_rows_and_not_files() {
    let folder = with_pair("1x?x2");
    let rows = [1.0, 0.0].repeat(99);
    write_batch(&folder, 0, "1, 99, 2", [&rows, &rows]);
    write_batch(&folder, 1, "1, 1, 2", [&[1.0, 0.0], &[0.0, 1.0]]);
    let output = &report(&folder, "compare float.mlir quantized.mlir --eval eval")["outputs"][0];
    assert_near(&output["agreement"], 0.99);
    assert_near(&output["kl"], 0.5f64.tanh() / 100.0);
}

#[test]
fn labels_that_repeat_the_input_are_shifted() {
    let folder = Folder::new();
    // Token `i` is followed by `i + 1`, and the model knows it.
    folder.write(
        "model.mlir",
        "func.func @main(%ids: tensor<1x4xi32>) -> tensor<1x4x8xf32> {
        %all = stablehlo.iota dim = 2 : tensor<1x4x8xi32>
        %own = stablehlo.broadcast_in_dim %ids, dims = [0, 1] : (tensor<1x4xi32>) -> tensor<1x4x8xi32>
        %step = stablehlo.subtract %all, %own : tensor<1x4x8xi32>
        %one = stablehlo.constant dense<1> : tensor<1x4x8xi32>
        %is_next = stablehlo.compare EQ, %step, %one : (tensor<1x4x8xi32>, tensor<1x4x8xi32>) -> tensor<1x4x8xi1>
        %high = stablehlo.constant dense<20.0> : tensor<1x4x8xf32>
        %low = stablehlo.constant dense<0.0> : tensor<1x4x8xf32>
        %y = stablehlo.select %is_next, %high, %low : tensor<1x4x8xi1>, tensor<1x4x8xf32>
        return %y : tensor<1x4x8xf32> }",
    );
    let ids = [0, 1, 2, 3, 3, 4, 5, 6];
    for labels in [ids, [-100, -100, 2, 3, 3, 4, 5, -100], ids.map(|id| id + 1)] {
        let arrays = [("arg0".into(), integers("2, 4", &ids)), ("labels".into(), integers("2, 4", &labels))];
        folder.write("eval.npz", compressed_npz(&arrays));
        assert_near(&report(&folder, "compare model.mlir model.mlir --eval eval.npz")["accuracy"][0]["float"], 1.0);
    }
}

/// With `model.mlir`, one dot of 8 inputs and 4 outputs, and 64 rows in `calib.npy`.
pub fn with_dot() -> Folder {
    let (folder, (mut graph, x)) = (Folder::new(), Graph::new(&[1, 8]));
    let y = graph.dot(&x, &noise(1, 32));
    folder.write("model.mlir", graph.finish(&y));
    folder.write_npy("calib.npy", &[64, 8], &noise(2, 512));
    folder
}

fn write_rows_with(folder: &Folder, name: &str, value: f32) {
    let mut rows = noise(3, 512);
    rows[37 * 8 + 3] = value;
    folder.write_npy(name, &[64, 8], &rows);
}

#[test]
fn no_target_is_met_on_a_nan() {
    let folder = with_dot();
    write_rows_with(&folder, "eval.npy", f32::NAN);
    for command in ["model.mlir --calib calib.npy", "compare model.mlir model.mlir"] {
        for goal in ["", "--target-sqnr 25"] {
            folder.quantize(&format!("{command} --eval eval.npy {goal}")).fails_with(&["eval.npy[37]", "NaN"]);
        }
    }

    // Here the model makes the NaN, from an input that looks harmless.
    let (mut graph, x) = Graph::new(&[1, 8]);
    let shifted = graph.with("add", &x, 1, &[4.0]);
    let roots = graph.op("sqrt", &[&shifted], "", &[1, 8]);
    let y = graph.dot(&roots, &noise(1, 32));
    folder.write("model.mlir", graph.finish(&y));
    write_rows_with(&folder, "eval.npy", -5.0);
    for command in ["model.mlir --calib calib.npy", "compare model.mlir model.mlir"] {
        folder.quantize(&format!("{command} --eval eval.npy --target-sqnr 25")).fails_with(&["eval.npy[37]", "NaN"]);
    }
    folder.quantize("compare model.mlir model.mlir --eval eval.npy").succeeds().says(&["NaN on eval.npy[37]"]);
}

#[test]
fn a_marker_of_a_missing_value_is_named_even_in_silence() {
    let folder = with_dot();
    assert_eq!(folder.quantize("-q model.mlir --calib calib.npy").succeeds().stderr, "");
    write_rows_with(&folder, "calib.npy", -9999.0);
    for command in ["-q model.mlir", "calibrate -q model.mlir -o model.stats"] {
        folder.quantize(&format!("{command} --calib calib.npy")).succeeds().says(&["warning: calib.npy[37]", "-9999"]);
    }

    // Another column's large values do not hide it.
    let mut rows: Vec<_> =
        noise(3, 512).iter().zip(0..).map(|(draw, at)| if at % 8 == 0 { draw * 1e4 } else { *draw }).collect();
    rows[5 * 8 + 3] = -999.0;
    folder.write_npy("calib.npy", &[64, 8], &rows);
    folder.quantize("-q model.mlir --calib calib.npy").succeeds().says(&["calib.npy[5]"]);
}

#[test]
fn no_drop_is_met_on_labels_that_the_float_model_gets_at_chance() {
    let folder = with_dot();
    folder.write_npy("labels.npy", &[64], &(0..64).map(|row| row % 4).collect::<Vec<i32>>());
    for command in ["model.mlir --calib calib.npy", "compare model.mlir model.mlir"] {
        let command = format!("{command} --eval calib.npy --labels labels.npy");
        folder.quantize(&format!("{command} --max-drop 1")).fails_with(&["no better than chance"]);
        folder.quantize(&command).succeeds().says(&["no better than chance"]);
    }
}

#[test]
fn the_rows_of_a_dynamic_batch_are_samples_unless_the_model_mixes_them() {
    let folder = with_dot();
    let statistics = |samples: &str| {
        folder.quantize("calibrate model.mlir --calib calib.npy -o model.stats").succeeds().says(&[samples]);
        let flags = "--stats model.stats --method average-min-max --emit stats -o -";
        let text = folder.quantize(&format!("model.mlir {flags}")).succeeds().stdout;
        text.split("layerStats").nth(1).unwrap().split('>').next().unwrap().to_owned()
    };
    let fixed = statistics("64 samples");
    let dynamic = folder.read("model.mlir").replace("<1x", "<?x");
    folder.write("model.mlir", &dynamic);
    assert_eq!(statistics("64 samples"), fixed);
    folder.quantize("compare model.mlir model.mlir --eval calib.npy").succeeds().says(&["64 samples"]);

    let reversed = "%r = stablehlo.reverse %v1, dims = [0] : tensor<?x4xf32>\nreturn %r";
    folder.write("model.mlir", dynamic.replace("return %v1", reversed));
    assert_ne!(statistics("over 1 sample"), fixed);
}

/// The figures of the output of [`with_pair`], on one batch.
fn figures_of(ty: &str, scores: [&[f32]; 2]) -> Value {
    let folder = with_pair(ty);
    write_batch(&folder, 0, &ty.replace('x', ", "), scores);
    report(&folder, "compare float.mlir quantized.mlir --eval eval")["outputs"][0].clone()
}

#[test]
fn kl_is_the_same_for_logits_probabilities_and_their_logarithms() {
    let (exact, approximate) = ([0.7f32, 0.2, 0.1], [0.5f32, 0.3, 0.2]);
    let expected = exact.iter().zip(approximate).map(|(p, q)| f64::from(p * (p / q).ln())).sum();
    let spellings: [fn(f32) -> f32; 3] = [|p| p, f32::ln, |p| p.ln() + 5.0];
    for spell in spellings {
        assert_near(&figures_of("1x3", [&exact.map(spell), &approximate.map(spell)])["kl"], expected);
    }
    let [exact, approximate] = [exact, approximate].map(|scores| scores.map(|score| [score; 4]).concat());
    assert_near(&figures_of("1x3x2x2", [&exact, &approximate])["kl"], expected);
}

#[test]
fn kl_is_left_out_where_no_axis_is_known_to_hold_classes() {
    let map = figures_of("1x5x8x8", [&noise(1, 320), &noise(2, 320)]);
    assert!(map["kl"].is_null() && map["agreement"].is_null(), "{map}");
    assert!(figures_of("1x3", [&[0.9, 0.8, 0.1], &[0.8, 0.7, 0.1]])["kl"].is_null());
}

#[test]
fn masked_positions_count_in_no_figure() {
    // Each position gets the sum of the real ones added. The second model is off by 0.01, and by 100 on the padding.
    let model = |offset: &str, on_padding: &str| {
        format!(
            "!rows = tensor<1x6x4xf32>
             func.func @main(%x: !rows, %mask: tensor<1x6xi32>) -> !rows {{
               %flags = stablehlo.convert %mask : (tensor<1x6xi32>) -> tensor<1x6xf32>
               %keep = stablehlo.broadcast_in_dim %flags, dims = [0, 1] : (tensor<1x6xf32>) -> !rows
               %real = stablehlo.multiply %x, %keep : !rows
               %zero = stablehlo.constant dense<0.0> : tensor<f32>
               %sum = stablehlo.reduce(%real init: %zero) applies stablehlo.add across dimensions = [1] : (!rows, tensor<f32>) -> tensor<1x4xf32>
               %spread = stablehlo.broadcast_in_dim %sum, dims = [0, 2] : (tensor<1x4xf32>) -> !rows
               %mixed = stablehlo.add %x, %spread : !rows
               %offset = stablehlo.constant dense<{offset}> : !rows
               %on_padding = stablehlo.constant dense<{on_padding}> : !rows
               %is_real = stablehlo.convert %keep : (!rows) -> tensor<1x6x4xi1>
               %error = stablehlo.select %is_real, %offset, %on_padding : tensor<1x6x4xi1>, !rows
               %y = stablehlo.add %mixed, %error : !rows
               return %y : !rows }}"
        )
    };
    let folder = Folder::new();
    folder.write("float.mlir", model("0.0", "0.0"));
    folder.write("quantized.mlir", model("0.01", "100.0"));
    let mask = [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0];
    let arrays = [("arg0".into(), floats("2, 6, 4", &noise(1, 48))), ("arg1".into(), integers("2, 6", &mask))];
    folder.write("eval.npz", compressed_npz(&arrays));
    let output = &report(&folder, "compare float.mlir quantized.mlir --eval eval.npz")["outputs"][0];
    assert_near(&output["max_error"], 0.01);
    assert!(output["sqnr_db"].as_f64().unwrap() > 35.0, "{output}");
}

#[test]
fn a_lost_part_is_a_warning_and_fails_a_gate_once_enough_rows_show_it() {
    let draws = noise(1, 128);
    let beside_boxes: Vec<_> = draws.iter().zip([300.0, 1.0].repeat(64)).map(|(draw, size)| draw * size).collect();
    let on_an_offset: Vec<_> = draws.iter().map(|draw| draw + 1000.0).collect();
    for exact in [beside_boxes, on_an_offset] {
        let rounded: Vec<_> = exact.iter().map(|value| (value / 4.0).round() * 4.0).collect();
        let (folder, gate) = (with_pair("1x2"), "compare float.mlir quantized.mlir --eval eval --target-sqnr 30");
        write_batch(&folder, 0, "64, 2", [&exact, &rounded]);
        folder.quantize(gate).exits_with(3).says(&["warning: out0: channel", "Target missed"]);

        write_batch(&folder, 0, "4, 2", [&exact[..8], &rounded[..8]]);
        assert_eq!(report(&folder, gate)["outputs"][0]["worst_channel"]["has_enough_values"], false);
    }
}
