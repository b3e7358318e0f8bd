//! Measures a quantized module, from any tool, against its float original.

use super::context::run_job;
use super::delivery::{runtime_of, verify};
use super::report::ReportFiles;
use super::samples::JobSamples;
use super::{Finished, ModelSource, Report, plan};
use crate::data::Dataset;
use crate::error::{Result, error};
use crate::flag::{self, ENTRY, EVAL};
use crate::ir::{Function, Module};
use crate::model::{Model, units};
use crate::options::spec::Rotate;
use crate::options::{Options, OutputForm, Verify};
use crate::progress::Progress;
use crate::search::Goal;
use crate::targets::mlir::storage::{self, ModuleFile};
use crate::targets::verify::{OnDisk, Trial, Verifier};
use crate::targets::{self, Content, gguf};
use crate::transform::{Loops, Network, rotate};
use crate::wording::list;
use crate::{import, report};

/// Measures `quantized`, from any tool, against its `float` original, on the samples in `options.evaluation.eval`.
/// `target_sqnr` and `max_drop` are gates, and a miss is a shortfall.
pub fn compare(
    float: impl Into<ModelSource>,
    quantized: impl Into<ModelSource>,
    options: &Options,
) -> Result<Finished<Report>> {
    let (float, quantized) = (float.into(), quantized.into());
    run_job(&[&float, &quantized], options, |context| {
        let (names, progress) = ([float.name(), quantized.name()], context.progress);
        let reports = ReportFiles::claim(context)?;
        let file = if let ModelSource::Files(files) = &quantized {
            files.first().filter(|file| file.on_disk().is_some())
        } else {
            None
        };
        let gguf_file = file.map(|file| file.name()).filter(|path| gguf::REGISTRATION.writes(path));
        let float_module = float.read()?;
        let quantized_module = if gguf_file.is_some() { Module::default() } else { quantized.read()? };

        let registration = targets::recorded_in(&quantized_module).or_else(|| targets::native_to(file?.name()));
        let target = registration.map(|target| target.open(&OutputForm::default())).transpose()?;
        let mode = options.verify.unwrap_or(Verify::Never);
        let verifier = Verifier::new(mode, runtime_of(target.as_deref(), file.map(|file| file.name())))?;
        let content = Content::from(if verifier.wants_trial() { quantized_module.clone() } else { Module::default() });

        let messages = &mut context.messages;
        messages.uses(&[flag::EVAL, flag::LABELS, flag::NO_LABELS, flag::VERIFY, flag::TARGET_SQNR, flag::MAX_DROP]);
        let has_default = float_module.entry(options.model.entry.as_deref()).is_ok();
        let in_float = |error: crate::error::Error| error.in_module(&names[0]);
        let float = options.model.whole_network(float_module, Loops::AsLayers, messages).map_err(in_float)?;
        let read = gguf_file.map(|path| gguf::read_model(path, &float)).transpose()?;
        // Units can be compared only in one basis.
        let rotation = rotate::recorded_in(&quantized_module);
        let unrotated = (rotation != Rotate::Off).then(|| float.model.clone());
        let float = float.rotated(rotation, &mut Vec::new()).and_then(Network::fully_folded).map_err(in_float)?;
        let mut measures_units = options.evaluation.measures_units();
        let (weight_bytes, quantized) = match read {
            Some(gguf::ReadModel { model, file_bytes, is_smoothed, warnings }) => {
                messages.warnings.extend(warnings);
                if is_smoothed && std::mem::take(&mut measures_units) {
                    let note = "the file is smoothed, so single units were not measured; the job that made it can";
                    messages.notes.push(note.into());
                }
                (file_bytes, model)
            }
            None => (
                storage::deployed_bytes(&quantized_module)?,
                import_like(&float.model, quantized_module, options.model.entry.as_deref())
                    .map_err(|error| error.in_module(&names[1]))?,
            ),
        };

        let options = &Options { quantize_state: has_narrow_state(&float.model, &quantized), ..options.clone() };
        let samples = JobSamples::load(&float.model, has_default, &[], None, options, messages).map_err(in_float)?;
        let samples = samples.judged().ok_or_else(|| error!("comparing needs samples in {EVAL}").of_usage())?;
        let mut goals = plan::goals(options);
        goals.retain(|goal| !matches!(goal, Goal::Size(_)));
        for goal in &goals {
            goal.check_samples(Some(samples))?;
        }
        if let Some(unrotated) = unrotated {
            report::check_rotation(&unrotated, &float.model, samples, progress)?;
        }
        let trial = verifier.wants_trial().then(|| Trial::new(float.model.clone(), quantized.clone(), Some(samples)));
        let mut figures = compare_models(&float, quantized, Some(samples), measures_units, progress)
            .map_err(|error| error.in_module(names.join(" or ")))?;
        for goal in goals {
            goal.check_baseline(&figures)?;
            let (is_met, verdict) = goal.judge(&figures);
            messages.add_verdict(is_met, verdict);
        }

        if mode != Verify::Never {
            let weights =
                file.filter(|_| gguf_file.is_none()).and_then(|file| ModuleFile::open(file).ok()?.weights_path());
            let on_disk = file.map(|file| OnDisk { file: file.name(), weights: weights.as_deref() });
            let registration = registration.map_or_else(|| targets::lookup(&OutputForm::default(), None), Ok)?;
            let verdict = verify(&verifier, verifier.affordable(trial), on_disk, (&content, registration), context)?;
            figures.verified = verdict.verified();
            context.messages.verdicts.extend(figures.verified.is_none().then(|| verdict.line()));
        }
        let [float_model, quantized_model] = names.clone();
        reports.finish(report::Report { float_model, quantized_model, weight_bytes, ..figures }, context)
    })
}

/// The entry points of `quantized` that `float` has, in the same order.
fn import_like(float: &Model, mut quantized: Module, entry: Option<&str>) -> Result<Model> {
    if !float.is_joined() {
        return import::import(quantized, entry);
    }
    let names: Vec<_> = float.entries().iter().map(|entry| entry.name().to_owned()).collect();
    let order_of = |function: &Function| names.iter().position(|name| *name == function.name);
    for name in &names {
        quantized.entry(Some(name))?;
    }
    for other in quantized.functions.iter_mut().filter(|function| order_of(function).is_none()) {
        other.visibility = Some("private".into());
    }
    quantized.functions.sort_by_key(order_of);
    let model = import::import_all(quantized, &mut Vec::new())?;
    if model.entries().len() != names.len() {
        return Err(error!("not all of {} can be read in the quantized module", list(&names))
            .help(format!("choose one with {ENTRY}")));
    }
    Ok(model)
}

fn has_narrow_state(float: &Model, quantized: &Model) -> bool {
    let elements = |model: &Model| model.function.result_types.iter().map(|ty| ty.scalar()).collect::<Vec<_>>();
    elements(float) != elements(quantized)
}

/// The report on a model that does not come straight from our pipeline, but for that model's size.
pub(super) fn compare_models(
    float: &Network,
    mut quantized: Model,
    samples: Option<&Dataset>,
    measures_units: bool,
    progress: &dyn Progress,
) -> Result<report::Report> {
    let mut report = report::compare(&float.model, &quantized, samples, progress)?;
    units::tag_after(&mut quantized.function, &float.units)?;
    let mut unit_samples = samples.filter(|_| measures_units);
    if unit_samples.is_some() && has_narrow_state(&float.model, &quantized) {
        report
            .notes
            .push("the state is quantized, so single units were not measured; the job that made the module can".into());
        unit_samples = None;
    }
    let labels = targets::labels_in(&quantized.function);
    if labels.is_some() && unit_samples.take().is_some() {
        let note = "the file's layers have other channels than the float model's, so single units were not measured; the job that made it can";
        report.notes.push(note.into());
    }
    report::add_units(&mut report, &float.model, &float.units, &quantized, unit_samples, progress)?;
    for row in &mut report.units {
        labels.as_ref().and_then(|labels| labels.get(&row.name)).inspect(|label| row.relabel(label));
    }
    Ok(report::Report { float_weight_bytes: float.weight_bytes, ..report })
}
