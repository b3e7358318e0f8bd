//! Reads TensorFlow's two kinds of spec file, and restates them as rules of our own.

use std::path::{Path, PathBuf};

use super::names::{Lifted, lift};
use crate::dataset::read_text;
use crate::error::{Error, Result, error};
use crate::ir::Function;
use crate::solve::Method;
use crate::spec::{ActivationChoices, Document, Granularity, Pattern, Preset, Rule, Spec, WeightChoices};
use crate::tensorflow::is_tagged;
use crate::tensorflow::messages::{
    Calibration, QuantizationConfig, QuantizationOptions, decode_strictly, fields_set_in, parse_text,
};
use crate::units::Unit;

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
    pub full_integer: bool,
    pub warnings: Vec<String>,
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
        let mut spec = Self { path: path.to_owned(), config: None, options: None };
        let mut fault = error!("this is neither a QuantizationConfig nor a QuantizationOptions message");
        match read_text(path) {
            Ok(text) if is_text || is_binary || !text.trim().is_empty() => match (parse_text(&text), parse_text(&text))
            {
                (Err(as_config), Err(as_options)) if !is_binary => {
                    fault = std::cmp::max_by_key(as_config, as_options, Error::line)
                }
                (config, options) => {
                    // TensorFlow's writers name the message in a comment.
                    let is_other = |name| config.is_ok() && options.is_ok() && text.contains(name);
                    let [is_options, is_config] = ["QuantizationOptions", "QuantizationConfig"].map(is_other);
                    spec.config = config.ok().filter(|_| !is_options || is_config);
                    spec.options = options.ok().filter(|_| !is_config || is_options);
                }
            },
            Ok(_) => return Ok(None),
            Err(error) if is_text => return Err(error),
            Err(_) => {}
        }
        if spec.config.is_none() && spec.options.is_none() && !is_text {
            let bytes = std::fs::read(path).map_err(|cause| Error::io("read", path, &cause))?;
            (spec.config, spec.options) = (decode_strictly(&bytes), decode_strictly(&bytes));
        }
        match spec.config.is_some() || spec.options.is_some() {
            false if is_text || is_binary => Err(fault.in_file(path.display())),
            is_found => Ok(is_found.then_some(spec)),
        }
    }

    pub fn restate(&self, function: &Function, units: &[Unit]) -> Result<Restated> {
        let is_tf_dialect = function.operations().into_iter().any(is_tagged);
        let lifted = lift(function, units);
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
        let for_entry = choices.datasets.iter().find(|(key, _)| *key == function.name || *key == "serving_default");
        Ok(Restated {
            spec: document(&choices, &lifted).map_err(|error| error.in_file(self.path.display()))?.into(),
            samples: for_entry.or(choices.datasets.first()).map(|(_, path)| self.beside(path)),
            full_integer: choices.full_integer,
            warnings: choices.warnings.iter().map(|warning| format!("{}: {warning}", self.path.display())).collect(),
        })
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
    let rule = |(lifted, &(preset, granularity)): (&Lifted, &(Preset, Granularity))| {
        let rule = Rule {
            name: Pattern::try_from(lifted.unit.name.clone()).ok(),
            preset: Some(preset).filter(|&preset| preset != usual_preset || preset == Preset::Float),
            weights: Some(weights(granularity)).filter(|_| granularity != usual_granularity && preset != Preset::Float),
            ..Rule::default()
        };
        (rule.preset.is_some() || rule.weights.is_some()).then_some(rule)
    };
    Ok(Document {
        preset: Some(usual_preset),
        weights: Some(weights(usual_granularity)),
        activations: Some(ActivationChoices {
            method: Some(METHODS[number.saturating_sub(1)]),
            percentiles: Some(percentiles),
            ..ActivationChoices::default()
        }),
        unit: lifted.iter().zip(&choices.units).filter_map(rule).collect(),
        ..Document::default()
    })
}

/// A pattern that must cover a whole name.
pub(super) fn pattern(text: &str) -> Result<Pattern> {
    Pattern::try_from(text.to_owned()).map_err(Error::new)
}
