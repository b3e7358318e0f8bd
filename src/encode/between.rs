//! One cast for each class of tensors that `--full-integer` quantizes.

use super::{Subject, measured_range};
use crate::calibrate::Measurements;
use crate::ir::Value;
use crate::recipe::{BetweenCasts, Cast};
use crate::solve::{Method, Range};
use crate::spec::ActivationSetting;
use crate::units::{Between, Constants, Domains, Tail, Unit};

/// What the 16-bit codes of a sigmoid, a softmax and a tanh span.
const WIDE_FIXED_RANGE: Range = Range { min: -32767.0 / 32768.0, max: 32767.0 / 32768.0 };

pub(super) fn integer_tensors(constants: &Constants, subject: Subject) -> Between {
    let is_integer = |unit: &&Unit| unit.has_integer_result() && subject.settings.units[unit.id].activations.is_some();
    Between::find(constants, &subject.units.iter().filter(is_integer).collect::<Vec<_>>())
}

pub(super) fn choose(
    constants: &Constants,
    domains: &Domains,
    subject: Subject,
    measurements: &Measurements,
) -> BetweenCasts {
    let tensors = integer_tensors(constants, subject);
    let settings = class_settings(constants, subject, &tensors);
    let mut casts = Vec::new();
    for (sources, setting) in tensors.classes.iter().zip(settings) {
        let mut setting = setting.or(subject.settings.default.activations);
        // Each channel has been given the room that it needs, which clipping would take away again.
        if subject.equalized.is_some_and(|values| sources.iter().any(|source| values.contains(source))) {
            setting = setting.map(|own| ActivationSetting { method: Method::MinMax, ..own });
        }
        casts.push(setting.and_then(|setting| covering_cast(measurements, &tensors, sources, setting)));
    }
    // A grid would round away the epsilon that keeps a logarithm or a quotient finite.
    for (&value, &class) in &tensors.class_of {
        if domains.is_next_to_restriction(value) && !tensors.variances.contains(&value) {
            casts[class] = None;
        }
    }
    BetweenCasts { tensors, casts }
}

/// A tensor takes the most bits of any unit that makes or reads it, and the last such unit's method.
fn class_settings(constants: &Constants, subject: Subject, tensors: &Between) -> Vec<Option<ActivationSetting>> {
    let mut chosen: Vec<Option<ActivationSetting>> = vec![None; tensors.classes.len()];
    for unit in subject.units {
        let Some(setting) = subject.settings.units[unit.id].activations else { continue };
        let touched = unit.activations().map(|(_, value)| value).chain([Tail::of(constants, unit).output]);
        for &class in touched.filter_map(|value| tensors.class_of.get(&value)) {
            if chosen[class].is_none_or(|before| before.bits <= setting.bits) {
                chosen[class] = Some(setting);
            }
        }
    }
    chosen
}

/// `None` if one of `sources` has no statistics.
fn covering_cast(
    measurements: &Measurements,
    tensors: &Between,
    sources: &[Value],
    mut setting: ActivationSetting,
) -> Option<Cast> {
    if !sources.is_empty() && sources.iter().all(|source| tensors.wide.contains(source)) {
        setting = ActivationSetting { bits: 16, symmetric: None, method: Method::MinMax, ..setting };
    }
    let format = setting.format(0);
    let mut ranges = Vec::new();
    for source in sources {
        let measured = measured_range(measurements, *source, &setting, format).ok()?;
        ranges.push(match (tensors.fixed_ranges.get(source), tensors.useful_ranges.get(source)) {
            (Some(_), _) if setting.bits == 16 => WIDE_FIXED_RANGE,
            (Some(&fixed), _) if setting.bits == 8 => fixed,
            (_, Some(useful)) => Range { min: measured.min.max(useful.min), max: measured.max.min(useful.max) },
            _ => measured,
        });
    }
    Some(Cast::per_tensor(format, Range::union(&ranges)))
}
