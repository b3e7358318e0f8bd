//! `--rotate`.

use crate::decoder::Cache;
use crate::graph::{Graph, Node};
use crate::scenario::{scenario, weight};
use crate::support::{Folder, noise, sqnr_db};

const WIDTH: usize = 64;
const ROWS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Norm {
    Rms,
    Layer,
}

fn mean(graph: &mut Graph, x: &Node) -> Node {
    let sums = graph.row_sums(x);
    graph.with("divide", &sums, 0, &[WIDTH as f32])
}

fn normed(graph: &mut Graph, x: &Node, norm: Norm, seed: u64) -> Node {
    let spread =
        |graph: &mut Graph, per_row: &Node| graph.op("broadcast_in_dim", &[per_row], ", dims = [0]", &[ROWS, WIDTH]);
    let mut x = x.clone();
    if norm == Norm::Layer {
        let centre = mean(graph, &x);
        let centre = spread(graph, &centre);
        x = graph.binary("subtract", &x, &centre);
    }
    let squares = graph.binary("multiply", &x, &x);
    let power = mean(graph, &squares);
    let inverse = graph.op("rsqrt", &[&power], "", &[ROWS]);
    let inverse = spread(graph, &inverse);
    let unit = graph.binary("multiply", &x, &inverse);
    let gains: Vec<_> = noise(seed, WIDTH).into_iter().map(|own| 1.0 + own / 8.0).collect();
    let gained = graph.with("multiply", &unit, 1, &gains);
    if norm == Norm::Layer { graph.with("add", &gained, 1, &noise(seed + 1, WIDTH)) } else { gained }
}

/// A residual stream with two channels that are far larger than the others. Units: `dot_0` writes it, `dot_1` and
/// `dot_2` are a block, and `dot_3` is the head.
fn stream(norm: Norm) -> Folder {
    let (mut graph, x) = Graph::new(&[ROWS, WIDTH]);
    let mut embedding = weight(1, WIDTH, WIDTH);
    for row in embedding.chunks_mut(WIDTH) {
        row[3] *= 12.0;
        row[40] *= 12.0;
    }
    let stream = graph.dot(&x, &embedding);
    let input = normed(&mut graph, &stream, norm, 10);
    let hidden = graph.dot(&input, &weight(2, WIDTH, WIDTH));
    let hidden = graph.op("tanh", &[&hidden], "", &hidden.shape);
    let update = graph.dot(&hidden, &weight(3, WIDTH, WIDTH));
    let stream = graph.binary("add", &stream, &update);
    let input = normed(&mut graph, &stream, norm, 20);
    let y = graph.dot(&input, &weight(4, WIDTH, 16));
    scenario(&graph.finish(&y), &[ROWS as u64, WIDTH as u64], &noise(5, 24 * ROWS * WIDTH), 16)
}

#[test]
fn a_folded_rotation_changes_the_weights_and_not_the_results() {
    for norm in [Norm::Rms, Norm::Layer] {
        let folder = stream(norm);
        let outcome = folder.quantize("model.mlir --preset float --rotate folded -o out.mlir").succeeds();
        outcome.says(&["ahead of 2 units: dot_1, dot_3"]);
        let [exact, rotated] = ["model.mlir", "out.mlir"].map(|module| folder.result_of(module, "eval.npy"));
        assert!(exact != rotated && sqnr_db(&exact, &rotated) > 100.0, "{norm:?}");
        assert_eq!(folder.read("out.mlir").matches("dot_general").count(), 4, "{norm:?}");
    }
}

#[test]
fn rotations_halve_the_noise_of_4_bit_activations_with_outliers() {
    let folder = stream(Norm::Rms);
    folder.write("spec.toml", "preset = 'w8a4'\nactivations = 'dynamic'\n[[unit]]\nname = 'dot_0'\npreset = 'w8'");
    let [off, folded, run_time] = ["off", "folded", "run-time"]
        .map(|mode| folder.scored(&format!("--spec spec.toml --effort quick --rotate {mode}")));
    assert!(folded > off + 3.0 && run_time > off + 3.0, "{off}, {folded} and {run_time} dB");
}

#[test]
fn compare_and_a_written_spec_know_of_the_rotation() {
    let folder = stream(Norm::Layer);
    let kept = folder.scored("--effort quick --rotate run-time --write-spec spec.toml");
    folder.quantize("model.mlir --calib calib.npy --spec spec.toml -o again.mlir").succeeds();
    assert!(folder.read("out.mlir") == folder.read("again.mlir"));

    folder.quantize("convert out.mlir --target xla -o xla.mlir").succeeds();
    folder.quantize("compare model.mlir xla.mlir --eval eval.npy --report report.json").succeeds();
    assert!(folder.read("out.mlir").contains("tensor<64x64xi8>) -> tensor<64x64xf32>"));
    assert!(kept > 25.0 && (folder.reported_sqnr() - kept).abs() < 0.5);
    for unit in folder.json("report.json")["units"].as_array().unwrap() {
        assert!(unit["sqnr_db"].as_f64().unwrap() > 25.0, "{unit}");
    }
}

#[test]
fn prefill_and_decode_are_rotated_alike_and_keep_one_table() {
    let folder = Folder::with_decoder(4, Cache::Continued);
    let job = "model.mlir --calib calib.txt --eval eval.txt --tokenizer tokenizer.json --effort quick --preset w8";
    let mut sizes = Vec::new();
    for mode in ["off", "run-time"] {
        folder.quantize(&format!("{job} --rotate {mode} -o out.mlir --report report.json")).succeeds();
        assert!(folder.reported_sqnr() > 33.0, "{mode}: {}", folder.reported_sqnr());
        sizes.push(folder.size_ratio());
    }
    assert!(sizes[1] < 1.1 * sizes[0], "{sizes:?}");
}

#[test]
fn a_rotation_that_cannot_be_made_is_not_passed_over() {
    let folder = Folder::with_digits();
    let job = "model.mlir --calib calib.npy --effort quick";
    folder.quantize(&format!("{job} --rotate folded")).succeeds().says(&["--rotate folded has no effect"]);
    folder.quantize(&format!("{job} --rotate run-time -o out.tflite")).fails_with(&["use --rotate folded"]);
    folder.quantize("calibrate model.mlir --calib calib.npy -o model.stats").succeeds();
    folder.quantize("model.mlir --stats model.stats --rotate folded").fails_with(&["changes the ranges"]);
}

#[test]
fn a_concatenation_that_cuts_a_run_of_channels_stops_the_rotation() {
    for (before, is_rotated) in [(3, false), (WIDTH, true)] {
        let (mut graph, x) = Graph::new(&[ROWS, WIDTH]);
        let inner = graph.dot(&x, &weight(1, WIDTH, WIDTH));
        let after = 2 * WIDTH - before;
        let [first, last] = [before, after].map(|width| graph.constant(&[ROWS, width], &noise(2, ROWS * width)));
        let joined = graph.op("concatenate", &[&first, &inner, &last], ", dim = 1", &[ROWS, 3 * WIDTH]);
        let y = graph.dot(&joined, &weight(3, 3 * WIDTH, 16));
        let folder = scenario(&graph.finish(&y), &[ROWS as u64, WIDTH as u64], &noise(5, 4 * ROWS * WIDTH), 2);
        let outcome = folder.quantize("model.mlir --preset float --rotate folded -o out.mlir").succeeds();
        assert_eq!(outcome.stderr.contains("rotations are folded"), is_rotated);
        let [exact, rotated] = ["model.mlir", "out.mlir"].map(|module| folder.result_of(module, "eval.npy"));
        assert!(sqnr_db(&exact, &rotated) > 100.0, "{before}");
    }
}
