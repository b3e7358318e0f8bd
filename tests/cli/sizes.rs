//! `--max-size` and `--max-bits`.

use std::fs;

use crate::decoder::Cache;
use crate::graph::Graph;
use crate::scenario::{scenario, weight};
use crate::support::{Folder, noise};

const WIDTH: usize = 128;

/// Two matrices of one size, the second of which adds only a twentieth as much to the result.
fn loud_and_quiet() -> Folder {
    let (mut graph, x) = Graph::new(&[8, WIDTH]);
    let quiet: Vec<_> = weight(2, WIDTH, WIDTH).into_iter().map(|value| value / 20.0).collect();
    let bent = graph.op("tanh", &[&x], "", &x.shape);
    let (loud, quiet) = (graph.dot(&x, &weight(1, WIDTH, WIDTH)), graph.dot(&bent, &quiet));
    let y = graph.binary("add", &loud, &quiet);
    scenario(&graph.finish(&y), &[8, WIDTH as u64], &noise(3, 24 * 8 * WIDTH), 16)
}

fn presets(folder: &Folder) -> Vec<String> {
    let units = folder.json("report.json")["units"].as_array().unwrap().clone();
    units.iter().map(|unit| unit["preset"].as_str().unwrap().to_owned()).collect()
}

fn size(folder: &Folder, file: &str) -> u64 {
    fs::metadata(folder.path(file)).unwrap().len()
}

#[test]
fn the_bytes_of_a_preset_go_where_they_count() {
    let folder = loud_and_quiet();
    let uniform = folder.scored("--effort quick --preset w4 --external-weights w.safetensors");
    let limit = size(&folder, "w.safetensors");
    let mixed = folder.scored(&format!("--effort quick --max-size {limit} --external-weights w.safetensors"));
    assert!(size(&folder, "w.safetensors") <= limit);
    assert_eq!(presets(&folder), ["w6", "w2"]);
    assert!(mixed > uniform + 8.0, "{uniform} and {mixed} dB");
}

#[test]
fn the_size_is_that_of_the_file_for_each_target() {
    let folder = Folder::with_decoder(4, Cache::Continued);
    for form in ["", "--target xla", "--target iree"] {
        let job =
            format!("single.mlir --calib calib.txt --tokenizer tokenizer.json --effort quick --max-size 70kB {form}");
        let outcome =
            folder.quantize(&format!("{job} -o out.mlirbc --external-weights w.safetensors --report report.json"));
        outcome.succeeds().says(&["Target met", "activations stay float"]);
        // The smallest constants stay in the module, and count too.
        let (reported, of_file) =
            (folder.json("report.json")["weight_bytes"].as_u64().unwrap(), size(&folder, "w.safetensors"));
        assert!(reported <= 70_000 && (0..512).contains(&(reported - of_file)), "{form}: {reported} and {of_file}");
    }
}

#[test]
fn a_size_is_met_only_by_the_file_that_is_written() {
    let folder = loud_and_quiet();
    let job = "model.mlir --calib calib.npy --effort quick --max-size 20kB";
    folder.quantize(job).succeeds().says(&["Target met", "Wrote model.quant.mlirbc"]);
    assert!((16_000..=20_000).contains(&size(&folder, "model.quant.mlirbc")));
    folder.quantize(&format!("{job} -o text.mlir")).exits_with(3).says(&["Target missed", "as text it takes"]);
}

#[test]
fn a_size_bounds_a_whole_tflite_file() {
    let folder = Folder::with_digits();
    folder.quantize("model.mlir --calib calib.npy --effort quick --max-size 30kB -o out.tflite").succeeds();
    assert!((20_000..=30_000).contains(&size(&folder, "out.tflite")));
}

#[test]
fn the_report_has_a_falling_curve_and_the_spec_gives_the_same_bytes() {
    let folder = Folder::with_digits();
    let job = "model.mlir --calib calib.npy --effort quick";
    folder
        .quantize(&format!("{job} --max-bits 3.5 -o mixed.mlir --write-spec mix.toml --report report.json"))
        .succeeds();
    let report = folder.json("report.json");
    const WEIGHTS_AND_BIASES: u64 = 30_672 * 7 / 16 + 122 * 4;
    assert!(report["weight_bytes"].as_u64().unwrap() < WEIGHTS_AND_BIASES + 1000);
    let curve = report["search"]["curve"].as_array().unwrap();
    let predicted: Vec<_> = curve.iter().filter(|point| point["is_measured"] == false).collect();
    let gain = predicted.last().unwrap()["sqnr_db"].as_f64().unwrap() - predicted[0]["sqnr_db"].as_f64().unwrap();
    assert!(predicted.len() > 5 && gain > 20.0, "{curve:?}");

    folder.quantize("model.mlir --calib calib.npy --spec mix.toml -o again.mlir").succeeds();
    assert!(folder.read("mixed.mlir") == folder.read("again.mlir"));
}

#[test]
fn a_rule_pins_its_unit() {
    let folder = loud_and_quiet();
    folder.write("spec.toml", "[[unit]]\nname = 'dot_1'\npreset = 'w6'");
    folder.scored("--effort quick --preset w8 --spec spec.toml --max-bits 5");
    assert_eq!(presets(&folder), ["w3", "w6"]);
    folder.write("spec.toml", "[[unit]]\nname = 'dot_1'\npreset = 'nvfp4'");
    folder.scored("--effort quick --preset w8 --spec spec.toml --max-bits 5");
    assert_eq!(presets(&folder), ["w5", "nvfp4"]);
}

#[test]
fn a_size_that_cannot_hold_gives_the_smallest_model_and_status_3() {
    let folder = loud_and_quiet();
    folder
        .quantize_scenario("--effort quick --max-size 1kB")
        .exits_with(3)
        .says(&["Target missed", "--external-weights writes"]);
    assert_eq!(presets(&folder), ["w2", "w2"]);
    for typed in ["1,5MB", "90"] {
        folder.quantize_scenario(&format!("--max-size {typed}")).exits_with(2).says(&["90MB"]);
    }
    folder.quantize_scenario("--max-size 20kB --preset fp8").fails_with(&["one size"]);
}
