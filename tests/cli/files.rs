//! An earlier output stays whole, and no stray file appears, however a run ends.
#![cfg(unix)]

use std::io::Write;
use std::process::{Command, Stdio};

use crate::support::Folder;

#[test]
fn a_full_disk_leaves_the_earlier_output() {
    let folder = Folder::with_digits();
    folder.write("out.mlir", "earlier");
    let before = folder.file_names();
    folder.in_shell("ulimit -f 8", "--preset w8 model.mlir -o out.mlir").fails_with(&["cannot write out.mlir"]);
    assert_eq!((folder.read("out.mlir"), folder.file_names()), ("earlier".into(), before));
}

#[test]
fn an_interrupt_removes_the_unfinished_file() {
    let folder = Folder::with_digits();
    // The first part is written at once, and the second keeps the program busy.
    let endless = "func.func @main(%x: tensor<1x8x8x1xf32>) -> tensor<1x8x8x1xf32> {
        %y = stablehlo.while(%state = %x) : tensor<1x8x8x1xf32>
        cond { %yes = stablehlo.constant dense<true> : tensor<i1>\n stablehlo.return %yes : tensor<i1> }
        do { %next = stablehlo.abs %state : tensor<1x8x8x1xf32>\n stablehlo.return %next : tensor<1x8x8x1xf32> }
        return %y : tensor<1x8x8x1xf32> }";
    folder.write("parts.mlir", format!("{}\n// -----\n{endless}", folder.read("model.mlir")));
    folder.write("out.mlir", "earlier");
    let before = folder.file_names();
    let mut child = folder.command("-q --calib calib.npy --effort quick --split-input-file --max-loop-trips 100000000000 parts.mlir -o out.mlir").spawn().unwrap();
    let is_writing = || {
        folder
            .file_names()
            .iter()
            .any(|name| !before.contains(name) && folder.path(name).metadata().is_ok_and(|file| file.len() > 0))
    };
    while !is_writing() {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    assert!(!child.wait().unwrap().success());
    assert_eq!((folder.read("out.mlir"), folder.file_names()), ("earlier".into(), before));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let folder = Folder::with_digits();
    let mut child = folder.command("-q --preset w8 -").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    child.stdin.take().unwrap().write_all(folder.read("model.mlir").as_bytes()).unwrap();
    assert!(child.wait().unwrap().success());
}

#[test]
fn an_input_is_never_overwritten_under_another_name() {
    let folder = Folder::with_digits();
    for name in ["tokens.json", "data/rows.csv"] {
        folder.write(name, "kept");
    }
    std::os::unix::fs::symlink("model.mlir", folder.path("link.mlir")).unwrap();
    for command in [
        "--preset w8 model.mlir -o link.mlir",
        "convert link.mlir -o ./model.mlir",
        "run model.mlir --inputs eval.npy -o eval.npy",
        "convert model.mlir --weights eval.npy -o eval.npy",
        "calibrate model.mlir --calib calib.npy --names eval.npy -o eval.npy",
        "compare model.mlir model.mlir --eval eval.npy --tokenizer tokens.json --report tokens.json",
        "--calib data model.mlir -o data/rows.csv",
    ] {
        folder.quantize(command).fails_with(&["also an input"]);
    }
}

const TAKES_WEIGHTS: &str = r#"func.func @main(%x: tensor<1x8xf32>, %w: tensor<8x8xf32> loc("w")) -> tensor<1x8xf32> {
  %y = stablehlo.dot %x, %w : (tensor<1x8xf32>, tensor<8x8xf32>) -> tensor<1x8xf32>
  return %y : tensor<1x8xf32>
}"#;

/// With `model.mlir`, and its weight `w` of this type in the file `blob`.
fn with_checkpoint(dtype: safetensors::Dtype, other_keys: &[&str]) -> Folder {
    let folder = Folder::new();
    let bytes = vec![0x3C; 64 * dtype.bitsize() / 8];
    let view = safetensors::tensor::TensorView::new(dtype, vec![8, 8], &bytes).unwrap();
    let tensors = other_keys.iter().chain(&["w"]).map(|key| (*key, view.clone()));
    folder.write("blob", safetensors::serialize(tensors, None).unwrap());
    folder.write("model.mlir", TAKES_WEIGHTS);
    folder
}

#[test]
fn the_files_that_an_input_leads_to_are_kept_too() {
    let folder = with_checkpoint(safetensors::Dtype::F32, &[]);
    folder.write("hub/index.json", r#"{"weight_map": {"w": "shard.safetensors"}}"#);
    folder.write("hub/tokenizer.json", "kept");
    folder.write("options.txtpb", r#"representative_datasets { key: "main" value { tfrecord_file_path: "records" } }"#);
    folder.write("records", "kept");
    folder.write("data/.keep", "");
    std::os::unix::fs::symlink("../blob", folder.path("hub/shard.safetensors")).unwrap();
    std::os::unix::fs::symlink("../records", folder.path("data/linked.npz")).unwrap();
    std::fs::hard_link(folder.path("blob"), folder.path("hard.safetensors")).unwrap();

    // Its own weights in the checkpoint's folder do not become a part of the checkpoint.
    for _ in 0..2 {
        folder
            .quantize("model.mlir --preset w8 --weights hub -o q.mlir --external-weights hub/q.safetensors")
            .succeeds();
    }
    for command in [
        "model.mlir --weights hub --external-weights hub/shard.safetensors",
        "model.mlir --weights hub/index.json --external-weights hub/shard.safetensors",
        "model.mlir --weights hub --external-weights hard.safetensors",
        "model.mlir --names hub -o blob",
        "model.mlir --weights hub --report hub/index.json",
        "model.mlir --tokenizer hub --report hub/tokenizer.json",
        "model.mlir --spec options.txtpb --write-spec records",
        "run q.mlir --inputs data -o records",
        "convert q.mlir -o hub/q.safetensors",
        "calibrate q.mlir --calib data -o hub/q.safetensors",
    ] {
        folder.quantize(command).fails_with(&["also an input"]);
    }
    folder.in_shell("true", "convert - -o q.mlir < q.mlir").fails_with(&["also an input"]);
}

#[test]
fn a_checkpoint_of_codes_is_not_taken_for_weights() {
    let folder = with_checkpoint(safetensors::Dtype::F8_E4M3, &["w_scale_inv"]);
    folder.quantize("model.mlir --preset w8 --weights blob").fails_with(&["quantized already", "`w_scale_inv`"]);
}

#[test]
fn an_output_never_gets_the_extension_of_another_format() {
    let folder = Folder::with_digits();
    let before = folder.file_names();
    for command in [
        "--preset w8 model.mlir -o x.npz",
        "--preset w8 model.mlir --write-spec x.json",
        "convert model.mlir -o x.safetensors",
        "calibrate model.mlir --calib calib.npy -o x.json",
        "merge calib.npy -o x.npz",
        "run model.mlir --inputs eval.npy -o x.npy",
    ] {
        folder.quantize(command).fails_with(&["cannot write x.", "format"]);
    }
    assert_eq!(folder.file_names(), before);
}
