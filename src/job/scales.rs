//! Gives dynamic scales to a model with a KV cache, and to a transformer for LiteRT, unless something else is asked for.

use super::samples::Samples;
use super::{Messages, Request};
use crate::data::Dataset;
use crate::error::Result;
use crate::model::state::Wiring;
use crate::model::units::{Geometry, Unit};
use crate::options::spec::{Flags, Preset, Scales, Settings, Spec, UsualScales};
use crate::search::{Goal, Size};
use crate::targets::mlir::lower::Form;
use crate::transform::Network;

/// Marks the units that read the carried state, and returns the request's flags with the defaults that follow.
pub(super) fn flags_for(
    network: &mut Network,
    samples: &Samples,
    request: &Request,
    spec: &Spec,
    messages: &mut Messages,
) -> Result<Flags> {
    let mut flags = request.flags.clone();
    if let Some(wiring) = wiring_of(network, samples, request)? {
        wiring.mark_readers(&network.model.entry_functions(), &mut network.units);
    }
    let is_full_integer = request.full_integer || spec.is_full_integer() || request.output.needs_full_integer();
    if is_full_integer || request.output.form() == Form::Stats || has_ranges(network, request) {
        return Ok(flags);
    }

    let names_no_bits =
        flags.preset.is_none() && flags.scales.is_none() && flags.method.is_none() && !spec.has_preset();
    if matches!(request.goal, Some(Goal::Size(Size::Bytes(_)))) && names_no_bits && request.output.tflite.is_none() {
        let note = "activations stay float, since rounding them saves no byte; --preset w8a8 quantizes them too";
        messages.notes.push(note.into());
        flags.preset = Some(Preset::W8);
    }
    if let Some(options) = request.output.tflite {
        let has_wide_activations =
            spec.resolve(&flags, &network.units)?.default.activations.is_some_and(|own| own.bits > 8);
        if network.units.iter().any(is_attention) && !options.needs_static_scales() && !has_wide_activations {
            flags.usual_scales = UsualScales { convolutions: Scales::Dynamic, others: Scales::Dynamic };
        }
    } else if has_cache(network) {
        // A convolution's dynamic scale spans a whole sample, so a calibrated range serves it better.
        let convolutions = if samples.calibration.is_some() { Scales::Static } else { Scales::Dynamic };
        flags.usual_scales = UsualScales { convolutions, others: Scales::Dynamic };
    }
    Ok(flags)
}

fn has_cache(network: &Network) -> bool {
    network.units.iter().any(|unit| unit.reads_state)
}

fn is_attention(unit: &Unit) -> bool {
    matches!(unit.geometry, Geometry::Dot(_)) && unit.activations().count() == 2 && !unit.is_coordinates
}

/// Says which scales the job has, where no flag does.
pub(super) fn explain(
    network: &Network,
    flags: &Flags,
    spec: &Spec,
    settings: &Settings,
    messages: &mut Messages,
) -> Result<()> {
    let is_dynamic_with = |flags: Flags| spec.resolve(&flags, &network.units).map(|own| own.default.is_dynamic());
    if settings.default.is_dynamic() {
        if !is_dynamic_with(Flags { usual_scales: UsualScales::default(), ..flags.clone() })? {
            let feature = if has_cache(network) { "a KV cache" } else { "attention" };
            let note = format!(
                "the model has {feature}, so activations get dynamic scales; --activations static calibrates them"
            );
            messages.notes.push(note);
        }
    } else if is_dynamic_with(Flags { method: None, ..flags.clone() })? {
        messages.notes.push("--method chooses ranges, so activations get static scales instead of dynamic ones".into());
    }
    Ok(())
}

/// How the samples are carried from call to call. Without any, what the functions themselves show.
fn wiring_of(network: &Network, samples: &Samples, request: &Request) -> Result<Option<Wiring>> {
    if samples.judged().is_some() || has_ranges(network, request) {
        return Ok(samples.calibration.iter().chain(&samples.evaluation).find_map(Dataset::wiring).cloned());
    }
    Wiring::find(&network.model.entry_functions(), &request.model.state).map(Some)
}

/// Whether ranges come with the job, as statistics or as stats ops.
fn has_ranges(network: &Network, request: &Request) -> bool {
    request.statistics.is_some() || network.model.function.operations().iter().any(|op| op.quant() == "stats")
}
