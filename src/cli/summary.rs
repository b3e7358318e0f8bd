//! What the main command says when it is done.

use std::path::{Path, PathBuf};

use super::args::Quantize;
use super::console::Console;
use super::output::is_standard_stream;
use crate::dataset::Dataset;
use crate::encode::Decision;
use crate::ir::Tensor;
use crate::lower::Form;
use crate::pipeline::Outcome;
use crate::report::{Report, render};
use crate::solve::{Method, Sharing};
use crate::spec::{Flags, Setting, Settings};
use crate::wording::count;

/// `model` was read, and `path` written.
pub fn closing_lines(args: &Quantize, outcome: &Outcome, report: &Report, model: &Path, path: &Path) -> String {
    let mut lines = Vec::new();
    if args.form.output().form() != Form::Stats {
        lines.push(render::unit_line(report));
        lines.extend(render::float_lines(report));
        if let Some(between) = &outcome.recipe.between {
            let kinds: Vec<_> =
                between.tensors.still_float.iter().map(|(name, count)| format!("{count} {name}")).collect();
            let kinds = if kinds.is_empty() { "nothing".into() } else { kinds.join(", ") };
            lines.push(format!("Still float between units: {kinds}"));
        }
        lines.push(render::size_line(report));
        lines.extend(
            (report.samples > 0).then(|| format!("{}:\n\n{}", render::sample_line(report), render::text(report))),
        );
    }
    if !is_standard_stream(path) {
        let others = args.evaluation.report.iter().map(|(path, _)| path).chain(&args.write_spec);
        let written = [path].into_iter().chain(others.map(PathBuf::as_path));
        lines.push(format!("Wrote {}", written.map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ")));
        lines.extend(next_command(args, model, path).map(|command| format!("Next: quantize {command}")));
    }
    lines.iter().map(|line| format!("{line}\n")).collect()
}

fn next_command(args: &Quantize, model: &Path, path: &Path) -> Option<String> {
    let quoted = |path: &Path| match path.display().to_string() {
        text if text.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c)) => text,
        text => format!("'{}'", text.replace('\'', r"'\''")),
    };
    let (model, path) = (quoted(model), quoted(path));
    let entry = args.source.entry.as_ref().map_or(String::new(), |name| format!(" --entry {}", quoted(name.as_ref())));
    let weights = args.source.weights.as_ref().map_or(String::new(), |file| format!(" --weights {}", quoted(file)));
    match args.form.output().form() {
        Form::Stats => Some(format!("{path}{entry}")),
        _ if args.evaluation.eval.is_none() => {
            Some(format!("compare {model} {path}{entry}{weights} --eval SAMPLES --report report.html"))
        }
        Form::Qcast | Form::Qdq => Some(format!("convert {path}{entry} --target xla -o model.xla.mlir")),
        _ => None,
    }
}

pub fn warn_of_idle_flags(flags: &Flags, settings: &Settings, console: &Console) {
    let all = || settings.units.iter().chain([&settings.default]);
    let is_grouped =
        |setting: &Setting| setting.weights.is_some_and(|weights| matches!(weights.format.sharing, Sharing::Group(_)));
    if flags.group_size.is_some() && !all().any(is_grouped) {
        console.warn("--group-size has no effect, since no weights are in groups; add --weight-granularity group");
    }
    if flags.method.is_some_and(|method| !matches!(method, Method::Auto | Method::MinMax))
        && all().all(|setting| setting.activations.is_none())
    {
        console.warn("--method has no effect, since no activations are quantized");
    }
}

pub fn warn_of_surprises(outcome: &Outcome, calibration: Option<&Dataset>, console: &Console) {
    for (unit, decision) in outcome.float.units.iter().zip(&outcome.recipe.decisions) {
        if let Decision::Float(reason) = decision
            && reason.is_surprise()
        {
            console.warn(&format!("{} stays float: {}", unit.name, reason.text()));
        }
    }
    let kept = outcome.recipe.decisions.iter().filter(|decision| matches!(decision, Decision::Kept)).count();
    if kept > 0 && kept == outcome.recipe.decisions.len() {
        console.warn(
            "the input is quantized already, so no setting applies and the figures compare it with itself; \
             start from the float model, or change the form with `quantize convert`",
        );
    } else if kept > 0 {
        console.warn(&format!("the input has {} quantized already, to which no setting applies", count(kept, "unit")));
    }
    if outcome.recipe.decisions.iter().all(|decision| matches!(decision, Decision::Float(_))) {
        console.warn("no dot, convolution or embedding was quantized");
    }
    let few = calibration.map(|all| all.spread(4)).filter(|few| few.len() > 1);
    if few.is_some_and(|few| (1..few.len()).all(|number| inputs(&few, number) == inputs(&few, 0))) {
        console.warn("the calibration samples look all the same, so real inputs may not fit the ranges");
    }
}

fn inputs(samples: &Dataset, number: usize) -> Option<Vec<Tensor>> {
    samples.load(number).ok().map(|sample| sample.inputs)
}

/// True if the two sets start or end with the same sample, whatever their files are called.
pub fn share_samples(first: &Dataset, second: &Dataset) -> bool {
    inputs(first, 0) == inputs(second, 0) || inputs(first, first.len() - 1) == inputs(second, second.len() - 1)
}
