//! Values to which the samples gave nothing but zeros, as they do to an expert that the router never chose.
//!
//! Their ranges say nothing about the inputs that will come, and neither do those of the values that follow from them.

use std::collections::HashSet;

use crate::calibrate::{Measurements, Summary};
use crate::ir::{Function, Index, Value};
use crate::model::Constants;
use crate::targets::{Constraints, DynamicScales};

/// Makes such values count as never reached, so that they stay float. If the output has no place for floats, they keep
/// their ranges, and a note says so.
pub fn forget(measurements: &mut Measurements, function: &Function, constraints: Constraints) -> Option<String> {
    let is_all_zero = |value: Value| {
        let seen = measurements.of(value).and_then(Summary::distribution);
        seen.is_some_and(|seen| seen.extremes.min == 0.0 && seen.extremes.max == 0.0)
    };
    let measured = measurements.probes.all.iter().map(|probe| probe.value);
    let mut starved: HashSet<_> = measured.filter(|&value| is_all_zero(value)).collect();
    if starved.is_empty() {
        return None;
    }
    let index = Index::new(function);
    let constants = Constants::new(&index);
    // A constant of zeros, such as a first state, will never be anything else.
    starved.retain(|&value| value.index() < function.values.len() && !constants.is_fixed(value));
    if constraints.dynamic_scales == DynamicScales::Never {
        let first = measurements.probes.all.iter().find(|probe| starved.contains(&probe.value))?.describe();
        return Some(format!(
            "{first} is zero in all samples, and will stay zero in integers; if it should not, add samples"
        ));
    }
    for op in function.operations().into_iter().filter(|op| op.regions.is_empty() || op.stablehlo() == "reduce") {
        let mut varying = op.operands.iter().filter(|&&operand| !constants.is_fixed(operand)).peekable();
        if varying.peek().is_some() && varying.all(|operand| starved.contains(operand)) {
            starved.extend(&op.results);
        }
    }
    let Measurements { probes, tensors } = measurements;
    for probe in starved.into_iter().filter_map(|value| probes.for_value(value)) {
        tensors.entry(probe.name.clone()).and_modify(|summary| *summary = Summary::default());
    }
    None
}
