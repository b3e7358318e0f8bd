//! Tests that run the real binary, each in a fresh folder.

mod main_job;
mod support;
