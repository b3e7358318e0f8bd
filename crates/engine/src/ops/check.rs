//! Assertions: StableHLO's `check` dialect, its custom calls, and JAX's shape assertions.

use num_complex::Complex64;

use super::Kernel;
use super::movement::constant;
use crate::number::Number;
use crate::view::View;
use quantize_base::error::{Result, bail};
use quantize_base::limits::check_size;
use quantize_ir::{Attribute, FloatKind, Operation, Scalar, require};

/// How near two floats must be. Other types must always be equal.
#[derive(Clone, Copy)]
enum Tolerance {
    Exact,
    Absolute(f64),
    /// The least and the most units in the last place.
    Units(i128, i128),
}

impl Tolerance {
    fn accepts(self, kind: FloatKind, a: f64, b: f64) -> bool {
        let are_equal = a == b || a.is_nan() && b.is_nan();
        match self {
            Self::Exact => are_equal,
            Self::Absolute(most) => are_equal || (a - b).abs() <= most,
            Self::Units(least, _) if are_equal => least == 0,
            Self::Units(least, most) => {
                let place = |x: f64| i128::from(kind.encode(x.abs())) * x.signum() as i128;
                a.is_finite() && b.is_finite() && (least..=most).contains(&(place(a) - place(b)).abs())
            }
        }
    }
}

/// The kernel of `op`, if it is an assertion. `target` is that of a custom call.
pub fn assertion(op: &Operation, target: &str, operands: &[Scalar], results: &[Scalar]) -> Result<Option<Kernel>> {
    let name = if op.stablehlo() == "custom_call" { target } else { &op.name }.to_owned();
    let number = |name, default| {
        op.optional(name, Attribute::as_integer).map(|units| i128::from(units.unwrap_or(default) as u64))
    };
    let absolute = |default| {
        op.optional("tolerance", Attribute::as_float).map(|given| Tolerance::Absolute(given.unwrap_or(default)))
    };
    let tolerance = match &*name {
        "shape_assertion" if !operands.is_empty() && results.is_empty() => return shape_assertion(op).map(Some),
        "check.expect_eq" | "check.expect_eq_const" => Tolerance::Exact,
        "check.eq" => Tolerance::Absolute(1e-4),
        "check.expect_almost_eq" | "check.expect_almost_eq_const" => {
            absolute(if target.is_empty() { 1e-4 } else { 1e-3 })?
        }
        "check.expect_close" => Tolerance::Units(
            number("min_ulp_difference", 0)?,
            number("max_ulp_difference", if target.is_empty() { 1 } else { 3 })?,
        ),
        _ => return Ok(None),
    };
    let expected = match (operands, name.ends_with("_const")) {
        (&[scalar], true) => Some(constant(op, scalar)?),
        ([a, b], false) if a == b => None,
        _ => return Err(op.error("must compare two tensors of one type")),
    };
    require!(op, matches!(results, [] | [Scalar::Bool]), "can only return one boolean");
    Ok(Some(Box::new(move |views| {
        compare(&name, &views[0], expected.as_ref().unwrap_or_else(|| &views[1]), tolerance)?;
        Ok(vec![View::number(Scalar::Bool, 1.0)])
    })))
}

fn shape_assertion(op: &Operation) -> Result<Kernel> {
    let template = op.optional("error_message", Attribute::as_str)?.unwrap_or_default().to_owned();
    Ok(Box::new(move |views| {
        if views[0].splat() != Some(0.0) {
            return Ok(Vec::new());
        }
        let mut message = template.clone();
        for (position, view) in views[1..].iter().enumerate() {
            message = message.replace(&format!("{{{position}}}"), &view.splat().unwrap_or(f64::NAN).to_string());
        }
        bail!("the model does not take inputs of these shapes: {message}")
    }))
}

/// The place of a float of that `width` among all the others, in which -0 is just below +0.
pub fn ordinal(bits: u64, width: u32) -> i128 {
    let magnitude = i128::from(bits & u64::MAX >> (65 - width));
    if bits >> (width - 1) & 1 == 1 { -magnitude - 1 } else { magnitude }
}

fn compare(name: &str, actual: &View, expected: &View, tolerance: Tolerance) -> Result<()> {
    if actual.shape != expected.shape {
        bail!("`{name}` failed: the shapes are {:?} and {:?}", actual.shape, expected.shape);
    }
    check_size(&actual.shape, 2 * size_of::<Complex64>())?;
    let (Scalar::Float(kind) | Scalar::Complex(kind)) = actual.scalar() else {
        return first_difference(name, &i64::read(actual), &i64::read(expected), |a, b| a == b);
    };
    let are_near = |a: f64, b: f64| tolerance.accepts(kind, a, b);
    match actual.scalar() {
        Scalar::Float(_) => first_difference(name, &f64::read(actual), &f64::read(expected), are_near),
        _ => first_difference(name, &Complex64::read(actual), &Complex64::read(expected), |a, b| {
            are_near(a.re, b.re) && are_near(a.im, b.im)
        }),
    }
}

fn first_difference<T: Copy + std::fmt::Display>(
    name: &str,
    a: &[T],
    b: &[T],
    agree: impl Fn(T, T) -> bool,
) -> Result<()> {
    let mut differences = (0..a.len()).filter(|&index| !agree(a[index], b[index]));
    let Some(first) = differences.next() else { return Ok(()) };
    let count = 1 + differences.count();
    bail!("`{name}` failed on {count} of {} elements: element {first} is {} against {}", a.len(), a[first], b[first])
}
