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
