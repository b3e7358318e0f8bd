//! The public Rust API, and the files that earlier releases wrote.

use quantize::ndarray::{Array2, Axis};
use quantize::{Module, Quantizer, Sample};

use crate::graph::Graph;
use crate::support::{Folder, noise};

#[test]
fn the_library_gives_the_command_lines_bytes() {
    let (folder, (mut graph, x)) = (Folder::new(), Graph::new(&[1, 8]));
    let y = graph.dot(&x, &noise(1, 32));
    folder.write("model.mlir", graph.finish(&y));
    folder.write_npy("x.npy", &[64, 8], &noise(2, 512));
    let (module, quantizer) =
        (Module::open(folder.path("model.mlir")).unwrap(), Quantizer::new().emit("fused").unwrap());

    let samples = Array2::from_shape_vec((64, 8), noise(2, 512)).unwrap().mapv(f64::from);
    let (quantized, report) = quantizer.quantize(module.clone(), samples.axis_chunks_iter(Axis(0), 1)).unwrap();
    let mut text = Vec::new();
    quantized.write(&mut text).unwrap();
    assert_eq!(
        String::from_utf8(text).unwrap(),
        folder.quantize("--calib x.npy model.mlir --emit fused -o -").succeeds().stdout
    );
    assert!(report.sqnr_db().unwrap() > 35.0);

    let error = quantizer.quantize(module.clone(), [Array2::<f32>::zeros((1, 7))]).err().unwrap().to_string();
    assert!(error.contains("sample 0") && error.contains("1x7"), "{error}");
    assert!(quantizer.quantize(module, Vec::<Sample>::new()).is_err());
    assert!(Quantizer::new().preset("w9").unwrap_err().to_string().contains("w4a16"));
}

/// Never edit these files: add a folder for each new version.
const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/v1");

#[test]
fn files_of_version_1_keep_their_meaning() {
    let folder = Folder::new();
    for entry in std::fs::read_dir(VERSION_1).unwrap().map(Result::unwrap) {
        std::fs::copy(entry.path(), folder.path(entry.file_name().to_str().unwrap())).unwrap();
    }
    let stats = folder.quantize("model.mlir --stats model.stats --spec spec.toml --emit stats -o -").succeeds();
    stats.says(&["dense<[-1.000000e+00, 3.000000e+00]>", "dense<[-6.000000e+00, 6.000000e+00]>"]);
    folder.quantize("merge model.stats -o again.stats").succeeds();
    assert_eq!(std::fs::read(folder.path("again.stats")).unwrap(), std::fs::read(folder.path("model.stats")).unwrap());

    folder
        .quantize(
            "model.mlir --stats model.stats --spec spec.toml --eval samples.csv --labels labels.txt --report new.json",
        )
        .succeeds();
    assert_keeps_keys(&folder.json("report.json"), &folder.json("new.json"), "report");
}

fn assert_keeps_keys(old: &serde_json::Value, new: &serde_json::Value, path: &str) {
    assert_eq!(std::mem::discriminant(old), std::mem::discriminant(new), "{path}");
    old.as_object()
        .into_iter()
        .flatten()
        .for_each(|(key, value)| assert_keeps_keys(value, &new[key], &format!("{path}.{key}")));
    old.get(0).zip(new.get(0)).into_iter().for_each(|(old, new)| assert_keeps_keys(old, new, path));
}
