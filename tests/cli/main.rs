//! Tests that run the real binary, each in a fresh folder.

mod conformance;
mod engine;
mod main_job;
mod support;
