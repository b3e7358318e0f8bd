//! The defaults never break a model.

use crate::graph::Graph;
use crate::scenario::{SEEDS, correlated, scenario, weight};
use crate::support::{Folder, constant, noise};

#[test]
fn rotary_angles_stay_float() {
    let frequencies: Vec<_> = (0..16).map(|number| 1e4f32.powf(-number as f32 / 16.0)).collect();
    let (mut graph, positions) = Graph::new(&[32, 1]);
    let angles = graph.dot(&positions, &frequencies);
    let cosines = graph.op("cosine", &[&angles], "", &[32, 16]);
    let y = graph.dot(&cosines, &weight(1, 16, 16));
    let positions: Vec<_> = (0..64 * 32).map(|number| (number * 37 % 2048) as f32).collect();
    let folder = scenario(&graph.finish(&y), &[32, 1], &positions, 48);
    for flags in ["", "--preset w8", "--full-integer"] {
        assert!(folder.scored(flags) > 35.0, "{flags}");
        assert_eq!(folder.json("report.json")["units"][0]["preset"], "float");
    }
    for (selector, preset) in [("op = 'dot'", "float"), ("name = 'dot_0'", "w8a16")] {
        folder.write("spec.toml", format!("[[unit]]\n{selector}\npreset = 'w8a16'"));
        folder.quantize_scenario("--spec spec.toml");
        assert_eq!(folder.json("report.json")["units"][0]["preset"], preset);
    }
}

/// The logarithm of 24 triangular filters over 65 frequencies.
fn log_bands(epsilon: f32) -> String {
    let filter = |at: usize| (1.0 - ((at / 24) as f32 - 2.0 - (at % 24) as f32 * 2.6).abs() / 2.6).max(0.0);
    let (mut graph, power) = Graph::new(&[8, 65]);
    let bands = graph.dot(&power, &(0..65 * 24).map(filter).collect::<Vec<_>>());
    let raised = graph.with("add", &bands, 1, &[epsilon]);
    let y = graph.op("log", &[&raised], "", &[8, 24]);
    graph.finish(&y)
}

/// Frames whose loudness spans 40 dB.
fn powers(seed: u64) -> Vec<f32> {
    let loudness = |at: usize| 10f32.powf(-2.0 * (at / 65 % 11) as f32 / 10.0);
    noise(seed, 96 * 8 * 65).into_iter().enumerate().map(|(at, value)| (loudness(at) * value).powi(2)).collect()
}

#[test]
fn no_correction_makes_an_energy_negative() {
    for seed in SEEDS {
        assert!(scenario(&log_bands(1e-6), &[8, 65], &powers(seed), 64).scored("--preset w8") > 55.0);
    }
}

#[test]
fn the_epsilon_before_a_logarithm_survives_every_form() {
    let is_silent = |at: usize| at / 65 % 8 == 7;
    let powers =
        noise(1, 96 * 8 * 65).into_iter().enumerate().map(|(at, value)| if is_silent(at) { 0.0 } else { 3.0 + value });
    let folder = scenario(&log_bands(1e-6), &[8, 65], &powers.collect::<Vec<_>>(), 64);
    for flags in ["--target xla", "--emit fused", "--emit fused --full-integer", "--full-integer"] {
        assert!(folder.scored(&format!("--effort quick {flags}")) > 55.0, "{flags}");
    }
}

#[test]
fn a_unit_that_gives_infinities_is_found_and_repaired() {
    // With no epsilon, the quiet frames round to silence.
    let folder = scenario(&log_bands(0.0), &[8, 65], &powers(1), 64);
    folder
        .quantize_scenario("-q --write-spec spec.toml")
        .succeeds()
        .says(&["NaN or infinite", "dot_0, which is now w8"]);
    assert!(folder.reported_sqnr() > 55.0);
    folder.quantize("model.mlir --calib calib.npy --spec spec.toml -o again.mlir").succeeds();
    assert_eq!(folder.read("again.mlir"), folder.read("out.mlir"));
}

#[test]
fn a_fault_that_the_spec_pins_fails_the_job_even_when_quiet() {
    let folder = scenario(&log_bands(0.0), &[8, 65], &powers(1), 64);
    folder.write("spec.toml", "[[unit]]\nname = 'dot_0'\npreset = 'w8a8'");
    folder.quantize_scenario("-q --spec spec.toml").exits_with(3).says(&["not fit for use", "the cause is in dot_0"]);
}

#[test]
fn an_outlier_among_attentions_values_is_smoothed() {
    for (seed, values_on_the_left) in SEEDS.into_iter().zip([false, true, false]) {
        let (mut values, mut output) = (weight(seed, 32, 16), weight(seed + 1, 16, 32));
        for other in 0..32 {
            values[other * 16 + 3] *= 30.0;
            output[3 * 32 + other] /= 30.0;
        }
        let (mut graph, x) = Graph::new(&[32, 32]);
        let probabilities = graph.op("exponential", &[&x], "", &[32, 32]);
        let values = graph.dot(&x, &values);
        let mixed = if values_on_the_left {
            let turned =
                graph.op("dot_general", &[&values, &probabilities], ", contracting_dims = [0] x [1]", &[16, 32]);
            graph.op("transpose", &[&turned], ", dims = [1, 0]", &[32, 16])
        } else {
            graph.op("dot_general", &[&probabilities, &values], ", contracting_dims = [1] x [0]", &[32, 16])
        };
        let y = graph.dot(&mixed, &output);
        let folder = scenario(&graph.finish(&y), &[32, 32], &noise(seed + 2, 96 * 1024), 64);
        assert!(folder.scored("--target xla") > 28.0);
        let units = folder.json("report.json")["units"].clone();
        assert!(units.as_array().unwrap().iter().all(|unit| unit["sqnr_db"].as_f64().unwrap() > 28.0), "{units}");
    }
}

fn two_layers(seed: u64) -> String {
    let (mut graph, x) = Graph::new(&[1, 16]);
    let hidden = graph.dot(&x, &weight(seed, 16, 32));
    let hidden = graph.op("tanh", &[&hidden], "", &[1, 32]);
    let y = graph.dot(&hidden, &weight(seed + 1, 32, 4));
    graph.finish(&y)
}

#[test]
fn a_feature_that_was_steady_in_calibration_may_move_later() {
    for seed in SEEDS {
        let mut samples = noise(seed + 2, 1024 * 16);
        for row in 0..512 {
            samples[row * 16 + 3] = 1.0 + 0.02 * samples[row * 16 + 3];
        }
        let folder = scenario(&two_layers(seed), &[16], &samples, 512);
        assert!(folder.scored("") > folder.scored("--effort quick") - 1.5);
    }
}

#[test]
fn few_rows_do_not_make_refinement_lose() {
    for (seed, rows) in SEEDS.into_iter().flat_map(|seed| [16, 32, 64].map(|rows| (seed, rows))) {
        let folder = scenario(&two_layers(seed), &[16], &noise(seed + 2, (rows + 256) * 16), rows);
        assert!(folder.scored("") > folder.scored("--effort quick") - 1.5, "{rows} rows, seed {seed}");
    }
}

/// Rows past each sample's length hold one large vector. The result is multiplied by `factor`.
fn padded(factor: &str) -> Folder {
    let folder = Folder::new();
    let model = format!(
        "func.func @main(%x: tensor<12x16xf32>, %mask: tensor<12x1xf32>) -> tensor<12x8xf32> {{
        %w = {}
        %0 = stablehlo.dot %x, %w : (tensor<12x16xf32>, tensor<16x8xf32>) -> tensor<12x8xf32>
        %1 = stablehlo.broadcast_in_dim %mask, dims = [0, 1] : (tensor<12x1xf32>) -> tensor<12x8xf32>
        %2 = stablehlo.exponential %1 : tensor<12x8xf32>
        %y = stablehlo.multiply %0, {factor} : tensor<12x8xf32>
        return %y : tensor<12x8xf32> }}",
        constant("16x8", &weight(1, 16, 8))
    );
    folder.write("model.mlir", model);
    let (padding, mut x, mut mask) = (noise(2, 16), noise(3, 64 * 12 * 16), vec![1.0f32; 64 * 12]);
    for row in (0..64 * 12).filter(|row| row % 12 > 2 + row / 12 % 6) {
        mask[row] = 0.0;
        for column in 0..16 {
            x[row * 16 + column] = 30.0 * padding[column];
        }
    }
    folder.write_npy("samples/arg0.npy", &[64, 12, 16], &x);
    folder.write_npy("samples/arg1.npy", &[64, 12, 1], &mask);
    folder
}

#[test]
fn rows_set_no_range_if_a_mask_discards_them_and_only_then() {
    for factor in ["%1", "%2"] {
        let folder = padded(factor);
        folder.quantize("model.mlir --calib samples --eval samples -o out.mlir --report report.json").succeeds();
        assert!(folder.reported_sqnr() > 35.0, "{factor}");
    }
}

#[test]
fn a_constant_column_does_not_keep_later_outliers_from_being_smoothed() {
    let (mut gains, mut last) = (vec![1.0; 32], weight(2, 32, 4));
    gains[5] = 50.0;
    for value in &mut last[5 * 4..6 * 4] {
        *value /= 50.0;
    }
    let (mut graph, x) = Graph::new(&[1, 16]);
    let hidden = graph.dot(&x, &weight(1, 16, 32));
    let hidden = graph.op("tanh", &[&hidden], "", &[1, 32]);
    let hidden = graph.with("multiply", &hidden, 1, &gains);
    let y = graph.dot(&hidden, &last);
    let samples: Vec<_> =
        noise(3, 768 * 16).into_iter().enumerate().map(|(at, value)| if at % 16 == 0 { 1.0 } else { value }).collect();
    let folder = scenario(&graph.finish(&y), &[16], &samples, 512);
    assert!(folder.scored("") > folder.scored("--effort quick") + 10.0);
}

#[test]
fn a_nan_on_any_calibration_sample_is_found() {
    let mut samples: Vec<_> = noise(1, 96 * 8 * 65).into_iter().map(|value| 4.0 + value).collect();
    samples[37 * 8 * 65..][..65].fill(1e-3);
    let folder = scenario(&log_bands(0.0), &[8, 65], &samples, 64);
    for memory in ["", "--memory 1KB"] {
        let outcome = folder.quantize(&format!("model.mlir --calib calib.npy {memory}")).succeeds();
        outcome.says(&["NaN or infinite", "dot_0, which is now w8"]);
    }
}

#[test]
fn rows_that_swap_places_in_a_ranking_are_no_noise() {
    // The scores are all but tied, and the result is the input in their order.
    let model = format!(
        "!t = tensor<1x16xf32>
        func.func @main(%x: !t) -> !t {{
        %w = {}
        %scores = stablehlo.dot %x, %w : (!t, tensor<16x16xf32>) -> !t
        %sorted:2 = \"stablehlo.sort\"(%scores, %x) ({{
        ^bb0(%a: tensor<f32>, %b: tensor<f32>, %c: tensor<f32>, %d: tensor<f32>):
          %before = stablehlo.compare GT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
          stablehlo.return %before : tensor<i1>
        }}) {{dimension = 1 : i64}} : (!t, !t) -> (!t, !t)
        return %sorted#1 : !t }}",
        constant("16x16", &noise(1, 256).iter().map(|value| 1.0 + 1e-4 * value).collect::<Vec<_>>())
    );
    let folder = scenario(&model, &[16], &noise(2, 96 * 16), 64);
    assert!(folder.scored("--effort quick") < 3.0);
    assert_eq!(folder.json("report.json")["units"][0]["preset"], "w8a8");
}

#[test]
fn high_effort_does_not_shrink_the_outputs() {
    // The shrinking compounds, so it takes several layers to stand out from chance.
    let (mut graph, mut x) = Graph::new(&[16, 32]);
    for layer in 0..8 {
        x = graph.dot(&x, &weight(layer, 32, 32));
    }
    let folder = scenario(&graph.finish(&x), &[16, 32], &noise(100, 128 * 16 * 32), 64);
    let power = |model: &str| folder.result_of(model, "eval.npy").iter().map(|value| value * value).sum::<f32>();
    let [kept, shrunk] = ["", "--without spread"].map(|flags| {
        folder.scored(&format!("--preset w4a4 --effort high {flags}"));
        power("out.mlir") / power("model.mlir")
    });
    assert!(shrunk < 0.95 && (kept - 1.0).abs() < 1.0 - shrunk, "{kept}, {shrunk}");
}

#[test]
fn the_quick_result_is_kept_where_refinement_costs_the_whole_network() {
    // The result is the one column that reads the first feature, which is large, and faint beside the other columns.
    // So the range that is best for the unit as a whole clips all that the network needs.
    let mut weights = weight(1, 16, 8);
    for (place, value) in weights.iter_mut().enumerate().filter(|(place, _)| *place < 8 || place % 8 == 0) {
        *value = if place == 0 { 1e-4 } else { 0.0 };
    }
    let (mut graph, x) = Graph::new(&[4, 16]);
    let columns = graph.dot(&x, &weights);
    let first = graph.op("slice", &[&columns], " [0:4, 0:1]", &[4, 1]);
    let mut samples = noise(2, 96 * 4 * 16);
    samples.iter_mut().step_by(16).for_each(|feature| *feature *= 50.0);
    let folder = scenario(&graph.finish(&first), &[4, 16], &samples, 64);

    folder.quantize_scenario("--effort quick").succeeds();
    let quick = folder.read("out.mlir");
    for memory in ["", "--memory 1KB"] {
        let outcome = folder.quantize_scenario(&format!("--without smoothing {memory}")).succeeds();
        outcome.says(&["the result is that of --effort quick"]);
        assert_eq!(folder.read("out.mlir"), quick);
    }
}

#[test]
fn a_model_that_passes_tuples_is_refined_too() {
    let [first, second] = [1, 2].map(|seed| constant("32x32", &weight(seed, 32, 32)));
    let model = format!(
        "!t = tensor<4x32xf32>
        func.func @main(%x: !t) -> tuple<!t> {{
        %first = {first}
        %second = {second}
        %0 = stablehlo.dot %x, %first : (!t, tensor<32x32xf32>) -> !t
        %1 = stablehlo.dot %0, %second : (!t, tensor<32x32xf32>) -> !t
        %y = stablehlo.tuple %1 : tuple<!t>
        return %y : tuple<!t> }}"
    );
    let folder = scenario(&model, &[4, 32], &correlated(3, 96 * 4, 32, 4), 64);
    assert!(folder.scored("--preset w4") > folder.scored("--preset w4 --effort quick") + 6.0);
}
