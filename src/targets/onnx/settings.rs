//! Keeps the solver to the formats that ONNX Runtime has kernels for.

use std::collections::HashSet;

use super::Options;
use super::layers::{BLOCK_OF_A_CHANNEL, BLOCK_SIZES};
use crate::choice::Choice;
use crate::error::{Result, error};
use crate::flag::{ACTIVATIONS_STATIC, PRESET, SYMMETRIC_QDQ};
use crate::model::units::{Geometry, Unit};
use crate::options::spec::{ActivationSetting, Effort, Numbers, Preset, Scales, Setting, Settings};
use crate::solve::{ScaleKind, Sharing};
use crate::targets::raise::allow_zero_points;
use crate::wording;

/// The blocks of 4-bit weights that TensorRT takes.
const SYMMETRIC_BLOCK_SIZES: [usize; 2] = [64, 128];

pub fn check_preset(preset: Preset, options: Options) -> Result<()> {
    let (Some(weights), activations) = preset.bits() else { return Ok(()) };
    let has_weights = matches!(weights, 4 | 8) || (weights == 2 && !options.is_symmetric);
    if has_weights && activations != Some(4) && preset.numbers() == Numbers::Int {
        return Ok(());
    }
    let nearest = Preset::from_bits(Some(if weights <= 4 { 4 } else { 8 }), activations.map(|bits| bits.max(8)));
    Err(error!("ONNX Runtime has no kernels for {preset}")
        .help(format!("the nearest that it has is {}", PRESET.with(nearest.name()))))
}

pub fn check_scales(settings: &Settings, options: Options) -> Result<()> {
    if options.is_symmetric && settings.has_dynamic() {
        return Err(error!("{SYMMETRIC_QDQ} needs static scales").help(format!("use {ACTIVATIONS_STATIC}")));
    }
    Ok(())
}

/// Returns what the user should know.
pub fn narrow(settings: &mut Settings, units: &[Unit], options: Options) -> Vec<String> {
    if options.is_symmetric {
        for inputs in
            settings.units.iter_mut().chain([&mut settings.default]).filter_map(|setting| setting.activations.as_mut())
        {
            inputs.symmetric = Some(true);
        }
    } else {
        allow_zero_points(settings, units);
        allow_for_rounded_inputs(settings, units);
    }
    // A table that shares its weight with a product follows that, or the file would hold the weight twice.
    let multiplies_bytes = |unit: &&Unit| !unit.is_gather() && has_byte_inputs(&settings.units[unit.id]);
    let in_kernels: Vec<_> = units.iter().filter(multiplies_bytes).collect();
    let on_bytes: HashSet<_> = in_kernels.iter().filter_map(|unit| unit.weight_id).collect();
    let at_risk: HashSet<_> =
        in_kernels.iter().filter(|unit| !is_depthwise(unit)).filter_map(|unit| unit.weight_id).collect();

    let (mut regrouped, mut centred) = (Vec::new(), Vec::new());
    for unit in units.iter().filter(|unit| unit.weight().is_some()) {
        let setting = settings.units[unit.id];
        let Some(format) = settings.units[unit.id].weights.as_mut().map(|weights| &mut weights.format) else {
            continue;
        };
        let is_among = |weights: &HashSet<_>| unit.weight_id.is_some_and(|id| weights.contains(&id));
        // A table gets these widths beside narrower weights.
        format.element.bits = format.element.bits.next_power_of_two();
        // A file has 32 bits for each group's scale in any case.
        format.scale = ScaleKind::Solved;
        let was_grouped = matches!(format.sharing, Sharing::Group(_));
        if let Sharing::Group(size) = format.sharing {
            format.sharing = sharing_for(unit, &setting, size, options);
            regrouped.extend((format.sharing != Sharing::Group(size)).then_some(&unit.name));
        }
        let is_by_channel = !matches!(format.sharing, Sharing::Group(_));
        if options.is_symmetric || (is_by_channel && (is_among(&on_bytes) || unit.is_gather())) {
            // Groups have a zero point by default, and not by the user's choice.
            centred.extend((!format.element.symmetric && !was_grouped).then_some(&unit.name));
            format.element.symmetric = true;
        }
        let may_overflow = is_by_channel && is_among(&at_risk) && !options.has_vnni && !options.is_symmetric;
        format.element.is_reduced = may_overflow && format.bits() == 8;
    }

    let sizes = if options.is_symmetric { "64 or 128" } else { "16 to 256" };
    let reasons = [
        (
            regrouped,
            format!(
                "other groups than asked for, since kernels take only blocks of {sizes} in powers of two, for dots and tables without static scales"
            ),
        ),
        (centred, "symmetric weights, since their kernels take no zero point".into()),
    ];
    reasons
        .into_iter()
        .filter(|(names, _)| !names.is_empty())
        .map(|(names, reason)| format!("{}: {reason}", wording::list(names)))
        .collect()
}

/// The kernels for weights alone round their inputs to bytes. Refinement smooths the outliers of those only if it knows.
fn allow_for_rounded_inputs(settings: &mut Settings, units: &[Unit]) {
    let is_refined = settings.effort > Some(Effort::Quick);
    let asks_for_bytes = settings.default.weights.is_some_and(|weights| weights.format.bits() == 8);
    for unit in units.iter().filter(|unit| is_refined && is_matrix(unit) && (unit.is_tied || !unit.is_gather())) {
        let setting = &mut settings.units[unit.id];
        let (Some(weights), None, Some(_)) = (&mut setting.weights, setting.activations, unit.weight()) else {
            continue;
        };
        // A block has its own scale in any case. A tied table beside narrower weights takes the faster kernel for rows.
        if weights.format.sharing == Sharing::Channel && (asks_for_bytes || weights.format.bits() < 8) {
            weights.format.sharing = Sharing::Group(BLOCK_OF_A_CHANNEL);
        }
        setting.activations = Some(ActivationSetting::DYNAMIC_BYTES);
    }
}

fn is_matrix(unit: &Unit) -> bool {
    match &unit.geometry {
        Geometry::Dot(dot) => dot.batching[0].is_empty(),
        Geometry::Gather(_) => unit.is_embedding(),
        Geometry::Convolution(_) => false,
    }
}

fn has_byte_inputs(setting: &Setting) -> bool {
    setting.activations.is_some_and(|inputs| inputs.bits == 8)
}

/// Each output channel has one input channel of its own.
fn is_depthwise(unit: &Unit) -> bool {
    let (Geometry::Convolution(convolution), Some((_, view))) = (&unit.geometry, unit.weight()) else { return false };
    let (axes, groups) = (&convolution.dimensions, convolution.feature_groups);
    groups > 1 && view.path.is_empty() && view.shape[axes.kernel_input] == 1 && view.shape[axes.kernel_output] == groups
}

/// For a weight that was to have groups of `size`.
fn sharing_for(unit: &Unit, setting: &Setting, size: usize, options: Options) -> Sharing {
    match setting.activations.map(|inputs| inputs.scales) {
        // Such a weight is dequantized as the file is loaded, which works with any groups.
        None if !is_matrix(unit) => Sharing::Group(size),
        None | Some(Scales::Dynamic) if is_matrix(unit) => {
            let sizes = if options.is_symmetric { &SYMMETRIC_BLOCK_SIZES[..] } else { &BLOCK_SIZES };
            Sharing::Group(sizes.iter().copied().rfind(|&block| block <= size).unwrap_or(sizes[0]))
        }
        _ => Sharing::Channel,
    }
}
