//! Measures a quantized module, from any tool, against its float original.

use super::samples::Samples;
use super::{Comparison, Detail, Messages};
use crate::dataset::Dataset;
use crate::error::Result;
use crate::import::{self, Model};
use crate::ir::Module;
use crate::pipeline::Network;
use crate::progress::Progress;
use crate::report::{self, Report};
use crate::units;

pub fn compare(
    float: Module,
    quantized: Module,
    comparison: &Comparison,
    progress: &dyn Progress,
) -> Result<(Report, Messages)> {
    let Comparison { names: [float_name, quantized_name], model, evaluation, sample_options, goals } = comparison;
    let mut messages = Messages::default();
    let float = model.network(float, &mut messages).map_err(|error| error.in_module(float_name))?;
    let weight_bytes = report::weight_bytes(&quantized);
    let float = float.fully_folded().map_err(|error| error.in_module(float_name))?;
    let quantized =
        import::import(quantized, model.entry.as_deref()).map_err(|error| error.in_module(quantized_name))?;

    let samples = Samples::load(&float.model, None, evaluation, sample_options, &mut messages)
        .map_err(|error| error.in_module(float_name))?;
    for goal in goals {
        goal.check_samples(samples.judged())?;
    }
    let mut report = compare_models(&float, quantized, samples.judged(), evaluation.detail, progress)
        .map_err(|error| error.in_module(format!("{float_name} or {quantized_name}")))?;

    for goal in goals {
        goal.check_baseline(&report)?;
        let (is_met, verdict) = goal.judge(&report);
        messages.add_verdict(is_met, verdict);
    }
    messages.notes.append(&mut report.notes);
    let (float_model, quantized_model) = (float_name.clone(), quantized_name.clone());
    Ok((Report { float_model, quantized_model, weight_bytes, notes: messages.all(), ..report }, messages))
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
    let unit_samples = samples.filter(|_| detail == Detail::Units);
    report::add_units(&mut report, &float.model, &float.units, &quantized, unit_samples, progress)?;
    Ok(Report { float_weight_bytes: float.weight_bytes, ..report })
}
