//! Inputs for a model that has no samples.

use std::f64::consts::GOLDEN_RATIO;

use crate::ir::{Element, Scalar, Tensor, Type};

/// Floats between 0 and 1, which suit most domains. Integers are 1 and 0, which are valid tokens, positions and masks.
pub fn made_up_tensor(ty: &Type, shape: &[usize]) -> Tensor {
    /// Its square is still exact in a float.
    const PERIOD: usize = 65_521;
    let scalar = ty.element().and_then(Element::stored).unwrap_or(Scalar::F32);
    let number = |place: usize| {
        let fraction = (((place % PERIOD + 1) as f64).powi(2) * GOLDEN_RATIO).fract();
        if scalar.is_float() { fraction } else { f64::from(place == 0 || fraction > 0.25) }
    };
    Tensor::from_numbers(scalar, shape, (0..shape.iter().product()).map(number))
}
