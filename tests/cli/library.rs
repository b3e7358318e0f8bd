//! The public Rust API, and the files that earlier releases wrote.

use std::time::{Duration, Instant};

use quantize::ndarray::{Array2, Axis};
use quantize::{Cancel, Module, Quantizer, Sample};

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

    // The checks and warnings are the command line's too.
    let mut marked = samples.clone();
    marked[[37, 0]] = -9999.0;
    let (_, report) = quantizer.quantize(module.clone(), [marked]).unwrap();
    assert!(report.warnings()[0].contains("sample 0[37]"), "{:?}", report.warnings());

    let error = quantizer.quantize(module.clone(), [Array2::<f32>::zeros((1, 7))]).err().unwrap().to_string();
    assert!(error.contains("sample 0") && error.contains("1x7"), "{error}");
    assert!(quantizer.quantize(module, Vec::<Sample>::new()).is_err());
    assert!(Quantizer::new().preset("w9").unwrap_err().to_string().contains("w4a16"));
}

#[test]
fn a_job_can_be_cancelled_without_harm_to_the_next() {
    // With 200,000 trips, these 64 samples take many minutes.
    let module = |trips: usize| {
        let text = format!(
            "!t = tensor<128x128xf32>
            func.func @main(%x: !t) -> !t {{
            %w = stablehlo.constant dense<0.0078125> : !t
            %zero = stablehlo.constant dense<0> : tensor<i32>
            %end:2 = stablehlo.while(%i = %zero, %state = %x) : tensor<i32>, !t
            cond {{
              %trips = stablehlo.constant dense<{trips}> : tensor<i32>
              %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
              stablehlo.return %more : tensor<i1>
            }} do {{
              %one = stablehlo.constant dense<1> : tensor<i32>
              %next = stablehlo.add %i, %one : tensor<i32>
              %mixed = stablehlo.dot %state, %w : (!t, !t) -> !t
              stablehlo.return %next, %mixed : tensor<i32>, !t
            }}
            return %end#1 : !t }}"
        );
        Module::parse(text).unwrap()
    };
    let samples = |count| vec![Array2::from_shape_vec((128, 128), noise(1, 128 * 128)).unwrap(); count];
    let (cancel, start) = (Cancel::default(), Instant::now());
    let quantizer = Quantizer::new().effort("quick").unwrap();
    let outcome = std::thread::scope(|scope| {
        let job = scope.spawn(|| quantizer.clone().cancelled_by(&cancel).quantize(module(200_000), samples(64)));
        std::thread::sleep(Duration::from_millis(300));
        cancel.cancel();
        job.join().unwrap()
    });
    assert_eq!(outcome.err().unwrap().message(), "the job was cancelled");
    assert!(start.elapsed() < Duration::from_secs(30));
    assert!(quantizer.quantize(module(1), samples(1)).is_ok());
}

/// With the files of these versions. Never edit them: add a folder for each new version.
fn with_stored_files(versions: &[&str]) -> Folder {
    let folder = Folder::new();
    for version in versions {
        for entry in std::fs::read_dir(format!("{}/tests/formats/{version}", env!("CARGO_MANIFEST_DIR"))).unwrap() {
            let entry = entry.unwrap();
            std::fs::copy(entry.path(), folder.path(entry.file_name().to_str().unwrap())).unwrap();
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
    for (key, value) in old.as_object().into_iter().flatten() {
        assert_keeps_keys(value, &new[key], &format!("{path}.{key}"));
    }
    if let (Some(old), Some(new)) = (old.get(0), new.get(0)) {
        assert_keeps_keys(old, new, path);
    }
}
