//! Scores against labels, and whether the two models' scores differ by more than chance.

use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, Normal, StudentsT};
use statrs::statistics::Statistics;

use super::format::{Accuracy, Metric};
use super::outputs::log_sum_exp;
use crate::error::{Result, bail};
use crate::ir::Tensor;

const SIGNIFICANCE: f64 = 0.05;

/// Each pair holds the float model's figure, then the quantized one's.
#[derive(Clone, Debug, Default)]
pub struct Scores {
    /// For each labelled row, how many classes come before the right one.
    ranks: Vec<[usize; 2]>,
    /// For each sample of a language model, the mean negative log-likelihood.
    losses: Vec<[f64; 2]>,
    classes: usize,
}

impl Scores {
    /// Logits of rank 3 are a language model's. A negative label marks a row that does not count.
    pub fn of(logits: [&Tensor; 2], labels: &[i64]) -> Result<Self> {
        let classes = logits[0].shape().last().copied().unwrap_or(1);
        if classes < 2 {
            bail!("labels need class scores, but the first output is {}", logits[0].ty());
        }
        if labels.len() > logits[0].len() / classes {
            bail!("there are {} labels for a first output of {}", labels.len(), logits[0].ty());
        }
        if let Some(label) = labels.iter().find(|&&label| label >= classes as i64) {
            bail!("label {label} is no class of the model, whose classes are 0 to {}", classes - 1);
        }
        let data = logits.map(Tensor::to_f32);
        let counted = labels.iter().enumerate().filter_map(|(row, &label)| Some((row, usize::try_from(label).ok()?)));
        let rows = counted.map(|(row, label)| (data.each_ref().map(|all| &all[row * classes..][..classes]), label));
        let mut scores = Self { classes, ..Self::default() };
        if logits[0].shape().len() == 3 {
            let losses: Vec<_> =
                rows.map(|(pair, label)| pair.map(|row| log_sum_exp(row) - f64::from(row[label]))).collect();
            scores
                .losses
                .extend((!losses.is_empty()).then(|| [0, 1].map(|model| losses.iter().map(|pair| pair[model]).mean())));
        } else {
            scores.ranks.extend(rows.map(|(pair, label)| pair.map(|row| rank_of(row, label))));
        }
        Ok(scores)
    }

    pub fn merge(&mut self, other: Self) {
        self.ranks.extend(other.ranks);
        self.losses.extend(other.losses);
        self.classes = other.classes;
    }

    pub fn finish(&self) -> Vec<Accuracy> {
        let tops = [(Metric::Top1, 1), (Metric::Top5, 5)]
            .into_iter()
            .filter(|&(_, top)| top < self.classes && !self.ranks.is_empty());
        let hits = |top: usize| self.ranks.iter().map(|pair| pair.map(|rank| rank < top)).collect::<Vec<_>>();
        tops.map(|(metric, top)| paired_proportions(metric, &hits(top)))
            .chain(paired_perplexity(&self.losses))
            .collect()
    }
}

/// Ties go to the earlier class, as an argmax has it.
fn rank_of(row: &[f32], label: usize) -> usize {
    if row[label].is_nan() {
        return row.len();
    }
    row.iter()
        .enumerate()
        .filter(|&(class, &score)| score > row[label] || (score == row[label] && class < label))
        .count()
}

/// McNemar's exact test, and Agresti and Min's interval, which stays honest when few samples differ.
fn paired_proportions(metric: Metric, hits: &[[bool; 2]]) -> Accuracy {
    let count = |pair: [bool; 2]| hits.iter().filter(|&&hit| hit == pair).count() as u64;
    let (both, lost, gained, total) =
        (count([true, true]), count([true, false]), count([false, true]), hits.len() as f64);
    let p_value = Binomial::new(0.5, lost + gained).map_or(1.0, |coin| (2.0 * coin.cdf(lost.min(gained))).min(1.0));
    let (padded, net) = (total + 2.0, gained as f64 - lost as f64);
    let deviation = ((lost + gained + 1) as f64 - net * net / padded).sqrt() / padded;
    let reach = Normal::standard().inverse_cdf(1.0 - SIGNIFICANCE / 2.0) * deviation;
    Accuracy {
        metric,
        float: (both + lost) as f64 / total,
        quantized: (both + gained) as f64 / total,
        difference: net / total,
        interval: [(net / padded - reach).max(-1.0), (net / padded + reach).min(1.0)],
        p_value,
        is_noise: p_value >= SIGNIFICANCE,
        observations: hits.len(),
    }
}

/// A paired t-test on the samples' losses.
fn paired_perplexity(losses: &[[f64; 2]]) -> Option<Accuracy> {
    losses.first()?;
    let [float, quantized] = [0, 1].map(|model| losses.iter().map(|pair| pair[model]).mean().exp());
    let differences = || losses.iter().map(|[float, quantized]| quantized - float);
    let (mean, deviation) = (differences().mean(), differences().std_dev() / (losses.len() as f64).sqrt());
    let (reach, p_value) = match StudentsT::new(0.0, 1.0, losses.len() as f64 - 1.0) {
        Ok(t) if deviation > 0.0 => {
            (t.inverse_cdf(1.0 - SIGNIFICANCE / 2.0) * deviation, 2.0 * t.cdf(-mean.abs() / deviation))
        }
        Ok(_) if deviation == 0.0 => (0.0, f64::from(mean == 0.0)),
        _ => (f64::INFINITY, 1.0),
    };
    Some(Accuracy {
        metric: Metric::Perplexity,
        float,
        quantized,
        difference: quantized - float,
        interval: [mean - reach, mean + reach].map(|loss| float * loss.exp_m1()),
        p_value,
        is_noise: p_value >= SIGNIFICANCE,
        observations: losses.len(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mcnemar_tells_noise_from_loss() {
        let hits = |lost, gained| {
            [vec![[true, false]; lost], vec![[false, true]; gained], vec![[true, true]; 100 - lost - gained]].concat()
        };
        let noise = paired_proportions(Metric::Top1, &hits(3, 1));
        assert!((noise.p_value - 0.625).abs() < 1e-9 && noise.is_noise && noise.interval[1] > 0.0, "{noise:?}");
        let loss = paired_proportions(Metric::Top1, &hits(10, 0));
        assert!((loss.p_value - 2.0 / 1024.0).abs() < 1e-9 && !loss.is_noise && loss.interval[1] < 0.0, "{loss:?}");
        assert_eq!((loss.float, loss.quantized), (1.0, 0.9));
    }

    #[test]
    fn perplexity_has_the_interval_of_a_paired_t_test() {
        let result = paired_perplexity(&[[0.0, 0.1], [0.0, 0.2], [0.0, 0.3]]).unwrap();
        assert!((result.p_value - 0.07418).abs() < 1e-4, "{result:?}");
        assert!((result.interval[1] - 0.44841f64.exp_m1()).abs() < 1e-3, "{result:?}");
    }
}
