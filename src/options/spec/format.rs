//! The shape of a spec file, which `schemas/spec.schema.json` describes too.

use std::fmt;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use super::preset::{Numbers, Preset, WEIGHT_BITS};
use crate::options::Options;
use crate::solve::{Method, Percentiles};

pub const VERSION: u32 = 1;

/// The `scale_bits` that stand for scales which are no fractions. A weights file keeps that many.
pub const WHOLE_SCALE_BITS: u8 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, EnumMessage, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Granularity {
    Tensor,
    Channel,
    Group,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, EnumMessage, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Effort {
    /// Ranges and nearest rounding
    Quick,
    /// Also smoothing, ranges by output error, error-compensated rounding and bias correction
    Standard,
    /// The same, fed by the quantized network, with a polish
    High,
}

/// The steps of the higher efforts, which can be left out one by one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, EnumMessage, IntoStaticStr, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Refinement {
    /// SmoothQuant and AWQ: moving outliers between an activation's channels and the other operand
    Smoothing,
    /// Clipping: choosing ranges by the error at a unit's output
    Ranges,
    /// GPTQ: error-compensated rounding
    Rounding,
    /// Bias correction
    Bias,
    /// Variance correction: stretching weight scales until a unit's output varies as much as in float
    Spread,
    /// Coordinate descent, under --effort high
    Polish,
}

/// Where the scales of activations come from.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, EnumMessage, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "lowercase")]
pub enum Scales {
    /// One for each tensor, fixed from samples
    #[default]
    Static,
    /// One for each row, computed in the model; needs no samples
    Dynamic,
}

/// The operations that a target is given for a unit.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, EnumMessage, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "lowercase")]
pub enum Spelling {
    /// The unit's own operation on codes
    Integer,
    /// A convolution as slices, a concatenation and an integer dot
    Patches,
    /// A depthwise convolution as a sum of shifted integer products
    Taps,
    /// Each float row as two rows of bytes, and an integer dot
    Split,
    /// One float row times 4-bit codes, as a sum over the places in a group
    Planes,
    /// The unit's own operation on dequantized operands
    Float,
}

/// Which orthogonal transforms a model gets.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, EnumMessage, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Rotate {
    /// None
    #[default]
    Off,
    /// Those that fold into the weights, and so cost no time
    Folded,
    /// Also a Hadamard transform in front of every other dot with a weight
    RunTime,
}

/// How weight scales are chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum WeightMethod {
    Auto,
    MinMax,
    Mse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OpKind {
    #[serde(alias = "dot_general", alias = "stablehlo.dot", alias = "stablehlo.dot_general")]
    Dot,
    #[serde(alias = "convolution", alias = "stablehlo.convolution")]
    Conv,
    #[serde(alias = "stablehlo.gather")]
    Gather,
}

/// What the command line says. It overrides the top level of a spec file, but not its rules.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub preset: Option<Preset>,
    pub granularity: Option<Granularity>,
    pub group_size: Option<usize>,
    pub method: Option<Method>,
    pub effort: Option<Effort>,
    pub scales: Option<Scales>,
    pub rotate: Option<Rotate>,
    pub full_integer: bool,
    pub usual_scales: UsualScales,
    /// No flag: tables get the preset's own width, as the search for a size needs.
    pub narrows_tables: bool,
}

impl Flags {
    pub fn of(options: &Options) -> Self {
        let precision = &options.precision;
        Self {
            preset: precision.preset,
            granularity: precision.weight_granularity,
            group_size: precision.group_size.map(usize::from),
            method: precision.method,
            effort: options.effort,
            scales: precision.activations,
            rotate: options.rotate,
            full_integer: options.full_integer,
            ..Self::default()
        }
    }
}

/// No flag: what holds where neither `--activations` nor the spec says.
#[derive(Clone, Copy, Debug, Default)]
pub struct UsualScales {
    pub convolutions: Scales,
    pub others: Scales,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Document {
    #[serde(rename = "$schema", skip_serializing)]
    pub _schema: Option<String>,
    /// Checked before the rest is read.
    pub version: Option<u32>,
    pub preset: Option<Preset>,
    pub effort: Option<Effort>,
    #[serde(default)]
    pub full_integer: bool,
    pub rotate: Option<Rotate>,
    pub weights: Option<WeightChoices>,
    #[serde(default, deserialize_with = "activations")]
    pub activations: Option<ActivationChoices>,
    #[serde(default)]
    pub unit: Vec<Rule>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    #[serde(default, deserialize_with = "selector")]
    pub name: Option<Pattern>,
    #[serde(default, deserialize_with = "selector")]
    pub layer: Option<Pattern>,
    #[serde(default, deserialize_with = "selector")]
    pub op: Option<OpKind>,
    #[serde(default, deserialize_with = "selector")]
    pub weight_shape: Option<Vec<usize>>,
    #[serde(default, deserialize_with = "selector")]
    pub index: Option<i64>,
    pub preset: Option<Preset>,
    pub weights: Option<WeightChoices>,
    #[serde(default, deserialize_with = "activations")]
    pub activations: Option<ActivationChoices>,
    pub spelling: Option<Spelling>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct WeightChoices {
    #[serde(default, deserialize_with = "weight_bits")]
    pub bits: Option<u8>,
    pub format: Option<Numbers>,
    pub granularity: Option<Granularity>,
    #[serde(default, deserialize_with = "group_size")]
    pub group_size: Option<usize>,
    #[serde(default, deserialize_with = "scale_bits")]
    pub scale_bits: Option<u8>,
    pub symmetric: Option<bool>,
    pub method: Option<WeightMethod>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ActivationChoices {
    #[serde(default, deserialize_with = "activation_bits")]
    pub bits: Option<u8>,
    #[serde(default, deserialize_with = "activation_format")]
    pub format: Option<Numbers>,
    pub scales: Option<Scales>,
    pub symmetric: Option<bool>,
    pub method: Option<Method>,
    #[serde(default, deserialize_with = "percentiles")]
    pub percentiles: Option<Percentiles>,
    #[serde(default, deserialize_with = "range")]
    pub range: Option<[f64; 2]>,
}

impl ActivationChoices {
    /// True if it says something that only a static scale has.
    pub(super) fn needs_range(&self) -> bool {
        self.range.is_some()
            || self.percentiles.is_some()
            || self.symmetric == Some(false)
            || self.method.is_some_and(|method| !method.fits_weights_too())
    }
}

/// A table, or one word for its `scales`, as on the command line.
fn activations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<ActivationChoices>, D::Error> {
    struct WordOrTable;

    impl<'de> Visitor<'de> for WordOrTable {
        type Value = Option<ActivationChoices>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("\"static\", \"dynamic\" or a table")
        }

        fn visit_unit<E: serde::de::Error>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_str<E: serde::de::Error>(self, word: &str) -> Result<Self::Value, E> {
            let scales = Scales::deserialize(StrDeserializer::new(word))?;
            Ok(Some(ActivationChoices { scales: Some(scales), ..ActivationChoices::default() }))
        }

        fn visit_map<Table: MapAccess<'de>>(self, table: Table) -> Result<Self::Value, Table::Error> {
            let choices = ActivationChoices::deserialize(MapAccessDeserializer::new(table))?;
            if choices.scales == Some(Scales::Dynamic) && choices.needs_range() {
                return Err(Table::Error::custom("dynamic scales are symmetric, and have no range and no method"));
            }
            Ok(Some(choices))
        }
    }

    deserializer.deserialize_any(WordOrTable)
}

/// Reads a value that must satisfy `is_valid`, so that the error points at its line.
fn checked<'de, D: Deserializer<'de>, T: Deserialize<'de> + fmt::Debug>(
    deserializer: D,
    is_valid: impl Fn(&T) -> bool,
    requirement: &str,
) -> Result<Option<T>, D::Error> {
    match Option::<T>::deserialize(deserializer)? {
        Some(value) if !is_valid(&value) => Err(D::Error::custom(format!("{requirement}, not {value:?}"))),
        value => Ok(value),
    }
}

/// Refuses JSON's `null`, which would make a rule match every unit.
fn selector<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

fn weight_bits<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u8>, D::Error> {
    checked(deserializer, |bits| WEIGHT_BITS.contains(bits), "weights have 2, 3, 4, 5, 6 or 8 bits")
}

fn scale_bits<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u8>, D::Error> {
    checked(deserializer, |&bits| matches!(bits, 4..=8 | WHOLE_SCALE_BITS), "scales of groups have 4 to 8 bits, or 16")
}

fn activation_format<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Numbers>, D::Error> {
    checked(deserializer, |numbers: &Numbers| numbers.blocks().is_none(), "activations are int, e4m3 or e5m2")
}

fn activation_bits<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u8>, D::Error> {
    checked(deserializer, |bits| [4, 8, 16].contains(bits), "activations have 4, 8 or 16 bits")
}

fn group_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<usize>, D::Error> {
    checked(deserializer, |&size| size > 0, "a group holds at least 1 weight")
}

/// Two numbers. A longer list is refused, since `[-1,5, 2,5]` is a pair with decimal commas.
fn pair<'de, D: Deserializer<'de>>(
    deserializer: D,
    is_valid: impl Fn(f64, f64) -> bool,
    requirement: &str,
) -> Result<Option<[f64; 2]>, D::Error> {
    let is_pair = |list: &Vec<f64>| matches!(list[..], [low, high] if low < high && is_valid(low, high));
    Ok(checked(deserializer, is_pair, requirement)?.map(|list| [list[0], list[1]]))
}

fn percentiles<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Percentiles>, D::Error> {
    pair(deserializer, |low, high| low >= 0.0 && high <= 100.0, "percentiles are [low, high], rising, from 0 to 100")
}

fn range<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<[f64; 2]>, D::Error> {
    let is_finite = |low: f64, high: f64| (low as f32).is_finite() && (high as f32).is_finite();
    pair(deserializer, is_finite, "a range is [min, max]: two finite numbers with decimal points, min below max")
}

/// A regular expression that must cover a whole name.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    pub text: String,
    whole: regex::Regex,
}

impl Pattern {
    /// A name also matches itself, whatever characters it holds.
    pub fn matches(&self, name: &str) -> bool {
        self.text == name || self.whole.is_match(name)
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match regex::Regex::new(&text).and_then(|_| regex::Regex::new(&format!("^(?:{text})$"))) {
            Ok(whole) => Ok(Self { text, whole }),
            Err(error) => {
                let cause = error.to_string();
                let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
                let advice = if text.starts_with('*') { "; write `.*` for any text" } else { "" };
                Err(format!("`{text}` is not a regular expression: {cause}{advice}"))
            }
        }
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}
