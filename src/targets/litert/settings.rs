//! Keeps the solver to the formats that LiteRT has kernels for.

use super::{BLOCK_MULTIPLE, Options};
use crate::choice::Choice;
use crate::error::{Result, error};
use crate::flag::{ACTIVATIONS_DYNAMIC, ACTIVATIONS_STATIC, IO_TYPE_FLOAT, PRESET, PRESET_W8A8, REQUIRE_INTEGER};
use crate::model::units::{Geometry, Unit};
use crate::options::IoType;
use crate::options::spec::{Numbers, Preset, Setting, Settings};
use crate::solve::{ScaleKind, Sharing};
use crate::wording;

pub fn check_preset(preset: Preset) -> Result<()> {
    let (Some(weights), activations) = preset.bits() else { return Ok(()) };
    let has_kernels = matches!(weights, 4 | 8) && preset.numbers() == Numbers::Int;
    if has_kernels && activations.is_some_and(|bits| matches!(bits, 8 | 16)) {
        return Ok(());
    }
    let nearest = Preset::from_bits(Some(if weights <= 4 { 4 } else { 8 }), Some(8));
    let samples =
        if activations.is_none() { format!("; with {ACTIVATIONS_DYNAMIC} it needs no samples") } else { String::new() };
    Err(error!("LiteRT's integer kernels cannot run {preset}")
        .help(format!("the nearest that they can run is {}{samples}", PRESET.with(nearest.name()))))
}

pub fn check_scales(settings: &Settings, options: Options) -> Result<()> {
    if options.needs_static_scales() && settings.has_dynamic() {
        let subject = if options.requires_integer {
            format!("files with {REQUIRE_INTEGER}")
        } else {
            "integer inputs and outputs".into()
        };
        return Err(error!("{subject} need static scales, since dynamic ones take floats")
            .help(format!("use {ACTIVATIONS_STATIC}")));
    }
    let inputs_of_units = || settings.units.iter().filter_map(|setting| setting.activations);
    let has_only_wide_units = inputs_of_units().map(|inputs| inputs.bits).min() == Some(16);
    if options.io_type != IoType::Float && has_only_wide_units {
        return Err(error!("the model cannot take and give {}: it has 16 bits", options.io_type.name())
            .help(format!("use {IO_TYPE_FLOAT}, or a preset with 8-bit activations")));
    }
    let is_wide = |setting: &Setting| setting.is_dynamic() && setting.activations.is_some_and(|cast| cast.bits != 8);
    if settings.units.iter().any(is_wide) {
        return Err(error!("LiteRT's run-time scales are for 8-bit activations")
            .help(format!("use {ACTIVATIONS_STATIC}, or {PRESET_W8A8}")));
    }
    Ok(())
}

/// Takes the zero points out of `settings`, and the groups that no kernel takes. Returns what the user should know.
pub fn fit_weights_to_kernels(settings: &mut Settings, units: &[Unit]) -> Vec<String> {
    let (mut ungrouped, mut centred) = (Vec::new(), Vec::new());
    for unit in units.iter().filter(|unit| unit.weight().is_some()) {
        let setting = settings.units[unit.id];
        let Some(weights) = &mut settings.units[unit.id].weights else { continue };
        match weights.format.sharing {
            Sharing::Group(size) if !takes_groups(unit, &setting, size) => {
                weights.format.sharing = Sharing::Channel;
                ungrouped.push(&unit.name);
            }
            // Groups have a zero point by default, and not by the user's choice.
            Sharing::Group(_) => {}
            _ if !weights.format.element.symmetric => centred.push(&unit.name),
            _ => {}
        }
        weights.format.element.symmetric = true;
        // A file has 16 bits for each group's scale in any case.
        weights.format.scale = ScaleKind::Solved;
    }

    let mut notes = Vec::new();
    if !ungrouped.is_empty() {
        notes.push(format!(
            "{}: one scale for each channel, since LiteRT takes groups only for 4-bit dots and tables with dynamic scales, \
             in whole multiples of {BLOCK_MULTIPLE}",
            wording::list(ungrouped)
        ));
    }
    if !centred.is_empty() {
        notes.push(format!("{}: symmetric weights, since LiteRT's kernels take no zero point", wording::list(centred)));
    }
    notes
}

fn takes_groups(unit: &Unit, setting: &Setting, size: usize) -> bool {
    const LEAST_CHANNELS: usize = 4;
    let is_matrix = match &unit.geometry {
        Geometry::Dot(dot) => dot.batching[0].is_empty(),
        Geometry::Gather(_) => unit.is_embedding(),
        Geometry::Convolution(_) => false,
    };
    let Some((_, view)) = unit.weight() else { return false };
    let rows: usize = view.reduced.iter().map(|&axis| view.shape[axis]).product();
    let is_matrix = is_matrix && view.len() >= LEAST_CHANNELS * rows;
    let has_nibbles = setting.weights.is_some_and(|weights| weights.format.bits() == 4);
    is_matrix && has_nibbles && setting.is_dynamic() && size.is_multiple_of(BLOCK_MULTIPLE) && rows.is_multiple_of(size)
}
