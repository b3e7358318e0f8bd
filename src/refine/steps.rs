//! The steps of refinement, which can be left out one by one.

use serde::{Deserialize, Serialize};

pub use crate::options::spec::Refinement;

/// The steps that a unit gets.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Refinements {
    /// One bit for each.
    left_out: u8,
}

impl Refinements {
    pub fn without(self, steps: &[Refinement]) -> Self {
        Self { left_out: steps.iter().fold(self.left_out, |bits, &step| bits | 1 << step as u8) }
    }

    pub fn has(self, step: Refinement) -> bool {
        self.left_out & 1 << step as u8 == 0
    }
}
