//! Estimates what dynamic scales would gain over the static ones that were fitted.

use ndarray::Axis;

use super::input::InputEncoding;
use super::linear::squared_error;
use super::observations::Observations;
use crate::recipe::Cast;
use crate::solve::Format;

/// Less than this is not worth the time that the scales cost.
const LEAST_GAIN_DB: f64 = 6.0;

/// Noise over signal, 35 dB. Inputs that keep more need no help.
const NEGLIGIBLE_NOISE: f64 = 3e-4;

/// Rounding noise over the signal's variance, summed over the inputs of matrices.
#[derive(Default)]
pub struct RowScaleGain {
    inputs: usize,
    with_static: f64,
    with_dynamic: f64,
}

impl RowScaleGain {
    pub fn add(&mut self, observations: &Observations, fitted: &InputEncoding) {
        let Some(cast) = fitted.cast.as_ref().filter(|cast| cast.is_static()) else { return };
        let exact = observations.mapped(fitted.map.as_ref(), observations.held_out.clone());
        let signal = exact.mean_axis(Axis(0)).map_or(0.0, |mean| squared_error(&(&exact - &mean)));
        if signal == 0.0 || !observations.layout.is_matrix() {
            return;
        }
        let noise = |input| squared_error(&(observations.encoded(input, observations.held_out.clone()) - &exact));
        let per_row = Cast::run_time(Format::run_time(cast.format.bits()));
        let dynamic = InputEncoding { map: fitted.map.clone(), cast: Some(per_row) };
        self.inputs += 1;
        self.with_static += noise(fitted) / signal;
        self.with_dynamic += noise(&dynamic) / signal;
    }

    pub fn advice(&self) -> Option<String> {
        let gain_db = 10.0 * libm::log10(self.with_static / self.with_dynamic);
        let is_worth_it = gain_db >= LEAST_GAIN_DB && self.with_static > NEGLIGIBLE_NOISE * self.inputs as f64;
        is_worth_it.then(|| "rows differ much in size, so --activations dynamic would round them far less".to_owned())
    }
}
