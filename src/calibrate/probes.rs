//! Which values are measured, under names that are the same for any flags.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::first_probes;
use crate::error::Result;
use crate::ir::{FloatKind, Function, Index, Operation, Scalar, Value};
use crate::model::Constants;
use crate::model::units::{self, Between, IntegerScope, Masks, Tail};
use crate::solve::CEILING;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Probe {
    pub name: String,
    pub value: Value,
    /// Values up to this one are mask sentinels.
    pub floor: f32,
}

impl Probe {
    pub fn describe(&self) -> String {
        match self.name.split_once(':') {
            Some(("between", _)) | None => "a value between two units".to_owned(),
            Some((unit, "out")) => format!("the result of {unit}"),
            Some((unit, _)) => format!("an input of {unit}"),
        }
    }
}

#[derive(Debug, Default)]
pub struct Probes {
    pub all: Vec<Probe>,
    /// A reshaped or transposed value shares the probe of its source.
    positions: HashMap<Value, usize>,
}

impl Probes {
    /// Everything that any setting may ask about. Every unit of `function` must be folded.
    pub fn of(function: &Function) -> Result<Self> {
        let (index, units) = (Index::new(function), units::find(function)?);
        let (constants, masks) = (Constants::new(&index), Masks::find(&index));
        let mut probes = Self::default();
        let mut add = |name: String, value: Value| {
            let source = index.source(value, Operation::is_rearrangement);
            let is_half = index.ty(source).scalar() == Some(Scalar::Float(FloatKind::F16));
            let lowest = if is_half { -FloatKind::F16.largest() as f32 } else { -CEILING };
            let floor = masks.sentinel(source).map_or(lowest, |sentinel| lowest.max(sentinel as f32 / 2.0));
            let position = *probes.positions.entry(source).or_insert_with(|| {
                probes.all.push(Probe { name, value: source, floor });
                probes.all.len() - 1
            });
            probes.positions.insert(value, position);
        };
        let contractions: Vec<_> =
            units.iter().filter(|unit| !unit.is_gather() && unit.result_type.is_float()).collect();
        for unit in &contractions {
            for (side, value) in unit.activations() {
                add(format!("{}:{side}", unit.name), value);
            }
        }
        for unit in &contractions {
            add(format!("{}:out", unit.name), Tail::of(&constants, unit).output);
        }
        let order: HashMap<_, _> = function.operations().iter().flat_map(|op| &op.results).zip(0..).collect();
        let layers: Vec<_> = units.iter().filter(|unit| unit.has_integer_result()).collect();
        let first = first_probes::find(&constants, &contractions);
        for (prefix, mut sources) in
            [("", first), ("more", Between::find(&constants, &layers, IntegerScope::Everything).classes.sources())]
        {
            sources.sort_by_key(|value| (order.get(value), *value));
            for (number, value) in sources.into_iter().enumerate() {
                add(format!("between:{prefix}{number}"), value);
            }
        }
        Ok(probes)
    }

    pub fn for_value(&self, value: Value) -> Option<&Probe> {
        self.positions.get(&value).map(|&position| &self.all[position])
    }
}
