//! Compares a quantized module with its float original: how much was lost, where, and what to change.

mod accuracy;
mod fidelity;
mod format;
mod hybrid;
mod outputs;
pub mod render;
mod size;
mod stand_in;
mod units;

pub use fidelity::{Fidelity, sqnr_of};
pub use format::{Accuracy, CurvePoint, Metric, Report, SearchReport};
pub use hybrid::{Hybrid, ResultErrors, Twins};
pub use size::weight_bytes;
pub use units::{add_units, samples_for_effects};

use crate::dataset::Dataset;
use crate::engine::{self, Plan};
use crate::error::{Error, Result, error};
use crate::import::Model;
use crate::ir::{Function, Tensor, Type};
use crate::progress::Progress;
use accuracy::Scores;
use format::{ChangedSample, VERSION};
use outputs::OutputSums;

const CHANGED_SAMPLES: usize = 5;

/// How much: the figures of the outputs and, with labels, of the task. Without samples, only sizes.
pub fn compare(float: &Model, quantized: &Model, samples: Option<&Dataset>, progress: &dyn Progress) -> Result<Report> {
    check_signatures(&float.function, &quantized.function)?;
    let (float_weight_bytes, weight_bytes) = (weight_bytes(&float.function), weight_bytes(&quantized.function));
    let mut report = Report::default();
    if let Some(samples) = samples {
        let plans =
            [Plan::new(&float.rest, &float.function, &[])?, Plan::new(&quantized.rest, &quantized.function, &[])?];
        let types: Vec<_> = float.function.result_types.iter().flat_map(tensors_in).cloned().collect();
        report = compare_runs(&types, samples, &|inputs| Ok([plans[0].run(inputs)?, plans[1].run(inputs)?]), progress)?;
    }
    Ok(Report { version: VERSION, float_weight_bytes, weight_bytes, ..report })
}

/// Gives the exact results of a sample, and the approximate ones.
type Runs<'a> = dyn Fn(&[Tensor]) -> Result<[Vec<Tensor>; 2]> + Sync + 'a;

pub fn compare_runs(types: &[Type], samples: &Dataset, run: &Runs, progress: &dyn Progress) -> Result<Report> {
    let mut report = Report::default();
    let measure = |number: usize| {
        let sample = samples.load(number)?;
        let in_sample = |error: Error| error.note(format!("in sample {}", sample.name));
        let [exact, approximate] = run(&sample.inputs).map_err(in_sample)?;
        if let Some((exact, approximate)) = exact.iter().zip(&approximate).find(|(a, b)| a.shape() != b.shape()) {
            return Err(in_sample(error!(
                "the float model gives {}, and the quantized one {}",
                exact.ty(),
                approximate.ty()
            )));
        }
        let outputs: Vec<_> =
            exact.iter().zip(&approximate).zip(types).map(|((a, b), ty)| OutputSums::of(a, b, ty)).collect();
        let scores = match (exact.first(), approximate.first()) {
            (Some(exact), Some(approximate)) if samples.has_labels() => {
                Scores::of([exact, approximate], &samples.labels(number)).map_err(in_sample)?
            }
            _ => Scores::default(),
        };
        Ok((sample.name, outputs, scores))
    };
    let (mut totals, mut scores) = (vec![OutputSums::default(); types.len()], Scores::default());
    progress.begin("Comparing", samples.len());
    engine::map_samples(samples.len(), measure, |_, (name, outputs, sample_scores)| {
        let worst = outputs.iter().max_by(|a, b| a.fidelity.relative_noise().total_cmp(&b.fidelity.relative_noise()));
        let changed = &mut report.changed_samples;
        changed.extend(worst.filter(|worst| worst.fidelity.noise > 0.0).map(|worst| ChangedSample {
            name,
            sqnr_db: worst.fidelity.decibels(),
            agreement: worst.agreement(),
        }));
        changed.sort_by(|a, b| a.sqnr_db.total_cmp(&b.sqnr_db));
        changed.truncate(CHANGED_SAMPLES);
        totals.iter_mut().zip(outputs).for_each(|(total, output)| total.merge(output));
        scores.merge(sample_scores);
        progress.advance();
        Ok(())
    })?;
    report.samples = samples.len();
    report.outputs = totals
        .iter()
        .zip(types)
        .enumerate()
        .map(|(number, (total, ty))| total.finish(format!("out{number}"), ty))
        .collect();
    report.accuracy = scores.finish();
    Ok(report)
}

fn tensors_in(ty: &Type) -> Vec<&Type> {
    match ty {
        Type::Tuple(parts) => parts.iter().flat_map(tensors_in).collect(),
        _ => ty.element().and_then(|element| element.stored()).map(|_| ty).into_iter().collect(),
    }
}

fn check_signatures(float: &Function, quantized: &Function) -> Result<()> {
    let signature = |function: &Function| {
        let list = |types: Vec<&Type>| types.iter().map(|ty| ty.to_string()).collect::<Vec<_>>().join(", ");
        let arguments = function.arguments().iter().map(|&argument| &function.values[argument]);
        format!("({}) -> ({})", list(arguments.collect()), list(function.result_types.iter().collect()))
    };
    let (float, quantized) = (signature(float), signature(quantized));
    if float == quantized {
        return Ok(());
    }
    Err(error!("the two models do not take and return the same types")
        .note(format!("float:     {float}\nquantized: {quantized}"))
        .help("compare a model with the one it was made from; if that took its weights as arguments, pass --weights"))
}
