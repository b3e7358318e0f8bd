//! The main job: a float model in, a quantized one and its report out.

use std::collections::HashMap;

use super::context::{Context, run_job};
use super::delivery::{Destination, Made};
use super::files::{OutputKind, container_of, is_stream};
use super::plan::{self, Plan};
use super::samples::JobSamples;
use super::saving::{InputVersions, Origin};
use super::{Delivery, Finished, Messages, ModelSource, onnx_input, tf_compatible};
use crate::data::Dataset;
use crate::error::{Result, error};
use crate::flag::{self, EMIT_INSTRUMENTED, REPORT, WRITE_SPEC};
use crate::ir::Module;
use crate::model::units::{IntegerScope, Unit};
use crate::options::Options;
use crate::options::spec::{self, Effort, Refinement, Settings};
use crate::pipeline::{Job, Measured, Outcome};
use crate::refine::{Journal, Refinements};
use crate::report::{Report, render};
use crate::rewrite::QuantizedModel;
use crate::rewrite::recipe::{Decision, Encoding};
use crate::search::{self, Goal, SearchRequest};
use crate::solve::Method;
use crate::targets::verify::Trial;
use crate::targets::{self, Product, Target};
use crate::transform::{CalibrationData, Network};
use crate::wording::count;

/// Enough for the closing SQNR, and few enough to cost nothing beside calibration.
const SUMMARY_SAMPLES: usize = 4;

/// Quantizes `model` on the samples in `options.calib`, and measures what that costs. It writes the files that the
/// options name, each whole or not at all, and never over an input.
pub fn quantize(model: impl Into<ModelSource>, options: &Options) -> Result<Finished<Delivery>> {
    let model = model.into();
    let options = &options.for_model(&model);
    run_job(&[&model], options, |context| {
        let destination = Destination::claim(context)?;
        let (target, inputs) = (&*destination.target, InputVersions::now(context));
        let is_instrumented = target.constraints().product == Product::Instrumented;
        if is_instrumented && (options.write_spec.is_some() || !options.evaluation.report.is_empty()) {
            return Err(error!("{REPORT} and {WRITE_SPEC} describe one quantized model")
                .help(format!("leave out {EMIT_INSTRUMENTED}")));
        }
        let spec_file =
            options.write_spec.as_ref().map(|path| context.outputs.claim(path, OutputKind::Spec)).transpose()?;
        // An interrupted job resumes from a folder beside its output.
        let folder =
            options.output.as_ref().filter(|path| !is_stream(path)).map(|path| path.with_added_extension("partial"));
        let journal = folder.clone().map(Journal::new);

        let (mut made, Kept { neutral, encodings }) = model.with_module(|module| {
            onnx_input::refuse_to_round_twice(&module)?;
            let module = destination.prepare(module, context)?;
            if options.tf_compatible {
                Ok((tf_compatible::quantize(module, &destination, context)?, Kept::default()))
            } else if is_instrumented {
                Ok((instrument(module, target, context)?, Kept::default()))
            } else {
                quantize_units(module, &destination, journal.as_ref(), context)
            }
        })?;
        if let Some(report) = &mut made.report {
            report.float_model = model.name();
        }
        let (registration, constraints) = (destination.registration, target.constraints());
        made.origin = (!options.caller.is_one_off).then(|| {
            let (model, options) = (model.clone(), options.clone());
            Origin { model, options, registration, constraints, neutral, encodings, report: None, inputs }
        });

        context.messages.uses(&[flag::WRITE_SPEC]);
        let delivery = destination.deliver(made, context)?;
        if let Some((mut file, spec)) = spec_file.zip(delivery.spec.as_ref()) {
            file.write_bytes(spec)?;
            file.finish()?;
        }
        folder.inspect(|folder| Journal::remove(folder));
        Ok(delivery)
    })
}

impl Options {
    /// These options, with the model's own format as the target if they name no form and no file.
    pub(crate) fn for_model(&self, model: &ModelSource) -> Self {
        let mut options = self.clone();
        if let (ModelSource::Files(files), None, None, false) =
            (model, &self.output, self.form.emit, self.tf_compatible)
        {
            let native = files.first().and_then(|file| targets::native_to(file.name()));
            options.form.target = options.form.target.or(native.map(|target| target.name.to_owned()));
        }
        options
    }
}

pub(super) fn instrument(module: Module, target: &dyn Target, context: &mut Context) -> Result<Made> {
    let network = context.options.model.unnamed().network(module, &mut context.messages)?;
    let model = QuantizedModel::read(network.instrumented()?)?;
    Ok(target.write(&model, target.lower(&model)?)?.into())
}

/// What a result's [`Origin`] keeps of the pipeline's outcome.
#[derive(Default)]
struct Kept {
    neutral: Option<Module>,
    encodings: HashMap<String, Encoding>,
}

fn quantize_units(
    module: Module,
    destination: &Destination,
    journal: Option<&Journal>,
    context: &mut Context,
) -> Result<(Made, Kept)> {
    let (target, options, progress) = (&*destination.target, context.options, context.progress);
    let tuner = options.tune.then(|| target.compiler()).transpose()?;
    let Plan { network, samples, statistics, flags, spec, settings, scope, goal } =
        plan::resolve(module, target, context)?;
    let messages = &mut context.messages;

    let job = Job {
        calibration: CalibrationData { samples: samples.calibration.as_ref(), statistics: statistics.as_ref() },
        scope,
        quantize_state: options.quantize_state,
        refinements: Refinements::default().without(&options.without),
        journal,
        target,
        tuner: tuner.as_deref(),
        progress,
    };
    let checked_on = samples_to_measure(&network, &samples, options);
    progress.expect(&expected_stages(&job, &settings, goal, options));
    let (measured, search) = match goal {
        None => (job.deliver(network, settings, checked_on.as_ref())?, None),
        Some(goal) => {
            let container = container_of(options);
            let request =
                SearchRequest { spec: &spec, flags: &flags, goal, evaluation: samples.evaluation.as_ref(), container };
            let (outcome, finding) = search::search(&job, network, request)?;
            messages.add_verdict(finding.is_met, finding.verdict);
            let mut measured = job.measure(outcome, checked_on.as_ref())?;
            measured.report.weight_bytes = finding.weight_bytes.unwrap_or(measured.report.weight_bytes);
            (job.judged(measured, checked_on.as_ref())?, Some(finding.report))
        }
    };
    let Measured { outcome, quantized, lowered, mut report, notes, warnings, failure } =
        settle_doubts(&job, measured, samples.judged())?;
    messages.notes.extend(notes);
    messages.notes.extend(journal.into_iter().flat_map(Journal::notes));
    messages.warnings.extend(warnings);
    messages.shortfalls.extend(failure);
    warn_of_surprises(&outcome, &mut messages.warnings);
    if samples.calibration.as_ref().map_or(Ok(false), look_all_the_same)? {
        let warning = "the calibration samples look all the same, so real inputs may not fit the ranges";
        messages.warnings.push(warning.into());
    }
    record_use(&job, &outcome, options, messages);
    if goal.is_some() {
        // The search has replaced the settings that it started from.
        messages.uses(&[flag::PRESET, flag::WEIGHT_GRANULARITY, flag::CALIB]);
    }

    outcome.add_units(&mut report, checked_on.as_ref().filter(|_| options.evaluation.measures_units()), progress)?;
    let report = Report { search, evaluated_on_calibration_samples: samples.judges_on_calibration()?, ..report };
    let trial = destination.verifier.wants_trial();
    let trial = trial.then(|| Trial::new(outcome.float.model.clone(), lowered.model.clone(), samples.judged()));
    let spec = spec::record(&outcome.float.units, &outcome.settings, scope == IntegerScope::Everything);
    let still_float = still_float_line(&outcome).filter(|_| target.constraints().integer_scope == IntegerScope::Units);
    let encoding_of = |unit: &Unit| Some((unit.name.clone(), outcome.recipe.encoding(unit.id)?.clone()));
    let encodings = outcome.float.units.iter().filter_map(encoding_of).collect();
    drop(outcome);

    // A unit that stays float by surprise is the likely cause of a refusal.
    let written = target.write(&quantized, lowered);
    let written =
        written.map_err(|error| messages.warnings.iter().fold(error, |error, warning| error.note(warning)))?;
    let neutral = match target.constraints().product {
        Product::Casts => written.content.module().cloned(),
        Product::Lowered if !options.caller.is_one_off => Some(quantized.graph.into_module()),
        _ => None,
    };
    let summary = Vec::from_iter(still_float);
    Ok((
        Made { written, report: Some(report), spec: Some(spec), trial, summary, origin: None },
        Kept { neutral, encodings },
    ))
}

/// With their usual costs, for the progress bar.
fn expected_stages(job: &Job, settings: &Settings, goal: Option<Goal>, options: &Options) -> Vec<(&'static str, f64)> {
    let is_refined = job.calibration.samples.is_some() && settings.effort != Some(Effort::Quick);
    let mut stages = vec![("Solving", 1.0), ("Comparing", 2.0)];
    stages.extend((settings.has_static() && options.stats.is_none()).then_some(("Calibrating", 4.0)));
    stages.extend(is_refined.then_some(("Refining", 20.0)));
    if goal.is_some() {
        stages = [&stages[..], &stages, &[("Weighing units", 6.0)]].concat();
    }
    stages.extend(options.evaluation.measures_units().then_some(("Measuring units", 6.0)));
    stages
}

/// Records the options that have had a part in `outcome`.
fn record_use(job: &Job, outcome: &Outcome, options: &Options, messages: &mut Messages) {
    let Outcome { settings, has_measured_ranges, .. } = outcome;
    let writes_weights = job.target.constraints().product != Product::Ranges;
    let shows_figures = writes_weights || options.evaluation.measures_units();
    let is_refined = settings.effort > Some(Effort::Quick);
    let is_taken = |step: &Refinement| match step {
        Refinement::Polish => settings.effort == Some(Effort::High),
        Refinement::Ranges => is_refined && settings.has_static() && job.scope != IntegerScope::Everything,
        _ => is_refined,
    };
    let reads_calibration = is_refined
        || job.quantize_state
        || (*has_measured_ranges && options.stats.is_none())
        || (shows_figures && options.evaluation.eval.is_empty());
    let follows_method = *has_measured_ranges || options.precision.method.is_some_and(Method::fits_weights_too);

    let has_effect = |option: &&flag::Flag| match **option {
        flag::WEIGHT_GRANULARITY | flag::GROUP_SIZE => writes_weights,
        flag::METHOD => follows_method,
        _ => true,
    };
    messages.uses(&settings.flags_in_effect.iter().filter(has_effect).copied().collect::<Vec<_>>());
    messages.uses(&[flag::TUNE, flag::QUANTIZE_STATE]);
    for (flags, is_used) in [
        (&[flag::CALIB][..], reads_calibration),
        (&[flag::STATS], *has_measured_ranges),
        (&[flag::EFFORT], settings.effort == options.effort),
        (&[flag::WITHOUT], options.without.iter().any(is_taken)),
        (&[flag::FULL_INTEGER], settings.has_static()),
        (&[flag::EVAL], shows_figures),
        (
            &[flag::LABELS, flag::NO_LABELS],
            shows_figures && (job.calibration.samples.is_some() || !options.evaluation.eval.is_empty()),
        ),
    ] {
        if is_used {
            messages.uses(flags);
        }
    }
}

/// A few samples may suggest that a part of an output is lost, or all of it. Only more of them can tell.
fn settle_doubts(job: &Job, measured: Measured, samples: Option<&Dataset>) -> Result<Measured> {
    /// Most doubts come from one channel among many whose few values are alike by chance, and go with the first step.
    const STEPS: [usize; 2] = [3 * SUMMARY_SAMPLES, 96];
    let steps = if measured.failure.is_some() { &STEPS[1..] } else { &STEPS[..] };
    steps.iter().try_fold(measured, |measured, &count| measured_again_if_in_doubt(job, measured, samples, count))
}

fn measured_again_if_in_doubt(
    job: &Job,
    measured: Measured,
    samples: Option<&Dataset>,
    count: usize,
) -> Result<Measured> {
    let is_in_doubt = measured.failure.is_some() || measured.report.outputs.iter().any(|output| output.is_in_doubt);
    // A run of calls has many rows, and takes long.
    let can_tell = |all: &&Dataset| all.calling().is_none() && all.len().min(count) > measured.report.samples;
    let Some(more) = samples.filter(|_| is_in_doubt).filter(can_tell).map(|all| all.spread(count)) else {
        return Ok(measured);
    };
    let Measured { outcome, report: first, notes, warnings, .. } = measured;
    let mut again = Job { tuner: None, ..*job }.measure(outcome, Some(&more))?;
    again.report.weight_bytes = first.weight_bytes;
    job.judged(Measured { notes, warnings, ..again }, Some(&more))
}

fn samples_to_measure(network: &Network, samples: &JobSamples, options: &Options) -> Option<Dataset> {
    let evaluation = &options.evaluation;
    let asks_for_more = evaluation.measures_units() || evaluation.measure_all || evaluation.labels.is_some();
    let few_suffice = samples.evaluation.is_none() && !asks_for_more && !network.can_leave_a_domain();
    samples.judged().map(|all| all.spread(if few_suffice { SUMMARY_SAMPLES } else { all.len() }))
}

fn still_float_line(outcome: &Outcome) -> Option<String> {
    let kinds = &outcome.recipe.between.as_ref()?.tensors.still_float;
    let kinds: Vec<_> = kinds.iter().map(|(name, count)| (name.to_string(), *count)).collect();
    Some(format!("Still float between units: {}", render::counted(&kinds, "nothing")))
}

fn warn_of_surprises(outcome: &Outcome, warnings: &mut Vec<String>) {
    let decisions = &outcome.recipe.decisions;
    for (unit, decision) in outcome.float.units.iter().zip(decisions) {
        if let Decision::Float(reason) = decision
            && reason.is_surprise()
        {
            warnings.push(format!("{} stays float: {}", unit.name, reason.text()));
        }
    }
    let kept = decisions.iter().filter(|decision| matches!(decision, Decision::Kept)).count();
    if kept > 0 && kept == decisions.len() {
        let warning = "the input is quantized already, so no setting applies and the figures compare it with itself; \
                       start from the float model, or change the form with `quantize convert`";
        warnings.push(warning.to_owned());
    } else if kept > 0 {
        warnings.push(format!("the input has {} quantized already, to which no setting applies", count(kept, "unit")));
    }
    if decisions.iter().all(|decision| matches!(decision, Decision::Float(_))) {
        warnings.push("no dot, convolution or embedding was quantized".to_owned());
    }
}

fn look_all_the_same(samples: &Dataset) -> Result<bool> {
    let few = samples.spread(SUMMARY_SAMPLES);
    let first = few.load(0)?.inputs;
    for number in 1..few.len() {
        if few.load(number)?.inputs != first {
            return Ok(false);
        }
    }
    Ok(few.len() > 1)
}
