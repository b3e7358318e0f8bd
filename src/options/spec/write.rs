//! Writes spec files: a run's record, and a template to edit.

use serde::Serialize;

use super::format::{ActivationChoices, VERSION, WHOLE_SCALE_BITS, WeightChoices};
use super::setting::numbers_of;
use super::{Flags, Granularity, Numbers, Rotate, Setting, Settings, Spec};
use crate::error::Result;
use crate::model::units::Unit;
use crate::solve::{Method, ScaleKind, Sharing};

/// A spec that resolves to exactly `settings`, whatever the defaults are.
pub fn record(units: &[Unit], settings: &Settings, full_integer: bool) -> String {
    // What lies between the units has no rule, and takes its setting from the top level.
    let mut text = top_level(settings, full_integer) + &details(&settings.default);
    for (unit, setting) in units.iter().zip(&settings.units) {
        text += &format!("\n{}{}", rule_for(unit, setting), details(setting));
    }
    text
}

fn top_level(settings: &Settings, full_integer: bool) -> String {
    let mut text = format!("version = {VERSION}\npreset = \"{}\"\n", settings.default.preset());
    if let Some(effort) = settings.effort {
        text += &format!("effort = {}\n", inline(effort));
    }
    if settings.rotate != Rotate::Off {
        text += &format!("rotate = {}\n", inline(settings.rotate));
    }
    if full_integer {
        text += "full_integer = true\n";
    }
    text
}

/// The rule that gives one unit the preset of `setting`.
pub fn rule_for(unit: &Unit, setting: &Setting) -> String {
    let layer = unit.layer.as_ref().map_or(String::new(), |layer| format!("  # {}", layer.name.escape_debug()));
    format!("[[unit]]\nname = \"{}\"{layer}\npreset = \"{}\"\n", unit.name, setting.preset())
}

fn details(setting: &Setting) -> String {
    let mut text = String::new();
    if let Some(weights) = setting.weights.filter(|_| setting.block_type().is_some()) {
        text +=
            &format!("weights = {}\n", inline(WeightChoices { method: Some(weights.method), ..Default::default() }));
    } else if let Some(weights) = setting.weights {
        let (granularity, group_size) = match weights.format.sharing {
            Sharing::Tensor => (Granularity::Tensor, None),
            Sharing::Channel => (Granularity::Channel, None),
            Sharing::Group(size) => (Granularity::Group, Some(size)),
        };
        let (symmetric, method) = (Some(weights.format.element.symmetric), Some(weights.method));
        let format = Some(setting.numbers()).filter(|&numbers| numbers != Numbers::Int);
        let scale_bits = match weights.format.scale {
            ScaleKind::Fraction { bits } => Some(bits),
            _ => (group_size.is_some() && format.is_none()).then_some(WHOLE_SCALE_BITS),
        };
        let granularity = Some(granularity);
        let choices = WeightChoices { bits: None, format, granularity, group_size, scale_bits, symmetric, method };
        text += &format!("weights = {}\n", inline(choices));
    }
    if let Some(activations) = setting.activations {
        let choices = ActivationChoices {
            bits: None,
            format: activations.float.map(|_| numbers_of(activations.format(0))),
            scales: Some(activations.scales),
            symmetric: activations.symmetric,
            method: Some(activations.method),
            percentiles: (activations.method == Method::Percentile).then_some(activations.percentiles),
            range: activations.range.map(|range| [range.min, range.max]),
        };
        text += &format!("activations = {}\n", inline(choices));
    }
    if let Some(spelling) = setting.spelling {
        text += &format!("spelling = {}\n", inline(spelling));
    }
    text
}

fn inline(value: impl Serialize) -> String {
    toml::Value::try_from(value).expect("TOML can hold names, numbers and tables of them").to_string()
}

const GUIDE: &str = r#"
# A rule selects units and says what to do with them. Later rules win.
#
# Selectors, all of which must match:
#   name = "conv_.*"            a regular expression over the whole name
#   layer = ".*classifier.*"    the same over the layer's name
#   op = "dot"                  dot, conv or gather
#   weight_shape = [768, 3072]
#   index = -1                  among the units that the other selectors match; -1 is the last
#
# Settings:
#   preset = "w8a8"             wN or wNaM, with N of 2 to 6 or 8 and M of 4, 8 or 16; fp8, mxfp4, nvfp4; float
#   weights = { bits = 4, granularity = "group", group_size = 64, symmetric = false }
#   activations = { bits = 16, method = "percentile" }      or range = [-6.0, 6.0]
#   activations = "dynamic"     one scale for each row, computed in the model
#
# Below is a rule for each unit with its present setting. Uncomment the ones that you change.
"#;

/// A spec that explains itself. Only the rules that depart from the default are active.
pub fn template(units: &[Unit], settings: &Settings, full_integer: bool) -> Result<String> {
    let preset = Flags { preset: Some(settings.default.preset()), ..Flags::default() };
    let defaults = Spec::default().resolve(&preset, units)?;
    let is_plain = settings.default == defaults.default;

    let mut text = top_level(settings, full_integer);
    if !is_plain {
        text += &details(&settings.default);
    }
    text += GUIDE;
    for ((unit, setting), default) in units.iter().zip(&settings.units).zip(&defaults.units) {
        let weight = unit.weight_shape.as_ref().map_or("no weight".into(), |shape| format!("weight {shape:?}"));
        text += &format!("\n## {}: {weight}\n", unit.name);
        if is_plain && setting == default {
            text.extend(rule_for(unit, setting).lines().map(|line| format!("# {line}\n")));
        } else {
            text += &format!("{}{}", rule_for(unit, setting), details(setting));
        }
    }
    Ok(text)
}
