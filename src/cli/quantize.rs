//! The main command.

use std::path::Path;

use super::args::Quantize;
use super::console::Console;
use super::load::{SpecFile, StatisticsFile};
use super::output::{OutputFile, Outputs, is_standard_stream};
use super::reports::Reports;
use super::{Status, load, summary, tf_compatible};
use crate::calibrate::Statistics;
use crate::error::{Result, error};
use crate::ir::Module;
use crate::lower::Form;
use crate::pipeline::{Evidence, Job};
use crate::refine::Refinements;
use crate::search::{self, Goal};
use crate::spec;

/// Enough for the closing SQNR, and few enough to cost nothing beside calibration.
const SUMMARY_SAMPLES: usize = 4;

pub fn run(args: &Quantize, console: &Console) -> Result<Status> {
    let model = args.model.clone().unwrap_or_default();
    let path = args
        .output
        .clone()
        .unwrap_or_else(|| if is_standard_stream(&model) { model.clone() } else { model.with_extension("quant.mlir") });
    let evaluation = &args.evaluation;
    let is_one_model = !args.parts.split_input_file && args.form.output().form() != Form::Instrumented;
    if !is_one_model && (args.write_spec.is_some() || !evaluation.report.is_empty()) {
        return Err(error!("--report and --write-spec describe one quantized model")
            .help("leave out --split-input-file and --emit instrumented"));
    }
    let inputs = [
        &args.model,
        &args.calib,
        &args.stats,
        &args.settings.spec,
        &args.samples.tokenizer,
        &evaluation.eval,
        &evaluation.labels,
    ];
    let mut outputs = Outputs::new(inputs.into_iter().flatten().chain(args.source.files()));
    let mut session = Session {
        args,
        console,
        module_file: outputs.claim(&path)?,
        spec_file: args.write_spec.as_deref().map(|path| outputs.claim(path)).transpose()?,
        reports: Reports::claim(evaluation, &mut outputs)?,
        spec: load::spec(&args.settings)?,
        statistics: args.stats.as_deref().map(load::any_statistics).transpose()?,
        summary: String::new(),
        model: &model,
        path: &path,
    };
    let status = load::each_module(&model, args.parts.split_input_file, console, |number, module| {
        session.quantize(number, module)
    })?;
    if status != Status::Failed {
        let Session { module_file, spec_file, reports, summary, .. } = session;
        let is_stdout_taken = module_file.is_stdout() || spec_file.as_ref().is_some_and(OutputFile::is_stdout);
        module_file.finish()?;
        spec_file.map(OutputFile::finish).transpose()?;
        reports.finish()?;
        console.summary(&summary, is_stdout_taken)?;
    }
    Ok(status)
}

struct Session<'a> {
    args: &'a Quantize,
    console: &'a Console,
    model: &'a Path,
    path: &'a Path,
    spec: SpecFile,
    statistics: Option<StatisticsFile>,
    module_file: OutputFile,
    spec_file: Option<OutputFile>,
    reports: Reports,
    summary: String,
}

impl Session<'_> {
    fn quantize(&mut self, part: usize, module: Module) -> Result<Status> {
        let Self { args, console, .. } = *self;
        if args.tf_compatible {
            let files = (&self.spec, self.statistics.as_ref());
            let (module, summary) = tf_compatible::quantize(module, args, files, &mut self.reports, console)?;
            self.summary += &summary;
            if !self.module_file.is_stdout() {
                self.summary += &format!("Wrote {}\n", self.path.display());
            }
            console.clear();
            return self.module_file.write_module(part, &module).map(|()| Status::Done);
        }
        let mut network = load::network(module, &args.source, console)?;
        let output = args.form.output();
        if output.form() == Form::Instrumented {
            self.module_file.write_module(part, &network.instrumented()?.into_module())?;
            self.summary += &format!(
                "Wrote {}\nNext: run it on your samples, save all results as .npz, and pass them to `quantize merge`\n",
                self.path.display()
            );
            return Ok(Status::Done);
        }
        output.check_operations(&network.model.function)?;
        let restated = self.spec.for_network(&network, console)?;
        let flags = args.settings.flags(args.effort);
        let settings = restated.spec.resolve(&flags, &network.units)?;
        // A budget of bits chooses its own presets.
        if args.max_bits.is_none() {
            summary::warn_of_idle_flags(&flags, &settings, console);
        }
        let statistics = match &self.statistics {
            Some(StatisticsFile::Own(own)) if own.fingerprint != network.fingerprint => {
                Err(Statistics::of_another_model())
            }
            Some(StatisticsFile::Own(own)) => Ok(Some(own)),
            Some(StatisticsFile::TensorFlow(map)) => map.apply(&mut network, &settings).map(|()| None),
            None => Ok(None),
        };
        let statistics =
            statistics.map_err(|error| args.stats.iter().fold(error, |error, path| error.in_file(path.display())))?;
        if settings.default.activations.is_none() {
            load::require_weights(&network)?;
        }
        let samples_path = args.calib.as_ref().or(restated.samples.as_ref().filter(|_| args.stats.is_none()));
        let mut calibration =
            samples_path.map(|path| load::samples(path, &network.model, &args.samples, console)).transpose()?;
        let evaluation = load::evaluation(&args.evaluation, &network.model, &args.samples, console)?;
        if let Some(labels) = args.evaluation.labels.as_ref().filter(|_| evaluation.is_none()) {
            let unlabelled = calibration
                .ok_or_else(|| error!("--labels needs samples").help("pass the labelled samples with --eval"))?;
            calibration = Some(unlabelled.with_labels(labels)?);
        }

        let evidence = Evidence { samples: calibration.as_ref(), statistics };
        let refinements = Refinements::default().without(&args.without);
        let job = Job {
            evidence,
            full_integer: args.full_integer || restated.full_integer,
            refinements,
            output,
            progress: console,
        };
        let goals = [args.target_sqnr.map(Goal::Sqnr), args.max_drop.map(Goal::Drop), args.max_bits.map(Goal::Bits)];
        let (outcome, finding) = match goals.into_iter().flatten().next() {
            Some(goal) => search::search(&job, network, &restated.spec, &flags, goal, evaluation.as_ref())
                .map(|(outcome, finding)| (outcome, Some(finding)))?,
            None => (job.quantize(network, settings)?, None),
        };
        let (delivered, lowering_notes) = outcome.lowered(output)?;
        let notes = [&outcome.recipe.notes[..], &lowering_notes].concat();
        console.notes(&notes);
        summary::warn_of_surprises(&outcome, calibration.as_ref(), console);

        let wants_all = !self.reports.is_empty() || args.evaluation.labels.is_some();
        let few = calibration.as_ref().map(|all| all.spread(if wants_all { all.len() } else { SUMMARY_SAMPLES }));
        let measured = evaluation.as_ref().or(few.as_ref());
        let mut report = outcome.report(&delivered, measured, !self.reports.is_empty(), console)?;
        report.evaluated_on_calibration_samples = calibration
            .as_ref()
            .zip(measured)
            .is_some_and(|(a, b)| evaluation.is_none() || summary::share_samples(a, b));
        (report.float_model, report.quantized_model) =
            (self.model.display().to_string(), self.path.display().to_string());
        report.notes.extend(notes.into_iter().chain(finding.iter().map(|finding| finding.verdict.clone())));
        report.search = finding.as_ref().map(|finding| finding.report.clone());

        self.reports.write(&report)?;
        if let Some(file) = &mut self.spec_file {
            file.write_bytes(spec::record(&outcome.float.units, &outcome.settings))?;
        }
        self.summary += &summary::closing_lines(args, &outcome, &report, self.model, self.path);
        drop(outcome);
        console.clear();
        self.module_file.write_module(part, &delivered.into_module())?;
        Ok(match finding {
            Some(finding) if !finding.is_met => {
                console.warn(&finding.verdict);
                Status::TargetMissed
            }
            finding => {
                self.summary.insert_str(0, &finding.map_or(String::new(), |finding| finding.verdict + "\n"));
                Status::Done
            }
        })
    }
}
