//! Scores against labels, and whether the two models' scores differ by more than chance.

use std::collections::BTreeMap;

use statrs::distribution::{Beta, Binomial, ContinuousCDF, DiscreteCDF, Normal, StudentsT};

use super::classes::Classes;
use super::format::{Accuracy, LanguageReport, Metric};
use super::language::Predictions;
use super::outputs::{argmax, log_sum_exp};
use crate::error::{Result, bail};
use crate::ir::Tensor;

const SIGNIFICANCE: f64 = 0.05;

/// Each pair holds the float model's figure, then the quantized one's.
#[derive(Clone, Debug, Default)]
pub struct Scores {
    answers: Vec<Answer>,
    sequences: Vec<Sequence>,
    predictions: Predictions,
    classes: usize,
}

/// One labelled row of a classifier.
#[derive(Clone, Copy, Debug)]
struct Answer {
    label: usize,
    /// The float model's.
    prediction: usize,
    /// How many classes come before the right one.
    ranks: [usize; 2],
}

/// One row of a language model's batch.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sequence {
    /// How many positions have a label.
    pub tokens: f64,
    /// The negative log-likelihood, summed over them.
    pub losses: [f64; 2],
}

impl Scores {
    /// Logits of rank 3 are a language model's. There is one label for each row of the logits, and a
    /// negative one marks a row that does not count.
    pub fn of(logits: [&Tensor; 2], labels: &[i64]) -> Result<Self> {
        let classes = logits[0].shape().last().copied().unwrap_or(1);
        if let Some(label) = labels.iter().find(|&&label| label >= classes as i64) {
            bail!("label {label} is no class of a first output of {}", logits[0].ty());
        }
        let mut scores = Self { classes, ..Self::default() };
        let length = if let [batch, length, _] = *logits[0].shape() {
            scores.sequences = vec![Sequence::default(); batch];
            Some(length)
        } else {
            None
        };

        let logits = as_logits(logits);
        let data = logits.each_ref().map(Tensor::to_f32);
        for (index, &label) in labels.iter().enumerate() {
            let Ok(label) = usize::try_from(label) else { continue };
            let rows = data.each_ref().map(|all| &all[index * classes..][..classes]);
            if let Some(length) = length {
                scores.sequences[index / length].add_token(rows, label);
                scores.predictions.add(rows);
            } else {
                let ranks = rows.map(|row| rank_of(row, label));
                scores.answers.push(Answer { label, prediction: argmax(rows[0]), ranks });
            }
        }
        scores.sequences.retain(|sequence| sequence.tokens > 0.0);
        Ok(scores)
    }

    /// Adds one call of a run, whose `logits` are for all its tokens or for the last ones. `next_tokens`
    /// has a row for each sequence. Logits that do not fit them are some other output, and count for nothing.
    pub fn continue_sequences(&mut self, logits: [&Tensor; 2], next_tokens: &[Vec<i64>]) {
        let classes = logits[0].shape().last().copied().unwrap_or(1).max(1);
        let scored = logits[0].len() / classes / next_tokens.len().max(1);
        let fits = |row: &Vec<i64>| scored <= row.len() && row.iter().all(|&label| label < classes as i64);
        if scored == 0 || !logits[0].scalar().is_float() || !next_tokens.iter().all(fits) {
            return;
        }
        self.classes = classes;
        self.sequences.resize(next_tokens.len().max(self.sequences.len()), Sequence::default());
        let logits = as_logits(logits);
        let data = logits.each_ref().map(Tensor::to_f32);
        for (number, labels) in next_tokens.iter().enumerate() {
            for (token, &label) in labels[labels.len() - scored..].iter().enumerate() {
                let Ok(label) = usize::try_from(label) else { continue };
                let rows = data.each_ref().map(|all| &all[(number * scored + token) * classes..][..classes]);
                self.sequences[number].add_token(rows, label);
                self.predictions.add(rows);
            }
        }
    }

    pub fn language(&self) -> Option<LanguageReport> {
        self.predictions.finish(&self.sequences)
    }

    pub fn merge(&mut self, other: Self) {
        self.predictions.merge(other.predictions);
        self.answers.extend(other.answers);
        self.sequences.extend(other.sequences);
        self.classes = self.classes.max(other.classes);
    }

    pub fn finish(&self) -> Vec<Accuracy> {
        let mut figures = Vec::new();
        if !self.answers.is_empty() {
            let is_at_chance = is_at_chance(&self.answers, self.classes);
            for (metric, top) in [(Metric::Top1, 1), (Metric::Top5, 5)] {
                if top < self.classes {
                    let hits: Vec<_> = self.answers.iter().map(|answer| answer.ranks.map(|rank| rank < top)).collect();
                    figures.push(Accuracy { is_at_chance, ..paired_proportions(metric, &hits) });
                }
            }
        }
        if !self.sequences.is_empty() {
            figures.push(paired_perplexity(&self.sequences, self.classes));
        }
        figures
    }
}

/// A model may end in its softmax.
fn as_logits(scores: [&Tensor; 2]) -> [Tensor; 2] {
    let classes = Classes::along_last_axis(scores[0]);
    scores.map(|scores| classes.logits(scores))
}

impl Sequence {
    fn add_token(&mut self, logits: [&[f32]; 2], label: usize) {
        self.tokens += 1.0;
        for (loss, row) in self.losses.iter_mut().zip(logits) {
            *loss += log_sum_exp(row) - f64::from(row[label]);
        }
    }
}

/// Ties go to the earlier class, as an argmax has it.
fn rank_of(row: &[f32], label: usize) -> usize {
    if row[label].is_nan() {
        return row.len();
    }
    let comes_before = |&(class, &score): &(usize, &f32)| score > row[label] || (score == row[label] && class < label);
    row.iter().enumerate().filter(comes_before).count()
}

/// Whether the float model might do as well on the same labels in a shuffled order.
fn is_at_chance(answers: &[Answer], classes: usize) -> bool {
    /// One in this many shuffles passes for real labels.
    const SHUFFLES: f64 = 1000.0;
    let total = answers.len() as f64;
    let (mut labelled, mut predicted) = (BTreeMap::new(), BTreeMap::new());
    for answer in answers {
        *labelled.entry(answer.label).or_insert(0.0) += 1.0 / total;
        *predicted.entry(answer.prediction).or_insert(0.0) += 1.0 / total;
    }
    // The expected agreement of Cohen's kappa. Labels of a single class cannot be shuffled.
    let shuffled: f64 = labelled.iter().map(|(class, share)| share * predicted.get(class).unwrap_or(&0.0)).sum();
    let chance = if labelled.len() > 1 { shuffled.min(1.0) } else { 1.0 / classes as f64 };

    let hits = answers.iter().filter(|answer| answer.ranks[0] == 0).count() as u64;
    let is_significant =
        hits > 0 && Binomial::new(chance, answers.len() as u64).is_ok_and(|luck| luck.sf(hits - 1) < 1.0 / SHUFFLES);
    // A handful of samples is never significant, however right they are.
    let is_halfway_to_perfect = hits as f64 / total >= chance.midpoint(1.0);
    !is_significant && !is_halfway_to_perfect
}

/// McNemar's exact test, and an interval that holds zero exactly when that test finds noise.
fn paired_proportions(metric: Metric, hits: &[[bool; 2]]) -> Accuracy {
    let count = |pair: [bool; 2]| hits.iter().filter(|&&hit| hit == pair).count() as u64;
    let (both, lost, gained) = (count([true, true]), count([true, false]), count([false, true]));
    let total = hits.len() as f64;
    let p_value = Binomial::new(0.5, lost + gained).map_or(1.0, |coin| (2.0 * coin.cdf(lost.min(gained))).min(1.0));

    // The exact interval shrinks to a point when no sample differs, and the other may contradict the test.
    let [exact, adjusted] =
        [exact_interval, agresti_min_interval].map(|method| method(lost as f64, gained as f64, total));
    Accuracy {
        metric,
        float: (both + lost) as f64 / total,
        quantized: (both + gained) as f64 / total,
        difference: (gained as f64 - lost as f64) / total,
        interval: [exact[0].min(adjusted[0]).max(-1.0), exact[1].max(adjusted[1]).min(1.0)],
        p_value,
        is_noise: p_value >= SIGNIFICANCE,
        is_at_chance: false,
        observations: hits.len(),
    }
}

/// Clopper and Pearson's interval for the share of gains among the changes, which inverts McNemar's test.
fn exact_interval(lost: f64, gained: f64, total: f64) -> [f64; 2] {
    // Without any success, the least share is zero.
    let least_share = |successes: f64, failures: f64| {
        Beta::new(successes, failures + 1.0).map_or(0.0, |beta| beta.inverse_cdf(SIGNIFICANCE / 2.0))
    };
    [least_share(gained, lost), 1.0 - least_share(lost, gained)]
        .map(|share| (2.0 * share - 1.0) * (lost + gained) / total)
}

/// Agresti and Min (2005): Wald's interval, after half an observation is added to each cell.
fn agresti_min_interval(lost: f64, gained: f64, total: f64) -> [f64; 2] {
    let (padded, net) = (total + 2.0, gained - lost);
    let deviation = (lost + gained + 1.0 - net * net / padded).sqrt() / padded;
    let reach = Normal::standard().inverse_cdf(1.0 - SIGNIFICANCE / 2.0) * deviation;
    [net / padded - reach, net / padded + reach]
}

/// Perplexity over all tokens. The tokens of a sequence depend on each other, so the t-test takes each
/// sequence as one observation of a ratio. For equal lengths that is the paired t-test.
fn paired_perplexity(sequences: &[Sequence], vocabulary: usize) -> Accuracy {
    /// Guessing among all tokens alike gives the size of the vocabulary, give or take some luck.
    const NEAR_GUESSING: f64 = 0.9;
    let (count, tokens) = (sequences.len() as f64, sequences.iter().map(|sequence| sequence.tokens).sum::<f64>());
    let mean_loss = |model: usize| sequences.iter().map(|sequence| sequence.losses[model]).sum::<f64>() / tokens;
    let (float, quantized) = (mean_loss(0).exp(), mean_loss(1).exp());

    let change = mean_loss(1) - mean_loss(0);
    let residual = |sequence: &Sequence| sequence.losses[1] - sequence.losses[0] - change * sequence.tokens;
    let squares: f64 = sequences.iter().map(|sequence| residual(sequence).powi(2)).sum();
    let deviation = (squares * count / (count - 1.0)).sqrt() / tokens;
    let (reach, p_value) = match StudentsT::new(0.0, 1.0, count - 1.0) {
        Ok(t) if deviation > 0.0 => {
            (t.inverse_cdf(1.0 - SIGNIFICANCE / 2.0) * deviation, 2.0 * t.cdf(-change.abs() / deviation))
        }
        Ok(_) if deviation == 0.0 => (0.0, f64::from(change == 0.0)),
        // One sequence says nothing about the next.
        _ => (f64::INFINITY, 1.0),
    };
    Accuracy {
        metric: Metric::Perplexity,
        float,
        quantized,
        difference: quantized - float,
        interval: [change - reach, change + reach].map(|loss| float * loss.exp_m1()),
        p_value,
        is_noise: p_value >= SIGNIFICANCE,
        is_at_chance: float >= NEAR_GUESSING * vocabulary as f64,
        observations: sequences.len(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn top_1(lost: usize, gained: usize, total: usize) -> Accuracy {
        let hits = [vec![[true, false]; lost], vec![[false, true]; gained], vec![[true, true]; total - lost - gained]];
        paired_proportions(Metric::Top1, &hits.concat())
    }

    #[test]
    fn mcnemar_tells_noise_from_loss() {
        let noise = top_1(3, 1, 100);
        assert!((noise.p_value - 0.625).abs() < 1e-9 && noise.is_noise, "{noise:?}");
        let loss = top_1(10, 0, 100);
        assert!((loss.p_value - 2.0 / 1024.0).abs() < 1e-9 && !loss.is_noise, "{loss:?}");
        assert_eq!((loss.float, loss.quantized), (1.0, 0.9));
    }

    #[test]
    fn an_interval_holds_zero_exactly_when_the_change_is_noise() {
        for lost in 0..40 {
            for gained in 0..40 {
                for total in [lost + gained + 1, 100, 400] {
                    let score = top_1(lost, gained, total);
                    let [low, high] = score.interval;
                    assert_eq!(low < 0.0 && 0.0 < high, score.is_noise, "{lost} {gained} {total}: {score:?}");
                    assert!((low..=high).contains(&score.difference), "{score:?}");
                }
            }
        }
    }

    #[test]
    fn perplexity_has_the_interval_of_a_paired_t_test() {
        let sequences = [0.1, 0.2, 0.3].map(|loss| Sequence { tokens: 4.0, losses: [0.0, 4.0 * loss] });
        let result = paired_perplexity(&sequences, 10);
        assert!((result.p_value - 0.07418).abs() < 1e-4, "{result:?}");
        assert!((result.interval[1] - 0.44841f64.exp_m1()).abs() < 1e-3, "{result:?}");
    }

    #[test]
    fn chance_allows_for_uneven_classes_and_for_few_samples() {
        let is_chance = |counts: &[(usize, usize, usize)]| {
            let answer = |label, prediction| Answer { label, prediction, ranks: [usize::from(label != prediction); 2] };
            let answers = counts.iter().flat_map(|&(label, prediction, count)| vec![answer(label, prediction); count]);
            is_at_chance(&answers.collect::<Vec<_>>(), 2)
        };
        assert!(is_chance(&[(0, 0, 81), (0, 1, 9), (1, 0, 9), (1, 1, 1)]));
        assert!(is_chance(&[(0, 1, 50), (1, 0, 50)]));
        assert!(!is_chance(&[(0, 0, 300), (0, 1, 200), (1, 0, 200), (1, 1, 300)]));
        assert!(!is_chance(&[(0, 0, 2), (1, 1, 2)]));
        assert!(!is_chance(&[(0, 0, 95), (0, 1, 5)]));
    }
}
