//! `quantize compare`.

use super::args::Compare;
use super::console::Console;
use super::output::Outputs;
use super::reports::Reports;
use super::{Status, entries};
use crate::driver::{self, Comparison, ModelOptions};
use crate::error::Result;
use crate::report::render;
use crate::search::Goal;
use crate::syntax::Source;

pub fn run(args: &Compare, console: &Console) -> Result<Status> {
    let evaluation = &args.evaluation;
    let samples = entries::paths_in(&evaluation.eval);
    let optional = [&evaluation.labels, &args.samples.tokenizer].into_iter().flatten();
    let inputs = args.source.files().chain(&args.float).chain([&args.quantized]).chain(&samples).chain(optional);
    let mut reports = Reports::claim(evaluation, &mut Outputs::new(inputs))?;

    let comparison = Comparison {
        names: [entries::name_of(&args.float), args.quantized.display().to_string()],
        model: ModelOptions { state: args.carried.state.clone(), ..args.source.options() },
        evaluation: evaluation.options()?,
        sample_options: args.samples.options(),
        goals: [args.target_sqnr.map(Goal::Sqnr), args.max_drop.map(Goal::Drop)].into_iter().flatten().collect(),
    };
    let float = entries::read_model(&args.float)?;
    let quantized = Source::open(&args.quantized)?.parse()?;
    let (report, messages) = driver::compare(float, quantized, &comparison, console)?;

    reports.write(&report)?;
    reports.finish()?;
    console.keep(&report)?;
    console.tell(&messages);
    let lines = [render::unit_line(&report), render::size_line(&report), render::sample_line(&report)];
    console.print(&format!("{}:\n\n{}", lines.join("\n"), render::text(&report)))?;
    for verdict in &messages.verdicts {
        console.print(&format!("{verdict}\n"))?;
    }
    Ok(messages.status().into())
}
