//! Each command: its arguments as options, the job, and what is printed of the result.

use std::path::{Path, PathBuf};

use super::args::{Bench, Calibrate, Compare, Convert, Inspect, Merge, Quantize, Run};
use super::console::Console;
use super::export::{Opener, hugging_face_name};
use super::{Status, parts, summary};
use crate::error::Result;
use crate::job::files::is_standard_stream;
use crate::job::{self, Finished, ModelSource, Statistics};
use crate::options::{InputFile, Options, OutputForm};
use crate::report::render;
use crate::targets;

fn model_in(files: &[PathBuf]) -> ModelSource {
    ModelSource::Files(files.iter().cloned().map(InputFile::from).collect())
}

pub fn quantize(args: Quantize, opener: Opener, usual: Options, console: &Console) -> Result<Status> {
    let Quantize { files, options, export, parts } = args;
    let mut options = Options { caller: usual.caller, ..options }.for_model(&model_in(&files));
    let path = options.output.take().map_or_else(|| default_output(&files, &options, parts.split_input_file), Ok)?;
    options.output = Some(path.clone());
    let (model, options) = opener.open("quantize", &files, &export, options)?;
    let is_stdout_taken = options.output.iter().chain(&options.write_spec).any(|path| is_standard_stream(path));
    let show = |delivery: &job::Delivery, verdicts: &[String]| {
        console.summary(&summary::closing_lines(&files, &export, &options, &path, delivery, verdicts), is_stdout_taken)
    };
    if parts.split_input_file {
        return parts::write_each(&files, &options, console, job::quantize, show);
    }
    let Finished { result, messages } = job::quantize(model, &options)?;
    let status = console.tell(&messages);
    show(&result, &messages.verdicts).map(|()| status)
}

fn default_output(files: &[PathBuf], options: &Options, is_split: bool) -> Result<PathBuf> {
    let (model, extensions) = (&files[0], targets::lookup(&options.form, None)?.extensions);
    let ending = |extension: Option<&&str>| extension.map_or("quant".into(), |extension| format!("quant.{extension}"));
    if let Some(name) = hugging_face_name(files) {
        let name = Path::new(name.file_name().unwrap_or("model".as_ref()));
        return Ok(name.with_added_extension(ending(extensions.last())));
    }
    // Text takes the same room for weights of any width.
    let is_packed = options.max_size.is_some() && options.form.external_weights.is_none() && !is_split;
    let ending = ending(if is_packed { extensions.last() } else { extensions.first() });
    Ok(if is_standard_stream(model) { model.to_owned() } else { model.with_extension(ending) })
}

pub fn convert(args: Convert, opener: Opener, usual: Options, console: &Console) -> Result<Status> {
    let Convert { file, output, form, verify, model, export, parts, machine } = args;
    let is_stream = is_standard_stream(&output);
    let options = Options { output: Some(output), form, verify, model, machine, ..usual };
    let files = [file];
    let (model, options) = opener.open("convert", &files, &export, options)?;
    let show = |delivery: &job::Delivery, _: &[String]| {
        let mut lines = Vec::from_iter(delivery.has_runtime.then(|| delivery.verdict.clone()));
        lines.extend(delivery.summary.iter().chain(&delivery.compile_command).cloned());
        if lines.is_empty() || is_stream { Ok(()) } else { console.summary(&lines.join("\n"), true) }
    };
    if parts.split_input_file {
        return parts::write_each(&files, &options, console, job::convert, show);
    }
    let Finished { result, messages } = job::convert(model, &options)?;
    let status = console.tell(&messages);
    show(&result, &[]).map(|()| status)
}

pub fn compare(args: Compare, opener: Opener, usual: Options, console: &Console) -> Result<Status> {
    let Compare {
        float,
        quantized,
        export,
        evaluation,
        target_sqnr,
        max_drop,
        verify,
        model,
        carried,
        reading,
        machine,
    } = args;
    let options = Options { evaluation, target_sqnr, max_drop, verify, model, carried, reading, machine, ..usual };
    let (float, options) = opener.open("compare", &float, &export, options)?;
    let Finished { result, messages } = job::compare(float, quantized, &options)?;
    let (status, report) = (console.tell(&messages), &result.figures);
    let lines = [render::unit_line(report), render::size_line(report), render::sample_line(report)];
    console.print(&format!("{}:\n\n{}", lines.join("\n"), render::text(report)))?;
    for verdict in messages.verdicts.into_iter().chain(report.verified.as_ref().map(|verified| verified.line())) {
        console.print(&format!("{verdict}\n"))?;
    }
    Ok(status)
}

pub fn inspect(args: Inspect, opener: Opener, usual: Options, console: &Console) -> Result<Status> {
    let Inspect { file, json, spec_template, precision, export, model, machine } = args;
    let (model, options) = opener.open("inspect", &[file], &export, Options { precision, model, machine, ..usual })?;
    let Finished { result: listing, messages } = job::inspect(model, &options)?;
    let text = match (json, spec_template) {
        (true, _) => listing.to_json()?,
        (_, true) => listing.to_spec_template()?,
        _ => listing.to_table(),
    };
    let status = console.tell(&messages);
    console.print(&text).map(|()| status)
}

pub fn calibrate(args: Calibrate, usual: Options, console: &Console) -> Result<Status> {
    let Calibrate { file, calib, output, shard, model, reading, machine } = args;
    let calib = vec![InputFile::from(calib).into()];
    let options = Options { calib, output: Some(output.clone()), shard, model, reading, machine, ..usual };
    show_statistics(job::calibrate(file, &options)?, &output, console)
}

pub fn merge(Merge { stats, output, machine }: Merge, usual: Options, console: &Console) -> Result<Status> {
    let parts: Vec<_> = stats.into_iter().map(InputFile::from).collect();
    show_statistics(job::merge(&parts, &Options { output: Some(output.clone()), machine, ..usual })?, &output, console)
}

fn show_statistics(finished: Finished<Statistics>, path: &Path, console: &Console) -> Result<Status> {
    let status = console.tell(&finished.messages);
    console.summary(&summary::of_statistics(&finished.result, path), is_standard_stream(path)).map(|()| status)
}

pub fn run(args: Run, usual: Options, console: &Console) -> Result<Status> {
    let Run { file, inputs, output, bench, model, carried, parts, reading, machine } = args;
    // A file that needs no samples and gives no results is a test, and those come in parts.
    let is_test = inputs.is_none() && output.is_none();
    let inputs = inputs.map(|path| InputFile::from(path).into());
    let options = Options { inputs, output, bench, model, carried, reading, machine, ..usual };
    let run = |model: ModelSource, options: &Options| {
        let Finished { result, messages } = job::run_keeping(model, options, options.output.is_some())?;
        let status = console.tell(&messages);
        if options.output.is_none() {
            console.summary(&summary::of_results(&result.samples[0]), false)?;
        }
        result.median_ms.map_or(Ok(()), |median| console.print(&format!("median_ms {median:.3}\n"))).map(|()| status)
    };
    if is_test || parts.split_input_file {
        return parts::run_each(&file, &options, parts.split_input_file, console, run);
    }
    run(file.into(), &options)
}

pub fn bench(args: Bench, usual: Options, console: &Console) -> Result<Status> {
    let Bench { float, quantized, target, json, model, machine } = args;
    let form = OutputForm { target: Some(target.clone()), ..OutputForm::default() };
    let options = Options { form, model, machine, ..usual };
    let Finished { result, messages } = job::bench(model_in(&float), quantized, &options)?;
    let (status, threads) =
        (console.tell(&messages), machine.threads.map_or_else(rayon::current_num_threads, usize::from));
    console.print(&summary::of_speeds(&result, &target, threads, json)?).map(|()| status)
}
