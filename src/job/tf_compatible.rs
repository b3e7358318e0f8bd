//! The main job under `--tf-compatible`, which only adds to the module as it was written.

use super::compare::compare_models;
use super::load::AnyStatistics;
use super::samples::Samples;
use super::{Delivery, Detail, LabelSource, Messages, Request, SampleSource, SpecFile, idle_flags};
use crate::error::{Result, bail, error};
use crate::import;
use crate::ir::{CastDialect, Module};
use crate::model::weight_bytes;
use crate::options::spec::{Setting, Spec};
use crate::pipeline::unfitness;
use crate::progress::Progress;
use crate::report::Report;
use crate::targets::mlir::lower::{self, Form, Output};
use crate::targets::tensorflow::{Findings, Preparation, Ranges, Survey, prepare};
use crate::targets::verify::Trial;
use crate::transform::Network;

/// What a look at the module has shown.
struct Groundwork {
    usual: Setting,
    findings: Findings,
    /// `None` if the module cannot be imported.
    float: Option<(Network, Samples)>,
}

pub fn quantize(module: Module, request: &Request, progress: &dyn Progress) -> Result<Delivery> {
    let (entry, output, mut messages) = (request.model.entry.as_deref(), request.output, Messages::default());
    if output.form() == Form::Instrumented {
        bail!("--tf-compatible has no instrumented form; calibrate with --calib");
    }
    let mut module = request.model.with_weights(module)?;
    let needs_survey = request.spec.is_some()
        || request.calibration.is_some()
        || request.statistics.is_some()
        || entry.is_some()
        || is_measured(request);
    let groundwork = match Survey::new(&module, entry) {
        Ok(survey) => with_survey(survey, request, &mut messages, progress)?,
        Err(error) if needs_survey => return Err(error),
        Err(error) => {
            messages.notes.push(format!("only the module's own stats ops and constants are used: {}", error.message()));
            without_survey(request, &mut messages)?
        }
    };

    let written_dialect = module.functions.iter().find_map(CastDialect::used_by);
    let preparation = Preparation {
        usual: groundwork.usual,
        findings: &groundwork.findings,
        has_spec: request.spec.is_some(),
        dialect: output.dialect.or(written_dialect).unwrap_or(CastDialect::Quantfork),
        stats_only: output.form() == Form::Stats,
    };
    let prepared = prepare(&mut module, &preparation)?;

    let mut report = match &groundwork.float {
        Some((float, samples)) if is_measured(request) => Some(measure(float, &module, samples, request, progress)?),
        _ => None,
    };
    let mut trial = None;
    if !matches!(output.form(), Form::Stats | Form::Qcast) {
        let mut model = import::import(module, entry)?;
        messages.notes.extend(lower::lower(&mut model, output)?);
        if let Some((float, samples)) = groundwork.float.as_ref().filter(|_| request.wants_trial) {
            trial = Some(Trial::new(float.model.clone(), model.clone(), samples.judged()));
        }
        module = model.into_module();
    }
    if let (Some(report), Some((float, _))) = (&mut report, &groundwork.float) {
        report.weight_bytes = weight_bytes(&module);
        messages.shortfalls.extend(unfitness(float, report));
    }
    Ok(Delivery { module, report, prepared: Some(prepared), trial, messages, ..Delivery::default() })
}

/// Whether the user has asked for figures.
pub fn is_measured(request: &Request) -> bool {
    let evaluation = &request.evaluation;
    evaluation.samples.is_some()
        || evaluation.detail != Detail::Summary
        || matches!(evaluation.labels, LabelSource::Named(_))
}

fn with_survey(
    survey: Survey,
    request: &Request,
    messages: &mut Messages,
    progress: &dyn Progress,
) -> Result<Groundwork> {
    let network = &survey.network;
    let restated = SpecFile::restate(request.spec.as_ref(), network, messages)?;
    let settings = restated.spec.resolve(&request.flags, &network.units)?;

    let has_ranges =
        request.statistics.is_some() || network.model.function.operations().iter().any(|op| op.quant() == "stats");
    let from_spec = restated.samples.filter(|_| !has_ranges).map(SampleSource::Files);
    let calibration = request.calibration.as_ref().or(from_spec.as_ref());
    let samples = Samples::load(
        request.model.callee(&network.model, true),
        calibration,
        &request.evaluation,
        &request.sample_options,
        messages,
    )?;
    let context = idle_flags::Context { request, spec: &restated.spec, units: &network.units, settings: &settings };
    messages.warnings.extend(context.when_tf_compatible(samples.calibration.is_some())?);

    let ranges = match (request.statistics.as_ref().map(|file| &file.content), &samples.calibration) {
        (Some(AnyStatistics::Own(_)), _) => {
            let error = error!("--tf-compatible takes only TensorFlow's statistics files");
            return Err(error.help("pass the samples with --calib"));
        }
        (Some(AnyStatistics::TensorFlow(statistics)), _) => Ranges::Statistics(statistics),
        (None, Some(samples)) => Ranges::Samples(samples, progress),
        (None, None) => Ranges::Written,
    };
    let findings = survey.findings(&settings, ranges)?;
    Ok(Groundwork { usual: settings.default, findings, float: Some((survey.network, samples)) })
}

/// Where the stats ops are there, a module that cannot be imported is prepared all the same.
fn without_survey(request: &Request, messages: &mut Messages) -> Result<Groundwork> {
    let spec = Spec::default();
    let settings = spec.resolve(&request.flags, &[])?;
    let context = idle_flags::Context { request, spec: &spec, units: &[], settings: &settings };
    messages.warnings.extend(context.when_tf_compatible(false)?);
    messages.warnings.extend(request.sample_options.unused_by(&[]));
    Ok(Groundwork { usual: settings.default, findings: Findings::new(), float: None })
}

fn measure(
    float: &Network,
    prepared: &Module,
    samples: &Samples,
    request: &Request,
    progress: &dyn Progress,
) -> Result<Report> {
    let mut model = import::import(prepared.clone(), request.model.entry.as_deref())?;
    if request.output.form() != Form::Stats {
        lower::lower(&mut model, Output::default())?;
    }
    let report = compare_models(float, model, samples.judged(), request.evaluation.detail, progress)?;
    Ok(Report { evaluated_on_calibration_samples: samples.judges_on_calibration()?, ..report })
}
