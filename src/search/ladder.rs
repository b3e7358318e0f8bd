//! The presets that a unit can climb through.

use crate::error::Result;
use crate::model::units::{Unit, WeightId};
use crate::options::spec::{Flags, Numbers, Preset, Settings, Spec, WEIGHT_BITS};
use crate::targets::Target;

pub struct Ladder {
    /// The first is where the search starts.
    pub rungs: Vec<Settings>,
    /// The units that a rule of the spec has matched, which stay on the first rung.
    pub pinned: Vec<bool>,
    /// The weights that the runtime holds in one piece.
    pub bonds: Vec<Vec<WeightId>>,
}

impl Ladder {
    pub fn new(spec: &Spec, flags: &Flags, units: &[Unit], target: &dyn Target) -> Result<Self> {
        let start = spec.resolve(flags, units)?;
        let presets = std::iter::successors(Some(start.default.preset()), |&preset| raised(preset)).skip(1);
        let mut rungs = vec![start];
        for preset in presets.filter(|&preset| target.check_preset(preset).is_ok()) {
            let mut rung = spec.resolve(&Flags { preset: Some(preset), ..flags.clone() }, units)?;
            // A table has more bits than its preset, and must not lose any on the way up.
            for (setting, below) in rung.units.iter_mut().zip(&rungs[rungs.len() - 1].units) {
                if let (Some(weights), Some(lower)) = (&mut setting.weights, below.weights)
                    && weights.format.bits() < lower.format.bits()
                {
                    *weights = lower;
                }
            }
            rungs.push(rung);
        }
        let bonds = target.fixed_graph().map_or(Vec::new(), |graph| graph.bonds.clone());
        Ok(Self { pinned: rungs[0].ruled.clone(), rungs, bonds })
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
    if let Some(kind) = preset.block_type() {
        let wider = [Preset::Q3K, Preset::Q4K, Preset::Q5K, Preset::Q6K, Preset::Q8_0];
        return wider.into_iter().find(|wider| wider.bits().0 > Some(kind.bits())).or(Some(Preset::Float));
    }
    Some(match preset.bits() {
        (None, _) => return None,
        (Some(4), _) if preset.numbers() != Numbers::Int => Preset::Fp8,
        _ if preset == Preset::Fp8 => Preset::Float,
        (weights, Some(4)) => Preset::from_bits(weights, Some(8)),
        (Some(bits @ ..8), activations) => {
            Preset::from_bits(WEIGHT_BITS.into_iter().find(|&width| width > bits), activations)
        }
        (weights, Some(8)) => Preset::from_bits(weights, Some(16)),
        _ => Preset::Float,
    })
}
