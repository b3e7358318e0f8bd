//! The end of a job that makes a model: its files are written, and it is run in its runtime.

use std::path::Path;
use std::sync::Arc;

use super::context::Context;
use super::files::{ModelFiles, Outputs, is_stream};
use super::report::ReportFiles;
use super::saving::Origin;
use super::{Module, Report, onnx_input};
use crate::error::{Error, Result, error};
use crate::flag::{self, EXTERNAL_WEIGHTS, OUTPUT, TARGET_IREE, TARGET_LITERT, TARGET_ONNXRUNTIME, TARGET_XLA};
use crate::ir;
use crate::options::values::from_name;
use crate::options::{Options, Verify};
use crate::report;
use crate::targets::verify::{OnDisk, Runtime, Trial, Verdict, Verifier};
use crate::targets::{self, Constraints, Content, Registration, Target, Written};

/// What [`quantize`](super::quantize) and [`convert`](super::convert) give.
pub struct Delivery {
    /// In the form that was asked for.
    pub module: Module,
    /// `None` where nothing is measured, as by `convert` and for the instrumented form.
    pub report: Option<Report>,
    /// A spec that gives the same module again, as `write_spec` saves it.
    pub spec: Option<String>,
    /// What the user runs on the written file, if it has to be compiled.
    pub compile_command: Option<String>,
    /// The lines that tell what was made.
    pub(crate) summary: Vec<String>,
    /// Whether the file was run, and what came of that.
    pub(crate) verdict: String,
    pub(crate) has_runtime: bool,
    pub(crate) constraints: Constraints,
}

/// A model that is ready to be delivered.
pub(super) struct Made {
    pub written: Written,
    pub report: Option<report::Report>,
    pub spec: Option<String>,
    /// If the destination wants one.
    pub trial: Option<Trial>,
    /// Ahead of the lines about the file.
    pub summary: Vec<String>,
    pub origin: Option<Origin>,
}

impl From<Written> for Made {
    fn from(written: Written) -> Self {
        Self { written, report: None, spec: None, trial: None, summary: Vec::new(), origin: None }
    }
}

/// Where the result goes. All of it is checked ahead of the work.
pub(super) struct Destination {
    pub registration: &'static Registration,
    pub target: Box<dyn Target>,
    pub verifier: Verifier,
    files: Option<ModelFiles>,
    reports: ReportFiles,
}

impl Options {
    /// Refuses a target that is unknown, or that does not take the other options, and a device or a cluster whose
    /// package is missing. It reads no model.
    pub fn check_target(&self) -> Result<()> {
        super::machines::check_installed(&self.machine)?;
        if self.output.is_none() && self.form.external_weights.is_some() {
            let error = error!("a weights file belongs beside a module");
            return Err(error
                .help(format!("pass {OUTPUT} too, or give {EXTERNAL_WEIGHTS} when you save the result"))
                .of_usage());
        }
        targets::lookup(&self.form, self.output.as_deref())?.open(&self.form)?.check_template()
    }
}

impl Destination {
    pub fn claim(context: &mut Context) -> Result<Self> {
        let Options { output, form, .. } = context.options;
        context.options.check_target()?;
        let registration = targets::lookup(form, output.as_deref())?;
        let target = registration.open(form)?;
        context.messages.uses(&[flag::OUTPUT, flag::TARGET, flag::VERIFY]);
        context.messages.uses(registration.options);

        let weights = form.external_weights.as_deref();
        let files = output.as_ref().map(|path| ModelFiles::claim(&mut context.outputs, path, weights, registration));
        let (files, reports) = (files.transpose()?, ReportFiles::claim(context)?);
        let mode = context.options.verify.map_or_else(usual_verification, Ok)?;
        let runtime = runtime_of(Some(&*target), output.as_deref());
        Ok(Self { registration, verifier: Verifier::new(mode, runtime)?, target, files, reports })
    }

    /// The model as the target has to have it from the start.
    pub fn prepare(&self, module: ir::Module, context: &mut Context) -> Result<ir::Module> {
        if !self.target.constraints().keeps_onnx_tail {
            onnx_input::warn_of_lost_tail(&module, &mut context.messages);
        }
        self.target.with_fixed_sizes(module, context.options.model.entry.as_deref())
    }

    pub fn deliver(self, made: Made, context: &mut Context) -> Result<Delivery> {
        let Made { written, mut report, spec, trial, mut summary, mut origin } = made;
        let trial = self.verifier.affordable(trial.map(|trial| trial.for_file(&written)).transpose()?);
        let Written { mut content, ports, notes, warnings, summary: about_file, unverifiable, .. } = written;
        let trial = trial.and_then(|trial| unverifiable.map_or(Ok(trial), Err));
        context.messages.notes.extend(notes);
        context.messages.warnings.extend(warnings);

        let mut file_bytes = content.file_bytes();
        let output = context.options.output.as_deref();
        if let Some(files) = self.files {
            file_bytes = files.write(&content, &mut context.outputs, &mut context.messages.notes)?.or(file_bytes);
        }
        // The runtime reads the file in its place, and the reports wait for its figure.
        let on_disk = output.map(|file| OnDisk { file, weights: context.options.form.external_weights.as_deref() });
        let verdict = verify(&self.verifier, trial, on_disk, (&content, self.registration), context)?;

        let name = output.map_or("quantized".into(), |path| path.display().to_string());
        if let Some(report) = &mut report {
            report.weight_bytes = file_bytes.unwrap_or(report.weight_bytes);
            (report.quantized_model, report.ports, report.verified) = (name.clone(), ports, verdict.verified());
        }
        let report = report.map(|report| self.reports.finish(report, context)).transpose()?;
        summary.extend(about_file);
        if !context.options.caller.is_one_off {
            // The result outlives the job, and by then a mapped input may have changed.
            let neutral = origin.as_mut().and_then(|origin| origin.neutral.as_mut());
            ir::detach_from_inputs(content.module_mut().into_iter().chain(neutral));
        }
        let origin = origin.map(|origin| Arc::new(Origin { report: report.clone(), ..origin }));
        Ok(Delivery {
            compile_command: output.and_then(|path| self.target.compile_command(&content, path)),
            module: Module { name, content, kept_files: context.kept_files(), origin },
            report,
            spec,
            summary,
            verdict: verdict.line(),
            has_runtime: self.target.runtime().is_some(),
            constraints: self.target.constraints(),
        })
    }
}

fn usual_verification() -> Result<Verify> {
    let Ok(name) = std::env::var("QUANTIZE_VERIFY") else { return Ok(Verify::default()) };
    from_name(&name).map_err(|advice| error!("invalid value {name:?} in QUANTIZE_VERIFY: {advice}").of_usage())
}

/// The one that takes the file at `path` as it is, or why none does.
pub(super) fn runtime_of(target: Option<&dyn Target>, path: Option<&Path>) -> Result<&'static Runtime, String> {
    let runtime = target.and_then(Target::runtime);
    let runtime = runtime.ok_or(format!(
        "no runtime takes this form as it is; see {TARGET_XLA}, {TARGET_IREE}, {TARGET_LITERT} and {TARGET_ONNXRUNTIME}"
    ))?;
    if path.is_some_and(is_stream) { Err("it is a stream".into()) } else { Ok(runtime) }
}

/// Runs the file `on_disk`, or else a temporary one with the `content` that a target has written.
pub(super) fn verify(
    verifier: &Verifier,
    trial: Result<Trial, String>,
    on_disk: Option<OnDisk>,
    (content, target): (&Content, &'static Registration),
    context: &mut Context,
) -> Result<Verdict> {
    let verdict = match on_disk {
        None if trial.is_ok() => {
            let folder = tempfile::tempdir().map_err(|cause| Error::io("write", &std::env::temp_dir(), &cause))?;
            let file = folder.path().join("model").with_extension(target.extensions.last().unwrap_or(&""));
            let outputs = &mut Outputs::new(Vec::new);
            ModelFiles::claim(outputs, &file, None, target)?.write(content, outputs, &mut Vec::new())?;
            verifier.verify(trial, OnDisk { file: &file, weights: None }, context.progress)?
        }
        _ => {
            verifier.verify(trial, on_disk.unwrap_or(OnDisk { file: "".as_ref(), weights: None }), context.progress)?
        }
    };
    context.messages.shortfalls.extend(verdict.shortfall());
    Ok(verdict)
}
