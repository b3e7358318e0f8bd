//! Files that hold several modules between `// -----` lines. A part that fails is reported, and the others go on.

use std::path::{Path, PathBuf};

use super::Status;
use super::console::Console;
use crate::error::{Result, bail, error};
use crate::job::files::{OutputKind, Outputs, container_for, files_read};
use crate::job::{Delivery, Finished, ModelSource, Module, within_limits};
use crate::options::{Options, Verify};
use crate::targets::{self, Container};

fn for_each_part(
    parts: Vec<Result<Module>>,
    console: &Console,
    mut work: impl FnMut(Module) -> Result<Status>,
) -> Status {
    let mut statuses = Vec::new();
    for part in parts {
        statuses.push(part.and_then(&mut work).unwrap_or_else(|error| {
            console.error(&error);
            Status::Failed
        }));
    }
    if statuses.contains(&Status::Failed) { Status::Failed } else { statuses.into_iter().max().unwrap_or(Status::Done) }
}

/// Runs `job` on each part, and writes all results to the one output.
pub fn write_each(
    files: &[PathBuf],
    options: &Options,
    console: &Console,
    job: impl Fn(Module, &Options) -> Result<Finished<Delivery>> + Send + Sync,
    show: impl Fn(&Delivery, &[String]) -> Result<()> + Send + Sync,
) -> Result<Status> {
    let ([file], Some(path)) = (files, &options.output) else { bail!("--split-input-file takes one file") };
    within_limits(options, || {
        let target = targets::lookup(&options.form, Some(path))?;
        if !target.writes("model.mlir".as_ref()) {
            let kind = target.extensions.first().map_or("folder".into(), |extension| format!(".{extension} file"));
            return Err(error!("--split-input-file does not go with a {kind}")
                .help("leave out --split-input-file, or name a .mlir file"));
        }
        if container_for(path) == Container::Bytecode || options.form.external_weights.is_some() {
            return Err(error!("bytecode and a weights file each hold one module")
                .help("leave out --split-input-file, or write text without --external-weights"));
        }
        if options.write_spec.is_some() || !options.evaluation.report.is_empty() {
            return Err(
                error!("--report and --write-spec describe one quantized model").help("leave out --split-input-file")
            );
        }
        if options.verify == Some(Verify::Always) {
            bail!("--verify always cannot run the file: it holds several modules");
        }
        let model = ModelSource::from(file.clone());
        let mut output = Outputs::new(|| files_read(&[&model], options)).claim(path, OutputKind::Model(target))?;
        let in_memory = Options { output: None, verify: Some(Verify::Never), ..options.clone() };

        let mut finished = Vec::new();
        let status = for_each_part(Module::open_parts(file)?, console, |part| {
            let Finished { mut result, messages } = job(part, &in_memory)?;
            result.compile_command = target.open(&options.form)?.compile_command(&result.module.content, path);
            result.verdict = "The file was not run: it holds several modules".into();
            output.write_bytes(if finished.is_empty() { "" } else { "\n// -----\n" })?;
            output.write(|writer| result.module.write(writer))?;
            let status = console.tell(&messages);
            finished.push((result, messages.verdicts));
            Ok(status)
        });
        if status != Status::Failed {
            output.finish()?;
            finished.iter().try_for_each(|(delivery, verdicts)| show(delivery, verdicts))?;
        }
        Ok(status)
    })
}

/// Calls `run` on each part. Of a test file without an entry function, it runs every function that takes no arguments.
pub fn run_each(
    file: &Path,
    options: &Options,
    allows_blank_parts: bool,
    console: &Console,
    run: impl Fn(ModelSource, &Options) -> Result<Status>,
) -> Result<Status> {
    let parts = within_limits(options, || Module::open_parts(file))?;
    if parts.len() > 1 && options.output.is_some() {
        bail!("-o holds the results of one model, and the file has several parts");
    }
    let mut options = options.clone();
    options.caller.kept_files = files_read(&[&file.into()], &options);
    let is_test = options.model.entry.is_none() && options.inputs.is_none() && options.output.is_none();
    Ok(for_each_part(parts, console, |part| {
        let module = part.mlir()?;
        let tests = module.functions.iter().filter(|function| function.is_public() && function.arguments().is_empty());
        let tests: Vec<_> = tests.map(|function| function.name.clone()).collect();
        let is_blank = allows_blank_parts && module.functions.is_empty();
        if !is_test || module.entry(None).is_ok() || (tests.is_empty() && !is_blank) {
            return run(part.into(), &options);
        }
        for test in tests {
            let mut options = options.clone();
            options.model.entry = Some(test);
            run(part.clone().into(), &options)?;
        }
        Ok(Status::Done)
    }))
}
