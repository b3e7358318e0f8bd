//! The library's public types: the main job, from memory.

use std::io::{self, Write};
use std::path::Path;

use clap::ValueEnum;
use ndarray::{ArrayBase, Data, Dimension};

use crate::dataset::{self, Dataset};
use crate::error::{Result, error};
use crate::import::Model;
use crate::ir::{self, Tensor};
use crate::lower::{Form, Output, Target};
use crate::pipeline::{Evidence, Job, Network};
use crate::progress::Silent;
use crate::report::{self, render::Format};
use crate::spec::{Flags, Spec};
use crate::syntax::{self, Source};

/// An MLIR module, float or quantized. Clones share their weights.
#[derive(Clone)]
pub struct Module(ir::Module);

impl Module {
    /// Reads MLIR text, bytecode or a StableHLO portable artifact.
    pub fn parse(bytes: impl AsRef<[u8]>) -> Result<Self> {
        syntax::parse(bytes.as_ref()).map(Self)
    }

    /// The same from a file, which is never held in memory whole.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Source::open(path.as_ref())?.parse().map(Self)
    }

    /// Writes MLIR text.
    pub fn write(&self, mut writer: impl Write) -> io::Result<()> {
        syntax::print(&self.0, &mut writer)
    }
}

/// The arguments of one run of a model, in order. An array converts into a sample of one argument.
#[derive(Clone, Debug, Default)]
pub struct Sample(Vec<Tensor>);

/// A number that a sample can hold: `f32`, `f64`, `i8`, `i32` or `i64`. It is converted to the
/// argument's own type.
pub trait Element: ir::Native {}

impl<T: ir::Native> Element for T {}

impl Sample {
    /// Adds the next argument.
    pub fn with<S: Data<Elem: Element>, D: Dimension>(mut self, array: ArrayBase<S, D>) -> Self {
        self.0.push(Tensor::new(array.shape(), array.iter().copied().collect()));
        self
    }
}

impl<S: Data<Elem: Element>, D: Dimension> From<ArrayBase<S, D>> for Sample {
    fn from(array: ArrayBase<S, D>) -> Self {
        Self::default().with(array)
    }
}

/// What to do to a model. Each method stands for the flag of the same name, and takes its values.
#[derive(Clone, Debug, Default)]
pub struct Quantizer {
    flags: Flags,
    spec: Spec,
    output: Output,
    entry: Option<String>,
    full_integer: bool,
    measures_units: bool,
}

impl Quantizer {
    /// The defaults: `w8a8`, in the qcast form.
    pub fn new() -> Self {
        Self::default()
    }

    /// `w8a8`, `w4a8`, `w4a4`, `w8a4`, `w8a16`, `w4a16`, `w8` or `w4`.
    pub fn preset(mut self, name: &str) -> Result<Self> {
        self.flags.preset = Some(choice("preset", name)?);
        Ok(self)
    }

    /// `quick`, `standard` or `high`.
    pub fn effort(mut self, name: &str) -> Result<Self> {
        self.flags.effort = Some(choice("effort", name)?);
        Ok(self)
    }

    /// The text of a spec file, in TOML or JSON. It can set everything about precision.
    pub fn spec(self, text: &str) -> Result<Self> {
        Ok(Self { spec: Spec::parse(text.trim_start_matches('\u{feff}'), "<spec>")?, ..self })
    }

    /// `stats`, `qcast`, `qdq`, `fused` or `integer`. It replaces any target.
    pub fn emit(self, name: &str) -> Result<Self> {
        match choice("form", name)? {
            Form::Instrumented => Err(error!("only the command line writes the instrumented form")),
            form => Ok(Self { output: Output { form: Some(form), ..Output::default() }, ..self }),
        }
    }

    /// `xla`, `iree` or `litert`. It replaces any form.
    pub fn target(self, name: &str) -> Result<Self> {
        Ok(Self { output: Output { target: Some(choice::<Target>("target", name)?), ..Output::default() }, ..self })
    }

    /// The function to quantize, if the module has several.
    pub fn entry(self, name: &str) -> Self {
        Self { entry: Some(name.to_owned()), ..self }
    }

    /// Also quantizes what lies between the units.
    pub fn full_integer(self, full_integer: bool) -> Self {
        Self { full_integer, ..self }
    }

    /// Also measures each unit for the report, as `--report` does. That takes longer.
    pub fn measure_units(self, measures_units: bool) -> Self {
        Self { measures_units, ..self }
    }

    /// Quantizes `module`, and reports what that costs on the calibration `samples`. A weight-only
    /// preset, or a module with stats ops, needs none.
    pub fn quantize(
        &self,
        module: Module,
        samples: impl IntoIterator<Item = impl Into<Sample>>,
    ) -> Result<(Module, Report)> {
        let network = Network::new(module.0, self.entry.as_deref())?;
        let settings = self.spec.resolve(&self.flags, &network.units)?;
        let samples =
            samples.into_iter().enumerate().map(|(number, sample)| bind(&network.model, number, sample.into()));
        let samples =
            Some(Dataset::from_samples(samples.collect::<Result<_>>()?)).filter(|samples| !samples.is_empty());
        let evidence = Evidence { samples: samples.as_ref(), statistics: None };
        let outcome = Job {
            evidence,
            full_integer: self.full_integer,
            refinements: Default::default(),
            output: self.output,
            progress: &Silent,
        }
        .quantize(network, settings)?;
        let (delivered, notes) = outcome.lowered(self.output)?;
        let mut report = outcome.report(&delivered, samples.as_ref(), self.measures_units, &Silent)?;
        report.evaluated_on_calibration_samples = samples.is_some();
        report.notes.extend(outcome.recipe.notes.into_iter().chain(notes));
        Ok((Module(delivered.into_module()), Report(report)))
    }
}

fn choice<T: ValueEnum>(what: &str, name: &str) -> Result<T> {
    T::from_str(name, true).map_err(|_| {
        let values = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
        error!("unknown {what} `{name}`").help(format!("choose one of {}", names.join(", ")))
    })
}

fn bind(model: &Model, number: usize, sample: Sample) -> Result<dataset::Sample> {
    let (inputs, name) = (dataset::inputs_of(&model.function), format!("sample {number}"));
    if sample.0.len() != inputs.len() {
        return Err(error!("the model takes {} arguments, not {}", inputs.len(), sample.0.len()).in_file(name));
    }
    let converted = sample.0.into_iter().zip(&inputs).map(|(tensor, input)| match input.accepts(tensor.shape()) {
        true => dataset::convert(tensor, input.scalar()?),
        false => Err(error!("input {input} is {}, not {}", input.ty, tensor.ty())),
    });
    let inputs = converted.collect::<Result<_>>().map_err(|error| error.in_file(&name))?;
    Ok(dataset::Sample { name, inputs })
}

/// What a quantized model has lost. `docs/reports.md` explains each figure.
#[derive(Clone, Debug)]
pub struct Report(report::Report);

impl Report {
    /// Signal over noise at the worst output; `None` without samples.
    pub fn sqnr_db(&self) -> Option<f64> {
        (self.0.samples > 0).then(|| self.0.sqnr_db())
    }

    /// The size of the quantized model's constants, scales included.
    pub fn weight_bytes(&self) -> u64 {
        self.0.weight_bytes
    }

    /// Every figure, as `schemas/report.schema.json` describes.
    pub fn to_json(&self) -> Result<String> {
        Format::Json.render(&self.0)
    }

    /// For a pull request.
    pub fn to_markdown(&self) -> Result<String> {
        Format::Markdown.render(&self.0)
    }

    /// One page that needs no network.
    pub fn to_html(&self) -> Result<String> {
        Format::Html.render(&self.0)
    }
}
