//! The figures that users of language models know.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::accuracy::Sequence;
use super::format::LanguageReport;
use super::outputs::{argmax, divergence};

/// How the two models' predictions differ, token by token.
#[derive(Clone, Debug, Default)]
pub struct Predictions {
    divergences: Vec<f32>,
    agreeing: usize,
}

impl Predictions {
    pub fn add(&mut self, [exact, approximate]: [&[f32]; 2]) {
        self.divergences.push(divergence(exact, approximate) as f32);
        self.agreeing += usize::from(argmax(exact) == argmax(approximate));
    }

    pub fn merge(&mut self, other: Self) {
        self.divergences.extend(other.divergences);
        self.agreeing += other.agreeing;
    }

    pub(super) fn finish(&self, sequences: &[Sequence]) -> Option<LanguageReport> {
        let (mut sorted, tokens) = (self.divergences.clone(), self.divergences.len());
        sorted.sort_by(f32::total_cmp);
        let kl_p99 = f64::from(*sorted.get((tokens * 99).div_ceil(100).checked_sub(1)?)?);
        let [(perplexity_float, perplexity_float_interval), (perplexity_quantized, perplexity_quantized_interval)] =
            [0, 1].map(|model| perplexity(sequences, model));
        Some(LanguageReport {
            tokens,
            perplexity_float,
            perplexity_float_interval,
            perplexity_quantized,
            perplexity_quantized_interval,
            kl_mean: sorted.iter().copied().map(f64::from).sum::<f64>() / tokens as f64,
            kl_p99,
            top_token_agreement: self.agreeing as f64 / tokens as f64,
        })
    }
}

/// With its 95% interval, which takes each sequence as one observation and so needs two.
fn perplexity(sequences: &[Sequence], model: usize) -> (f64, Option<[f64; 2]>) {
    let (count, tokens) = (sequences.len() as f64, sequences.iter().map(|sequence| sequence.tokens).sum::<f64>());
    let loss = sequences.iter().map(|sequence| sequence.losses[model]).sum::<f64>() / tokens;
    let squares: f64 = sequences.iter().map(|sequence| (sequence.losses[model] - loss * sequence.tokens).powi(2)).sum();
    let deviation = (squares * count / (count - 1.0)).sqrt() / tokens;
    let reach = StudentsT::new(0.0, 1.0, count - 1.0).ok().map(|t| t.inverse_cdf(0.975) * deviation);
    (loss.exp(), reach.map(|reach| [(loss - reach).exp(), (loss + reach).exp()]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tail_and_the_interval_are_those_of_the_textbook() {
        let predictions = Predictions { divergences: (1..=200).rev().map(|rank| rank as f32).collect(), agreeing: 150 };
        let sequences = [0.1, 0.2, 0.3].map(|loss| Sequence { tokens: 4.0, losses: [4.0 * loss, 4.0] });
        let report = predictions.finish(&sequences).unwrap();
        assert_eq!((report.kl_mean, report.kl_p99, report.top_token_agreement), (100.5, 198.0, 0.75));
        // The mean is 0.2, its standard error 0.1 over the root of 3, and t is 4.303.
        assert!((report.perplexity_float_interval.unwrap()[1].ln() - 0.44841).abs() < 1e-4, "{report:?}");
        assert!(predictions.finish(&sequences[..1]).unwrap().perplexity_float_interval.is_none());
    }
}
