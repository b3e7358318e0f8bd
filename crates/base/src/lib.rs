//! What every part of quantize shares: the error type, a job's limits, and the wording of messages.

pub mod budget;
pub mod choice;
pub mod error;
pub mod flag;
pub mod limits;
pub mod progress;
pub mod wording;
