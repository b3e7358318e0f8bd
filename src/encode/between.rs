//! One cast for each class of tensors that is quantized between units.

use std::collections::{HashMap, HashSet};

use super::outputs::{self, Ends};
use super::{Subject, measured_range};
use crate::calibrate::Measurements;
use crate::ir::{Operation, Value};
use crate::model::Constants;
use crate::model::patterns::{Kind, MOST_BYTE_CLASSES, Patterns};
use crate::model::units::{Between, Domains, IntegerScope, Joining, Part, ScaleClass, Tail, Unit};
use crate::options::spec::{ActivationSetting, Setting};
use crate::rewrite::recipe::{BetweenCasts, Cast};
use crate::solve::{Method, Range};

/// What the 16-bit codes of a sigmoid, a softmax and a tanh span.
const WIDE_FIXED_RANGE: Range = Range { min: -32767.0 / 32768.0, max: 32767.0 / 32768.0 };

/// How many times as large as another a tensor may be, if the two are to share a scale of 8 bits, and of 16.
const MOST_SPREAD: f64 = 8.0;
const MOST_WIDE_SPREAD: f64 = 1024.0;

fn integer_units(subject: Subject<'_>) -> Vec<&Unit> {
    let is_integer =
        |unit: &&Unit| unit.has_integer_result() && static_inputs(&subject.settings.units[unit.id]).is_some();
    subject.units.iter().filter(is_integer).collect()
}

fn static_inputs(setting: &Setting) -> Option<ActivationSetting> {
    setting.activations.filter(|_| !setting.is_dynamic())
}

pub(super) fn integer_tensors(constants: &Constants, subject: Subject) -> Between {
    Between::find(constants, &integer_units(subject), subject.scope)
}

pub(super) fn choose(
    constants: &Constants,
    domains: &Domains,
    subject: Subject,
    measurements: &Measurements,
) -> BetweenCasts {
    let units = integer_units(subject);
    let ends = Ends::find(constants, &units);
    let joining = |result: Value, sources: &[Value]| match spread_of(measurements, sources) {
        spread if spread <= MOST_SPREAD => Joining::Shared,
        _ if leads_only_to_units(constants, &units, result) => Joining::Apart,
        _ if subject.scope == IntegerScope::Convolutions => Joining::Float,
        _ if subject.has_byte_ports && ends.decoding.contains(&result) => Joining::Float,
        spread if spread <= MOST_WIDE_SPREAD => Joining::Wide,
        _ => Joining::Float,
    };
    let tensors = Between::find_with(constants, &units, subject.scope, &joining);
    let classes_of = |values: &mut dyn Iterator<Item = Value>| -> HashSet<usize> {
        values.filter_map(|value| tensors.classes.of(value)).collect()
    };
    let unit_inputs = units.iter().flat_map(|unit| unit.activations()).map(|(_, input)| input);
    let sources = tensors.classes.sources().into_iter().collect();
    let mut last_results = ends.last_layers.iter().filter_map(|&(_, output)| measurements.of(output)?.distribution());
    let mut chooser = Chooser {
        finds_rare_events: last_results.any(|distribution| outputs::has_rare_peaks(&distribution)),
        constants,
        subject,
        measurements,
        tensors: &tensors,
        exposed_classes: classes_of(&mut ends.exposed.iter().copied()),
        narrowed_classes: classes_of(&mut unit_inputs.chain(constants.index.function.body().returned().to_vec())),
        tables: tables_of(constants, &units),
        parts: subject.recurrence.parts(constants.index, subject.units, &sources),
        ends: &ends,
        state: HashSet::new(),
    };
    chooser.state = chooser.state_sources();
    let mut casts = chooser.casts();
    // A grid would round away the epsilon that keeps a logarithm or a quotient finite.
    for (value, class) in tensors.classes.members() {
        if domains.is_next_to_restriction(value) && !tensors.hints(value).is_variance {
            casts[class] = None;
        }
    }
    BetweenCasts { tensors, casts }
}

/// The largest of `values` over the smallest, of those that are not zero throughout.
fn spread_of(measurements: &Measurements, values: &[Value]) -> f64 {
    let peaks = values.iter().filter_map(|&value| Some(seen_range(measurements, value)?.symmetric().max));
    let peaks: Vec<_> = peaks.filter(|&peak| peak > 0.0).collect();
    peaks.iter().copied().fold(0.0, f64::max) / peaks.iter().copied().fold(f64::INFINITY, f64::min)
}

fn seen_range(measurements: &Measurements, value: Value) -> Option<Range> {
    Some(measurements.of(value)?.distribution()?.extremes)
}

/// A unit has one scale for its input in any case.
fn leads_only_to_units(constants: &Constants, units: &[&Unit], value: Value) -> bool {
    constants.index.readers(value).all(|op: &Operation| {
        let Some(&result) = op.results.first() else { return false };
        let passes_on = op.is_rearrangement() || matches!(op.stablehlo(), "pad" | "concatenate");
        units.iter().any(|unit| unit.result == result) || (passes_on && leads_only_to_units(constants, units, result))
    })
}

/// The range of each table, by the result of its lookup. The samples need not have read every row.
fn tables_of(constants: &Constants, units: &[&Unit]) -> HashMap<Value, Range> {
    let range_of = |unit: &&Unit| {
        let table = constants.get(unit.operands[0].value).ok()?;
        let numbers = table.numbers().filter(|number| number.is_finite());
        let (min, max) = numbers.fold((0.0, 0.0), |(min, max), number| (number.min(min), number.max(max)));
        Some((unit.result, Range { min, max }))
    };
    units.iter().filter(|unit| unit.is_gather()).filter_map(range_of).collect()
}

struct Chooser<'a> {
    constants: &'a Constants<'a>,
    subject: Subject<'a>,
    measurements: &'a Measurements,
    tensors: &'a Between,
    ends: &'a Ends<'a>,
    /// No tensor may be clipped then.
    finds_rare_events: bool,
    /// Those that must not be clipped in any model.
    exposed_classes: HashSet<usize>,
    /// Those whose range a unit or a port may take over for 8 bits.
    narrowed_classes: HashSet<usize>,
    tables: HashMap<Value, Range>,
    parts: HashMap<Value, Part>,
    /// The sources that make up a recurrent state.
    state: HashSet<Value>,
}

impl Chooser<'_> {
    fn casts(&self) -> Vec<Option<Cast>> {
        let (settings, classes) = (self.class_settings(), &self.tensors.classes.all);
        let mut ranges: Vec<Option<Range>> = Vec::new();
        for (class, setting) in settings.iter().enumerate() {
            let range_of = |&source: &Value| self.range_of(source, class, (*setting)?);
            let of_sources: Option<Vec<_>> = classes[class].sources.iter().map(range_of).collect();
            ranges.push(of_sources.map(|ranges| Range::union(&ranges)));
        }
        self.share_among_steps(&mut ranges);
        let cast =
            |(setting, range): (Option<ActivationSetting>, _)| Some(Cast::per_tensor(setting?.format(0), range?));
        settings.into_iter().zip(ranges).map(cast).collect()
    }

    /// A tensor takes the most bits of any unit that makes or reads it, and the last such unit's method.
    fn class_settings(&self) -> Vec<Option<ActivationSetting>> {
        let Self { subject, tensors, .. } = self;
        let mut chosen: Vec<Option<ActivationSetting>> = vec![None; tensors.classes.all.len()];
        for unit in subject.units {
            let Some(setting) = static_inputs(&subject.settings.units[unit.id]) else { continue };
            let touched = unit.activations().map(|(_, value)| value).chain([Tail::of(self.constants, unit).output]);
            for class in touched.filter_map(|value| tensors.classes.of(value)) {
                if chosen[class].is_none_or(|before| before.bits <= setting.bits) {
                    chosen[class] = Some(setting);
                }
            }
        }

        let has_wide_ends = !subject.has_byte_ports && subject.scope == IntegerScope::Everything;
        let wide_ends = if has_wide_ends { self.wide_ends() } else { HashSet::new() };
        let arguments = subject.function.arguments();
        // Where dots have dynamic scales, the convolutions set the example.
        let usual = match subject.settings.default.is_dynamic() {
            true => subject.settings.units.iter().find_map(static_inputs),
            false => subject.settings.default.activations,
        };
        for (class, ScaleClass { sources, is_mixed }) in tensors.classes.all.iter().enumerate() {
            chosen[class] = chosen[class].or(usual);
            let Some(setting) = &mut chosen[class] else { continue };
            let is_wide = |source: &Value| tensors.hints(*source).is_in_norm || wide_ends.contains(source);
            let is_byte_port = subject.has_byte_ports && sources.iter().any(|source| arguments.contains(source));
            let holds_state = sources.iter().any(|source| self.state.contains(source));
            if holds_state && is_byte_port {
                setting.bits = 8;
            } else if holds_state || *is_mixed || (!sources.is_empty() && sources.iter().all(is_wide)) {
                *setting = ActivationSetting { bits: 16, symmetric: None, method: Method::Auto, ..*setting };
            }
        }
        chosen
    }

    /// The sources that are carried from step to step, the gates that act on them, and their like in other steps.
    fn state_sources(&self) -> HashSet<Value> {
        let mut state = self.subject.recurrence.carried.clone();
        for op in self.subject.recurrence.carried.iter().filter_map(|&value| self.constants.index.definition(value)) {
            state.extend(op.operands.iter().filter(|&&operand| self.tensors.hints(operand).fixed.is_some()));
        }
        let parts: HashSet<_> = state.iter().filter_map(|value| self.parts.get(value)).collect();
        state.extend(self.parts.iter().filter(|(_, part)| parts.contains(part)).map(|(value, _)| value));
        state
    }

    /// The values from the last layers on for which 8 bits are too few.
    fn wide_ends(&self) -> HashSet<Value> {
        let (ends, seen) = (self.ends, |value: Value| seen_range(self.measurements, value));
        let mut wide = HashSet::new();
        for &(unit, output) in &ends.last_layers {
            let is_coarse =
                |seen| outputs::is_far_from_zero(seen) || outputs::has_unlike_channels(self.constants, unit, seen);
            wide.extend(seen(output).is_some_and(is_coarse).then_some(output));
        }

        let patterns = Patterns::find(self.constants);
        let is_long_softmax = |value: Value| match patterns.ending_in(value).map(|pattern| &pattern.kind) {
            Some(&Kind::Softmax { axis }) => {
                self.constants.index.ty(value).dims().is_some_and(|dims| dims[axis] > Some(MOST_BYTE_CLASSES))
            }
            _ => false,
        };
        let is_coarse = |&value: &Value| {
            let is_free = self.tensors.hints(value).fixed.is_none();
            is_long_softmax(value)
                || self.tensors.classes.of(value).is_some_and(|class| self.tensors.classes.all[class].is_mixed)
                || (is_free && seen(value).is_some_and(outputs::is_far_from_zero))
        };
        let later = || {
            ends.decoding.iter().filter(|&&value| self.tensors.produced.contains(&value) && !ends.is_last_result(value))
        };
        if !wide.is_empty() || later().any(is_coarse) {
            wide.extend(later());
        }
        wide
    }

    /// `None` if `source` has no statistics.
    fn range_of(&self, source: Value, class: usize, mut setting: ActivationSetting) -> Option<Range> {
        let (distribution, is_automatic) =
            (self.measurements.of(source)?.distribution()?, setting.method == Method::Auto);
        let is_state = self.state.contains(&source);
        let is_decoding = self.ends.decoding.contains(&source);
        let is_exposed = self.exposed_classes.contains(&class);
        // Each channel has been given the room that it needs, which clipping would take away again.
        let is_equalized = self
            .subject
            .equalized
            .is_some_and(|values| self.tensors.classes.all[class].sources.iter().any(|other| values.contains(other)));
        if is_equalized || is_decoding || (is_automatic && (is_exposed || self.finds_rare_events)) {
            setting.method = Method::MinMax;
        }

        let has_bits_to_spare = setting.bits == 16
            && (self.ends.is_last_result(source) || (is_state && !self.narrowed_classes.contains(&class)));
        let is_given = self.constants.index.definition(source).is_none() && !is_state;
        let range = match (self.tensors.hints(source).fixed, self.tables.get(&source)) {
            (Some(_), _) if setting.bits == 16 => return Some(WIDE_FIXED_RANGE),
            (Some(fixed), _) if setting.bits == 8 => return Some(fixed),
            (_, Some(&table)) if is_automatic => table,
            _ if is_automatic && has_bits_to_spare => outputs::with_wide_headroom(distribution.extremes),
            _ if is_automatic && (is_exposed || is_state) && !is_given => outputs::with_headroom(&distribution),
            _ => measured_range(self.measurements, source, &setting, setting.format(0)).ok()?,
        };
        // A score, or a gate of a slow memory, tells more values apart than an activation within the network does.
        let reach = if is_decoding || is_state { 2.0 } else { 1.0 };
        Some(self.tensors.hints(source).useful.map_or(range, |useful| range.within(useful.scaled(reach))))
    }

    /// Gives one range to the classes that play one part in the steps of a recurrent layer. The steps can then be a
    /// loop again, and each has seen all the samples.
    fn share_among_steps(&self, ranges: &mut [Option<Range>]) {
        let mut shared: HashMap<Part, Range> = HashMap::new();
        let members = || self.parts.iter().filter_map(|(&value, &part)| Some((self.tensors.classes.of(value)?, part)));
        // A class may hold several parts, which the second round passes on.
        for _ in 0..2 {
            for (class, part) in members() {
                let Some(range) = ranges[class] else { continue };
                shared.entry(part).and_modify(|known| *known = Range::union(&[*known, range])).or_insert(range);
            }
            for (class, part) in members() {
                ranges[class] = ranges[class].map(|range| Range::union(&[range, shared[&part]]));
            }
        }
    }
}
