//! Rotates spaces by changing the weights and constants around them. The function gains no operation but a bias.

use std::collections::{BTreeMap, HashMap, HashSet};

use ndarray::{Array1, Array2, ArrayView1, Axis};

use super::basis::{mean_preserving, rotate_rows, rotate_runs};
use super::space::{Gain, Space};
use super::weights;
use crate::choice::Choice;
use crate::error::{Result, error};
use crate::ir::{self, Attribute, Builder, Function, Operation, Tensor, Value, inverse_permutation, other_axes};
use crate::limits::check_cancelled;
use crate::model::Constants;
use crate::model::units::{Unit, UnitId, marks};
use crate::options::spec::Rotate;

/// What happens to one weight.
#[derive(Clone, Default, PartialEq)]
struct Change {
    /// The size of the rotation of its rows, and the gain that they take first.
    rows: Option<(usize, Option<Gain>)>,
    /// The size of that of its channels.
    channels: Option<usize>,
}

#[derive(Clone)]
struct NewWeight {
    matrix: Tensor,
    /// What the offset of a norm becomes.
    bias: Option<Vec<f32>>,
}

/// A constant before it is broadcast, and where its axes go.
struct NewConstant {
    replaces: Value,
    data: Tensor,
    axes: Vec<usize>,
}

#[derive(Default)]
pub struct Edits {
    weights: BTreeMap<UnitId, NewWeight>,
    /// By the result of the operation that reads them.
    constants: HashMap<Value, Vec<NewConstant>>,
    bypassed: HashMap<Value, Value>,
    readers: HashSet<UnitId>,
}

impl Edits {
    pub fn of(constants: &Constants, units: &[Unit], spaces: &[Space]) -> Result<Self> {
        let (mut edits, mut bases) = (Self::default(), HashMap::new());
        let mut changes: BTreeMap<UnitId, Change> = BTreeMap::new();
        for space in spaces {
            let basis = bases.entry(space.size).or_insert_with(|| mean_preserving(space.size));
            for &(reader, constant, axis) in &space.constants {
                edits.constants.entry(reader).or_default().push(rotated_constant(constants, constant, axis, basis)?);
            }
            edits.bypassed.extend(space.bypassed.iter().copied());
            for reader in &space.readers {
                edits.readers.insert(reader.unit);
                changes.entry(reader.unit).or_default().rows = Some((space.size, reader.gain.clone()));
            }
            for &writer in &space.writers {
                let change = changes.entry(writer).or_default();
                // The rows of a table's matrix are what a lookup gives.
                if units[writer].is_gather() {
                    change.rows = Some((space.size, None));
                } else {
                    change.channels = Some(space.size);
                }
            }
        }

        for (&unit, change) in &changes {
            check_cancelled()?;
            // Entry points and calls that share a weight go on sharing it.
            let is_twin =
                |other: &UnitId| units[*other].weight_id == units[unit].weight_id && changes[other] == *change;
            let new = match edits.weights.iter().find(|(other, _)| is_twin(other)) {
                Some((_, known)) => known.clone(),
                None => rotated_weight(constants, &units[unit], change, &bases)?,
            };
            edits.weights.insert(unit, new);
        }
        Ok(edits)
    }

    pub fn apply(self, function: &mut Function, units: &[Unit], mode: Rotate) -> Result<()> {
        let by_result: HashMap<_, _> =
            self.weights.iter().map(|(&unit, new)| (units[unit].result, (&units[unit], new))).collect();
        function.rewrite(|builder, mut op| {
            let result = op.results.first();
            if let Some(&(unit, new)) = result.and_then(|result| by_result.get(result)) {
                if self.readers.contains(&unit.id) {
                    op.set(marks::ROTATED, Attribute::string(mode.name()));
                }
                emit_unit(builder, op, unit, new);
                return Ok(());
            }
            for new in result.and_then(|result| self.constants.get(result)).into_iter().flatten() {
                let stored = builder.constant(new.data.clone());
                let spread = builder.broadcast_like(stored, &new.axes, new.replaces);
                for operand in op.operands.iter_mut().filter(|operand| **operand == new.replaces) {
                    *operand = spread;
                }
            }
            builder.push(op);
            Ok(())
        })?;
        function.replace_uses(&self.bypassed);
        ir::finish_pass("rotate", function)
    }
}

fn emit_unit(builder: &mut Builder, mut op: Operation, unit: &Unit, new: &NewWeight) {
    weights::replace(builder, &mut op, unit, &new.matrix);
    let (Some(bias), Some((side, _))) = (&new.bias, unit.weight()) else { return builder.push(op) };
    let product = builder.values.add(builder.ty(unit.result));
    op.results[0] = product;
    builder.push(op);
    let sum = builder.per_channel(
        "stablehlo.add",
        product,
        &unit.result_channels(side),
        bias.iter().map(|&number| number.into()),
    );
    builder.define(unit.result, sum);
}

fn rotated_weight(
    constants: &Constants,
    unit: &Unit,
    change: &Change,
    bases: &HashMap<usize, Array2<f32>>,
) -> Result<NewWeight> {
    let (mut matrix, mut bias) = (weights::load(constants, unit)?, None);
    if let Some((size, gain)) = &change.rows {
        if let Some(Gain { scale, shift }) = gain {
            bias = shift.iter().any(|&number| number != 0.0).then(|| offset_at_output(shift, &matrix));
            matrix *= &ArrayView1::from(scale).insert_axis(Axis(1));
        }
        matrix = rotate_rows(matrix.view(), bases[size].view());
    }
    if let Some(size) = &change.channels {
        let rotated = rotate_runs(&matrix.iter().copied().collect::<Vec<_>>(), bases[size].view());
        matrix = Array2::from_shape_vec(matrix.dim(), rotated).expect("a rotation keeps the count");
        bias = bias.map(|bias| rotate_runs(&bias, bases[size].view()));
    }
    Ok(NewWeight { matrix: weights::at_rest(constants, unit, matrix), bias })
}

fn offset_at_output(shift: &[f32], matrix: &Array2<f32>) -> Vec<f32> {
    let mut sums = Array1::zeros(matrix.ncols());
    for (&shift, row) in shift.iter().zip(matrix.outer_iter()) {
        sums.scaled_add(shift, &row);
    }
    sums.to_vec()
}

fn rotated_constant(constants: &Constants, value: Value, axis: usize, basis: &Array2<f32>) -> Result<NewConstant> {
    let unusual = || error!("a constant does not have the channels that it is rotated along");
    let (source, axes) = constants.before_broadcasts(value).ok_or_else(unusual)?;
    let own_axis = axes.iter().position(|&position| position == axis).ok_or_else(unusual)?;
    let order = [other_axes(axes.len(), &[own_axis]), vec![own_axis]].concat();
    let runs = constants.get(source)?.transposed(&order);
    let rotated = Tensor::from_f32(runs.scalar(), runs.shape(), rotate_runs(&runs.to_f32(), basis.view()));
    Ok(NewConstant { replaces: value, data: rotated.transposed(&inverse_permutation(&order)), axes })
}
