//! Decides whether a runtime's results are the model that our engine has measured.
//!
//! The two cannot be compared for equality: a last bit that differs sends a value to the next code, and after a few
//! layers their rounding errors are unrelated. So each is compared with the float model, and their noise must be alike.

use std::collections::BTreeMap;

use statrs::distribution::{ContinuousCDF, FisherSnedecor};

use super::Runtime;
use super::trial::{Call, Expected, Trial};
use crate::ir::{Tensor, Value};
use crate::model::{state, units};
use crate::report::{Fidelity, Verified, ranked_results};

/// A runtime's kernels may have twice the noise of ours, such as from a table in place of a function.
const KERNEL_ALLOWANCE: f64 = 2.0;

/// How often a correct runtime may be blamed for the luck of a few samples.
const FALSE_ALARMS: f64 = 1e-4;

/// The errors within one result go together, so they count as at most this many.
const MOST_INDEPENDENT_ERRORS: usize = 32;

/// One result of one entry point, over all its calls.
#[derive(Default)]
struct Output {
    runtime: Fidelity,
    engine: Fidelity,
    independent_errors: usize,
    /// Of an integer result: the elements that our engine gets right, and those of them that the runtime does not.
    settled: usize,
    missed: usize,
    is_float: bool,
    is_state: bool,
}

pub fn judge(runtime: &Runtime, trial: &Trial, calls: &[Call], found: &[Vec<Tensor>]) -> Verified {
    let entries = trial.quantized().entry_functions();
    let mut outputs: BTreeMap<(&str, usize), Output> = BTreeMap::new();
    for (call, found) in calls.iter().zip(found) {
        let Some(entry) = entries.iter().find(|entry| entry.name == call.entry) else { continue };
        for (position, expected) in call.results.iter().enumerate() {
            // Under --quantize-state only the quantized model gives codes.
            let gives_codes = expected.exact.scalar() != expected.engine.scalar();
            let real = |tensor: &Tensor| match gives_codes {
                true => state::real_values(entry, position, tensor.clone()),
                false => tensor.clone(),
            };
            let missing = Tensor::zeros(expected.engine.scalar(), &[0]);
            let output = outputs.entry((&call.entry, position)).or_default();
            output.runtime += Fidelity::of(&expected.exact, &real(found.get(position).unwrap_or(&missing)));
            output.engine += Fidelity::of(&expected.exact, &real(&expected.engine));
            if !expected.exact.scalar().is_float() {
                output.count_misses(expected, found.get(position).unwrap_or(&missing));
            }
            output.independent_errors += expected.exact.len().min(MOST_INDEPENDENT_ERRORS);
            (output.is_float, output.is_state) = (expected.exact.scalar().is_float(), expected.is_state);
        }
    }

    // Near-ties swap sorted rows, and that is no fault.
    let mut ranked = BTreeMap::new();
    for entry in trial.reference().entry_functions() {
        ranked.insert(entry.name.clone(), ranked_results(&entry, &units::find(&entry).unwrap_or_default()));
    }
    let floor = noise_floor(trial);
    let disagrees = |((entry, position), output): &(&(&str, usize), &Output)| {
        let is_wrong = if output.is_float { output.is_worse(floor) } else { output.is_mostly_wrong() };
        is_wrong && !ranked[*entry][*position]
    };
    let wrong = outputs.iter().find(disagrees);

    let order = |output: &Output| (!output.is_float, output.is_state, output.runtime.decibels());
    let worst = outputs.iter().min_by(|a, b| order(a.1).partial_cmp(&order(b.1)).unwrap_or(std::cmp::Ordering::Equal));
    let shown = wrong.or(worst);
    Verified {
        runtime: runtime.id,
        title: runtime.title,
        sqnr_db: shown.map_or(f64::INFINITY, |(_, output)| output.runtime.decibels()),
        engine_sqnr_db: shown.map_or(f64::INFINITY, |(_, output)| output.engine.decibels()),
        output: shown.map_or(String::new(), |((entry, position), _)| match entries.len() {
            1 => format!("out{position}"),
            _ => format!("{entry}.out{position}"),
        }),
        kl: None,
        engine_kl: None,
        samples: trial.sample_count(runtime),
        agrees: wrong.is_none(),
    }
}

/// The noise over signal that needs no explanation.
fn noise_floor(trial: &Trial) -> f64 {
    let function = &trial.reference().function;
    let is_half = |value: &Value| function.values[*value].scalar().is_some_and(|scalar| scalar.is_half());
    if trial.has_rounded_reference() {
        0.25
    } else if function.operations().iter().any(|op| !op.is_constant() && op.results.iter().any(is_half)) {
        // Compilers keep more bits between such operations than their types say.
        1e-3
    } else {
        1e-5
    }
}

impl Output {
    fn count_misses(&mut self, expected: &Expected, found: &Tensor) {
        let mut found = found.numbers();
        for (exact, engine) in expected.exact.numbers().zip(expected.engine.numbers()) {
            let is_missed = found.next() != Some(f64::from(exact as f32));
            if exact == engine {
                self.settled += 1;
                self.missed += usize::from(is_missed);
            }
        }
    }

    /// A near-tie changes a class or an index now and then, but not most of them.
    fn is_mostly_wrong(&self) -> bool {
        self.missed > (self.settled / 2).max(2)
    }

    fn is_worse(&self, floor: f64) -> bool {
        let freedom = self.independent_errors as f64;
        let Ok(ratios) = FisherSnedecor::new(freedom, freedom) else { return false };
        let by_chance = ratios.inverse_cdf(1.0 - FALSE_ALARMS);
        self.runtime.noise > (KERNEL_ALLOWANCE * by_chance * self.engine.noise).max(floor * self.engine.signal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn output(engine_db: f64, runtime_db: f64, independent_errors: usize) -> Output {
        let at = |decibels: f64| Fidelity { signal: 1.0, noise: 10f64.powf(-decibels / 10.0) };
        Output { runtime: at(runtime_db), engine: at(engine_db), independent_errors, ..Output::default() }
    }

    #[test]
    fn the_fewer_numbers_there_are_the_more_they_may_differ() {
        assert!(!output(40.0, 35.0, 128).is_worse(1e-5));
        assert!(output(40.0, 33.0, 128).is_worse(1e-5));
        assert!(!output(40.0, 30.0, 8).is_worse(1e-5));
        assert!(output(40.0, 15.0, 8).is_worse(1e-5));
    }

    #[test]
    fn rounding_of_floats_is_no_disagreement_but_a_nan_is() {
        assert!(!output(f64::INFINITY, 70.0, 128).is_worse(1e-5));
        assert!(output(40.0, f64::NEG_INFINITY, 4).is_worse(1e-5));
    }
}
