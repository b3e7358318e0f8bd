//! Flags, spec files and defaults, resolved into one setting per unit.

mod file;
mod format;
mod resolve;
mod setting;
mod write;

pub use file::Spec;
pub use format::{Effort, Flags, Granularity, Preset};
pub use resolve::Settings;
pub use setting::{ActivationSetting, Setting, WeightSetting};
pub use write::{record, rule_for, template};
