//! The ends of a job that writes a .tflite file.

use super::{Messages, ModelOptions};
use crate::choice::Choice;
use crate::error::{Result, error};
use crate::ir::Module;
use crate::options::spec::{Setting, Settings};
use crate::targets::litert::{self, File, IoType, Options};

pub(super) fn check_scales(settings: &Settings, options: Options) -> Result<()> {
    if options.needs_static_scales() && settings.has_dynamic() {
        let subject =
            if options.requires_integer { "files with --require-integer" } else { "integer inputs and outputs" };
        return Err(
            error!("{subject} need static scales, since dynamic ones take floats").help("use --activations static")
        );
    }
    let inputs_of_units = || settings.units.iter().filter_map(|setting| setting.activations);
    let has_only_wide_units = inputs_of_units().map(|inputs| inputs.bits).min() == Some(16);
    if options.io_type != IoType::Float && has_only_wide_units {
        return Err(error!("the model cannot take and give {}: it has 16 bits", options.io_type.name())
            .help("use --io-type float, or a preset with 8-bit activations"));
    }
    let is_wide = |setting: &Setting| setting.is_dynamic() && setting.activations.is_some_and(|own| own.bits != 8);
    if settings.units.iter().any(is_wide) {
        return Err(error!("LiteRT's run-time scales are for 8-bit activations")
            .help("use --activations static, or --preset w8a8"));
    }
    Ok(())
}

/// `module` is in the qcast form.
pub fn export(module: Module, entry: Option<&str>, options: Options, messages: &mut Messages) -> Result<File> {
    let model = ModelOptions { entry: entry.map(str::to_owned), ..ModelOptions::default() }.model(module, messages)?;
    let mut file = litert::export(&model, options)?;
    messages.notes.append(&mut file.notes);
    messages.warnings.append(&mut file.warnings);
    Ok(file)
}
