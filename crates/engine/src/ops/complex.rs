//! Complex functions whose schoolbook formulas overflow, cancel or take the wrong side of a cut.

use num_complex::Complex64;

pub fn divide(a: Complex64, b: Complex64) -> Complex64 {
    if b == Complex64::ZERO {
        return a / b.re;
    }
    // Smith's method scales by the larger part of the divisor.
    if b.re.abs() >= b.im.abs() {
        let ratio = b.im / b.re;
        Complex64::new(a.re + a.im * ratio, a.im - a.re * ratio) / (b.re + b.im * ratio)
    } else {
        let ratio = b.re / b.im;
        Complex64::new(a.re * ratio + a.im, a.im * ratio - a.re) / (b.re * ratio + b.im)
    }
}

pub fn power(base: Complex64, exponent: Complex64) -> Complex64 {
    match (base == Complex64::ZERO, exponent == Complex64::ZERO) {
        (_, true) => Complex64::ONE,
        (true, _) if exponent.re > 0.0 => Complex64::ZERO,
        _ => (exponent * base.ln()).exp(),
    }
}

pub fn atan2(y: Complex64, x: Complex64) -> Complex64 {
    -Complex64::I * divide(x + Complex64::I * y, sqrt(x * x + y * y)).ln()
}

pub fn sign(z: Complex64) -> Complex64 {
    if z == Complex64::ZERO { z } else { z / z.norm() }
}

pub fn sqrt(z: Complex64) -> Complex64 {
    if z == Complex64::ZERO || z.im.is_infinite() {
        return Complex64::new(z.im.abs(), z.im);
    }
    let larger = (z.re.abs() / 2.0 + z.norm() / 2.0).sqrt();
    let smaller = z.im.abs() / (2.0 * larger);
    let (re, im) = if z.re >= 0.0 { (larger, smaller) } else { (smaller, larger) };
    Complex64::new(re, im.copysign(z.im))
}

pub fn exp_minus_one(z: Complex64) -> Complex64 {
    let half_sine = (z.im / 2.0).sin();
    Complex64::new(z.re.exp_m1() * z.im.cos() - 2.0 * half_sine * half_sine, z.re.exp() * z.im.sin())
}

pub fn log_plus_one(z: Complex64) -> Complex64 {
    if z.norm() > 0.5 {
        return (z + 1.0).ln();
    }
    Complex64::new((z.re * (2.0 + z.re) + z.im * z.im).ln_1p() / 2.0, z.im.atan2(1.0 + z.re))
}

pub fn tanh(z: Complex64) -> Complex64 {
    let (sine, cosine) = z.im.sin_cos();
    if z.re.abs() > 40.0 {
        return Complex64::new(z.re.signum(), 4.0 * sine * cosine * (-2.0 * z.re.abs()).exp());
    }
    Complex64::new(z.re.sinh() * z.re.cosh(), sine * cosine) / (z.re.sinh().powi(2) + cosine * cosine)
}

/// `-i f(iz)`, which turns a hyperbolic function into its circular twin, and back.
pub fn rotated(function: fn(Complex64) -> Complex64, z: Complex64) -> Complex64 {
    let result = function(Complex64::new(-z.im, z.re));
    Complex64::new(result.im, -result.re)
}

/// The roots of `1 - z` and `1 + z`, on which Kahan's formulas for the inverse functions rest.
fn roots(z: Complex64) -> (Complex64, Complex64) {
    (sqrt(Complex64::new(1.0 - z.re, -z.im)), sqrt(Complex64::new(1.0 + z.re, z.im)))
}

pub fn asin(z: Complex64) -> Complex64 {
    let (below, above) = roots(z);
    Complex64::new(z.re.atan2((below * above).re), libm::asinh((below.conj() * above).im))
}

pub fn acos(z: Complex64) -> Complex64 {
    let (below, above) = roots(z);
    Complex64::new(2.0 * below.re.atan2(above.re), libm::asinh((above.conj() * below).im))
}

pub fn acosh(z: Complex64) -> Complex64 {
    let angle = acos(z);
    Complex64::new(angle.im.abs(), angle.re.copysign(z.im))
}

pub fn atanh(z: Complex64) -> Complex64 {
    let (x, y) = (z.re.abs(), z.im);
    let re = (4.0 * x / ((1.0 - x).powi(2) + y * y)).ln_1p() / 4.0;
    Complex64::new(re.copysign(z.re), (2.0 * y).atan2((1.0 - x) * (1.0 + x) - y * y) / 2.0)
}
