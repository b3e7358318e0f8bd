//! Modules as the frameworks write them, against the frameworks' own results.

use std::path::Path;

use crate::support::{Folder, least_sqnr_db, noise, shared};

/// A relative error of 1e-4, and of 2e-2 for 16-bit floats.
const EXACT_DB: f64 = 80.0;
const HALF_PRECISION_DB: f64 = 34.0;

#[test]
#[ignore = "needs QUANTIZE_SHARED"]
fn every_case_runs_and_quantizes() {
    let cases: Vec<_> = shared().join("exporters").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    let cases: Vec<_> = cases.iter().filter(|case| case.join("model.mlir").exists()).collect();
    assert!(cases.len() >= 42);
    for case in cases {
        check_case(case);
    }
}

#[test]
#[ignore = "needs QUANTIZE_SHARED"]
fn convert_gives_the_bytes_of_the_direct_command() {
    let folder = Folder::new();
    for (case, flags, output) in [
        ("jax_plain_bytecode/model.mlirbc", "", "--target xla -o out.mlirbc"),
        ("jax_attention/model.mlir", "--preset fp8", "--target iree -o out.mlirbc"),
        ("jax_tied_weights/model.mlir", "--full-integer", "--io-type float -o out.tflite"),
    ] {
        let model = shared().join("exporters").join(case);
        let job = format!("{} --calib {} {flags}", model.display(), model.with_file_name("calib").display());
        let written_by = |command: &str| {
            folder.quantize(&format!("{command} {output}")).succeeds();
            std::fs::read(folder.path(output.rsplit(' ').next().unwrap())).unwrap()
        };
        folder.quantize(&format!("{job} -o neutral.mlir")).succeeds();
        assert!(written_by(&job) == written_by("convert neutral.mlir"), "{case}");
    }
}

fn check_case(case: &Path) {
    let (folder, path) = (Folder::new(), case.display());
    let model = format!("{path}/model.mlir{}", if case.join("model.mlirbc").exists() { "bc" } else { "" });
    let quantize = |flags: &str| folder.quantize(&format!("{model} --calib {path}/calib -o q.mlir {flags}"));
    let text = std::fs::read_to_string(case.join("model.mlir")).unwrap();
    if text.contains("__elided__") {
        quantize("").fails_with(&["elid"]);
        return;
    }
    let mut weights = String::new();
    for file in ["weights.npz", "weights.safetensors"].into_iter().filter(|file| case.join(file).exists()) {
        quantize("").fails_with(&["--weights"]);
        folder.quantize(&format!("{model} --preset w8 -o q.mlir")).fails_with(&["--weights"]);
        weights = format!("--weights {path}/{file}");
    }
    quantize(&format!("{weights} --report r.json")).succeeds();
    let floats =
        folder.json("r.json")["units"].as_array().unwrap().iter().filter(|unit| unit["preset"] == "float").count();
    let unreached = folder.read("q.mlir").matches(r#"quantize.float = "no calibration sample reaches it""#).count();
    assert_eq!(floats, unreached, "{path}");

    let exact = if text.contains("f16>") { HALF_PRECISION_DB } else { EXACT_DB };
    for sample in ["0000.npz", "0001.npz"] {
        for (module, least, floats_only) in
            [(format!("{model} {weights}"), exact, false), ("q.mlir".into(), 20.0, true)]
        {
            folder.quantize(&format!("run {module} --inputs {path}/calib/{sample} -o out.npz")).succeeds();
            let found = least_sqnr_db(&case.join("expected").join(sample), &folder.path("out.npz"), floats_only);
            assert!(found >= least, "{path}: {module} keeps {found} dB");
        }
    }
}

#[test]
fn tf_dialect_operations_give_tensorflows_results() {
    for name in ["tensors", "images", "control_flow", "recurrent"] {
        let (folder, case) = (Folder::new(), format!("{}/tests/tf_dialect/{name}", env!("CARGO_MANIFEST_DIR")));
        folder.quantize(&format!("run {case}.mlir --inputs {case}.inputs.npz -o out.npz")).succeeds();
        let found = least_sqnr_db(format!("{case}.results.npz").as_ref(), &folder.path("out.npz"), false);
        assert!(found >= EXACT_DB, "{name}: {found} dB");
        folder.quantize(&format!("{case}.mlir --calib {case}.inputs.npz -o q.mlir")).succeeds();
        assert!(!folder.read("q.mlir").contains("\"tf."), "{name}");
    }
}

const WEIGHT_ARGUMENTS: &str = r#"
func.func @main(%w: tensor<2x2xf32> loc("params['fc']['kernel']"), %x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %y = stablehlo.dot %x, %w : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
  return %y : tensor<1x2xf32>
}"#;

#[test]
fn a_sharded_bf16_checkpoint_fills_weight_arguments() {
    let folder = Folder::new();
    folder.write("model.mlir", WEIGHT_ARGUMENTS);
    folder.write_npy("x.npy", &[1, 2], &[1f32, 10.0]);
    let header = r#"{"fc.kernel":{"dtype":"BF16","shape":[2,2],"data_offsets":[0,8]}}"#;
    let data = [1.0, 2.0, 3.0, 4.0].map(|value| half::bf16::from_f32(value).to_le_bytes()).concat();
    folder
        .write("shards/part-1.safetensors", [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat());
    folder.write("shards/index.json", r#"{"weight_map": {"fc.kernel": "part-1.safetensors"}}"#);
    for weights in ["shards", "shards/index.json"] {
        assert_eq!(folder.result_of(&format!("model.mlir --weights {weights}"), "x.npy"), [31.0, 42.0]);
    }
    folder.quantize("model.mlir --preset w8").fails_with(&["arg0", "--weights"]);
    folder.quantize("model.mlir --preset w8 --weights shards").succeeds();
    assert!(folder.read("model.quant.mlir").contains(r#"quantize.key = "arg1""#));
}

#[test]
fn sizes_from_the_shape_dialect_stay_symbolic() {
    let folder = Folder::new();
    folder.write(
        "model.mlir",
        "func.func @main(%x: tensor<?x2x2xf32>) -> tensor<?x4xf32> {
          %zero = arith.constant 0 : index
          %four = arith.constant 4 : i64
          %rows = tensor.dim %x, %zero : tensor<?x2x2xf32>
          %count = arith.index_cast %rows : index to i64
          %shape = tensor.from_elements %count, %four : tensor<2xi64>
          %flat = stablehlo.dynamic_reshape %x, %shape : (tensor<?x2x2xf32>, tensor<2xi64>) -> tensor<?x4xf32>
          %bias = mhlo.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
          %y = chlo.broadcast_add %flat, %bias : (tensor<?x4xf32>, tensor<4xf32>) -> tensor<?x4xf32>
          return %y : tensor<?x4xf32>
        }",
    );
    let values = noise(1, 12);
    folder.write_npy("x.npy", &[3, 2, 2], &values);
    let expected: Vec<_> =
        values.iter().zip([1.0, 2.0, 3.0, 4.0].iter().cycle()).map(|(value, bias)| value + bias).collect();
    assert_eq!(folder.result_of("model.mlir", "x.npy"), expected);
}

#[test]
fn unsupported_operations_come_in_one_message() {
    let folder = Folder::new();
    let module = r#"func.func @main() -> tensor<2xf32> {
      %a = "tf.Const"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<2xf32>
      %b = "tf.Strange"(%a) : (tensor<2xf32>) -> tensor<2xf32>
      %c = "tf.Stranger"(%b) : (tensor<2xf32>) -> tensor<TYPE>
      %d = "tf.Relu"(%c) : (tensor<TYPE>) -> tensor<2xf32>
      return %d : tensor<2xf32>
    }"#;
    for ty in ["2xf32", "*xf32"] {
        folder.pipe("run -", &module.replace("TYPE", ty)).fails_with(&["tf.Strange", "tf.Stranger"]);
    }
}
