//! Small models and samples for the unit tests of every stage.

use ndarray::Array2;

use crate::data::Dataset;
use crate::ir::Tensor;
use crate::model::units::IntegerScope;
use crate::model::{Input, Model, inputs_of};
use crate::options::spec::{Flags, Spec};
use crate::options::{Form, OutputForm, Sample, Samples};
use crate::pipeline::{Job, Outcome};
use crate::progress::Silent;
use crate::refine::Journal;
use crate::syntax;
use crate::targets::{self, Target};
use crate::transform::{CalibrationData, Network};

/// Roughly normal numbers, the same for the same seed.
pub fn noise(seed: u64, rows: usize, columns: usize) -> Array2<f32> {
    Array2::from_shape_fn((rows, columns), |(row, column)| {
        let bits = xxhash_rust::xxh3::xxh3_64_with_seed(&(row * columns + column).to_le_bytes(), seed);
        (0..3).map(|part| f32::from((bits >> (16 * part)) as u16) / 32768.0 - 1.0).sum()
    })
}

pub fn constant(matrix: &Array2<f32>) -> String {
    let bytes: Vec<_> = matrix.iter().flat_map(|value| value.to_le_bytes()).collect();
    let (rows, columns) = matrix.dim();
    format!("stablehlo.constant dense<\"0x{}\"> : tensor<{rows}x{columns}xf32>", const_hex::encode(bytes))
}

/// A function of one row of 8 numbers. In `body`, `!t` is that type, and `!w` that of an 8 by 8 matrix.
pub fn row_model(body: &str) -> String {
    format!("!t = tensor<1x8xf32>\n!w = tensor<8x8xf32>\nfunc.func @main(%x: !t) -> !t {{\n{body}\nreturn %y : !t\n}}")
}

pub fn network(text: &str) -> Network {
    Network::new(syntax::parse(text.as_bytes()).unwrap(), None).unwrap()
}

/// For a [`row_model`].
pub fn samples(rows: &Array2<f32>) -> Dataset {
    let inputs = inputs_of(&network(&row_model("%y = stablehlo.abs %x : !t")).model.function);
    dataset(rows.outer_iter().map(|row| vec![Tensor::new(&[1, row.len()], row.to_vec())]).collect(), &inputs)
}

/// Each list has a tensor for each of the `inputs`.
pub fn dataset(samples: Vec<Vec<Tensor>>, inputs: &[Input]) -> Dataset {
    let samples = Samples::from_arrays("samples", samples.into_iter().map(Sample)).unwrap();
    Dataset::open(&samples.file, inputs, &Default::default(), &mut Vec::new()).unwrap()
}

pub fn neutral(form: Form) -> Box<dyn Target> {
    let form = OutputForm { emit: Some(form), ..OutputForm::default() };
    targets::lookup(&form, None).unwrap().open(&form).unwrap()
}

pub fn lowered(outcome: &Outcome, form: Form) -> Model {
    let target = neutral(form);
    target.lower(&outcome.quantized(target.constraints()).unwrap().0).unwrap().model
}

/// The main job, as `spec` has it.
pub fn quantized(network: Network, spec: &str, samples: Option<&Dataset>) -> Outcome {
    quantized_with_journal(network, spec, samples, None)
}

pub fn quantized_with_journal(
    network: Network,
    spec: &str,
    samples: Option<&Dataset>,
    journal: Option<&Journal>,
) -> Outcome {
    let settings = Spec::parse(spec, "spec.toml").unwrap().resolve(&Flags::default(), &network.units).unwrap();
    let target = neutral(Form::Qcast);
    let job = Job {
        tuner: None,
        quantize_state: false,
        calibration: CalibrationData { samples, statistics: None },
        scope: IntegerScope::Units,
        refinements: Default::default(),
        journal,
        target: &*target,
        progress: &Silent,
    };
    job.quantize(network, settings).unwrap()
}

pub fn text(model: &Model) -> String {
    let mut bytes = Vec::new();
    syntax::print(&model.clone().into_module(), &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}
