//! A sum of `f32` values without rounding, so that the order of its terms cannot matter.

use serde::{Deserialize, Serialize};

/// Entry `i` counts `2^(8 * i - 150)`. Each has room for billions of terms.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct ExactSum(pub [i64; 32]);

impl ExactSum {
    pub fn add(&mut self, term: f32) {
        let (exponent, fraction) = ((term.to_bits() >> 23 & 0xFF) as usize, i64::from(term.to_bits() & 0x7F_FFFF));
        let (exponent, mantissa) = if exponent == 0 { (1, fraction) } else { (exponent, fraction | 1 << 23) };
        let signed = if term < 0.0 { -mantissa } else { mantissa };
        self.0[exponent / 8] = self.0[exponent / 8].saturating_add(signed << (exponent % 8));
    }

    pub fn merge(&mut self, other: &Self) {
        for (mine, theirs) in self.0.iter_mut().zip(other.0) {
            *mine = mine.saturating_add(theirs);
        }
    }

    pub fn total(&self) -> f64 {
        self.0.iter().zip(0..).map(|(&count, entry)| libm::ldexp(count as f64, 8 * entry - 150)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_term_survives_between_two_large_ones() {
        let mut sum = ExactSum::default();
        for term in [1e30, 0.15625, -1e30, f32::MIN_POSITIVE / 4.0] {
            sum.add(term);
        }
        assert_eq!(sum.total(), 0.15625);
    }
}
