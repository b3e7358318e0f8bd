//! Tries mixes of rungs without quantizing again, by putting single units into the float model.

use super::ladder::Ladder;
use crate::dataset::Dataset;
use crate::engine::{self, Plan};
use crate::error::{Result, error};
use crate::import::Model;
use crate::ir::Index;
use crate::pipeline::Network;
use crate::progress::Progress;
use crate::report::{self, Fidelity, Hybrid, Report, ResultErrors, Twins};
use crate::spec::Setting;
use crate::units::Constants;

pub struct Bench {
    hybrid: Hybrid,
    units: usize,
    /// By rung, then by step. `None` is float.
    plans: Vec<Vec<Option<Plan>>>,
}

impl Bench {
    pub fn new(float: &Network) -> Result<Self> {
        let index = Index::new(&float.model.function);
        let hybrid = Hybrid::new(&float.model, &Constants::new(&index), &float.units)?;
        let unsupported = || {
            error!("the search cannot take a model that passes tuples or tokens between its layers")
                .help("set units by hand with --spec")
        };
        Ok(Self { hybrid: hybrid.ok_or_else(unsupported)?, units: float.units.len(), plans: Vec::new() })
    }

    /// `quantized` is the model with every unit on the next rung; `None` if that is float.
    pub fn add_rung(&mut self, float: &Network, quantized: Option<&Model>) -> Result<()> {
        let steps = &self.hybrid.steps;
        let Some(quantized) = quantized else {
            self.plans.push(steps.iter().map(|_| None).collect());
            return Ok(());
        };
        let index = Index::new(&quantized.function);
        let constants = Constants::new(&index);
        let twins = Twins::new(&constants);
        let stand_ins = steps.iter().map(|step| twins.stand_in(&float.units[step.unit], &step.original));
        self.plans.push(
            stand_ins
                .map(|stand_in| stand_in.map(|stand_in| stand_in.plan(quantized)).transpose())
                .collect::<Result<_>>()?,
        );
        Ok(())
    }

    /// The relative noise at the output that each unit causes on each rung. Only the first rung is
    /// followed to the output; the others are taken to scale with the unit's own error.
    pub fn effects(&self, ladder: &Ladder, samples: &Dataset, progress: &dyn Progress) -> Result<Vec<Vec<f64>>> {
        let (hybrid, samples) = (&self.hybrid, samples.spread(report::samples_for_effects(self.units)));
        let blank = || vec![(ResultErrors::default(), vec![0.0; self.plans.len()]); hybrid.steps.len()];
        let measure = |number: usize| {
            let inputs = samples.load(number)?.inputs;
            let (exact, mut sums) = (hybrid.run(&inputs, |_| None)?, blank());
            hybrid.walk(&inputs, |number, state| {
                let (step, (effect, own)) = (&hybrid.steps[number], &mut sums[number]);
                for (rung, plan) in
                    self.plans.iter().enumerate().filter_map(|(rung, plans)| Some((rung, plans[number].as_ref()?)))
                {
                    let output = step.run(plan, state, &inputs)?.swap_remove(0);
                    own[rung] = Fidelity::of(&state[&step.original.output], &output).noise;
                    if rung == 0 {
                        *effect = ResultErrors::of(&exact, &hybrid.results_with(number, state, output)?);
                    }
                }
                Ok(())
            })?;
            Ok(sums)
        };
        let mut totals = blank();
        progress.begin("Weighing units", samples.len());
        engine::map_samples(samples.len(), measure, |_, sums| {
            for ((effect, own), (sample_effect, sample_own)) in totals.iter_mut().zip(sums) {
                effect.merge(&sample_effect);
                own.iter_mut().zip(sample_own).for_each(|(total, noise)| *total += noise);
            }
            progress.advance();
            Ok(())
        })?;
        let mut effects: Vec<Vec<_>> = (0..self.units)
            .map(|unit| ladder.rungs.iter().map(|rung| typical_noise(&rung.units[unit])).collect())
            .collect();
        hybrid.steps.iter().for_each(|step| effects[step.unit].fill(0.0));
        for (step, (effect, own)) in hybrid.steps.iter().zip(totals).filter(|(_, (_, own))| own[0] > 0.0) {
            effects[step.unit] =
                own.iter().map(|noise| effect.relative_noise().min(1e6) * (noise / own[0]).min(1.0)).collect();
        }
        Ok(effects)
    }

    /// False if some lie inside loops or branches, which a mix leaves float.
    pub fn sees_every_unit(&self) -> bool {
        self.hybrid.steps.len() == self.units
    }

    /// The outputs' figures with each unit on its rung.
    pub fn try_mix(&self, rungs: &[usize], samples: &Dataset, progress: &dyn Progress) -> Result<Report> {
        let hybrid = &self.hybrid;
        let plan = |step: usize| self.plans[rungs[hybrid.steps[step].unit]][step].as_ref();
        report::compare_runs(
            &hybrid.result_types,
            samples,
            &|inputs| Ok([hybrid.run(inputs, |_| None)?, hybrid.run(inputs, plan)?]),
            progress,
        )
    }
}

/// A guess for a unit that cannot be measured alone: 6 dB per bit of each operand.
fn typical_noise(setting: &Setting) -> f64 {
    let bits = [setting.weights.map(|weights| weights.format.bits()), setting.activations.map(|inputs| inputs.bits)];
    bits.into_iter().flatten().map(|bits| 0.25f64.powi(i32::from(bits) - 1)).sum()
}
