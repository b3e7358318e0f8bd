//! The files that earlier releases wrote, in `tests/formats`.

use std::fs;

use crate::support::{Folder, sqnr_db};

/// With the files of these versions. Never edit them: add a folder for each new version.
fn with_stored_files(versions: &[&str]) -> Folder {
    let folder = Folder::new();
    for version in versions {
        for entry in fs::read_dir(format!("{}/tests/formats/{version}", env!("CARGO_MANIFEST_DIR"))).unwrap() {
            let entry = entry.unwrap();
            fs::copy(entry.path(), folder.path(entry.file_name().to_str().unwrap())).unwrap();
        }
    }
    folder
}

#[test]
fn statistics_of_version_2_keep_their_meaning_and_merge_with_version_1() {
    let folder = with_stored_files(&["v1", "v2"]);
    let ranges = |file: &str| folder.quantize(&format!("model.mlir --stats {file} --spec spec.toml --emit stats -o -"));
    ranges("whole.stats").succeeds().says(&["dense<[-1.000000e+00, 3.000000e+00]>"]);
    ranges("first_of_two.stats").succeeds().says(&["dense<[-2.000000e+00, 2.000000e+00]>", "lacks shard 1/2"]);
    folder.quantize("merge model.stats whole.stats -o both.stats").succeeds().says(&["4 samples"]);
}

#[test]
fn modules_of_version_1_convert_and_compare() {
    let folder = with_stored_files(&["v1"]);
    folder.quantize("convert quantized.mlir --target xla -o converted.mlir").succeeds();
    assert_eq!(folder.result_of("converted.mlir", "samples.csv"), folder.result_of("integer.mlir", "samples.csv"));
    for module in ["quantized.mlir", "integer.mlir", "converted.mlir"] {
        folder.quantize(&format!("compare model.mlir {module} --eval samples.csv --report new.json")).succeeds();
        let units = folder.json("new.json")["units"].clone();
        assert_eq!((&units[0]["preset"], &units[0]["clipped_share"]), (&"w4a8".into(), &0.0.into()), "{module}");
        assert_eq!(units[1]["float_reason"], "its setting is float", "{module}");
    }
}

#[test]
fn packed_modules_keep_their_numbers() {
    let folder = with_stored_files(&["packed"]);
    for format in ["w3", "nvfp4"] {
        let stored = folder.result_of(&format!("{format}.mlirbc"), "samples.csv");
        assert_eq!(stored, folder.result_of(&format!("{format}.mlir"), "samples.csv"), "{format}");
    }
}

#[test]
fn a_loop_of_version_1_keeps_its_one_range() {
    let folder = with_stored_files(&["v1"]);
    let again = folder.quantize("loop.mlir --stats loop.stats --full-integer -o again.mlir").succeeds();
    again.says(&["one range for all the weights of a stack"]);
    assert_eq!(folder.result_of("again.mlir", "samples.csv"), folder.result_of("loop_quantized.mlir", "samples.csv"));
    folder.quantize("convert loop_quantized.mlir --target xla -o converted.mlir").succeeds();
    folder
        .quantize("compare loop.mlir converted.mlir --eval samples.csv --target-sqnr 25 --report new.json")
        .succeeds();
    assert_eq!(folder.json("new.json")["units"][1]["preset"], "w8a8");
}

#[test]
fn files_of_version_1_keep_their_meaning() {
    let folder = with_stored_files(&["v1"]);
    let stats = folder.quantize("model.mlir --stats model.stats --spec spec.toml --emit stats -o -").succeeds();
    stats.says(&["dense<[-1.000000e+00, 3.000000e+00]>", "dense<[-6.000000e+00, 6.000000e+00]>"]);
    folder.quantize("merge model.stats -o again.stats").succeeds();
    assert_eq!(fs::read(folder.path("again.stats")).unwrap(), fs::read(folder.path("model.stats")).unwrap());

    folder
        .quantize(
            "model.mlir --stats model.stats --spec spec.toml --eval samples.csv --labels labels.txt --report new.json",
        )
        .succeeds();
    assert_keeps_keys(&folder.json("report.json"), &folder.json("new.json"), "report");
}

fn assert_keeps_keys(old: &serde_json::Value, new: &serde_json::Value, path: &str) {
    assert_eq!(std::mem::discriminant(old), std::mem::discriminant(new), "{path}");
    for (key, value) in old.as_object().into_iter().flatten() {
        assert_keeps_keys(value, &new[key], &format!("{path}.{key}"));
    }
    if let (Some(old), Some(new)) = (old.get(0), new.get(0)) {
        assert_keeps_keys(old, new, path);
    }
}

/// `figures.json` has what the release that wrote each module measured for it.
#[test]
fn modules_without_records_open_convert_and_compare_in_every_format() {
    let folder = with_stored_files(&["without_records"]);
    let figures = folder.json("figures.json");
    assert_eq!(figures.as_object().unwrap().len(), 15);
    for (module, expected) in figures.as_object().unwrap() {
        folder.quantize(&format!("compare float.mlir {module} --eval x.npy --report new.json")).succeeds();
        let report = folder.json("new.json");
        let change = report["outputs"][0]["sqnr_db"].as_f64().unwrap() - expected["sqnr_db"].as_f64().unwrap();
        assert!(change.abs() < 0.05, "{module}: {change} dB");
        assert_eq!(report["units"][0]["preset"], expected["preset"], "{module}");
        assert_eq!(report["weight_bytes"], expected["weight_bytes"], "{module}");

        let stored = folder.result_of(module, "x.npy");
        for flags in ["--target xla", "--external-weights w.safetensors"] {
            folder.quantize(&format!("convert {module} {flags} -o converted.mlirbc")).succeeds();
            let agreement = sqnr_db(&stored, &folder.result_of("converted.mlirbc", "x.npy"));
            assert!(agreement > 60.0, "{module} {flags}: {agreement} dB");
        }
    }
}

#[test]
fn groups_are_packed_without_a_record_as_they_are_with_one() {
    let folder = with_stored_files(&["without_records"]);
    for (module, form) in [("w4.mlir", "qcast"), ("outside.mlir", "qcast"), ("integer.mlir", "integer")] {
        let job = format!("float.mlir --preset w4 --group-size 8 --emit {form}");
        folder.quantize(&format!("{job} -o new.mlir --external-weights new.safetensors")).succeeds();
        folder.quantize(&format!("convert {module} -o old.mlir --external-weights old.safetensors")).succeeds();
        let [new, old] = ["new.safetensors", "old.safetensors"].map(|name| fs::read(folder.path(name)).unwrap());
        assert!(new == old && String::from_utf8_lossy(&old).contains(".units"), "{module}");
    }
}

#[test]
fn a_module_without_records_gives_the_tflite_file_of_one_with_them() {
    let folder = with_stored_files(&["without_records"]);
    folder.write("spec.toml", "weights = { symmetric = true, scale_bits = 16 }");
    folder.quantize("float.mlir --preset w4a8 --activations dynamic --spec spec.toml -o new.mlir").succeeds();
    folder.quantize("convert new.mlir -o new.tflite").succeeds();
    folder.quantize("convert blocks.mlir -o old.tflite").succeeds();
    assert!(fs::read(folder.path("new.tflite")).unwrap() == fs::read(folder.path("old.tflite")).unwrap());
}

#[test]
fn stored_statistics_give_the_module_that_their_samples_gave() {
    let folder = with_stored_files(&["without_records"]);
    folder.quantize("float.mlir --stats float.stats -o new.mlir").succeeds();
    assert_eq!(folder.result_of("new.mlir", "x.npy"), folder.result_of("w8a8.mlirbc", "x.npy"));
}

#[test]
fn a_module_of_a_newer_release_is_refused_in_plain_words() {
    let folder = with_stored_files(&["without_records"]);
    folder.quantize("float.mlir --preset w4 -o new.mlir").succeeds();
    folder.write("newer.mlir", folder.read("new.mlir").replace("version = 1", "version = 2"));
    for command in [
        "convert newer.mlir --target xla",
        "convert newer.mlir -o out.mlir --external-weights w.safetensors",
        "compare float.mlir newer.mlir --eval x.npy",
    ] {
        folder.quantize(command).fails_with(&["version 2 of `quantize.recipe`", "update"]);
    }
}
