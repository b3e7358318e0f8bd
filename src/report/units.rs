//! Where the error comes from: the figures of each unit, and the rules that would help most.

use super::format::{OperandReport, Report, Suggestion, UnitReport};
use super::hybrid::Hybrid;
use super::sensitivity::{Sensitivities, Sensitivity};
use super::stand_in::Original;
use super::twins::Twins;
use crate::calibrate::Fidelity;
use crate::data::Dataset;
use crate::error::Result;
use crate::ir::Index;
use crate::model::units::{Role, Unit, UnitId};
use crate::model::{Constants, Model};
use crate::options::spec::{self, Preset, Setting};
use crate::progress::Progress;
use crate::rewrite::recipe::{Label, SavedUnit};
use crate::{execute, wording};

const MOST_SUGGESTIONS: usize = 3;

/// Each window of text has hundreds of rows.
const MOST_WINDOWS: usize = 2;

/// Following a unit's error to the output costs half a pass per sample, so deep models get fewer.
pub fn samples_for_effects(units: usize) -> usize {
    const PASSES: usize = 1024;
    (PASSES / units.max(1)).clamp(4, 16)
}

/// Fills in `report.units`, and with samples their figures and `report.suggestions`. For those, the
/// `units` of `float` must be folded. `quantized` has its own units named.
pub fn add_units(
    report: &mut Report,
    float: &Model,
    units: &[Unit],
    quantized: &Model,
    samples: Option<&Dataset>,
    progress: &dyn Progress,
) -> Result<()> {
    let Some(samples) = samples.filter(|samples| float.is_joined() || samples.calling().is_some()) else {
        return add_units_of_one_call(report, float, units, quantized, samples.map(|all| (all, false)), progress);
    };
    add_units_of_one_call(report, float, units, quantized, None, progress)?;
    let windows = samples.scored_whole().map(|all| all.spread(MOST_WINDOWS));
    let samples = windows.as_ref().unwrap_or(samples);
    let (mut sampled, mut ids) = (Vec::new(), Vec::new());
    for (unit, _) in units.iter().zip(float.entries_of(units)).filter(|(_, entry)| samples.entries().contains(entry)) {
        sampled.push(Unit { id: UnitId::next_in(&sampled), ..unit.clone() });
        ids.push(unit.id);
    }
    let (part_of, calls) = execute::single_calls(float, samples)?;
    let mut all = std::mem::take(&mut report.units);
    add_units_of_one_call(
        report,
        &part_of(float),
        &sampled,
        &part_of(quantized),
        Some((&calls, windows.is_some())),
        progress,
    )?;
    for (id, measured) in ids.into_iter().zip(std::mem::take(&mut report.units)) {
        all[id] = measured;
    }
    report.units = all;
    Ok(())
}

/// With the `samples` comes whether they are windows of text.
fn add_units_of_one_call(
    report: &mut Report,
    float: &Model,
    units: &[Unit],
    quantized: &Model,
    samples: Option<(&Dataset, bool)>,
    progress: &dyn Progress,
) -> Result<()> {
    let index = Index::new(&float.function);
    let constants = Constants::new(&index);
    let originals: Vec<_> = units.iter().map(|unit| Original::new(&constants, unit)).collect();
    Twins::with(&quantized.function, |twins| {
        let saved = |unit: &Unit| twins.get(unit, &originals[unit.id]).map(|twin| twin.saved);
        report.units = units.iter().map(|unit| describe(unit, saved(unit))).collect();
        let Some((samples, are_windows)) = samples else { return Ok(()) };
        let samples = samples.spread(samples_for_effects(units.len()));
        let Some(mut hybrid) = Hybrid::new(float, &constants, units, are_windows)? else {
            let note = "the model passes tuples or tokens between its layers, so its units were not measured";
            report.notes.push(note.into());
            return Ok(());
        };
        hybrid.find_padding(&samples)?;
        let is_quantized = |unit: &Unit| report.units[unit.id].float_reason.is_none();
        let sensitivity = Sensitivity::new([float, quantized], units, &originals, twins, hybrid, is_quantized)?;
        let measured = sensitivity.measure(&samples, progress)?;
        report.unit_samples = samples.len();
        let ranked = add_figures(report, units, &sensitivity, &measured);

        let mut candidates: Vec<_> = ranked.into_iter().filter(|&unit| !units[unit].is_nested).collect();
        candidates.truncate(MOST_SUGGESTIONS);
        let gains = sensitivity.gains(&candidates, measured.overall.relative_noise(), &samples, progress)?;
        report.suggestions = suggestions(units, &candidates, &gains);
        Ok(())
    })
}

/// Returns the units that were measured, the costliest first.
fn add_figures(
    report: &mut Report,
    units: &[Unit],
    sensitivity: &Sensitivity,
    measured: &Sensitivities,
) -> Vec<UnitId> {
    let (mut ranked, mut unmeasured) = (Vec::new(), Vec::new());
    for unit in units {
        let (sums, row) = (&measured.units[unit.id], &mut report.units[unit.id]);
        row.accumulated_sqnr_db = sums.accumulated.map(Fidelity::decibels);
        if let Some(probe) = sensitivity.probe(unit.id) {
            probe.write(sums, unit, row);
            ranked.push(unit.id);
        } else if row.float_reason.is_none() {
            unmeasured.push(&unit.name);
        }
    }
    if !unmeasured.is_empty() {
        let names = wording::list(unmeasured);
        report.notes.push(format!("{names}: without figures, since the quantized module does not hold them apart"));
    }
    let effect = |unit: UnitId| measured.units[unit].effect.relative_noise();
    ranked.sort_by(|&a, &b| effect(b).total_cmp(&effect(a)));
    for (&unit, rank) in ranked.iter().zip(1..) {
        report.units[unit].rank = Some(rank);
    }
    ranked
}

/// A rule for each of `candidates`, up to the last that adds to the `gains` of those before it.
fn suggestions(units: &[Unit], candidates: &[UnitId], gains: &[f64]) -> Vec<Suggestion> {
    const LEAST_GAIN_DB: f64 = 0.1;
    let (mut all, mut worthwhile, mut best) = (Vec::new(), 0, 0.0f64);
    for (&unit, &gain_db) in candidates.iter().zip(gains) {
        let unit = &units[unit];
        all.push(Suggestion { unit: unit.name.clone(), rule: spec::rule_for(unit, &Setting::default()), gain_db });
        if gain_db > best + LEAST_GAIN_DB {
            worthwhile = all.len();
        }
        best = best.max(gain_db);
    }
    all.truncate(worthwhile);
    all
}

/// What can be told without running anything.
fn describe(unit: &Unit, saved: Option<&SavedUnit>) -> UnitReport {
    let (preset, setting, float_reason) = match saved.map(|saved| (&saved.label, saved)) {
        Some((Some(label), _)) => fields_of(label),
        Some((None, saved)) => match preset_from_types(unit, saved) {
            Some(preset) => (preset.clone(), preset, None),
            None => fields_of(&Label::Float { reason: "the quantized module computes it in float".into() }),
        },
        None => ("unmatched".into(), "unmatched".into(), None),
    };
    let grids = saved.iter().flat_map(|saved| &saved.operands).map(|operand| &operand.grid);
    UnitReport {
        name: unit.name.clone(),
        op: unit.geometry.kind(),
        layer: unit.layer.as_ref().map(|layer| layer.name.clone()),
        preset,
        setting,
        float_reason,
        weight_shape: unit.weight_shape.clone(),
        operands: grids
            .map(|grid| OperandReport { ty: grid.description.clone(), range: grid.range, histogram: None })
            .collect(),
        ..UnitReport::default()
    }
}

/// The preset, the setting, and why the unit is float.
fn fields_of(label: &Label) -> (String, String, Option<String>) {
    match label {
        Label::Quantized { preset, description } => (preset.to_string(), description.clone(), None),
        Label::Float { reason } => (Preset::Float.to_string(), Preset::Float.to_string(), Some(reason.clone())),
    }
}

impl UnitReport {
    /// For a file that states its units' labels, but has other operations in their place.
    pub fn relabel(&mut self, label: &Label) {
        ((self.preset, self.setting, self.float_reason), self.operands) = (fields_of(label), Vec::new());
    }
}

/// For a unit that another tool quantized, perhaps to widths that no preset of ours has.
fn preset_from_types(unit: &Unit, saved: &SavedUnit) -> Option<String> {
    let (mut weights, mut activations) = (None, None);
    for ((float, twin), stored) in unit.operands.iter().zip(&saved.unit.operands).zip(&saved.operands) {
        let integer = twin.ty.scalar().filter(|scalar| scalar.is_integer() && float.ty.is_float());
        let bits = stored.quantized.map(|ty| ty.storage.scalar).or(integer).map(|scalar| scalar.bits());
        let slot = if matches!(float.role, Role::Activation) { &mut activations } else { &mut weights };
        *slot = bits.or(*slot);
    }
    match (weights, activations) {
        (None, None) => None,
        (Some(weights), None) => Some(format!("w{weights}")),
        (weights, Some(activations)) => Some(format!("w{}a{activations}", weights.unwrap_or(8))),
    }
}
