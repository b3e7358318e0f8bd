//! Compares a quantized module with its float original: how much was lost, where, and what to change.

mod accuracy;
mod channels;
mod classes;
mod comparison;
mod effects;
mod format;
mod harm;
mod hybrid;
mod language;
mod nested;
mod outputs;
mod probe;
mod ranking;
pub mod render;
mod rotation;
mod sensitivity;
mod stand_in;
mod totals;
mod twins;
mod units;

pub use crate::calibrate::{Fidelity, sqnr_of};
pub use format::{Accuracy, CurvePoint, Direction, Metric, PortReport, Report, SearchReport, Verified};
pub use harm::Harm;
pub use hybrid::{Hybrid, ResultErrors};
pub use outputs::{divergence, log_sum_exp};
pub use ranking::ranked_results;
pub use rotation::check_rotation;

pub use twins::Twins;
pub use units::{add_units, samples_for_effects};

use crate::calibrate::Padding;
use crate::data::Dataset;
use crate::engine;
use crate::error::{Result, error};
use crate::flag::WEIGHTS;
use crate::ir::{Function, Scalar, Tensor, Type, agree};
use crate::model::Model;
use crate::model::state::Ports;
use crate::progress::Progress;
use format::VERSION;
use totals::{SampleFigures, Totals};

/// How much: the figures of the outputs and, with labels, of the task. The caller knows the sizes.
pub fn compare(float: &Model, quantized: &Model, samples: Option<&Dataset>, progress: &dyn Progress) -> Result<Report> {
    let entries = float.entry_functions().into_iter().zip(quantized.entry_functions());
    for (number, (exact, approximate)) in entries.enumerate() {
        check_signatures(&exact, &approximate, samples.and_then(Dataset::wiring).map(|wiring| &wiring.ports[number]))?;
    }
    let report = match samples {
        None => Report::default(),
        Some(samples) => comparison::compare(float, Some(quantized), samples, progress)?,
    };
    Ok(Report { version: VERSION, ..report })
}

/// The float model against itself, which shows whether the samples and labels can judge anything.
pub fn baseline(float: &Model, samples: &Dataset, progress: &dyn Progress) -> Result<Report> {
    comparison::compare(float, None, samples, progress)
}

/// Gives the exact results of a sample, and the approximate ones.
type Runs<'a> = dyn Fn(&[Tensor]) -> Result<[Vec<Tensor>; 2]> + Sync + 'a;

/// The same figures for results that come from elsewhere.
pub fn compare_runs(
    types: &[Type],
    samples: &Dataset,
    padding: Option<&Padding>,
    run: &Runs,
    progress: &dyn Progress,
) -> Result<Report> {
    let mut totals = Totals::new(types.len());
    progress.begin("Comparing", samples.len());
    let measure = |number| SampleFigures::measure(samples, number, types, padding, run);
    engine::map_samples(samples.len(), measure, |_, figures| {
        progress.advance();
        totals.add(figures, samples)
    })?;
    Ok(totals.finish(types))
}

/// The state, which `ports` tell from the rest, may have any element type.
fn check_signatures(float: &Function, quantized: &Function, ports: Option<&Ports>) -> Result<()> {
    let list = |types: Vec<&Type>, slots: &[Option<usize>]| {
        let spell = |(position, ty): (usize, &&Type)| match slots.get(position) {
            Some(Some(_)) => ty.with_element(Scalar::F32).to_string(),
            _ => ty.to_string(),
        };
        types.iter().enumerate().map(spell).collect::<Vec<_>>().join(", ")
    };
    let types_of = |function: &Function| -> Vec<Type> {
        let arguments = function.arguments().iter().map(|&argument| &function.values[argument]);
        arguments.chain(&function.result_types).cloned().collect()
    };
    // A module for IREE may have fixed what the float model leaves open.
    let is_fixed_from = |(open, fixed): (Type, Type)| {
        open.element() == fixed.element()
            && open.dims().zip(fixed.dims()).is_some_and(|(open, fixed)| agree(open, fixed))
    };
    let counts = |function: &Function| (function.arguments().len(), function.result_types.len());
    let has_fixed_sizes =
        counts(float) == counts(quantized) && types_of(float).into_iter().zip(types_of(quantized)).all(is_fixed_from);
    let no_state = Ports::default();
    let ports = ports.unwrap_or(&no_state);
    let signature = |function: &Function| {
        let arguments = function.arguments().iter().map(|&argument| &function.values[argument]);
        let results = list(function.result_types.iter().collect(), &ports.results);
        format!("({}) -> ({results})", list(arguments.collect(), &ports.arguments))
    };
    let (float, quantized) = (signature(float), signature(quantized));
    if float == quantized || has_fixed_sizes {
        return Ok(());
    }
    let advice = if ports.has_state() {
        "a language model needs the lengths of cache, prompt and window that it was quantized with".into()
    } else {
        format!("if that took its weights as arguments, pass {WEIGHTS}")
    };
    Err(error!("the two models do not take and return the same types")
        .note(format!("float:     {float}\nquantized: {quantized}"))
        .help(format!("compare a model with the one it was made from; {advice}")))
}
