//! Tries mixes of rungs without quantizing again, by putting single units into the float model.

use super::ladder::Ladder;
use crate::data::Dataset;
use crate::engine;
use crate::error::{Result, error};
use crate::execute::{self, Routine};
use crate::flag::SPEC;
use crate::ir::{Index, Tensor};
use crate::model::units::UnitId;
use crate::model::{Constants, Model};
use crate::options::spec::{Setting, Settings};
use crate::progress::Progress;
use crate::report::{self, Fidelity, Harm, Hybrid, Report, ResultErrors, Twins};
use crate::transform::Network;

pub struct Bench {
    hybrid: Hybrid,
    units: usize,
    /// The samples as single calls, which the bench runs.
    calls: Dataset,
    /// By unit: its work is measured on its twin in the function that scores a window.
    is_passed_over: Vec<bool>,
    /// By rung, then by unit. `None` is float.
    stand_ins: Vec<Vec<Option<Routine>>>,
    part_of: Box<dyn Fn(&Model) -> Model + Sync>,
}

impl Bench {
    /// It holds what the `samples` reach.
    pub fn new(float: &Network, samples: &Dataset) -> Result<Self> {
        let windows = samples.scored_whole();
        let samples = windows.as_ref().unwrap_or(samples);
        let (entries, (part_of, calls)) = (samples.entries(), execute::single_calls(&float.model, samples)?);
        let (model, entry_of) = (part_of(&float.model), float.model.entries_of(&float.units));
        let sampled: Vec<_> = float.units.iter().filter(|unit| entries.contains(&entry_of[unit.id])).cloned().collect();
        let index = Index::new(&model.function);
        let hybrid = Hybrid::new(&model, &Constants::new(&index), &sampled, windows.is_some())?;
        let unsupported = || {
            error!("the search cannot take a model that passes tuples or tokens between its layers")
                .help(format!("set units by hand with {SPEC}"))
        };
        let mut hybrid = hybrid.ok_or_else(unsupported)?;
        hybrid.find_padding(&calls)?;
        let is_passed_over = entry_of.iter().map(|entry| windows.is_some() && !entries.contains(entry)).collect();
        Ok(Self {
            hybrid,
            units: float.units.len(),
            calls,
            is_passed_over,
            stand_ins: Vec::new(),
            part_of: Box::new(part_of),
        })
    }

    /// `quantized` is the model with every unit on the next rung; `None` if that is float.
    pub fn add_rung(&mut self, float: &Network, quantized: Option<&Model>) -> Result<()> {
        let mut stand_ins: Vec<_> = float.units.iter().map(|_| None).collect();
        if let Some(quantized) = &quantized.map(&self.part_of) {
            Twins::with(&quantized.function, |twins| {
                for step in &self.hybrid.steps {
                    if let Some(stand_in) = twins.stand_in(&float.units[step.unit], &step.original) {
                        stand_ins[step.unit] = Some(stand_in.routine(quantized)?);
                    }
                }
                Ok(())
            })?;
        }
        self.stand_ins.push(stand_ins);
        Ok(())
    }

    /// The relative noise at the output that each unit causes on each rung. Only the first rung is
    /// followed to the output; the others are taken to scale with the unit's own error.
    pub fn effects(&self, ladder: &Ladder, progress: &dyn Progress) -> Result<Vec<Vec<f64>>> {
        /// Keeps an infinite noise from making every gain a NaN.
        const MOST_NOISE: f64 = 1e6;
        let samples = self.samples(report::samples_for_effects(self.units));
        let mut totals = vec![StepErrors::new(self.stand_ins.len()); self.hybrid.steps.len()];
        progress.begin("Weighing units", samples.len());
        let measure = |number: usize| self.measure(&samples.load(number)?.inputs);
        engine::map_large_samples(samples.len(), self.hybrid.samples_at_once(), measure, |_, steps| {
            for (total, errors) in totals.iter_mut().zip(&steps) {
                total.merge(errors);
            }
            progress.advance();
            Ok(())
        })?;

        let guess = |unit: usize| {
            let noise =
                |rung: &Settings| if self.is_passed_over[unit] { 0.0 } else { typical_noise(&rung.units[unit]) };
            ladder.rungs.iter().map(noise).collect()
        };
        let mut effects: Vec<Vec<_>> = (0..self.units).map(guess).collect();
        for (step, StepErrors { effect, at_output }) in self.hybrid.steps.iter().zip(totals) {
            let share = |noise: f64| if at_output[0] > 0.0 { (noise / at_output[0]).min(1.0) } else { 0.0 };
            effects[step.unit] =
                at_output.iter().map(|&noise| effect.relative_noise().min(MOST_NOISE) * share(noise)).collect();
        }
        Ok(effects)
    }

    /// `count` of them if each unit takes a run of its own. With gradients, one sample costs a few runs in all.
    fn samples(&self, count: usize) -> Dataset {
        const WINDOWS: usize = 6;
        self.calls.spread(if self.hybrid.has_gradients() { WINDOWS } else { count })
    }

    fn measure(&self, inputs: &[Tensor]) -> Result<Vec<StepErrors>> {
        let hybrid = &self.hybrid;
        let mut steps = vec![StepErrors::new(self.stand_ins.len()); hybrid.steps.len()];
        hybrid.follow(inputs, |number, state, follow| {
            let (step, errors) = (&hybrid.steps[number], &mut steps[number]);
            for (rung, stand_ins) in self.stand_ins.iter().enumerate() {
                let Some(stand_in) = &stand_ins[step.unit] else { continue };
                let output = stand_in.run(&step.arguments(state, inputs)?)?.swap_remove(0);
                errors.at_output[rung] = Fidelity::of(&state[&step.original.output], &output).noise;
                if rung == 0 {
                    errors.effect = follow(output)?.errors;
                }
            }
            Ok(())
        })?;
        Ok(steps)
    }

    /// What the weight of each unit costs the results in `quantized`, whose casts of activations are left out.
    /// `None` for a unit that cannot be measured alone.
    pub fn harm_of_weights(
        &self,
        float: &Network,
        quantized: &Model,
        count: usize,
        progress: &dyn Progress,
    ) -> Result<Vec<Option<Harm>>> {
        let (hybrid, quantized, samples) = (&self.hybrid, (self.part_of)(quantized), self.samples(count));
        let mut stand_ins = Vec::new();
        Twins::with(&quantized.function, |twins| {
            for step in &hybrid.steps {
                let unit = Some(&float.units[step.unit]).filter(|unit| unit.weight().is_some());
                let stand_in = unit.and_then(|unit| twins.stand_in(unit, &step.original));
                let stand_in = stand_in.map(|whole| whole.with_float_activations().unwrap_or(whole));
                stand_ins.push(stand_in.map(|stand_in| stand_in.routine(&quantized)).transpose()?);
            }
            Ok(())
        })?;

        let measure = |number: usize| {
            let inputs = samples.load(number)?.inputs;
            let mut harms = Vec::new();
            hybrid.follow(&inputs, |number, state, follow| {
                let (step, Some(stand_in)) = (&hybrid.steps[number], &stand_ins[number]) else { return Ok(()) };
                let output = stand_in.run(&step.arguments(state, &inputs)?)?.swap_remove(0);
                harms.push((step.unit, follow(output)?));
                progress.advance();
                Ok(())
            })?;
            Ok(harms)
        };
        let mut totals: Vec<Option<Harm>> = vec![None; self.units];
        progress.begin("Weighing units", samples.len() * stand_ins.iter().flatten().count());
        engine::map_large_samples(samples.len(), hybrid.samples_at_once(), measure, |_, harms| {
            for (unit, harm) in harms {
                totals[unit].get_or_insert_default().merge(&harm);
            }
            // The next sample may run on another thread.
            execute::release_freed_memory();
            Ok(())
        })?;
        Ok(totals)
    }

    /// False if some lie inside loops or branches, which a mix leaves float.
    pub fn sees_every_unit(&self) -> bool {
        self.hybrid.steps.len() == self.units
    }

    /// The outputs' figures with each unit on its rung.
    pub fn try_mix(&self, rungs: &[usize], samples: &Dataset, progress: &dyn Progress) -> Result<Report> {
        let hybrid = &self.hybrid;
        let stand_in = |unit: UnitId| self.stand_ins[rungs[unit]][unit].as_ref();
        report::compare_runs(
            &hybrid.result_types,
            samples,
            hybrid.padding.as_ref(),
            &|inputs| Ok([hybrid.run(inputs, |_| None)?, hybrid.run(inputs, stand_in)?]),
            progress,
        )
    }
}

#[derive(Clone)]
struct StepErrors {
    /// At the model's results, on the first rung.
    effect: ResultErrors,
    /// The noise at the unit's own output, by rung.
    at_output: Vec<f64>,
}

impl StepErrors {
    fn new(rungs: usize) -> Self {
        Self { effect: ResultErrors::default(), at_output: vec![0.0; rungs] }
    }

    fn merge(&mut self, other: &Self) {
        self.effect.merge(&other.effect);
        for (total, noise) in self.at_output.iter_mut().zip(&other.at_output) {
            *total += noise;
        }
    }
}

/// A guess for a unit that cannot be measured alone: 6 dB per bit of each operand.
fn typical_noise(setting: &Setting) -> f64 {
    let bits = [setting.weights.map(|weights| weights.format.bits()), setting.activations.map(|inputs| inputs.bits)];
    bits.into_iter().flatten().map(|bits| 0.25f64.powi(i32::from(bits) - 1)).sum()
}
