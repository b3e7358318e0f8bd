//! Puts a Hadamard transform in front of a dot, and its inverse into the weight.
//!
//! A rotation gives every channel the same noise, so it matters how large each is beforehand. The noise at the output is
//! then `sum(deviation^2 * factor^2) * sum(weight^2 / factor^2)`, which `factor^2 = weight / deviation` makes least.

use std::collections::HashMap;

use ndarray::{Array2, ArrayView1, Axis};

use super::basis::{hadamard, random_sign, rotate_rows};
use super::weights;
use crate::calibrate::{normalized, typical};
use crate::error::Result;
use crate::ir::{self, Builder, DotDimensions, Function, Scalar, Tensor, Value};
use crate::limits::check_cancelled;
use crate::model::Constants;
use crate::model::units::marks::{self, Step};
use crate::model::units::{Geometry, Unit, UnitId};

/// A block costs each row as many products as its width, and wider ones gain little.
const BLOCKS: std::ops::RangeInclusive<usize> = 8..=128;

/// A channel that is quieter than this share of a typical one, or weaker in its weights, counts as that.
const LEAST_SIZE: f32 = 0.25;

/// Units that share an input or a weight, and so a transform.
pub struct Family {
    pub dots: Vec<UnitId>,
    /// The lookups in a table that some of them are tied to. They undo the transform on their rows.
    lookups: Vec<UnitId>,
    width: usize,
}

impl Family {
    fn block(&self) -> usize {
        block_for(self.width)
    }
}

fn block_for(width: usize) -> usize {
    (1 << width.trailing_zeros()).min(*BLOCKS.end())
}

/// The input of a dot that sums over the last axis of a static shape, in whole blocks.
pub fn input_of(unit: &Unit) -> Option<Value> {
    let (Geometry::Dot(dot), (side, view)) = (&unit.geometry, unit.weight()?) else { return None };
    let (input, width) = (&unit.operands[1 - side], view.rows());
    let sums_last_axis = dot.contracting[1 - side] == [input.ty.shape()?.len().checked_sub(1)?];
    let is_plain = view.path.is_empty() && dot.batching[0].is_empty() && view.len() > 0;
    (sums_last_axis && is_plain && BLOCKS.contains(&block_for(width))).then_some(input.value)
}

fn can_undo(unit: &Unit) -> bool {
    let (Geometry::Gather(gather), Some((_, view))) = (&unit.geometry, unit.weight()) else { return false };
    let Some(shape) = unit.result_type.shape().filter(|shape| shape.last() == Some(&view.rows())) else { return false };
    view.path.is_empty() && gather.offset_dims == [shape.len() - 1]
}

/// The families of the `wanted` dots. One is left out if a use of its weights could not follow.
pub fn families(units: &[Unit], wanted: impl Fn(&Unit) -> bool) -> Vec<Family> {
    let dots: Vec<_> = units.iter().filter(|unit| wanted(unit) && input_of(unit).is_some()).collect();
    let are_kin = |a: &Unit, b: &Unit| a.weight_id == b.weight_id || input_of(a) == input_of(b);
    let mut groups: Vec<Vec<&Unit>> = Vec::new();
    for dot in dots {
        let kin = groups.extract_if(.., |group| group.iter().any(|other| are_kin(dot, other)));
        let mut joined: Vec<_> = kin.flatten().collect();
        joined.push(dot);
        groups.push(joined);
    }

    let mut families = Vec::new();
    for group in groups {
        let is_other_use = |unit: &&Unit| {
            group.iter().any(|dot| dot.weight_id == unit.weight_id) && group.iter().all(|dot| dot.id != unit.id)
        };
        let others: Vec<_> = units.iter().filter(is_other_use).collect();
        if others.iter().all(|unit| can_undo(unit)) {
            families.push(Family {
                dots: group.iter().map(|unit| unit.id).collect(),
                lookups: others.iter().map(|unit| unit.id).collect(),
                width: group[0].weight().map_or(0, |(_, view)| view.rows()),
            });
        }
    }
    families
}

struct Transform {
    /// What each channel is multiplied by ahead of the Hadamard matrix.
    factors: Vec<f32>,
    block: usize,
}

#[derive(Default)]
pub struct Edits {
    transforms: Vec<Transform>,
    /// By the result of each unit: itself, the number of its transform, and its new weight.
    units: HashMap<Value, (UnitId, usize, Tensor)>,
}

impl Edits {
    /// `sizes` tells how large each channel of a family's input is, if that was measured.
    pub fn of(constants: &Constants, units: &[Unit], families: &[Family], sizes: &[Option<Vec<f32>>]) -> Result<Self> {
        let mut edits = Self::default();
        for (family, sizes) in families.iter().zip(sizes) {
            check_cancelled()?;
            let mut matrices = Vec::new();
            for unit in family.dots.iter().map(|&unit| &units[unit]) {
                if matrices.iter().all(|(known, _): &(&Unit, _)| known.weight_id != unit.weight_id) {
                    matrices.push((unit, weights::load(constants, unit)?));
                }
            }
            let factors = factors(family.width, matrices.iter().map(|(_, matrix)| matrix), sizes.as_deref());
            let basis = hadamard(family.block());
            for (first, matrix) in matrices {
                let scaled = matrix / ArrayView1::from(&factors).insert_axis(Axis(1));
                let rotated = weights::at_rest(constants, first, rotate_rows(scaled.view(), basis.view()));
                let uses = family.dots.iter().chain(&family.lookups).map(|&unit| &units[unit]);
                for unit in uses.filter(|unit| unit.weight_id == first.weight_id) {
                    edits.units.insert(unit.result, (unit.id, edits.transforms.len(), rotated.clone()));
                }
            }
            edits.transforms.push(Transform { factors, block: family.block() });
        }
        Ok(edits)
    }

    pub fn apply(self, function: &mut Function, units: &[Unit]) -> Result<()> {
        let first_new = function.values.len();
        function.rewrite(|builder, mut op| {
            let Some((unit, number, matrix)) = op.results.first().and_then(|result| self.units.get(result)) else {
                builder.push(op);
                return Ok(());
            };
            let (unit, transform) = (&units[*unit], &self.transforms[*number]);
            weights::replace(builder, &mut op, unit, matrix);
            if let Some(input) = input_of(unit) {
                let side = usize::from(op.operands[1] == input);
                op.operands[side] = transform.emit(builder, input);
                builder.push(op);
                return Ok(());
            }
            let rows = builder.values.add(builder.ty(unit.result));
            op.results[0] = rows;
            builder.push(op);
            let restored = transform.emit_on_rows_of_weight(builder, rows);
            builder.define(unit.result, restored);
            marks::mark_last(builder, marks::RESULT, &unit.name);
            Ok(())
        })?;
        // Units that read one input share its transform, and all share the Hadamard matrices.
        function.merge_duplicates(|op, _| op.results[0].index() >= first_new && op.attribute(marks::NAME).is_none());
        ir::finish_pass("rotate-at-run-time", function)
    }
}

fn factors<'a>(width: usize, matrices: impl Iterator<Item = &'a Array2<f32>>, sizes: Option<&[f32]>) -> Vec<f32> {
    let mut powers = vec![0.0; width];
    for matrix in matrices {
        for (power, row) in powers.iter_mut().zip(matrix.outer_iter()) {
            *power += row.dot(&row);
        }
    }
    let floored = |sizes: &[f32]| -> Vec<_> {
        let floor = (LEAST_SIZE * typical(sizes)).max(f32::MIN_POSITIVE);
        sizes.iter().map(|size| size.max(floor)).collect()
    };
    let norms = floored(&powers.iter().map(|power| power.sqrt()).collect::<Vec<_>>());
    let sizes = sizes.map_or(vec![1.0; width], floored);
    let balanced = normalized(norms.iter().zip(sizes).map(|(norm, size)| (norm / size).sqrt()));
    balanced.into_iter().enumerate().map(|(channel, factor)| factor * random_sign(channel) as f32).collect()
}

impl Transform {
    fn emit(&self, builder: &mut Builder, input: Value) -> Value {
        let shape = builder.values[input].shape().unwrap_or_default();
        let scaled = self.emit_factors(builder, input);
        Step::Rotation.mark(builder);
        let blocks = self.emit_hadamard(builder, scaled);
        let rotated = builder.reshape(blocks, &shape);
        Step::Rotation.mark(builder);
        rotated
    }

    /// Turns rows of the new weight into those of the old one.
    fn emit_on_rows_of_weight(&self, builder: &mut Builder, rows: Value) -> Value {
        let blocks = self.emit_hadamard(builder, rows);
        let scaled = builder.reshape(blocks, &builder.values[rows].shape().unwrap_or_default());
        self.emit_factors(builder, scaled)
    }

    /// They also hold the size of the Hadamard matrix, so that it needs nothing but signs.
    fn emit_factors(&self, builder: &mut Builder, value: Value) -> Value {
        let last = builder.dims(value).len() - 1;
        let root = (self.block as f64).sqrt();
        builder.per_channel(
            "stablehlo.multiply",
            value,
            &[last],
            self.factors.iter().map(|&factor| f64::from(factor) / root),
        )
    }

    /// Gives `[blocks, channels of a block]`.
    fn emit_hadamard(&self, builder: &mut Builder, value: Value) -> Value {
        let (ty, block) = (builder.ty(value), self.block);
        let blocks = builder.reshape(value, &[ty.element_count().unwrap_or(0) / block, block]);
        if blocks != value {
            Step::Rotation.mark(builder);
        }
        let scalar = ty.scalar().unwrap_or(Scalar::F32);
        let signs: Vec<_> = hadamard(block).iter().map(|entry| entry.signum() as i8).collect();
        let signs = builder.constant(Tensor::new(&[block, block], signs));
        let basis = builder.convert(signs, scalar);
        Step::Rotation.mark(builder);
        let dot = DotDimensions { contracting: [vec![1], vec![0]], ..DotDimensions::default() };
        let attributes = [("dot_dimension_numbers", dot.to_attribute())];
        let rotated = builder.op_with("stablehlo.dot_general", &[blocks, basis], builder.ty(blocks), attributes);
        Step::Rotation.mark(builder);
        rotated
    }
}
