//! The library's public types: the main job, from memory.

use std::io::{self, Write};
use std::path::Path;

use ndarray::{ArrayBase, Data, Dimension};

use crate::choice::Choice;
use crate::error::{Result, error};
use crate::ir::{self, Tensor};
use crate::job::{self, Detail, Evaluation, Messages, ModelOptions, Request, SampleSource, SpecFile};
use crate::limits::{Cancel, Limits};
use crate::options::spec::{Flags, Spec};
use crate::progress::Silent;
use crate::report;
use crate::report::render::Format;
use crate::syntax;
use crate::targets::mlir::lower::{Form, Output, Target};
use crate::targets::mlir::storage;
use crate::targets::mlir::storage::ModuleFile;

/// An MLIR module, float or quantized. Clones share their weights.
#[derive(Clone)]
pub struct Module(ir::Module);

impl Module {
    /// Reads MLIR text, bytecode or a StableHLO portable artifact.
    pub fn parse(bytes: impl AsRef<[u8]>) -> Result<Self> {
        storage::parse(bytes.as_ref()).map(Self)
    }

    /// The same from a file, which is never held in memory whole. It finds the module's external weights too.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        ModuleFile::open(path.as_ref())?.parse().map(Self)
    }

    /// Writes MLIR text.
    pub fn write(&self, mut writer: impl Write) -> io::Result<()> {
        syntax::print(&self.0, &mut writer)
    }

    /// Writes MLIR bytecode: a StableHLO portable artifact where the form allows.
    pub fn write_bytecode(&self, mut writer: impl Write) -> io::Result<()> {
        let mut module = self.0.clone();
        storage::pack_in_place(&mut module).map_err(io::Error::other)?;
        syntax::write_bytecode(&module, &mut writer)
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
    cancel: Cancel,
}

impl Quantizer {
    /// The defaults: `w8a8`, in the qcast form.
    pub fn new() -> Self {
        Self::default()
    }

    /// `wN` or `wNaM`, with weights of 2 to 6 or 8 bits and activations of 4, 8 or 16; or `fp8`, `mxfp4` or `nvfp4`.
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

    /// Lets another thread stop [`Self::quantize`], which then returns an error. [`Cancel::is_cancelled`]
    /// tells that error from others.
    pub fn cancelled_by(self, cancel: &Cancel) -> Self {
        Self { cancel: cancel.clone(), ..self }
    }

    /// Quantizes `module`, and reports what that costs on the calibration `samples`. A weight-only
    /// preset, or a module with stats ops, needs none.
    ///
    /// The work runs on threads of its own, as many as the caller's rayon pool has.
    pub fn quantize(
        &self,
        module: Module,
        samples: impl IntoIterator<Item = impl Into<Sample>>,
    ) -> Result<(Module, Report)> {
        let request = self.request(samples.into_iter().map(|sample| sample.into().0).collect());
        let job = || job::quantize(module.0, &request, &Silent);
        let delivery = Limits::default().run(rayon::current_num_threads(), &self.cancel, job)?;
        let figures = delivery.report.ok_or_else(|| error!("this form has no report"))?;
        Ok((Module(delivery.module), Report { figures, messages: delivery.messages }))
    }

    fn request(&self, samples: Vec<Vec<Tensor>>) -> Request {
        let detail = if self.measures_units { Detail::Units } else { Detail::Outputs };
        Request {
            model: ModelOptions { entry: self.entry.clone(), ..ModelOptions::default() },
            flags: self.flags.clone(),
            spec: Some(SpecFile::Own(self.spec.clone().into())),
            calibration: (!samples.is_empty()).then_some(SampleSource::Memory(samples)),
            evaluation: Evaluation { detail, ..Evaluation::default() },
            output: self.output,
            full_integer: self.full_integer,
            ..Request::default()
        }
    }
}

fn choice<T: Choice>(what: &str, name: &str) -> Result<T> {
    T::from_name(name).ok_or_else(|| {
        let names: Vec<_> = T::VARIANTS.iter().map(|value| value.name()).collect();
        error!("unknown {what} `{name}`").help(format!("choose one of {}", names.join(", ")))
    })
}

/// What a quantized model has lost. `docs/reports.md` explains each figure.
#[derive(Clone, Debug)]
pub struct Report {
    figures: report::Report,
    messages: Messages,
}

impl Report {
    /// Signal over noise at the worst output; `None` without samples.
    pub fn sqnr_db(&self) -> Option<f64> {
        (self.figures.samples > 0).then(|| self.figures.sqnr_db())
    }

    /// The size of the quantized model's constants, scales included.
    pub fn weight_bytes(&self) -> u64 {
        self.figures.weight_bytes
    }

    /// How the samples were read, and what was decided.
    pub fn notes(&self) -> &[String] {
        &self.messages.notes
    }

    /// What may have spoiled the result, and the options that had no effect.
    pub fn warnings(&self) -> &[String] {
        &self.messages.warnings
    }

    /// Why the quantized model should not be used, if it should not. The command line exits with 3 then.
    pub fn failure(&self) -> Option<&str> {
        self.messages.shortfalls.first().map(String::as_str)
    }

    /// Every figure, as `schemas/report.schema.json` describes.
    pub fn to_json(&self) -> Result<String> {
        Format::Json.render(&self.figures)
    }

    /// For a pull request.
    pub fn to_markdown(&self) -> Result<String> {
        Format::Markdown.render(&self.figures)
    }

    /// One page that needs no network.
    pub fn to_html(&self) -> Result<String> {
        Format::Html.render(&self.figures)
    }
}
