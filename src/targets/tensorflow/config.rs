//! `QuantizationConfig`: patterns on the names of lifted functions, of which the last match wins.

use super::names::Lifted;
use super::spec_file::{Choices, pattern};
use crate::error::Result;
use crate::import::tensorflow::messages::{Method, QuantizationConfig};
use crate::model::units::{Geometry, Unit};
use crate::options::spec::{Granularity, Preset};

const FLOAT: (Preset, Granularity) = (Preset::Float, Granularity::Channel);

pub fn choose<'a>(config: &'a QuantizationConfig, lifted: &[Lifted]) -> Result<Choices<'a>> {
    let (static_range, is_weight_only) =
        (config.static_range_ptq_preset.as_ref(), config.weight_only_ptq_preset.is_some());
    let usual = (if is_weight_only { Preset::W8 } else { Preset::W8a8 }, Granularity::Channel);
    let is_preset = |unit: &Unit| static_range.is_some() || is_weight_only && !unit.is_gather();
    let mut units: Vec<_> = lifted.iter().map(|lifted| if is_preset(lifted.unit) { usual } else { FLOAT }).collect();
    let mut warnings = Vec::new();
    for spec in config.specs.iter().flat_map(|specs| &specs.specs) {
        let text =
            spec.matcher.as_ref().and_then(|matcher| matcher.function_name.as_ref()).map_or("", |name| &name.regex);
        let pattern = pattern(text)?;
        let matched: Vec<_> =
            (0..lifted.len()).filter(|&position| pattern.matches(&lifted[position].names[0])).collect();
        if matched.is_empty() {
            let names: Vec<_> = lifted.iter().map(|lifted| lifted.names[0].as_str()).collect();
            warnings.push(format!(
                "the regex {text:?} matches no unit; it must cover a whole name, such as {}",
                crate::error::nearest(text, names).join(", ")
            ));
        }
        for position in matched {
            units[position] = spec.method.as_ref().map_or(FLOAT, |method| choice_of(method, lifted[position].unit));
        }
    }
    let calibration = config.calibration_options.as_ref();
    Ok(Choices {
        usual,
        units,
        calibration,
        datasets: datasets(config),
        full_integer: static_range.is_some_and(|preset| preset.enable_full_int_quantization),
        warnings,
    })
}

/// Paths by signature key.
pub(super) fn datasets(config: &QuantizationConfig) -> Vec<(&str, &str)> {
    let of_calibration = config.calibration_options.iter().flat_map(|options| &options.representative_datasets);
    let of_preset = config.static_range_ptq_preset.iter().flat_map(|preset| &preset.representative_datasets);
    let datasets = of_calibration.chain(of_preset);
    datasets.filter_map(|dataset| Some((dataset.signature_key(), dataset.tf_record.as_ref()?.path.as_str()))).collect()
}

fn choice_of(method: &Method, unit: &Unit) -> (Preset, Granularity) {
    let (preset, types) = match (&method.static_range_ptq, &method.weight_only_ptq) {
        (Some(types), _) => (Preset::W8a8, types),
        (None, Some(types)) => (Preset::W8, types),
        (None, None) => return FLOAT,
    };
    let is_per_channel = match types.input_quantized_types.get(&1) {
        Some(weight) => weight.dimension_specs.is_some(),
        None => preset == Preset::W8a8 && matches!(unit.geometry, Geometry::Dot(_)),
    };
    (preset, if is_per_channel { Granularity::Channel } else { Granularity::Tensor })
}
