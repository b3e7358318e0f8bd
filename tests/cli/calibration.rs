//! Statistics files, shards, the instrumented module, and the methods.

use std::collections::HashSet;

use crate::support::Folder;

fn quantized(folder: &Folder, arguments: &str) -> String {
    folder.quantize(&format!("model.mlir --effort quick -o - {arguments}")).succeeds().stdout
}

#[test]
fn a_statistics_file_and_merged_shards_give_the_bytes_that_samples_do() {
    let folder = Folder::with_digits();
    folder.quantize("calibrate model.mlir --calib calib.npy -o whole.stats").succeeds();
    for shard in 0..3 {
        folder
            .quantize(&format!("calibrate model.mlir --calib calib.npy --shard {shard}/3 -o {shard}.stats"))
            .succeeds();
    }
    folder.quantize("merge -q 1.stats 0.stats -o two.stats").succeeds().says(&["warning", "shard 2/3"]);
    folder.quantize("-q model.mlir --stats two.stats").succeeds().says(&["two.stats lacks shard 2/3"]);
    assert_eq!(folder.quantize("merge -q two.stats 2.stats -o all.stats").succeeds().stderr, "");
    folder.quantize("merge 2.stats 0.stats 1.stats -o merged.stats").succeeds().says(&["128 samples"]);
    assert_eq!(std::fs::read(folder.path("merged.stats")).unwrap(), std::fs::read(folder.path("whole.stats")).unwrap());
    folder.write("spec.toml", "[[unit]]\nname = 'conv_1'\npreset = 'float'");
    for flags in ["", "--preset w4a4 --method average-min-max", "--full-integer --spec spec.toml"] {
        assert!(
            quantized(&folder, &format!("--calib calib.npy {flags}"))
                == quantized(&folder, &format!("--stats merged.stats {flags}")),
            "{flags}"
        );
    }
}

#[test]
fn the_instrumented_module_measures_what_calibrate_does() {
    let folder = Folder::with_digits();
    folder.quantize("model.mlir --emit instrumented -o instrumented.mlir").succeeds();
    folder.quantize("run instrumented.mlir --inputs calib.npy --limit 16 -o results.npz").succeeds();
    folder.quantize("merge results.npz -o remote.stats").succeeds();
    folder.quantize("calibrate model.mlir --calib calib.npy --limit 16 -o local.stats").succeeds();
    assert_eq!(std::fs::read(folder.path("remote.stats")).unwrap(), std::fs::read(folder.path("local.stats")).unwrap());
}

#[test]
fn foreign_or_damaged_statistics_are_refused() {
    let folder = Folder::with_digits();
    folder.quantize("calibrate model.mlir --calib calib.npy -o own.stats").succeeds();
    folder.write("other.mlir", folder.read("model.mlir").replacen("stablehlo.add", "stablehlo.subtract", 1));
    folder.quantize("other.mlir --stats own.stats").fails_with(&["own.stats", "another model"]);
    folder.write("other.mlir", folder.read("model.mlir").replacen("[0, 1, i, o]", "[1, 0, i, o]", 1));
    folder.quantize("other.mlir --stats own.stats").fails_with(&["own.stats", "another model"]);
    folder.quantize("calibrate other.mlir --calib calib.npy -o other.stats").succeeds();
    folder.quantize("merge own.stats other.stats -o both.stats").fails_with(&["other.stats", "another model"]);
    let bytes = std::fs::read(folder.path("own.stats")).unwrap();
    // The second cut takes off exactly the last field.
    for cut in [2, 9] {
        folder.write("short.stats", &bytes[..bytes.len() - cut]);
        folder.quantize("model.mlir --stats short.stats").fails_with(&["short.stats", "cut short"]);
    }
    folder.quantize("merge own.stats own.stats -o twice.stats").succeeds().says(&["count twice"]);
}

#[test]
fn every_method_gives_ranges_of_its_own_and_a_usable_model() {
    let folder = Folder::with_digits();
    let mut seen = HashSet::new();
    for method in
        ["min-max", "average-min-max", "percentile", "mse", "mse-max-frequency", "mse-symmetric", "entropy", "analytic"]
    {
        assert!(
            seen.insert(quantized(&folder, &format!("--calib calib.npy --preset w8a4 --emit stats --method {method}"))),
            "{method}"
        );
        folder.write("out.mlir", quantized(&folder, &format!("--calib calib.npy --method {method}")));
        folder.quantize("compare model.mlir out.mlir --eval eval.npy --labels labels.npy --max-drop 1").succeeds();
    }
}
