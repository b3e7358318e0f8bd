//! The last check: a model that gives NaN or noise is repaired, or delivered as a failure.
//!
//! The units that do the damage by themselves are found as a report finds them. Each gets the next
//! safer setting, and the model is quantized again.

use std::collections::BTreeMap;

use super::{Job, Measured};
use crate::data::Dataset;
use crate::error::Result;
use crate::flag::TARGET_SQNR;
use crate::model::units::{Unit, UnitId};
use crate::options::spec::{Flags, Preset, Setting, Settings, Spec, UsualScales};
use crate::report::{Report, ranked_results};
use crate::solve::Method;
use crate::transform::Network;
use crate::wording::{self, decibels};

/// Below this SQNR the noise is half as large as the signal, and a repair is tried.
const REPAIR_BELOW_DB: f64 = 6.0;

/// Below this the result is noise, and the job has failed.
const NOISE_BELOW_DB: f64 = 3.0;

/// A unit is to blame if it alone brings the results down to this.
const CULPRIT_BELOW_DB: f64 = 12.0;

/// From the cheapest to the safest. The first clips nothing, and the second leaves the input alone.
const SAFER: [(Preset, Option<Method>); 3] =
    [(Preset::W8a8, Some(Method::MinMax)), (Preset::W8, None), (Preset::Float, None)];

/// Enough for one unit to climb all the way, and for others that its fault had hidden.
const MOST_REPAIRS: usize = 5;

/// A repair starts from the unfolded weights if they take no more than this.
const MOST_UNFOLDED_BYTES: u64 = 64 << 20;

const NAMED_UNITS: usize = 3;

const WORST_SAMPLES: usize = 4;

impl Job<'_> {
    /// Quantizes and lowers `network`, measures the result on `samples`, and repairs it if it is broken.
    pub fn deliver(&self, network: Network, mut settings: Settings, samples: Option<&Dataset>) -> Result<Measured> {
        // A large model's unfolded weights are not worth holding. Its folded ones compute the same.
        let unfolded = (network.weight_bytes <= MOST_UNFOLDED_BYTES).then(|| network.clone());
        let mut measured = self.measure(self.quantize(network, settings.clone())?, samples)?;
        let Some(samples) = samples else { return Ok(measured) };
        let symptom = symptom(&measured.report);

        let mut levels: BTreeMap<UnitId, usize> = BTreeMap::new();
        for _ in 0..MOST_REPAIRS {
            if is_above(&measured.outcome.float, &measured.report, REPAIR_BELOW_DB) {
                break;
            }
            let mut has_changed = false;
            for unit in culprits_among(&self.effects(&measured, samples)?, settings.units.len()) {
                let from = levels.get(&unit).map_or(0, |level| level + 1);
                if let Some((level, safer)) =
                    self.safer_setting(&measured.outcome.float.units, &settings, unit, from)?
                {
                    settings.units[unit] = safer;
                    levels.insert(unit, level);
                    has_changed = true;
                }
            }
            if !has_changed {
                break;
            }
            let network = unfolded.clone().unwrap_or(measured.outcome.float);
            measured = self.measure(self.quantize(network, settings.clone())?, Some(samples))?;
        }

        for &unit in levels.keys() {
            let (name, setting) = (&measured.outcome.float.units[unit].name, settings.units[unit].describe());
            measured
                .warnings
                .push(format!("the quantized model gave {symptom} because of {name}, which is now {setting}"));
        }
        self.judged(measured, Some(samples))
    }

    /// `measured`, with its failure if it is not fit for use.
    pub fn judged(&self, measured: Measured, samples: Option<&Dataset>) -> Result<Measured> {
        let (Some(failure), Some(samples)) = (unfitness(&measured.outcome.float, &measured.report), samples) else {
            return Ok(measured);
        };
        let units = &measured.outcome.float.units;
        let effects = self.effects(&measured, samples)?;
        let culprits = culprits_among(&effects, units.len());
        let names = |ids: &[UnitId]| wording::list(ids.iter().map(|&unit| &units[unit].name));
        let cause = if culprits.is_empty() {
            let worst: Vec<_> = effects.iter().take(NAMED_UNITS).map(|&(unit, _)| unit).collect();
            let lead = if worst.is_empty() { String::new() } else { format!(", though {} cost most", names(&worst)) };
            format!(
                "no few units are to blame{lead}: choose a preset with more bits, or state a target with {TARGET_SQNR}"
            )
        } else {
            format!(
                "the cause is in {}: give that more bits or a wider range in the spec, or leave it float",
                names(&culprits)
            )
        };
        Ok(Measured { failure: Some(format!("{failure}; {cause}")), ..measured })
    }

    /// What the results keep with each unit alone quantized, in decibels, the costliest first.
    fn effects(&self, measured: &Measured, samples: &Dataset) -> Result<Vec<(UnitId, f64)>> {
        let outcome = &measured.outcome;
        let mut report = Report::default();
        outcome.add_units(&mut report, Some(&worst_samples(&measured.report, samples)), self.progress)?;
        let effect_of = |unit: &Unit| {
            let effect = report.units[unit.id].effect_db?;
            Some((unit.id, if effect.is_nan() { f64::NEG_INFINITY } else { effect }))
        };
        let mut effects: Vec<_> = outcome.float.units.iter().filter_map(effect_of).collect();
        effects.sort_by(|a, b| a.1.total_cmp(&b.1));
        Ok(effects)
    }

    /// The first of [`SAFER`] from position `from` on that is a step up, and that the target can run.
    /// What a rule of the user's spec has set is not ours to change.
    fn safer_setting(
        &self,
        units: &[Unit],
        settings: &Settings,
        unit: UnitId,
        from: usize,
    ) -> Result<Option<(usize, Setting)>> {
        if settings.ruled[unit] {
            return Ok(None);
        }
        let current = settings.units[unit];
        for (level, &(preset, method)) in SAFER.iter().enumerate().skip(from) {
            let scales = current.activations.map(|inputs| inputs.scales).unwrap_or_default();
            let usual_scales = UsualScales { convolutions: scales, others: scales };
            let flags = Flags { preset: Some(preset), method, usual_scales, ..Flags::default() };
            let safer = Spec::default().resolve(&flags, units)?.units[unit];
            let keeps_bits = match (safer.activations, current.activations) {
                (Some(safer), Some(current)) => safer.bits >= current.bits,
                (safer, _) => safer.is_none(),
            };
            if safer != current && keeps_bits && self.target.check_preset(preset).is_ok() {
                return Ok(Some((level, safer)));
            }
        }
        Ok(None)
    }
}

/// In program order. None if there are so many among all `units` that the preset is at fault.
fn culprits_among(effects: &[(UnitId, f64)], units: usize) -> Vec<UnitId> {
    let mut culprits: Vec<_> = effects.iter().filter(|(_, db)| *db < CULPRIT_BELOW_DB).map(|&(unit, _)| unit).collect();
    culprits.sort_unstable();
    if culprits.len() <= (units / 4).max(3) { culprits } else { Vec::new() }
}

/// Says so, if `report` is of a model that is not fit for use.
pub fn unfitness(float: &Network, report: &Report) -> Option<String> {
    if is_above(float, report, NOISE_BELOW_DB) {
        return None;
    }
    Some(format!("the quantized model gives {}, and is not fit for use", symptom(report)))
}

/// A class, an index or an order of rows that changes is no noise.
fn is_above(float: &Network, report: &Report, least_db: f64) -> bool {
    let floats = || report.outputs.iter().enumerate().filter(|(_, output)| output.is_float);
    if floats().any(|(_, output)| output.non_finite > 0) {
        return false;
    }
    let noisy: Vec<_> = floats().filter(|(_, output)| output.sqnr_db < least_db).collect();
    if noisy.is_empty() {
        return true;
    }
    let ranked = ranked_results(&float.model.function, &float.units);
    noisy.iter().all(|(number, _)| ranked.get(*number) == Some(&true))
}

fn symptom(report: &Report) -> String {
    if report.outputs.iter().any(|output| output.non_finite > 0) {
        return "NaN or infinite results".into();
    }
    format!("noise ({})", decibels(report.sqnr_db()))
}

/// A fault may show in a few samples only, and units are measured on a few.
fn worst_samples(report: &Report, samples: &Dataset) -> Dataset {
    if report.samples != samples.len() || report.changed_samples.is_empty() {
        return samples.spread(WORST_SAMPLES);
    }
    samples.subset(report.changed_samples.iter().take(WORST_SAMPLES).map(|sample| sample.number))
}
