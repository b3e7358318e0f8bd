//! Measures what each unit costs: by itself, in the whole quantized model, and at the model's results.

use std::collections::HashMap;

use super::hybrid::{Hybrid, ResultErrors};
use super::nested::NestedProbe;
use super::probe::{Probe, UnitSums};
use super::stand_in::Original;
use super::twins::Twins;
use crate::budget::Budget;
use crate::calibrate::{Fidelity, sqnr_of};
use crate::data::Dataset;
use crate::engine;
use crate::error::Result;
use crate::execute::Program;
use crate::ir::{Pager, Tensor, Value};
use crate::model::Model;
use crate::model::units::{Unit, UnitId};
use crate::progress::Progress;

pub struct Sensitivity {
    hybrid: Hybrid,
    /// By unit.
    probes: Vec<Option<UnitProbe>>,
    /// The whole quantized model, showing a comparable form of each unit's output.
    observer: Program,
    exits: HashMap<Value, UnitId>,
}

enum UnitProbe {
    /// The unit is a step of the hybrid model.
    Step(Box<Probe>),
    Nested(Box<NestedProbe>),
}

pub struct Sensitivities {
    /// By unit.
    pub units: Vec<UnitSums>,
    /// Of the whole quantized model.
    pub overall: ResultErrors,
}

impl Sensitivity {
    pub fn new(
        [float, quantized]: [&Model; 2],
        units: &[Unit],
        originals: &[Original],
        twins: &Twins,
        hybrid: Hybrid,
        is_quantized: impl Fn(&Unit) -> bool,
    ) -> Result<Self> {
        let mut probes = Vec::new();
        for unit in units {
            let original = &originals[unit.id];
            let can_run = unit.is_nested || hybrid.steps.iter().any(|step| step.unit == unit.id);
            let twin = twins.get(unit, original).filter(|_| can_run && is_quantized(unit));
            let (Some(twin), Some(stand_in)) = (twin, twins.stand_in(unit, original)) else {
                probes.push(None);
                continue;
            };
            let probe = Probe::new(&stand_in, twin.saved, quantized)?;
            probes.push(Some(if unit.is_nested {
                UnitProbe::Nested(Box::new(NestedProbe::new(float, quantized, original, &stand_in, probe)?))
            } else {
                UnitProbe::Step(Box::new(probe))
            }));
        }
        let (observer, exits) = program_with_exits(quantized, units, originals, twins)?;
        Ok(Self { hybrid, probes, observer, exits })
    }

    /// `None` for a unit that is not measured.
    pub fn probe(&self, unit: UnitId) -> Option<&Probe> {
        match self.probes[unit].as_ref()? {
            UnitProbe::Step(probe) => Some(probe),
            UnitProbe::Nested(nested) => Some(&nested.probe),
        }
    }

    pub fn measure(&self, samples: &Dataset, progress: &dyn Progress) -> Result<Sensitivities> {
        let mut all =
            Sensitivities { units: vec![UnitSums::default(); self.probes.len()], overall: Default::default() };
        progress.begin("Measuring units", samples.len());
        let measure = |number: usize| self.measure_sample(&samples.load(number)?.inputs);
        engine::map_large_samples(samples.len(), self.hybrid.samples_at_once(), measure, |_, sample| {
            for (total, sums) in all.units.iter_mut().zip(sample.units) {
                total.merge(sums);
            }
            all.overall.merge(&sample.overall);
            progress.advance();
            Ok(())
        })?;
        Ok(all)
    }

    fn measure_sample(&self, inputs: &[Tensor]) -> Result<Sensitivities> {
        let (mut reached, mut held, pager) = (HashMap::new(), 0, Pager::new(Budget::current()));
        let results = self.observer.call(inputs, |value, tensor| {
            held += tensor.bytes();
            let has_room = held <= Budget::current().batch_bytes();
            reached.insert(self.exits[&value], tensor.clone().parked((!has_room).then_some(&pager)));
        })?;
        let positions = self.hybrid.positions(inputs);
        let mut units = vec![UnitSums::default(); self.probes.len()];
        let exact_results = self.hybrid.follow(inputs, |number, state, follow| {
            let step = &self.hybrid.steps[number];
            let (exact, sums) = (&state[&step.original.output], &mut units[step.unit]);
            if let Some(probe) = self.probe(step.unit) {
                let (alone, output) = probe.measure(&step.arguments(state, inputs)?, exact, &positions)?;
                *sums = alone;
                sums.effect = follow(output)?.errors;
            }
            sums.accumulated = reached
                .remove(&step.unit)
                .map(|approximate| Fidelity::of(&positions.counted_rows(exact), &positions.counted_rows(&approximate)));
            Ok(())
        })?;
        for (sums, probe) in units.iter_mut().zip(&self.probes) {
            if let Some(UnitProbe::Nested(nested)) = probe {
                *sums = nested.measure(inputs, &exact_results, &self.hybrid)?;
            }
        }
        Ok(Sensitivities { units, overall: self.hybrid.errors(inputs, &exact_results, &self.hybrid.scored(results)) })
    }

    /// What leaving the first one, two, ... of `units` float gains over an error of `noise`, in decibels.
    pub fn gains(&self, units: &[UnitId], noise: f64, samples: &Dataset, progress: &dyn Progress) -> Result<Vec<f64>> {
        let measure = |number: usize| {
            let inputs = samples.load(number)?.inputs;
            let exact = self.hybrid.run(&inputs, |_| None)?;
            let mut errors = Vec::new();
            for count in 0..=units.len() {
                let stand_in =
                    |unit| self.probe(unit).filter(|_| !units[..count].contains(&unit)).map(|probe| &probe.whole);
                errors.push(self.hybrid.errors(&inputs, &exact, &self.hybrid.run(&inputs, stand_in)?));
            }
            Ok(errors)
        };
        let mut totals = vec![ResultErrors::default(); units.len() + 1];
        progress.begin("Trying rules", samples.len());
        engine::map_samples(samples.len(), measure, |_, errors| {
            for (total, errors) in totals.iter_mut().zip(&errors) {
                total.merge(errors);
            }
            progress.advance();
            Ok(())
        })?;
        // Casts between units, and units in loops, add noise that no rule here removes.
        let elsewhere = (noise - totals[0].relative_noise()).max(0.0);
        let level = |errors: &ResultErrors| sqnr_of(errors.relative_noise() + elsewhere);
        Ok(totals[1..].iter().map(|after| level(after) - level(&totals[0])).collect())
    }
}

/// The quantized model, showing each twin's output as the float unit has it.
fn program_with_exits(
    quantized: &Model,
    units: &[Unit],
    originals: &[Original],
    twins: &Twins,
) -> Result<(Program, HashMap<Value, UnitId>)> {
    let mut by_exit = HashMap::new();
    for unit in units.iter().filter(|unit| !unit.is_nested) {
        if let Some(twin) = twins.get(unit, &originals[unit.id]).filter(|twin| !twin.saved.unit.is_nested) {
            by_exit.insert(twin.exit, (unit.id, twin));
        }
    }
    let (mut function, mut exits) = (twins.constants.index.function.clone(), HashMap::new());
    function.rewrite(|builder, op| {
        let found = op.results.first().and_then(|result| by_exit.get(result));
        builder.push(op);
        if let Some((unit, twin)) = found
            && let Some(exit) = twin.emit_exit(builder, &originals[*unit])
        {
            exits.insert(exit, *unit);
        }
        Ok(())
    })?;
    let observed: Vec<_> = exits.keys().copied().collect();
    Ok((Program::for_calls(&Model::new(function, quantized.rest.clone()), &observed)?, exits))
}
