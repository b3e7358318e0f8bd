//! The three types that plain code computes in, whatever type the elements are stored as.

use num_complex::{Complex32, Complex64};

use super::view::View;
use quantize_ir::{FloatKind, Scalar, Tensor};

/// `i64` stands for booleans and all integers, `f64` for all floats, and `Complex64` for the rest.
pub trait Number: Copy + Default + Send + Sync {
    /// The elements in row-major order.
    fn read(view: &View) -> Vec<Self>;

    /// Rounds or wraps `values` to `scalar`.
    fn write(scalar: Scalar, shape: &[usize], values: impl IntoIterator<Item = Self>) -> View;

    /// A step of a sum of type `scalar`.
    fn plus_product(self, a: Self, b: Self, scalar: Scalar) -> Self;
}

impl Number for i64 {
    fn read(view: &View) -> Vec<Self> {
        view.to_tensor().integers().collect()
    }

    fn write(scalar: Scalar, shape: &[usize], values: impl IntoIterator<Item = Self>) -> View {
        Tensor::from_bits(scalar, shape, values.into_iter().map(|value| wrapped(value, scalar) as u64)).into()
    }

    fn plus_product(self, a: Self, b: Self, _: Scalar) -> Self {
        self.wrapping_add(a.wrapping_mul(b))
    }
}

/// The value of an integer type that has the low bits of `value`. For `i1`, whether it is not zero.
pub fn wrapped(value: i64, scalar: Scalar) -> i64 {
    let unused = 64 - scalar.bits();
    match scalar {
        Scalar::Bool => i64::from(value != 0),
        _ if scalar.is_unsigned() => ((value as u64) << unused >> unused) as i64,
        _ => value << unused >> unused,
    }
}

/// The least and the greatest value of an integer type.
pub fn integer_range(scalar: Scalar) -> (i128, i128) {
    let count = 1i128 << scalar.bits();
    if scalar.is_unsigned() { (0, count - 1) } else { (-count / 2, count / 2 - 1) }
}

impl Number for f64 {
    fn read(view: &View) -> Vec<Self> {
        view.to_tensor().numbers().collect()
    }

    fn write(scalar: Scalar, shape: &[usize], values: impl IntoIterator<Item = Self>) -> View {
        if !scalar.is_integer() {
            return Tensor::from_numbers(scalar, shape, values).into();
        }
        let (least, greatest) = integer_range(scalar);
        i64::write(scalar, shape, values.into_iter().map(|value| (value as i128).clamp(least, greatest) as i64))
    }

    fn plus_product(self, a: Self, b: Self, _: Scalar) -> Self {
        self + a * b
    }
}

impl Number for Complex64 {
    fn read(view: &View) -> Vec<Self> {
        let Scalar::Complex(kind) = view.scalar() else {
            return f64::read(view).into_iter().map(Self::from).collect();
        };
        let tensor = view.to_tensor();
        let part = |index| kind.decode(tensor.bits_at(index));
        (0..tensor.len()).map(|index| Self::new(part(2 * index), part(2 * index + 1))).collect()
    }

    fn write(scalar: Scalar, shape: &[usize], values: impl IntoIterator<Item = Self>) -> View {
        let values = values.into_iter();
        let Scalar::Complex(kind) = scalar else { return f64::write(scalar, shape, values.map(|value| value.re)) };
        Tensor::from_bits(scalar, shape, values.flat_map(|value| [kind.encode(value.re), kind.encode(value.im)])).into()
    }

    fn plus_product(self, a: Self, b: Self, scalar: Scalar) -> Self {
        if scalar != Scalar::Complex(FloatKind::F32) {
            return self + a * b;
        }
        let [sum, a, b] = [self, a, b].map(|z| Complex32::new(z.re as f32, z.im as f32));
        let sum = sum + a * b;
        Self::new(sum.re.into(), sum.im.into())
    }
}
