//! What a report holds. It serializes to the JSON of `schemas/report.schema.json`.
//!
//! A ratio in decibels is infinite where there is no noise, which JSON writes as `null`.

use serde::Serialize;

use crate::wording::decibels;

pub const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub version: u32,
    pub float_model: String,
    pub quantized_model: String,
    pub samples: usize,
    pub evaluated_on_calibration_samples: bool,
    pub float_weight_bytes: u64,
    pub weight_bytes: u64,
    pub outputs: Vec<OutputReport>,
    pub accuracy: Vec<Accuracy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub language: Option<LanguageReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<StateReport>,
    /// Of a .tflite file.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortReport>,
    /// If the written file was run in its runtime.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified: Option<Verified>,
    /// How many of the samples the figures per unit rest on.
    pub unit_samples: usize,
    pub units: Vec<UnitReport>,
    pub suggestions: Vec<Suggestion>,
    pub changed_samples: Vec<ChangedSample>,
    pub search: Option<SearchReport>,
    pub notes: Vec<String>,
    /// The first sample on which the float model itself gives a NaN.
    #[serde(skip)]
    pub nan_sample: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct OutputReport {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: String,
    #[serde(skip)]
    pub is_float: bool,
    pub sqnr_db: f64,
    pub cosine: f64,
    pub max_error: f64,
    /// `None` unless the output holds scores of classes, as the next is unless it holds those or integers.
    pub kl: Option<f64>,
    pub agreement: Option<f64>,
    /// Among those that have enough values to tell, if any has.
    pub worst_channel: Option<WorstChannel>,
    /// One that is noise, though the whole output looks fine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_channel: Option<WorstChannel>,
    /// A channel looks lost, on too few values to tell.
    #[serde(skip)]
    pub is_in_doubt: bool,
    /// Elements that are infinite or NaN in one model and something else in the other.
    pub non_finite: u64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct WorstChannel {
    pub axis: usize,
    pub index: usize,
    pub sqnr_db: f64,
    /// If not, the figure is mostly chance, and only JSON has it.
    pub has_enough_values: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    Top1,
    Top5,
    Perplexity,
}

#[derive(Clone, Debug, Serialize)]
pub struct Accuracy {
    pub metric: Metric,
    pub float: f64,
    pub quantized: f64,
    /// Quantized less float.
    pub difference: f64,
    /// The 95% confidence interval of the difference.
    pub interval: [f64; 2],
    pub p_value: f64,
    pub is_noise: bool,
    /// Whether the float model does no better than chance, so that the labels are likely wrong.
    pub is_at_chance: bool,
    /// Labelled rows; for perplexity, sequences.
    pub observations: usize,
}

/// Over the tokens whose next token is known.
#[derive(Clone, Debug, Serialize)]
pub struct LanguageReport {
    pub tokens: usize,
    pub perplexity_float: f64,
    /// The 95% confidence interval; `None` for a single sequence.
    pub perplexity_float_interval: Option<[f64; 2]>,
    pub perplexity_quantized: f64,
    pub perplexity_quantized_interval: Option<[f64; 2]>,
    pub kl_mean: f64,
    pub kl_p99: f64,
    pub top_token_agreement: f64,
}

/// An input or an output of a signature. Its code `q` stands for `(q - zero_point) * scale`.
#[derive(Clone, Debug, Serialize)]
pub struct PortReport {
    pub signature: String,
    pub direction: Direction,
    pub name: String,
    #[serde(rename = "type")]
    pub ty: String,
    pub shape: Vec<usize>,
    pub scale: Option<f32>,
    pub zero_point: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Input,
    Output,
}

/// The worst output of the written file, on a few samples.
#[derive(Clone, Debug, Serialize)]
pub struct Verified {
    pub runtime: &'static str,
    /// The same as sentences spell it.
    #[serde(skip)]
    pub title: &'static str,
    pub output: String,
    /// Against the float model, as the next is.
    pub sqnr_db: f64,
    pub engine_sqnr_db: f64,
    /// Where the runtime measures that instead, and the two above are worked out from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kl: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine_kl: Option<f64>,
    /// None, if the inputs were made up.
    pub samples: usize,
    pub agrees: bool,
}

/// The quantized model's carried state.
#[derive(Clone, Debug, Serialize)]
pub struct StateReport {
    pub tensors: usize,
    /// Such as `24 x tensor<1x12x256x64xi8>`.
    pub types: Vec<String>,
    /// `None` if the state is no cache.
    pub bytes_per_token: Option<usize>,
    /// At the end of the runs.
    pub sqnr_db: f64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct UnitReport {
    pub name: String,
    pub op: &'static str,
    pub layer: Option<String>,
    pub preset: String,
    pub setting: String,
    pub float_reason: Option<String>,
    pub weight_shape: Option<Vec<usize>>,
    pub operands: Vec<OperandReport>,
    /// The unit's own error, on float inputs.
    pub sqnr_db: Option<f64>,
    pub accumulated_sqnr_db: Option<f64>,
    /// The part of its own error that the weights cause; the activations cause the rest.
    pub weight_share: Option<f64>,
    /// At the model's outputs, with only this unit quantized.
    pub effect_db: Option<f64>,
    /// By effect; 1 costs most.
    pub rank: Option<usize>,
    pub clipped_share: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct OperandReport {
    #[serde(rename = "type")]
    pub ty: String,
    pub range: Option<[f32; 2]>,
    pub histogram: Option<HistogramReport>,
}

/// Equal bins from `min` to `max`.
#[derive(Clone, Debug, Serialize)]
pub struct HistogramReport {
    pub min: f64,
    pub max: f64,
    pub counts: Vec<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Suggestion {
    pub unit: String,
    /// TOML, for a spec file.
    pub rule: String,
    /// At the outputs, from this rule together with those before it.
    pub gain_db: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct ChangedSample {
    /// Its place among the samples that were compared.
    #[serde(skip)]
    pub number: usize,
    pub name: String,
    pub sqnr_db: f64,
    pub agreement: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SearchReport {
    pub goal: String,
    pub curve: Vec<CurvePoint>,
    /// A position in `curve`.
    pub chosen: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct CurvePoint {
    pub raised_units: usize,
    pub weight_bytes: u64,
    pub sqnr_db: f64,
    /// Of a search for a size, if the results are scores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kl: Option<f64>,
    /// False for a point that is predicted from the units' single effects.
    pub is_measured: bool,
}

impl Report {
    /// The float outputs; all of them if there is none.
    pub fn scored_outputs(&self) -> impl Iterator<Item = &OutputReport> {
        let has_floats = self.outputs.iter().any(|output| output.is_float);
        self.outputs.iter().filter(move |output| output.is_float || !has_floats)
    }

    /// Of the worst scored output.
    pub fn sqnr_db(&self) -> f64 {
        self.scored_outputs().map(|output| output.sqnr_db).fold(f64::INFINITY, f64::min)
    }

    /// A sentence for each output of which a part is lost.
    pub fn lost_parts(&self) -> Vec<String> {
        let sentence = |output: &OutputReport| {
            let WorstChannel { axis, index, sqnr_db, .. } = output.lost_channel?;
            Some(format!("{}: channel {index} of axis {axis} is lost ({})", output.name, decibels(sqnr_db)))
        };
        self.outputs.iter().filter_map(sentence).collect()
    }

    /// What the user is told of them.
    pub fn warnings_of_lost_parts(&self) -> impl Iterator<Item = String> {
        self.lost_parts().into_iter().map(|part| format!("{part}, which the whole output's figures hide"))
    }

    /// The units with a measured effect, the costliest first.
    pub fn ranked_units(&self) -> Vec<&UnitReport> {
        let mut ranked: Vec<_> = self.units.iter().filter(|unit| unit.rank.is_some()).collect();
        ranked.sort_by_key(|unit| unit.rank);
        ranked
    }
}
