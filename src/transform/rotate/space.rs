//! Finds the sets of values whose channels can all be rotated, with nothing to pay but new weights.
//!
//! A space starts at one product and spreads along the graph, up and down, until weights bound it on all sides. It
//! fails at any operation that tells one channel from another. A residual stream under RMS or layer norm is one, and
//! so are the values of attention between their two projections.

use std::collections::{HashMap, HashSet};

use super::passage::{self, is_uniform};
use crate::ir::{Attribute, Operation, Value};
use crate::model::Constants;
use crate::model::units::{Geometry, Unit, UnitId};

/// Fewer channels leave an outlier little room to spread.
const LEAST_SIZE: usize = 8;

#[derive(Default)]
pub struct Space {
    /// Each run of so many channels is rotated by itself.
    pub size: usize,
    /// The axis of the channels in each of its values.
    pub axes: HashMap<Value, usize>,
    /// The units whose results are in it.
    pub writers: Vec<UnitId>,
    pub readers: Vec<Reader>,
    /// The constants that are added to it: the result of the operation that reads each, the constant and its axis.
    pub constants: Vec<(Value, Value, usize)>,
    /// The gains and offsets of its norms, which move into the readers: each such value, and the one that replaces it.
    pub bypassed: Vec<(Value, Value)>,
}

/// A unit that sums over the channels.
#[derive(Clone, PartialEq)]
pub struct Reader {
    pub unit: UnitId,
    pub gain: Option<Gain>,
}

/// What a norm does to each channel after it has normalized them.
#[derive(Clone, PartialEq)]
pub struct Gain {
    pub scale: Vec<f32>,
    pub shift: Vec<f32>,
}

/// No two have a value in common.
pub fn find(constants: &Constants, units: &[Unit]) -> Vec<Space> {
    let by_result = units.iter().map(|unit| (unit.result, unit)).collect();
    let (mut spaces, mut taken) = (Vec::new(), HashSet::new());
    for unit in units.iter().filter(|unit| !unit.is_coordinates) {
        let axis = channel_axis(unit).or(unit.result_type.rank().and_then(|rank| rank.checked_sub(1)));
        let Some((axis, size)) = axis.and_then(|axis| Some((axis, unit.result_type.dims()?[axis]?))) else { continue };
        if size < LEAST_SIZE || taken.contains(&unit.result) {
            continue;
        }
        let space = Space { size, ..Space::default() };
        let flood = Flood { constants, units: &by_result, space, pending: vec![(unit.result, axis)] };
        if let Some(space) = flood.run().filter(|space| space.axes.keys().all(|value| !taken.contains(value))) {
            taken.extend(space.axes.keys().copied());
            spaces.push(space);
        }
    }
    spaces
}

/// The axis of the result along which a unit's own weight has its innermost channels, or a table its rows.
fn channel_axis(unit: &Unit) -> Option<usize> {
    let (side, _) = unit.weight().filter(|(_, view)| view.path.is_empty())?;
    match &unit.geometry {
        Geometry::Gather(gather) => {
            let &[axis] = &gather.offset_dims[..] else { return None };
            let (_, view) = unit.weight()?;
            (unit.is_embedding() && unit.result_type.dims()?[axis] == Some(view.rows())).then_some(axis)
        }
        Geometry::Convolution(convolution) if convolution.feature_groups > 1 || convolution.batch_groups > 1 => None,
        Geometry::Convolution(_) | Geometry::Dot(_) => unit.result_channels(side).last().copied(),
    }
}

/// Each method gives `None` where the space cannot be rotated.
struct Flood<'a> {
    constants: &'a Constants<'a>,
    /// By their results.
    units: &'a HashMap<Value, &'a Unit>,
    space: Space,
    pending: Vec<(Value, usize)>,
}

impl Flood<'_> {
    fn run(mut self) -> Option<Space> {
        let index = self.constants.index;
        while let Some((value, axis)) = self.pending.pop() {
            match self.space.axes.insert(value, axis) {
                Some(known) if known == axis => continue,
                Some(_) => return None,
                None => {}
            }
            if !index.ty(value).is_float() || !index.ty(value).dims()?[axis]?.is_multiple_of(self.space.size) {
                return None;
            }
            self.follow_definition(value, axis)?;
            let mut readers: Vec<_> = index.readers(value).collect();
            readers.dedup_by_key(|op| std::ptr::from_ref(*op));
            for op in readers {
                self.follow_reader(op, value, axis)?;
            }
        }
        (!self.space.writers.is_empty() && !self.space.readers.is_empty()).then_some(self.space)
    }

    fn unit_with_weight(&self, op: &Operation) -> Option<&Unit> {
        self.units.get(op.results.first()?).copied().filter(|unit| unit.weight().is_some())
    }

    fn follow_definition(&mut self, value: Value, axis: usize) -> Option<()> {
        let op = self.constants.index.definition(value)?;
        let Some(unit) = self.unit_with_weight(op) else { return self.pass_through(op, value, axis) };
        let writer = (channel_axis(unit)? == axis).then_some(unit.id)?;
        self.space.writers.push(writer);
        Some(())
    }

    fn follow_reader(&mut self, op: &Operation, value: Value, axis: usize) -> Option<()> {
        if self.unit_with_weight(op).is_some() {
            return self.add_reader(op, value, axis, None);
        }
        if self.is_sum_over(op, axis) || self.is_sum_of_squares(op, value, axis) {
            return Some(());
        }
        match self.norm_gain(op, value, axis) {
            Some((scale, bypass)) => {
                self.space.bypassed.push(bypass);
                self.follow_gain(op.results[0], axis, &Gain { shift: vec![0.0; scale.len()], scale })
            }
            None => self.pass_through(op, value, axis),
        }
    }

    fn pass_through(&mut self, op: &Operation, value: Value, axis: usize) -> Option<()> {
        for (other, other_axis) in passage::alike(self.constants, op, value, axis, self.space.size)? {
            let is_operand = op.operands.contains(&other);
            if is_operand && other != value && is_uniform(self.constants, other, other_axis) {
                continue;
            }
            if is_operand && self.constants.is_plain(self.constants.before_broadcasts(other)?.0) {
                let constant = (op.results[0], other, other_axis);
                if !self.space.constants.contains(&constant) {
                    self.space.constants.push(constant);
                }
                continue;
            }
            self.pending.push((other, other_axis));
        }
        Some(())
    }

    fn add_reader(&mut self, op: &Operation, value: Value, axis: usize, gain: Option<Gain>) -> Option<()> {
        let unit = self.unit_with_weight(op)?;
        let (Geometry::Dot(dot), (side, view)) = (&unit.geometry, unit.weight()?) else { return None };
        let summed = &dot.contracting[1 - side];
        let is_plain = view.path.is_empty() && dot.batching[0].is_empty() && op.operands[1 - side] == value;
        if !is_plain || summed.last() != Some(&axis) || (gain.is_some() && summed.len() > 1) {
            return None;
        }
        self.space.readers.push(Reader { unit: unit.id, gain });
        Some(())
    }

    /// The basis keeps sums.
    fn is_sum_over(&self, op: &Operation, axis: usize) -> bool {
        let axes = op.attribute("dimensions").and_then(Attribute::as_axes);
        passage::is_sum(op) && axes.is_some_and(|axes| axes.contains(&axis))
    }

    fn is_sum_of_squares(&self, op: &Operation, value: Value, axis: usize) -> bool {
        let index = self.constants.index;
        let is_square = match (op.stablehlo(), &op.operands[..]) {
            ("multiply", &[left, right]) => left == right,
            ("power", &[base, exponent]) => base == value && self.constants.uniform(exponent) == Some(2.0),
            _ => op.name == "chlo.square",
        };
        if !is_square {
            return false;
        }
        let mut squares = op.results[0];
        while let Some(convert) = index.only_reader(squares).filter(|op| op.stablehlo() == "convert") {
            squares = convert.results[0];
        }
        index.readers(squares).all(|reader| self.is_sum_over(reader, axis))
    }

    /// The factor of each channel, if `op` multiplies `value` by one, and how to leave it out.
    fn norm_gain(&self, op: &Operation, value: Value, axis: usize) -> Option<(Vec<f32>, (Value, Value))> {
        let other = other_factor(op, value).filter(|&other| !is_uniform(self.constants, other, axis))?;
        if let Some(scale) = self.constants.per_channel(other, &[axis]) {
            return Some((scale, (op.results[0], value)));
        }
        // Flax multiplies the gain by the reciprocal of the deviation first.
        let index = self.constants.index;
        let product = index.definition(other).filter(|_| index.only_reader(other).is_some())?;
        let &per_row = product.operands.iter().find(|&&operand| is_uniform(self.constants, operand, axis))?;
        Some((self.constants.per_channel(other_factor(product, per_row)?, &[axis])?, (other, per_row)))
    }

    /// `value` would be `gain` applied to one of the space. It may only be moved on its way to the readers.
    fn follow_gain(&mut self, value: Value, axis: usize, gain: &Gain) -> Option<()> {
        let index = self.constants.index;
        for op in index.readers(value) {
            if self.unit_with_weight(op).is_some() {
                self.add_reader(op, value, axis, Some(gain.clone()))?;
            } else if let Some(shift) = self.constant_addend(op, value, axis) {
                self.space.bypassed.push((op.results[0], value));
                let shift = shift.iter().zip(&gain.shift).map(|(new, old)| new + old).collect();
                self.follow_gain(op.results[0], axis, &Gain { scale: gain.scale.clone(), shift })?;
            } else if (op.is_data_movement() || op.stablehlo() == "convert") && op.operands[0] == value {
                let alike = passage::alike(self.constants, op, value, axis, gain.scale.len())?;
                let &(moved, moved_axis) = alike.iter().find(|(other, _)| *other == op.results[0])?;
                if index.ty(moved).dims()?[moved_axis] != Some(gain.scale.len()) {
                    return None;
                }
                self.follow_gain(moved, moved_axis, gain)?;
            } else {
                return None;
            }
        }
        Some(())
    }

    fn constant_addend(&self, op: &Operation, value: Value, axis: usize) -> Option<Vec<f32>> {
        let ("add", &[left, right]) = (op.stablehlo(), &op.operands[..]) else { return None };
        self.constants.per_channel(if left == value { right } else { left }, &[axis])
    }
}

fn other_factor(op: &Operation, value: Value) -> Option<Value> {
    let ("multiply", &[left, right]) = (op.stablehlo(), &op.operands[..]) else { return None };
    Some(if left == value { right } else { left })
}
