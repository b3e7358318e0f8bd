//! The ends of a job that writes a .tflite file.

use super::{Messages, ModelOptions};
use crate::error::{Result, error};
use crate::ir::Module;
use crate::litert::{self, File, Options};
use crate::spec::{Setting, Settings};

pub(super) fn check_scales(settings: &Settings, options: Options) -> Result<()> {
    if options.needs_static_scales() && settings.has_dynamic() {
        return Err(error!("--require-integer and integer inputs need static scales, since dynamic ones take floats")
            .help("use --activations static, and take `dynamic` out of the spec"));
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
