//! Runs a model on samples, a layer at a time.

pub mod runner;
pub mod stages;
