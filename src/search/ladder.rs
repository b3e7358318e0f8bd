//! The presets that a unit can climb through.

use super::Goal;
use crate::error::{Result, error};
use crate::lower::{Form, Output};
use crate::spec::{Flags, Preset, Settings, Spec};
use crate::units::Unit;

pub struct Ladder {
    /// The first is where the search starts.
    pub rungs: Vec<Settings>,
    /// The units that a rule of the spec has matched, which stay on the first rung.
    pub pinned: Vec<bool>,
}

impl Ladder {
    pub fn new(spec: &Spec, flags: &Flags, units: &[Unit], goal: Goal, output: Output) -> Result<Self> {
        match (output.form(), goal) {
            (Form::Stats, _) => return Err(error!("a search needs a quantized form").help("leave out --emit stats")),
            (Form::Fused, Goal::Bits(_)) => {
                return Err(error!("the fused form stores 4-bit weights in 8 bits, so it cannot keep {goal}")
                    .help("use --emit qdq, or --emit integer"));
            }
            _ => {}
        }
        let start = spec.resolve(flags, units)?;
        let presets: Vec<_> = match (goal, start.default.preset().bits()) {
            (_, (None, _)) => {
                return Err(
                    error!("there is nothing to raise from a float preset").help("choose a --preset to start from")
                );
            }
            (Goal::Bits(_), (_, activations)) => [4, 8].map(|bits| Preset::from_bits(Some(bits), activations)).into(),
            _ => std::iter::successors(Some(start.default.preset()), |&preset| raised(preset)).collect(),
        };
        output.check_presets(presets.iter().copied().take(1))?;
        let usable = presets.into_iter().filter(|&preset| output.check_presets([preset].into_iter()).is_ok());
        let rungs = usable
            .map(|preset| spec.resolve(&Flags { preset: Some(preset), ..flags.clone() }, units))
            .collect::<Result<_>>()?;
        Ok(Self { rungs, pinned: start.ruled })
    }

    pub fn quantizes_activations(&self) -> bool {
        self.rungs[0].units.iter().any(|setting| setting.activations.is_some())
    }

    /// With each unit on its rung.
    pub fn settings(&self, rungs: &[usize]) -> Settings {
        Settings {
            units: rungs.iter().enumerate().map(|(unit, &rung)| self.rungs[rung].units[unit]).collect(),
            ..self.rungs[0].clone()
        }
    }
}

/// Four-bit activations go first, since wider ones cost no size.
fn raised(preset: Preset) -> Option<Preset> {
    Some(match preset.bits() {
        (None, _) => return None,
        (weights, Some(4)) => Preset::from_bits(weights, Some(8)),
        (Some(4), activations) => Preset::from_bits(Some(8), activations),
        (weights, Some(8)) => Preset::from_bits(weights, Some(16)),
        _ => Preset::Float,
    })
}
