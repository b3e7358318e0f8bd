//! ONNX files that we write and then read back. `tests/outside` runs them in ONNX Runtime.

use crate::support::{Folder, sqnr_db};

#[test]
fn a_float_model_comes_back_from_onnx_with_its_results() {
    let folder = Folder::with_digits();
    folder.quantize("convert model.mlir -o float.onnx").succeeds();
    let agreement = sqnr_db(&folder.result_of("model.mlir", "eval.npy"), &folder.result_of("float.onnx", "eval.npy"));
    assert!(agreement > 100.0, "{agreement} dB");

    let outcome = folder.quantize("float.onnx --calib calib.npy --limit 8 --effort quick").succeeds();
    assert!(outcome.stdout.contains("Wrote float.quant.onnx"), "{}", outcome.stdout);
}

#[test]
fn a_quantized_file_has_the_figures_and_the_size_of_its_report() {
    let folder = Folder::with_digits();
    for flags in ["", "--preset w4", "--preset w4a8", "--activations dynamic", "--symmetric-qdq", "--vnni"] {
        let job = "model.mlir --calib calib.npy --eval eval.npy --limit 24 -o out.onnx --report report.json";
        folder.quantize(&format!("{job} {flags}")).succeeds();
        let (reported, made) = (folder.reported_sqnr(), folder.json("report.json"));
        assert_eq!(made["weight_bytes"], folder.path("out.onnx").metadata().unwrap().len(), "{flags}");

        folder.quantize("compare model.mlir out.onnx --eval eval.npy --limit 24 --report report.json").succeeds();
        let (measured, compared) = (folder.reported_sqnr(), folder.json("report.json"));
        assert!(measured > 20.0 && (measured - reported).abs() < 0.5, "{flags}: {measured} dB, not {reported}");
        assert_eq!(compared["units"][1]["setting"], made["units"][1]["setting"], "{flags}");
    }
}

#[test]
fn options_that_do_not_fit_are_refused() {
    let folder = Folder::with_digits();
    for (flags, words) in [
        ("-o out.onnx --preset fp8", "ONNX Runtime has no kernels for fp8"),
        ("-o out.onnx --symmetric-qdq --activations dynamic", "needs static scales"),
        ("-o out.mlir --vnni", "is about a .onnx file"),
        ("-o out.onnx --external-weights ../out.data", "in the model's folder"),
    ] {
        folder.quantize(&format!("model.mlir --calib calib.npy {flags}")).fails_with(&[words]);
    }
}
