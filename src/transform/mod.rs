//! Changes to the float model that keep its results.

pub mod equalize;
pub mod fold;
mod network;
pub mod rotate;

pub use network::{CalibrationData, Loops, Network};
