//! The main command.

use std::path::{Path, PathBuf};

use super::args::Quantize;
use super::console::Console;
use super::module_files::ModuleFiles;
use super::output::{OutputFile, OutputKind, Outputs, has_extension, is_standard_stream, is_stream};
use super::reports::Reports;
use super::{Status, entries, modules, summary, verification};
use crate::error::{Result, bail, error};
use crate::job::{self, Container, Delivery, ModelOptions, Request, StatisticsFile};
use crate::options::spec::Flags;
use crate::refine::Journal;
use crate::search::{Goal, Size};
use crate::targets::mlir::lower::Form;
use crate::targets::verify::Written;

pub fn run(args: &Quantize, outputs: &mut Outputs, console: &Console) -> Result<Status> {
    let (model, name) = (&args.model[..], entries::name_of(&args.model));
    let path = args.output.clone().unwrap_or_else(|| default_output(args));
    let mut files = Files::claim(args, &path, outputs)?;
    let verifier = verification::verifier_for(args.check.verify, &args.form, &path, args.parts.split_input_file)?;
    let request = Request { wants_trial: verifier.wants_trial(), ..request_of(args, &path)? };

    let mut written = Vec::new();
    let mut work = |part, module| {
        let mut delivery = job::quantize(module, &request, console)?;
        if let Some(report) = &mut delivery.report {
            report.float_model = name.clone();
            report.quantized_model = path.display().to_string();
        }
        console.clear();
        console.tell(&delivery.messages);
        let (status, trial) = (delivery.messages.status(), verifier.affordable(delivery.trial.take()));
        let compile_line = request.output.target.map(|target| summary::compile_line(target, &delivery.module, &path));
        files.write(part, &mut delivery)?;
        written.push((delivery, trial, compile_line));
        Ok(status.into())
    };
    let mut status = match model {
        [file] => modules::each_module(file, args.parts.split_input_file, console, work)?,
        _ if args.parts.split_input_file => bail!("--split-input-file takes one file"),
        _ => work(0, entries::read_model(model)?).map_err(|error| error.in_module(&name))?,
    };
    if status == Status::Failed {
        return Ok(status);
    }
    let is_stdout_taken = files.use_stdout();
    let mut reports = files.finish()?;
    if let Some(folder) = journal_for(&path) {
        Journal::remove(&folder);
    }

    // The runtime reads the file in its place, and the reports wait for its figure.
    let mut summary = String::new();
    for (mut delivery, trial, compile_line) in written {
        let on_disk = Written { file: &path, weights: args.form.external_weights.as_deref() };
        let verdict = verifier.verify(trial, on_disk, console)?;
        status = status.max(verification::tell(&verdict, console));
        if let Some(report) = &mut delivery.report {
            verdict.add_to(report);
            reports.write(report)?;
            console.keep(report)?;
        }
        let about_file: Vec<_> = [verdict.line()].into_iter().chain(compile_line).collect();
        summary += &summary::closing_lines(args, &delivery, about_file, &path);
    }
    reports.finish()?;
    console.summary(&summary, is_stdout_taken)?;
    Ok(status)
}

fn default_output(args: &Quantize) -> PathBuf {
    let model = &args.model[0];
    // Text takes the same room for weights of any width.
    let is_packed = args.max_size.is_some() && args.form.external_weights.is_none() && !args.parts.split_input_file;
    let extension = if is_packed { "quant.mlirbc" } else { "quant.mlir" };
    if is_standard_stream(model) { model.to_owned() } else { model.with_extension(extension) }
}

fn container_of(args: &Quantize, output: &Path) -> Container {
    match args.form.external_weights {
        Some(_) => Container::WeightsFile,
        None if has_extension(output, "mlirbc") => Container::Bytecode,
        None => Container::Text,
    }
}

/// Beside the output, unless that is a stream.
fn journal_for(output: &Path) -> Option<PathBuf> {
    (!is_stream(output)).then(|| output.with_added_extension("partial"))
}

fn request_of(args: &Quantize, output: &Path) -> Result<Request> {
    let size = args.max_bits.map(Size::Bits).or(args.max_size.map(Size::Bytes));
    Ok(Request {
        model: ModelOptions { state: args.carried.state.clone(), ..args.source.options() },
        flags: Flags { rotate: args.rotate, ..args.settings.flags(args.effort) },
        spec: args.settings.read_spec()?,
        statistics: args.stats.as_deref().map(StatisticsFile::read).transpose()?,
        calibration: entries::sample_source("--calib", &args.calib)?,
        evaluation: args.evaluation.options()?,
        sample_options: args.samples.options(),
        output: args.form.output(output),
        open_sizes: args.form.open_sizes.clone(),
        full_integer: args.full_integer,
        quantize_state: args.quantize_state,
        tune: args.tune,
        without: args.without.clone(),
        tf_compatible: args.tf_compatible,
        goal: args.target_sqnr.map(Goal::Sqnr).or(args.max_drop.map(Goal::Drop)).or(size.map(Goal::Size)),
        journal: journal_for(output).map(Journal::new),
        container: container_of(args, output),
        wants_trial: false,
    })
}

/// All that the command writes.
struct Files {
    module: ModuleFiles,
    spec: Option<OutputFile>,
    reports: Reports,
}

impl Files {
    fn claim(args: &Quantize, module: &Path, outputs: &mut Outputs) -> Result<Self> {
        let evaluation = &args.evaluation;
        let is_one_model = !args.parts.split_input_file && args.form.emit != Some(Form::Instrumented);
        if !is_one_model && (args.write_spec.is_some() || !evaluation.report.is_empty()) {
            return Err(error!("--report and --write-spec describe one quantized model")
                .help("leave out --split-input-file and --emit instrumented"));
        }
        Ok(Self {
            module: ModuleFiles::claim(outputs, module, &args.form, args.parts.split_input_file)?,
            spec: args.write_spec.as_deref().map(|path| outputs.claim(path, OutputKind::Spec)).transpose()?,
            reports: Reports::claim(evaluation, outputs)?,
        })
    }

    fn write(&mut self, part: usize, delivery: &mut Delivery) -> Result<()> {
        let mut stored_bytes = None;
        match &delivery.tflite {
            Some(file) => self.module.write_tflite(file)?,
            None => stored_bytes = self.module.write(part, std::mem::take(&mut delivery.module))?,
        }
        if let Some(report) = &mut delivery.report {
            report.weight_bytes = stored_bytes.unwrap_or(report.weight_bytes);
        }
        if let (Some(file), Some(spec)) = (&mut self.spec, &delivery.spec) {
            file.write_bytes(spec)?;
        }
        Ok(())
    }

    fn use_stdout(&self) -> bool {
        self.module.is_stdout() || self.spec.as_ref().is_some_and(OutputFile::is_stdout)
    }

    /// Returns the reports, which are yet to be written.
    fn finish(self) -> Result<Reports> {
        self.module.finish()?;
        if let Some(spec) = self.spec {
            spec.finish()?;
        }
        Ok(self.reports)
    }
}
