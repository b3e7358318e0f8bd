//! Faults that give a model which loads, runs and is wrong.

use std::fmt::Write;

use crate::graph::Graph;
use crate::support::{Folder, constant, noise, sqnr_db};

/// A folder with `model.mlir` and its samples, `x.npy`.
fn folder_with(model: &str, shape: &[u64], samples: &[f32]) -> Folder {
    let folder = Folder::new();
    folder.write("model.mlir", model);
    folder.write_npy("x.npy", shape, samples);
    folder
}

/// The results of the float model and of `out.mlir`, quantized with `flags`.
#[track_caller]
fn results(folder: &Folder, flags: &str) -> [Vec<f32>; 2] {
    folder.quantize(&format!("--calib x.npy model.mlir -o out.mlir {flags}")).succeeds();
    ["model.mlir", "out.mlir"].map(|model| folder.result_of(model, "x.npy"))
}

#[track_caller]
fn sqnr(folder: &Folder, flags: &str) -> f64 {
    let [exact, approximate] = results(folder, flags);
    sqnr_db(&exact, &approximate)
}

fn ranges(folder: &Folder, flags: &str) -> Vec<[f32; 2]> {
    let text = folder.quantize(&format!("--calib x.npy model.mlir --emit stats -o - {flags}")).succeeds().stdout;
    let ends = text
        .split("layerStats = dense<[")
        .skip(1)
        .map(|rest| rest.split(']').next().unwrap().split_once(", ").unwrap());
    let number = |text: &str| {
        text.strip_prefix("0x")
            .map_or_else(|| text.parse().unwrap(), |hex| f32::from_bits(u32::from_str_radix(hex, 16).unwrap()))
    };
    ends.map(|(min, max)| [min, max].map(number)).collect()
}

fn one_dot(width: usize, weights: &[f32]) -> String {
    let (mut graph, x) = Graph::new(&[1, width]);
    let y = graph.dot(&x, weights);
    graph.finish(&y)
}

#[test]
fn a_bias_far_above_its_weights_survives_as_an_integer() {
    let (mut graph, x) = Graph::new(&[1, 1, 4, 4]);
    let kernel = graph.constant(&[2, 1, 3, 3], &[vec![1e-9; 9], noise(1, 9)].concat());
    let y = graph.convolution(&x, &kernel, "o, i, 0, 1", 1);
    let y = graph.with("add", &y, 1, &[5.0, 0.1]);
    let folder = folder_with(&graph.finish(&y), &[16, 1, 4, 4], &noise(2, 256));
    for form in ["fused", "integer"] {
        let [_, approximate] = results(&folder, &format!("--emit {form}"));
        assert!(approximate[..16].iter().all(|value| (value - 5.0).abs() < 1e-3), "{form}");
        assert!(folder.read("out.mlir").contains("tensor<2xi32>"), "{form}");
    }
}

#[test]
fn dead_columns_get_positive_scales() {
    for element in ["f32", "f16"] {
        let model = "func.func @main(%x: tensor<1x2xf32>) -> tensor<1x3xf32> {
            %w = stablehlo.constant dense<[[0.0, 1.0e-40, 1.0], [0.0, 0.0, -2.0]]> : tensor<2x3xf32>
            %y = stablehlo.dot %x, %w : (tensor<1x2xf32>, tensor<2x3xf32>) -> tensor<1x3xf32>
            return %y : tensor<1x3xf32> }";
        let folder = folder_with(&model.replace("f32", element), &[32, 2], &noise(1, 64));
        folder.quantize("--calib x.npy model.mlir -o out.mlir").succeeds();
        folder.quantize("compare model.mlir out.mlir --eval x.npy --target-sqnr 35").succeeds();
        let text = folder.read("out.mlir");
        let scales = text.split(":1, {").nth(1).unwrap().split('}').next().unwrap().split(',');
        assert_eq!(scales.filter(|scale| scale.parse::<f32>().unwrap().is_normal()).count(), 3, "{text}");
    }
}

#[test]
fn smoothing_moves_into_the_norm_and_survives_a_dead_feature() {
    let (mut graph, x) = Graph::new(&[1, 8]);
    let gain = [100.0, 1.0, 1.0, 0.0, 1.0, 1.0, 1.0, 1.0];
    let normed = graph.with("multiply", &x, 1, &gain);
    let normed = graph.with("add", &normed, 1, &[300.0, 0.0, 1.0, 0.0, -1.0, 0.0, 0.0, 0.0]);
    let weights: Vec<_> = noise(1, 64)
        .iter()
        .enumerate()
        .map(|(index, weight)| weight * [0.01, 1.0, 0.0, 1.0, 1.0, 1.0, 1.0, 1.0][index / 8])
        .collect();
    let y = graph.dot(&normed, &weights);
    let folder = folder_with(&graph.finish(&y), &[512, 8], &noise(2, 4096));
    assert!(sqnr(&folder, "") > (sqnr(&folder, "--effort quick") + 15.0).max(30.0));
    assert_eq!(folder.read("out.mlir").matches("stablehlo.multiply").count(), 1);
}

#[test]
fn smoothing_keeps_relu6() {
    let (mut graph, x) = Graph::new(&[1, 4, 6, 6]);
    let spread = [8.0, 0.05, 1.0, 0.02];
    let first = graph.constant(
        &[4, 4, 3, 3],
        &noise(1, 144).iter().enumerate().map(|(index, weight)| weight * spread[index / 36] / 6.0).collect::<Vec<_>>(),
    );
    let second = graph.constant(
        &[4, 1, 3, 3],
        &noise(2, 36).iter().enumerate().map(|(index, weight)| weight / spread[index / 9]).collect::<Vec<_>>(),
    );
    let y = graph.convolution(&x, &first, "o, i, 0, 1", 1);
    let y = graph.with("maximum", &y, 1, &[0.0]);
    let y = graph.with("minimum", &y, 1, &[6.0]);
    let y = graph.convolution(&y, &second, "o, i, 0, 1", 4);
    let folder = folder_with(&graph.finish(&y), &[32, 4, 6, 6], &noise(3, 32 * 144));
    let quick = sqnr(&folder, "--effort quick");
    assert!(sqnr(&folder, "") > (quick + 10.0).max(33.0));
    assert!(!folder.read("out.mlir").contains("stablehlo.multiply"));
}

#[test]
fn mask_sentinels_set_no_range() {
    for sentinel in [f32::NEG_INFINITY, f32::MIN, -1e9, -1e4] {
        let future: Vec<_> = (0..16).map(|index| index % 4 > index / 4).collect();
        let added = constant(
            "4x4",
            &future.iter().map(|&is_masked| if is_masked { sentinel } else { 0.0 }).collect::<Vec<_>>(),
        );
        let flags = future.chunks(4).map(|row| format!("{row:?}")).collect::<Vec<_>>().join(", ");
        let selected = format!(
            "%flags = stablehlo.constant dense<[{flags}]> : tensor<4x4xi1>\n%filler = {}\n%masked = stablehlo.select %flags, %filler, %scores : tensor<4x4xi1>, !t",
            constant("4x4", &[sentinel])
        );
        for masking in [format!("%mask = {added}\n%masked = stablehlo.add %scores, %mask : !t"), selected] {
            let model = format!(
                "!t = tensor<4x4xf32>
                func.func @main(%x: !t) -> (!t, !t) {{
                %scores = stablehlo.dot_general %x, %x, contracting_dims = [1] x [1] : (!t, !t) -> !t
                {masking}
                %weights = stablehlo.exponential %masked : !t
                %direct = stablehlo.dot %masked, %x : (!t, !t) -> !t
                return %weights, %direct : !t, !t }}"
            );
            let folder =
                folder_with(&model, &[16, 4, 4], &noise(1, 256).iter().map(|value| value / 3.0).collect::<Vec<_>>());
            assert!(ranges(&folder, "--method min-max").concat().iter().all(|end| end.abs() < 5.0), "{sentinel}");
            // The larger sentinels overflow in the second dot, whose result --full-integer measures.
            for flags in ["", "--full-integer --effort quick"].iter().take(if sentinel < -1e30 { 1 } else { 2 }) {
                let [exact, approximate] = results(&folder, flags);
                assert!(
                    approximate
                        .iter()
                        .zip(future.iter().cycle())
                        .all(|(&weight, &is_masked)| (weight == 0.0) == is_masked),
                    "{sentinel} {flags}"
                );
                assert!(sqnr_db(&exact, &approximate) > 30.0, "{sentinel} {flags}");
            }
        }
    }
}

#[test]
fn a_nan_names_its_sample_unless_the_model_discards_it() {
    let mut samples = noise(1, 64);
    samples[7] = f32::NAN;
    let folder = folder_with(&one_dot(2, &noise(2, 4)), &[32, 1, 2], &samples);
    folder.quantize("--calib x.npy model.mlir").fails_with(&["NaN", "x.npy", "3", "arg0"]);
    let cleaning = "%zero = stablehlo.constant dense<0.0> : tensor<1x2xf32>
        %is_number = stablehlo.compare EQ, %raw, %raw : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<1x2xi1>
        %x = stablehlo.select %is_number, %raw, %zero : tensor<1x2xi1>, tensor<1x2xf32>\n%v0 =";
    folder.write("model.mlir", folder.read("model.mlir").replacen("%x", "%raw", 1).replacen("%v0 =", cleaning, 1));
    assert!(sqnr(&folder, "") > 35.0);
}

#[test]
fn a_tiny_sample_and_a_huge_one_give_one_range_in_either_order() {
    let [tiny, huge] = [1e-12, 1e6].map(|size| noise(1, 64).iter().map(|value| value * size).collect::<Vec<_>>());
    let range = |samples: [&[f32]; 2]| {
        ranges(&folder_with(&one_dot(64, &noise(2, 64)), &[2, 64], &samples.concat()), "--method mse")
    };
    assert_eq!(range([&tiny, &huge]), range([&huge, &tiny]));
    assert!(range([&tiny, &huge])[0][1] > 1e6);
}

/// Doubles its state `trips` times with a dot, then takes a branch that holds another only for NaN.
fn loop_and_branch(trips: usize) -> String {
    format!(
        "!t = tensor<1x2xf32>
        func.func @main(%x: !t) -> !t {{
        %w = stablehlo.constant dense<[[2.0, 0.0], [0.0, 2.0]]> : tensor<2x2xf32>
        %zero = stablehlo.constant dense<0> : tensor<i32>
        %end:2 = stablehlo.while(%i = %zero, %state = %x) : tensor<i32>, !t
        cond {{
          %trips = stablehlo.constant dense<{trips}> : tensor<i32>
          %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
          stablehlo.return %more : tensor<i1>
        }} do {{
          %one = stablehlo.constant dense<1> : tensor<i32>
          %next = stablehlo.add %i, %one : tensor<i32>
          %grown = stablehlo.dot %state, %w : (!t, tensor<2x2xf32>) -> !t
          stablehlo.return %next, %grown : tensor<i32>, !t
        }}
        %never = stablehlo.compare LT, %end#0, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
        %y = \"stablehlo.if\"(%never) ({{
          %again = stablehlo.dot %end#1, %w : (!t, tensor<2x2xf32>) -> !t
          stablehlo.return %again : !t
        }}, {{ stablehlo.return %end#1 : !t }}) : (tensor<i1>) -> !t
        return %y : !t }}"
    )
}

#[test]
fn a_loop_is_measured_on_every_trip_and_what_never_runs_stays_float() {
    let folder = folder_with(&loop_and_branch(3), &[2, 2], &[1.0, -0.5, 0.25, 0.0]);
    assert_eq!(ranges(&folder, "--method min-max"), [[-2.0, 4.0]]);
    folder.quantize("model.mlir --emit instrumented -o instrumented.mlir").succeeds();
    folder.quantize("run instrumented.mlir --inputs x.npy -o results.npz").succeeds();
    folder
        .quantize("model.mlir --stats results.npz --method min-max --emit stats -o -")
        .succeeds()
        .says(&["[-2.000000e+00, 4.000000e+00]"]);
    folder.write("model.mlir", loop_and_branch(0));
    let outcome = folder.quantize("--calib x.npy model.mlir --report report.json").succeeds();
    outcome.says(&["warning: dot_0 stays float", "warning: dot_1 stays float"]);
    assert_eq!(folder.json("report.json")["units"][1]["float_reason"], "no calibration sample reaches it");
}

#[test]
fn layers_that_share_a_weight_and_a_bias_get_their_own_bias_codes() {
    let (mut graph, x) = Graph::new(&[1, 2, 4, 4]);
    let (kernel, large) = (graph.constant(&[2, 2, 3, 3], &noise(1, 36)), graph.with("multiply", &x, 1, &[10.0]));
    let [a, b] = [&x, &large].map(|input| {
        let y = graph.convolution(input, &kernel, "o, i, 0, 1", 1);
        graph.with("add", &y, 1, &[40.0, -30.0])
    });
    let y = graph.binary("multiply", &a, &b);
    let folder = folder_with(&graph.finish(&y), &[16, 2, 4, 4], &noise(2, 512));
    assert!(sqnr(&folder, "--effort quick --emit fused") > 38.0);
    assert_eq!(folder.read("out.mlir").matches(": tensor<2xi32>").count(), 2);
}

#[test]
fn a_weight_that_several_layers_share_is_stored_once() {
    let (mut graph, x) = Graph::new(&[1, 16]);
    let y = (0..3).fold(x, |y, _| graph.dot(&y, &noise(1, 256)));
    let folder = folder_with(&graph.finish(&y), &[64, 16], &noise(2, 1024));
    assert!(sqnr(&folder, "") > 30.0);
    assert_eq!(folder.read("out.mlir").matches(": tensor<16x16xi8>").count(), 1);
}

#[test]
fn ranges_per_axis_survive_a_change_of_layout() {
    let (mut graph, x) = Graph::new(&[1, 2, 2, 2]);
    let kernel = graph.constant(&[2, 2, 3, 3], &[vec![0.01; 18], vec![1.0; 18]].concat());
    let y = graph.convolution(&x, &kernel, "o, i, 0, 1", 1);
    let stats = "%y = \"quantfork.stats\"(%v1) {layerStats = dense<[-9.0, 9.0]> : tensor<2xf32>, axis = 1 : i64,
        axisStats = dense<[[-0.09, 0.09], [-9.0, 9.0]]> : tensor<2x2xf32>} : (tensor<1x2x2x2xf32>) -> tensor<1x2x2x2xf32>
        return %y";
    let folder = folder_with(&graph.finish(&y).replace("return %v1", stats), &[16, 2, 2, 2], &noise(1, 128));
    assert!(sqnr(&folder, "--target xla") > 33.0);
}

#[test]
fn a_masked_output_does_not_flatter_the_sqnr() {
    let (mut graph, x) = Graph::new(&[1, 8]);
    let y = graph.dot(&x, &noise(1, 32));
    let y = graph.with("add", &y, 1, &[0.0, 0.0, 0.0, -1e9]);
    let folder = folder_with(&graph.finish(&y), &[32, 8], &noise(2, 256));
    folder.quantize("--calib x.npy --preset w4a4 model.mlir -o out.mlir").succeeds();
    folder.quantize("compare model.mlir out.mlir --eval x.npy --target-sqnr 30").exits_with(3);
}

#[test]
fn the_search_raises_a_unit_in_a_loop_no_further_than_it_must() {
    let model = loop_and_branch(3).replace("[[2.0, 0.0], [0.0, 2.0]]", "[[1.0, 0.37], [-0.21, 0.9]]");
    let folder = folder_with(&model, &[48, 2], &noise(1, 96));
    assert!(sqnr(&folder, "--preset w4a4 --target-sqnr 28") > 28.0);
    assert!(folder.read("out.mlir").contains("qcast"));
}

#[test]
fn each_use_of_one_matrix_gets_its_own_axis_and_rule() {
    let model = format!(
        "func.func @main(%ids: tensor<3x1xi32>) -> tensor<3x4xf32> {{
        %w = {}
        %rows = \"stablehlo.gather\"(%w, %ids) {{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 4>}} : (tensor<6x4xf32>, tensor<3x1xi32>) -> tensor<3x4xf32>
        %scores = stablehlo.dot_general %rows, %w, contracting_dims = [1] x [1] : (tensor<3x4xf32>, tensor<6x4xf32>) -> tensor<3x6xf32>
        %back = stablehlo.dot_general %scores, %w, contracting_dims = [1] x [0] : (tensor<3x6xf32>, tensor<6x4xf32>) -> tensor<3x4xf32>
        return %back : tensor<3x4xf32> }}",
        constant("6x4", &noise(1, 24))
    );
    let folder = Folder::new();
    folder.write("model.mlir", model);
    folder.write_npy("x.npy", &[16, 3, 1], &(0..48).map(|index| index * 7 % 6).collect::<Vec<i32>>());
    folder.write("spec.toml", "[[unit]]\nname = 'dot_1'\npreset = 'w4a8'");
    for form in ["integer", "fused", "qdq"] {
        assert!(sqnr(&folder, &format!("--spec spec.toml --emit {form}")) > 17.0, "{form}");
    }
    let text = folder.read("out.mlir");
    assert_eq!([": tensor<4x6xi8>", ": tensor<6x4xi4>"].map(|stored| text.matches(stored).count()), [1, 1], "{text}");
}

#[test]
fn a_float_unit_keeps_its_constants_bit_for_bit() {
    let (mut graph, x) = Graph::new(&[1, 16]);
    let (weights, factors) = (noise(1, 256), noise(2, 16).iter().map(|draw| (2.0 * draw).exp()).collect::<Vec<_>>());
    let flat = graph.constant(&[256], &weights);
    let matrix = graph.op("reshape", &[&flat], "", &[16, 16]);
    let y = graph.op("dot", &[&x, &matrix], "", &[1, 16]);
    let y = graph.with("multiply", &y, 1, &factors);
    let y = graph.dot(&y, &noise(3, 64));
    let folder = folder_with(&graph.finish(&y), &[64, 16], &noise(4, 1024));
    folder.write("spec.toml", "[[unit]]\nname = 'dot_0'\npreset = 'float'");
    let printed = folder.quantize("convert model.mlir").succeeds().stdout;
    for flags in ["--effort quick --method entropy", "", "--effort high", "--full-integer", "--target iree"] {
        let text =
            folder.quantize(&format!("--calib x.npy --spec spec.toml model.mlir -o - {flags}")).succeeds().stdout;
        let mut constants = printed.lines().filter_map(|line| line.split_once("stablehlo.constant")).take(2);
        assert!(constants.all(|(_, data)| text.contains(data)), "{flags}");
    }
}

#[test]
fn every_kernel_layout_finds_the_output_channels() {
    let weights: Vec<_> =
        noise(1, 81).iter().enumerate().map(|(index, weight)| weight * [100.0, 1.0, 0.01][index / 27]).collect();
    let quiet_channel = |layout: &str, strides: [usize; 4], inputs: usize| {
        let (mut graph, x) = Graph::new(&[1, 3, 4, 4]);
        let shape: Vec<_> = layout.split(", ").map(|axis| if axis == "i" { inputs } else { 3 }).collect();
        let position = |flat: usize| {
            (0..4)
                .map(|axis| flat / shape[axis + 1..].iter().product::<usize>() % shape[axis] * strides[axis])
                .sum::<usize>()
        };
        let kernel = graph.constant(&shape, &(0..27 * inputs).map(|flat| weights[position(flat)]).collect::<Vec<_>>());
        let y = graph.convolution(&x, &kernel, layout, 3 / inputs);
        let [exact, approximate] =
            results(&folder_with(&graph.finish(&y), &[1, 3, 4, 4], &noise(2, 48)), "--preset w8 --effort quick");
        sqnr_db(&exact[32..], &approximate[32..])
    };
    let expected = quiet_channel("o, i, 0, 1", [27, 9, 3, 1], 3);
    assert!(expected > 40.0 && quiet_channel("o, i, 0, 1", [27, 9, 3, 1], 1) > 40.0);
    assert_eq!(
        [quiet_channel("0, 1, i, o", [3, 1, 9, 27], 3), quiet_channel("i, o, 0, 1", [9, 27, 3, 1], 3)],
        [expected; 2]
    );
}

#[test]
fn scores_beside_boxes_survive_or_are_flagged() {
    let (mut graph, x) = Graph::new(&[1, 8]);
    let [boxes, scores] = [(1, 100.0), (2, 0.1)]
        .map(|(seed, size)| graph.dot(&x, &noise(seed, 32).iter().map(|weight| weight * size).collect::<Vec<_>>()));
    let y = graph.op("concatenate", &[&boxes, &scores], ", dim = 1", &[1, 8]);
    let folder = folder_with(&graph.finish(&y), &[64, 8], &noise(3, 512));
    folder.quantize("--calib x.npy model.mlir --full-integer --report report.json").succeeds();
    assert!(folder.json("report.json")["outputs"][0]["worst_channel"]["sqnr_db"].as_f64().unwrap() > 25.0);

    let merged: Vec<_> = noise(1, 64)
        .iter()
        .enumerate()
        .map(|(index, weight)| weight * if index % 8 < 4 { 100.0 } else { 0.1 })
        .collect();
    folder.write("model.mlir", one_dot(8, &merged));
    folder.quantize("--calib x.npy model.mlir --full-integer").succeeds().says(&["of axis 1 is lost"]);
}

#[test]
fn too_few_or_degenerate_rows_do_no_worse_than_nearest_rounding() {
    for rows in [2, 24] {
        let mut samples = noise(1, rows * 64);
        samples.chunks_mut(64).for_each(|row| (row[0], row[1]) = (0.0, row[2]));
        let folder = folder_with(&one_dot(64, &noise(2, 64 * 32)), &[rows as u64, 64], &samples);
        assert!(sqnr(&folder, "--preset w4a8 --effort high") >= sqnr(&folder, "--preset w4a8 --effort quick"));
        let notes = folder.quantize("--calib x.npy --preset w4a8 model.mlir").succeeds().stderr;
        assert_eq!(notes.contains("too few samples"), rows == 2);
    }
}

#[test]
fn a_very_wide_input_is_refined_without_its_covariance() {
    let width = 40_000;
    let samples: Vec<_> = noise(2, 24 * width).iter().map(|value| value + 2.0).collect();
    let folder = folder_with(&one_dot(width, &noise(1, width * 2)), &[24, width as u64], &samples);
    folder.quantize("--calib x.npy --preset w4a8 model.mlir").succeeds().says(&["too wide"]);
    assert!(sqnr(&folder, "--preset w4a8 --effort high") > sqnr(&folder, "--preset w4a8 --effort quick") + 3.0);
}

#[test]
fn every_slab_of_a_weight_with_many_columns_is_refined() {
    let samples: Vec<_> = noise(2, 32 * 8).iter().map(|value| value + 4.0).collect();
    let folder = folder_with(&one_dot(8, &noise(1, 8 * 17_000)), &[32, 8], &samples);
    // Bias correction on only one of the two slabs would gain at most 3 dB.
    assert!(sqnr(&folder, "--preset w4a8") > sqnr(&folder, "--preset w4a8 --effort quick") + 6.0);
}

#[test]
fn awkward_sizes_are_quantized_and_reported() {
    for (rows, columns) in [(100, 6), (3, 5)] {
        let folder = folder_with(&one_dot(rows, &noise(1, rows * columns)), &[32, rows as u64], &noise(2, 32 * rows));
        folder.quantize("--preset w4 model.mlir").succeeds().says(&["1 quantized (w4)", "last group is shorter"]);
        for form in ["--emit qdq", "--emit integer", "--target iree"] {
            assert!(sqnr(&folder, &format!("--preset w4 {form}")) > 18.0, "{rows} {form}");
        }
    }
}

#[test]
fn data_movement_after_a_relu_keeps_one_scale_and_pads_with_zero() {
    let (mut graph, x) = Graph::new(&[4, 4]);
    let y = graph.dot(&x, &noise(1, 16));
    let y = graph.with("maximum", &y, 1, &[0.0]);
    let mut model = graph.finish(&y).replace("return %v4 : tensor<4x4xf32>\n}", "");
    _ = write!(
        model,
        "%zero = stablehlo.constant dense<0.0> : tensor<f32>
        %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
        %padded = stablehlo.pad %v4, %zero, low = [0, 2], high = [2, 0], interior = [0, 0] : (tensor<4x4xf32>, tensor<f32>) -> tensor<6x6xf32>
        %turned = stablehlo.transpose %padded, dims = [1, 0] : (tensor<6x6xf32>) -> tensor<6x6xf32>
        %cut = stablehlo.slice %turned [0:5, 0:5] : (tensor<6x6xf32>) -> tensor<5x5xf32>
        %pooled = \"stablehlo.reduce_window\"(%cut, %lowest) ({{ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
          %most = stablehlo.maximum %a, %b : tensor<f32>
          stablehlo.return %most : tensor<f32>
        }}) {{window_dimensions = array<i64: 2, 2>}} : (tensor<5x5xf32>, tensor<f32>) -> tensor<4x4xf32>
        return %pooled : tensor<4x4xf32> }}"
    );
    let folder = folder_with(&model, &[16, 4, 4], &noise(2, 256));
    let [exact, approximate] = results(&folder, "--full-integer --emit fused");
    assert!(sqnr_db(&exact, &approximate) > 35.0 && approximate[..4] == [0.0; 4]);
    let text = folder.read("out.mlir");
    let chain = text.lines().filter(|line| {
        ["stablehlo.pad", "stablehlo.transpose", "stablehlo.slice", "}) :"].iter().any(|op| line.contains(op))
    });
    let types: Vec<_> = chain
        .flat_map(|line| line.split("!quant.uniform<").skip(1).map(|rest| rest.split('>').next().unwrap()))
        .collect();
    assert!(types.len() == 10 && types.iter().all(|ty| ty == &types[0] && ty.ends_with(":-128")), "{text}");
    assert_eq!(text.matches("uniform_dequantize").count(), 1, "{text}");
}

#[test]
fn sequences_of_any_length_give_the_statistics_of_one_batch() {
    let model = one_dot(8, &noise(1, 16)).replace("<1x", "<?x?x").replace("[1] x [0]", "[2] x [0]");
    let values = noise(2, 23 * 8);
    let folder = folder_with(&model, &[1, 23, 8], &values);
    for rows in [0..1, 1..6, 6..23] {
        let name = format!("parts/{}.npy", rows.start);
        folder.write_npy(&name, &[1, rows.len() as u64, 8], &values[rows.start * 8..rows.end * 8]);
    }
    for method in ["min-max", "percentile", "mse"] {
        let [whole, parts] = ["x.npy", "parts"].map(|samples| {
            folder
                .quantize(&format!("--calib {samples} model.mlir --emit stats --method {method} -o -"))
                .succeeds()
                .stdout
        });
        assert!(whole == parts && whole.contains("layerStats"), "{method}");
    }
}

#[test]
fn a_clamp_with_scalar_bounds_may_stand_between_units() {
    let (mut graph, x) = Graph::new(&[1, 8]);
    let y = graph
        .dot(&x, &noise(1, 64).iter().zip(0..).map(|(weight, at)| weight * [3.0, 0.03][at % 2]).collect::<Vec<_>>());
    let [floor, ceiling] = [-6.0, 6.0].map(|bound| {
        let list = graph.constant(&[1], &[bound]);
        let scalar = graph.op("reshape", &[&list], "", &[]);
        graph.op("negate", &[&scalar], "", &[])
    });
    let y = graph.op("clamp", &[&ceiling, &y, &floor], "", &[1, 8]);
    let y = graph.dot(
        &y,
        &noise(2, 64).iter().zip(0..).map(|(weight, at)| weight * [0.1, 10.0][at / 8 % 2]).collect::<Vec<_>>(),
    );
    let folder = folder_with(&graph.finish(&y), &[256, 8], &noise(3, 2048));
    assert!(sqnr(&folder, "") > 30.0);
}

#[test]
fn a_feature_that_was_quiet_in_a_few_samples_is_not_clipped_in_others() {
    let rows = |loud: std::ops::Range<usize>| {
        let feature = |(at, draw): (usize, f32)| draw.abs() * if loud.contains(&(at % 64)) { 3.0 } else { 0.03 };
        noise(1, 32 * 64).into_iter().enumerate().map(feature).collect::<Vec<_>>()
    };
    let folder = folder_with(&one_dot(64, &noise(2, 64 * 16)), &[32, 64], &rows(0..4));
    folder.write_npy("others.npy", &[32, 64], &rows(4..8));
    folder.quantize("--calib x.npy model.mlir -o out.mlir").succeeds();
    folder.quantize("compare model.mlir out.mlir --eval others.npy --target-sqnr 22").succeeds();
}

#[test]
fn values_within_half_a_step_of_the_range_are_not_clipped() {
    let folder = folder_with(&one_dot(4, &noise(1, 8)), &[1, 4], &[0.0, 7.0, 15.4, 16.0]);
    folder.write("spec.toml", "activations = { bits = 4, range = [0.0, 15.0] }");
    folder.quantize("--calib x.npy --spec spec.toml model.mlir --report report.json").succeeds();
    assert_eq!(folder.json("report.json")["units"][0]["clipped_share"], 0.25);
}
