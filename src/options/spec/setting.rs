//! What is to be done to one unit.

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::format::WeightMethod;
use super::{Numbers, Preset, Scales, Spelling};
use crate::choice::Choice;
use crate::ir::{BlockType, FloatKind};
use crate::solve::{Format, Method, Percentiles, Range, ScaleKind, Sharing};

/// A unit without a weight setting stays float altogether.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Setting {
    pub weights: Option<WeightSetting>,
    pub activations: Option<ActivationSetting>,
    /// `None` leaves it to the target's table.
    pub spelling: Option<Spelling>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct WeightSetting {
    pub format: Format,
    pub(super) method: WeightMethod,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ActivationSetting {
    pub bits: u8,
    /// `None` for integers.
    pub float: Option<FloatKind>,
    pub scales: Scales,
    /// `None` leaves it to the operand: see [`Self::format`].
    pub symmetric: Option<bool>,
    pub method: Method,
    pub percentiles: Percentiles,
    pub range: Option<Range>,
}

impl Setting {
    pub fn is_float(&self) -> bool {
        self.weights.is_none()
    }

    pub fn is_dynamic(&self) -> bool {
        self.activations.is_some_and(|inputs| inputs.scales == Scales::Dynamic)
    }

    pub fn block_type(&self) -> Option<BlockType> {
        self.weights?.format.block_type()
    }

    pub fn preset(&self) -> Preset {
        if let Some(kind) = self.block_type() {
            return Preset::of_blocks(kind);
        }
        let (weights, activations) =
            (self.weights.map(|setting| setting.format.bits()), self.activations.map(|setting| setting.bits));
        match self.numbers() {
            Numbers::Mxfp4 => Preset::Mxfp4,
            Numbers::Nvfp4 => Preset::Nvfp4,
            Numbers::E4m3 | Numbers::E5m2 if activations.is_some() => Preset::Fp8,
            _ => Preset::from_bits(weights, activations),
        }
    }

    /// Of the weights.
    pub fn numbers(&self) -> Numbers {
        self.weights.map(|weights| numbers_of(weights.format)).unwrap_or_default()
    }

    /// The preset, and whatever departs from it.
    pub fn describe(&self) -> String {
        if self.block_type().is_some() {
            return self.preset().to_string();
        }
        let mut parts = vec![self.preset().to_string()];
        if self.numbers() != self.preset().numbers() {
            parts.push(format!("{} weights", self.numbers().name()));
        }
        if let Some(inputs) = self.activations.map(|inputs| numbers_of(inputs.format(0)))
            && inputs != self.preset().numbers()
        {
            parts.push(format!("{} activations", inputs.name()));
        }
        match self.weights.map(|weights| weights.format.sharing) {
            Some(Sharing::Tensor) => parts.push("per tensor".into()),
            Some(Sharing::Group(size)) => parts.push(format!("groups of {size}")),
            Some(Sharing::Channel) | None => {}
        }
        match self.activations {
            Some(_) if self.is_dynamic() => parts.push("dynamic".into()),
            Some(ActivationSetting { range: Some(range), .. }) => {
                parts.push(format!("range [{}, {}]", range.min as f32, range.max as f32));
            }
            Some(ActivationSetting { method, .. }) if method != Method::Auto => {
                parts.push(method.name().to_owned());
            }
            _ => {}
        }
        parts.join(", ")
    }
}

pub(super) fn numbers_of(format: Format) -> Numbers {
    let blocks = match (format.sharing, format.scale) {
        (Sharing::Group(size), ScaleKind::Float(kind)) => Some((size, kind)),
        _ => None,
    };
    let is_own = |numbers: &Numbers| (numbers.float(), numbers.blocks()) == (format.element.float, blocks);
    Numbers::VARIANTS.iter().copied().find(is_own).unwrap_or_default()
}

impl WeightSetting {
    /// True if scales may leave the largest weights outside the grid. At 8 bits that gains nothing.
    pub fn may_clip(&self) -> bool {
        match self.method {
            WeightMethod::Auto => {
                self.format.bits() < 8 || self.format.element.is_reduced || self.format.block_type().is_some()
            }
            WeightMethod::MinMax => false,
            WeightMethod::Mse => true,
        }
    }

    /// True if the user has asked for the scales that the extremes give, or the format allows few others.
    pub fn has_fixed_scales(&self) -> bool {
        self.method == WeightMethod::MinMax || !self.format.has_free_scales()
    }
}

impl ActivationSetting {
    /// As `--activations dynamic` gives them.
    pub const DYNAMIC_BYTES: Self = Self {
        bits: 8,
        float: None,
        scales: Scales::Dynamic,
        symmetric: None,
        method: Method::Auto,
        percentiles: Method::PERCENTILES,
        range: None,
    };

    /// Fused operations allow no zero point on a right operand, or at 16 bits.
    pub fn format(&self, side: usize) -> Format {
        let format = match self.scales {
            Scales::Dynamic => Format::run_time(self.bits),
            Scales::Static => Format::activation(self.bits, self.symmetric.unwrap_or(side == 1 || self.bits == 16)),
        };
        self.float.map_or(format, |kind| format.in_floats(kind))
    }
}
