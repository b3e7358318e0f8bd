//! Layers that are stacked under a loop, and units that run on every trip of one.

use crate::graph::Graph;
use crate::scenario::{SEEDS, correlated, scenario, weight};
use crate::support::{Folder, constant, noise};

const LAYERS: usize = 8;

/// A loop of ReLU layers, whose activations fade. `weight` defines `%w`.
fn looped(constants: &str, weight: &str) -> String {
    format!(
        "!t = tensor<4x32xf32>
        !i = tensor<i32>
        func.func @main(%x: !t) -> !t {{
        {constants}
        %zero = stablehlo.constant dense<0> : !i
        %one = stablehlo.constant dense<1> : !i
        %layers = stablehlo.constant dense<{LAYERS}> : !i
        %end:2 = stablehlo.while(%i = %zero, %h = %x) : !i, !t
        cond {{
          %more = stablehlo.compare LT, %i, %layers : (!i, !i) -> tensor<i1>
          stablehlo.return %more : tensor<i1>
        }} do {{
          {weight}
          %product = stablehlo.dot %h, %w : (!t, tensor<32x32xf32>) -> !t
          %floor = stablehlo.constant dense<0.0> : !t
          %next = stablehlo.maximum %product, %floor : !t
          %j = stablehlo.add %i, %one : !i
          stablehlo.return %j, %next : !i, !t
        }}
        return %end#1 : !t }}"
    )
}

fn with_samples(model: &str) -> Folder {
    scenario(model, &[4, 32], &correlated(7, 4 * 192, 32, 8), 128)
}

fn scanned(seed: u64) -> Folder {
    let stack: Vec<_> = (0..LAYERS as u64).flat_map(|layer| weight(seed + layer, 32, 32)).collect();
    let slice = format!(
        "%part = stablehlo.dynamic_slice %stack, %i, %zero, %zero, sizes = [1, 32, 32]
          : (tensor<{LAYERS}x32x32xf32>, !i, !i, !i) -> tensor<1x32x32xf32>
        %w = stablehlo.reshape %part : (tensor<1x32x32xf32>) -> tensor<32x32xf32>"
    );
    with_samples(&looped(&format!("%stack = {}", constant(&format!("{LAYERS}x32x32"), &stack)), &slice))
}

fn unrolled(seed: u64) -> Folder {
    let (mut graph, mut hidden) = Graph::new(&[4, 32]);
    for layer in 0..LAYERS as u64 {
        let product = graph.dot(&hidden, &weight(seed + layer, 32, 32));
        hidden = graph.with("maximum", &product, 1, &[0.0]);
    }
    with_samples(&graph.finish(&hidden))
}

#[test]
fn scanned_layers_are_as_accurate_as_unrolled_ones_and_stay_a_loop() {
    for (seed, flags) in SEEDS.into_iter().zip(["", "--preset w4a8", "--target xla"]) {
        let folder = scanned(seed);
        assert!(folder.scored(flags) > unrolled(seed).scored(flags) - 1.5, "{flags}");
        let text = folder.read("out.mlir");
        assert_eq!(["stablehlo.while", "stablehlo.dot"].map(|op| text.matches(op).count()), [1, 1], "{text}");
        assert_eq!(text.contains("xi8>) -> tensor<4x32xi32>"), flags == "--target xla");
    }
}

#[test]
fn each_layer_has_its_row_in_the_report_of_every_form() {
    let folder = scanned(1);
    folder.scored("");
    let made = folder.json("report.json")["units"].clone();
    assert_eq!((made[5]["name"].as_str(), made.as_array().unwrap().len()), (Some("dot_0@5"), LAYERS));
    for form in ["qcast", "qdq", "fused", "integer"] {
        folder.quantize(&format!("convert out.mlir --emit {form} -o form.mlir")).succeeds();
        folder.quantize("compare model.mlir form.mlir --eval eval.npy --report form.json").succeeds();
        let found = folder.json("form.json")["units"].clone();
        for layer in 0..LAYERS {
            let [made, found] = [&made, &found].map(|units| units[layer]["sqnr_db"].as_f64().unwrap());
            assert!(made > 30.0 && (made - found).abs() < 0.5, "{form}, layer {layer}: {made} and {found}");
        }
    }
}

#[test]
fn a_saved_loop_converts_to_what_a_direct_run_gives() {
    let folder = scanned(1);
    folder.scored("");
    folder.write("saved.mlir", folder.read("out.mlir"));
    for flags in ["--target xla", "--emit qdq", "--emit fused"] {
        folder.quantize(&format!("convert saved.mlir {flags} -o converted.mlir")).succeeds();
        folder.scored(flags);
        assert_eq!(folder.read("converted.mlir"), folder.read("out.mlir"), "{flags}");
    }
}

#[test]
fn a_rule_names_all_layers_or_a_single_one() {
    let folder = scanned(1);
    let presets = || -> Vec<String> {
        let units = folder.json("report.json")["units"].clone();
        units.as_array().unwrap().iter().map(|unit| unit["preset"].as_str().unwrap().to_owned()).collect()
    };
    for selector in ["name = 'dot_0'", "index = -1"] {
        folder.write("spec.toml", format!("[[unit]]\n{selector}\npreset = 'w8'"));
        folder.scored("--spec spec.toml");
        assert_eq!(presets(), ["w8"; LAYERS]);
    }
    folder.write("spec.toml", "[[unit]]\nname = 'dot_0@1'\npreset = 'float'");
    folder.quantize_scenario("--spec spec.toml").succeeds().says(&["written out layer by layer"]);
    assert_eq!(presets()[..3], ["w8a8", "float", "w8a8"]);
    assert!(folder.reported_sqnr() > 28.0);
}

#[test]
fn a_weight_that_every_trip_reads_is_refined_and_measured() {
    let recurrent: Vec<_> = weight(1, 32, 32).iter().map(|value| 1.4 * value).collect();
    let folder = with_samples(&looped(&format!("%w = {}", constant("32x32", &recurrent)), ""));
    let own_sqnr = |flags: &str| {
        folder.scored(flags);
        let unit = folder.json("report.json")["units"][0].clone();
        assert!((unit["effect_db"].as_f64().unwrap() - folder.reported_sqnr()).abs() < 3.0, "{unit}");
        unit["sqnr_db"].as_f64().unwrap()
    };
    assert!(own_sqnr("--preset w4a8") > own_sqnr("--preset w4a8 --effort quick") + 2.0);
}

#[test]
fn a_weight_that_is_computed_from_its_slice_is_a_layers_weight() {
    let folder = scanned(1);
    let plain = folder.scored("--target xla");
    let doubled = "%half = stablehlo.reshape %part : (tensor<1x32x32xf32>) -> tensor<32x32xf32>
        %w = stablehlo.add %half, %half : tensor<32x32xf32>";
    let reshape = "%w = stablehlo.reshape %part : (tensor<1x32x32xf32>) -> tensor<32x32xf32>";
    folder.write("model.mlir", folder.read("model.mlir").replace(reshape, doubled));
    assert!((folder.scored("--target xla") - plain).abs() < 1.0);
    assert!(folder.size_ratio() < 0.4);
}

#[test]
fn layers_inside_a_loop_over_time_get_a_range_each() {
    let folder = scanned(1);
    let plain = folder.scored("--effort quick");
    let over_time = "func.func @main(%x: !t) -> !t {
        %zero = stablehlo.constant dense<0> : !i
        %one = stablehlo.constant dense<1> : !i
        %end:2 = stablehlo.while(%step = %zero, %last = %x) : !i, !t
        cond {
          %more = stablehlo.compare LE, %step, %one : (!i, !i) -> tensor<i1>
          stablehlo.return %more : tensor<i1>
        } do {
          %y = func.call @layers(%x) : (!t) -> !t
          %next = stablehlo.add %step, %one : !i
          stablehlo.return %next, %y : !i, !t
        }
        return %end#1 : !t }";
    folder.write(
        "model.mlir",
        folder.read("model.mlir").replace("func.func @main", "func.func private @layers") + over_time,
    );
    assert!((folder.scored("--effort quick --target xla") - plain).abs() < 1.0);
    let text = folder.read("out.mlir");
    assert_eq!(["stablehlo.while", "xi8>) -> tensor<4x32xi32>"].map(|op| text.matches(op).count()), [2, 1], "{text}");
}

#[test]
fn a_branch_that_a_layer_never_takes_leaves_no_weight_behind() {
    let folder = scanned(1);
    let dot = "%product = stablehlo.dot %h, %w : (!t, tensor<32x32xf32>) -> !t";
    let branched = format!(
        "%first = stablehlo.compare EQ, %i, %zero : (!i, !i) -> tensor<i1>
        %product = \"stablehlo.if\"(%first) ({{ {}\nstablehlo.return %a : !t }}, {{ {}\nstablehlo.return %b : !t }})
          : (tensor<i1>) -> !t",
        dot.replace("%product", "%a"),
        dot.replace("%product", "%b")
    );
    folder.write("model.mlir", folder.read("model.mlir").replace(dot, &branched));
    assert!(folder.scored("") > 25.0 && folder.size_ratio() < 0.4);
    assert_eq!(folder.json("report.json")["units"].as_array().unwrap().len(), LAYERS);
}

#[test]
fn experts_that_a_layer_picks_from_its_slice_are_weights() {
    let stack: Vec<_> = (0..LAYERS as u64 * 2).flat_map(|expert| weight(expert, 32, 32)).collect();
    let picked = format!(
        "%part = stablehlo.dynamic_slice %stack, %i, %zero, %zero, %zero, sizes = [1, 2, 32, 32]
          : (tensor<{LAYERS}x2x32x32xf32>, !i, !i, !i, !i) -> tensor<1x2x32x32xf32>
        %experts = stablehlo.reshape %part : (tensor<1x2x32x32xf32>) -> tensor<2x32x32xf32>
        %first = stablehlo.slice %x [0:1, 0:1] : (!t) -> tensor<1x1xf32>
        %size = stablehlo.abs %first : tensor<1x1xf32>
        %id = stablehlo.convert %size : (tensor<1x1xf32>) -> tensor<1x1xi32>
        %chosen = \"stablehlo.gather\"(%experts, %id) {{slice_sizes = array<i64: 1, 32, 32>,
          dimension_numbers = #stablehlo.gather<offset_dims = [1, 2], collapsed_slice_dims = [0],
            start_index_map = [0], index_vector_dim = 1>}}
          : (tensor<2x32x32xf32>, tensor<1x1xi32>) -> tensor<1x32x32xf32>
        %w = stablehlo.reshape %chosen : (tensor<1x32x32xf32>) -> tensor<32x32xf32>"
    );
    let folder =
        with_samples(&looped(&format!("%stack = {}", constant(&format!("{LAYERS}x2x32x32"), &stack)), &picked));
    for flags in ["", "--target xla"] {
        assert!(folder.scored(flags) > 20.0, "{flags}");
        assert!(folder.size_ratio() < 0.35, "{flags}");
        assert_eq!(folder.json("report.json")["units"][2]["name"], "gather_0@1");
    }
}

/// Three layers, whose stack is an argument.
fn taking_its_stack(width: usize) -> String {
    format!(
        r#"!t = tensor<1x{width}xf32>
        !stack = tensor<3x{width}x{width}xf32>
        func.func @main(%x: !t, %stack: !stack loc("stack")) -> !t {{
          %zero = stablehlo.constant dense<0> : tensor<i32>
          %one = stablehlo.constant dense<1> : tensor<i32>
          %three = stablehlo.constant dense<3> : tensor<i32>
          %end:2 = stablehlo.while(%i = %zero, %h = %x) : tensor<i32>, !t
          cond {{
            %goes_on = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
            stablehlo.return %goes_on : tensor<i1>
          }} do {{
            %part = stablehlo.dynamic_slice %stack, %i, %zero, %zero, sizes = [1, {width}, {width}]
              : (!stack, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x{width}x{width}xf32>
            %w = stablehlo.reshape %part : (tensor<1x{width}x{width}xf32>) -> tensor<{width}x{width}xf32>
            %y = stablehlo.dot_general %h, %w, contracting_dims = [1] x [1] : (!t, tensor<{width}x{width}xf32>) -> !t
            %next = stablehlo.add %i, %one : tensor<i32>
            stablehlo.return %next, %y : tensor<i32>, !t
          }}
          return %end#1 : !t
        }}"#
    )
}

#[test]
fn each_layer_records_its_part_of_the_checkpoints_stack() {
    let folder = Folder::new();
    folder.write("model.mlir", taking_its_stack(8));
    folder.write_npy("arrays/stack.npy", &[3, 8, 8], &noise(1, 3 * 8 * 8));
    folder.write_npz("weights.npz", "arrays", &["stack"]);
    for flags in ["", "--names weights.npz"] {
        let job = format!("model.mlir --weights weights.npz --preset w4 --group-size 4 {flags}");
        folder.quantize(&format!("{job} -o saved.mlirbc")).succeeds();
        let converted = folder.quantize("convert saved.mlirbc --target xla").succeeds().stdout;
        assert!(converted == folder.quantize(&format!("{job} --target xla -o -")).succeeds().stdout);
        assert!(converted.contains("stablehlo.while"));
        for offset in [0, 64, 128] {
            let origin = format!(r#"{{offset = {offset} : i64, shape = [8, 8], strides = [1, 8], tensor = "stack"}}"#);
            assert!(converted.contains(&origin), "{converted}");
        }
    }
}

#[test]
fn the_origins_of_layers_in_half_floats_do_not_depend_on_the_budget() {
    const WIDTH: usize = 1024;
    let folder = Folder::new();
    folder.write("model.mlir", taking_its_stack(WIDTH));
    let halves = noise(1, 3 * WIDTH * WIDTH).into_iter().flat_map(|value| half::f16::from_f32(value).to_le_bytes());
    let bytes: Vec<_> = halves.collect();
    let stack = safetensors::tensor::TensorView::new(safetensors::Dtype::F16, vec![3, WIDTH, WIDTH], &bytes).unwrap();
    folder.write("weights.safetensors", safetensors::serialize([("stack", stack)], None).unwrap());
    let job = "model.mlir --weights weights.safetensors --preset w8 -o -";
    let [in_memory, mapped] =
        ["", "--memory 16MB"].map(|flags| folder.quantize(&format!("{job} {flags}")).succeeds().stdout);
    assert!(in_memory == mapped && mapped.contains(&format!("offset = {}", 2 * WIDTH * WIDTH)));
}
