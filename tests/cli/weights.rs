//! Weights that are shared, gathered, or spread over several functions.

use crate::graph::Graph;
use crate::scenario::{SEEDS, correlated, scenario, weight};
use crate::support::{Folder, constant, noise};

#[test]
fn a_dynamic_batch_is_refined_as_a_static_one_is() {
    let (mut graph, x) = Graph::new(&[1, 2048]);
    let y = graph.dot(&x, &weight(1, 2048, 16));
    let fixed = graph.finish(&y);
    let samples = correlated(2, 192, 2048, 16);
    let [fixed, dynamic] = [fixed.clone(), fixed.replace("tensor<1x", "tensor<?x")].map(|model| {
        let folder = scenario(&model, &[2048], &samples, 128);
        for (number, row) in samples.chunks(2048).take(128).enumerate() {
            folder.write_npy(&format!("rows/{number}.npy"), &[1, 2048], row);
        }
        folder.quantize("model.mlir --calib rows --eval eval.npy --preset w4a8 --report report.json").succeeds();
        folder.reported_sqnr()
    });
    assert!(fixed > 28.0 && (fixed - dynamic).abs() < 1.0, "{fixed} and {dynamic}");
}

/// The sum of three products, each of its own multiple of the input.
fn three_products(weights: [Vec<f32>; 3]) -> Folder {
    let (mut graph, x) = Graph::new(&[1, 64]);
    let mut terms = Vec::new();
    for (weight, factor) in weights.iter().zip([1.0, -0.03, 20.0]) {
        let scaled = graph.with("multiply", &x, 1, &[factor]);
        let product = graph.dot(&scaled, weight);
        let bent = graph.op("abs", &[&product], "", &[1, 64]);
        terms.push(graph.with("divide", &bent, 1, &[factor.abs()]));
    }
    let sum = graph.binary("add", &terms[0], &terms[1]);
    let y = graph.binary("add", &sum, &terms[2]);
    scenario(&graph.finish(&y), &[64], &correlated(9, 640, 64, 8), 512)
}

#[test]
fn shared_and_proportional_weights_are_refined_like_any_other() {
    for seed in SEEDS {
        let own = weight(seed, 64, 64);
        let times = |factor: f32| own.iter().map(|value| factor * value).collect::<Vec<_>>();
        let unrelated = three_products([0, 1, 2].map(|number| weight(seed + number, 64, 64))).scored("--preset w4a8");
        assert!(three_products([1.0, 2.0, 4.0].map(times)).scored("--preset w4a8") > unrelated - 6.0);
        let shared = three_products([1.0; 3].map(times));
        let refined = shared.scored("--preset w4a8");
        assert_eq!(shared.read("out.mlir").matches(": tensor<64x64xi4>").count(), 1);
        assert!(refined > shared.scored("--preset w4a8 --effort quick") + 9.0, "{refined}");
    }
}

#[test]
fn an_unrolled_recurrent_layer_stores_each_weight_once_in_every_form() {
    let (mut graph, x) = Graph::new(&[12, 32]);
    let mut state = graph.constant(&[1, 32], &[0.0; 32]);
    for step in 0..12 {
        let row = graph.op("slice", &[&x], &format!(" [{step}:{}, 0:32]", step + 1), &[1, 32]);
        let (fed, kept) = (graph.dot(&row, &weight(1, 32, 32)), graph.dot(&state, &weight(2, 32, 32)));
        let fed = graph.with("add", &fed, 1, &weight(3, 32, 1));
        let sum = graph.binary("add", &fed, &kept);
        state = graph.op("tanh", &[&sum], "", &[1, 32]);
    }
    let folder = scenario(&graph.finish(&state), &[12, 32], &noise(4, 160 * 12 * 32), 128);
    for flags in ["--emit qcast", "--emit fused", "--target xla", "--target iree"] {
        assert!(folder.scored(flags) > 33.0, "{flags}");
        let bytes = folder.json("report.json")["weight_bytes"].as_u64().unwrap();
        assert!(bytes < 2 * 32 * 32 * 2, "{flags}: {bytes}");
    }
}

#[test]
fn a_table_and_its_tied_head_are_stored_once_in_every_form() {
    let folder = Folder::new();
    let model = format!(
        "func.func @main(%ids: tensor<3x1xi32>) -> tensor<3x40xf32> {{
        %w = {}
        %rows = \"stablehlo.gather\"(%w, %ids) {{slice_sizes = array<i64: 1, 16>, dimension_numbers = #stablehlo.gather<
          offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}}
          : (tensor<40x16xf32>, tensor<3x1xi32>) -> tensor<3x16xf32>
        %y = stablehlo.dot_general %rows, %w, contracting_dims = [1] x [1]
          : (tensor<3x16xf32>, tensor<40x16xf32>) -> tensor<3x40xf32>
        return %y : tensor<3x40xf32> }}",
        constant("40x16", &noise(1, 640))
    );
    folder.write("model.mlir", model);
    folder.write_npy("ids.npy", &[32, 3, 1], &(0..96).map(|index| index * 7 % 40).collect::<Vec<i32>>());
    for preset in ["w8a8", "w8"] {
        for form in ["--emit qcast", "--emit fused", "--target xla", "--target iree"] {
            let outcome =
                folder.quantize(&format!("model.mlir --calib ids.npy --preset {preset} {form} -o -")).succeeds();
            let is_table =
                |line: &&str| line.contains("constant") && (line.contains("16x40xi8") || line.contains("40x16xi8"));
            assert_eq!(outcome.stdout.lines().filter(is_table).count(), 1, "{preset} {form}");
        }
    }
}

/// Each of four rows picks one of four experts by its first number.
fn experts(product: &str) -> Folder {
    let model = format!(
        "!x = tensor<4x64xf32>
        !picked = tensor<4x64x32xf32>
        func.func @main(%x: !x) -> tensor<4x32xf32> {{
        %experts = {}
        %first = stablehlo.slice %x [0:4, 0:1] : (!x) -> tensor<4x1xf32>
        %size = stablehlo.abs %first : tensor<4x1xf32>
        %ids = stablehlo.convert %size : (tensor<4x1xf32>) -> tensor<4x1xi32>
        %w = \"stablehlo.gather\"(%experts, %ids) {{slice_sizes = array<i64: 1, 64, 32>, dimension_numbers = #stablehlo.gather<
          offset_dims = [1, 2], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}}
          : (tensor<4x64x32xf32>, tensor<4x1xi32>) -> !picked
        %y = stablehlo.dot_general {product} -> tensor<4x32xf32>
        return %y : tensor<4x32xf32> }}",
        constant("4x64x32", &noise(1, 4 * 64 * 32))
    );
    scenario(&model, &[4, 64], &noise(2, 48 * 4 * 64), 32)
}

#[test]
fn gathered_experts_are_the_weights_of_their_product() {
    let dimensions = "batching_dims = [0] x [0], contracting_dims = [1] x [1]";
    for product in [format!("%x, %w, {dimensions} : (!x, !picked)"), format!("%w, %x, {dimensions} : (!picked, !x)")] {
        let folder = experts(&product);
        assert!(folder.scored("--preset w4") > 20.0);
        assert!(folder.size_ratio() < 0.17);
        assert_eq!(folder.json("report.json")["units"][1]["preset"], "w4");

        let neutral = folder.scored("");
        assert!(neutral > 40.0 && (folder.scored("--target xla") - neutral).abs() < 0.1);
        assert!(folder.read("out.mlir").contains("xi8>) -> tensor<4x32xi32>"));

        folder.write("spec.toml", "[[unit]]\nop = 'dot'\npreset = 'w4'");
        folder.scored("--spec spec.toml");
        assert!(folder.size_ratio() < 0.17);
    }
}

#[test]
fn sizes_count_every_function_and_agree_with_compare() {
    let function = |name: &str, seed: u64| {
        let (mut graph, x) = Graph::new(&[1, 32]);
        let product = graph.dot(&x, &weight(seed, 32, 32));
        let scaled = graph.with("multiply", &product, 1, &noise(seed + 1, 32));
        graph.finish(&scaled).replace("@main", name)
    };
    let folder = scenario(&(function("@main", 1) + &function("@other", 3)), &[32], &noise(5, 96 * 32), 64);
    folder.quantize_scenario("").succeeds().says(&["other/dot_0"]);
    folder.quantize("compare model.mlir out.mlir --eval eval.npy --report compared.json").succeeds();
    let [made, compared] = ["report.json", "compared.json"].map(|name| folder.json(name));
    assert_eq!(made["float_weight_bytes"], 2 * 4 * (32 * 32 + 32));
    assert!(made["weight_bytes"].as_u64().unwrap() > 5 * 32 * 32);
    for key in ["float_weight_bytes", "weight_bytes"] {
        assert_eq!(made[key], compared[key]);
    }

    folder.quantize("out.mlir --entry other --calib calib.npy --target xla -o both.mlir").succeeds();
    let both = folder.read("both.mlir");
    assert!(!both.contains("qcast") && both.matches("xi8>) -> tensor<1x32xi32>").count() == 2, "{both}");
}
