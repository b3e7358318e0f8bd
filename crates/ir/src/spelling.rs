//! Spells a float digit for digit as MLIR does, so that scales compare equal as text.
//!
//! MLIR cuts the exact decimal expansion short before it rounds, so about 2% of values end one
//! lower than `%.17g` would print them. They still parse back to the same bits.

use super::FloatKind;

/// The text of `value` in an MLIR type or attribute.
pub fn spell_f64(value: f64) -> String {
    spell_float(value.to_bits(), FloatKind::F64)
}

/// The text of the float that has these `bits`.
pub fn spell_float(bits: u64, kind: FloatKind) -> String {
    let value = kind.decode(bits);
    let hex = || format!("0x{bits:0width$X}", width = kind.bits().div_ceil(4) as usize);
    if !value.is_finite() {
        return hex();
    }
    let sign = if value.is_sign_negative() { "-" } else { "" };
    let magnitude = value.abs();
    if magnitude == 0.0 {
        return format!("{sign}0.000000e+00");
    }
    let (digits, exponent) = significant_digits(magnitude, 6, 20);
    let short = format!("{sign}{}.{:0<6}e{exponent:+03}", &digits[..1], &digits[1..]);
    if short.parse().is_ok_and(|parsed| kind.encode(parsed) == bits) {
        return short;
    }
    // Six digits are enough for every format narrower than `f32`.
    let (precision, kept_bits) = if kind == FloatKind::F64 { (17, 57) } else { (9, 30) };
    let (digits, exponent) = significant_digits(magnitude, precision, kept_bits);
    let whole_digits = exponent + 1;
    let padding = whole_digits - digits.len() as i32;
    if exponent < -3 || whole_digits > precision as i32 || padding > 3 {
        format!("{sign}{}.{:0<1}E{exponent:+}", &digits[..1], &digits[1..])
    } else if padding >= 0 {
        hex()
    } else if whole_digits > 0 {
        let (whole, fraction) = digits.split_at(whole_digits as usize);
        format!("{sign}{whole}.{fraction}")
    } else {
        format!("{sign}0.{}{digits}", "0".repeat(-whole_digits as usize))
    }
}

/// At most `precision` digits without trailing zeros, and the power of ten of the first.
fn significant_digits(magnitude: f64, precision: usize, kept_bits: i32) -> (String, i32) {
    let (fraction, exponent) = libm::frexp(magnitude);
    let mantissa = libm::ldexp(fraction, 53) as u64;
    let odd = mantissa >> mantissa.trailing_zeros();
    // The value is exactly n / 10^places.
    let places = (53 - exponent - mantissa.trailing_zeros() as i32).max(0);
    let bits_of_n = match places {
        0 => exponent,
        _ => ((odd as f64).log2() + f64::from(places) * 5f64.log2()) as i32 + 1,
    };
    let kept_places = places - (bits_of_n - kept_bits).max(0) * 59 / 196;

    let mut kept = if places > 0 && (0..=32).contains(&kept_places) {
        (u128::from(odd) * 5u128.pow(kept_places as u32)) >> (places - kept_places)
    } else {
        let exact = format!("{magnitude:.*}", places as usize).replace('.', "");
        exact[..exact.len() - (places - kept_places) as usize].parse().unwrap_or(0)
    };
    let excess = (kept.max(1).ilog10() + 1).saturating_sub(precision as u32);
    if excess > 0 {
        kept = (kept / 10u128.pow(excess - 1) + 5) / 10;
    }
    let mut digits = kept.to_string();
    let exponent = digits.len() as i32 - 1 + excess as i32 - kept_places;
    digits.truncate(digits.trim_end_matches('0').len().max(1));
    (digits, exponent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spells_each_form() {
        for text in [
            "1.000000e+00",
            "-5.000000e-01",
            "9.9999999999999995E-7",
            "9.765625E-4",
            "1.234567",
            "0.10000000149011612",
            "12345678.5",
            "1.3345678901234568E+22",
            "0.078736882685045278",
        ] {
            assert_eq!(spell_f64(text.parse().unwrap()), text);
        }
        assert_eq!(spell_f64(1_234_567.0), "0x4132D68700000000");
    }

    #[test]
    fn every_magnitude_parses_back() {
        for step in 1..20_000u64 {
            let value = f64::from_bits(step.wrapping_mul(0x9E37_79B9_7F4A_7C15) % (0x7FF << 52));
            let text = spell_f64(value);
            assert!(text.starts_with("0x") || text.parse() == Ok(value), "{value:e} as {text}");
        }
    }
}
