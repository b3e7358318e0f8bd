//! Brings data to the element type that a model declares, where that keeps its meaning.

use crate::error::{Result, bail, error};
use crate::ir::{FloatKind, Scalar, Tensor};
use crate::solve::CEILING;

/// Floats stay floats and integers stay integers: a mix-up of the two is a sign of wrong data.
pub fn is_convertible(from: Scalar, to: Scalar) -> bool {
    let kind = |scalar| (matches!(scalar, Scalar::Float(_)), matches!(scalar, Scalar::Complex(_)));
    kind(from) == kind(to)
}

/// `tensor` with elements of type `scalar`. Floats round; a value out of range is an error.
pub fn convert(tensor: Tensor, scalar: Scalar) -> Result<Tensor> {
    let (from, shape) = (tensor.scalar(), tensor.shape());
    if from == scalar {
        return Ok(tensor);
    }
    if !is_convertible(from, scalar) {
        return Err(error!("the data is {from}, but the model takes {scalar}")
            .help("save the values as the model takes them, after any preprocessing"));
    }
    if let (Scalar::Complex(from), Scalar::Complex(to)) = (from, scalar) {
        let parts = (0..2 * tensor.len()).map(|index| to.encode(from.decode(tensor.bits_at(index))));
        return Ok(Tensor::from_bits(scalar, shape, parts));
    }
    let is_widened = scalar == Scalar::F32 && from.bits() < 32;
    if !is_widened {
        for number in tensor.numbers() {
            check_range(number, scalar)?;
        }
    }
    Ok(match scalar {
        Scalar::F32 => Tensor::new(shape, tensor.to_f32().into_owned()),
        Scalar::Float(_) => Tensor::from_numbers(scalar, shape, tensor.numbers()),
        _ => Tensor::from_bits(scalar, shape, tensor.integers().map(i64::cast_unsigned)),
    })
}

pub fn check_range(number: f64, scalar: Scalar) -> Result<()> {
    let fits = match scalar {
        Scalar::Float(kind) | Scalar::Complex(kind) => {
            !number.is_finite() || number.abs() <= kind.largest() || stands_for_infinity(number, kind)
        }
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

/// Masks hold values such as -1e9 or a wider type's least value. JAX and PyTorch round them to an infinity.
fn stands_for_infinity(number: f64, kind: FloatKind) -> bool {
    const MILDEST_MASK: f64 = -1e5;
    let has_infinity = kind.decode(kind.encode(f64::NEG_INFINITY)).is_infinite();
    has_infinity && (number <= MILDEST_MASK || number >= f64::from(CEILING))
}
