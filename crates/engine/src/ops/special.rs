//! The special functions of CHLO that `libm` lacks.

use std::f64::consts::PI;

/// B₂, B₄ and so on.
const BERNOULLI: [f64; 8] =
    [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0, -3617.0 / 510.0];

pub fn erf_inverse(x: f64) -> f64 {
    if x.abs() <= 1.0 { statrs::function::erf::erf_inv(x).copysign(x) } else { f64::NAN }
}

pub fn digamma(x: f64) -> f64 {
    if x <= 0.0 && x == x.floor() { f64::NAN } else { statrs::function::gamma::digamma(x) }
}

/// Hurwitz's zeta function: some terms of the sum, and Euler and Maclaurin's estimate of the rest.
pub fn zeta(s: f64, q: f64) -> f64 {
    /// The sum starts at `q`, so a very negative one would take long.
    const LOWEST_START: f64 = -1e4;
    if s == 1.0 {
        return f64::INFINITY;
    }
    if s < 1.0 || q < LOWEST_START || q <= 0.0 && s != s.floor() {
        return f64::NAN;
    }
    if q <= 0.0 && q == q.floor() {
        return if s % 2.0 == 0.0 { f64::INFINITY } else { f64::NAN };
    }
    let terms = (20.0 - q).clamp(0.0, 20.0 - LOWEST_START) as u32;
    let head: f64 = (0..terms).map(|term| (q + f64::from(term)).powf(-s)).sum();
    let end = q + f64::from(terms);
    let (mut factor, mut tail) = (s / (2.0 * end), end / (s - 1.0) + 0.5);
    for (order, number) in (1..).map(|half| f64::from(2 * half)).zip(BERNOULLI) {
        tail += number * factor;
        factor *= (s + order - 1.0) * (s + order) / ((order + 1.0) * (order + 2.0) * end * end);
    }
    let scale = end.powf(-s);
    if scale == 0.0 { head } else { head + scale * tail }
}

pub fn polygamma(order: f64, x: f64) -> f64 {
    match order {
        0.0 => digamma(x),
        _ if order < 0.0 || order != order.floor() => f64::NAN,
        _ => (2.0 * (order % 2.0) - 1.0) * libm::tgamma(order + 1.0) * zeta(order + 1.0, x),
    }
}

/// `exp(-|x|) I₁(x)`: the power series near zero, and the asymptotic one far from it.
pub fn scaled_bessel_i1(x: f64) -> f64 {
    let size = x.abs();
    let series =
        |terms: u32, ratio: &dyn Fn(f64) -> f64| (1..=terms).rev().fold(1.0, |sum, k| 1.0 + ratio(k.into()) * sum);
    if size < 25.0 {
        return x / 2.0 * (-size).exp() * series(60, &|k| x * x / (4.0 * k * (k + 1.0)));
    }
    series(25, &|k| ((2.0 * k - 1.0).powi(2) - 4.0) / (8.0 * k * size)) / (2.0 * PI * size).sqrt() * x.signum()
}

/// `exp(x) / 2` as CHLO defines it for `f32`: the exponent is rounded, so that it cannot overflow early.
fn half_exp(x: f64) -> f64 {
    libm::expf(x as f32 - std::f32::consts::LN_2).into()
}

pub fn single_sinh(x: f64, _: f64) -> f64 {
    if x.abs() < 1.0 { libm::sinh(x) } else { half_exp(x) - half_exp(-x) }
}

pub fn single_cosh(x: f64, _: f64) -> f64 {
    (half_exp(x) + half_exp(-x)).max(if x.is_nan() { x } else { 1.0 })
}
