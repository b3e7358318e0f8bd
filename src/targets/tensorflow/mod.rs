//! Stands in for TensorFlow's quantizer: its spec files, its statistics, and `--tf-compatible`.

mod casts;
mod config;
mod constants;
mod edits;
mod names;
mod options;
mod prepare;
mod same_scale;
mod sites;
mod spec_file;
mod statistics;
mod survey;

pub use prepare::{Preparation, prepare};
pub use spec_file::{Restated, TfSpec};
pub use statistics::TfStatistics;
pub use survey::{Ranges, Survey, SurveyedUnits};
