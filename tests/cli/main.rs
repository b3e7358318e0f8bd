//! Tests that run the real binary, each in a fresh folder.

mod conformance;
mod data;
mod engine;
mod exporters;
mod main_job;
mod support;
mod tensorflow;
