//! Carries out a recipe: casts on activations, and integer constants for weights.

mod casts;
mod weights;

use std::collections::HashMap;

pub use casts::{Marker, emit_stats};

use crate::encode::{Decision, Encoding, Recipe, Stored, recorded_cast};
use crate::error::Result;
use crate::ir::{Attribute, Builder, Function, Operation, Value};
use crate::units::marks::{self, Step};
use crate::units::{Role, Unit};
use casts::Caster;

/// Rewrites the `units` of `function`, which may be a part of the recipe's. Values keep their identity.
pub fn apply<'a>(
    function: &mut Function,
    units: impl Iterator<Item = (&'a Unit, &'a Decision)>,
    recipe: &'a Recipe,
    marker: Marker,
) -> Result<()> {
    let first_new = function.values.len();
    let stats = function.operations().into_iter().filter(|op| op.quant() == "stats" && marker != Marker::Stats);
    let mut rewriter = Rewriter {
        recipe,
        decisions: units.map(|(unit, decision)| (unit.result, (unit, decision))).collect(),
        without_stats: stats.map(|op| (op.results[0], op.operands[0])).collect(),
        caster: Caster::new(marker),
        prelude: Vec::new(),
    };
    function.rewrite(|builder, op| rewriter.rewrite(builder, op))?;
    function.body_mut().operations.splice(0..0, rewriter.prelude);
    function.merge_duplicates(|op, _| op.results[0].index() >= first_new && op.attribute(marks::NAME).is_none());
    function.remove_dead_code();
    if recipe.between.is_some() && marker != Marker::Stats {
        function.attributes.set(marks::FULL_INTEGER, Attribute::Bool(true));
    }
    Ok(())
}

struct Rewriter<'a> {
    recipe: &'a Recipe,
    decisions: HashMap<Value, (&'a Unit, &'a Decision)>,
    /// What each stats op reads, by its result. Units and casts decide for themselves, so they skip it.
    without_stats: HashMap<Value, Value>,
    caster: Caster,
    /// Dequantizes stacked weights once, ahead of the loop that slices them.
    prelude: Vec<Operation>,
}

impl Rewriter<'_> {
    fn rewrite(&mut self, builder: &mut Builder, mut op: Operation) -> Result<()> {
        let Some(&result) = op.results.first() else {
            builder.push(op);
            return Ok(());
        };
        let unit = self.decisions.get(&result).copied();
        if unit.is_some() || op.is_quantize() {
            op.operands.iter_mut().for_each(|operand| *operand = *self.without_stats.get(operand).unwrap_or(operand));
        }
        if self.without_stats.contains_key(&result) {
            let value = match self.recipe.stray_stats.filter(|_| builder.values[result].is_float()) {
                Some(format) => {
                    self.caster.cast(builder, op.operands[0], &recorded_cast(&op, &builder.ty(result), format)?)
                }
                None => op.operands[0],
            };
            self.caster.define(builder, result, value);
            return Ok(());
        }

        let between = self.recipe.between.as_ref();
        if let Some(between) = between.filter(|between| between.tensors.readers.contains(&result)) {
            for operand in &mut op.operands {
                *operand = between.cast_of(*operand).map_or(*operand, |cast| self.caster.cast(builder, *operand, cast));
            }
        }
        let mut correction = None;
        match unit.filter(|_| self.caster.marker != Marker::Stats).map(|(_, decision)| decision) {
            Some(Decision::Quantized(encoding)) => {
                op.set(marks::SETTING, Attribute::string(&encoding.setting.describe()));
                correction = encoding.correction.as_ref();
            }
            Some(Decision::Float(reason)) => {
                op.set(marks::SETTING, Attribute::string(&format!("float: {}", reason.text())))
            }
            Some(Decision::Kept) | None => {}
        }
        if let Some((unit, Decision::Quantized(encoding))) = unit {
            self.encode_operands(builder, &mut op, unit, encoding);
        }

        let cast = between
            .filter(|between| between.tensors.produced.contains(&result))
            .and_then(|between| between.cast_of(result));
        if correction.is_none() && cast.is_none() {
            builder.push(op);
            return Ok(());
        }
        let mut value = builder.values.add(builder.ty(result));
        op.results[0] = value;
        builder.push(op);
        if let Some((correction, (unit, _))) = correction.zip(unit) {
            value = correction.emit(builder, value, None);
            if unit.is_gather() {
                marks::mark_last(builder, marks::RESULT, &unit.name);
            }
        }
        value = cast.map_or(value, |cast| self.caster.cast(builder, value, cast));
        self.caster.define(builder, result, value);
        Ok(())
    }

    fn encode_operands(&mut self, builder: &mut Builder, op: &mut Operation, unit: &Unit, encoding: &Encoding) {
        for (side, (operand, stored)) in unit.operands.iter().zip(&encoding.operands).enumerate() {
            let mut value = op.operands[side];
            if let Some(map) = &encoding.smoothing[side] {
                value = map.emit(builder, value, Some(Step::Smoothing));
            }
            op.operands[side] = match (stored, &operand.role, self.caster.marker) {
                (Stored::Activation(cast), ..) => self.caster.cast(builder, value, cast),
                (Stored::Weight(matrix), Role::Weight(weight), Marker::Casts(dialect)) if weight.path.is_empty() => {
                    weights::emit(builder, weight, matrix, dialect)
                }
                (Stored::Weight(matrix), Role::Weight(weight), Marker::Casts(dialect)) => {
                    let mut prelude = Builder::new(builder.values);
                    let stack = weights::emit(&mut prelude, weight, matrix, dialect);
                    self.prelude.extend(prelude.finish());
                    weights::follow_path(builder, weight, stack)
                }
                _ => value,
            };
        }
    }
}
