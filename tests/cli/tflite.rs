//! `-o model.tflite`, as far as that needs no LiteRT. `tests/outside/test_tflite.py` runs the files.

use std::fs;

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
