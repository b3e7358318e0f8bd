//! What the user asks of the result, and whether a report shows it.

use std::fmt;

use crate::dataset::Dataset;
use crate::error::{Result, error};
use crate::report::{Accuracy, Metric, Report};
use crate::wording::{count, decibels};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    /// In decibels, at every float output.
    Sqnr(f64),
    /// Points of top-1, or of perplexity.
    Drop(f64),
    /// Per weight, scales included.
    Bits(f64),
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqnr(target) => write!(f, "an SQNR of at least {target} dB"),
            Self::Drop(points) => write!(f, "a drop of at most {points} points"),
            Self::Bits(bits) => write!(f, "at most {bits} bits per weight"),
        }
    }
}

/// The loss in points, and the ends of its confidence interval.
fn drop_of(score: &Accuracy) -> [f64; 3] {
    let [low, high] = score.interval;
    match score.metric {
        Metric::Perplexity => [score.difference, low, high],
        Metric::Top1 | Metric::Top5 => [score.difference, high, low].map(|change| 0.0 - 100.0 * change),
    }
}

impl Goal {
    pub fn check_samples(self, samples: Option<&Dataset>) -> Result<&Dataset> {
        match samples {
            None => Err(error!("finding {self} needs samples").help("pass --calib PATH")),
            Some(samples) if matches!(self, Self::Drop(_)) && !samples.has_labels() => {
                Err(error!("--max-drop needs labels").help("pass --eval PATH and --labels FILE, or use --target-sqnr"))
            }
            Some(samples) => Ok(samples),
        }
    }

    /// Whether a mix is worth confirming. Other samples will not give quite the same figures.
    pub(super) fn holds_with_margin(self, report: &Report) -> bool {
        const MARGIN_DB: f64 = 0.15;
        match (self, report.accuracy.first()) {
            (Self::Sqnr(target), _) => report.sqnr_db() >= target + MARGIN_DB,
            // Luck can hide a drop. About half of the answers that change become wrong.
            (Self::Drop(limit), Some(score)) => {
                let changed =
                    if score.metric == Metric::Perplexity { 0.0 } else { 100.0 * (1.0 - report.outputs[0].agreement) };
                drop_of(score)[0].max(changed / 2.0) <= limit
            }
            (Self::Drop(_) | Self::Bits(_), _) => false,
        }
    }

    /// How much less noise to aim for after a miss.
    pub(super) fn shortfall_db(self, report: &Report) -> f64 {
        if let Self::Sqnr(target) = self { target - report.sqnr_db() + 0.3 } else { 4.0 }
    }

    /// As [`Self::judge`], for a mix of `average_bits` per weight.
    pub(super) fn judge_mix(self, report: &Report, average_bits: f64) -> (bool, String) {
        let Self::Bits(most) = self else { return self.judge(report) };
        let (kept, samples) = (decibels(report.sqnr_db()), count(report.samples, "sample"));
        self.verdict(average_bits <= most, &format!("the mix has {average_bits:.2}, and {kept} on {samples}"))
    }

    fn verdict(self, is_met: bool, finding: &str) -> (bool, String) {
        (is_met, format!("Target {}: {self}; {finding}", if is_met { "met" } else { "missed" }))
    }

    /// Whether the goal holds, and a sentence that says so. A budget of bits says nothing of a report.
    pub fn judge(self, report: &Report) -> (bool, String) {
        let verdict = |is_met: bool, finding: String| self.verdict(is_met, &finding);
        let samples = count(report.samples, "sample");
        match (self, report.accuracy.first()) {
            (Self::Sqnr(_) | Self::Bits(_), _) => {
                let is_missed =
                    matches!(self, Self::Sqnr(target) if report.sqnr_db() < target || report.sqnr_db().is_nan());
                verdict(!is_missed, format!("measured {} on {samples}", decibels(report.sqnr_db())))
            }
            (Self::Drop(limit), Some(score)) => {
                let [drop, least, most] = drop_of(score);
                let finding = format!("measured {drop:.2} on {samples} (95% interval {least:.2} to {most:.2})");
                if most <= limit || least > limit {
                    return verdict(drop <= limit, finding);
                }
                // An interval narrows with the square root of the samples.
                let needed = (report.samples as f64 * ((most - least) / 2.0 / (limit - drop)).powi(2))
                    .ceil()
                    .max(report.samples as f64 + 1.0);
                let remedy = if needed < 1e9 {
                    format!("about {needed} samples would settle it")
                } else {
                    "no number of samples is sure to settle it".into()
                };
                (drop <= limit, format!("Target inconclusive: {self}; {finding}; {remedy}"))
            }
            (Self::Drop(_), None) => verdict(false, "no sample has a label".into()),
        }
    }
}
