//! Tests that run the real binary, each in a fresh folder.

mod calibration;
mod cases;
mod conformance;
mod data;
mod engine;
mod exporters;
mod figures;
mod files;
mod flags;
mod graph;
mod labels;
mod library;
mod limits;
mod loops;
mod main_job;
mod mixed_precision;
mod newest;
mod numerics;
mod pitfalls;
mod random_graphs;
mod reports;
mod scenario;
mod specs;
mod support;
mod tensorflow;
mod weights;
