//! Narrow integers and small floats: what they keep, what they take on disk, and that every form means the same.

use std::fs;

use crate::graph::Graph;
use crate::scenario::{correlated, scenario, weight};
use crate::support::{Folder, sqnr_db};

const WIDTH: usize = 256;

/// One matrix that is large enough for the targets' own spellings.
fn matrix() -> Folder {
    let (mut graph, x) = Graph::new(&[8, WIDTH]);
    let y = graph.dot(&x, &weight(1, WIDTH, WIDTH));
    scenario(&graph.finish(&y), &[8, WIDTH as u64], &correlated(2, 8 * 66, WIDTH, 32), 64)
}

fn bits_on_disk(folder: &Folder, file: &str) -> f64 {
    8.0 * fs::metadata(folder.path(file)).unwrap().len() as f64 / (WIDTH * WIDTH) as f64
}

fn sqnr(folder: &Folder, module: &str) -> f64 {
    sqnr_db(&folder.result_of("model.mlir", "eval.npy"), &folder.result_of(module, "eval.npy"))
}

#[test]
fn each_width_keeps_six_decibels_a_bit_and_takes_its_bits_on_disk() {
    let folder = matrix();
    for bits in [2, 3, 4, 5, 6] {
        folder
            .quantize(&format!("model.mlir --preset w{bits} -o out.mlir --external-weights w.safetensors"))
            .succeeds();
        let (kept, bits) = (sqnr(&folder, "out.mlir"), f64::from(bits));
        assert!((6.0 * bits - 3.0..6.0 * bits).contains(&kept), "{bits} bits keep {kept} dB");
        // Each group of 32 has a scale and a zero point, and each channel a scale.
        let taken = bits_on_disk(&folder, "w.safetensors");
        assert!((bits + 0.2..bits + 0.6).contains(&taken), "{bits} bits take {taken}");
    }
}

#[test]
fn small_floats_keep_what_their_mantissas_allow_and_take_their_bits_on_disk() {
    let folder = matrix();
    folder.write("e5m2.toml", "preset = 'w8'\nweights = { format = 'e5m2' }");
    folder.write("e4m3.toml", "preset = 'w8'\nweights = { format = 'e4m3' }");
    for (flags, ty, decibels, bits) in [
        ("--spec e4m3.toml", "f8E4M3FN", 31.0..34.0, 8.0..8.25),
        ("--spec e5m2.toml", "f8E5M2", 25.0..28.0, 8.0..8.25),
        ("--preset mxfp4", "f4E2M1FN", 18.0..20.5, 4.25..4.4),
        ("--preset nvfp4", "f4E2M1FN", 20.0..23.0, 4.5..4.65),
    ] {
        folder
            .quantize(&format!("model.mlir {flags} --target xla -o out.mlir --external-weights w.safetensors"))
            .succeeds();
        let (kept, taken) = (sqnr(&folder, "out.mlir"), bits_on_disk(&folder, "w.safetensors"));
        assert!(decibels.contains(&kept) && bits.contains(&taken), "{flags}: {kept} dB in {taken} bits");
        assert!(folder.read("out.mlir").contains(ty), "{flags}");
    }
}

#[test]
fn refinement_halves_the_noise_of_nearest_rounding_in_every_format() {
    let folder = matrix();
    for preset in ["w2", "w5a8", "mxfp4", "nvfp4"] {
        let [quick, standard] =
            ["quick", "standard"].map(|effort| folder.scored(&format!("--preset {preset} --effort {effort}")));
        assert!(standard > quick + 3.0, "{preset}: {quick} and {standard} dB");
    }
}

#[test]
fn every_form_and_file_holds_the_same_weights() {
    let folder = matrix();
    for preset in ["w3", "w6a8", "fp8", "mxfp4", "nvfp4"] {
        let job = format!("model.mlir --calib eval.npy --effort quick --preset {preset}");
        folder.quantize(&format!("{job} -o kept.mlirbc")).succeeds();
        folder.quantize("convert kept.mlirbc -o small.mlirbc --external-weights w.safetensors").succeeds();
        let kept = folder.result_of("small.mlirbc", "eval.npy");
        let forms = ["--emit qdq", "--emit integer", "--target xla", "--target iree"];
        for form in forms.into_iter().filter(|form| !(form.ends_with("iree") && preset.ends_with("fp4"))) {
            folder.quantize(&format!("{job} {form} -o direct.mlirbc")).succeeds();
            folder.quantize(&format!("convert kept.mlirbc {form} -o converted.mlirbc")).succeeds();
            let [direct, converted] =
                ["direct.mlirbc", "converted.mlirbc"].map(|name| fs::read(folder.path(name)).unwrap());
            assert!(direct == converted, "{preset} {form}");
            let agreement = sqnr_db(&kept, &folder.result_of("direct.mlirbc", "eval.npy"));
            assert!(agreement > 38.0, "{preset} {form}: {agreement} dB");
        }
    }
}

#[test]
fn a_convolution_in_groups_keeps_its_integer_kernel() {
    let folder = Folder::with_digits();
    folder.write("spec.toml", "[[unit]]\nname = 'conv_1'\npreset = 'w4a8'\nweights = { group_size = 24 }");
    folder.quantize("model.mlir --calib calib.npy --effort quick --spec spec.toml -o kept.mlir").succeeds();
    let kept = folder.result_of("kept.mlir", "eval.npy");
    for target in ["xla", "iree"] {
        folder.quantize(&format!("convert kept.mlir --target {target} -o out.mlir")).succeeds();
        let module = folder.read("out.mlir");
        let product = module.lines().find(|line| line.contains("quantize.unit = \"conv_1\"")).unwrap();
        assert!(product.contains("xi8>) -> ") && product.contains("xi32>"), "{product}");
        let agreement = sqnr_db(&kept, &folder.result_of("out.mlir", "eval.npy"));
        assert!(agreement > 40.0, "{target}: {agreement} dB");
    }
}

#[test]
fn an_fp8_product_takes_fp8_operands_and_gives_floats() {
    let folder = matrix();
    folder.quantize("model.mlir --calib eval.npy --effort quick --preset fp8 --target xla -o out.mlir").succeeds();
    let module = folder.read("out.mlir");
    let dot = module.lines().find(|line| line.contains("dot_general")).unwrap();
    assert!(dot.contains("(tensor<8x256xf8E4M3FN>, tensor<256x256xf8E4M3FN>) -> tensor<8x256xf32>"), "{dot}");
}

#[test]
fn a_written_spec_holds_the_new_keys() {
    let folder = Folder::with_digits();
    let rules = "preset = 'fp8'\n[[unit]]\nname = 'dot_0'\npreset = 'w3'\nweights = { scale_bits = 8, group_size = 64 }\n\
                 [[unit]]\nname = 'dot_1'\nactivations = { format = 'e5m2' }";
    folder.write("spec.toml", rules);
    let job = "model.mlir --calib calib.npy --effort quick";
    folder.quantize(&format!("{job} --spec spec.toml --write-spec written.toml -o first.mlir")).succeeds();
    folder.quantize(&format!("{job} --spec written.toml -o again.mlir")).succeeds();
    assert!(folder.read("first.mlir") == folder.read("again.mlir"));
    assert!(folder.read("first.mlir").contains("f8E5M2"));
}

#[test]
fn consumers_refuse_the_formats_that_they_lack() {
    let folder = Folder::with_digits();
    let job = "model.mlir --calib calib.npy --effort quick";
    folder.quantize(&format!("{job} --preset fp8 -o out.tflite")).fails_with(&["fp8"]);
    folder.quantize(&format!("{job} --preset nvfp4 --target iree")).fails_with(&["IREE cannot", "--target xla"]);
    folder.quantize(&format!("{job} --preset fp8 --full-integer")).fails_with(&["small floats"]);
    folder.write("spec.toml", "weights = { scale_bits = 6 }");
    folder.quantize(&format!("{job} --spec spec.toml")).succeeds().says(&["`scale_bits` has no effect"]);
    folder.quantize(&format!("{job} --preset w3a8 --tf-compatible")).fails_with(&["4 or 8 bits"]);
    folder.write("spec.toml", "preset = 'mxfp4'\nweights = { group_size = 64 }");
    folder.quantize(&format!("{job} --spec spec.toml")).fails_with(&["mxfp4", "32"]);
}
