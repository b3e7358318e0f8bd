//! `quantize convert`.

use super::args::Convert;
use super::console::Console;
use super::module_files::ModuleFiles;
use super::output::{Outputs, is_standard_stream};
use super::{Status, modules, summary, verification};
use crate::error::Result;
use crate::import;
use crate::job::{self, Conversion, Messages, tflite};
use crate::report::Runtime;
use crate::targets::mlir::lower::{Form, Output};
use crate::targets::verify::Written;

pub fn run(args: &Convert, outputs: &mut Outputs, console: &Console) -> Result<Status> {
    let mut file = ModuleFiles::claim(outputs, &args.output, &args.form, args.parts.split_input_file)?;
    let (model, output) = (args.source.options_without_names(console), args.form.output(&args.output));
    let only_prints = output == Output::default() && model.weights.is_none() && args.form.open_sizes.is_empty();
    if only_prints && model.entry.is_some() {
        console.warn("--entry has no effect, since without --emit or --target the module is only printed");
    }
    if output.dialect.is_some() && (output.form() != Form::Qcast || output.tflite.is_some()) {
        console.warn("--cast-dialect has no effect, since only the qcast form has such casts");
    }
    if output.keeps_weights_packed && !output.can_expand_at_load() {
        console.warn("--keep-weights-packed has no effect, since only --target iree expands weights at load");
    }

    let verifier =
        verification::verifier_for(args.check.verify, &args.form, &args.output, args.parts.split_input_file)?;
    let conversion =
        Conversion { model: &model, output, open_sizes: &args.form.open_sizes, wants_trial: verifier.wants_trial() };
    let convert = |module, messages: &mut Messages| job::convert(module, conversion, messages);
    let mut trial = verifier.affordable(None);
    let mut lines = Vec::new();
    let mut status = modules::each_module(&args.model, args.parts.split_input_file, console, |part, mut module| {
        let mut messages = Messages::default();
        if let Some(options) = output.tflite {
            let (module, lowered) = convert(module, &mut messages)?;
            let tflite = tflite::export(module, model.entry.as_deref(), options, &mut messages)?;
            trial = verifier.affordable(lowered.map(|trial| trial.for_tflite(&tflite, options)).transpose()?);
            console.tell(&messages);
            lines = summary::tflite_lines(&tflite);
            return file.write_tflite(&tflite).map(|()| Status::Done);
        }
        if only_prints {
            import::downgrade(&mut module, import::Arithmetic::Portable)?;
        } else {
            let lowered;
            (module, lowered) = convert(module, &mut messages)?;
            trial = verifier.affordable(lowered);
            messages.notes.extend(import::settle_shardings(&mut module, output.has_shardings())?);
        }
        messages.notes.extend(import::notes_on_new_operations(&module));
        console.tell(&messages);
        lines = Vec::from_iter(output.target.map(|target| summary::compile_line(target, &module, &args.output)));
        file.write(part, module)?;
        Ok(Status::Done)
    })?;
    if status == Status::Done {
        file.finish()?;
        let on_disk = Written { file: &args.output, weights: args.form.external_weights.as_deref() };
        let verdict = verifier.verify(trial, on_disk, console)?;
        status = verification::tell(&verdict, console);
        if Runtime::of(output).is_ok() {
            lines.insert(0, verdict.line());
        }
        if !lines.is_empty() && !is_standard_stream(&args.output) {
            console.summary(&format!("{}\n", lines.join("\n")), true)?;
        }
    }
    Ok(status)
}
