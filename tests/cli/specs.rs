//! Spec files, and `inspect`.

use crate::support::Folder;

fn presets(folder: &Folder, arguments: &str) -> Vec<String> {
    let listing = folder.quantize(&format!("inspect model.mlir --json {arguments}")).succeeds().stdout;
    let listing: serde_json::Value = serde_json::from_str(&listing).unwrap();
    listing["units"].as_array().unwrap().iter().map(|unit| unit["preset"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_documented_spec_selects_by_every_key() {
    let folder = Folder::with_digits();
    let manual = include_str!("../../docs/specs.md");
    let example = |fence: &str| manual.split(fence).nth(1).unwrap().split("```").next().unwrap();
    folder.write("spec.toml", example("```toml"));
    assert_eq!(presets(&folder, "--spec spec.toml"), ["w8a8", "w4a8", "w4a16", "w4a8", "float"]);
    assert_eq!(presets(&folder, "--spec spec.toml --preset w8"), ["w8a8", "w8", "w8a16", "w4", "float"]);
    folder.write("spec.json", example("```json"));
    assert_eq!(presets(&folder, "--spec spec.json"), ["w8a8", "w4a8", "w4a8", "w4a8", "w4a8"]);
}

#[test]
fn a_recorded_spec_gives_the_same_bytes() {
    let folder = Folder::with_digits();
    folder.write("spec.toml", "[[unit]]\nop = 'conv'\nindex = -1\nactivations = { range = [0, 3.3] }\n[[unit]]\nlayer = 'hidden'\npreset = 'w4'");
    let flags = "--spec spec.toml --preset w4a8 --method percentile --effort high --group-size 16 --limit 32";
    folder.quantize(&format!("--calib calib.npy model.mlir {flags} --write-spec record.toml -o first.mlir")).succeeds();
    folder.quantize("--calib calib.npy model.mlir --spec record.toml --limit 32 -o second.mlir").succeeds();
    assert!(folder.read("first.mlir") == folder.read("second.mlir"));
}

#[test]
fn a_recorded_spec_covers_what_lies_between_the_units() {
    let (folder, (mut graph, x)) = (Folder::new(), crate::graph::Graph::new(&[1, 8]));
    let product = graph.dot(&x, &crate::support::noise(1, 64));
    let middle = graph.binary("add", &product, &x);
    let sum = graph.binary("add", &middle, &x);
    let y = graph.dot(&sum, &crate::support::noise(2, 64));
    folder.write("model.mlir", graph.finish(&y));
    folder.write_npy("x.npy", &[64, 8], &crate::support::noise(3, 512));
    let written = |flags: &str| folder.quantize(&format!("model.mlir --calib x.npy -o - {flags}")).succeeds().stdout;
    let first = written("--full-integer --method average-min-max --write-spec record.toml");
    assert!(first == written("--spec record.toml") && first == written("--spec record.toml --full-integer"));
}

#[test]
fn the_template_is_a_spec_that_changes_nothing_until_it_is_edited() {
    let folder = Folder::with_digits();
    let template = folder.quantize("inspect model.mlir --spec-template").succeeds().stdout;
    folder.write("spec.toml", &template);
    assert_eq!(presets(&folder, "--spec spec.toml"), ["w8a8"; 5]);
    folder.write(
        "spec.toml",
        template.replace(
            "# [[unit]]\n# name = \"dot_1\"  # classifier\n# preset = \"w8a8\"",
            "[[unit]]\nname = \"dot_1\"\npreset = \"w4\"",
        ),
    );
    assert_eq!(presets(&folder, "--spec spec.toml")[4], "w4");
    folder.quantize("inspect model.mlir").succeeds().says(&["conv_2", "conv3", "3x3x32x32", "53.4%"]);
}

#[test]
fn a_slip_is_pointed_at_with_the_nearest_names() {
    let folder = Folder::with_digits();
    for (spec, parts) in [
        ("version = 1\n[[unit]]\nname = 'conv_0'\npresett = 'w8'", &["spec.toml:4", "`preset`"][..]),
        ("[[unit]]\npreset = 'w8'\nname = 'conv_(0'", &["spec.toml:3", "regular expression"]),
        ("[[unit]]\npreset = 'w8'\nlayer = 'clasifier'", &["spec.toml:3", "classifier"]),
        ("[[unit]]\npreset = 'w8'\nname = 'conv'", &["spec.toml:3", "whole name"]),
        ("[[unit]]\nactivations = { range = [-1,5, 2,5] }", &["spec.toml:2", "decimal points"]),
        ("{\"unit\": [\n{\"weight_shape\": [32, 11], \"preset\": \"w8\"}]}", &["spec.toml:2", "[32, 10]"]),
        ("{\"unit\": [{\"name\": null, \"preset\": \"w8\"}]}", &["spec.toml:1", "null"]),
        ("version = 2", &["version 2", "upgrade"]),
    ] {
        folder.write("spec.toml", spec);
        folder.quantize("inspect model.mlir --spec spec.toml").fails_with(parts);
    }
}

#[test]
fn a_spec_saved_on_windows_reads_the_same() {
    let folder = Folder::with_digits();
    let text = "\u{feff}preset = \"w4\"\r\n[[unit]]\r\nindex = 0\r\npreset = \"float\"\r\n";
    folder.write("utf8.toml", text);
    folder.write("utf16.toml", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    for name in ["utf8.toml", "utf16.toml"] {
        assert_eq!(presets(&folder, &format!("--spec {name}")), ["float", "w4", "w4", "w4", "w4"]);
    }
}

#[test]
fn a_checkpoint_names_the_layers_by_their_weights() {
    let (folder, (mut graph, x)) = (Folder::new(), crate::graph::Graph::new(&[1, 4]));
    let weights = [1, 2].map(|seed| crate::support::noise(seed, 16));
    let hidden = graph.dot(&x, &weights[0]);
    let output = graph.dot(&hidden, &weights[1]);
    folder.write("model.mlir", graph.finish(&output));
    // PyTorch stores a weight transposed.
    let stored = weights
        .map(|weight| (0..16).flat_map(|index| weight[index % 4 * 4 + index / 4].to_le_bytes()).collect::<Vec<_>>());
    let view = |bytes| safetensors::tensor::TensorView::new(safetensors::Dtype::F32, vec![4, 4], bytes).unwrap();
    folder.write(
        "model.safetensors",
        safetensors::serialize([("z.up.weight", view(&stored[0])), ("a.down.weight", view(&stored[1]))], None).unwrap(),
    );
    folder.write("spec.toml", "[[unit]]\nlayer = '.*down'\npreset = 'float'");
    assert_eq!(presets(&folder, "--spec spec.toml --names model.safetensors"), ["w8a8", "float"]);
    folder.quantize("inspect model.mlir --spec spec.toml").fails_with(&["--names"]);
}
