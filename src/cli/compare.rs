//! `quantize compare`.

use super::Status;
use super::args::Compare;
use super::console::Console;
use super::output::Outputs;
use super::reports::Reports;
use crate::driver::{self, Comparison};
use crate::error::Result;
use crate::report::render;
use crate::search::Goal;
use crate::syntax::Source;

pub fn run(args: &Compare, console: &Console) -> Result<Status> {
    let evaluation = &args.evaluation;
    let optional = [&evaluation.eval, &evaluation.labels, &args.samples.tokenizer].into_iter().flatten();
    let inputs = args.source.files().chain([&args.float, &args.quantized]).chain(optional);
    let mut reports = Reports::claim(evaluation, &mut Outputs::new(inputs))?;

    let comparison = Comparison {
        names: [&args.float, &args.quantized].map(|path| path.display().to_string()),
        model: args.source.options(),
        evaluation: evaluation.options(),
        sample_options: args.samples.options(),
        goals: [args.target_sqnr.map(Goal::Sqnr), args.max_drop.map(Goal::Drop)].into_iter().flatten().collect(),
    };
    let float = Source::open(&args.float)?.parse()?;
    let quantized = Source::open(&args.quantized)?.parse()?;
    let (report, messages) = driver::compare(float, quantized, &comparison, console)?;

    reports.write(&report)?;
    reports.finish()?;
    console.tell(&messages);
    let lines = [render::unit_line(&report), render::size_line(&report), render::sample_line(&report)];
    console.print(&format!("{}:\n\n{}", lines.join("\n"), render::text(&report)))?;
    for verdict in &messages.verdicts {
        console.print(&format!("{verdict}\n"))?;
    }
    Ok(messages.status().into())
}
