//! A short way to the main job, for a module and samples that are in memory.

use std::num::NonZeroUsize;

use super::{Module, Report, quantize};
use crate::choice::Choice;
use crate::error::{Result, error};
use crate::limits::Cancel;
use crate::options::spec::Spec;
use crate::options::values::from_name;
use crate::options::{InputFile, Options, OutputForm, Sample, Samples, Verify};

/// What to do to a model. Each method stands for the flag of the same name, and takes its values. [`quantize`] and
/// [`Options`] offer all the others.
#[derive(Clone, Default)]
pub struct Quantizer(Options);

impl std::fmt::Debug for Quantizer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Quantizer({})", serde_json::json!(self.0))
    }
}

impl Quantizer {
    /// The defaults: `w8a8`, in the qcast form.
    pub fn new() -> Self {
        Self::default()
    }

    /// `wN` or `wNaM`, with weights of 2 to 6 or 8 bits and activations of 4, 8 or 16; or `fp8`, `mxfp4` or `nvfp4`.
    pub fn preset(mut self, name: &str) -> Result<Self> {
        self.0.precision.preset = Some(choice("preset", name)?);
        Ok(self)
    }

    /// `quick`, `standard` or `high`.
    pub fn effort(mut self, name: &str) -> Result<Self> {
        self.0.effort = Some(choice("effort", name)?);
        Ok(self)
    }

    /// The text of a spec file, in TOML or JSON. It can set everything about precision.
    pub fn spec(mut self, text: &str) -> Result<Self> {
        Spec::parse(text.trim_start_matches('\u{feff}'), "<spec>")?;
        self.0.precision.spec = Some(InputFile::in_memory("<spec>", text.as_bytes())?);
        Ok(self)
    }

    /// `stats`, `qcast`, `qdq`, `fused` or `integer`. It replaces any target.
    pub fn emit(mut self, name: &str) -> Result<Self> {
        self.0.form = OutputForm { emit: Some(choice("form", name)?), ..OutputForm::default() };
        Ok(self)
    }

    /// `xla`, `iree` or `litert`. It replaces any form.
    pub fn target(mut self, name: &str) -> Result<Self> {
        self.0.form = OutputForm { target: Some(name.to_lowercase()), ..OutputForm::default() };
        self.0.check_target().map(|()| self)
    }

    /// The function to quantize, if the module has several.
    pub fn entry(mut self, name: &str) -> Self {
        self.0.model.entry = Some(name.to_owned());
        self
    }

    /// Also quantizes what lies between the units.
    pub fn full_integer(mut self, full_integer: bool) -> Self {
        self.0.full_integer = full_integer;
        self
    }

    /// Also measures each unit for the report, as `--report` does. That takes longer.
    pub fn measure_units(mut self, measure_units: bool) -> Self {
        self.0.evaluation.measure_units = measure_units;
        self
    }

    /// Lets another thread stop [`Self::quantize`], which then returns an error. [`Cancel::is_cancelled`]
    /// tells that error from others.
    pub fn cancelled_by(mut self, cancel: &Cancel) -> Self {
        self.0.caller.cancel = cancel.clone();
        self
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
        let mut options = Options { verify: Some(Verify::Never), ..self.0.clone() };
        let mut samples = samples.into_iter().peekable();
        if samples.peek().is_some() {
            options.calib = vec![Samples::from_arrays("the samples", samples)?];
        }
        options.evaluation.measure_all = true;
        options.machine.threads = NonZeroUsize::new(rayon::current_num_threads());
        let delivery = quantize(module, &options)?.result;
        Ok((delivery.module, delivery.report.ok_or_else(|| error!("this form has no report"))?))
    }
}

fn choice<T: Choice>(what: &str, name: &str) -> Result<T> {
    from_name(name).map_err(|advice| error!("unknown {what} `{name}`").help(advice))
}
