//! Lowers a saved module to another form.

use super::{Messages, ModelOptions};
use crate::error::{Result, error};
use crate::ir::Module;
use crate::targets::mlir::lower::{self, Form, Output};
use crate::targets::verify::Trial;

#[derive(Clone, Copy)]
pub struct Conversion<'a> {
    pub model: &'a ModelOptions,
    pub output: Output,
    pub open_sizes: &'a [usize],
    /// The caller is going to run the written file in its runtime.
    pub wants_trial: bool,
}

pub fn convert(module: Module, conversion: Conversion, messages: &mut Messages) -> Result<(Module, Option<Trial>)> {
    let Conversion { model: options, output, open_sizes, wants_trial } = conversion;
    if output.form() == Form::Instrumented {
        return Ok((options.network(module, messages)?.instrumented()?.into_module(), None));
    }
    if output.form() == Form::Stats {
        return Err(
            error!("stats ops come from samples").help("run `quantize --calib PATH --emit stats` on the float model")
        );
    }
    let mut model = options.model(module, messages)?;
    lower::check_open_sizes(&model, output, open_sizes)?;
    let neutral = wants_trial.then(|| model.clone());
    if lower::needs_fixed_sizes(&model, output, open_sizes) {
        let (module, notes) = lower::lower_for_fixed_sizes(model, output, open_sizes)?;
        messages.notes.extend(notes);
        let trial = neutral.map(|neutral| Trial::of_conversion(neutral.clone(), neutral).for_fixed_sizes(&module));
        return Ok((module, trial.transpose()?));
    }
    messages.notes.extend(lower::lower(&mut model, output)?);
    let trial = neutral.map(|neutral| Trial::of_conversion(neutral, model.clone()));
    Ok((model.into_module(), trial))
}
