//! Decides what each unit becomes, from its setting and the statistics: `--effort quick`.

mod between;
mod outputs;
mod probabilities;
mod shared_casts;
#[cfg(test)]
mod tests;
mod weights;

pub use weights::weight_grid;

use std::collections::HashSet;

use crate::calibrate::{Measurements, Summary};
use crate::error::Result;
use crate::ir::{Function, Index, Value};
use crate::model::Constants;
use crate::model::units::{Domains, IntegerScope, Recurrence, Role, Tail, Unit, Weight};
use crate::options::spec::{ActivationSetting, Setting, Settings};
use crate::progress::Progress;
use crate::rewrite::recipe::{BetweenCasts, Cast, Decision, Encoding, Reason, Recipe};
use crate::rewrite::{recorded_cast, stats_behind};
use crate::solve::{Format, Method, Range};
use crate::wording;

/// What a recipe is made for.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub function: &'a Function,
    pub units: &'a [Unit],
    pub weights: &'a [Weight],
    pub settings: &'a Settings,
    pub scope: IntegerScope,
    /// The values whose channels have been given one size.
    pub equalized: Option<&'a HashSet<Value>>,
    pub recurrence: &'a Recurrence,
    /// The model's inputs and outputs will have 8 bits, if they are integers.
    pub has_byte_ports: bool,
}

/// The values whose statistics [`choose`] will ask for.
pub fn wanted_values(subject: Subject) -> Vec<Value> {
    let index = Index::new(subject.function);
    let constants = Constants::new(&index);
    let mut values = Vec::new();
    for unit in subject.units {
        let setting = &subject.settings.units[unit.id];
        if unit.is_fused() || !is_measured(setting) {
            continue;
        }
        let inputs = unit.activations().map(|(_, value)| value);
        let inputs: Vec<_> = inputs.filter(|&value| stats_behind(&index, value).is_none()).collect();
        // Its input may come from outside a branch, so only its output tells whether it ran.
        if unit.is_nested && !inputs.is_empty() {
            values.push(Tail::of(&constants, unit).output);
        }
        values.extend(inputs);
    }
    if subject.scope != IntegerScope::Units {
        values.extend(between::integer_tensors(&constants, subject).classes.sources());
    }
    values.retain(|&value| stats_behind(&index, value).is_none());
    values
}

pub fn choose(subject: Subject, measurements: &Measurements, progress: &dyn Progress) -> Result<Recipe> {
    let index = Index::new(subject.function);
    let constants = Constants::new(&index);
    let domains = Domains::find(&constants);
    let between =
        (subject.scope != IntegerScope::Units).then(|| between::choose(&constants, &domains, subject, measurements));
    let chooser = Chooser { subject, constants: &constants, measurements, between: between.as_ref() };
    let decisions = subject.units.iter().map(|unit| chooser.decide(unit)).collect::<Result<_>>()?;

    let stray_stats = subject.settings.default.activations.map(|setting| setting.format(0));
    let stray_stats = stray_stats.filter(|format| !format.is_run_time());
    let mut recipe = Recipe { decisions, stray_stats, between, ..Recipe::default() };
    weights::encode_all(&constants, &domains, subject, &mut recipe, progress)?;
    recipe.notes.extend(note_on_whole_stacks(subject, &recipe));
    Ok(recipe)
}

fn note_on_whole_stacks(subject: Subject, recipe: &Recipe) -> Option<String> {
    let slices_stack = |unit: &&Unit| {
        let is_sliced =
            unit.weight().is_some_and(|(_, view)| view.path.iter().any(|op| op.stablehlo() == "dynamic_slice"));
        is_sliced
            && recipe.encoding(unit.id).is_some_and(|encoding| encoding.casts.iter().flatten().any(Cast::is_static))
    };
    let names: Vec<_> = subject.units.iter().filter(slices_stack).map(|unit| &unit.name).collect();
    if names.is_empty() {
        return None;
    }
    Some(format!(
        "{}: one range for all the weights of a stack, since they were not taken apart as layers",
        wording::list(names)
    ))
}

fn reason_for_float_setting(unit: &Unit) -> Reason {
    if unit.is_coordinates {
        return Reason::Coordinates;
    }
    if unit.is_router {
        return Reason::Router;
    }
    if unit.reads_state { Reason::ReadsState } else { Reason::Setting }
}

fn is_measured(setting: &Setting) -> bool {
    !setting.is_dynamic() && setting.activations.is_some_and(|inputs| inputs.range.is_none())
}

/// Decides on each unit's activations. Weights come afterwards, since units may share them.
struct Chooser<'a> {
    subject: Subject<'a>,
    constants: &'a Constants<'a>,
    measurements: &'a Measurements,
    between: Option<&'a BetweenCasts>,
}

impl Chooser<'_> {
    fn decide(&self, unit: &Unit) -> Result<Decision> {
        let setting = self.subject.settings.units[unit.id];
        let has = |is: fn(&Role) -> bool| unit.operands.iter().any(|operand| is(&operand.role));
        let experts_side = self.side_of_quantized_experts(unit);
        let has_weight = unit.weight().is_some() || experts_side.is_some();
        let has_work = has_weight || (unit.activations().next().is_some() && setting.activations.is_some());
        if unit.is_fused() || (has(|role| matches!(role, Role::Quantized)) && (!has_work || setting.is_float())) {
            return Ok(Decision::Kept);
        }

        let reason = if setting.is_float() {
            Some(reason_for_float_setting(unit))
        } else if has(|role| matches!(role, Role::NotFloat)) {
            Some(Reason::NotFloat)
        } else if !has_work {
            Some(Reason::NoWeight)
        } else if setting.is_dynamic() && !has_weight {
            Some(Reason::DynamicWithoutWeight)
        } else if is_measured(&setting) && self.never_ran(unit) {
            Some(Reason::Unreached)
        } else if self.loses_probabilities(unit, &setting) {
            Some(Reason::SmallProbabilities)
        } else {
            None
        };
        if let Some(reason) = reason {
            return Ok(Decision::Float(reason));
        }

        // Experts need no cast if the dot can read their codes as they are gathered.
        let gathered = unit.experts.map(|experts| self.subject.units[experts.gather].result);
        let uncast = experts_side.filter(|&side| {
            Some(unit.operands[side].value) == gathered && self.subject.scope != IntegerScope::Everything
        });
        let uncast = if setting.is_dynamic() { experts_side } else { uncast };
        let mut casts = [None, None];
        for (side, value) in unit.activations().filter(|&(side, _)| Some(side) != uncast) {
            let Some(inputs) = &setting.activations else { break };
            match self.cast(value, side, inputs)? {
                Ok(cast) => casts[side] = Some(cast),
                Err(reason) => return Ok(Decision::Float(reason)),
            }
        }
        let encoding = Encoding { setting, weight: None, casts, smoothing: Default::default(), correction: None };
        Ok(Decision::Quantized(Box::new(encoding)))
    }

    fn side_of_quantized_experts(&self, unit: &Unit) -> Option<usize> {
        let experts = unit.experts.filter(|experts| experts.dot == unit.id)?;
        let Subject { units, settings, .. } = self.subject;
        (units[experts.gather].weight().is_some() && !settings.units[experts.gather].is_float()).then_some(experts.side)
    }

    /// Only where the range is ours to choose, and floats are allowed between the units.
    fn loses_probabilities(&self, unit: &Unit, setting: &Setting) -> bool {
        let is_automatic = |inputs: &ActivationSetting| inputs.method == Method::Auto && is_measured(setting);
        let Some(inputs) = setting.activations.filter(is_automatic) else { return false };
        let index = self.constants.index;
        let is_lost = |(side, value): (usize, Value)| {
            let seen = || self.measurements.of(value).and_then(Summary::distribution);
            stats_behind(index, value).is_none()
                && probabilities::are_lost(index, unit, side, inputs.format(side), seen())
        };
        self.subject.scope != IntegerScope::Everything && unit.weight().is_none() && unit.activations().any(is_lost)
    }

    fn never_ran(&self, unit: &Unit) -> bool {
        let output = || self.measurements.of(Tail::of(self.constants, unit).output);
        unit.is_nested && output().is_some_and(|summary| summary.distribution().is_none())
    }

    /// A spec's range wins over a stats op, and that over what was measured.
    fn cast(&self, value: Value, side: usize, setting: &ActivationSetting) -> Result<Result<Cast, Reason>> {
        let (index, format) = (self.constants.index, setting.format(side));
        if format.is_run_time() {
            return Ok(Ok(Cast::run_time(format)));
        }
        if let Some(range) = setting.range {
            return Ok(Ok(Cast::per_tensor(format, range)));
        }
        if let Some(stats) = stats_behind(index, value) {
            let cast = recorded_cast(stats, index.ty(stats.results[0]), format)?;
            let is_moved = stats.results[0] != value;
            return Ok(Ok(if is_moved { Cast::per_tensor(format, cast.range()) } else { cast }));
        }
        if let Some(shared) = self.between.and_then(|between| between.cast_of(value)) {
            return Ok(Ok(Cast::per_tensor(format, shared.range())));
        }
        Ok(measured_range(self.measurements, value, setting, format).map(|range| Cast::per_tensor(format, range)))
    }
}

fn measured_range(
    measurements: &Measurements,
    value: Value,
    setting: &ActivationSetting,
    format: Format,
) -> Result<Range, Reason> {
    let distribution = measurements.of(value).ok_or(Reason::Unmeasured)?.distribution().ok_or(Reason::Unreached)?;
    Ok(setting.method.range(&distribution, format, setting.percentiles))
}
