//! Functions of `f32` without branches, written so that the compiler vectorises loops over them.
//!
//! Each is within 3 units in the last place of the exact value, and `erfc` within 6.

use super::simd::{Vector, mul_add};

/// `ln 2` in two parts; multiples of the first are exact.
const LN_2: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];

/// `coefficients` start with the highest power.
#[inline(always)]
fn polynomial<V: Vector, const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[0];
    for coefficient in &coefficients[1..] {
        sum = mul_add::<V>(sum, x, *coefficient);
    }
    sum
}

/// Adding this leaves the nearest integer in the low bits.
const ROUNDER: f32 = 12_582_912.0;

#[inline(always)]
pub fn exp<V: Vector>(x: f32) -> f32 {
    // Subnormal results are slow on some processors. They become zero, as they do in XLA.
    let vanishes = x < -87.33;
    let x = bounded_exponent(x, vanishes, 89.0);
    let shifted = mul_add::<V>(x, std::f32::consts::LOG2_E, ROUNDER);
    let whole = shifted - ROUNDER;
    let rest = mul_add::<V>(whole, -LN_2[1], mul_add::<V>(whole, -LN_2[0], x));
    let result = scaled_exp::<V>(shifted, rest);
    if vanishes { 0.0 } else { result }
}

/// Exact for whole numbers.
#[inline(always)]
pub fn exp2<V: Vector>(x: f32) -> f32 {
    let vanishes = x < -126.0;
    let x = bounded_exponent(x, vanishes, 129.0);
    let shifted = x + ROUNDER;
    let rest = (x - (shifted - ROUNDER)) * std::f32::consts::LN_2;
    let result = scaled_exp::<V>(shifted, rest);
    if vanishes { 0.0 } else { result }
}

#[inline(always)]
fn bounded_exponent(x: f32, vanishes: bool, highest: f32) -> f32 {
    if vanishes {
        0.0
    } else if x > highest {
        highest
    } else {
        x
    }
}

/// `2^n * e^rest` for a small `rest`, where `shifted` is `n + ROUNDER`.
#[inline(always)]
fn scaled_exp<V: Vector>(shifted: f32, rest: f32) -> f32 {
    let series = [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let power = shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
    // Two factors reach infinity.
    let two_to = |power: i32| f32::from_bits((power.wrapping_add(127) << 23) as u32);
    polynomial::<V, _>(rest, series) * two_to(power >> 1) * two_to(power - (power >> 1))
}

#[inline(always)]
pub fn log<V: Vector>(x: f32) -> f32 {
    let (power, fraction) = split(x);
    let small = log_plus_one::<V>(fraction, power * LN_2[1]);
    or_special_log(x, mul_add::<V>(power, LN_2[0], small))
}

/// Exact for powers of two.
#[inline(always)]
pub fn log2<V: Vector>(x: f32) -> f32 {
    let (power, fraction) = split(x);
    or_special_log(x, mul_add::<V>(log_plus_one::<V>(fraction, 0.0), std::f32::consts::LOG2_E, power))
}

/// The whole `power` and the small `fraction` for which `x` is `2^power * (1 + fraction)`.
#[inline(always)]
fn split(x: f32) -> (f32, f32) {
    let is_subnormal = x < f32::MIN_POSITIVE;
    let bits = (if is_subnormal { x * 8_388_608.0 } else { x }).to_bits() as i32;
    let power = bits.wrapping_sub(std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let fraction = f32::from_bits(bits.wrapping_sub(power << 23) as u32) - 1.0;
    (power as f32 - if is_subnormal { 23.0 } else { 0.0 }, fraction)
}

/// `ln(1 + fraction) + correction`, where both are small.
#[inline(always)]
fn log_plus_one<V: Vector>(fraction: f32, correction: f32) -> f32 {
    // ln(1 + f) = 2 atanh(s), where s = f / (2 + f), and 2s = f - sf.
    let s = fraction / (2.0 + fraction);
    let tail = s * s * polynomial::<V, _>(s * s, [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0]);
    mul_add::<V>(s, tail - fraction, correction) + fraction
}

/// `logarithm` if `x` is positive and finite, and else what every logarithm of `x` is.
#[inline(always)]
fn or_special_log(x: f32, logarithm: f32) -> f32 {
    let special = if x == 0.0 {
        f32::NEG_INFINITY
    } else if x > 0.0 {
        x
    } else {
        f32::NAN
    };
    if (x > 0.0) & (x < f32::INFINITY) { logarithm } else { special }
}

#[inline(always)]
pub fn tanh<V: Vector>(x: f32) -> f32 {
    let (size, square) = (x.abs(), x * x);
    let series = [
        -929_569.0 / 638_512_875.0,
        21_844.0 / 6_081_075.0,
        -1382.0 / 155_925.0,
        62.0 / 2835.0,
        -17.0 / 315.0,
        2.0 / 15.0,
        -1.0 / 3.0,
    ];
    let near = mul_add::<V>(size * square, polynomial::<V, _>(square, series), size);
    let far = 1.0 - 2.0 / (exp::<V>(2.0 * size) + 1.0);
    (if size < 0.55 { near } else { far }).copysign(x)
}

#[inline(always)]
pub fn logistic<V: Vector>(x: f32) -> f32 {
    let small = exp::<V>(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

#[inline(always)]
pub fn erf<V: Vector>(x: f32) -> f32 {
    // Least-squares fits: of erf(x)/x - 1 in x² below 1, and of ln erfc(x) in x - 1 from 1 to 4.
    const NEAR: [f32; 7] =
        [7.933392e-05, -0.00080348185, 0.0051912153, -0.026855398, 0.11283626, -0.3761263, 0.12837917];
    const FAR: [f32; 8] =
        [-2.05724e-05, 0.00028448546, -0.0020035054, 0.0100398585, -0.04156104, -0.84310746, -2.6389675, -1.8496056];
    let size = if x.abs() > 4.0 { 4.0 } else { x.abs() };
    let near = mul_add::<V>(size, polynomial::<V, _>(size * size, NEAR), size);
    let far = 1.0 - exp::<V>(polynomial::<V, _>(size - 1.0, FAR));
    (if size < 1.0 { near } else { far }).copysign(x)
}

#[inline(always)]
pub fn erfc<V: Vector>(x: f32) -> f32 {
    // A least-squares fit of erfc(x) exp(x²) / t in t = 2 / (2 + x), for x from 0 to 10.1.
    const SCALED: [f32; 10] = [
        0.013229968,
        -0.06845074,
        0.04618275,
        0.09755567,
        -0.10293585,
        -0.17203711,
        0.14574245,
        0.5589434,
        0.68716097,
        0.51079136,
    ];
    let size = if x.abs() > 11.0 { 11.0 } else { x.abs() };
    let (t, square) = (2.0 / (2.0 + size), size * size);
    // The part of the square that rounding lost would otherwise be a large relative error.
    let head = f32::from_bits(size.to_bits() & 0xFFFF_F000);
    let lost = mul_add::<V>(size - head, size + head, mul_add::<V>(head, head, -square));
    let scaled = t * polynomial::<V, _>(t - 0.5, SCALED);
    let tail = exp::<V>(-square) * mul_add::<V>(scaled, -lost, scaled);
    if x < 0.0 { 2.0 - tail } else { tail }
}

#[inline(always)]
pub fn cube(x: f32) -> f32 {
    let x = f64::from(x);
    (x * x * x) as f32
}

/// Has the bits of a square or of [`cube`] where the exponent is 2 or 3.
pub fn power(x: f32, exponent: f32) -> f32 {
    match exponent {
        2.0 => x * x,
        3.0 => cube(x),
        _ => libm::pow(x.into(), exponent.into()) as f32,
    }
}
