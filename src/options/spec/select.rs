//! Finds the units that a rule's selectors match, and explains a selector that matches none.

use std::collections::HashSet;

use super::format::{OpKind, Pattern, Rule};
use crate::error::{Error, error, nearest};
use crate::flag::NAMES;
use crate::model::units::Unit;

/// The first selector of a rule that leaves no unit.
pub struct Miss {
    pub key: &'static str,
    pub error: Error,
}

enum Selector<'a> {
    Op(&'static str),
    Name(&'a Pattern),
    Layer(&'a Pattern),
    WeightShape(&'a [usize]),
}

impl Rule {
    /// The positions of the units that match.
    pub(super) fn select(&self, units: &[Unit]) -> Result<Vec<usize>, Miss> {
        let mut chosen: Vec<_> = (0..units.len()).collect();
        for selector in self.selectors() {
            let candidates: Vec<_> = chosen.iter().map(|&position| &units[position]).collect();
            chosen.retain(|&position| selector.accepts(&units[position]));
            if chosen.is_empty() {
                let mut error = selector.explain_miss(&candidates);
                if candidates.len() < units.len() {
                    error = error.note("among the units that the rule's other selectors match");
                }
                return Err(Miss { key: selector.key(), error });
            }
        }

        let Some(index) = self.index else { return Ok(chosen) };
        // The layers of a loop count as the one operation that they are in the file.
        let mut operations: Vec<_> = chosen.iter().map(|&position| units[position].operation_name()).collect();
        let mut seen = HashSet::new();
        operations.retain(|&name| seen.insert(name));
        let count = operations.len() as i64;
        let from_start = if index < 0 { index + count } else { index };
        if !(0..count).contains(&from_start) {
            let error = error!("no unit matches index {index}: the rule's other selectors match {count}");
            return Err(Miss { key: "index", error: error.help("the first is 0 and the last is -1") });
        }
        chosen.retain(|&position| units[position].operation_name() == operations[from_start as usize]);
        Ok(chosen)
    }

    fn selectors(&self) -> impl Iterator<Item = Selector<'_>> {
        let kind = self.op.map(|op| match op {
            OpKind::Dot => "dot",
            OpKind::Conv => "conv",
            OpKind::Gather => "gather",
        });
        let all = [
            kind.map(Selector::Op),
            self.name.as_ref().map(Selector::Name),
            self.layer.as_ref().map(Selector::Layer),
            self.weight_shape.as_deref().map(Selector::WeightShape),
        ];
        all.into_iter().flatten()
    }
}

impl Selector<'_> {
    fn key(&self) -> &'static str {
        match self {
            Self::Op(_) => "op",
            Self::Name(_) => "name",
            Self::Layer(_) => "layer",
            Self::WeightShape(_) => "weight_shape",
        }
    }

    fn accepts(&self, unit: &Unit) -> bool {
        match *self {
            Self::Op(kind) => unit.geometry.kind() == kind,
            Self::Name(pattern) => pattern.matches(&unit.name) || pattern.matches(unit.operation_name()),
            Self::Layer(pattern) => {
                unit.layer.as_ref().is_some_and(|layer| pattern.matches(&layer.name) || pattern.matches(&layer.written))
            }
            Self::WeightShape(shape) => unit.weight_shape.as_deref() == Some(shape),
        }
    }

    fn explain_miss(&self, units: &[&Unit]) -> Error {
        match *self {
            Self::Op(kind) => no_match(&format!("op `{kind}`"), kind, units.iter().map(|unit| unit.geometry.kind())),
            Self::Name(pattern) => {
                no_pattern_match("name", pattern, units.iter().map(|unit| unit.name.as_str()).collect())
            }
            Self::Layer(pattern) => {
                let names: Vec<_> = units.iter().filter_map(|unit| Some(unit.layer.as_ref()?.name.as_str())).collect();
                if names.is_empty() {
                    return error!("no unit matches layer `{}`: the model carries no layer names", pattern.text)
                        .help(format!("recover them with {NAMES} model.safetensors, or select by `name`"));
                }
                no_pattern_match("layer", pattern, names)
            }
            Self::WeightShape(shape) => {
                let shapes = units.iter().filter_map(|unit| unit.weight_shape.as_ref());
                let shapes: Vec<_> = shapes.map(|shape| format!("{shape:?}")).collect();
                no_match(&format!("weight_shape {shape:?}"), &format!("{shape:?}"), shapes.iter().map(String::as_str))
            }
        }
    }
}

fn no_match<'a>(selector: &str, typed: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let (error, closest) = (error!("no unit matches {selector}"), nearest(typed, known).join(", "));
    if closest.is_empty() {
        return error.help("`quantize inspect` lists the units");
    }
    error.help(format!("the nearest are {closest}; `quantize inspect` lists them all"))
}

fn no_pattern_match(key: &str, pattern: &Pattern, names: Vec<&str>) -> Error {
    let text = &pattern.text;
    if let Ok(anywhere) = Pattern::try_from(format!(".*(?:{text}).*"))
        && let Some(name) = names.iter().find(|name| anywhere.matches(name))
    {
        return error!("no unit matches {key} `{text}`")
            .help(format!("a pattern must cover the whole {key}: `.*{text}.*` matches {name}"));
    }
    no_match(&format!("{key} `{text}`"), &text.replace(".*", "").replace('\\', ""), names.into_iter())
}
