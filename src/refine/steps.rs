//! The steps of refinement, which can be left out one by one.

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumMessage, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Refinement {
    /// Moving outliers between an activation's channels and the other operand
    Smoothing,
    /// Choosing ranges by the error at a unit's output
    Ranges,
    /// Error-compensated rounding
    Rounding,
    /// Bias correction
    Bias,
    /// Stretching weight scales until a unit's output varies as much as in float
    Spread,
    /// Coordinate descent, under --effort high
    Polish,
}

/// The steps that a unit gets.
#[derive(Clone, Copy, Debug, Default)]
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
