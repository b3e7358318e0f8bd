//! A gated layer behind a norm, with a template that does to it what llama.cpp's converter does to real models.

use std::path::{Path, PathBuf};

use gguf_rs_lib::format::MetadataValue;
use ndarray::{Array2, Axis};

use super::container::{GgufFile, GgufTensor};
use super::metadata::Metadata;
use crate::ir::{FloatKind, Scalar, Tensor};
use crate::options::spec::Preset;
use crate::options::{Options, Sample, Samples, Verify};
use crate::tests::fixtures::{constant, network, noise};
use crate::{Module, Report};

const WIDTH: usize = 256;

/// Each matrix has a row for each input, as JAX stores it.
struct Layer {
    gain: Array2<f32>,
    gate: Array2<f32>,
    up: Array2<f32>,
    down: Array2<f32>,
}

impl Layer {
    fn new(seed: u64) -> Self {
        let uneven = |seed: u64| noise(seed, WIDTH, WIDTH) * (noise(seed + 1, WIDTH, 1) * 0.7).exp() * 0.04;
        let mut gate = uneven(seed + 2);
        // Trained models have channels with the same signs, and dead ones.
        for twin in 1..6 {
            let first = gate.column(0).to_owned();
            gate.column_mut(37 * twin).assign(&(first * (twin - 1) as f32 * 0.4));
        }
        Self { gain: noise(seed, 1, WIDTH) * 0.2, gate, up: uneven(seed + 4), down: uneven(seed + 6) }
    }

    /// The norm's gain is stored less one, and a scale follows the last product.
    fn text(&self) -> String {
        let [gain, gate, up, down] = [&self.gain, &self.gate, &self.up, &self.down].map(constant);
        format!(
            "!t = tensor<32x256xf32>\n!w = tensor<256x256xf32>\n!v = tensor<1x256xf32>
            func.func @main(%x: !t) -> !t {{
              %gain = {gain}\n%gate = {gate}\n%up = {up}\n%down = {down}
              %one = stablehlo.constant dense<1.0> : !v
              %half = stablehlo.constant dense<0.5> : !t
              %shifted = stablehlo.add %gain, %one : !v
              %spread = stablehlo.broadcast_in_dim %shifted, dims = [0, 1] : (!v) -> !t
              %normed = stablehlo.multiply %x, %spread : !t
              %g = stablehlo.dot %normed, %gate : (!t, !w) -> !t
              %u = stablehlo.dot %normed, %up : (!t, !w) -> !t
              %active = stablehlo.logistic %g : !t
              %h = stablehlo.multiply %active, %u : !t
              %d = stablehlo.dot %h, %down : (!t, !w) -> !t
              %y = stablehlo.multiply %d, %half : !t
              return %y : !t
            }}"
        )
    }

    /// Its matrices are transposed. The rows of one are interleaved, and another is a stack.
    fn template(&self) -> GgufFile {
        let interleaved: Vec<_> = (0..WIDTH).map(|row| row / 2 + row % 2 * WIDTH / 2).collect();
        let tensors = vec![
            tensor("norm", &[256], &(&self.gain + 1.0)),
            tensor("gate", &[256, 256], &self.gate.t().select(Axis(0), &interleaved)),
            tensor("up", &[256, 128, 2], &self.up.t().to_owned()),
            tensor("down", &[256, 256], &self.down.t().to_owned()),
        ];
        let mut metadata = Metadata::default();
        metadata.set("gpt-oss.chat_template", MetadataValue::String("{{ é }}".into()));
        GgufFile { metadata, tensors }
    }
}

fn tensor(name: &str, sizes: &[u64], values: &Array2<f32>) -> GgufTensor {
    let (type_id, kind) = if sizes.len() == 1 { (0, FloatKind::F32) } else { (30, FloatKind::BF16) };
    let bytes = Tensor::from_f32(Scalar::Float(kind), &[values.len()], values.iter().copied().collect());
    GgufTensor { name: name.into(), sizes: sizes.into(), type_id, bytes }
}

fn bytes_of(file: &GgufFile) -> Vec<u8> {
    file.pieces().unwrap().iter().flat_map(|piece| piece.data::<u8>().to_vec()).collect()
}

fn rows(seed: u64) -> Samples {
    let sample =
        |number| Sample(vec![Tensor::new(&[32, WIDTH], noise(seed + number, 32, WIDTH).into_iter().collect())]);
    Samples::from_arrays("rows", (0..32).map(sample)).unwrap()
}

struct Case {
    folder: tempfile::TempDir,
    model: Module,
}

impl Case {
    fn new(layer: &Layer, template: &[u8]) -> Self {
        let case = Self { folder: tempfile::tempdir().unwrap(), model: Module::parse(layer.text()).unwrap() };
        std::fs::write(case.path("template.gguf"), template).unwrap();
        case
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn options(&self, preset: Preset) -> Options {
        let mut options = Options { output: Some(self.path("out.gguf")), calib: vec![rows(100)], ..Options::default() };
        (options.form.gguf_template, options.evaluation.eval) = (Some(self.path("template.gguf")), vec![rows(200)]);
        (options.precision.preset, options.verify) = (Some(preset), Some(Verify::Never));
        options
    }

    /// With the warnings.
    fn quantize(&self, options: &Options) -> (Report, Vec<String>) {
        let finished = crate::quantize(self.model.clone(), options).unwrap();
        (finished.result.report.unwrap(), finished.messages.warnings)
    }

    fn refusal(&self, options: &Options) -> String {
        let refusal = crate::quantize(self.model.clone(), options).err().unwrap().to_string();
        assert!(!self.path("out.gguf").exists());
        refusal
    }

    fn compare(&self, file: &Path) -> crate::error::Result<Report> {
        let mut options = Options::default();
        options.evaluation.eval = vec![rows(200)];
        Ok(crate::compare(self.model.clone(), file, &options)?.result)
    }

    fn types(&self) -> Vec<&'static str> {
        GgufFile::open(&self.path("out.gguf")).unwrap().tensors.iter().map(GgufTensor::type_name).collect()
    }
}

/// The layer as a runtime computes it from the tensors of `file`.
fn run(file: &GgufFile, x: &Array2<f32>) -> Array2<f32> {
    let [gain, gate, up, down] = [0, 1, 2, 3].map(|number| {
        let rows = file.tensors[number].rows().unwrap();
        Array2::from_shape_vec((rows.count(), WIDTH), (0..rows.count()).flat_map(|row| rows.row(row)).collect())
            .unwrap()
    });
    let gate = gate.select(Axis(0), &Vec::from_iter((0..WIDTH).map(|row| row % 128 * 2 + row / 128)));
    let normed = x * gain;
    (normed.dot(&gate.t()).mapv(|sum| 1.0 / (1.0 + (-sum).exp())) * normed.dot(&up.t())).dot(&down.t()) * 0.5
}

#[test]
fn the_file_computes_what_the_report_says_with_its_smoothing_in_the_tensors() {
    let (layer, x) = (Layer::new(1), noise(7, 256, WIDTH));
    let (template, case) = (layer.template(), Case::new(&layer, &bytes_of(&layer.template())));
    let exact = run(&template, &x);
    for (preset, name, least) in
        [(Preset::Q2K, "Q2_K", 7.0), (Preset::Iq4Xs, "IQ4_XS", 18.0), (Preset::Mxfp4, "MXFP4", 14.0)]
    {
        let (report, warnings) = case.quantize(&case.options(preset));
        assert_eq!((case.types(), warnings), (vec!["F32", name, name, name], Vec::new()));
        let file = GgufFile::open(&case.path("out.gguf")).unwrap();
        assert_eq!(file.metadata.get("gpt-oss.chat_template").and_then(MetadataValue::as_str), Some("{{ é }}"));
        assert_ne!(file.tensors[0].vector(WIDTH), template.tensors[0].vector(WIDTH));

        let found = 10.0 * f64::from(exact.pow2().sum() / (run(&file, &x) - &exact).pow2().sum()).log10();
        let reported = report.sqnr_db().unwrap();
        assert!(found > least && (found - reported).abs() < 0.3, "{name}: {found} and {reported}");
        assert_eq!(case.compare(&case.path("out.gguf")).unwrap().sqnr_db(), report.sqnr_db());
    }
}

#[test]
fn a_width_stands_for_the_usual_type_of_that_width() {
    let case = Case::new(&Layer::new(1), &bytes_of(&Layer::new(1).template()));
    case.quantize(&case.options(Preset::W3));
    assert_eq!(case.types(), ["F32", "Q3_K", "Q3_K", "Q3_K"]);
}

#[test]
fn a_size_counts_the_whole_file() {
    let case = Case::new(&Layer::new(1), &bytes_of(&Layer::new(1).template()));
    let mut options = Options { max_size: Some(125_000), ..case.options(Preset::Q4K) };
    options.precision.preset = None;
    let (report, _) = case.quantize(&options);
    let size = case.path("out.gguf").metadata().unwrap().len();
    assert!((110_000..=125_000).contains(&size) && report.weight_bytes() == size, "{size}");
}

#[test]
fn a_tensor_that_cannot_be_matched_keeps_its_type_and_nothing_that_it_may_read_is_smoothed() {
    let layer = Layer::new(1);
    let mut template = layer.template();
    let reversed: Vec<_> = (0..WIDTH).rev().collect();
    template.tensors[3] = tensor("down", &[256, 256], &layer.down.t().select(Axis(1), &reversed));
    let case = Case::new(&layer, &bytes_of(&template));
    let (_, warnings) = case.quantize(&case.options(Preset::Q4K));
    assert_eq!(case.types(), ["F32", "Q4_K", "Q4_K", "BF16"]);
    assert_eq!(
        warnings,
        [
            "down: not found among the model's weights, and so kept in the template's type; the figures leave that out, and no input of its width is smoothed"
        ]
    );
    let file = GgufFile::open(&case.path("out.gguf")).unwrap();
    assert_eq!(file.tensors[0].vector(WIDTH), template.tensors[0].vector(WIDTH));
}

#[test]
fn a_template_that_is_not_this_model_in_floats_is_refused() {
    let layer = Layer::new(1);
    let tuned = Layer { up: &layer.up + noise(9, WIDTH, WIDTH) * 1e-3, ..Layer::new(1) };
    let good = Case::new(&layer, &bytes_of(&layer.template()));
    good.quantize(&good.options(Preset::Q4K));
    let whole = bytes_of(&layer.template());
    for (template, cause) in [
        (bytes_of(&Layer::new(50).template()), "it lacks most of the weights"),
        (bytes_of(&tuned.template()), "`up` has other values"),
        (bytes_of(&Layer { gain: &layer.gain * 1.5, ..Layer::new(1) }.template()), "the norm ahead of dot_0"),
        (std::fs::read(good.path("out.gguf")).unwrap(), "quantized already"),
        (whole[..whole.len() / 2].to_vec(), "not a whole GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1".to_vec(), "not a whole GGUF file"),
        (Vec::new(), "not a whole GGUF file"),
    ] {
        let case = Case::new(&layer, &template);
        let refusal = case.refusal(&case.options(Preset::Q4K));
        assert!(refusal.contains(cause) && refusal.contains("template.gguf"), "{refusal}");
    }
    let other = Case::new(&Layer::new(50), &[]).compare(&good.path("out.gguf"));
    assert!(other.err().unwrap().to_string().contains("another model"));
    let twin = Case::new(&layer, &bytes_of(&tuned.template()));
    let [own, of_twin] =
        [&good, &twin].map(|case| case.compare(&case.path("template.gguf")).unwrap().sqnr_db().unwrap());
    assert!(own > 45.0 && of_twin < 40.0, "{own} and {of_twin}");
}

#[test]
fn what_the_file_has_no_place_for_is_refused() {
    let case = Case::new(&Layer::new(1), &bytes_of(&Layer::new(1).template()));
    let refusal = |change: fn(&mut Options)| {
        let mut options = case.options(Preset::Q4K);
        change(&mut options);
        case.refusal(&options)
    };
    assert!(refusal(|options| options.precision.preset = Some(Preset::W8a8)).contains("not written in w8a8"));
    assert!(refusal(|options| options.precision.group_size = 64.try_into().ok()).contains("its own groups"));
    assert!(refusal(|options| options.full_integer = true).contains("changes the model's graph"));
    assert!(refusal(|options| options.form.gguf_template = None).contains("convert_hf_to_gguf.py"));
    assert!(refusal(|options| options.output = options.form.gguf_template.clone()).contains("also an input"));
    assert!(
        refusal(|options| (options.output, options.form.gguf_template) = (None, None)).contains("a type of GGUF files")
    );
}

#[test]
fn no_damage_to_a_header_gives_a_panic() {
    let layer = Layer::new(1);
    let mut template = layer.template();
    template.tensors.truncate(2);
    let (bytes, float) =
        (bytes_of(&template), network(&crate::tests::fixtures::row_model("%y = stablehlo.abs %x : !t")));
    let header = template.pieces().unwrap()[0].bytes();
    for (place, byte) in (0..header).flat_map(|place| [0, 1, 12, 0x80, 0xFF].map(|byte| (place, byte))) {
        let mut damaged = bytes.clone();
        damaged[place] = byte;
        assert!(super::reading::exercise(&damaged, &float).is_err(), "the model has none of its weights");
    }
}

#[test]
fn each_block_type_decodes_to_the_values_of_the_gguf_package() {
    let file = GgufFile::open("tests/vectors/blocks.gguf".as_ref()).unwrap();
    assert_eq!(file.tensors.len(), 2 * <crate::ir::BlockType as strum::VariantArray>::VARIANTS.len());
    for pair in file.tensors.chunks(2) {
        assert_eq!(Some(pair[0].rows().unwrap().row(0)), pair[1].vector(256), "{}", pair[0].name);
    }
}
