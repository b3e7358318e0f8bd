//! What the commands say when they are done.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::export::{Export, hugging_face_name};
use crate::error::{Result, error};
use crate::ir::Tensor;
use crate::job::files::is_standard_stream;
use crate::job::{Delivery, Speeds, Statistics};
use crate::options::{InputFile, Options, Sample};
use crate::report::render;
use crate::targets::Product;
use crate::targets::mlir::quoted;
use crate::wording::{self, bytes, count};

/// Of the main command, which has written `path` of the `model`.
pub fn closing_lines(
    model: &[PathBuf],
    export: &Export,
    options: &Options,
    path: &Path,
    delivery: &Delivery,
    verdicts: &[String],
) -> String {
    let mut lines = verdicts.to_vec();
    let report = delivery.report.as_ref().map(|report| &report.figures);
    let report = report.filter(|_| options.tf_compatible || delivery.constraints.product != Product::Ranges);
    if let Some(report) = report.filter(|_| !options.tf_compatible) {
        lines.push(render::unit_line(report));
        lines.extend(render::float_lines(report));
        lines.push(render::size_line(report));
    }
    lines.extend_from_slice(&delivery.summary);
    lines.extend(report.and_then(render::figures));
    if !is_standard_stream(path) {
        let beside = options.form.external_weights.iter().chain(&options.evaluation.report).chain(&options.write_spec);
        let written: Vec<_> =
            [path].into_iter().chain(beside.map(PathBuf::as_path)).map(|path| path.display().to_string()).collect();
        lines.push(format!("Wrote {}", written.join(", ")));
        lines.push(delivery.verdict.clone());
        lines.extend(delivery.compile_command.clone());
        lines.extend(next_step(model, export, options, path, delivery).map(|step| format!("Next: {step}")));
    }
    lines.iter().map(|line| format!("{line}\n")).collect()
}

fn next_step(
    model: &[PathBuf],
    export: &Export,
    options: &Options,
    path: &Path,
    delivery: &Delivery,
) -> Option<String> {
    let converted = match (&options.form.external_weights, path.extension()) {
        (Some(_), _) => "model.xla.mlirbc --external-weights model.xla.safetensors",
        (None, Some(extension)) if extension == "mlirbc" => "model.xla.mlirbc",
        (None, _) => "model.xla.mlir",
    };
    // Such a model brings its own weights, and is exported anew by each command.
    let is_exported = hugging_face_name(model).is_some();
    let (model, path) = (model.iter().map(|file| quoted(file)).collect::<Vec<_>>().join(" "), quoted(path));
    let repeated =
        |flag: &str, value: Option<&Path>| value.map_or(String::new(), |value| format!(" {flag} {}", quoted(value)));
    let entry = repeated("--entry", options.model.entry.as_ref().map(Path::new));
    let weights = options.model.weights.as_ref().map(InputFile::name);
    let weights = if is_exported { export.length_flags() } else { repeated("--weights", weights) };
    match delivery.constraints.product {
        _ if options.tf_compatible || !delivery.module.is_mlir() => None,
        Product::Instrumented => {
            Some("run it on your samples, save all results as .npz, and pass them to `quantize merge`".to_owned())
        }
        Product::Ranges => Some(format!("quantize {path}{entry}")),
        _ if options.evaluation.eval.is_empty() => {
            let tokenizer = repeated("--tokenizer", options.reading.tokenizer.as_ref().and_then(InputFile::on_disk));
            let state: String =
                options.carried.state.iter().map(|link| repeated("--state", Some(link.text().as_ref()))).collect();
            Some(format!(
                "quantize compare {model} {path}{entry}{weights}{state}{tokenizer} --eval SAMPLES --report report.html"
            ))
        }
        _ => match &options.form.target {
            Some(_) if is_exported => None,
            Some(target) => Some(format!("quantize bench {model} {path}{entry}{weights} --target {target}")),
            None if !delivery.constraints.is_convertible => None,
            None => Some(format!("quantize convert {path}{entry} --target xla -o {converted}")),
        },
    }
}

pub fn of_statistics(statistics: &Statistics, path: &Path) -> String {
    let (statistics, path) = (&statistics.content, path.display());
    let (tensors, samples) = (count(statistics.tensors.len(), "tensor"), count(statistics.samples as usize, "sample"));
    let next = match statistics.shards.describe_missing() {
        Some(_) => format!("merge {path} OTHER_SHARDS... -o STATS"),
        None => format!("--stats {path} MODEL"),
    };
    format!("Wrote {path}: {tensors} over {samples}\nNext: quantize {next}\n")
}

pub fn of_results(results: &Sample) -> String {
    results.0.iter().enumerate().map(|(position, tensor)| describe(position, tensor)).collect()
}

fn describe(position: usize, tensor: &Tensor) -> String {
    const SHOWN: usize = 8;
    let mut shown: Vec<_> = if tensor.scalar().is_integer() {
        tensor.integers().take(SHOWN).map(|integer| integer.to_string()).collect()
    } else {
        tensor.numbers().take(SHOWN).map(|number| (number as f32).to_string()).collect()
    };
    if tensor.len() > SHOWN {
        shown.push("...".to_owned());
    }
    format!("out{position}: {} [{}]\n", tensor.ty(), shown.join(", "))
}

pub fn of_speeds(entries: &[Speeds], target: &str, threads: usize, as_json: bool) -> Result<String> {
    #[derive(Serialize)]
    struct Json<'a> {
        target: &'a str,
        threads: usize,
        /// The first entry point's figures.
        #[serde(flatten)]
        first: &'a Speeds,
        entries: &'a [Speeds],
    }

    if as_json {
        let text = serde_json::to_string_pretty(&Json { target, threads, first: &entries[0], entries });
        return Ok(text.map_err(|cause| error!("cannot write JSON: {cause}"))? + "\n");
    }
    Ok(format!("On {target}, with {}:\n\n{}", count(threads, "thread"), table(entries)))
}

fn table(entries: &[Speeds]) -> String {
    let header = ["Function", "Float", "Quantized", "Speed-up", "Float size", "Quantized size"];
    let mut rows = vec![header.map(String::from).to_vec()];
    for speeds in entries {
        rows.push(vec![
            wording::printable(&speeds.entry),
            format!("{:.3} ms", speeds.float_ms),
            format!("{:.3} ms", speeds.quantized_ms),
            format!("{:.2}", speeds.speed_up),
            bytes(speeds.float_bytes),
            bytes(speeds.quantized_bytes),
        ]);
    }
    wording::table(&rows, &[1, 2, 3, 4, 5])
}
