//! Learns about a module's units by importing a copy, and reports it in the module's own terms.

use std::collections::HashMap;

use super::TfStatistics;
use super::sites::{Place, sites_in};
use crate::calibrate::{self, Probe, Probes};
use crate::data::Dataset;
use crate::error::Result;
use crate::ir::{Attribute, Index, Module, Tensor, Value};
use crate::model::Constants;
use crate::model::units::{Role, Tail, Unit};
use crate::options::spec::{Setting, Settings};
use crate::progress::Progress;
use crate::solve::{Method, Range};
use crate::transform::{Loops, Network};

/// On each operation of the copy: its position in the list of places.
const SOURCE: &str = "quantize.source";

pub struct Survey {
    pub network: Network,
    places: Vec<Place>,
    /// For the core of each lifted function, the place of what the function returns.
    lifted_results: HashMap<Place, Place>,
}

/// Where the ranges of activations come from.
#[derive(Clone, Copy)]
pub enum Ranges<'a> {
    /// The module's own stats ops.
    Written,
    Samples(&'a Dataset, &'a dyn Progress),
    Statistics(&'a TfStatistics),
}

/// What is known about one unit of the module, over all calls of its function.
#[derive(Clone, Default)]
pub struct SurveyedUnit {
    pub setting: Setting,
    /// For each operand, the weights that reach it.
    pub weights: [Vec<Tensor>; 2],
    pub inputs: [Vec<Range>; 2],
    /// The operation that ends the unit, and its ranges.
    pub output: Option<(Place, Vec<Range>)>,
}

/// By the place of each unit's core.
pub type SurveyedUnits = HashMap<Place, SurveyedUnit>;

impl Survey {
    pub fn new(module: &Module, entry: Option<&str>) -> Result<Self> {
        let (mut copy, mut places) = (module.clone(), Vec::new());
        for (position, function) in copy.functions.iter_mut().enumerate() {
            function.body_mut().walk_mut(&mut |op| {
                if let Some(&result) = op.results.first() {
                    op.set(SOURCE, Attribute::i64(places.len() as i64));
                    places.push((position, result));
                }
            });
        }
        let mut lifted_results = HashMap::new();
        for site in (0..module.functions.len()).flat_map(|position| sites_in(module, position)) {
            if let Some((position, function)) = site.lifted
                && let Some(&result) = function.body().returned().first()
            {
                lifted_results.insert(site.core_place, (position, result));
            }
        }
        let mut network = Network::with_loops(copy, entry, Loops::Whole)?;
        // TensorFlow takes every product for a layer.
        for unit in &mut network.units {
            unit.is_coordinates = false;
        }
        Ok(Self { network, places, lifted_results })
    }

    /// Where the operation that gives `value` in the copy stands in the module; `None` if the import made it.
    fn place_of(&self, index: &Index, value: Value) -> Option<Place> {
        self.places.get(index.definition(value)?.attribute(SOURCE)?.as_integer()? as usize).copied()
    }

    /// The value with which TensorFlow would end `unit`.
    fn output_of(&self, index: &Index, constants: &Constants, unit: &Unit) -> Value {
        // A lifted function's result is its unit's, even where more steps could be folded.
        if let Some(&end) = self.place_of(index, unit.result).and_then(|core| self.lifted_results.get(&core)) {
            let next = |&value: &Value| index.only_reader(value)?.results.first().copied();
            let mut chain = std::iter::successors(Some(unit.result), next);
            if let Some(output) = chain.find(|&value| self.place_of(index, value) == Some(end)) {
                return output;
            }
        }
        let output = Tail::of(constants, unit).output;
        if self.place_of(index, output).is_some() { output } else { unit.result }
    }

    pub fn surveyed_units(&self, settings: &Settings, source: Ranges) -> Result<SurveyedUnits> {
        let (function, units) = (&self.network.model.function, &self.network.units);
        let index = Index::new(function);
        let constants = Constants::new(&index);
        let place_of = |value| self.place_of(&index, value);
        let outputs: Vec<_> = units.iter().map(|unit| self.output_of(&index, &constants, unit)).collect();
        let ranges = match source {
            Ranges::Written => HashMap::new(),
            Ranges::Statistics(statistics) => statistics.ranges(function, units, settings)?,
            Ranges::Samples(samples, progress) => self.measure(&outputs, settings, samples, progress)?,
        };
        let mut surveyed_units = SurveyedUnits::new();
        for ((unit, setting), output) in units.iter().zip(&settings.units).zip(outputs) {
            let Some(place) = place_of(unit.result) else { continue };
            let finding = surveyed_units
                .entry(place)
                .or_insert_with(|| SurveyedUnit { setting: *setting, ..SurveyedUnit::default() });
            for (side, operand) in unit.operands.iter().enumerate() {
                match (&operand.role, setting.activations) {
                    (Role::Weight(_), _) if constants.is_constant(operand.value) => {
                        finding.weights[side].push(constants.get(operand.value)?)
                    }
                    (Role::Activation, Some(inputs)) => {
                        finding.inputs[side].extend(inputs.range.or(ranges.get(&operand.value).copied()))
                    }
                    _ => {}
                }
            }
            if let (Some(end), Some(&range), Some(_)) = (place_of(output), ranges.get(&output), setting.activations) {
                finding.output.get_or_insert((end, Vec::new())).1.push(range);
            }
        }
        Ok(surveyed_units)
    }

    fn measure(
        &self,
        outputs: &[Value],
        settings: &Settings,
        samples: &Dataset,
        progress: &dyn Progress,
    ) -> Result<HashMap<Value, Range>> {
        let known = Probes::of(&self.network.model.function)?;
        let mut wanted = HashMap::new();
        for ((unit, setting), &output) in self.network.units.iter().zip(&settings.units).zip(outputs) {
            let Some(setting) = setting.activations else { continue };
            if unit.is_gather() || !unit.result_type.is_float() {
                continue;
            }
            let inputs = unit.activations().map(|(side, value)| (side.to_string(), value));
            for (role, value) in inputs.chain([("out".into(), output)]) {
                let floor = known.for_value(value).map_or(f32::MIN, |probe| probe.floor);
                wanted.entry(value).or_insert((Probe { name: format!("{}:{role}", unit.name), value, floor }, setting));
            }
        }
        let mut probes: Vec<_> = wanted.values().map(|(probe, _)| probe).collect();
        probes.sort_by_key(|probe| probe.value);
        let summaries = calibrate::collect(&self.network.model, &probes, samples, progress)?;

        let mut ranges = HashMap::new();
        for (probe, setting) in wanted.values() {
            // No sample may have reached it.
            let Some(distribution) = summaries[&probe.name].distribution() else { continue };
            let method = if setting.method == Method::Auto { Method::MinMax } else { setting.method };
            ranges.insert(probe.value, method.range(&distribution, setting.format(0), setting.percentiles));
        }
        Ok(ranges)
    }
}
