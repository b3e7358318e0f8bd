//! The names of units: `conv_0`, `dot_3`, and `dot_3@7` for layer 7 of a loop over stacked weights.
//! In any entry point but the first, they start with its name: `decode/dot_3`.

use std::collections::{HashMap, HashSet};

use super::{Unit, find, marks};
use crate::error::Result;
use crate::ir::{Attribute, Function, Operation};

pub const TRIP_SEPARATOR: char = '@';
pub const SCOPE_SEPARATOR: char = '/';

/// Hands out names in program order, and keeps those that an earlier run wrote.
#[derive(Default)]
pub(super) struct Names {
    counts: HashMap<&'static str, usize>,
    taken: HashSet<String>,
}

impl Names {
    pub fn next(&mut self, op: &Operation, kind: &'static str) -> String {
        if let Some(written) = marks::text(op, marks::NAME).filter(|name| is_well_formed(name))
            && self.taken.insert(written.to_owned())
        {
            self.taken.insert(without_trip(written).to_owned());
            return written.to_owned();
        }
        let count = self.counts.entry(kind).or_default();
        loop {
            let name = format!("{kind}_{count}");
            *count += 1;
            if self.taken.insert(name.clone()) {
                return name;
            }
        }
    }
}

/// A name from a file ends up in specs and reports, so it must be one that we could have given.
fn is_well_formed(name: &str) -> bool {
    let (scope, name) = name.split_once(SCOPE_SEPARATOR).unwrap_or(("", name));
    if !scope.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_') {
        return false;
    }
    let Some(("dot" | "conv" | "gather", numbers)) = name.split_once('_') else { return false };
    numbers.split(TRIP_SEPARATOR).all(|number| number.bytes().all(|c| c.is_ascii_digit()) && !number.is_empty())
}

/// The name of the operation in the user's file, which all layers of a loop share.
pub fn without_trip(name: &str) -> &str {
    name.split(TRIP_SEPARATOR).next().unwrap_or(name)
}

/// Writes each unit's name on its operation.
pub fn tag(function: &mut Function, units: &[Unit]) {
    let names: HashMap<_, _> = units.iter().map(|unit| (unit.result, &unit.name)).collect();
    function.body_mut().walk_mut(&mut |op| {
        if let Some(name) = op.results.first().and_then(|result| names.get(result)) {
            op.set(marks::NAME, Attribute::string(name));
        }
    });
}

/// Another tool leaves no names, so each of its units takes that of the next float unit of its kind and size.
pub fn tag_after(function: &mut Function, float_units: &[Unit]) -> Result<()> {
    if function.operations().iter().any(|op| op.attribute(marks::NAME).is_some()) {
        return Ok(());
    }
    let mut seen = HashSet::new();
    let mut unmatched: Vec<_> = float_units.iter().filter(|unit| seen.insert(unit.operation_name())).collect();
    let mut matched = Vec::new();
    for mut unit in find(function)? {
        let is_twin = |float: &&Unit| {
            float.geometry.kind() == unit.geometry.kind() && float.result_type.dims() == unit.result_type.dims()
        };
        if let Some(position) = unmatched.iter().position(is_twin) {
            unit.name = unmatched.remove(position).operation_name().to_owned();
            matched.push(unit);
        }
    }
    tag(function, &matched);
    Ok(())
}
