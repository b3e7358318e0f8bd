//! Puts a changed matrix in the place of a unit's weight.

use ndarray::Array2;

use crate::error::{Result, error};
use crate::ir::{Builder, Operation, Scalar, Tensor, inverse_permutation, pick};
use crate::model::Constants;
use crate::model::units::{Transform, Unit};

/// With a row for each summed index.
pub fn load(constants: &Constants, unit: &Unit) -> Result<Array2<f32>> {
    let (_, view) = unit.weight().ok_or_else(|| error!("{} has no weight to rotate", unit.name))?;
    Ok(view.load(constants)?.columns(0..view.channels()).view().to_owned())
}

/// `matrix` as it rests until [`replace`] needs it: in a file, if the weight of `unit` is in one.
pub fn at_rest(constants: &Constants, unit: &Unit, matrix: Array2<f32>) -> Tensor {
    let pager = unit.weight().and_then(|(_, view)| constants.origin(view.value)).and_then(Tensor::pager);
    let shape = [matrix.nrows(), matrix.ncols()];
    Tensor::new(&shape, matrix.into_iter().collect()).parked(pager)
}

pub fn replace(builder: &mut Builder, op: &mut Operation, unit: &Unit, matrix: &Tensor) {
    let Some((side, view)) = unit.weight() else { return };
    let order = view.matrix_order();
    let stored = builder.constant(matrix.clone().reshaped(&pick(&view.shape, &order)));
    let weight = builder.transpose(stored, &inverse_permutation(&order));
    op.operands[side] = builder.convert(weight, unit.operands[side].ty.scalar().unwrap_or(Scalar::F32));
    Transform::Rotation.record_on(op);
}
