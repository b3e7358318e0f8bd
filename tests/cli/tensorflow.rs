//! Standing in for TensorFlow's quantizer: its types, spec files, samples and statistics.

use std::fs;

use serde_json::Value;

use crate::support::{Folder, noise, read_npz, shared, sqnr_db};

fn vectors() -> String {
    shared().join("tensorflow/vectors").display().to_string()
}

fn json(path: &str) -> Value {
    serde_json::from_str(&fs::read_to_string(path).unwrap()).unwrap()
}

/// The result type of every qcast, sorted.
fn cast_types(module: &str) -> Vec<&str> {
    let mut types: Vec<_> =
        module.lines().filter(|line| line.contains("qcast")).filter_map(|line| line.split("-> ").nth(1)).collect();
    types.sort_unstable();
    types
}

#[test]
#[ignore = "needs QUANTIZE_SHARED"]
fn prepare_gives_tensorflows_types() {
    let files = fs::read_dir(vectors() + "/prepare").unwrap().map(|entry| entry.unwrap().path().display().to_string());
    let names: Vec<_> = files.filter_map(|file| Some(file.strip_suffix(".json")?.to_owned())).collect();
    assert!(names.len() >= 21);
    for name in names {
        let (folder, vector) = (Folder::new(), json(&format!("{name}.json")));
        let granularity = if vector["per_channel_weights"] == true { "channel" } else { "tensor" };
        let flags =
            format!("--tf-compatible --preset w8a{} --weight-granularity {granularity}", vector["activation_bits"]);
        folder.quantize(&format!("{name}.mlir {flags} -o prepared.mlir")).succeeds();
        let (ours, theirs) =
            (folder.read("prepared.mlir"), fs::read_to_string(format!("{name}.prepared.mlir")).unwrap());
        assert_eq!(cast_types(&ours).len(), vector["qcast_count"], "{name}");
        assert_eq!(cast_types(&ours) != cast_types(&theirs), vector["quirk"], "{name}");
        folder.quantize("convert prepared.mlir --emit integer -o integer.mlir").succeeds();
    }
}

#[test]
#[ignore = "needs QUANTIZE_SHARED"]
fn specs_choose_tensorflows_units() {
    let specs = vectors() + "/specs";
    // TensorFlow refuses some files, and ignores the unit-wise specs of this one.
    let is_comparable = |spec: &&Value| spec["units"].is_array() && spec["name"] != "options_tf_op_set";
    for spec in json(&format!("{specs}/index.json"))["specs"].as_array().unwrap().iter().filter(is_comparable) {
        let (name, model) = (spec["name"].as_str().unwrap(), spec["model"].as_str().unwrap());
        for extension in ["txtpb", "pb"] {
            let listing = Folder::new()
                .quantize(&format!("inspect {specs}/{model} --spec {specs}/{name}.{extension} --json"))
                .succeeds();
            let listing: Value = serde_json::from_str(&listing.stdout).unwrap();
            let theirs = spec["units"].as_array().unwrap().iter().filter(|unit| unit["op"] != "%sum");
            let ours = listing["units"].as_array().unwrap();
            assert_eq!(ours.len(), theirs.clone().count(), "{name}");
            for (ours, theirs) in ours.iter().zip(theirs) {
                // TensorFlow cannot match a plain location, and we do.
                let is_skipped = ours["layer"] == "Model/conv2d_2" && name.starts_with("options_skip");
                let expected = match theirs["method"].as_str().unwrap_or_default().split(' ').next() {
                    Some("weight_only_ptq") => "w8",
                    Some("static_range_ptq") => "w8a8",
                    _ if theirs["quantizable"] == true && !is_skipped => "w8a8",
                    _ => "float",
                };
                assert_eq!(ours["preset"], expected, "{name}.{extension}: {theirs}");
            }
        }
    }
}

#[test]
#[ignore = "needs QUANTIZE_SHARED"]
fn uniform_quantized_operations_get_tensorflows_types() {
    for name in ["conv_hybrid", "dot_hybrid", "dot_static"] {
        let path = format!("{}/lowering/{name}", vectors());
        let theirs = fs::read_to_string(format!("{path}.lowered.mlir")).unwrap();
        let contraction =
            theirs.lines().find(|line| line.contains("mhlo.dot") || line.contains("mhlo.convolution")).unwrap();
        Folder::new()
            .quantize(&format!("convert {path}.mlir --emit fused -o -"))
            .succeeds()
            .says(&[contraction.rsplit(" : ").next().unwrap()]);
    }
}

#[test]
#[ignore = "needs QUANTIZE_SHARED"]
fn a_tfrecord_holds_what_its_npz_twin_does() {
    let folder = Folder::new();
    folder.write(
        "model.mlir",
        r#"func.func @main(%gain: tensor<f32> {tf_saved_model.index_path = ["gain"]},
                           %x: tensor<1x4x4x2xf32> {tf_saved_model.index_path = ["x"]}) -> tensor<1x4x4x2xf32> {
          %y = "tf.Mul"(%x, %gain) : (tensor<1x4x4x2xf32>, tensor<f32>) -> tensor<1x4x4x2xf32>
          return %y : tensor<1x4x4x2xf32>
        }"#,
    );
    let [record, twin] = ["tfrecord", "npz"]
        .map(|kind| folder.result_of("model.mlir", &format!("{}/dataset/samples.{kind}", vectors())));
    assert_eq!((record.len(), &record), (6 * 32, &twin));
}

#[test]
#[ignore = "needs QUANTIZE_SHARED"]
fn the_whole_job_loses_no_more_than_tensorflow() {
    let (folder, job) = (Folder::new(), vectors() + "/end_to_end");
    let arrays = read_npz(format!("{job}/data.npz").as_ref());
    let (exact, theirs) = (&arrays[1].3, &arrays[2].3);
    let sources = [
        format!("float.mlir --calib {job}/data.npz"),
        format!("float.mlir --stats {job}/statistics.pb"),
        "with_stats.mlir --tf-compatible".into(),
    ];
    for source in sources {
        folder.quantize(&format!("{job}/{source} -o q.mlir")).succeeds().says(&["3 "]);
        let (ours, theirs) =
            (sqnr_db(exact, &folder.result_of("q.mlir", &format!("{job}/data.npz"))), sqnr_db(exact, theirs));
        // With TensorFlow's own types, only the order of rounding differs.
        assert!(
            ours >= theirs - if source.contains("--tf") { 1.0 } else { 0.0 },
            "{source}: {ours} dB against {theirs}"
        );
    }
}

#[test]
fn a_bare_dot_gets_an_asymmetric_weight() {
    let module = r#"func.func @main(%x: tensor<?x1xf32>) -> tensor<?x2xf32> {
      %w = stablehlo.constant dense<[[-1.0280807, -0.390246302]]> : tensor<1x2xf32>
      %s = "quantization.stats"(%x) {layerStats = dense<[-1.0, 1.0]> : tensor<2xf32>} : (tensor<?x1xf32>) -> tensor<?x1xf32>
      %y = stablehlo.dot %s, %w : (tensor<?x1xf32>, tensor<1x2xf32>) -> tensor<?x2xf32>
      return %y : tensor<?x2xf32>
    }"#;
    Folder::new().pipe("--tf-compatible -", module).succeeds().says(&[
        "i8:f32, 0.0040316890267764818:127",
        "quantization.qcast",
        "-1.0280807",
    ]);
}

const LIFTED: &str = r#"
func.func @main(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %w = "tf.Const"() {value = dense<[[1.0, 2.0], [3.0, -4.0]]> : tensor<2x2xf32>} : () -> tensor<2x2xf32>
  %h = "tf.PartitionedCall"(%x, %w) {_tfl_quant_trait = "fully_quantizable", f = @composite_matmul_fn_1}
      : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32> loc("Model/first")
  %y = "tf.MatMul"(%h, %w) : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32> loc("Model/second")
  return %y : tensor<1x2xf32>
}
func.func private @composite_matmul_fn_1(%x: tensor<1x2xf32>, %w: tensor<2x2xf32>) -> tensor<1x2xf32> {
  %y = "tf.MatMul"(%x, %w) : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
  return %y : tensor<1x2xf32>
}"#;

#[test]
fn an_opted_out_call_loses_its_trait_and_the_rest_stays_as_written() {
    let folder = Folder::new();
    folder.write("model.mlir", LIFTED);
    folder.write_npy("x.npy", &[8, 2], &noise(1, 16));
    let spec = r#"unit_wise_quantization_specs {
      unit { node_name: "Model/first" } unit { op_type: "Conv2D" } quantization_method { preset_method: METHOD_NO_QUANTIZE }
    } tags: "serve""#;
    folder.write("options.txtpb", spec);
    let outcome = folder.quantize("model.mlir --tf-compatible --calib x.npy --spec options.txtpb -o -").succeeds();
    assert!(
        !outcome.stdout.contains("_tfl_quant_trait") && cast_types(&outcome.stdout).len() == 3,
        "{}",
        outcome.stdout
    );
    outcome.says(&[
        "\"tf.MatMul\"",
        "loc(\"Model/second\")",
        "{volatile}",
        "i8<-127:127>:f32, 0.031496062992125984",
        "matches no unit",
        "`tags` has no effect",
    ]);

    folder.write("options.txtpb", spec.replace("node_name", "nodename"));
    folder.quantize("inspect model.mlir --spec options.txtpb").fails_with(&["nodename", "options.txtpb:2"]);
}

#[test]
fn fake_quantization_supplies_ranges() {
    let module = r#"func.func @main(%x: tensor<1x1xf32>) -> tensor<1x1xf32> {
      %w = "tf.Const"() {value = dense<2.0> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
      %q = "tf.FakeQuantWithMinMaxArgs"(%x) {min = 0.0 : f32, max = 127.5 : f32} : (tensor<1x1xf32>) -> tensor<1x1xf32>
      %y = "tf.MatMul"(%q, %w) : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
      return %y : tensor<1x1xf32>
    }"#;
    Folder::new().pipe("-", module).succeeds().says(&["i8:f32, 5.000000e-01:-128", "1 quantized"]);
}
