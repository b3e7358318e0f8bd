//! The fast spellings of large matrices and depthwise convolutions give the numbers of the qcast form.

use crate::graph::Graph;
use crate::scenario::{correlated, scenario, weight};
use crate::support::{Folder, sqnr_db};

/// Seven groups of 32, so that the last has no partner.
const TERMS: usize = 224;
const CHANNELS: usize = 296;

fn large_matrix(rows: usize, weights: &[f32]) -> Folder {
    let terms = weights.len() / CHANNELS;
    let (mut graph, x) = Graph::new(&[1, rows, terms]);
    let y = graph.dot(&x, weights);
    scenario(&graph.finish(&y), &[rows as u64, terms as u64], &correlated(2, 4 * rows, terms, 8), 2)
}

impl Folder {
    /// Of `out.mlir` lowered with `flags` into `lowered.mlir`, against `out.mlir` itself. Also gives the notes.
    fn lowering_sqnr(&self, flags: &str) -> (f64, String) {
        let outcome = self.quantize(&format!("convert out.mlir -o lowered.mlir {flags}")).succeeds();
        let results = ["out.mlir", "lowered.mlir"].map(|module| self.result_of(module, "eval.npy"));
        (sqnr_db(&results[0], &results[1]), outcome.stderr)
    }

    fn quantize_quickly(&self, flags: &str) {
        self.quantize(&format!("model.mlir --calib calib.npy --effort quick -o out.mlir {flags}")).succeeds();
    }
}

#[test]
fn every_spelling_of_a_matrix_keeps_its_numbers_and_its_size() {
    // Turning groups into bytes adds the noise of 8-bit weights, and a ratio has 11 bits.
    let cases = [("", 100.0), ("--activations dynamic", 100.0), ("--preset w8", 85.0), ("--preset w4a8", 100.0)];
    let in_groups = ["--preset w4", "--preset w4 --activations dynamic", "--preset w4a8 --group-size 32"];
    for rows in [1, 40] {
        let folder = large_matrix(rows, &weight(1, TERMS, CHANNELS));
        for (flags, least) in cases.into_iter().chain(in_groups.map(|flags| (flags, 38.0))) {
            folder.quantize_quickly(flags);
            for target in ["xla", "iree", "iree --keep-weights-packed"] {
                let (sqnr, _) = folder.lowering_sqnr(&format!("--target {target} --external-weights w.safetensors"));
                assert!(sqnr > least, "{rows} rows, {flags}, {target}: {sqnr}");
                let bits =
                    8.0 * folder.path("w.safetensors").metadata().unwrap().len() as f64 / (TERMS * CHANNELS) as f64;
                assert!(bits < if flags.contains("w4") { 5.0 } else { 8.4 }, "{rows} rows, {flags}, {target}: {bits}");
            }
        }
    }
}

#[test]
fn a_row_too_long_for_one_fused_dot_is_multiplied_in_parts() {
    let (mut graph, x) = Graph::new(&[1, 4099]);
    let y = graph.dot(&x, &weight(1, 4099, 16));
    let folder = scenario(&graph.finish(&y), &[4099], &correlated(2, 4, 4099, 8), 2);
    folder.quantize_quickly("");
    let (sqnr, notes) = folder.lowering_sqnr("--target xla");
    assert!(sqnr > 100.0 && notes.contains("dot_0: dequantized and computed in float"), "{sqnr} {notes}");
    assert_eq!(folder.read("lowered.mlir").matches("stablehlo.dot_general").count(), 2);
}

#[test]
fn a_weight_on_the_left_gives_its_channels_first() {
    let (mut graph, x) = Graph::new(&[TERMS, 3]);
    let weights = graph.constant(&[CHANNELS, TERMS], &weight(1, TERMS, CHANNELS));
    let y = graph.op("dot_general", &[&weights, &x], ", contracting_dims = [1] x [0]", &[CHANNELS, 3]);
    let folder = scenario(&graph.finish(&y), &[TERMS as u64, 3], &correlated(2, 12, TERMS, 8), 2);
    for (flags, least) in [("--activations dynamic", 100.0), ("--preset w4", 38.0)] {
        folder.quantize_quickly(flags);
        assert!(folder.lowering_sqnr("--target iree").0 > least, "{flags}");
        assert!(folder.read("lowered.mlir").contains("xi8>) -> tensor<"));
    }
}

#[test]
fn expanding_at_load_is_announced_and_can_be_refused() {
    let folder = large_matrix(1, &weight(1, TERMS, CHANNELS));
    folder.quantize_quickly("--preset w4");
    assert!(folder.lowering_sqnr("--target iree").1.contains("of packed codes become 66.3 kB of bytes"));
    assert!(!folder.lowering_sqnr("--target iree --keep-weights-packed").1.contains("become"));
    assert!(folder.lowering_sqnr("--target xla --keep-weights-packed").1.contains("has no effect"));
}

#[test]
fn groups_of_very_different_sizes_are_not_forced_into_bytes() {
    let mut weights = weight(1, TERMS, CHANNELS);
    for large in &mut weights[..32 * CHANNELS] {
        *large *= 300.0;
    }
    let folder = large_matrix(4, &weights);
    folder.quantize_quickly("--preset w4");
    let (sqnr, notes) = folder.lowering_sqnr("--target iree");
    assert!(sqnr > 65.0 && notes.contains("differ too much in size"), "{sqnr} {notes}");
}

#[test]
fn a_spec_chooses_a_spelling_and_hears_if_it_cannot_have_it() {
    let folder = large_matrix(40, &weight(1, TERMS, CHANNELS));
    for (spelling, note) in
        [("float", "computed in float"), ("taps", "spelled `integer`, since this output has no `taps`")]
    {
        folder.write("spec.toml", format!("[[unit]]\nname = 'dot_0'\nspelling = '{spelling}'"));
        folder.quantize_quickly("--spec spec.toml");
        let (sqnr, notes) = folder.lowering_sqnr("--target xla");
        assert!(sqnr > 100.0 && notes.contains(note), "{sqnr} {notes}");
        assert_eq!(folder.read("lowered.mlir").contains("xi8>) -> tensor<40x296xi32>"), spelling == "taps");
    }
}

#[test]
fn units_without_a_dot_of_their_own_keep_their_figures() {
    let (mut graph, x) = Graph::new(&[1, 4, 6, 6]);
    let kernel = graph.constant(&[4, 1, 3, 3], &weight(2, 9, 4));
    let y = graph.convolution(&x, &kernel, "o, i, 0, 1", 4);
    let depthwise = scenario(&graph.finish(&y), &[4, 6, 6], &correlated(2, 16, 144, 8), 8);
    let one_row = large_matrix(1, &weight(1, TERMS, CHANNELS));
    for (folder, flags) in [(depthwise, ""), (one_row, "--preset w4")] {
        folder.quantize_quickly(flags);
        assert!(folder.lowering_sqnr("--target xla").0 > 60.0);
        assert!(!folder.read("lowered.mlir").contains("stablehlo.convolution"));
        let [neutral, lowered] = ["out.mlir", "lowered.mlir"].map(|module| {
            folder.quantize(&format!("compare model.mlir {module} --eval eval.npy --report report.json")).succeeds();
            folder.json("report.json")["units"][0]["sqnr_db"].as_f64().unwrap()
        });
        assert!((neutral - lowered).abs() < 0.2, "{neutral} {lowered}");
    }
}

#[test]
fn timing_without_the_compiler_says_what_to_install() {
    let folder = Folder::with_digits();
    for (target, advice) in [("xla", "pip install jax"), ("iree", "pip install iree-base-compiler")] {
        for command in ["bench model.mlir model.mlir", "model.mlir --preset w8 --tune"] {
            let output = folder.command(&format!("{command} --target {target}")).env("PATH", "").output().unwrap();
            crate::support::Outcome::from(output).fails_with(&[advice]);
        }
    }
}
