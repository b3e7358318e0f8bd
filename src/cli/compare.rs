//! `quantize compare`, and the report files that it shares with the main command.

use super::args::{Compare, EvaluationArgs};
use super::console::Console;
use super::output::{OutputFile, Outputs};
use super::{Status, load};
use crate::error::Result;
use crate::import::{self, Model};
use crate::report::render::{self, Format};
use crate::report::{self, Report};
use crate::search::Goal;
use crate::syntax::Source;
use crate::units::{self, Unit, marks};

pub struct Reports(Vec<(OutputFile, Format)>);

impl Reports {
    pub fn claim(args: &EvaluationArgs, outputs: &mut Outputs) -> Result<Self> {
        args.report.iter().map(|(path, format)| Ok((outputs.claim(path)?, *format))).collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn write(&mut self, report: &Report) -> Result<()> {
        self.0.iter_mut().try_for_each(|(file, format)| file.write_bytes(format.render(report)?))
    }

    pub fn finish(self) -> Result<()> {
        self.0.into_iter().try_for_each(|(file, _)| file.finish())
    }
}

pub fn run(args: &Compare, console: &Console) -> Result<Status> {
    let evaluation = &args.evaluation;
    let inputs = [Some(&args.float), Some(&args.quantized), evaluation.eval.as_ref(), evaluation.labels.as_ref()];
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
    name_foreign_units(&mut quantized, &float.units)?;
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
        let (is_met, verdict) = goal.judge(&report, None);
        if is_met {
            console.print(&format!("{verdict}\n"))?;
        } else {
            console.warn(&verdict);
            status = Status::TargetMissed;
        }
    }
    Ok(status)
}

/// Another tool leaves no names, so each of its units takes that of the next float unit of its kind and size.
pub fn name_foreign_units(quantized: &mut Model, float_units: &[Unit]) -> Result<()> {
    let function = &mut quantized.function;
    if function.operations().iter().any(|op| op.attribute(marks::NAME).is_some()) {
        return Ok(());
    }
    let (mut units, mut unmatched) = (units::find(function)?, float_units.iter().collect::<Vec<_>>());
    units.retain_mut(|unit| {
        let is_twin = |other: &&Unit| {
            other.geometry.kind() == unit.geometry.kind() && other.result_type.dims() == unit.result_type.dims()
        };
        unmatched
            .iter()
            .position(is_twin)
            .map(|position| unit.name.clone_from(&unmatched.remove(position).name))
            .is_some()
    });
    units::tag(function, &units);
    Ok(())
}
