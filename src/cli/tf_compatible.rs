//! The main command under `--tf-compatible`.

use super::args::Quantize;
use super::console::Console;
use super::load::{self, SpecFile, StatisticsFile};
use super::reports::Reports;
use crate::error::{Result, bail, error};
use crate::import;
use crate::ir::{CastDialect, Module};
use crate::lower::{self, Form, Output};
use crate::report::{self, render};
use crate::spec::Spec;
use crate::tf_quantizer::{Findings, Preparation, Ranges, Survey, prepare};
use crate::wording::count;

/// The module to write, and the lines of the summary.
pub fn quantize(
    module: Module,
    args: &Quantize,
    (spec, statistics): (&SpecFile, Option<&StatisticsFile>),
    reports: &mut Reports,
    console: &Console,
) -> Result<(Module, String)> {
    let (entry, output, flags) = (args.source.entry.as_deref(), args.form.output(), args.settings.flags(args.effort));
    if output.form() == Form::Instrumented {
        bail!("--tf-compatible has no instrumented form; calibrate with --calib");
    }
    let mut module = load::with_weights(module, &args.source)?;
    // Where the stats ops are there, a module that cannot be imported is prepared all the same.
    let needs_survey =
        args.settings.spec.is_some() || args.calib.is_some() || statistics.is_some() || args.evaluation.eval.is_some();
    let survey =
        Survey::new(&module, entry).map(Some).or_else(|error| if needs_survey { Err(error) } else { Ok(None) })?;
    let (mut usual, mut findings, mut samples) = (Spec::default().resolve(&flags, &[])?.default, Findings::new(), None);
    if let Some(survey) = &survey {
        let restated = spec.for_network(&survey.network, console)?;
        let settings = restated.spec.resolve(&flags, &survey.network.units)?;
        let has_stats = survey.network.model.function.operations().iter().any(|op| op.quant() == "stats");
        let path = args.calib.as_ref().or(restated.samples.as_ref().filter(|_| statistics.is_none() && !has_stats));
        samples = path.map(|path| load::samples(path, &survey.network.model, &args.samples, console)).transpose()?;
        let ranges = match (statistics, &samples) {
            (Some(StatisticsFile::TensorFlow(statistics)), _) => Ranges::Statistics(statistics),
            (Some(StatisticsFile::Own(_)), _) => {
                return Err(error!("--tf-compatible takes only TensorFlow's statistics files")
                    .help("pass the samples with --calib"));
            }
            (None, Some(samples)) => Ranges::Samples(samples, console),
            (None, None) => Ranges::Written,
        };
        (usual, findings) = (settings.default, survey.findings(&settings, ranges)?);
    }
    let dialect =
        output.dialect.or(module.functions.iter().find_map(CastDialect::used_by)).unwrap_or(CastDialect::Quantfork);
    let stats_only = output.form() == Form::Stats;
    let [quantized, all] = prepare(
        &mut module,
        &Preparation { usual, findings: &findings, has_spec: args.settings.spec.is_some(), dialect, stats_only },
    )?;
    let mut summary = format!("Prepared {quantized} of {} as TensorFlow does\n", count(all, "unit"));

    if let Some(float) =
        survey.map(|survey| survey.network).filter(|_| args.evaluation.eval.is_some() || !reports.is_empty())
    {
        let mut model = import::import(module.clone(), entry)?;
        if !stats_only {
            lower::lower(&mut model.function, Output::default())?;
        }
        let samples = load::evaluation(&args.evaluation, &float.model, &args.samples, console)?.or(samples);
        let mut report = report::compare(&float.model, &model, samples.as_ref(), console)?;
        crate::units::tag_after(&mut model.function, &float.units)?;
        report::add_units(
            &mut report,
            &float.model,
            &float.units,
            &model,
            samples.as_ref().filter(|_| !reports.is_empty()),
            console,
        )?;
        reports.write(&report)?;
        summary += &format!("{}:\n\n{}\n", render::sample_line(&report), render::text(&report));
    }
    if !matches!(output.form(), Form::Stats | Form::Qcast) {
        let mut model = import::import(module, entry)?;
        console.notes(lower::lower(&mut model.function, output)?);
        module = model.into_module();
    }
    Ok((module, summary))
}
