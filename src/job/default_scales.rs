//! Gives dynamic scales to a model with a KV cache, or with attention if the target prefers that, unless something else is asked for.

use super::Messages;
use super::samples::JobSamples;
use crate::data::Dataset;
use crate::error::Result;
use crate::flag::{ACTIVATIONS_STATIC, METHOD, PRESET_W8A8};
use crate::model::state::Wiring;
use crate::model::units::{Geometry, IntegerScope, Unit};
use crate::options::Options;
use crate::options::spec::{Flags, Preset, Scales, Settings, Spec, UsualScales};
use crate::targets::{DynamicScales, Product, Target};
use crate::transform::Network;

/// Those of `options`, with what is usual for the target where neither they nor the spec say.
pub(super) fn stated_flags(options: &Options, spec: &Spec, target: &dyn Target) -> Flags {
    let (mut flags, constraints) = (Flags::of(options), target.constraints());
    flags.preset = flags.preset.or(constraints.usual_preset.filter(|_| !spec.has_preset()));
    if constraints.dynamic_scales == DynamicScales::Always {
        flags.usual_scales = UsualScales { convolutions: Scales::Dynamic, others: Scales::Dynamic };
    }
    flags
}

/// Marks the units that read the carried state, and returns the flags with the defaults that follow.
pub(super) fn flags_for(
    network: &mut Network,
    samples: &JobSamples,
    options: &Options,
    spec: &Spec,
    target: &dyn Target,
    messages: &mut Messages,
) -> Result<Flags> {
    let (mut flags, constraints) = (stated_flags(options, spec, target), target.constraints());
    if let Some(wiring) = wiring_of(network, samples, options)? {
        wiring.mark_readers(&network.model.entry_functions(), &mut network.units);
    }
    if options.full_integer
        || spec.is_full_integer()
        || constraints.product == Product::Ranges
        || has_ranges(network, options)
    {
        return Ok(flags);
    }

    let names_no_bits =
        flags.preset.is_none() && flags.scales.is_none() && flags.method.is_none() && !spec.has_preset();
    // A runtime's integer kernels need the activations too.
    if options.max_size.is_some() && names_no_bits && constraints.integer_scope == IntegerScope::Units {
        let note =
            format!("activations stay float, since rounding them saves no byte; {PRESET_W8A8} quantizes them too");
        messages.notes.push(note);
        flags.preset = Some(Preset::W8);
    }
    if constraints.dynamic_scales == DynamicScales::WithAttention {
        let has_wide_activations =
            spec.resolve(&flags, &network.units)?.default.activations.is_some_and(|inputs| inputs.bits > 8);
        if network.units.iter().any(is_attention) && !has_wide_activations {
            let is_static = constraints.integer_scope == IntegerScope::Convolutions && samples.calibration.is_some();
            let convolutions = if is_static { Scales::Static } else { Scales::Dynamic };
            flags.usual_scales = UsualScales { convolutions, others: Scales::Dynamic };
        }
    } else if constraints.dynamic_scales == DynamicScales::WithCache && has_cache(network) {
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
    let is_dynamic_with =
        |flags: Flags| spec.resolve(&flags, &network.units).map(|settings| settings.default.is_dynamic());
    if settings.default.is_dynamic() {
        if !is_dynamic_with(Flags { usual_scales: UsualScales::default(), ..flags.clone() })? {
            let feature = if has_cache(network) { "a KV cache" } else { "attention" };
            let note = format!(
                "the model has {feature}, so activations get dynamic scales; {ACTIVATIONS_STATIC} calibrates them"
            );
            messages.notes.push(note);
        }
    } else if is_dynamic_with(Flags { method: None, ..flags.clone() })? {
        messages
            .notes
            .push(format!("{METHOD} chooses ranges, so activations get static scales instead of dynamic ones"));
    }
    Ok(())
}

/// How the samples are carried from call to call. Without any, what the functions themselves show.
fn wiring_of(network: &Network, samples: &JobSamples, options: &Options) -> Result<Option<Wiring>> {
    if samples.judged().is_some() || has_ranges(network, options) {
        return Ok(samples.calibration.iter().chain(&samples.evaluation).find_map(Dataset::wiring).cloned());
    }
    Wiring::find(&network.model.entry_functions(), &options.carried.state).map(Some)
}

/// Whether ranges come with the job, as statistics or as stats ops.
pub(super) fn has_ranges(network: &Network, options: &Options) -> bool {
    options.stats.is_some() || network.model.function.operations().iter().any(|op| op.quant() == "stats")
}
