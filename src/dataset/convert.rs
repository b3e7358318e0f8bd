//! Brings data to the element type that a model declares, where that keeps its meaning.

use crate::error::{Result, bail, error};
use crate::ir::{Scalar, Tensor};

/// Floats stay floats and integers stay integers: a mix-up of the two is a sign of wrong data.
pub fn is_convertible(from: Scalar, to: Scalar) -> bool {
    let kind = |scalar| (matches!(scalar, Scalar::Float(_)), matches!(scalar, Scalar::Complex(_)));
    kind(from) == kind(to)
}

/// `tensor` with elements of type `scalar`. Floats round; a value out of range is an error.
pub fn convert(tensor: Tensor, scalar: Scalar) -> Result<Tensor> {
    let (from, shape) = (tensor.scalar(), tensor.shape());
    match (from, scalar) {
        _ if from == scalar => Ok(tensor),
        _ if !is_convertible(from, scalar) => Err(error!("the data is {from}, but the model takes {scalar}")
            .help("save the values as the model takes them, after any preprocessing")),
        (Scalar::Complex(from), Scalar::Complex(to)) => {
            let parts = (0..2 * tensor.len()).map(|index| to.encode(from.decode(tensor.bits_at(index))));
            Ok(Tensor::from_bits(scalar, shape, parts))
        }
        (Scalar::Float(kind), Scalar::F32) if kind.bits() < 32 => Ok(Tensor::new(shape, tensor.to_f32().into_owned())),
        _ => {
            tensor.numbers().try_for_each(|number| check_range(number, scalar))?;
            Ok(match scalar {
                Scalar::F32 => Tensor::new(shape, tensor.to_f32().into_owned()),
                Scalar::Float(_) => Tensor::from_numbers(scalar, shape, tensor.numbers()),
                _ => Tensor::from_bits(scalar, shape, tensor.integers().map(i64::cast_unsigned)),
            })
        }
    }
}

pub fn check_range(number: f64, scalar: Scalar) -> Result<()> {
    let fits = match scalar {
        Scalar::Float(kind) | Scalar::Complex(kind) => !number.is_finite() || number.abs() <= kind.largest(),
        _ => {
            let count = 2f64.powi(scalar.bits() as i32);
            let lowest = if scalar.is_unsigned() { 0.0 } else { -count / 2.0 };
            number.fract() == 0.0 && (lowest..lowest + count).contains(&number)
        }
    };
    if !fits {
        bail!("the value {number:?} does not fit the model's type {scalar}");
    }
    Ok(())
}
