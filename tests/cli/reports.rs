//! Reports, and `compare` as a gate.

use serde_json::Value;

use crate::support::{Folder, sqnr_db};

const MEASURED: &str = "--calib calib.npy --eval eval.npy --labels labels.npy model.mlir -o out.mlir";

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn the_figures_are_those_of_the_outputs() {
    let folder = Folder::with_digits();
    folder.quantize(&format!("{MEASURED} --preset w4a4 --report report.json")).succeeds();
    let (report, exact, approximate) = (
        folder.json("report.json"),
        folder.result_of("model.mlir", "eval.npy"),
        folder.result_of("out.mlir", "eval.npy"),
    );
    assert!((number(&report["outputs"][0]["sqnr_db"]) - sqnr_db(&exact, &approximate)).abs() < 0.01);
    let class = |row: &[f32]| (0..10).max_by(|&a, &b| row[a].total_cmp(&row[b]));
    let agreeing = exact.chunks(10).zip(approximate.chunks(10)).filter(|(a, b)| class(a) == class(b)).count();
    assert!((number(&report["outputs"][0]["agreement"]) - agreeing as f64 / 400.0).abs() < 1e-9);
    assert_eq!(report["accuracy"][0]["float"], 0.9825);
    assert_eq!(report["evaluated_on_calibration_samples"], false);
    folder
        .quantize("--calib calib.npy --eval calib.npy --effort quick model.mlir")
        .succeeds()
        .says(&["128 calibration samples"]);
}

#[test]
fn a_spoiled_unit_ranks_first_and_its_rule_gains_what_was_promised() {
    let folder = Folder::with_digits();
    folder.write("spec.toml", "[[unit]]\nname = 'conv_1'\nactivations = { range = [0, 0.4] }\n");
    folder
        .quantize(&format!("{MEASURED} --limit 16 --effort quick --spec spec.toml --report before.json"))
        .exits_with(3);
    let before = folder.json("before.json");
    let (unit, advice) = (&before["units"][1], &before["suggestions"][0]);
    assert!(
        unit["rank"] == 1 && number(&unit["clipped_share"]) > 0.05 && number(&unit["weight_share"]) < 0.01,
        "{unit}"
    );
    folder.write("spec.toml", folder.read("spec.toml") + advice["rule"].as_str().unwrap());
    folder.quantize(&format!("{MEASURED} --limit 16 --effort quick --spec spec.toml --report after.json")).succeeds();
    let after = folder.json("after.json");
    let gain = number(&after["outputs"][0]["sqnr_db"]) - number(&before["outputs"][0]["sqnr_db"]);
    assert!(gain > 15.0 && (gain - number(&advice["gain_db"])).abs() < 0.5, "{gain} {advice}");
    assert_eq!(after["units"][1]["float_reason"], "its setting is float");
}

#[test]
fn compare_finds_the_units_in_every_form_and_in_another_tools_module() {
    let folder = Folder::with_digits();
    let own_errors = |module: &str| {
        folder
            .quantize(&format!("compare model.mlir {module} --eval eval.npy --limit 16 --report report.json"))
            .succeeds();
        let units = folder.json("report.json")["units"].as_array().unwrap().clone();
        assert!(units.iter().all(|unit| unit["preset"] == "w4a8"), "{module}");
        units.iter().map(|unit| number(&unit["sqnr_db"])).collect::<Vec<_>>()
    };
    folder.quantize("--calib calib.npy --preset w4a8 --effort quick model.mlir -o out.mlir").succeeds();
    let expected = own_errors("out.mlir");
    folder.write("foreign.mlir", folder.read("out.mlir").replace("quantize.", "vendor."));
    for (flag, module) in [
        ("--emit fused", "fused.mlir"),
        ("--emit integer", "integer.mlir"),
        ("--target iree", "iree.mlir"),
        ("", "foreign.mlir"),
    ] {
        if !flag.is_empty() {
            folder.quantize(&format!("convert out.mlir {flag} -o {module}")).succeeds();
        }
        let found = own_errors(module);
        assert!(
            found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 0.1),
            "{module}: {found:?} against {expected:?}"
        );
    }
}

#[test]
fn compare_is_a_gate() {
    let folder = Folder::with_digits();
    folder.write("spec.toml", "[[unit]]\nname = 'dot_0'\nactivations = { range = [0, 200] , bits = 4 }\n");
    folder.quantize("--calib calib.npy --effort quick model.mlir -o good.mlir").succeeds();
    folder.quantize("--calib calib.npy --effort quick --spec spec.toml model.mlir -o bad.mlir").exits_with(3);
    for gate in ["--target-sqnr 30", "--labels labels.npy --max-drop 2"] {
        folder
            .quantize(&format!("compare model.mlir good.mlir --eval eval.npy {gate}"))
            .succeeds()
            .says(&["Target met"]);
        folder
            .quantize(&format!("compare model.mlir bad.mlir --eval eval.npy {gate}"))
            .exits_with(3)
            .says(&["Target missed"]);
    }
    folder.quantize("compare model.mlir good.mlir --eval eval.npy --max-drop 1").fails_with(&["labels"]);
}

#[test]
fn names_from_the_model_stay_text() {
    let folder = Folder::with_digits();
    folder.write("model.mlir", folder.read("model.mlir").replace("/conv2/", r"/<img src=x>|`a`\0A[[unit]]/"));
    folder.quantize(&format!("{MEASURED} --limit 8 --report r.html --report r.md --write-spec spec.toml")).succeeds();
    assert!(!folder.read("r.html").contains("<img") && folder.read("r.html").contains("img src=x"));
    assert!(folder.read("r.md").contains(r"| &lt;img src=x>\|\`a\` \[\[unit\]\] |"));
    folder.quantize("inspect model.mlir --spec spec.toml").succeeds();
}
