//! Reads TensorFlow's two kinds of spec file, and restates them as rules of our own.

use std::path::{Path, PathBuf};

use super::names::{Lifted, lift};
use crate::data::read_text;
use crate::error::{Error, Result, error};
use crate::import::tensorflow::is_tagged;
use crate::import::tensorflow::messages::{
    Calibration, QuantizationConfig, QuantizationOptions, decode_strictly, fields_set_in, parse_text,
};
use crate::ir::Function;
use crate::model::units::Unit;
use crate::options::spec::{ActivationChoices, Document, Granularity, Pattern, Preset, Rule, Spec, WeightChoices};
use crate::solve::Method;

/// TensorFlow's calibration methods, by their numbers from 1.
pub const METHODS: [Method; 6] = [
    Method::MinMax,
    Method::AverageMinMax,
    Method::Percentile,
    Method::Mse,
    Method::MseMaxFrequency,
    Method::MseSymmetric,
];

/// The fields, or groups of them, that have an effect here.
const HONOURED: [&str; 16] = [
    "static_range_ptq_preset.representative_datasets",
    "static_range_ptq_preset.enable_full_int_quantization",
    "weight_only_ptq_preset",
    "specs",
    "calibration_options.calibration_method",
    "calibration_options.calibration_parameters.min_percentile",
    "calibration_options.calibration_parameters.max_percentile",
    "calibration_options.representative_datasets",
    "quantization_method.preset_method",
    "quantization_method.quantization_component_specs",
    "unit_wise_quantization_specs",
    "representative_datasets",
    "min_num_elements_for_weights",
    "enable_per_channel_quantization",
    "enable_two_input_tensors",
    "op_set",
];

/// A file may be valid as both messages, as an empty one is. Then the model's dialect decides.
pub struct TfSpec {
    path: PathBuf,
    config: Option<QuantizationConfig>,
    options: Option<QuantizationOptions>,
}

/// What a spec file asks for on one model.
#[derive(Default)]
pub struct Restated {
    pub spec: Spec,
    /// The file of samples that it names.
    pub samples: Option<PathBuf>,
}

/// What each kind of file boils down to.
pub(super) struct Choices<'a> {
    /// The setting that the file gives to most units, which flags on the command line replace.
    pub usual: (Preset, Granularity),
    pub units: Vec<(Preset, Granularity)>,
    pub calibration: Option<&'a Calibration>,
    /// Paths by signature key.
    pub datasets: Vec<(&'a str, &'a str)>,
    pub full_integer: bool,
    pub warnings: Vec<String>,
}

impl TfSpec {
    /// `None` if the file is not one of TensorFlow's, to judge by its name and content.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let is_binary = ["pb", "binpb", "bin"].contains(&extension.as_str());
        let is_text = ["txtpb", "pbtxt", "textproto", "textpb", "prototxt", "pbtext"].contains(&extension.as_str());
        if ["toml", "json"].contains(&extension.as_str()) {
            return Ok(None);
        }
        let neither = || error!("this is neither a QuantizationConfig nor a QuantizationOptions message");
        let spec = if is_text {
            Self::from_text(path, &read_text(&path.into())?)
        } else {
            // Any other name, `.pb` too, may stand for text or for bytes.
            let text = read_text(&path.into()).ok();
            if !is_binary && text.as_ref().is_some_and(|text| text.trim().is_empty()) {
                return Ok(None);
            }
            match text.and_then(|text| Self::from_text(path, &text).ok()) {
                Some(spec) => Ok(spec),
                None => match Self::from_bytes(path)? {
                    None if !is_binary => return Ok(None),
                    spec => spec.ok_or_else(neither),
                },
            }
        };
        spec.map(Some).map_err(|error| error.in_file(path.display()))
    }

    fn from_text(path: &Path, text: &str) -> Result<Self> {
        let (config, options) = match (parse_text(text), parse_text(text)) {
            // The reading that got further is the one that was meant.
            (Err(as_config), Err(as_options)) => return Err(std::cmp::max_by_key(as_config, as_options, Error::line)),
            // TensorFlow's writers name the message in a comment.
            (Ok(config), Ok(options)) => {
                match (text.contains("QuantizationConfig"), text.contains("QuantizationOptions")) {
                    (true, false) => (Some(config), None),
                    (false, true) => (None, Some(options)),
                    _ => (Some(config), Some(options)),
                }
            }
            (config, options) => (config.ok(), options.ok()),
        };
        Ok(Self { path: path.to_owned(), config, options })
    }

    fn from_bytes(path: &Path) -> Result<Option<Self>> {
        let bytes = std::fs::read(path).map_err(|cause| Error::io("read", path, &cause))?;
        Ok(match (decode_strictly(&bytes), decode_strictly(&bytes)) {
            (None, None) => None,
            (config, options) => Some(Self { path: path.to_owned(), config, options }),
        })
    }

    pub fn restate(&self, function: &Function, units: &[Unit], warnings: &mut Vec<String>) -> Result<Restated> {
        let is_tf_dialect = function.operations().into_iter().any(is_tagged);
        let lifted = lift(function, units)?;
        let (choices, fields) = match (&self.config, &self.options) {
            (config, Some(options)) if is_tf_dialect || config.is_none() => {
                (super::options::choose(options, &lifted), fields_set_in(options))
            }
            (Some(config), _) => (super::config::choose(config, &lifted), fields_set_in(config)),
            (None, _) => return Ok(Restated::default()),
        };
        let mut choices = choices.map_err(|error| error.in_file(self.path.display()))?;
        // A group's own name is listed if it is empty, which asks for nothing.
        let is_ignored = |field: &&String| {
            !HONOURED.iter().any(|known| field.starts_with(known) || known.starts_with(&format!("{field}.")))
        };
        choices.warnings.extend(fields.iter().filter(is_ignored).map(|field| format!("`{field}` has no effect here")));
        if !units.is_empty() && choices.units.iter().all(|(preset, _)| *preset == Preset::Float) {
            choices.warnings.push("it leaves every unit float".into());
        }
        warnings.extend(choices.warnings.iter().map(|warning| format!("{}: {warning}", self.path.display())));
        let for_entry = choices.datasets.iter().find(|(key, _)| *key == function.name || *key == "serving_default");
        Ok(Restated {
            spec: document(&choices, &lifted).map_err(|error| error.in_file(self.path.display()))?.into(),
            samples: for_entry.or(choices.datasets.first()).map(|(_, path)| self.beside(path)),
        })
    }

    /// All the samples that it names.
    pub fn sample_paths(&self) -> Vec<PathBuf> {
        let of_config = self.config.iter().flat_map(super::config::datasets);
        let of_options = self.options.iter().flat_map(super::options::datasets);
        of_config.chain(of_options).map(|(_, path)| self.beside(path)).collect()
    }

    /// TensorFlow reads a relative path from the working folder; the spec's own folder also serves.
    fn beside(&self, path: &str) -> PathBuf {
        let beside = self.path.with_file_name(path);
        if Path::new(path).exists() || !beside.exists() { path.into() } else { beside }
    }
}

fn document(choices: &Choices, lifted: &[Lifted]) -> Result<Document> {
    let number = choices.calibration.map_or(0, |calibration| calibration.calibration_method() as usize);
    let parameters = choices.calibration.and_then(|calibration| calibration.calibration_parameters).unwrap_or_default();
    let given = [parameters.min_percentile, parameters.max_percentile];
    let percentiles = [0, 1].map(|end| if given[end] == 0.0 { Method::PERCENTILES[end] } else { given[end].into() });
    if !(0.0 <= percentiles[0] && percentiles[0] < percentiles[1] && percentiles[1] <= 100.0) {
        return Err(error!("min_percentile and max_percentile must rise, from 0 to 100"));
    }
    let weights = |granularity| WeightChoices { granularity: Some(granularity), ..WeightChoices::default() };
    let (usual_preset, usual_granularity) = choices.usual;

    // Only what departs from the usual gets a rule, so that flags can change the rest.
    let mut rules = Vec::new();
    for (lifted, &(preset, granularity)) in lifted.iter().zip(&choices.units) {
        let is_float = preset == Preset::Float;
        let preset = (is_float || preset != usual_preset).then_some(preset);
        let weights = (!is_float && granularity != usual_granularity).then(|| weights(granularity));
        if preset.is_some() || weights.is_some() {
            let name = Some(pattern(&regex::escape(&lifted.unit.name))?);
            rules.push(Rule { name, preset, weights, ..Rule::default() });
        }
    }
    Ok(Document {
        preset: Some(usual_preset),
        full_integer: choices.full_integer,
        weights: Some(weights(usual_granularity)),
        activations: Some(ActivationChoices {
            method: Some(METHODS[number.saturating_sub(1)]),
            percentiles: Some(percentiles),
            ..ActivationChoices::default()
        }),
        unit: rules,
        ..Document::default()
    })
}

/// A pattern that must cover a whole name.
pub(super) fn pattern(text: &str) -> Result<Pattern> {
    Pattern::try_from(text.to_owned()).map_err(Error::new)
}
