//! `quantize compare`.

use super::args::Compare;
use super::console::Console;
use super::output::Outputs;
use super::reports::Reports;
use super::{Status, load};
use crate::error::Result;
use crate::report::{self, Report, render};
use crate::search::Goal;
use crate::syntax::Source;
use crate::{import, units};

pub fn run(args: &Compare, console: &Console) -> Result<Status> {
    let evaluation = &args.evaluation;
    let optional = [&evaluation.eval, &evaluation.labels, &args.samples.tokenizer].into_iter().flatten();
    let inputs = args.source.files().chain([&args.float, &args.quantized]).chain(optional);
    let mut reports = Reports::claim(evaluation, &mut Outputs::new(inputs))?;
    let (float_name, quantized_name) = (args.float.display(), args.quantized.display());
    let float = load::network(Source::open(&args.float)?.parse()?, &args.source, console)
        .map_err(|error| error.in_module(&float_name))?;
    let float_weight_bytes = report::weight_bytes(&float.model.function);
    let float = float.fully_folded().map_err(|error| error.in_module(&float_name))?;
    let mut quantized = import::import(Source::open(&args.quantized)?.parse()?, args.source.entry.as_deref())
        .map_err(|error| error.in_module(&quantized_name))?;
    let samples = load::evaluation(evaluation, &float.model, &args.samples, console)?;
    let goals: Vec<_> =
        [args.target_sqnr.map(Goal::Sqnr), args.max_drop.map(Goal::Drop)].into_iter().flatten().collect();
    goals.iter().try_for_each(|goal| goal.check_samples(samples.as_ref()).map(drop))?;

    let either = format!("{float_name} or {quantized_name}");
    let mut report = report::compare(&float.model, &quantized, samples.as_ref(), console)
        .map_err(|error| error.in_module(&either))?;
    units::tag_after(&mut quantized.function, &float.units)?;
    report::add_units(
        &mut report,
        &float.model,
        &float.units,
        &quantized,
        samples.as_ref().filter(|_| !reports.is_empty()),
        console,
    )?;
    report = Report {
        float_model: float_name.to_string(),
        quantized_model: quantized_name.to_string(),
        float_weight_bytes,
        ..report
    };
    reports.write(&report)?;
    reports.finish()?;
    console.notes(&report.notes);
    let lines = [render::unit_line(&report), render::size_line(&report), render::sample_line(&report)];
    console.print(&format!("{}:\n\n{}", lines.join("\n"), render::text(&report)))?;

    let mut status = Status::Done;
    for goal in goals {
        let (is_met, verdict) = goal.judge(&report);
        if is_met {
            console.print(&format!("{verdict}\n"))?;
        } else {
            console.warn(&verdict);
            status = Status::TargetMissed;
        }
    }
    Ok(status)
}
