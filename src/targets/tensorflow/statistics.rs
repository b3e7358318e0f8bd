//! TensorFlow's `CalibrationStatisticsMap`, as the ranges around our units.

use std::collections::HashMap;

use super::names::{Lifted, lift};
use super::spec_file::METHODS;
use crate::error::{Result, error};
use crate::flag::{CALIB, METHOD_AUTO};
use crate::import::tensorflow::messages::{
    CalibrationStatistics, CalibrationStatisticsMap, decode_strictly, parse_text,
};
use crate::ir::{CastDialect, Function, Value};
use crate::model::units::{self, Unit};
use crate::options::spec::{ActivationSetting, Settings};
use crate::rewrite::emit_stats;
use crate::solve::{Bins, Grid, Method, Range};
use crate::transform::Network;

const METHOD_INFIX: &str = "_calibration_method_";

pub struct TfStatistics(CalibrationStatisticsMap);

impl TfStatistics {
    /// `None` if `bytes` hold something else.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let map: CalibrationStatisticsMap =
            decode_strictly(bytes).or_else(|| parse_text(str::from_utf8(bytes).ok()?).ok())?;
        map.statistics.keys().any(|key| key.contains(METHOD_INFIX)).then_some(Self(map))
    }

    /// The range of each input and output of a unit that quantizes activations, where the map has one.
    pub fn ranges(&self, function: &Function, units: &[Unit], settings: &Settings) -> Result<HashMap<Value, Range>> {
        let lifted = lift(function, units)?;
        let keys = keys_by_value(&lifted);
        let mut ranges = HashMap::new();
        let mut first_wanted = None;
        for (lifted, setting) in lifted.iter().zip(&settings.units) {
            let Some(setting) = setting.activations else { continue };
            first_wanted.get_or_insert(&lifted.names[0]);
            for value in lifted.unit.activations().map(|(_, value)| value).chain([lifted.output]) {
                for key in &keys[&value] {
                    if let Some(range) = self.range(key, &setting)? {
                        ranges.insert(value, range);
                        break;
                    }
                }
            }
        }
        if let Some(name) = first_wanted
            && ranges.is_empty()
        {
            return Err(error!("these statistics name none of this model's units, such as {name}")
                .help(format!("pass the file that TensorFlow wrote for this model, or use {CALIB}")));
        }
        Ok(ranges)
    }

    /// Puts a stats op on each input of a unit for which the map has a range.
    pub fn apply(&self, network: &mut Network, settings: &Settings) -> Result<()> {
        let function = &mut network.model.function;
        let ranges = self.ranges(function, &network.units, settings)?;
        let quantized = network.units.iter().zip(&settings.units).filter(|(_, setting)| setting.activations.is_some());
        let results: Vec<_> = quantized.map(|(unit, _)| unit.result).collect();
        function.rewrite(|builder, mut op| {
            if op.results.first().is_some_and(|result| results.contains(result)) {
                for operand in &mut op.operands {
                    if let Some(&range) = ranges.get(operand) {
                        *operand = emit_stats(builder, *operand, range, CastDialect::default());
                    }
                }
            }
            builder.push(op);
            Ok(())
        })?;

        let mut operands: HashMap<_, _> =
            units::find(function)?.into_iter().map(|unit| (unit.name, unit.operands)).collect();
        for unit in &mut network.units {
            unit.operands =
                operands.remove(&unit.name).ok_or_else(|| error!("{} was lost to a stats op", unit.name))?;
        }
        Ok(())
    }

    /// By the method of `setting` if the map holds what that needs; under `auto`, by the first that it lists.
    fn range(&self, tensor: &str, setting: &ActivationSetting) -> Result<Option<Range>> {
        let mut listed = Vec::new();
        // Number 0 is an unspecified method, which means the first.
        for number in 0..=METHODS.len() {
            if let Some(statistics) = self.0.statistics.get(&format!("{tensor}{METHOD_INFIX}{number}")) {
                listed.push((METHODS[number.saturating_sub(1)], statistics));
            }
        }
        listed.sort_by_key(|(method, _)| *method != setting.method);
        let Some(&(gathered_for, _)) = listed.first() else { return Ok(None) };
        let method = if setting.method == Method::Auto { gathered_for } else { setting.method };
        let range = listed.iter().find_map(|(_, statistics)| range_by(method, statistics, setting)).map(Range::rounded);
        let range = range.filter(|range| range.min <= range.max && (range.max - range.min).is_finite());
        range.map(Some).ok_or_else(|| {
            error!("the statistics of {tensor} give no range by the chosen method")
                .help(format!("use {METHOD_AUTO}, which takes the method that they were gathered for"))
        })
    }
}

/// The keys under which each tensor may be listed: once, under its producer or one of its consumers.
fn keys_by_value(lifted: &[Lifted]) -> HashMap<Value, Vec<String>> {
    let mut keys: HashMap<Value, Vec<String>> = HashMap::new();
    for Lifted { unit, names, output, .. } in lifted {
        for name in names {
            for (side, value) in unit.activations() {
                keys.entry(value).or_default().push(format!("{name}_arg_{side}"));
            }
            keys.entry(*output).or_default().push(name.clone());
        }
    }
    keys
}

fn range_by(method: Method, statistics: &CalibrationStatistics, setting: &ActivationSetting) -> Option<Range> {
    /// TensorFlow's default is 512, and the search for the best range is quadratic.
    const MOST_BINS: usize = 1 << 16;
    Some(match method {
        Method::MinMax => statistics.min_max_statistics.map(|found| Range::new(found.global_min, found.global_max))?,
        Method::AverageMinMax => {
            let sums = statistics.average_min_max_statistics?;
            Range::new(sums.min_sum / sums.num_samples as f32, sums.max_sum / sums.num_samples as f32)
        }
        _ => {
            let found = statistics
                .histogram_statistics
                .as_ref()
                .filter(|found| (1..=MOST_BINS).contains(&found.hist_freq.len()) && found.bin_width > 0.0)?;
            let bins = Bins {
                lower: found.lower_bound.into(),
                width: found.bin_width.into(),
                counts: found.hist_freq.iter().map(|&count| count.into()).collect(),
            };
            method.range_of_bins(&bins, 0.0, Grid::TensorFlow, setting.percentiles)
        }
    })
}
