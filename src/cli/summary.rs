//! What the main command says when it is done.

use std::path::{Path, PathBuf};

use super::args::Quantize;
use super::output::is_standard_stream;
use crate::choice::Choice;
use crate::ir::{Function, Module};
use crate::job::Delivery;
use crate::report::{Report, render};
use crate::targets::litert;
use crate::targets::mlir::lower::{Form, IREE_FLAGS, Target};
use crate::wording::count;

/// `path` was written, and the lines `about_file` follow its name.
pub fn closing_lines(args: &Quantize, delivery: &Delivery, about_file: Vec<String>, path: &Path) -> String {
    let output = args.form.output(path);
    let form = output.form();
    let mut lines = delivery.messages.verdicts.clone();
    if let Some(prepared) = delivery.prepared {
        lines.push(format!("Prepared {} of {} as TensorFlow does", prepared.quantized, count(prepared.all, "unit")));
        lines.extend(delivery.report.as_ref().and_then(figures));
    } else if let Some(report) = delivery.report.as_ref().filter(|_| form != Form::Stats) {
        lines.push(render::unit_line(report));
        lines.extend(render::float_lines(report));
        lines.extend(delivery.still_float.as_deref().filter(|_| output.tflite.is_none()).map(still_float_line));
        lines.push(render::size_line(report));
        lines.extend(figures(report));
    }
    lines.extend(delivery.tflite.iter().flat_map(tflite_lines));
    if !is_standard_stream(path) {
        let mut written = vec![path.display().to_string()];
        written.extend(args.form.external_weights.iter().map(|path| path.display().to_string()));
        written.extend(args.evaluation.report.iter().map(|(path, _)| path.display().to_string()));
        written.extend(args.write_spec.iter().map(|path| path.display().to_string()));
        lines.push(format!("Wrote {}", written.join(", ")));
        lines.extend(about_file);
        lines.extend(next_step(args, &args.model, path).map(|step| format!("Next: {step}")));
    }
    lines.iter().map(|line| format!("{line}\n")).collect()
}

/// How `module`, which goes to `path`, is compiled for the figures of docs/targets.md.
pub fn compile_line(target: Target, module: &Module, path: &Path) -> String {
    let is_static = |main: &Function| main.arguments().iter().all(|&argument| main.values[argument].shape().is_some());
    let has_static_main = module.function("main").is_some_and(is_static);
    let (module, compiled) = (quoted(path), |extension| quoted(&path.with_extension(extension)));
    match target {
        Target::Iree => format!("Compile: iree-compile {module} -o {} {}", compiled("vmfb"), IREE_FLAGS.join(" ")),
        // XLA itself takes only a `main` of known sizes.
        Target::Xla if !has_static_main => format!("Compile, in Python: quantize.load({path:?}).compile(\"xla\")"),
        Target::Xla => format!(
            "Compile, in Python and with no flags: jax.extend.backend.get_backend().compile_and_load(open({path:?}, \"rb\").read(), jax.devices()[:1])"
        ),
        Target::Litert => format!("Compile: python examples/targets/to_tflite.py {module} {}", compiled("tflite")),
    }
}

pub fn figures(report: &Report) -> Option<String> {
    (report.samples > 0).then(|| format!("{}:\n\n{}", render::sample_line(report), render::text(report)))
}

fn still_float_line(kinds: &[(String, usize)]) -> String {
    format!("Still float between units: {}", counted(kinds, "nothing"))
}

/// What computes in float, and what the file takes and gives.
pub fn tflite_lines(file: &litert::File) -> Vec<String> {
    let mut lines = vec![format!("Float operators: {}", counted(&file.float_operators, "none"))];
    if !file.run_time_scaled.is_empty() {
        lines.push(format!("Integer weights and run-time scales: {}", counted(&file.run_time_scaled, "none")));
    }
    lines.extend(render::port_lines(&file.ports));
    lines.extend_from_slice(&file.runtimes);
    lines
}

fn counted(kinds: &[(String, usize)], if_empty: &str) -> String {
    let kinds: Vec<_> = kinds.iter().map(|(name, count)| format!("{count} {name}")).collect();
    if kinds.is_empty() { if_empty.into() } else { kinds.join(", ") }
}

fn next_step(args: &Quantize, model: &[PathBuf], path: &Path) -> Option<String> {
    let converted = match (&args.form.external_weights, path.extension()) {
        (Some(_), _) => "model.xla.mlirbc --external-weights model.xla.safetensors",
        (None, Some(extension)) if extension == "mlirbc" => "model.xla.mlirbc",
        (None, _) => "model.xla.mlir",
    };
    let output = args.form.output(path);
    let (model, path) = (model.iter().map(|file| quoted(file)).collect::<Vec<_>>().join(" "), quoted(path));
    let entry = args.source.entry.as_ref().map_or(String::new(), |name| format!(" --entry {}", quoted(name.as_ref())));
    let weights = args.source.weights.as_ref().map_or(String::new(), |file| format!(" --weights {}", quoted(file)));
    match output.form() {
        _ if args.tf_compatible || output.tflite.is_some() => None,
        Form::Instrumented => {
            Some("run it on your samples, save all results as .npz, and pass them to `quantize merge`".to_owned())
        }
        Form::Stats => Some(format!("quantize {path}{entry}")),
        _ if args.evaluation.eval.is_empty() => {
            let tokenizer =
                args.samples.tokenizer.as_ref().map_or(String::new(), |file| format!(" --tokenizer {}", quoted(file)));
            let state: String =
                args.carried.state.iter().map(|link| format!(" --state {}", quoted(link.text().as_ref()))).collect();
            Some(format!(
                "quantize compare {model} {path}{entry}{weights}{state}{tokenizer} --eval SAMPLES --report report.html"
            ))
        }
        Form::Qcast | Form::Qdq => Some(format!("quantize convert {path}{entry} --target xla -o {converted}")),
        Form::Fused | Form::Integer => {
            let target = args.form.target.filter(|&target| target != Target::Litert)?;
            Some(format!("quantize bench {model} {path}{entry}{weights} --target {}", target.name()))
        }
    }
}

/// As a shell would need it.
fn quoted(path: &Path) -> String {
    let text = path.display().to_string();
    if text.chars().all(|letter| letter.is_alphanumeric() || "/._-+=:".contains(letter)) {
        return text;
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
