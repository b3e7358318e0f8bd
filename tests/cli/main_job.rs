//! The main command on the bundled example, and what it says when it cannot go on.

use crate::support::{Folder, constant, noise, sqnr_db};

#[test]
fn the_example_keeps_its_accuracy_and_says_what_happened() {
    let folder = Folder::with_digits();
    let outcome = folder.quantize("--calib calib.npy --eval eval.npy --labels labels.npy model.mlir").succeeds();
    outcome.says(&[
        "Units: 5 quantized (w8a8), 0 left float",
        "Weights: ",
        "top-1",
        "within noise",
        "Wrote model.quant.mlir",
        "Next: ",
    ]);
    let sqnr = sqnr_db(&folder.result_of("model.mlir", "eval.npy"), &folder.result_of("model.quant.mlir", "eval.npy"));
    assert!((42.0..70.0).contains(&sqnr), "{sqnr}: `--effort quick` gives 40.7 dB");
}

#[test]
fn every_preset_stores_integer_weights_of_its_width() {
    let folder = Folder::with_digits();
    let exact = folder.result_of("model.mlir", "eval.npy");
    for (preset, least_db) in [
        ("w8a8", 35.0),
        ("w4a8", 15.0),
        ("w4a4", 10.0),
        ("w8a4", 12.0),
        ("w8a16", 38.0),
        ("w4a16", 15.0),
        ("w8", 38.0),
        ("w4", 15.0),
    ] {
        folder
            .quantize(&format!("--calib calib.npy --effort quick --preset {preset} model.mlir -o out.mlir"))
            .succeeds();
        let text = folder.read("out.mlir");
        let storage = format!("xi{}>", &preset[1..2]);
        assert_eq!(
            text.lines().filter(|line| line.contains("stablehlo.constant") && line.contains(&storage)).count(),
            5,
            "{preset}"
        );
        assert_eq!(text.matches("quant.qcast").count(), if preset.contains('a') { 5 } else { 0 }, "{preset}");
        assert!(text.len() < folder.read("model.mlir").len() * 6 / 10, "{preset} keeps float weights");
        let sqnr = sqnr_db(&exact, &folder.result_of("out.mlir", "eval.npy"));
        assert!(sqnr > least_db, "{preset}: {sqnr}");
    }
}

#[test]
fn the_bytes_do_not_depend_on_the_threads() {
    let folder = Folder::with_digits();
    for effort in ["quick", "high"] {
        let [one, three] = [1, 3].map(|threads| {
            folder
                .quantize(&format!(
                    "--calib calib.npy --limit 64 --effort {effort} --threads {threads} model.mlir -o -"
                ))
                .succeeds()
                .stdout
        });
        assert!(one == three && one.contains("quant.qcast"), "{effort}");
    }
}

#[test]
fn a_module_with_stats_needs_no_samples_and_gives_the_same_numbers() {
    let folder = Folder::with_digits();
    folder.quantize("--calib calib.npy --emit stats model.mlir -o stats.mlir").succeeds();
    assert_eq!(folder.read("stats.mlir").matches("quantfork.stats").count(), 5);
    assert!(sqnr_db(&folder.result_of("model.mlir", "eval.npy"), &folder.result_of("stats.mlir", "eval.npy")) > 110.0);
    folder.quantize("stats.mlir -o later.mlir").succeeds();
    folder.quantize("--calib calib.npy --effort quick model.mlir -o direct.mlir").succeeds();
    assert_eq!(folder.result_of("later.mlir", "eval.npy"), folder.result_of("direct.mlir", "eval.npy"));
}

#[test]
fn bad_input_is_named_and_leaves_no_file() {
    let folder = Folder::with_digits();
    let dot = |weight: &str, more: &str| {
        format!(
            "func.func @main(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {{\n%w = {weight}\n%y = {more} : (tensor<1x2xf32>) -> tensor<1x2xf32>\n%z = stablehlo.dot %y, %w : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>\nreturn %z : tensor<1x2xf32>\n}}"
        )
    };
    let weight = constant("2x2", &noise(1, 4));
    folder.write("syntax.mlir", dot(&weight, "stablehlo.abs %x %x"));
    folder.write("foreign.mlir", dot(&weight, "stablehlo.custom_call @mystery(%x)"));
    folder.write(
        "elided.mlir",
        dot("stablehlo.constant dense_resource<__elided__> : tensor<2x2xf32>", "stablehlo.abs %x"),
    );
    folder.write_npy("pairs.npy", &[4, 1, 2], &noise(2, 8));
    folder.write_npy("wrong.npy", &[1, 5], &noise(2, 5));
    std::fs::create_dir(folder.path("empty")).unwrap();
    let before = folder.file_names();
    for (arguments, parts) in [
        ("--calib calib.npy absent.mlir", &["absent.mlir"][..]),
        ("--calib pairs.npy syntax.mlir", &["syntax.mlir:3:"]),
        ("--calib wrong.npy model.mlir", &["wrong.npy", "1x5"]),
        ("--calib empty model.mlir", &["empty"]),
        ("--calib pairs.npy foreign.mlir", &["foreign.mlir", "mystery"]),
        ("--calib pairs.npy elided.mlir", &["elided.mlir:2", "elided"]),
        ("model.mlir", &["--calib"]),
        ("--preset w8 --effort high model.mlir", &["needs samples"]),
        ("--preset w8 model.mlir -o model.mlir", &["also an input"]),
        ("--preset w8 model.mlir -o absent/out.mlir", &["absent/out.mlir"]),
        ("--calib calib.npy --eval absent.npy model.mlir", &["absent.npy"]),
    ] {
        folder.quantize(arguments).fails_with(parts);
        assert_eq!(folder.file_names(), before, "{arguments}");
    }
    folder.quantize("--preset w9 model.mlir").exits_with(2);
}

#[test]
fn each_step_of_refinement_can_be_left_out() {
    let folder = Folder::with_digits();
    let written = |flags: &str| {
        folder
            .quantize(&format!("--calib calib.npy --limit 64 --preset w4a4 model.mlir -o - {flags}"))
            .succeeds()
            .stdout
    };
    let mut modules = ["smoothing", "ranges", "rounding", "bias", "spread"]
        .map(|step| written(&format!("--without {step}")))
        .to_vec();
    assert!(!modules[0].contains("smoothing") && !modules[0].contains("input_map"));
    modules.push(written(""));
    assert!((1..6).all(|number| !modules[..number].contains(&modules[number])));
}

#[test]
fn the_entry_is_chosen_among_several_functions() {
    let folder = Folder::new();
    let function = |name: &str| {
        format!(
            "func.func @{name}(%x: tensor<2xf32>) -> tensor<f32> {{
            %w = stablehlo.constant dense<[1.0, 0.3]> : tensor<2xf32>
            %y = stablehlo.dot %x, %w : (tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
            return %y : tensor<f32> }}\n"
        )
    };
    folder.write("model.mlir", function("encode") + &function("decode"));
    folder.quantize("--preset w8 model.mlir").succeeds().says(&["2 quantized"]);
    folder.quantize("run model.mlir --bench 1").fails_with(&["--entry", "encode", "decode"]);
    let text = folder.quantize("--preset w8 --entry decode model.mlir -o -").succeeds().stdout;
    let is_quantized = |name: &str| text.split("func.func").any(|part| part.contains(name) && part.contains("!quant"));
    assert!(is_quantized("@decode") && text.contains("@encode") && !is_quantized("@encode"));
}

#[test]
fn a_module_for_xla_is_not_converted_for_iree() {
    let folder = Folder::with_digits();
    folder.quantize("model.mlir --preset w8 --target xla -o xla.mlir").succeeds();
    folder.quantize("convert xla.mlir --target iree -o iree.mlir").fails_with(&["--target xla", "default form"]);
    folder.quantize("convert xla.mlir -o xla.mlirbc").succeeds();
}
