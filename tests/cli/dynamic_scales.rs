//! `--activations dynamic`: a scale for each row, computed in the model.

use crate::decoder::Cache;
use crate::graph::Graph;
use crate::scenario::{scenario, weight};
use crate::support::{Folder, noise, sqnr_db};

/// Two layers, on samples of four rows whose sizes differ twentyfold.
fn uneven_rows() -> Folder {
    let (mut graph, x) = Graph::new(&[4, 64]);
    let hidden = graph.dot(&x, &weight(1, 64, 64));
    let y = graph.dot(&hidden, &weight(2, 64, 16));
    let y = graph.with("divide", &y, 0, &SIZES);
    let samples: Vec<_> = noise(3, 96 * 256).iter().enumerate().map(|(at, value)| value * SIZES[at / 64 % 4]).collect();
    scenario(&graph.finish(&y), &[4, 64], &samples, 64)
}

const SIZES: [f32; 4] = [1.0, 1.0, 1.0, 20.0];

#[test]
fn a_row_is_rounded_to_its_own_peak_in_every_form() {
    let (mut graph, x) = Graph::new(&[3, 2]);
    let y = graph.dot(&x, &[1.0, 0.0, 0.0, 1.0]);
    let folder = Folder::new();
    folder.write("model.mlir", graph.finish(&y));
    folder.write_npy("x.npy", &[3, 2], &[127.0f32, 2.4, 0.0, 0.0, 0.26, -12.7]);
    for form in ["--emit qcast", "--emit qdq", "--emit fused", "--emit integer", "--target xla", "--target iree"] {
        folder.quantize(&format!("model.mlir --activations dynamic -o out.mlir {form}")).succeeds();
        let found = folder.result_of("out.mlir", "x.npy");
        assert!(sqnr_db(&[127.0, 2.0, 0.0, 0.0, 0.3, -12.7], &found) > 100.0, "{form}: {found:?}");
    }
}

#[test]
fn uneven_rows_gain_much_and_the_static_job_says_so() {
    let folder = uneven_rows();
    folder.quantize_scenario("").succeeds().says(&["--activations dynamic would"]);
    let with_static = folder.reported_sqnr();
    for flags in ["--effort quick", "", "--effort high", "--emit fused", "--target iree"] {
        let with_dynamic = folder.scored(&format!("--activations dynamic {flags}"));
        assert!(with_dynamic > 33.0 && with_dynamic > with_static + 12.0, "{flags}: {with_dynamic} {with_static}");
        let unit = &folder.json("report.json")["units"][1];
        assert_eq!(unit["operands"][0]["type"], "i8, dynamic scales");
        assert!(unit["sqnr_db"].as_f64().unwrap() > 35.0, "{unit}");
    }
}

#[test]
fn a_saved_module_converts_without_samples_and_its_spec_gives_it_again() {
    let folder = uneven_rows();
    folder.scored("--preset w4 --activations dynamic --write-spec spec.toml");
    let neutral = folder.read("out.mlir");
    assert!(neutral.contains("w4a8, groups of 32, dynamic"));
    folder.quantize("convert out.mlir --target xla -o converted.mlir").succeeds();
    folder.scored("--spec spec.toml");
    assert_eq!(folder.read("out.mlir"), neutral);
    folder.scored("--spec spec.toml --target xla");
    assert_eq!(folder.read("out.mlir"), folder.read("converted.mlir"));
}

#[test]
fn a_spec_takes_the_word_or_the_key_and_a_range_makes_a_unit_static() {
    let folder = uneven_rows();
    let rule = "\n[[unit]]\nname = 'dot_1'\nactivations = { range = [-99.0, 99.0] }";
    for top in ["activations = 'dynamic'", "activations = { scales = 'dynamic' }"] {
        folder.write("spec.toml", format!("{top}{rule}"));
        folder.quantize("model.mlir --spec spec.toml -o out.mlir").succeeds();
        let module = folder.read("out.mlir");
        assert!(module.contains("w8a8, dynamic") && module.contains("w8a8, range [-99, 99]"), "{top}");
    }
    folder.write("spec.toml", "\nactivations = { scales = 'dynamic', range = [0.0, 1.0] }");
    folder.quantize("model.mlir --spec spec.toml").fails_with(&["spec.toml:2", "no range"]);
    folder.write("spec.toml", "activations = 'dinamic'");
    folder.quantize("model.mlir --spec spec.toml").fails_with(&["spec.toml:1", "did you mean `dynamic`"]);
}

#[test]
fn a_search_keeps_the_groups_of_four_bit_weights() {
    let folder = uneven_rows();
    folder.scored("--preset w4 --activations dynamic --target-sqnr 10");
    assert_eq!(folder.read("out.mlir").matches("w4a8, groups of 32, dynamic").count(), 2);
}

#[test]
fn what_needs_ranges_refuses_dynamic_scales() {
    let folder = uneven_rows();
    for flag in ["--full-integer", "--target litert --require-integer", "--emit stats", "--tf-compatible"] {
        folder.quantize(&format!("model.mlir --calib calib.npy --activations dynamic {flag}")).fails_with(&["dynamic"]);
    }
    folder.quantize("model.mlir --activations dynamic --method mse").succeeds().says(&["--method has no effect"]);
}

#[test]
fn a_convolution_has_a_scale_for_each_sample_of_its_batch() {
    let (mut graph, x) = Graph::new(&[4, 4, 5, 5]);
    let (plain, depthwise) =
        (graph.constant(&[4, 4, 3, 3], &weight(1, 36, 4)), graph.constant(&[4, 1, 3, 3], &weight(2, 9, 4)));
    let hidden = graph.convolution(&x, &plain, "o, i, 0, 1", 1);
    let y = graph.convolution(&hidden, &depthwise, "o, i, 0, 1", 4);
    let y = graph.with("divide", &y, 0, &SIZES);
    let samples: Vec<_> =
        noise(3, 24 * 400).iter().enumerate().map(|(at, value)| value * SIZES[at / 100 % 4]).collect();
    let folder = scenario(&graph.finish(&y), &[4, 4, 5, 5], &samples, 16);
    for form in ["--emit qcast", "--emit fused", "--target xla", "--target iree"] {
        assert!(folder.scored(&format!("--activations dynamic {form}")) > 33.0, "{form}");
    }
}

#[test]
fn a_model_with_a_cache_gets_dynamic_scales_unasked_and_then_needs_no_samples() {
    let folder = Folder::with_decoder(4, Cache::Continued);
    let text = "--calib calib.txt --tokenizer tokenizer.json --effort quick";
    for (flags, is_dynamic) in [("", true), (text, true), (&format!("{text} --activations static"), false)] {
        folder.quantize(&format!("model.mlir -o out.mlir {flags}")).succeeds();
        assert_eq!(folder.read("out.mlir").contains("w8a8, dynamic"), is_dynamic, "{flags}");
    }
    folder.quantize("model.mlir -o out.mlir").succeeds().says(&["has a KV cache, so activations get dynamic"]);
    folder.quantize(&format!("model.mlir -o out.mlir {text} --method mse")).succeeds().says(&["static scales instead"]);
    folder.quantize("single.mlir -o out.mlir").fails_with(&["needs samples", "--activations dynamic"]);
}
