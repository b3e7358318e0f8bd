//! Measures a quantized module, from any tool, against its float original.

use super::samples::Samples;
use super::{Comparison, Detail, Messages};
use crate::data::Dataset;
use crate::error::{Result, error};
use crate::import;
use crate::ir::{Function, Module};
use crate::model::{Model, units};
use crate::options::spec::Rotate;
use crate::progress::Progress;
use crate::report::{self, Report};
use crate::targets::mlir::storage;
use crate::targets::verify::Trial;
use crate::transform::{Loops, Network, rotate};
use crate::wording::list;

pub fn compare(
    float: Module,
    quantized: Module,
    comparison: &Comparison,
    progress: &dyn Progress,
) -> Result<(Report, Messages, Option<Trial>)> {
    let Comparison { names: [float_name, quantized_name], model, evaluation, sample_options, goals, wants_trial } =
        comparison;
    let mut messages = Messages::default();
    let has_default = float.entry(model.entry.as_deref()).is_ok();
    let float =
        model.whole_network(float, Loops::AsLayers, &mut messages).map_err(|error| error.in_module(float_name))?;
    let weight_bytes = storage::deployed_bytes(&quantized)?;
    // Units can be compared only in one basis.
    let rotation = rotate::recorded_in(&quantized);
    let unrotated = (rotation != Rotate::Off).then(|| float.model.clone());
    let float = float.rotated(rotation, &mut Vec::new()).and_then(Network::fully_folded);
    let float = float.map_err(|error| error.in_module(float_name))?;
    let quantized = import_like(&float.model, quantized, model.entry.as_deref())
        .map_err(|error| error.in_module(quantized_name))?;

    let samples =
        Samples::load(model.callee(&float.model, has_default), None, evaluation, sample_options, &mut messages)
            .map_err(|error| error.in_module(float_name))?;
    for goal in goals {
        goal.check_samples(samples.judged())?;
    }
    if let Some((unrotated, samples)) = unrotated.zip(samples.judged()) {
        report::check_rotation(&unrotated, &float.model, samples, progress)?;
    }
    let trial = wants_trial.then(|| Trial::new(float.model.clone(), quantized.clone(), samples.judged()));
    let mut report = compare_models(&float, quantized, samples.judged(), evaluation.detail, progress)
        .map_err(|error| error.in_module(format!("{float_name} or {quantized_name}")))?;

    for goal in goals {
        goal.check_baseline(&report)?;
        let (is_met, verdict) = goal.judge(&report);
        messages.add_verdict(is_met, verdict);
    }
    messages.notes.append(&mut report.notes);
    let (float_model, quantized_model, notes) = (float_name.clone(), quantized_name.clone(), messages.all());
    messages.warnings.extend(report.warnings_of_lost_parts());
    Ok((Report { float_model, quantized_model, weight_bytes, notes, ..report }, messages, trial))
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
        return Err(
            error!("not all of {} can be read in the quantized module", list(&names)).help("choose one with --entry")
        );
    }
    Ok(model)
}

/// The report on a model that does not come straight from our pipeline, but for that model's size.
pub(super) fn compare_models(
    float: &Network,
    mut quantized: Model,
    samples: Option<&Dataset>,
    detail: Detail,
    progress: &dyn Progress,
) -> Result<Report> {
    let mut report = report::compare(&float.model, &quantized, samples, progress)?;
    units::tag_after(&mut quantized.function, &float.units)?;
    let mut unit_samples = samples.filter(|_| detail == Detail::Units);
    let elements = |model: &Model| model.function.result_types.iter().map(|ty| ty.scalar()).collect::<Vec<_>>();
    if unit_samples.is_some() && elements(&float.model) != elements(&quantized) {
        report
            .notes
            .push("the state is quantized, so single units were not measured; the job that made the module can".into());
        unit_samples = None;
    }
    report::add_units(&mut report, &float.model, &float.units, &quantized, unit_samples, progress)?;
    Ok(Report { float_weight_bytes: float.weight_bytes, ..report })
}
