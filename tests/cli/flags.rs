//! A flag that can have no effect gets a warning, which -q does not hide.

use crate::figures::with_dot;

fn unmarked(module: &str) -> String {
    let marks = regex::Regex::new(r"( attributes)? \{quantize\.([^{}]|\{[^{}]*\})*\}").unwrap();
    marks.replace_all(module, "").into_owned()
}

#[test]
fn every_idle_flag_is_named() {
    let folder = with_dot();
    folder.quantize("calibrate model.mlir --calib calib.npy -o model.stats").succeeds();
    folder.quantize("model.mlir --calib calib.npy --emit stats -o stats.mlir").succeeds();
    folder.quantize("model.mlir --calib calib.npy -o quantized.mlir").succeeds();
    folder.write("all.toml", "[[unit]]\nop = 'dot'\npreset = 'w4a8'\nweights = { granularity = 'tensor' }");
    let main = "model.mlir --calib calib.npy -o -";
    for (command, idle) in [
        ("model.mlir --preset w8 -o -", "--group-size 16, --method entropy, --stats model.stats, --full-integer"),
        ("model.mlir --preset w8 -o -", "--without bias, --limit 3, --no-labels, --input arg0=x"),
        (main, "--without polish, --image-preprocess unit, --mean 0, --std 1, --resize 8, --crop 8"),
        (main, "--tokenizer t.json, --text-layout lines"),
        (&format!("{main} --emit qdq"), "--cast-dialect quantfork"),
        (&format!("{main} --spec all.toml"), "--preset w8, --weight-granularity channel"),
        (&format!("{main} --emit stats"), "--effort high, --without bias, --eval calib.npy, --cast-dialect quant"),
        (&format!("{main} --emit stats"), "--weight-granularity group, --group-size 4"),
        ("stats.mlir -o -", "--method entropy"),
        ("stats.mlir --calib calib.npy -o -", "--method entropy"),
        (&format!("{main} --tf-compatible"), "--effort high, --without bias, --names calib.npy, --crop 8"),
        (&format!("{main} --tf-compatible"), "--weight-granularity group, --group-size 4"),
        ("stats.mlir --tf-compatible -o -", "--method entropy, --limit 3"),
        ("model.mlir --emit instrumented -o -", "--calib calib.npy, --stats model.stats, --preset w4, --limit 3"),
        ("model.mlir --emit instrumented -o -", "--effort high, --target-sqnr 30, --spec all.toml, --full-integer"),
        ("inspect model.mlir", "--group-size 4"),
        ("calibrate model.mlir --calib calib.npy -o again.stats", "--names calib.npy, --resize 8"),
        ("compare model.mlir quantized.mlir --eval calib.npy", "--mean 0"),
        ("run model.mlir --inputs calib.npy", "--names calib.npy, --tokenizer t.json"),
        ("convert quantized.mlir", "--entry main, --names calib.npy"),
        ("convert quantized.mlir --target xla", "--cast-dialect quantfork"),
    ] {
        let plain = folder.quantize(&format!("{command} -q")).succeeds();
        assert_eq!(plain.stderr, "", "{command}");
        let warned = folder.quantize(&format!("{command} -q {}", idle.replace(',', ""))).succeeds();
        for flag in idle.split(", ").map(|flag| flag.split(' ').next().unwrap()) {
            assert!(
                warned.stderr.contains(&format!("warning: {flag} has no effect")),
                "{command}: {flag}\n{}",
                warned.stderr
            );
        }
        // The warning is true, but for the marks that record what was asked.
        assert!(unmarked(&warned.stdout) == unmarked(&plain.stdout), "{command}: {idle}");
    }
}

#[test]
fn a_flag_with_an_effect_gets_no_warning() {
    let folder = with_dot();
    for flags in [
        "--preset w4 --group-size 4 --method min-max --without rounding --limit 32",
        "--effort high --without polish --cast-dialect quantfork --full-integer --no-labels",
        "--tf-compatible --effort quick --method mse --weight-granularity tensor --cast-dialect quant",
    ] {
        assert_eq!(
            folder.quantize(&format!("-q model.mlir --calib calib.npy {flags}")).succeeds().stderr,
            "",
            "{flags}"
        );
    }
}

#[test]
fn without_python_a_device_and_a_cluster_are_refused_before_any_file_is_read() {
    let folder = with_dot();
    for (flag, extra) in [("--device jax", "[jax]"), ("--cluster ray", "[ray]")] {
        for command in ["missing.mlir", "calibrate missing.mlir --calib calib.npy -o model.stats"] {
            let stderr = folder.quantize(&format!("{command} {flag}")).stderr;
            let refusal = format!("error: {flag} needs the command of the Python package");
            assert!(stderr.starts_with(&refusal) && stderr.contains(extra), "{stderr}");
        }
    }
    for other in ["--cluster ray", "--max-loop-trips 9"] {
        let stderr = folder.quantize(&format!("model.mlir --device jax {other}")).stderr;
        assert!(stderr.starts_with("error: --device jax cannot be used with"), "{stderr}");
    }
    assert_eq!(folder.quantize("-q model.mlir --calib calib.npy --device cpu").succeeds().stderr, "");
}
