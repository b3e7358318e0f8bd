//! One cast for each class of tensors that `--full-integer` quantizes.

use super::{Subject, measured_range};
use crate::calibrate::Measurements;
use crate::ir::Value;
use crate::recipe::{BetweenCasts, Cast};
use crate::solve::Range;
use crate::spec::ActivationSetting;
use crate::units::{Between, Constants, Domains, Tail, Unit};

pub(super) fn integer_tensors(constants: &Constants, subject: Subject) -> Between {
    let is_integer = |unit: &&Unit| {
        !unit.is_gather() && unit.result_type.is_float() && subject.settings.units[unit.id].activations.is_some()
    };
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
        let setting = setting.or(subject.settings.default.activations);
        casts.push(setting.and_then(|setting| covering_cast(measurements, sources, &setting)));
    }
    // A grid would round away the epsilon that keeps a logarithm or a quotient finite.
    for (&value, &class) in &tensors.class_of {
        if domains.is_next_to_restriction(value) {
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
fn covering_cast(measurements: &Measurements, sources: &[Value], setting: &ActivationSetting) -> Option<Cast> {
    let format = setting.format(0);
    let ranges = sources.iter().map(|&source| measured_range(measurements, source, setting, format).ok());
    Some(Cast::per_tensor(format, Range::union(&ranges.collect::<Option<Vec<_>>>()?)))
}
