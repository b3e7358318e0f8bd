//! `-o model.tflite`, as far as that needs no LiteRT. `tests/outside/test_tflite.py` runs the files.

use std::fs;

use crate::graph::{Graph, Node};
use crate::scenario::weight;
use crate::support::{Folder, constant, noise};

const JOB: &str = "model.mlir --calib calib.npy --limit 32";

/// A dot, and `step` from its result `%0` to `%1`.
fn folder_with(step: &str) -> Folder {
    let folder = Folder::new();
    let model = format!(
        "!t = tensor<1x8xf32>
         func.func @main(%x: !t) -> !t {{
           %w = {}
           %0 = stablehlo.dot %x, %w : (!t, tensor<8x8xf32>) -> !t
           %1 = {step} : !t
           return %1 : !t
         }}",
        constant("8x8", &noise(1, 64))
    );
    folder.write("model.mlir", model);
    folder.write_npy("calib.npy", &[32, 8], &noise(2, 256));
    folder
}

#[test]
fn the_example_is_all_integers_and_the_same_bytes_by_every_route() {
    let folder = Folder::with_digits();
    let direct =
        folder.quantize(&format!("{JOB} -o direct.tflite --io-type int8 --require-integer --report report.json"));
    direct
        .succeeds()
        .says(&["Float operators: none", "Input `image`: int8[1, 8, 8, 1], scale 0.003921569, zero point -128"]);
    folder.quantize(&format!("{JOB} -o again.TFLITE --io-type int8 --target litert --threads 1")).succeeds();
    folder.quantize(&format!("{JOB} --full-integer -o neutral.mlir")).succeeds();
    folder.quantize("convert neutral.mlir -o converted.tflite --io-type int8").succeeds();

    let bytes = |name: &str| fs::read(folder.path(name)).unwrap();
    assert!(bytes("direct.tflite") == bytes("again.TFLITE") && bytes("direct.tflite") == bytes("converted.tflite"));
    let report = folder.json("report.json");
    assert_eq!(report["weight_bytes"], bytes("direct.tflite").len());
    assert_eq!((&report["ports"][1]["direction"], &report["ports"][1]["type"]), (&"output".into(), &"int8".into()));
}

#[test]
fn a_float_operator_is_named_and_fails_the_job_on_request() {
    let folder = folder_with("stablehlo.sine %0");
    folder.quantize(&format!("{JOB} -o out.tflite --require-integer")).fails_with(&["1 SIN"]);
    folder.quantize(&format!("{JOB} -o out.tflite --io-type uint8")).fails_with(&["output `out0` cannot be uint8"]);
    assert!(!folder.path("out.tflite").exists());
    folder.quantize(&format!("{JOB} -o out.tflite")).succeeds().says(&["Float operators: 1 SIN"]);
}

#[test]
fn an_operation_without_a_builtin_is_refused_before_any_sample_runs() {
    let folder = folder_with("stablehlo.cbrt %0");
    // Calibration would stumble over these.
    folder.write_npy("calib.npy", &[32, 8], &[f32::NAN; 256]);
    folder
        .quantize(&format!("{JOB} -o out.tflite"))
        .fails_with(&["no builtin operator for `stablehlo.cbrt`", "model.mlir:5"]);
}

#[test]
fn flags_that_do_not_fit_are_refused() {
    let folder = folder_with("stablehlo.tanh %0");
    for (flags, cause) in [
        ("-o out.mlir --io-type int8", "--io-type is about a .tflite file"),
        ("-o out.tflite --target iree", "--target does not go with"),
        ("-o out.tflite --external-weights w.safetensors", "--external-weights does not go with"),
        ("-o out.tflite --preset w8", "--preset w8a8; with --activations dynamic"),
        ("-o out.tflite --preset w8a4", "cannot run w8a4"),
        ("-o out.tflite --activations dynamic --require-integer", "need static scales"),
        ("-o out.tflite --preset w8a16 --io-type int8", "it has 16 bits"),
    ] {
        folder.quantize(&format!("{JOB} {flags}")).fails_with(&[cause]);
    }
    folder.quantize(&format!("{JOB} -o out.tflite --nhwc-input")).succeeds().says(&["--nhwc-input has no effect"]);
    folder
        .quantize(&format!("{JOB} -o out.tflite --preset w4a8 --group-size 4"))
        .succeeds()
        .says(&["dot_0: one scale for each channel"]);
    folder.quantize(&format!("{JOB} -o plain.mlir")).succeeds();
    folder.quantize("convert plain.mlir -o out.tflite").fails_with(&["--full-integer"]);
}

#[test]
fn integer_ports_on_16_bits_are_refused_before_any_sample_runs() {
    let folder = folder_with("stablehlo.tanh %0");
    folder.write_npy("calib.npy", &[32, 8], &[f32::NAN; 256]);
    folder.quantize(&format!("{JOB} -o out.tflite --preset w8a16 --io-type int8")).fails_with(&["it has 16 bits"]);
}

#[test]
fn the_summary_names_the_runtimes_that_cannot_take_the_file() {
    let folder = folder_with("stablehlo.tanh %0");
    let summary = |flags: &str| folder.quantize(&format!("{JOB} --effort quick -o out.tflite {flags}")).succeeds();
    assert!(!summary("--require-integer").stdout.contains("Not for"));
    summary("").says(&["2.17, for version 12 of FULLY_CONNECTED", "Not for microcontrollers", "try --require-integer"]);
    summary("--preset w4a8 --require-integer").says(&["Not for microcontrollers", "Not for Vela"]);
    summary("--preset w4a16").says(&["2.18, for version 13 of FULLY_CONNECTED"]);
}

/// A model of 8 inputs, with 64 samples to calibrate on and the same for evaluation.
fn with_head(head: impl FnOnce(&mut Graph, &Node) -> Node) -> Folder {
    let (folder, (mut graph, x)) = (Folder::new(), Graph::new(&[1, 8]));
    let y = head(&mut graph, &x);
    folder.write("model.mlir", graph.finish(&y));
    folder.write_npy("calib.npy", &[64, 8], &noise(2, 512));
    folder
}

const QUICK_JOB: &str = "model.mlir --calib calib.npy --effort quick -o out.tflite --report report.json";

fn worst_channel_db(folder: &Folder, flags: &str) -> f64 {
    folder.quantize(&format!("{QUICK_JOB} {flags}")).succeeds();
    folder.json("report.json")["outputs"][0]["worst_channel"]["sqnr_db"].as_f64().unwrap()
}

#[test]
fn a_float_output_is_not_clipped_at_what_calibration_saw() {
    let folder = with_head(|graph, x| graph.dot(x, &weight(1, 8, 4)));
    folder.write_npy("large.npy", &[64, 8], &noise(3, 512).iter().map(|draw| 5.0 * draw).collect::<Vec<_>>());
    assert!(worst_channel_db(&folder, "--eval large.npy") > 35.0);
}

#[test]
fn boxes_and_scores_share_no_bytes_through_concatenations_and_reshapes() {
    let folder = with_head(|graph, x| {
        let logits = graph.dot(x, &weight(1, 8, 4));
        let scores = graph.op("logistic", &[&logits], "", &[1, 4]);
        let boxes = graph.with("multiply", &scores, 1, &[320.0]);
        let joined = graph.op("concatenate", &[&boxes, &scores], ", dim = 1", &[1, 8]);
        let rows = graph.op("reshape", &[&joined], "", &[1, 1, 8]);
        let levels = graph.op("concatenate", &[&rows, &rows], ", dim = 1", &[1, 2, 8]);
        graph.op("reshape", &[&levels], "", &[1, 16])
    });
    assert!(worst_channel_db(&folder, "") > 40.0 && worst_channel_db(&folder, "--require-integer") > 35.0);
    folder.quantize(&format!("{QUICK_JOB} --io-type int8")).fails_with(&["values of unlike size"]);
}

#[test]
fn an_offset_takes_no_codes_from_what_varies() {
    let folder = with_head(|graph, x| {
        let sums = graph.dot(x, &weight(1, 8, 3));
        graph.with("add", &sums, 1, &[1013.0, 20.0, 990.0])
    });
    for flags in ["", "--require-integer"] {
        folder.quantize(&format!("{QUICK_JOB} {flags}")).succeeds();
        assert!(folder.json("report.json")["outputs"][0]["max_error"].as_f64().unwrap() < 0.1, "{flags}");
    }
    // The summary's own few samples cannot tell, so it takes more.
    let bytes = "model.mlir --calib calib.npy --effort quick -o out.tflite --io-type int8";
    folder.quantize(bytes).succeeds().says(&["warning: out0: channel", "64 calibration samples"]);
}
