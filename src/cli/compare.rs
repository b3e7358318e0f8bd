//! `quantize compare`.

use super::args::Compare;
use super::console::Console;
use super::output::{Outputs, is_stream};
use super::reports::Reports;
use super::{Status, entries, verification};
use crate::error::Result;
use crate::job::{self, Comparison, ModelOptions};
use crate::report::{Runtime, render};
use crate::search::Goal;
use crate::targets::mlir::storage::ModuleFile;
use crate::targets::verify::{Verifier, Verify, Written};

pub fn run(args: &Compare, outputs: &mut Outputs, console: &Console) -> Result<Status> {
    let evaluation = &args.evaluation;
    let mut reports = Reports::claim(evaluation, outputs)?;

    let float = entries::read_model(&args.float)?;
    let source = ModuleFile::open(&args.quantized)?;
    let weights = (args.verify != Verify::Never).then(|| source.weights_path()).flatten();
    let quantized = source.parse()?;
    drop(source);
    let runtime = match is_stream(&args.quantized) {
        true => Err("it comes from a stream".to_owned()),
        false => Runtime::recorded_in(&quantized),
    };
    let verifier = Verifier::new(args.verify, runtime)?;

    let comparison = Comparison {
        wants_trial: verifier.wants_trial(),
        names: [entries::name_of(&args.float), args.quantized.display().to_string()],
        model: ModelOptions { state: args.carried.state.clone(), ..args.source.options() },
        evaluation: evaluation.options()?,
        sample_options: args.samples.options(),
        goals: [args.target_sqnr.map(Goal::Sqnr), args.max_drop.map(Goal::Drop)].into_iter().flatten().collect(),
    };
    let (mut report, messages, trial) = job::compare(float, quantized, &comparison, console)?;
    let on_disk = Written { file: &args.quantized, weights: weights.as_deref() };
    let verdict = verifier.verify(verifier.affordable(trial), on_disk, console)?;
    verdict.add_to(&mut report);

    reports.write(&report)?;
    reports.finish()?;
    console.keep(&report)?;
    console.tell(&messages);
    let lines = [render::unit_line(&report), render::size_line(&report), render::sample_line(&report)];
    console.print(&format!("{}:\n\n{}", lines.join("\n"), render::text(&report)))?;
    for verdict in &messages.verdicts {
        console.print(&format!("{verdict}\n"))?;
    }
    let mut status = Status::from(messages.status());
    if args.verify != Verify::Never {
        status = status.max(verification::tell(&verdict, console));
        console.print(&format!("{}\n", verdict.line()))?;
    }
    Ok(status)
}
