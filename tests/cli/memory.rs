//! A small memory budget takes the paths of a large model, and changes no result.

use crate::decoder::Cache;
use crate::scenario::{correlated, weight};
use crate::support::{Folder, constant};

/// The narrowest whose weights get stages of their own.
const WIDTH: usize = 256;
const ROWS: usize = 8;

/// It maps the checkpoint, cuts the model at each weight, runs two samples at a time, and spills every activation.
const LITTLE: &str = "--memory 200KB";

/// Three layers with their weights in a checkpoint. `start` computes their input `%0`.
fn three_layers(arguments: &str, start: &str, state: [&str; 2]) -> Folder {
    let [state_type, state] = state;
    // A few channels are far larger than the others, so that smoothing, equalization and rotations all matter.
    let gains: Vec<_> = (0..ROWS * WIDTH).map(|place| if place % 32 == 0 { 20.0 } else { 1.0 }).collect();
    let folder = Folder::new();
    folder.write(
        "model.mlir",
        format!(
            r#"!t = tensor<{ROWS}x{WIDTH}xf32>
            !w = tensor<{WIDTH}x{WIDTH}xf32>
            func.func @main({arguments}, %a: !w loc("a"), %b: !w loc("b"), %c: !w loc("c")) -> (!t{state_type}) {{
              {start}
              %zero = stablehlo.constant dense<0.0> : !t
              %gains = {gains}
              %1 = stablehlo.dot_general %0, %a, contracting_dims = [1] x [1] : (!t, !w) -> !t
              %2 = stablehlo.maximum %1, %zero : !t
              %3 = stablehlo.dot_general %2, %b, contracting_dims = [1] x [0] : (!t, !w) -> !t
              %4 = stablehlo.multiply %3, %gains : !t
              %5 = stablehlo.add %4, %0 : !t
              %6 = stablehlo.dot_general %5, %c, contracting_dims = [1] x [1] : (!t, !w) -> !t
              return %6{state} : !t{state_type}
            }}"#,
            gains = constant(&format!("{ROWS}x{WIDTH}"), &gains),
        ),
    );
    for (seed, key) in [(1, "a"), (2, "b"), (3, "c")] {
        let mut values = weight(seed, WIDTH, WIDTH);
        for (place, value) in values.iter_mut().enumerate() {
            match key {
                "a" if (place / WIDTH).is_multiple_of(32) => *value *= 30.0,
                "b" if (place / WIDTH).is_multiple_of(32) => *value /= 30.0,
                _ => {}
            }
        }
        folder.write_npy(&format!("arrays/{key}.npy"), &[WIDTH as u64; 2], &values);
    }
    folder.write_npz("weights.npz", "arrays", &["a", "b", "c"]);
    folder
}

/// With `calib.npy` and `eval.npy`, whose samples have the `leading` axes ahead of their rows.
fn with_samples(folder: Folder, leading: &[u64]) -> Folder {
    let rows = leading.iter().product::<u64>() as usize * ROWS;
    let values = correlated(4, 2 * rows, WIDTH, 24);
    for (name, half) in ["calib.npy", "eval.npy"].into_iter().zip(values.chunks(rows * WIDTH)) {
        folder.write_npy(name, &[leading, &[ROWS as u64, WIDTH as u64]].concat(), half);
    }
    folder
}

fn plain() -> Folder {
    with_samples(three_layers("%x: !t", "%0 = stablehlo.negate %x : !t", ["", ""]), &[48])
}

/// Each step adds the input of the one before, which is its state.
fn stream() -> Folder {
    let start = "%kept = stablehlo.negate %x : !t\n%0 = stablehlo.add %x, %earlier : !t";
    with_samples(three_layers("%x: !t, %earlier: !t", start, [", !t", ", %kept"]), &[12, 4])
}

const PLAIN: &str = "model.mlir --weights weights.npz --calib calib.npy --eval eval.npy";
const STREAM: &str = "model.mlir --weights weights.npz --calib calib.npy --eval eval.npy --state arg1=out1";

/// Checks that the module, the report and the messages are the same with little memory. Returns the module.
#[track_caller]
fn same_with_little_memory(folder: &Folder, job: &str) -> String {
    let [ample, little] = ["", LITTLE].map(|memory| {
        let outcome = folder.quantize(&format!("{job} {memory} -o out.mlir --report report.json")).succeeds();
        (folder.read("out.mlir"), folder.json("report.json"), outcome.stderr)
    });
    assert!(ample.0 == little.0, "{job}: the modules differ");
    assert_eq!((&ample.1, &ample.2), (&little.1, &little.2), "{job}");
    little.0
}

#[test]
fn a_plain_model_gets_the_same_bytes_and_figures_from_every_method() {
    let folder = plain();
    for flags in ["", "--preset w4a8 --effort high", "--preset w4a4 --rotate run-time", "--preset w4 --max-bits 5"] {
        same_with_little_memory(&folder, &format!("{PLAIN} {flags}"));
    }
    assert!(same_with_little_memory(&folder, &format!("{PLAIN} --full-integer")).contains("quantize.input_map"));
}

#[test]
fn runs_of_calls_get_the_same_bytes_and_figures_from_every_method() {
    let folder = stream();
    for flags in ["--preset w4a8 --effort high", "--preset w4a4 --rotate run-time", "--quantize-state"] {
        same_with_little_memory(&folder, &format!("{STREAM} {flags}"));
    }
    assert!(same_with_little_memory(&folder, &format!("{STREAM} --full-integer")).contains("quantize.input_map"));

    let job = "model.mlir --calib calib.txt --eval eval.txt --tokenizer tokenizer.json --preset w4 --effort high";
    let decoder = Folder::with_decoder(4, Cache::Continued);
    same_with_little_memory(&decoder, job);
    // A cache is handed on within its layer, so the quantized network can be followed.
    assert!(!decoder.quantize(job).succeeds().stderr.contains("fitted to float activations"));
}

#[test]
fn high_effort_lets_the_later_units_of_a_run_make_up_for_the_earlier_ones() {
    let folder = stream();
    let [standard, high] = ["standard", "high --without polish"].map(|effort| {
        folder.quantize(&format!("{STREAM} --preset w4a4 --effort {effort} --report report.json")).succeeds();
        folder.reported_sqnr()
    });
    assert!(high > standard + 0.5, "{high} dB against {standard}");
}

#[test]
fn a_budget_needs_its_unit() {
    Folder::new().quantize("model.mlir --memory 8").exits_with(2).says(&["--memory", "with its unit"]);
}
