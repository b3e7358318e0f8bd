//! Flags, spec files and defaults, resolved into one setting per unit.

mod file;
mod format;
mod preset;
mod resolve;
mod select;
mod setting;
#[cfg(test)]
mod tests;
mod write;

pub use file::Spec;
pub use format::{
    ActivationChoices, Document, Effort, Flags, Granularity, Pattern, Refinement, Rotate, Rule, Scales, Spelling,
    UsualScales, WeightChoices,
};
pub use preset::{Numbers, Preset, WEIGHT_BITS};
pub use resolve::Settings;
pub use setting::{ActivationSetting, Setting, WeightSetting};
pub use write::{record, rule_for, template};
