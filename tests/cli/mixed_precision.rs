//! The search for a mix of presets.

use crate::support::{Folder, sqnr_db};

fn sqnr(folder: &Folder, module: &str) -> f64 {
    sqnr_db(&folder.result_of("model.mlir", "eval.npy"), &folder.result_of(module, "eval.npy"))
}

#[test]
fn a_target_holds_on_unseen_samples_and_its_spec_gives_the_same_bytes() {
    let folder = Folder::with_digits();
    folder.quantize("--calib calib.npy --preset w4a8 model.mlir -o plain.mlir").succeeds();
    let target = sqnr(&folder, "plain.mlir").ceil() + 3.0;
    let search = format!(
        "--calib calib.npy --preset w4a8 --target-sqnr {target} model.mlir -o mixed.mlir --write-spec mix.toml --report report.json"
    );
    folder.quantize(&search).succeeds().says(&["Target met", "w4a8"]);
    assert!(sqnr(&folder, "mixed.mlir") > target - 1.0);
    assert!(folder.json("report.json")["search"]["curve"].as_array().unwrap().len() > 5);
    folder.quantize("--calib calib.npy --spec mix.toml model.mlir -o again.mlir").succeeds();
    assert!(folder.read("mixed.mlir") == folder.read("again.mlir"));
}

#[test]
fn a_pin_holds_even_if_the_target_then_cannot() {
    let folder = Folder::with_digits();
    folder.write("spec.toml", "[[unit]]\nname = 'dot_1'\npreset = 'w4a4'");
    let outcome = folder.quantize("--calib calib.npy --spec spec.toml --target-sqnr 50 model.mlir -o best.mlir");
    outcome.exits_with(3).says(&["Target missed", "1 quantized (w4a4), 4 left float"]);
    assert!(folder.read("best.mlir").contains("i4"));
}

#[test]
fn a_drop_needs_labels_and_admits_when_the_samples_cannot_tell() {
    let folder = Folder::with_digits();
    let search = "--calib calib.npy --eval eval.npy --effort quick --preset w4a4 model.mlir";
    folder.quantize(&format!("{search} --max-drop 1")).fails_with(&["--labels"]);
    folder
        .quantize(&format!("{search} --labels labels.npy --max-drop 0.3"))
        .succeeds()
        .says(&["inconclusive", "samples would settle it"]);
    folder
        .quantize(&format!("{search} --labels labels.npy --max-drop 10"))
        .succeeds()
        .says(&["Target met", "0 units raised"]);
}

#[test]
fn a_mix_is_no_larger_than_a_preset_that_meets_the_target() {
    let folder = Folder::with_digits();
    folder.quantize("--calib calib.npy --preset w4a8 --target-sqnr 38 model.mlir").succeeds().says(&["0 left float"]);
    assert!(sqnr(&folder, "model.quant.mlir") > 37.0);
}

#[test]
fn a_quantized_input_is_not_taken_for_the_float_model() {
    let folder = Folder::with_digits();
    folder.quantize("--calib calib.npy --effort quick model.mlir").succeeds();
    let again = "--calib calib.npy --effort quick --preset w4a8 model.quant.mlir -o again.mlir";
    folder.quantize(again).succeeds().says(&["quantized already"]);
    folder.quantize(&format!("{again} --target-sqnr 60")).fails_with(&["quantized already", "float model"]);
}
