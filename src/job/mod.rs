//! Whole jobs, from a parsed module to a finished one. The command line and the Rust API both call these.
//!
//! A job takes plain data and returns plain data. It prints nothing and keeps no state between calls.

mod bench;
mod compare;
mod convert;
mod entry_samples;
mod idle_flags;
mod load;
mod quantize;
mod request;
mod samples;
mod scales;
mod statistics;
mod steps;
mod tf_compatible;
pub mod tflite;

pub use bench::{Speeds, bench};
pub use compare::compare;
pub use convert::{Conversion, convert};
pub use idle_flags::idle_settings;
pub use load::{ModelOptions, SpecFile, StatisticsFile, read_statistics};
pub use quantize::quantize;
pub use request::{Comparison, Container, Delivery, Detail, Evaluation, LabelSource, Request, SampleSource};
pub use samples::open_samples;
pub use statistics::{calibrate, merge};
pub use steps::run_steps;

/// What a job has to say.
#[derive(Clone, Debug, Default)]
pub struct Messages {
    /// How the input was read, and what was decided.
    pub notes: Vec<String>,
    /// What may spoil the result. These are shown even to a user who asked for silence.
    pub warnings: Vec<String>,
    /// One sentence for each target that holds.
    pub verdicts: Vec<String>,
    /// Why the result, which is delivered all the same, falls short.
    pub shortfalls: Vec<String>,
}

/// How a job that ran to its end came out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Done,
    FallsShort,
}

impl Messages {
    pub fn status(&self) -> Status {
        if self.shortfalls.is_empty() { Status::Done } else { Status::FallsShort }
    }

    fn add_verdict(&mut self, is_met: bool, verdict: String) {
        if is_met {
            self.verdicts.push(verdict);
        } else {
            self.shortfalls.push(verdict);
        }
    }

    /// Everything, for a report.
    fn all(&self) -> Vec<String> {
        [&self.warnings[..], &self.notes, &self.verdicts, &self.shortfalls].concat()
    }

    /// The two sets of samples of a job often give the same messages.
    fn remove_repeats(&mut self) {
        for messages in [&mut self.notes, &mut self.warnings] {
            let mut seen = std::collections::HashSet::new();
            messages.retain(|message| seen.insert(message.clone()));
        }
    }
}
