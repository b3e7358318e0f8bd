//! `--verify`, with a shell script in the place of Python. `tests/outside/test_verify.py` has the real runtimes.
#![cfg(unix)]

use std::os::unix::fs::PermissionsExt;

use crate::support::{Folder, Outcome};

const JOB: &str = "model.mlir --calib one.npy --effort quick --target xla -o out.mlir --report r.json";

/// The digits model and one sample. `runtime` is the shell's answer to a job, whose folder is `$3`.
fn folder_with(runtime: &str) -> Folder {
    let folder = Folder::with_digits();
    folder.write_npy("one.npy", &[1, 8, 8, 1], &(0..64).map(|pixel| (pixel % 7) as f32 / 7.0).collect::<Vec<_>>());
    folder.write("bin/python3", format!("#!/bin/sh\nPATH=/usr/bin:/bin\ntest -d \"$3\" || exit 0\n{runtime}\n"));
    std::fs::set_permissions(folder.path("bin/python3"), std::fs::Permissions::from_mode(0o755)).unwrap();
    folder
}

fn with_runtime(folder: &Folder, arguments: &str) -> Outcome {
    folder.in_shell("unset QUANTIZE_VERIFY; PATH=$PWD/bin", arguments)
}

fn without_runtime(folder: &Folder, arguments: &str) -> Outcome {
    folder.in_shell("unset QUANTIZE_VERIFY; PATH=$PWD/nothing", arguments)
}

const GIVES_ANSWER: &str = r#"cp answer.npz "$3/results0.npz"; echo '"Done"' > "$3/ending.json""#;

#[test]
fn a_runtime_that_agrees_is_reported_and_one_that_does_not_is_status_3() {
    let folder = folder_with(GIVES_ANSWER);
    folder.quantize(JOB).succeeds().says(&["The file was not run: --verify is never"]);
    assert!(folder.json("r.json").get("verified").is_none());

    folder.quantize("run out.mlir --inputs one.npy -o answer.npz").succeeds();
    with_runtime(&folder, JOB).succeeds().says(&["Verified: the file keeps", "in XLA", "on 1 sample"]);
    let report = folder.json("r.json");
    assert_eq!(report["verified"]["runtime"], "xla");
    let [verified, reported] =
        [&report["verified"], &report["outputs"][0]].map(|part| part["sqnr_db"].as_f64().unwrap());
    assert!((verified - reported).abs() < 0.01, "{verified} and {reported}");

    folder.quantize("run out.mlir --inputs eval.npy --limit 1 -o answer.npz").succeeds();
    with_runtime(&folder, &format!("{JOB} -q")).exits_with(3).says(&["XLA disagrees with our engine", "out0"]);
    assert_eq!(folder.json("r.json")["verified"]["agrees"], false);
    with_runtime(&folder, "compare model.mlir out.mlir --eval one.npy").succeeds();
    with_runtime(&folder, "compare model.mlir out.mlir --eval one.npy --verify auto").exits_with(3);
}

#[test]
fn a_runtime_that_crashes_on_a_converted_file_is_status_3() {
    let folder = folder_with("echo 'out of range' >&2; kill -SEGV $$");
    folder.quantize("model.mlir --preset w8 -o w8.mlir").succeeds();
    let outcome = with_runtime(&folder, "convert w8.mlir --target iree -o out.mlir");
    outcome.exits_with(3).says(&["IREE cannot run the file: it has crashed", "out of range"]);
}

#[test]
fn a_file_that_is_not_run_says_so_and_always_fails_ahead_of_the_work() {
    let folder = folder_with(r#"echo '{"Unusable": "no such library"}' > "$3/ending.json""#);
    without_runtime(&folder, &format!("{JOB} --verify always"))
        .fails_with(&["XLA is not installed", "pip install jax"]);
    with_runtime(&folder, "model.mlir --preset w8 -o out.mlir --verify always").fails_with(&["--target xla"]);
    assert!(!folder.path("out.mlir").exists());

    without_runtime(&folder, JOB).succeeds().says(&["The file was not run: XLA is not installed"]);
    with_runtime(&folder, JOB).succeeds().says(&["The file was not run", "does not start: no such library"]);
    with_runtime(&folder, "model.mlir --preset w8").succeeds().says(&["The file was not run: no runtime takes"]);
}
