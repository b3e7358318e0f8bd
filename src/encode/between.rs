//! One cast for each class of tensors that `--full-integer` quantizes.

use super::{Cast, integer_tensors, measured_range};
use crate::calibrate::Measurements;
use crate::ir::Value;
use crate::solve::Range;
use crate::spec::{ActivationSetting, Settings};
use crate::units::{Between, Constants, Tail, Unit};

#[derive(Clone, Debug)]
pub struct BetweenCasts {
    pub tensors: Between,
    /// By class. One without statistics stays float.
    casts: Vec<Option<Cast>>,
}

impl BetweenCasts {
    pub(super) fn choose(
        constants: &Constants,
        units: &[Unit],
        settings: &Settings,
        measurements: &Measurements,
    ) -> Self {
        let tensors = integer_tensors(constants, units, settings);
        // A tensor takes the most bits of any unit that makes or reads it, and a reader's method.
        let mut chosen: Vec<Option<ActivationSetting>> = vec![None; tensors.classes.len()];
        for (unit, setting) in units.iter().zip(&settings.units) {
            let Some(setting) = setting.activations else { continue };
            let touched = unit.activations().map(|(_, value)| value).chain([Tail::of(constants, unit).output]);
            for &class in touched.filter_map(|value| tensors.class_of.get(&value)) {
                if chosen[class].is_none_or(|before| before.bits <= setting.bits) {
                    chosen[class] = Some(setting);
                }
            }
        }
        let cast = |(sources, setting): (&Vec<Value>, Option<ActivationSetting>)| {
            let setting = setting.or(settings.default.activations)?;
            let format = setting.format(0);
            let ranges = sources.iter().map(|&source| measured_range(measurements, source, &setting, format).ok());
            Some(Cast::per_tensor(format, Range::union(&ranges.collect::<Option<Vec<_>>>()?)))
        };
        Self { casts: tensors.classes.iter().zip(chosen).map(cast).collect(), tensors }
    }

    pub fn cast_of(&self, value: Value) -> Option<&Cast> {
        self.casts[*self.tensors.class_of.get(&value)?].as_ref()
    }
}
