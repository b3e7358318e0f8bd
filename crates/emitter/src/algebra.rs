//! Sizes as polynomials of the inputs' open axes, so that `batch * length * 384 / (batch * length * 32)` is 12.

use std::collections::{BTreeMap, HashMap};

use super::{ADD, DIVIDE, MAXIMUM, MINIMUM, MULTIPLY, REMAINDER, SUBTRACT, Size};

/// The coefficient of each sorted list of factors. None is zero.
type Polynomial = BTreeMap<Vec<Size>, i64>;

/// A longer formula is computed at once and not simplified further, which bounds the work on any input.
const MOST_STEPS: usize = 48;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Formula {
    Sum(Polynomial),
    /// An operation that does not simplify, and its operands.
    Call(&'static str, [Size; 2]),
}

/// Each formula is stored once, so equal ones are the same [`Size`].
#[derive(Default)]
pub struct Algebra {
    /// Each with the number of operations that compute it.
    formulas: Vec<(Formula, usize)>,
    numbers: HashMap<Formula, usize>,
}

impl Algebra {
    pub fn formula(&self, number: usize) -> &Formula {
        &self.formulas[number].0
    }

    /// `None` if the result overflows, or is too long to keep.
    pub fn calculate(&mut self, name: &'static str, lhs: Size, rhs: Size) -> Option<Size> {
        let (left, right) = (self.polynomial(lhs), self.polynomial(rhs));
        let simplified = match name {
            ADD => plus(left, &right, 1)?,
            SUBTRACT => plus(left, &right, -1)?,
            MULTIPLY => times(&left, &right)?,
            DIVIDE if let Some(quotient) = exact_quotient(left.clone(), &right) => quotient,
            REMAINDER if exact_quotient(left, &right).is_some() => Polynomial::new(),
            MINIMUM | MAXIMUM if self.is_at_most(lhs, rhs) => return Some(if name == MINIMUM { lhs } else { rhs }),
            MINIMUM | MAXIMUM if self.is_at_most(rhs, lhs) => return Some(if name == MINIMUM { rhs } else { lhs }),
            _ => return self.stored(Formula::Call(name, [lhs, rhs])),
        };
        match simplified.first_key_value().filter(|_| simplified.len() == 1) {
            None if simplified.is_empty() => Some(Size::ZERO),
            Some((factors, &number)) if factors.is_empty() => Some(Size::Fixed(number)),
            Some((factors, 1)) if factors.len() == 1 => Some(factors[0]),
            _ => self.stored(Formula::Sum(simplified)),
        }
    }

    fn stored(&mut self, formula: Formula) -> Option<Size> {
        let steps_of = |size: &Size| if let Size::Formula(number) = size { self.formulas[*number].1 + 1 } else { 1 };
        let steps = match &formula {
            Formula::Sum(terms) => terms.keys().flatten().map(steps_of).sum(),
            Formula::Call(_, operands) => operands.iter().map(steps_of).sum(),
        };
        if steps > MOST_STEPS {
            return None;
        }
        let number = *self.numbers.entry(formula.clone()).or_insert(self.formulas.len());
        if number == self.formulas.len() {
            self.formulas.push((formula, steps));
        }
        Some(Size::Formula(number))
    }

    fn polynomial(&self, size: Size) -> Polynomial {
        match size {
            Size::ZERO => Polynomial::new(),
            Size::Fixed(number) => [(Vec::new(), number)].into(),
            Size::Formula(number) if let Formula::Sum(terms) = self.formula(number) => terms.clone(),
            _ => [(vec![size], 1)].into(),
        }
    }

    /// The operands, if `size` is a call of `name`.
    fn call(&self, name: &str, size: Size) -> Option<[Size; 2]> {
        let Size::Formula(number) = size else { return None };
        match self.formula(number) {
            Formula::Call(called, operands) if *called == name => Some(*operands),
            _ => None,
        }
    }

    /// True only if it holds for all inputs.
    pub fn is_at_most(&self, lhs: Size, rhs: Size) -> bool {
        let difference = plus(self.polynomial(rhs), &self.polynomial(lhs), -1);
        difference.is_some_and(|terms| self.is_sum_of_counts(&terms))
            || self.call(MINIMUM, lhs).is_some_and(|pair| pair.contains(&rhs))
            || self.call(MAXIMUM, rhs).is_some_and(|pair| pair.contains(&lhs))
    }

    fn is_sum_of_counts(&self, terms: &Polynomial) -> bool {
        terms.iter().all(|(factors, &number)| number > 0 && factors.iter().all(|&factor| self.is_count(factor)))
    }

    /// True if `size` is never negative.
    fn is_count(&self, size: Size) -> bool {
        match size {
            Size::Fixed(number) => number >= 0,
            Size::Axis(..) => true,
            Size::Element(..) => false,
            Size::Formula(number) => match *self.formula(number) {
                Formula::Sum(ref terms) => self.is_sum_of_counts(terms),
                Formula::Call(MAXIMUM, [lhs, rhs]) => self.is_count(lhs) || self.is_count(rhs),
                Formula::Call(_, [lhs, rhs]) => self.is_count(lhs) && self.is_count(rhs),
            },
        }
    }
}

/// `sum + factor * terms`.
fn plus(mut sum: Polynomial, terms: &Polynomial, factor: i64) -> Option<Polynomial> {
    for (factors, number) in terms {
        let total = sum.entry(factors.clone()).or_default();
        *total = total.checked_add(number.checked_mul(factor)?)?;
    }
    sum.retain(|_, number| *number != 0);
    Some(sum)
}

fn times(lhs: &Polynomial, rhs: &Polynomial) -> Option<Polynomial> {
    let mut product = Polynomial::new();
    for (left, &factor) in lhs {
        let joined = |(right, &number): (&Vec<Size>, &i64)| {
            let mut factors = [&left[..], right].concat();
            factors.sort_unstable();
            (factors, number)
        };
        product = plus(product, &rhs.iter().map(joined).collect(), factor)?;
    }
    Some(product)
}

/// Long division, if it leaves nothing over.
fn exact_quotient(mut rest: Polynomial, divisor: &Polynomial) -> Option<Polynomial> {
    let leading = |terms: &Polynomial| terms.clone().into_iter().max_by_key(|(factors, _)| factors.len());
    let (divisor_factors, divisor_number) = leading(divisor)?;
    let mut quotient = Polynomial::new();
    for _ in 0..MOST_STEPS {
        let Some((mut factors, number)) = leading(&rest) else { return Some(quotient) };
        for factor in &divisor_factors {
            factors.remove(factors.iter().position(|other| other == factor)?);
        }
        number.checked_rem(divisor_number).filter(|&remainder| remainder == 0)?;
        let term = [(factors, number / divisor_number)].into();
        rest = plus(rest, &times(&term, divisor)?, -1)?;
        quotient = plus(quotient, &term, 1)?;
    }
    None
}

#[cfg(test)]
mod tests {
    use quantize_ir::{Scalar, Type, Values};

    use super::*;

    #[test]
    fn open_axes_cancel_only_where_that_is_exact() {
        let input = Values::default().add(Type::ranked(vec![None; 3], Scalar::F32));
        let [batch, past, length] = [0, 1, 2].map(|axis| Size::Axis(input, axis));
        let mut algebra = Algebra::default();
        let mut calculate = |name, lhs, rhs| algebra.calculate(name, lhs, rhs).unwrap();
        let total = calculate(ADD, past, length);
        let rows = calculate(MULTIPLY, batch, total);
        let [all, head] = [384, 32].map(|width| calculate(MULTIPLY, rows, Size::Fixed(width)));
        assert_eq!(calculate(DIVIDE, all, head), Size::Fixed(12));
        assert_eq!(calculate(DIVIDE, rows, total), batch);
        assert_eq!(calculate(MINIMUM, total, past), past);

        let half = calculate(DIVIDE, length, Size::Fixed(2));
        assert_ne!(calculate(MULTIPLY, half, Size::Fixed(2)), length);
        assert!(![past, length].contains(&calculate(MAXIMUM, past, length)));
    }
}
