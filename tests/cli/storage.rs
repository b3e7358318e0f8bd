//! External weights and bytecode: what is on disk, and that it comes back as the module it was.

use std::fs;

use safetensors::{Dtype, SafeTensors};

use crate::support::{Folder, constant, noise, sqnr_db};

const WIDTH: usize = 256;

/// One dot with a square weight, whose values are about `size`.
fn with_layer(size: f32) -> Folder {
    let folder = Folder::new();
    let values: Vec<_> = noise(1, WIDTH * WIDTH).iter().map(|value| value * size).collect();
    let model = format!(
        "!row = tensor<1x256xf32>
        func.func @main(%x: !row) -> !row {{
          %w = {}
          %y = stablehlo.dot %x, %w : (!row, tensor<256x256xf32>) -> !row
          return %y : !row
        }}",
        constant("256x256", &values)
    );
    folder.write("model.mlir", model);
    folder.write_npy("x.npy", &[2, 1, WIDTH as u64], &noise(2, 2 * WIDTH));
    folder
}

fn bytes(folder: &Folder, name: &str) -> Vec<u8> {
    fs::read(folder.path(name)).unwrap()
}

fn printed(folder: &Folder, name: &str) -> String {
    folder.quantize(&format!("convert {name}")).succeeds().stdout
}

/// Bytecode merges equal locations, which changes the numbers of their aliases.
fn with_locations_spelled(text: &str) -> String {
    let (aliases, module): (Vec<_>, Vec<_>) = text.lines().partition(|line| line.starts_with("#loc"));
    let mut text = module.join("\n");
    // The last first, since each refers only to earlier ones.
    for (alias, location) in aliases.iter().rev().filter_map(|line| line.split_once(" = ")) {
        text = text.replace(alias, location);
    }
    text
}

#[test]
fn four_bit_weights_take_their_bits_and_the_reports_say_so() {
    let folder = with_layer(1.0);
    // The targets spell the unpacking out.
    for (form, most_text) in [("", 7200), ("--emit qdq", 7200), ("--target xla", 28_000), ("--target iree", 13_000)] {
        let flags = format!("model.mlir --preset w4 {form}");
        folder.quantize(&format!("{flags} -o inline.mlir")).succeeds();
        folder
            .quantize(&format!("{flags} -o out.mlir --external-weights w.safetensors --report made.json"))
            .succeeds()
            .says(&["Wrote out.mlir, w.safetensors"]);
        let file = bytes(&folder, "w.safetensors");
        let tensors = SafeTensors::deserialize(&file).unwrap();
        let mut stored: Vec<_> = tensors.iter().map(|(_, tensor)| (tensor.data().len(), tensor.dtype())).collect();
        stored.sort();
        // The units of 256 channels; and 2,048 groups, each with a zero point of 4 bits and a scale of 5.
        let mut expected = vec![(1024, Dtype::F32), (768, Dtype::I8), (1280, Dtype::I8), (32768, Dtype::I8)];
        if form.starts_with("--target") {
            // The ratios of the groups to a channel's bytes.
            expected.push((512, Dtype::F16));
        }
        expected.sort();
        assert_eq!(stored, expected, "{form}");
        assert!(folder.read("out.mlir").len() < most_text, "{form}");

        folder.quantize("compare model.mlir out.mlir --eval x.npy --report compared.json").succeeds().says(&["dot_0"]);
        let size = folder.json("made.json")["weight_bytes"].as_u64().unwrap();
        assert!((0..128).contains(&(size - file.len() as u64)));
        assert_eq!(folder.json("compared.json")["weight_bytes"], size);
        assert!(sqnr_db(&folder.result_of("inline.mlir", "x.npy"), &folder.result_of("out.mlir", "x.npy")) > 66.0);
    }
}

#[test]
fn tiny_scales_keep_their_precision() {
    let folder = with_layer(1e-6);
    folder.quantize("model.mlir --preset w4 -o inline.mlir").succeeds();
    folder.quantize("convert inline.mlir -o out.mlir --external-weights w.safetensors").succeeds();
    assert!(bytes(&folder, "w.safetensors").len() < 39_000);
    assert!(sqnr_db(&folder.result_of("inline.mlir", "x.npy"), &folder.result_of("out.mlir", "x.npy")) > 66.0);
}

#[test]
fn converting_an_external_module_gives_the_files_of_a_direct_run() {
    let folder = with_layer(1.0);
    for name in ["direct", "converted"] {
        fs::create_dir(folder.path(name)).unwrap();
    }
    let into = |name| format!("--target iree -o {name}/out.mlir --external-weights {name}/w.safetensors");
    folder.quantize(&format!("model.mlir --preset w4 {}", into("direct"))).succeeds();
    folder.quantize("model.mlir --preset w4 -o kept.mlirbc --external-weights kept.safetensors").succeeds();
    folder.quantize(&format!("convert kept.mlirbc {}", into("converted"))).succeeds();
    for name in ["out.mlir", "w.safetensors"] {
        assert!(bytes(&folder, &format!("direct/{name}")) == bytes(&folder, &format!("converted/{name}")), "{name}");
    }
}

#[test]
fn bytecode_and_external_weights_read_back_as_the_text() {
    let folder = Folder::with_digits();
    folder.write_npy("x.npy", &[4, 8, 8, 1], &noise(3, 256));
    for flags in ["", "--preset w4a8", "--emit fused --full-integer", "--target xla", "--target iree --preset w4a8"] {
        folder.quantize(&format!("model.mlir --calib x.npy --effort quick {flags} -o out.mlir")).succeeds();
        folder.quantize("convert out.mlir -o out.mlirbc").succeeds();
        let is_portable = bytes(&folder, "out.mlirbc")[5..].starts_with(b"StableHLO_v");
        assert_eq!(is_portable, flags.contains("--target") || flags.contains("fused"), "{flags}");
        if is_portable {
            // An artifact does not tell a default from an absent attribute.
            assert_eq!(folder.result_of("out.mlirbc", "x.npy"), folder.result_of("out.mlir", "x.npy"));
            let count =
                |text: &str| ["quantize.", "loc(\""].map(|part| with_locations_spelled(text).matches(part).count());
            assert_eq!(count(&printed(&folder, "out.mlirbc")), count(&folder.read("out.mlir")));
        } else {
            let [bytecode, text] =
                ["out.mlirbc", "out.mlir"].map(|name| with_locations_spelled(&printed(&folder, name)));
            assert!(bytecode == text, "{flags}");
        }
        if flags.contains("--target") {
            folder.quantize("convert out.mlir -o external.mlir --external-weights w.safetensors").succeeds();
            assert_eq!(printed(&folder, "external.mlir"), folder.read("out.mlir"), "{flags}");
        }
    }
}

#[test]
fn four_bit_bytecode_is_smaller_than_eight_bit_bytecode() {
    let folder = with_layer(1.0);
    for form in ["", "--target xla", "--target iree"] {
        let [narrow, wide] = ["w4", "w8"].map(|preset| {
            folder.quantize(&format!("model.mlir --preset {preset} {form} -o out.mlirbc")).succeeds();
            bytes(&folder, "out.mlirbc").len()
        });
        assert!(narrow < wide * 4 / 5, "{form}: {narrow} and {wide}");
    }
}

#[test]
fn public_functions_take_the_same_arguments_and_share_equal_tensors() {
    let folder = Folder::new();
    let [shared, own] = [1, 2].map(|seed| constant("64", &noise(seed, 64)));
    let model = format!(
        "!t = tensor<64xf32>
        func.func private @weight() -> !t {{ %w = {shared}\n return %w : !t }}
        func.func @prefill(%x: !t) -> !t {{
          %w = call @weight() : () -> !t\n %y = stablehlo.add %x, %w : !t\n return %y : !t }}
        func.func @decode(%x: !t) -> !t {{
          %w = {shared}\n %v = {own}\n %y = stablehlo.add %v, %w : !t\n return %y : !t }}"
    );
    folder.write("model.mlir", model);
    folder.quantize("convert model.mlir -o out.mlir --external-weights w.safetensors").succeeds();
    let text = folder.read("out.mlir");
    let keys_of = |function: &str| -> Vec<_> {
        let signature = text.lines().find(|line| line.contains("func.func") && line.contains(function)).unwrap();
        signature.split("quantize.weight = \"").skip(1).map(|rest| rest.split('"').next().unwrap()).collect()
    };
    let file = bytes(&folder, "w.safetensors");
    let tensors = SafeTensors::deserialize(&file).unwrap();
    let mut keys = tensors.names();
    keys.sort();
    assert_eq!(keys.len(), 2);
    assert_eq!([keys_of("@prefill"), keys_of("@decode")], [keys.clone(), keys.clone()]);
    assert_eq!(keys_of("@weight"), keys[..1]);
    assert!(text.contains(&format!("loc(\"{}\")", keys[1])));
    assert_eq!(printed(&folder, "out.mlir"), printed(&folder, "model.mlir"));
}

#[test]
fn the_weights_are_found_from_the_module_and_checked() {
    let folder = with_layer(1.0);
    for name in ["modules", "weights"] {
        fs::create_dir(folder.path(name)).unwrap();
    }
    let name = "weights/w.safetensors";
    folder.quantize(&format!("model.mlir --preset w8 -o modules/out.mlir --external-weights {name}")).succeeds();
    assert!(folder.read("modules/out.mlir").contains("\"../weights/w.safetensors\""));
    folder.quantize("inspect modules/out.mlir").succeeds().says(&["dot_0"]);
    quantize::Module::open(folder.path("modules/out.mlir")).unwrap();
    let from_memory = quantize::Module::parse(folder.read("modules/out.mlir")).err().unwrap();
    assert!(from_memory.to_string().contains("Module::open"));
    folder
        .quantize(&format!("convert modules/out.mlir --target xla -o xla.mlir --external-weights {name}"))
        .fails_with(&["holds the weights of", "out.mlir"]);

    let mut file = bytes(&folder, name);
    *file.last_mut().unwrap() ^= 1;
    folder.write(name, &file);
    folder.quantize("inspect modules/out.mlir").fails_with(&["does not hold the weights of this module"]);
    folder.write(name, &file[..file.len() / 2]);
    folder.quantize("inspect modules/out.mlir").fails_with(&["w.safetensors", "cut short"]);
    fs::remove_file(folder.path(name)).unwrap();
    folder.quantize("inspect modules/out.mlir").fails_with(&["w.safetensors", "move the two files together"]);
}

#[test]
fn what_cannot_be_written_is_refused_before_the_model_is_read() {
    let folder = Folder::new();
    for (flags, advice) in [
        ("--external-weights w.bin", "name a .safetensors file"),
        ("--external-weights w.safetensors --emit fused", "leave out --external-weights"),
        ("--external-weights w.safetensors --target litert", "leave out --external-weights"),
        ("--external-weights w.safetensors --split-input-file", "one module"),
        ("-o out.mlirbc --split-input-file", "one module"),
    ] {
        folder.quantize(&format!("absent.mlir {flags}")).fails_with(&[advice]);
        folder.quantize(&format!("convert absent.mlir {flags}")).fails_with(&[advice]);
    }
    assert!(folder.file_names().is_empty());
}

#[test]
#[cfg(unix)]
fn a_full_disk_leaves_neither_file() {
    let folder = with_layer(1.0);
    let before = folder.file_names();
    folder
        .in_shell("ulimit -f 32", "model.mlir --preset w8 -o out.mlir --external-weights w.safetensors")
        .fails_with(&["cannot write w.safetensors"]);
    assert_eq!(folder.file_names(), before);
}
