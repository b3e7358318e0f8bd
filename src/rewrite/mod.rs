//! Carries out a recipe: casts on activations, and integer constants for weights.

mod casts;
#[allow(dead_code, reason = "a target takes as much of the recipe as its format can hold")]
mod quantized_model;
pub mod recipe;
mod stats_op;
mod stored;
#[cfg(test)]
mod tests;
mod weights;

use std::collections::HashMap;

pub use casts::{Marker, emit_row_scales, emit_stats};
pub use quantized_model::{FinalRecipe, QuantizedModel, QuantizedUnit, QuantizedWeight};
pub use stats_op::{recorded_cast, stats_behind};
pub use stored::{StoredMatrix, StoredRows, substitute};

use crate::budget::Budget;
use crate::choice::Choice;
use crate::error::Result;
use crate::ir::{self, Attribute, Builder, CastDialect, Function, Operation, Value};
use crate::model::Model;
use crate::model::units::marks::{self, Step};
use crate::model::units::{MatrixFormat, Transform, Unit, WeightRecord, WeightView};
use crate::rewrite::recipe::{Decision, EncodedId, EncodedWeight, Encoding, Label, Recipe};
use crate::transform::fold;
use casts::Caster;

/// Carries out `recipe` on a copy of the `float` model, and folds away what that leaves around the units.
pub fn carry_out(float: &Model, units: &[Unit], recipe: &Recipe, marker: Marker) -> Result<Model> {
    let mut model = float.clone();
    let function = &mut model.function;
    apply(function, units, recipe, marker)?;
    fold::remove_identities(function)?;
    if marker == Marker::Stats {
        return Ok(model);
    }
    fold::fold_constant_casts(function)?;
    fold::fold_constant_products(function)?;
    // This merges each correction with its unit's bias.
    fold::fold_weights(function, units, |unit| recipe.encoding(unit.id).is_some(), Budget::current())?;
    let format_of = |unit: &Unit| Some(recipe.weights[recipe.encoding(unit.id)?.weight?].matrix.format);
    // A fixed graph's writer puts the factors into the tensors of its own file.
    if recipe.smoothable.is_none() {
        fold::absorb_smoothing(function, units, format_of)?;
    }
    // Each use of a shared weight has got its own copy of their common bias.
    let first_new = float.function.values.len();
    function.merge_duplicates(|op, values| {
        op.is_constant() && values[op.results[0]].is_float() && op.results[0].index() >= first_new
    });
    Ok(model)
}

/// Rewrites the `units` of `function`, which may be a part of the recipe's.
pub fn apply<'a>(
    function: &mut Function,
    units: impl IntoIterator<Item = &'a Unit>,
    recipe: &'a Recipe,
    marker: Marker,
) -> Result<()> {
    let first_new = function.values.len();
    let stats = function.operations().into_iter().filter(|op| op.quant() == "stats" && marker != Marker::Stats);
    let mut rewriter = Rewriter {
        recipe,
        units: units.into_iter().map(|unit| (unit.result, unit)).collect(),
        without_stats: stats.map(|op| (op.results[0], op.operands[0])).collect(),
        caster: Caster::new(marker),
        prelude: Vec::new(),
        in_prelude: HashMap::new(),
    };
    function.rewrite(|builder, op| rewriter.rewrite(builder, op))?;
    function.body_mut().operations.splice(0..0, rewriter.prelude);
    function.merge_duplicates(|op, _| op.results[0].index() >= first_new && op.attribute(marks::NAME).is_none());
    if recipe.is_full_integer() && marker != Marker::Stats {
        function.attributes.set(marks::FULL_INTEGER, Attribute::Bool(true));
    }
    ir::finish_pass("rewrite", function)
}

struct Rewriter<'a> {
    recipe: &'a Recipe,
    /// By their results.
    units: HashMap<Value, &'a Unit>,
    /// What each stats op reads, by its result. Units and casts decide for themselves, so they skip it.
    without_stats: HashMap<Value, Value>,
    caster: Caster,
    /// Goes first in the function, so that every use can see the weights that it dequantizes.
    prelude: Vec<Operation>,
    in_prelude: HashMap<EncodedId, Value>,
}

impl Rewriter<'_> {
    fn rewrite(&mut self, builder: &mut Builder, mut op: Operation) -> Result<()> {
        let Some(&result) = op.results.first() else {
            builder.push(op);
            return Ok(());
        };
        if self.without_stats.contains_key(&result) {
            return self.replace_stats(builder, &op);
        }
        let unit = self.units.get(&result).copied();
        if unit.is_some() || op.is_quantize() {
            for operand in &mut op.operands {
                *operand = self.without_stats.get(operand).copied().unwrap_or(*operand);
            }
        }
        self.cast_operands_between_units(builder, &mut op);
        if let Some(unit) = unit {
            self.label(&mut op, unit);
            if let Some(encoding) = self.recipe.encoding(unit.id) {
                self.encode_operands(builder, &mut op, unit, encoding);
            }
        }
        self.emit_with_result_steps(builder, op, unit);
        Ok(())
    }

    /// A stats op that no unit reads becomes a cast, or nothing.
    fn replace_stats(&mut self, builder: &mut Builder, stats: &Operation) -> Result<()> {
        let (mut value, result) = (stats.operands[0], stats.results[0]);
        if let Some(format) = self.recipe.stray_stats.filter(|_| builder.values[result].is_float()) {
            value = self.caster.cast(builder, value, &recorded_cast(stats, &builder.ty(result), format)?);
        }
        self.caster.define(builder, result, value);
        Ok(())
    }

    fn cast_operands_between_units(&mut self, builder: &mut Builder, op: &mut Operation) {
        let between = self.recipe.between.as_ref();
        let Some(between) = between.filter(|between| between.tensors.readers.contains(&op.results[0])) else { return };
        for operand in &mut op.operands {
            if let Some(cast) = between.cast_of(*operand) {
                *operand = self.caster.cast(builder, *operand, cast);
            }
        }
    }

    fn label(&self, op: &mut Operation, unit: &Unit) {
        match &self.recipe.decisions[unit.id] {
            _ if self.caster.marker == Marker::Stats => {}
            Decision::Quantized(encoding) => {
                Label::of(&encoding.setting).record_on(op);
                if let Some(spelling) = encoding.setting.spelling {
                    op.set(marks::SPELLING, Attribute::string(spelling.name()));
                }
                if let Some(id) = encoding.weight {
                    self.record_weight(op, &self.recipe.weights[id]);
                }
            }
            Decision::Float(reason) => Label::Float { reason: reason.text().to_owned() }.record_on(op),
            Decision::Kept => {}
        }
    }

    fn record_weight(&self, op: &mut Operation, weight: &EncodedWeight) {
        let encodings = weight.uses.iter().filter_map(|&unit| self.recipe.encoding(unit));
        let mut maps = encodings.flat_map(|encoding| encoding.smoothing.iter().flatten());
        let is_smoothed = maps.any(|map| map.scale.iter().any(|&factor| factor != 1.0));
        let matrix = &weight.matrix;
        WeightRecord::edit(op, |record| {
            record.stored =
                Some(MatrixFormat { format: matrix.format, rows: matrix.rows(), channels: matrix.channels() });
            record.transforms.extend(is_smoothed.then_some(Transform::Smoothing));
            record.transforms.extend(matrix.is_compensated.then_some(Transform::Gptq));
        });
    }

    fn encode_operands(&mut self, builder: &mut Builder, op: &mut Operation, unit: &Unit, encoding: &Encoding) {
        let recipe = self.recipe;
        for side in 0..unit.operands.len() {
            let mut value = op.operands[side];
            for map in &encoding.smoothing[side] {
                value = map.emit(builder, value, Some(Step::Smoothing));
            }
            if let Some(cast) = &encoding.casts[side] {
                value = if cast.is_static() {
                    self.caster.cast(builder, value, cast)
                } else {
                    self.caster.cast_rows(builder, value, cast, &unit.axes_of_a_row(side))
                };
            }
            if let (Some((weight_side, view)), Some(id), Marker::Casts(dialect)) =
                (unit.weight(), encoding.weight, self.caster.marker)
                && weight_side == side
            {
                value = self.emit_weight(builder, view, &recipe.weights[id], dialect);
            }
            op.operands[side] = value;
        }
    }

    fn emit_weight(
        &mut self,
        builder: &mut Builder,
        view: &WeightView,
        weight: &EncodedWeight,
        dialect: CastDialect,
    ) -> Value {
        if view.path.is_empty() && weight.uses.len() == 1 {
            let stored = weights::emit_stored(builder, view, &weight.matrix, dialect);
            return weights::restore_layout(builder, stored, view, &weight.matrix);
        }
        let mut prelude = Builder::new(builder.values);
        let stored = *self
            .in_prelude
            .entry(weight.id)
            .or_insert_with(|| weights::emit_stored(&mut prelude, view, &weight.matrix, dialect));
        let restored = weights::restore_layout(&mut prelude, stored, view, &weight.matrix);
        self.prelude.extend(prelude.finish());
        weights::follow_path(builder, view, restored)
    }

    /// Emits `op`, then its correction and the cast of its result, where it has them.
    fn emit_with_result_steps(&mut self, builder: &mut Builder, mut op: Operation, unit: Option<&Unit>) {
        let (recipe, result) = (self.recipe, op.results[0]);
        let correction = unit.and_then(|unit| recipe.encoding(unit.id)?.correction.as_ref());
        let between = recipe.between.as_ref().filter(|between| between.tensors.produced.contains(&result));
        let cast = between.and_then(|between| between.cast_of(result));
        if correction.is_none() && cast.is_none() {
            return builder.push(op);
        }
        let mut value = builder.values.add(builder.ty(result));
        op.results[0] = value;
        builder.push(op);
        if let (Some(correction), Some(unit)) = (correction, unit) {
            value = correction.emit(builder, value, None);
            // A correction after a weight's product counts as its bias. Any other needs pointing out.
            if unit.is_gather() || unit.weight().is_none() {
                marks::mark_last(builder, marks::RESULT, &unit.name);
            }
        }
        if let Some(cast) = cast {
            value = self.caster.cast(builder, value, cast);
        }
        self.caster.define(builder, result, value);
    }
}
