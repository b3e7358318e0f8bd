//! What is to be done to one unit.

use super::format::WeightMethod;
use super::{Preset, Scales, Spelling};
use crate::choice::Choice;
use crate::solve::{Format, Method, Percentiles, Range, Sharing};

/// A unit without a weight setting stays float altogether.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Setting {
    pub weights: Option<WeightSetting>,
    pub activations: Option<ActivationSetting>,
    /// `None` leaves it to the target's table.
    pub spelling: Option<Spelling>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WeightSetting {
    pub format: Format,
    pub(super) method: WeightMethod,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ActivationSetting {
    pub bits: u8,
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

    pub fn preset(&self) -> Preset {
        Preset::from_bits(self.weights.map(|weights| weights.format.bits()), self.activations.map(|inputs| inputs.bits))
    }

    /// The preset, and whatever departs from it.
    pub fn describe(&self) -> String {
        let mut parts = vec![self.preset().to_string()];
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

impl WeightSetting {
    /// True if scales may leave the largest weights outside the grid. At 8 bits that gains nothing.
    pub fn may_clip(&self) -> bool {
        match self.method {
            WeightMethod::Auto => self.format.bits() < 8,
            WeightMethod::MinMax => false,
            WeightMethod::Mse => true,
        }
    }

    /// True if the user has asked for the scales that the extremes give.
    pub fn has_fixed_scales(&self) -> bool {
        self.method == WeightMethod::MinMax
    }
}

impl ActivationSetting {
    /// Fused operations allow no zero point on a right operand, or at 16 bits.
    pub fn format(&self, side: usize) -> Format {
        if self.scales == Scales::Dynamic {
            return Format::run_time(self.bits);
        }
        Format::activation(self.bits, self.symmetric.unwrap_or(side == 1 || self.bits == 16))
    }
}
