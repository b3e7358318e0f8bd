//! Estimates what dynamic scales would gain over the static ones that were fitted, to advise the user.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::input::InputEncoding;
use super::observations::Observations;
use super::tuning;
use crate::flag::ACTIVATIONS_DYNAMIC;
use crate::rewrite::recipe::Cast;
use crate::solve::Format;

/// Rounding noise over signal, summed over the rows that matrices read. A small row counts as much as a large one.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct InputNoise {
    pub rows: f64,
    pub with_static: f64,
    pub with_dynamic: f64,
}

impl InputNoise {
    /// Nothing, unless a dot's input has been `fitted` with a static cast to integers.
    pub fn measure(observations: &Observations, fitted: &InputEncoding) -> Self {
        let is_static_integer = |cast: &&Cast| cast.is_static() && cast.format.small_float().is_none();
        let Some(cast) = fitted.cast.as_ref().filter(is_static_integer) else { return Self::default() };
        if !observations.problem.layout.is_matrix() {
            return Self::default();
        }
        let exact = observations.mapped(fitted.map.as_ref(), observations.held_out.clone());
        let noise = |input: &InputEncoding| {
            let errors = observations.encoded(input, observations.held_out.clone()) - &exact;
            let shares = errors.outer_iter().zip(exact.outer_iter()).map(|(lost, row)| lost.dot(&lost) / row.dot(&row));
            shares.filter(|share| share.is_finite()).map(f64::from).sum::<f64>()
        };
        let per_row = Cast::run_time(Format::run_time(cast.format.bits()));
        Self {
            rows: exact.nrows() as f64,
            with_static: noise(fitted),
            with_dynamic: noise(&InputEncoding { map: fitted.map.clone(), cast: Some(per_row) }),
        }
    }

    pub fn advice(&self) -> Option<String> {
        let gain_db = 10.0 * libm::log10(self.with_static / self.with_dynamic);
        let is_worth_it =
            gain_db >= tuning::LEAST_DYNAMIC_GAIN_DB && self.with_static > tuning::NEGLIGIBLE_INPUT_NOISE * self.rows;
        is_worth_it.then(|| format!("rows differ much in size, so {ACTIVATIONS_DYNAMIC} would round them far less"))
    }
}

impl AddAssign for InputNoise {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.with_static += other.with_static;
        self.with_dynamic += other.with_dynamic;
    }
}
