//! The main job: a float module in, a quantized module and its report out.

use super::load::{AnyStatistics, require_weights};
use super::samples::Samples;
use super::{Container, Delivery, Detail, LabelSource, Messages, Request, SampleSource, SpecFile, StatisticsFile};
use super::{idle_flags, scales, tf_compatible, tflite};
use crate::calibrate::Statistics;
use crate::data::{Dataset, SampleOptions};
use crate::error::{Result, error};
use crate::import::{notes_on_new_operations, settle_shardings};
use crate::ir::Module;
use crate::model::Model;
use crate::options::spec::{self, Rotate, Settings};
use crate::pipeline::{Job, Measured, Outcome};
use crate::progress::Progress;
use crate::refine::{Journal, Refinements};
use crate::report::{self, Report};
use crate::rewrite::recipe::Decision;
use crate::search::{self, Quest};
use crate::syntax;
use crate::targets::litert;
use crate::targets::mlir::bench::Compiler;
use crate::targets::mlir::lower::{self, Form, Output};
use crate::targets::mlir::storage;
use crate::targets::verify::Trial;
use crate::transform::{Evidence, Loops, Network};
use crate::wording::count;

/// Enough for the closing SQNR, and few enough to cost nothing beside calibration.
const SUMMARY_SAMPLES: usize = 4;

pub fn quantize(module: Module, request: &Request, progress: &dyn Progress) -> Result<Delivery> {
    let mut delivery = if request.tf_compatible {
        tf_compatible::quantize(module, request, progress)?
    } else if request.output.form() == Form::Instrumented {
        instrument(module, request)?
    } else {
        quantize_units(module, request, progress)?
    };
    if let Some(options) = request.output.tflite {
        let module = std::mem::take(&mut delivery.module);
        let file = tflite::export(module, request.model.entry.as_deref(), options, &mut delivery.messages);
        // A unit that stays float by surprise is the likely cause of a refusal.
        let file = file.map_err(|error| {
            delivery.messages.warnings.iter().fold(error, |error, warning| error.note(warning.clone()))
        })?;
        if let Some(report) = &mut delivery.report {
            (report.weight_bytes, report.ports) = (file.bytes.len() as u64, file.ports.clone());
        }
        delivery.trial = delivery.trial.map(|trial| trial.for_tflite(&file, options)).transpose()?;
        delivery.tflite = Some(file);
    } else {
        delivery.messages.notes.extend(settle_shardings(&mut delivery.module, request.output.has_shardings())?);
        delivery.messages.notes.extend(notes_on_new_operations(&delivery.module));
    }
    delivery.messages.remove_repeats();
    if let Some(report) = &mut delivery.report {
        delivery.messages.notes.append(&mut report.notes);
        report.notes = delivery.messages.all();
        delivery.messages.warnings.extend(report.warnings_of_lost_parts());
    }
    Ok(delivery)
}

fn instrument(module: Module, request: &Request) -> Result<Delivery> {
    let mut messages = Messages { warnings: idle_flags::when_instrumenting(request), ..Messages::default() };
    let module = request.model.network(module, &mut messages)?.instrumented()?.into_module();
    Ok(Delivery { module, messages, ..Delivery::default() })
}

fn quantize_units(module: Module, request: &Request, progress: &dyn Progress) -> Result<Delivery> {
    let (output, mut messages) = (request.output, Messages::default());

    // All that can be refused is refused before the long work.
    let tuner = output.target.filter(|_| request.tune).map(Compiler::find).transpose()?;
    let loops =
        if request.statistics.as_ref().is_some_and(|file| !file.has_layers()) { Loops::Whole } else { Loops::AsLayers };
    let has_default = module.entry(request.model.entry.as_deref()).is_ok();
    let mut network = request.model.whole_network(module, loops, &mut messages)?;
    output.check_operations(&network.model.function)?;
    if output.tflite.is_some() {
        litert::check(&network.model)?;
    }
    let restated = SpecFile::restate(request.spec.as_ref(), &network, &mut messages)?;
    let mut settings = restated.spec.resolve(&request.flags, &network.units)?;
    if let Some(options) = output.tflite {
        tflite::check_scales(&settings, options)?;
    }
    let unrotated = (settings.rotate != Rotate::Off).then(|| network.model.clone());
    if unrotated.is_some() {
        check_rotation(request, &network, &settings, restated.spec.is_full_integer())?;
        network = network.rotated(settings.rotate, &mut messages.notes)?;
    }
    let statistics = match &request.statistics {
        Some(file) => statistics_for(&mut network, file, &settings, &mut messages)?,
        None => None,
    };
    if settings.default.activations.is_none() {
        require_weights(&network)?;
    }
    let from_spec = restated.samples.filter(|_| request.statistics.is_none()).map(SampleSource::Files);
    let calibration = request.calibration.as_ref().or(from_spec.as_ref());
    let callee = request.model.callee(&network.model, has_default);
    let column_order = statistics.and_then(|statistics| statistics.column_order.clone());
    let sample_options = SampleOptions { column_order, ..request.sample_options.clone() };
    let samples = Samples::load(callee, calibration, &request.evaluation, &sample_options, &mut messages)?;
    if let Some((unrotated, samples)) = unrotated.zip(samples.judged()) {
        report::check_rotation(&unrotated, &network.model, samples, progress)?;
    }
    if let Some(samples) = samples.judged() {
        lower::record_sample_shapes(&mut network.model, samples, output)?;
    }
    lower::check_open_sizes(&network.model, output, &request.open_sizes)?;
    let flags = scales::flags_for(&mut network, &samples, request, &restated.spec, &mut messages)?;
    settings = restated.spec.resolve(&flags, &network.units)?;
    scales::explain(&network, &flags, &restated.spec, &settings, &mut messages)?;
    if settings.default.is_dynamic() {
        require_weights(&network)?;
    }
    if let Some(goal) = request.goal {
        let judged = goal.check_samples(samples.judged())?;
        goal.check_baseline(&report::baseline(&network.model, &goal.baseline_samples(judged), progress)?)?;
    }
    let context = idle_flags::Context { request, spec: &restated.spec, units: &network.units, settings: &settings };
    messages.warnings.extend(context.when_quantizing(&network.model.function, samples.calibration.is_some()));

    let job = Job {
        evidence: Evidence { samples: samples.calibration.as_ref(), statistics },
        full_integer: request.full_integer
            || restated.spec.is_full_integer()
            || (output.tflite.is_some() && !settings.has_dynamic()),
        quantize_state: request.quantize_state,
        refinements: Refinements::default().without(&request.without),
        journal: request.journal.as_ref(),
        output,
        tuner: tuner.as_ref(),
        progress,
    };
    let checked_on = samples_to_measure(&network, &samples, request);
    let (measured, search) = match request.goal {
        None => (job.deliver(network, settings, checked_on.as_ref())?, None),
        Some(goal) => {
            let (spec, evaluation) = (&restated.spec, samples.evaluation.as_ref());
            let size_on_disk = &|model: &Model| size_on_disk(model, request);
            let is_text = request.container == Container::Text && output.tflite.is_none();
            let (outcome, finding) =
                search::search(&job, network, Quest { spec, flags: &flags, goal, evaluation, size_on_disk, is_text })?;
            messages.add_verdict(finding.is_met, finding.verdict);
            let mut measured = job.measure(outcome, checked_on.as_ref())?;
            measured.report.weight_bytes = finding.weight_bytes.unwrap_or(measured.report.weight_bytes);
            (job.judged(measured, checked_on.as_ref())?, Some(finding.report))
        }
    };
    let measured = settle_doubts(&job, measured, samples.judged())?;
    let Measured { outcome, model: delivered, mut report, notes, warnings, failure } = measured;
    let lowering_notes: Vec<_> = notes.iter().filter(|note| !outcome.recipe.notes.contains(note)).cloned().collect();
    messages.notes.extend(notes);
    messages.notes.extend(request.journal.iter().flat_map(Journal::notes));
    messages.warnings.extend(warnings);
    messages.shortfalls.extend(failure);
    warn_of_surprises(&outcome, &mut messages.warnings);
    if let Some(calibration) = &samples.calibration
        && look_all_the_same(calibration)?
    {
        messages
            .warnings
            .push("the calibration samples look all the same, so real inputs may not fit the ranges".into());
    }

    outcome.add_units(
        &mut report,
        checked_on.as_ref().filter(|_| request.evaluation.detail == Detail::Units),
        progress,
    )?;
    let report = Report { search, evaluated_on_calibration_samples: samples.judges_on_calibration()?, ..report };
    let mut trial =
        request.wants_trial.then(|| Trial::new(outcome.float.model.clone(), delivered.clone(), samples.judged()));
    // Samples may have any sizes, so the figures are those of the module with open ones.
    let module = if lower::needs_fixed_sizes(&outcome.neutral, output, &request.open_sizes) {
        let (module, notes) =
            lower::lower_for_fixed_sizes(outcome.lowered(Output::default())?.0, output, &request.open_sizes)?;
        messages.notes.retain(|note| !lowering_notes.contains(note));
        messages.notes.extend(notes);
        trial = trial.map(|trial| trial.for_fixed_sizes(&module)).transpose()?;
        module
    } else {
        delivered.into_module()
    };
    Ok(Delivery {
        trial,
        module,
        report: Some(report),
        spec: Some(spec::record(&outcome.float.units, &outcome.settings, job.full_integer)),
        still_float: still_float(&outcome),
        prepared: None,
        tflite: None,
        messages,
    })
}

/// A few samples may suggest that a part of an output is lost, or all of it. Only more of them can tell.
fn settle_doubts(job: &Job, measured: Measured, samples: Option<&Dataset>) -> Result<Measured> {
    const SETTLING_SAMPLES: usize = 96;
    let is_in_doubt = measured.failure.is_some() || measured.report.outputs.iter().any(|output| output.is_in_doubt);
    // A run of calls has many rows, and takes long.
    let can_tell =
        |all: &&Dataset| all.calling().is_none() && all.len().min(SETTLING_SAMPLES) > measured.report.samples;
    let Some(more) = samples.filter(|_| is_in_doubt).filter(can_tell).map(|all| all.spread(SETTLING_SAMPLES)) else {
        return Ok(measured);
    };
    let Measured { outcome, report: first, notes, warnings, .. } = measured;
    let mut again = Job { tuner: None, ..*job }.measure(outcome, Some(&more))?;
    again.report.weight_bytes = first.weight_bytes;
    job.judged(Measured { notes, warnings, ..again }, Some(&more))
}

/// Ranges that were measured on the model as it is do not hold for its rotated channels.
fn check_rotation(request: &Request, network: &Network, settings: &Settings, is_full_integer: bool) -> Result<()> {
    let has_fixed_range = settings.units.iter().any(|own| own.activations.is_some_and(|inputs| inputs.range.is_some()));
    let has_casts = network.model.function.operations().iter().any(|op| !op.quant().is_empty() || op.is_dequantize());
    if request.statistics.is_some() || has_fixed_range || has_casts {
        return Err(error!(
            "a rotation changes the ranges that --stats, a spec's `range` or the module's own casts give"
        )
        .help("start from the float model and pass --calib PATH, or leave out --rotate"));
    }
    let output = request.output;
    let needs_integers =
        request.full_integer || is_full_integer || output.needs_full_integer() || output.tflite.is_some();
    if settings.rotate == Rotate::RunTime && (needs_integers || output.form() == Form::Stats) {
        return Err(error!(
            "--rotate run-time adds float products, which --full-integer, LiteRT and --emit stats have no place for"
        )
        .help("use --rotate folded"));
    }
    Ok(())
}

/// Of a whole .tflite or bytecode file, and else of the weights in a file of their own.
fn size_on_disk(model: &Model, request: &Request) -> Result<u64> {
    let mut module = model.clone().into_module();
    if let Some(options) = request.output.tflite {
        let file = tflite::export(module, request.model.entry.as_deref(), options, &mut Messages::default())?;
        return Ok(file.bytes.len() as u64);
    }
    if request.container != Container::Bytecode {
        return storage::size_outside(module);
    }
    storage::pack_in_place(&mut module)?;
    search::written_bytes(|writer| syntax::write_bytecode(&module, writer))
}

/// Our own statistics go to the pipeline. TensorFlow's become stats ops in `network`.
fn statistics_for<'a>(
    network: &mut Network,
    file: &'a StatisticsFile,
    settings: &Settings,
    messages: &mut Messages,
) -> Result<Option<&'a Statistics>> {
    let path = file.path.display();
    match &file.content {
        AnyStatistics::Own(own) if !own.fingerprint.matches(network.fingerprint) => {
            Err(Statistics::of_another_model().in_file(path))
        }
        AnyStatistics::Own(own) => {
            if let Some(missing) = own.shards.describe_missing() {
                messages.warnings.push(format!("{path} lacks {missing}, so its ranges may be too narrow"));
            }
            Ok(Some(own))
        }
        AnyStatistics::TensorFlow(map) => {
            map.apply(network, settings).map_err(|error| error.in_file(path))?;
            Ok(None)
        }
    }
}

fn samples_to_measure(network: &Network, samples: &Samples, request: &Request) -> Option<Dataset> {
    let detail = request.evaluation.detail;
    let is_labelled = matches!(request.evaluation.labels, LabelSource::Named(_));
    let few_suffice =
        samples.evaluation.is_none() && detail == Detail::Summary && !is_labelled && !network.can_leave_a_domain();
    samples.judged().map(|all| all.spread(if few_suffice { SUMMARY_SAMPLES } else { all.len() }))
}

fn still_float(outcome: &Outcome) -> Option<Vec<(String, usize)>> {
    let kinds = &outcome.recipe.between.as_ref()?.tensors.still_float;
    Some(kinds.iter().map(|(name, count)| (name.to_string(), *count)).collect())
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
