//! What the newest exporters write. `tests/newest/make.py` made the files.

use std::fs;

use crate::support::{Folder, sqnr_db};

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/newest");

/// What StableHLO 1.17 cannot parse, or its runtimes cannot run.
const TOO_NEW: [&str; 9] = [
    "stablehlo.fma",
    "stablehlo.exp2",
    "stablehlo.log2",
    "is_stable = false)",
    "_config = #",
    "_ffi",
    "chlo.scan(",
    "\"chlo.scan\"",
    "dlti",
];

fn read_npy(path: &str) -> Vec<f32> {
    npyz::NpyFile::new(fs::File::open(path).unwrap()).unwrap().into_vec().unwrap()
}

#[test]
fn every_form_runs_converts_and_quantizes() {
    let names = fs::read_dir(FILES).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let modules: Vec<_> = names.filter(|name| name.contains(".mlir")).collect();
    assert!(modules.len() >= 20);
    for name in modules {
        let (folder, model, inputs) = (Folder::new(), format!("{FILES}/{name}"), format!("{FILES}/x.npy"));
        let exact = read_npy(&format!("{FILES}/{}.npy", name.split('.').next().unwrap()));
        folder.quantize(&format!("convert {model} -o converted.mlir")).succeeds();
        folder.quantize(&format!("{model} --calib {inputs} --effort quick -o quantized.mlir")).succeeds();
        for (module, least) in [(&*model, 100.0), ("converted.mlir", 100.0), ("quantized.mlir", 25.0)] {
            let found = sqnr_db(&exact, &folder.result_of(module, &inputs));
            assert!(found > least, "{name}: {module} keeps {found} dB");
        }
        assert!(folder.read("quantized.mlir").contains("!quant.uniform<i8"), "{name}");
        let written = folder.read("converted.mlir") + &folder.read("quantized.mlir");
        assert_eq!(TOO_NEW.iter().find(|word| written.contains(**word)), None, "{name}");
    }
}

#[test]
fn the_scale_and_bias_of_an_fma_fold_into_the_layer() {
    let folder = Folder::new();
    folder.write(
        "model.mlir",
        "!row = tensor<1x2xf32>
        func.func @main(%x: !row) -> !row {
          %w = stablehlo.constant dense<[[1.0, -0.3], [0.7, 0.9]]> : tensor<2x2xf32>
          %gain = stablehlo.constant dense<[[2.0, 3.0]]> : !row
          %bias = stablehlo.constant dense<[[0.5, -1.0]]> : !row
          %h = stablehlo.dot %x, %w : (!row, tensor<2x2xf32>) -> !row
          %y = stablehlo.fma %h, %gain, %bias : !row
          return %y : !row
        }",
    );
    folder.quantize("model.mlir --preset w8").succeeds();
    assert!(!folder.read("model.quant.mlir").contains("stablehlo.multiply"));
    folder.write_npy("x.npy", &[1, 2], &[1f32, 1.0]);
    assert!(sqnr_db(&[3.9, 0.8], &folder.result_of("model.quant.mlir", "x.npy")) > 40.0);
}

/// A file with some of its words replaced by others of the same length.
fn respelled(name: &str, replacements: &[(&str, &str)]) -> Vec<u8> {
    let mut bytes = fs::read(format!("{FILES}/{name}")).unwrap();
    for (old, new) in replacements {
        let start = bytes.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
        bytes[start..][..old.len()].copy_from_slice(new.as_bytes());
    }
    bytes
}

#[test]
fn a_file_from_the_future_is_refused_only_for_what_is_new_in_it() {
    let folder = Folder::new();
    let advice = ["StableHLO up to 1.", "MLIR up to", "serialize_portable_artifact"];
    folder.write("m.mlirbc", respelled("arithmetic.portable.mlirbc", &[("StableHLO_v1.", "StableHLO_v9.")]));
    folder.quantize("run m.mlirbc --bench 1").succeeds();

    let newer = [("StableHLO_v1.", "StableHLO_v9."), ("fma_v1", "fma_v9")];
    folder.write("m.mlirbc", respelled("arithmetic.portable.mlirbc", &newer));
    folder.quantize("convert m.mlirbc").fails_with(&["vhlo.fma_v9", "StableHLO_v9.27"]).says(&advice);

    folder.write(
        "m.mlirbc",
        respelled("arithmetic.plain.mlirbc", &[("MLIR24", "MLIR99"), ("dot_general", "dot_special")]),
    );
    folder.quantize("convert m.mlirbc").fails_with(&["stablehlo.dot_special", "MLIR99"]).says(&advice);

    folder.write("m.mlirbc", respelled("arithmetic.plain.mlirbc", &[("fma\0", "fms\0")]));
    folder.quantize("run m.mlirbc --bench 1").fails_with(&["stablehlo.fms"]).says(&advice);
    folder.quantize("convert m.mlirbc").succeeds().says(&["`stablehlo.fms`", "only newer runtimes"]);

    folder.write("m.mlir", respelled("arithmetic.text.mlir", &[("stablehlo.fma", "stablehlo.fms")]));
    folder.quantize("convert m.mlir").fails_with(&["stablehlo.fms", "m.mlir:"]).says(&advice);
}

fn round_trip(expressed: &str, parameters: &str) -> String {
    let real = format!("tensor<2x{expressed}>");
    let codes = format!("tensor<2x!quant.uniform<i8:{expressed}, {parameters}>>");
    format!(
        "func.func @main() -> {real} {{
          %x = stablehlo.constant dense<[1.0, 100.0]> : {real}
          %q = stablehlo.uniform_quantize %x : ({real}) -> {codes}
          %y = stablehlo.uniform_dequantize %q : ({codes}) -> {real}
          return %y : {real}
        }}"
    )
}

#[test]
fn quantization_parameters_must_fit_their_types() {
    let folder = Folder::new();
    for (expressed, parameters, complaint) in [
        ("f32", "0.5:300", "zero point 300"),
        ("f32", "0.5:-129", "zero point -129"),
        ("f32", "1.0e50", "scale 1e50, which f32 cannot hold"),
        ("f32", "1.0e-50", "scale 1e-50"),
        ("f16", "70000.0", "which f16 cannot hold"),
    ] {
        folder.pipe("run -", &round_trip(expressed, parameters)).fails_with(&[complaint, "<stdin>:3"]);
    }
    folder.pipe("run -", &round_trip("f32", "0.5:-128")).succeeds();
}

#[test]
fn a_type_expressed_in_f64_computes_in_f64() {
    let folder = Folder::new();
    // In f32, the last scale would be infinite.
    for (scale, codes) in [(0.3, [3.0, 127.0]), (2.0 - 1e-12, [1.0, 50.0]), (1e50, [0.0, 0.0])] {
        folder.pipe("run - -o out.npz", &round_trip("f64", &format!("{scale:.17e}"))).succeeds();
        let mut archive = zip::ZipArchive::new(fs::File::open(folder.path("out.npz")).unwrap()).unwrap();
        let found: Vec<f64> = npyz::NpyFile::new(archive.by_index(0).unwrap()).unwrap().into_vec().unwrap();
        assert_eq!(found, codes.map(|code: f64| code * scale));
    }
}
