//! Estimates what dynamic scales would gain over the static ones that were fitted.

use super::input::InputEncoding;
use super::observations::Observations;
use crate::rewrite::recipe::Cast;
use crate::solve::Format;

/// Less than this is not worth the time that the scales cost.
const LEAST_GAIN_DB: f64 = 6.0;

/// Noise over signal, 30 dB. Inputs that keep more need no help.
const NEGLIGIBLE_NOISE: f64 = 1e-3;

/// Rounding noise over signal, summed over the rows that matrices read. A small row counts as much as a large one.
#[derive(Default)]
pub struct RowScaleGain {
    rows: usize,
    with_static: f64,
    with_dynamic: f64,
}

impl RowScaleGain {
    pub fn add(&mut self, observations: &Observations, fitted: &InputEncoding) {
        let Some(cast) = fitted.cast.as_ref().filter(|cast| cast.is_static()) else { return };
        if !observations.layout.is_matrix() || cast.format.small_float().is_some() {
            return;
        }
        let exact = observations.mapped(fitted.map.as_ref(), observations.held_out.clone());
        let noise = |input: &InputEncoding| {
            let errors = observations.encoded(input, observations.held_out.clone()) - &exact;
            let shares = errors.outer_iter().zip(exact.outer_iter()).map(|(lost, row)| lost.dot(&lost) / row.dot(&row));
            shares.filter(|share| share.is_finite()).map(f64::from).sum::<f64>()
        };
        let per_row = Cast::run_time(Format::run_time(cast.format.bits()));
        self.rows += exact.nrows();
        self.with_static += noise(fitted);
        self.with_dynamic += noise(&InputEncoding { map: fitted.map.clone(), cast: Some(per_row) });
    }

    pub fn advice(&self) -> Option<String> {
        let gain_db = 10.0 * libm::log10(self.with_static / self.with_dynamic);
        let is_worth_it = gain_db >= LEAST_GAIN_DB && self.with_static > NEGLIGIBLE_NOISE * self.rows as f64;
        is_worth_it.then(|| "rows differ much in size, so --activations dynamic would round them far less".to_owned())
    }
}
