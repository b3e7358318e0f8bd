//! Where the error comes from: the figures of each unit, and the rules that would help most.

use std::collections::HashMap;

use super::fidelity::{Fidelity, sqnr_of};
use super::format::{HistogramReport, OperandReport, Report, Suggestion, UnitReport};
use super::hybrid::{Hybrid, ResultErrors, Twins, original};
use super::stand_in::{Original, Twin};
use crate::calibrate::Summary;
use crate::dataset::Dataset;
use crate::engine::{self, Plan};
use crate::error::Result;
use crate::import::Model;
use crate::ir::{Function, Index, Tensor, Value};
use crate::progress::Progress;
use crate::spec::{self, Preset, Setting};
use crate::units::{Constants, OperandGrid, Role, Unit, marks, quantized_origin};

const MOST_SUGGESTIONS: usize = 3;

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
    let (float_index, index) = (Index::new(&float.function), Index::new(&quantized.function));
    let (float_constants, constants) = (Constants::new(&float_index), Constants::new(&index));
    let twins = Twins::new(&constants);
    let originals: Vec<_> = units.iter().map(|unit| original(&float_constants, unit)).collect();
    let matched: Vec<_> = units.iter().zip(&originals).map(|(unit, original)| twins.get(unit, original)).collect();
    report.units = units.iter().zip(&matched).map(|(unit, twin)| describe(&index, unit, twin.as_ref())).collect();
    let Some(samples) = &samples.map(|all| all.spread(samples_for_effects(units.len()))) else { return Ok(()) };
    let Some(hybrid) = Hybrid::new(float, &float_constants, units)? else {
        report
            .notes
            .push("the model passes tuples or tokens between its layers, so its units were not measured".into());
        return Ok(());
    };

    let mut probes = Vec::new();
    for step in &hybrid.steps {
        let stand_in = twins
            .stand_in(&units[step.unit], &step.original)
            .filter(|_| report.units[step.unit].float_reason.is_none());
        let grids = matched[step.unit].as_ref().map_or(Vec::new(), |twin| OperandGrid::all_of(&index, twin.op));
        probes.push(match stand_in {
            None => None,
            Some(stand_in) => Some(Probe {
                whole: stand_in.plan(quantized)?,
                weights_only: stand_in.with_float_activations().map(|part| part.plan(quantized)).transpose()?,
                ranges: stand_in
                    .cast_sides()
                    .into_iter()
                    .map(|side| (side, grids.get(side).and_then(OperandGrid::reach)))
                    .collect(),
            }),
        });
    }
    let (observed, exits) = with_exits(&quantized.function, &matched, &originals)?;
    let observer = Plan::new(&quantized.rest, &observed, &exits.keys().copied().collect::<Vec<_>>())?;
    let bench = Bench { hybrid: &hybrid, probes: &probes, observer, exits };

    let (mut sums, mut overall) = (vec![UnitSums::default(); hybrid.steps.len()], ResultErrors::default());
    progress.begin("Measuring units", samples.len());
    engine::map_samples(
        samples.len(),
        |number| bench.measure(&samples.load(number)?.inputs),
        |_, (units, errors)| {
            sums.iter_mut().zip(units).for_each(|(total, sample)| total.merge(sample));
            overall.merge(&errors);
            progress.advance();
            Ok(())
        },
    )?;
    report.unit_samples = samples.len();
    for ((step, sums), probe) in hybrid.steps.iter().zip(&sums).zip(&probes) {
        sums.write_to(&mut report.units[step.unit], &units[step.unit], probe.as_ref());
    }
    let unmeasured: Vec<_> = report
        .units
        .iter()
        .filter(|unit| unit.float_reason.is_none() && unit.sqnr_db.is_none())
        .map(|unit| &unit.name)
        .collect();
    if !unmeasured.is_empty() {
        let names = crate::wording::list(&unmeasured);
        report.notes.push(format!(
            "{names}: inside a loop or a branch, or not matched in the quantized module, so without figures"
        ));
    }

    let mut ranked: Vec<_> = (0..sums.len()).filter(|&step| probes[step].is_some()).collect();
    ranked.sort_by(|&a, &b| sums[b].effect.relative_noise().total_cmp(&sums[a].effect.relative_noise()));
    ranked.iter().zip(1..).for_each(|(&step, rank)| report.units[hybrid.steps[step].unit].rank = Some(rank));
    ranked.truncate(MOST_SUGGESTIONS);
    let gains = bench.gains(&ranked, overall.relative_noise(), samples, progress)?;
    let worthwhile = (0..gains.len())
        .rfind(|&last| gains[last] > gains[..last].iter().fold(0.0, |best: f64, &gain| best.max(gain)) + 0.1);
    for (&step, &gain_db) in ranked.iter().zip(&gains).take(worthwhile.map_or(0, |last| last + 1)) {
        let unit = &units[hybrid.steps[step].unit];
        report.suggestions.push(Suggestion {
            unit: unit.name.clone(),
            rule: spec::rule_for(unit, &Setting::default()),
            gain_db,
        });
    }
    Ok(())
}

/// What can be told without running anything.
fn describe(index: &Index, unit: &Unit, twin: Option<&Twin>) -> UnitReport {
    let setting = match twin {
        Some(twin) => {
            marks::text(twin.op, marks::SETTING).map_or_else(|| setting_from_types(index, unit, twin), str::to_owned)
        }
        None => "unmatched".into(),
    };
    let grids = twin.map_or(Vec::new(), |twin| OperandGrid::all_of(index, twin.op));
    let float_reason = setting.strip_prefix("float: ").map(str::to_owned);
    UnitReport {
        name: unit.name.clone(),
        op: unit.geometry.kind(),
        layer: unit.layer.as_ref().map(|layer| layer.name.clone()),
        preset: setting.split([',', ':']).next().unwrap_or_default().to_owned(),
        setting: if float_reason.is_some() { Preset::Float.to_string() } else { setting },
        float_reason,
        weight_shape: unit.weight_shape.clone(),
        operands: grids
            .into_iter()
            .map(|grid| OperandReport { ty: grid.description, range: grid.range, histogram: None })
            .collect(),
        ..UnitReport::default()
    }
}

/// For a unit that another tool quantized.
fn setting_from_types(index: &Index, unit: &Unit, twin: &Twin) -> String {
    let (mut weights, mut activations) = (None, None);
    for (operand, &value) in unit.operands.iter().zip(&twin.op.operands) {
        let integer = index.ty(value).scalar().filter(|scalar| scalar.is_integer() && operand.ty.is_float());
        let bits = quantized_origin(index, value).map(|ty| ty.storage.scalar).or(integer).map(|scalar| scalar.bits());
        let slot = if matches!(operand.role, Role::Activation) { &mut activations } else { &mut weights };
        *slot = bits.or(*slot);
    }
    match (weights, activations) {
        (None, None) => "float: the quantized module computes it in float".into(),
        (Some(weights), None) => format!("w{weights}"),
        (weights, Some(activations)) => format!("w{}a{activations}", weights.unwrap_or(8)),
    }
}

/// `function` with a comparable form of each twin's output, and the unit of each such value.
fn with_exits(
    function: &Function,
    twins: &[Option<Twin>],
    originals: &[Original],
) -> Result<(Function, HashMap<Value, usize>)> {
    let by_exit: HashMap<_, _> = twins
        .iter()
        .enumerate()
        .filter_map(|(unit, twin)| Some((twin.as_ref()?.exit, (unit, twin.as_ref()?))))
        .collect();
    let (mut function, mut exits) = (function.clone(), HashMap::new());
    function.rewrite(|builder, op| {
        let found = op.results.first().and_then(|result| by_exit.get(result));
        builder.push(op);
        exits.extend(found.and_then(|&(unit, twin)| Some((twin.emit_exit(builder, &originals[unit])?, unit))));
        Ok(())
    })?;
    Ok((function, exits))
}

/// The plans that stand in for one unit.
struct Probe {
    whole: Plan,
    weights_only: Option<Plan>,
    /// The position and the reach of each operand that is cast.
    ranges: Vec<(usize, Option<[f32; 2]>)>,
}

struct Bench<'a> {
    hybrid: &'a Hybrid,
    /// By step.
    probes: &'a [Option<Probe>],
    /// The whole quantized model.
    observer: Plan,
    exits: HashMap<Value, usize>,
}

impl Bench<'_> {
    fn measure(&self, inputs: &[Tensor]) -> Result<(Vec<UnitSums>, ResultErrors)> {
        let mut reached = HashMap::new();
        let results = self
            .observer
            .run_observed(inputs, &mut |value, tensor| _ = reached.insert(self.exits[&value], tensor.clone()))?;
        let exact_results = self.hybrid.run(inputs, |_| None)?;
        let mut all = vec![UnitSums::default(); self.probes.len()];
        self.hybrid.walk(inputs, |number, state| {
            let (step, sums) = (&self.hybrid.steps[number], &mut all[number]);
            let exact = &state[&step.original.output];
            sums.accumulated = reached.remove(&step.unit).map(|approximate| Fidelity::of(exact, &approximate));
            let Some(probe) = &self.probes[number] else { return Ok(()) };
            let outputs = step.run(&probe.whole, state, inputs)?;
            sums.own = Fidelity::of(exact, &outputs[0]);
            if let Some(plan) = &probe.weights_only {
                let half_way = step.run(plan, state, inputs)?.swap_remove(0);
                (sums.weight_noise, sums.activation_noise) =
                    (Fidelity::of(exact, &half_way).noise, Fidelity::of(&half_way, &outputs[0]).noise);
            }
            for (values, (_, range)) in outputs[1..].iter().map(Tensor::to_f32).zip(&probe.ranges) {
                let mut summary = Summary::default();
                summary.add(&values);
                sums.inputs.push(summary);
                sums.values += values.len();
                sums.clipped +=
                    range.map_or(0, |[min, max]| values.iter().filter(|&&value| (value < min) | (value > max)).count());
            }
            sums.effect =
                ResultErrors::of(&exact_results, &self.hybrid.results_with(number, state, outputs[0].clone())?);
            Ok(())
        })?;
        Ok((all, ResultErrors::of(&exact_results, &self.hybrid.scored(results))))
    }

    /// What leaving the first one, two, ... of `steps` float gains over an error of `noise`.
    fn gains(&self, steps: &[usize], noise: f64, samples: &Dataset, progress: &dyn Progress) -> Result<Vec<f64>> {
        let measure = |number: usize| {
            let inputs = samples.load(number)?.inputs;
            let exact = self.hybrid.run(&inputs, |_| None)?;
            let without = |count: usize| {
                let plan = |step: usize| {
                    self.probes[step].as_ref().filter(|_| !steps[..count].contains(&step)).map(|probe| &probe.whole)
                };
                Ok(ResultErrors::of(&exact, &self.hybrid.run(&inputs, plan)?))
            };
            (0..=steps.len()).map(without).collect::<Result<Vec<_>>>()
        };
        let mut errors = vec![ResultErrors::default(); steps.len() + 1];
        progress.begin("Trying rules", samples.len());
        engine::map_samples(samples.len(), measure, |_, sample| {
            errors.iter_mut().zip(&sample).for_each(|(total, sample)| total.merge(sample));
            progress.advance();
            Ok(())
        })?;
        // Casts between units, and units in loops, add noise that no rule here removes.
        let elsewhere = (noise - errors[0].relative_noise()).max(0.0);
        let level = |errors: &ResultErrors| sqnr_of(errors.relative_noise() + elsewhere);
        Ok(errors[1..].iter().map(|after| level(after) - level(&errors[0])).collect())
    }
}

#[derive(Clone, Default)]
struct UnitSums {
    own: Fidelity,
    accumulated: Option<Fidelity>,
    weight_noise: f64,
    activation_noise: f64,
    effect: ResultErrors,
    inputs: Vec<Summary>,
    values: usize,
    clipped: usize,
}

impl UnitSums {
    fn merge(&mut self, other: Self) {
        self.own += other.own;
        if let Some(accumulated) = other.accumulated {
            *self.accumulated.get_or_insert_default() += accumulated;
        }
        self.weight_noise += other.weight_noise;
        self.activation_noise += other.activation_noise;
        self.effect.merge(&other.effect);
        self.inputs.resize(other.inputs.len(), Summary::default());
        self.inputs.iter_mut().zip(&other.inputs).for_each(|(mine, theirs)| mine.merge(theirs));
        self.values += other.values;
        self.clipped += other.clipped;
    }

    fn write_to(&self, report: &mut UnitReport, unit: &Unit, probe: Option<&Probe>) {
        report.accumulated_sqnr_db = self.accumulated.map(Fidelity::decibels);
        let Some(probe) = probe else { return };
        report.sqnr_db = Some(self.own.decibels());
        report.effect_db = Some(sqnr_of(self.effect.relative_noise()));
        let parts = self.weight_noise + self.activation_noise;
        report.weight_share =
            (parts > 0.0).then(|| if unit.weight().is_some() { self.weight_noise / parts } else { 0.0 });
        report.clipped_share = (self.values > 0).then(|| self.clipped as f64 / self.values as f64);
        for (summary, (side, _)) in self.inputs.iter().zip(&probe.ranges) {
            if let Some(operand) = report.operands.get_mut(*side) {
                operand.histogram = histogram(summary);
            }
        }
    }
}

fn histogram(summary: &Summary) -> Option<HistogramReport> {
    const BARS: usize = 64;
    let bins = summary.distribution().map(|distribution| distribution.bins).filter(|bins| !bins.counts.is_empty())?;
    let per_bar = bins.counts.len().div_ceil(BARS);
    let counts: Vec<_> = bins.counts.chunks(per_bar).map(|bar| bar.iter().sum::<f64>() as u64).collect();
    Some(HistogramReport { min: bins.lower, max: bins.lower + (counts.len() * per_bar) as f64 * bins.width, counts })
}
