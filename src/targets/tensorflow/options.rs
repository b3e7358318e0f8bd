//! `QuantizationOptions`: patterns on nodes, of which the first match wins.

use super::names::Lifted;
use super::spec_file::{Choices, pattern};
use crate::error::{Result, bail};
use crate::import::tensorflow::messages::quantization_method::{Component, PresetMethod, TensorType};
use crate::import::tensorflow::messages::quantization_options::OpSet;
use crate::import::tensorflow::messages::{QuantizationMethod, QuantizationOptions, QuantizationUnit};
use crate::model::units::Unit;
use crate::options::spec::{Granularity, Preset};

pub fn choose<'a>(options: &'a QuantizationOptions, lifted: &[Lifted]) -> Result<Choices<'a>> {
    let mut warnings = Vec::new();
    let usual = preset_of(options.quantization_method.as_ref(), Preset::W8a8, &mut warnings)?;
    let ruled = unit_wise_presets(options, usual, lifted, &mut warnings)?;
    let granularity =
        if options.enable_per_channel_quantization() { Granularity::Channel } else { Granularity::Tensor };

    let mut units = Vec::new();
    for (lifted, preset) in lifted.iter().zip(ruled) {
        let by_default = if is_left_out(options, usual, lifted.unit) { Preset::Float } else { usual };
        units.push((preset.unwrap_or(by_default), granularity));
    }
    Ok(Choices {
        usual: (usual, granularity),
        units,
        calibration: options.calibration_options.as_ref(),
        datasets: datasets(options),
        full_integer: false,
        warnings,
    })
}

/// Paths by signature key.
pub(super) fn datasets(options: &QuantizationOptions) -> Vec<(&str, &str)> {
    options.representative_datasets.iter().map(|(key, file)| (key.as_str(), file.tfrecord_file_path.as_str())).collect()
}

/// For each unit, the preset of the first unit-wise spec that matches it.
fn unit_wise_presets(
    options: &QuantizationOptions,
    usual: Preset,
    lifted: &[Lifted],
    warnings: &mut Vec<String>,
) -> Result<Vec<Option<Preset>>> {
    let mut presets = vec![None; lifted.len()];
    for spec in &options.unit_wise_quantization_specs {
        let preset = preset_of(spec.quantization_method.as_ref(), usual, warnings)?;
        if spec.unit.is_empty() {
            warnings.push("a unit-wise spec names no unit".into());
        }
        for selector in &spec.unit {
            let matched = matching(selector, lifted)?;
            if matched.is_empty() {
                let selector = describe(selector);
                warnings.push(format!("unit {{ {selector} }} matches no unit; `quantize inspect` lists the layers"));
            }
            for position in matched {
                presets[position].get_or_insert(preset);
            }
        }
    }
    Ok(presets)
}

fn describe(selector: &QuantizationUnit) -> String {
    let fields =
        [("op_type", &selector.op_type), ("node_name", &selector.node_name), ("func_name", &selector.func_name)];
    let given = fields.iter().filter(|(_, text)| !text.is_empty());
    given.map(|(name, text)| format!("{name}: {text:?}")).collect::<Vec<_>>().join(" ")
}

/// Whether TensorFlow keeps `unit` float unless a spec names it.
fn is_left_out(options: &QuantizationOptions, usual: Preset, unit: &Unit) -> bool {
    const USUAL_FEWEST_WEIGHTS: i64 = 1024;
    let Some((_, weight)) = unit.weight() else {
        let takes_two_inputs =
            options.enable_two_input_tensors || !matches!(options.op_set(), OpSet::Unspecified | OpSet::Xla);
        return !takes_two_inputs && unit.activations().count() == 2;
    };
    let fewest_weights = match options.min_num_elements_for_weights {
        0 => USUAL_FEWEST_WEIGHTS,
        given => given,
    };
    let is_weight_only = unit.is_gather() || usual.bits().1.is_none();
    is_weight_only && (weight.len() as i64) < fewest_weights
}

fn matching(selector: &QuantizationUnit, lifted: &[Lifted]) -> Result<Vec<usize>> {
    if *selector == QuantizationUnit::default() {
        return Ok(Vec::new());
    }
    let (node_name, func_name) = (pattern(&selector.node_name)?, pattern(&selector.func_name)?);
    let is_match = |node: &QuantizationUnit| {
        (selector.op_type.is_empty() || selector.op_type == node.op_type)
            && (selector.node_name.is_empty() || node_name.matches(&node.node_name))
            && (selector.func_name.is_empty() || func_name.matches(&node.func_name))
    };
    Ok((0..lifted.len()).filter(|&position| is_match(&lifted[position].node)).collect())
}

fn preset_of(method: Option<&QuantizationMethod>, inherited: Preset, warnings: &mut Vec<String>) -> Result<Preset> {
    let Some(method) = method else { return Ok(inherited) };
    let (mut weights, mut activations) = match method.preset_method() {
        PresetMethod::MethodNoQuantize => return Ok(Preset::Float),
        PresetMethod::MethodUnspecified => inherited.bits(),
        PresetMethod::MethodStaticRangeInt8 => Preset::W8a8.bits(),
        PresetMethod::MethodStaticRangeWeightOnlyInt8 => Preset::W8.bits(),
        PresetMethod::MethodDynamicRangeInt8 => {
            warnings.push("METHOD_DYNAMIC_RANGE_INT8 quantizes only the weights here; activations stay float".into());
            Preset::W8.bits()
        }
    };
    for spec in &method.quantization_component_specs {
        match (spec.quantization_component(), spec.tensor_type()) {
            (Component::Weight, TensorType::TensortypeInt4) => weights = Some(4),
            (Component::Weight, TensorType::TensortypeInt8) => weights = Some(8),
            (Component::Activation, TensorType::TensortypeInt4) => activations = Some(4),
            (Component::Activation, TensorType::TensortypeInt8) => activations = Some(8),
            (Component::Bias, TensorType::TensortypeInt32)
            | (Component::Unspecified, _)
            | (_, TensorType::TensortypeUnspecified) => {}
            (component, ty) => bail!(
                "{} cannot be {}: weights and activations have 4 or 8 bits, and biases 32",
                component.as_str_name(),
                ty.as_str_name()
            ),
        }
    }
    Ok(Preset::from_bits(weights.or(activations.map(|_| 8)), activations))
}
