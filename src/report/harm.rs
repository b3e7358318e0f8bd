//! What a small error costs a model's results, cheaply enough to ask for every unit of a language model.

use super::classes::{Classes, are_fractions};
use super::hybrid::ResultErrors;
use super::outputs::log_sum_exp;
use crate::calibrate::Fidelity;
use crate::ir::Tensor;

/// Summed over samples.
#[derive(Clone, Debug, Default)]
pub struct Harm {
    pub errors: ResultErrors,
    /// Summed over the rows, as the next is.
    kl: f64,
    /// The chance that two draws from the float model's softmax differ.
    doubt: f64,
    rows: usize,
}

impl Harm {
    pub fn merge(&mut self, other: &Self) {
        self.errors.merge(&other.errors);
        self.kl += other.kl;
        self.doubt += other.doubt;
        self.rows += other.rows;
    }

    /// The same rows with the harm that an error does, given the squares that [`ExactResults::projections`] make of it.
    pub(super) fn with_projected(&self, mut squares: impl Iterator<Item = f64>) -> Self {
        let noise = squares.next().unwrap_or(0.0);
        let errors = ResultErrors(self.errors.0.iter().map(|&whole| Fidelity { noise, ..whole }).collect());
        Self { errors, kl: squares.next().unwrap_or(0.0) / 2.0, ..*self }
    }

    /// Roughly the number of rows that KL is learnt from.
    pub fn doubt(&self) -> f64 {
        self.doubt
    }

    /// Noise over signal, of the worst result.
    pub fn noise(&self) -> f64 {
        self.errors.relative_noise()
    }

    /// The mean KL divergence of the softmax over the last axis. `None` where that is nearly one-hot, as it is for
    /// results that are no scores, since a few near-ties would then decide everything.
    pub fn kl(&self) -> Option<f64> {
        const LEAST_DOUBT: f64 = 4.0;
        const LEAST_MEAN_DOUBT: f64 = 0.05;
        let is_telling = self.doubt >= LEAST_DOUBT.max(LEAST_MEAN_DOUBT * self.rows as f64);
        is_telling.then(|| self.kl / self.rows as f64)
    }
}

/// The float model's results for one sample.
pub struct ExactResults {
    results: Vec<Tensor>,
    /// For each result that holds scores of classes.
    scores: Vec<Option<ExactScores>>,
    doubt: f64,
}

struct ExactScores {
    classes: Classes,
    logits: Tensor,
    /// The softmax of each row.
    probabilities: Vec<f32>,
}

impl ExactResults {
    pub fn new(results: Vec<Tensor>) -> Self {
        let mut doubt = 0.0;
        let scores_of = |result: &Tensor| {
            let classes = Classes::of(result)
                .filter(|classes| classes.are_probabilities() || !are_fractions(&result.to_f32()))?;
            let (logits, mut probabilities) = (classes.logits(result), Vec::with_capacity(result.len()));
            for row in logits.to_f32().chunks(width(&logits)) {
                let (total, first) = (log_sum_exp(row) as f32, probabilities.len());
                probabilities.extend(row.iter().map(|logit| libm::expf(logit - total)));
                doubt += 1.0 - probabilities[first..].iter().map(|&share| f64::from(share * share)).sum::<f64>();
            }
            Some(ExactScores { classes, logits, probabilities })
        };
        let scores = results.iter().map(scores_of).collect();
        Self { results, scores, doubt }
    }

    /// Of the first result: random signs, whose product with an error has the error's power as its mean square. For
    /// scores there is a second, for which that is the error's variance under the softmax, or twice the KL.
    pub(super) fn projections(&self, seed: u64) -> Vec<Tensor> {
        let result = &self.results[0];
        let words = (0u64..).map(|word| xxhash_rust::xxh3::xxh3_64_with_seed(&word.to_le_bytes(), seed));
        let signs = words.flat_map(|word| (0..64).map(move |bit| (word >> bit & 1) as f32 * 2.0 - 1.0));
        let signs: Vec<_> = signs.take(result.len()).collect();
        let scores = self.scores[0].as_ref().filter(|scores| !scores.classes.are_probabilities());
        let of_scores = scores.map(|ExactScores { probabilities, .. }| {
            let mut all: Vec<_> = probabilities.iter().zip(&signs).map(|(share, sign)| share.sqrt() * sign).collect();
            for (row, probabilities) in all.chunks_mut(width(result)).zip(probabilities.chunks(width(result))) {
                let sum: f32 = row.iter().sum();
                row.iter_mut().zip(probabilities).for_each(|(value, share)| *value -= share * sum);
            }
            all
        });
        [signs].into_iter().chain(of_scores).map(|values| Tensor::new(result.shape(), values)).collect()
    }

    /// What no error would do.
    pub(super) fn into_harmless(self) -> Harm {
        let rows = self.scores.iter().flatten().map(|scores| scores.logits.len() / width(&scores.logits)).sum();
        Harm { errors: ResultErrors::of(&self.results, &self.results), kl: 0.0, doubt: self.doubt, rows }
    }

    pub fn harm(&self, approximate: &[Tensor]) -> Harm {
        let errors = ResultErrors::of(&self.results, approximate);
        let mut harm = Harm { errors, doubt: self.doubt, ..Harm::default() };
        for (scores, approximate) in self.scores.iter().zip(approximate) {
            let Some(ExactScores { classes, logits, probabilities }) = scores else { continue };
            let approximate = classes.logits(approximate);
            let (width, exact, approximate) = (width(logits), logits.to_f32(), approximate.to_f32());
            let rows = exact.chunks(width).zip(approximate.chunks(width)).zip(probabilities.chunks(width));
            for ((exact, approximate), probabilities) in rows {
                harm.kl += divergence_to_second_order(exact, approximate, probabilities);
                harm.rows += 1;
            }
        }
        harm
    }
}

fn width(result: &Tensor) -> usize {
    result.shape().last().copied().unwrap_or(1).max(1)
}

/// Half the variance of the error under the float model's `probabilities`. It needs no exponential.
fn divergence_to_second_order(exact: &[f32], approximate: &[f32], probabilities: &[f32]) -> f64 {
    /// Also leaves out the classes that a mask has made infinite.
    const NEGLIGIBLE: f32 = 1e-9;
    let (mut total, mut mean, mut square) = (0.0, 0.0, 0.0);
    for ((exact, approximate), &probability) in exact.iter().zip(approximate).zip(probabilities) {
        if probability > NEGLIGIBLE {
            let (error, probability) = (f64::from(approximate - exact), f64::from(probability));
            total += probability;
            mean += probability * error;
            square += probability * error * error;
        }
    }
    if total > 0.0 { (square - mean * mean / total).max(0.0) / 2.0 } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::outputs::divergence;
    use crate::tests::fixtures::noise;

    #[test]
    fn a_small_error_costs_its_kl_and_a_shift_of_all_logits_costs_none() {
        let (exact, errors) = (noise(1, 16, 50), noise(2, 16, 50));
        let approximate = &exact + 0.05 * errors + 7.0;
        let rows = exact.outer_iter().zip(approximate.outer_iter());
        let true_kl: f64 = rows.map(|(a, b)| divergence(a.as_slice().unwrap(), b.as_slice().unwrap()) / 16.0).sum();
        let tensor = |values: ndarray::Array2<f32>| vec![Tensor::new(&[16, 50], values.into_iter().collect())];
        let kl = ExactResults::new(tensor(exact.clone())).harm(&tensor(approximate.clone())).kl().unwrap();
        assert!((kl / true_kl - 1.0).abs() < 0.03, "{kl} against {true_kl}");

        assert_eq!(ExactResults::new(tensor(exact * 1e3)).harm(&tensor(approximate * 1e3)).kl(), None);
    }
}
