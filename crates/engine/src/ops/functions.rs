//! The elementwise functions of StableHLO and CHLO, each on integers, reals and complex numbers.

use num_complex::Complex64;

use super::{complex, special};
use crate::kernels::lanes::Lane;
use quantize_ir::Scalar;

/// A function of one operand ignores the second.
pub struct Function {
    pub name: &'static str,
    pub operands: usize,
    pub integer: Option<fn(i64, i64, Scalar) -> i64>,
    pub real: Option<fn(f64, f64) -> f64>,
    pub complex: Option<fn(Complex64, Complex64) -> Complex64>,
    /// The vector instructions that compute `real` and `integer`, where there are any.
    pub real_lane: Option<&'static Lane>,
    pub integer_lane: Option<&'static Lane>,
}

const fn unary(name: &'static str) -> Function {
    Function { name, operands: 1, integer: None, real: None, complex: None, real_lane: None, integer_lane: None }
}

const fn binary(name: &'static str) -> Function {
    Function { operands: 2, ..unary(name) }
}

impl Function {
    pub fn named(name: &str) -> Option<&'static Self> {
        FUNCTIONS.iter().find(|function| function.name == name)
    }

    const fn integer(self, integer: fn(i64, i64, Scalar) -> i64) -> Self {
        Self { integer: Some(integer), ..self }
    }

    const fn real(self, real: fn(f64, f64) -> f64) -> Self {
        Self { real: Some(real), ..self }
    }

    const fn complex(self, complex: fn(Complex64, Complex64) -> Complex64) -> Self {
        Self { complex: Some(complex), ..self }
    }

    /// The instruction for the rule that was given last.
    const fn by(self, lane: &'static Lane) -> Self {
        if self.real.is_some() {
            Self { real_lane: Some(lane), ..self }
        } else {
            Self { integer_lane: Some(lane), ..self }
        }
    }
}

#[rustfmt::skip]
static FUNCTIONS: &[Function] = &[
    binary("add").integer(|a, b, _| a.wrapping_add(b)).by(&Lane::AddIntegers)
        .real(|a, b| a + b).by(&Lane::Add).complex(|a, b| a + b),
    binary("subtract").integer(|a, b, _| a.wrapping_sub(b)).by(&Lane::SubtractIntegers)
        .real(|a, b| a - b).by(&Lane::Subtract).complex(|a, b| a - b),
    binary("multiply").integer(|a, b, _| a.wrapping_mul(b)).by(&Lane::MultiplyIntegers)
        .real(|a, b| a * b).by(&Lane::Multiply).complex(|a, b| a * b),
    binary("divide").integer(divide).real(|a, b| a / b).by(&Lane::Divide).complex(complex::divide),
    binary("remainder").integer(remainder).real(|a, b| a % b),
    binary("maximum").integer(|a, b, ty| if widened(a, ty) < widened(b, ty) { b } else { a }).by(&Lane::MaximumIntegers)
        .real(maximum).by(&Lane::Maximum).complex(|a, b| if (a.re, a.im) > (b.re, b.im) { a } else { b }),
    binary("minimum").integer(|a, b, ty| if widened(a, ty) < widened(b, ty) { a } else { b }).by(&Lane::MinimumIntegers)
        .real(|a, b| -maximum(-a, -b)).by(&Lane::Minimum).complex(|a, b| if (a.re, a.im) < (b.re, b.im) { a } else { b }),
    binary("power").integer(power).real(libm::pow).by(&Lane::Power).complex(complex::power),
    binary("atan2").real(libm::atan2).complex(complex::atan2),
    binary("complex").complex(|a, b| Complex64::new(a.re, b.re)),
    binary("and").integer(|a, b, _| a & b).by(&Lane::And),
    binary("or").integer(|a, b, _| a | b).by(&Lane::Or),
    binary("xor").integer(|a, b, _| a ^ b).by(&Lane::Xor),
    binary("shift_left").integer(|a, b, ty| shift(b, ty).map_or(0, |by| a << by)),
    binary("shift_right_logical").integer(|a, b, ty| shift(b, ty).map_or(0, |by| (bits(a, ty) >> by) as i64)),
    binary("shift_right_arithmetic")
        .integer(|a, b, ty| a << (64 - ty.bits()) >> (64 - ty.bits()) >> shift(b, ty).unwrap_or(63)),
    binary("mulhi").integer(|a, b, ty| (widened(a, ty).wrapping_mul(widened(b, ty)) >> ty.bits()) as i64),
    binary("zeta").real(special::zeta),
    binary("polygamma").real(special::polygamma),

    unary("not").integer(|a, _, ty| if ty == Scalar::Bool { a ^ 1 } else { !a }).by(&Lane::Not),
    unary("popcnt").integer(|a, _, ty| bits(a, ty).count_ones().into()),
    unary("count_leading_zeros").integer(|a, _, ty| (bits(a, ty).leading_zeros() + ty.bits() - 64).into()),
    unary("negate").integer(|a, _, _| a.wrapping_neg()).real(|a, _| -a).by(&Lane::Negate).complex(|a, _| -a),
    unary("abs").integer(|a, _, ty| widened(a, ty).abs() as i64)
        .real(|a, _| a.abs()).by(&Lane::Abs).complex(|a, _| libm::hypot(a.re, a.im).into()),
    unary("sign").integer(|a, _, ty| widened(a, ty).signum() as i64)
        .real(|a, _| if a == 0.0 { a } else { a.signum() }).complex(|a, _| complex::sign(a)),
    unary("square").integer(|a, _, _| a.wrapping_mul(a)).by(&Lane::MultiplyIntegers)
        .real(|a, _| a * a).by(&Lane::Multiply).complex(|a, _| a * a),
    unary("real").real(|a, _| a).by(&Lane::Copy).complex(|a, _| a.re.into()),
    unary("imag").real(|_, _| 0.0).complex(|a, _| a.im.into()),
    unary("conj").real(|a, _| a).by(&Lane::Copy).complex(|a, _| a.conj()),
    unary("is_finite").real(|a, _| a.is_finite().into()),
    unary("is_inf").real(|a, _| a.is_infinite().into()),
    unary("is_pos_inf").real(|a, _| (a == f64::INFINITY).into()),
    unary("is_neg_inf").real(|a, _| (a == f64::NEG_INFINITY).into()),
    unary("floor").real(|a, _| a.floor()).by(&Lane::Floor),
    unary("ceil").real(|a, _| a.ceil()).by(&Lane::Ceil),
    unary("round_nearest_even").real(|a, _| a.round_ties_even()).by(&Lane::RoundEven),
    unary("round_nearest_afz").real(|a, _| a.round()),
    unary("sqrt").real(|a, _| a.sqrt()).by(&Lane::Sqrt).complex(|a, _| complex::sqrt(a)),
    unary("rsqrt").real(|a, _| 1.0 / a.sqrt()).complex(|a, _| complex::divide(Complex64::ONE, complex::sqrt(a))),
    unary("cbrt").real(|a, _| libm::cbrt(a)).complex(|a, _| a.cbrt()),
    unary("exponential").real(|a, _| libm::exp(a)).by(&Lane::Exp).complex(|a, _| a.exp()),
    unary("exp2").real(|a, _| libm::exp2(a)).by(&Lane::Exp2).complex(|a, _| a.exp2()),
    unary("exponential_minus_one").real(|a, _| libm::expm1(a)).complex(|a, _| complex::exp_minus_one(a)),
    unary("log").real(|a, _| libm::log(a)).by(&Lane::Log).complex(|a, _| a.ln()),
    unary("log2").real(|a, _| libm::log2(a)).by(&Lane::Log2).complex(|a, _| a.log2()),
    unary("log_plus_one").real(|a, _| libm::log1p(a)).complex(|a, _| complex::log_plus_one(a)),
    unary("logistic").real(|a, _| 1.0 / (1.0 + libm::exp(-a))).by(&Lane::Logistic)
        .complex(|a, _| complex::divide(Complex64::ONE, 1.0 + (-a).exp())),
    unary("sine").real(|a, _| libm::sin(a)).complex(|a, _| a.sin()),
    unary("cosine").real(|a, _| libm::cos(a)).complex(|a, _| a.cos()),
    unary("tan").real(|a, _| libm::tan(a)).complex(|a, _| complex::rotated(complex::tanh, a)),
    unary("sinh").real(|a, _| libm::sinh(a)).by(&Lane::Call(special::single_sinh)).complex(|a, _| a.sinh()),
    unary("cosh").real(|a, _| libm::cosh(a)).by(&Lane::Call(special::single_cosh)).complex(|a, _| a.cosh()),
    unary("tanh").real(|a, _| libm::tanh(a)).by(&Lane::Tanh).complex(|a, _| complex::tanh(a)),
    unary("asin").real(|a, _| libm::asin(a)).complex(|a, _| complex::asin(a)),
    unary("acos").real(|a, _| libm::acos(a)).complex(|a, _| complex::acos(a)),
    unary("atan").real(|a, _| libm::atan(a)).complex(|a, _| complex::rotated(complex::atanh, a)),
    unary("asinh").real(|a, _| libm::asinh(a)).complex(|a, _| complex::rotated(complex::asin, a)),
    unary("acosh").real(|a, _| if a < 1.0 { f64::NAN } else { libm::acosh(a) }).complex(|a, _| complex::acosh(a)),
    unary("atanh").real(|a, _| libm::atanh(a)).complex(|a, _| complex::atanh(a)),
    unary("erf").real(|a, _| libm::erf(a)).by(&Lane::Erf),
    unary("erfc").real(|a, _| libm::erfc(a)).by(&Lane::Erfc),
    unary("erf_inv").real(|a, _| special::erf_inverse(a)),
    unary("lgamma").real(|a, _| libm::lgamma(a)),
    unary("digamma").real(|a, _| special::digamma(a)),
    unary("bessel_i1e").real(|a, _| special::scaled_bessel_i1(a)),
];

/// The number that an integer stands for, which differs for large `ui64`.
pub fn widened(value: i64, ty: Scalar) -> i128 {
    if ty.is_unsigned() { (value as u64).into() } else { value.into() }
}

fn bits(value: i64, ty: Scalar) -> u64 {
    value as u64 & u64::MAX >> (64 - ty.bits())
}

fn shift(count: i64, ty: Scalar) -> Option<u32> {
    u32::try_from(count).ok().filter(|&count| count < ty.bits())
}

/// Division by zero gives all ones, as in XLA.
fn divide(a: i64, b: i64, ty: Scalar) -> i64 {
    widened(a, ty).checked_div(widened(b, ty)).unwrap_or(-1) as i64
}

fn remainder(a: i64, b: i64, ty: Scalar) -> i64 {
    widened(a, ty).checked_rem(widened(b, ty)).map_or(a, |rest| rest as i64)
}

fn power(base: i64, exponent: i64, ty: Scalar) -> i64 {
    if widened(exponent, ty) < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    (0..64).rev().fold(1i64, |result, bit| {
        result.wrapping_mul(result).wrapping_mul(if exponent >> bit & 1 == 1 { base } else { 1 })
    })
}

fn maximum(a: f64, b: f64) -> f64 {
    if a.is_nan() || b.is_nan() { f64::NAN } else { std::cmp::max_by(a, b, f64::total_cmp) }
}
