//! Flags, spec files and defaults, resolved into one setting per unit.

mod file;
mod format;
mod resolve;
mod select;
mod setting;
#[cfg(test)]
mod tests;
mod write;

pub use file::Spec;
pub use format::{
    ActivationChoices, Document, Effort, Flags, Granularity, Pattern, Preset, Rule, Scales, Spelling, UsualScales,
    WeightChoices,
};
pub use resolve::Settings;
pub use setting::{ActivationSetting, Setting, WeightSetting};
pub use write::{record, rule_for, template};
