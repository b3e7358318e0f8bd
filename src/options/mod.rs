//! What a job is asked to do.

pub mod spec;
