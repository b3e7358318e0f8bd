//! What the user asks of the result, and whether a report shows it.

use std::fmt;

use crate::data::Dataset;
use crate::error::{Result, error};
use crate::flag::{CALIB, EVAL, LABELS, MAX_DROP, TARGET_SQNR};
use crate::report::{Accuracy, Metric, Report};
use crate::wording::{bytes, count, decibels};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    /// In decibels, at every float output.
    Sqnr(f64),
    /// Points of top-1, or of perplexity.
    Drop(f64),
    Size(Size),
}

/// A limit on the weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    /// Per weight, scales included.
    Bits(f64),
    /// Of the file that holds the weights.
    Bytes(u64),
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqnr(target) => write!(f, "an SQNR of at least {target} dB"),
            Self::Drop(points) => write!(f, "a drop of at most {points} points"),
            Self::Size(Size::Bits(bits)) => write!(f, "at most {bits} bits per weight"),
            Self::Size(Size::Bytes(most)) => write!(f, "weights of at most {}", bytes(*most)),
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
        let Some(samples) = samples else {
            return Err(error!("finding {self} needs samples").help(format!("pass {CALIB} PATH")));
        };
        if !matches!(self, Self::Drop(_)) || samples.has_labels() {
            return Ok(samples);
        }
        match samples.why_labels_were_dropped() {
            Some(reason) => {
                Err(reason.clone().note(format!("{MAX_DROP} needs labels, and those of the samples do not fit")))
            }
            None => Err(error!("{MAX_DROP} needs labels")
                .help(format!("pass {EVAL} PATH and {LABELS} FILE, or use {TARGET_SQNR}"))),
        }
    }

    /// Those that [`Self::check_baseline`] needs. A size is met or missed whatever the samples show.
    pub fn baseline_samples(self, judged: &Dataset) -> Dataset {
        if matches!(self, Self::Size(_)) { judged.spread(2) } else { judged.clone() }
    }

    /// Refuses samples and labels on which the float model itself fails, as `report` shows. On those,
    /// any model would meet the goal.
    pub fn check_baseline(self, report: &Report) -> Result<()> {
        if let Some(sample) = &report.nan_sample {
            let error = error!("the float model gives a NaN on this sample, so it cannot show {self}");
            return Err(error.in_file(sample).help("remove or repair this sample"));
        }
        if !matches!(self, Self::Drop(_)) {
            return Ok(());
        }
        let Some(score) = report.accuracy.first() else {
            let error = error!("{MAX_DROP} needs labels, and no sample has one that counts");
            return Err(report.notes.iter().fold(error, |error, note| error.note(note)));
        };
        if score.is_at_chance {
            let (title, float) = (score.title(), score.spell(score.float));
            return Err(error!(
                "the float model's {title} is {float}, no better than chance, so the labels cannot show a drop"
            )
            .help(format!(
                "check the labels' order and numbering, and how the samples are prepared; or use {TARGET_SQNR}"
            )));
        }
        Ok(())
    }

    /// Whether a mix is worth confirming. Other samples will not give quite the same figures.
    pub(super) fn holds_with_margin(self, report: &Report) -> bool {
        const MARGIN_DB: f64 = 0.15;
        match (self, report.accuracy.first()) {
            _ if !report.lost_parts().is_empty() => false,
            (Self::Sqnr(target), _) => report.sqnr_db() >= target + MARGIN_DB,
            (Self::Drop(limit), Some(score)) if score.metric == Metric::Perplexity => drop_of(score)[0] <= limit,
            // Luck can hide a drop. About half of the answers that change become wrong.
            (Self::Drop(limit), Some(score)) => {
                let changed = 100.0 * (1.0 - report.outputs[0].agreement.unwrap_or(1.0));
                drop_of(score)[0].max(changed / 2.0) <= limit
            }
            (Self::Drop(_) | Self::Size(_), _) => false,
        }
    }

    /// How much less noise to aim for after a miss.
    pub(super) fn shortfall_db(self, report: &Report) -> f64 {
        match self {
            Self::Sqnr(target) if report.sqnr_db() < target => target - report.sqnr_db() + 0.3,
            _ => 4.0,
        }
    }

    pub(super) fn verdict(self, is_met: bool, finding: &str) -> (bool, String) {
        (is_met, format!("Target {}: {self}; {finding}", if is_met { "met" } else { "missed" }))
    }

    /// Whether the goal holds, and a sentence that says so. A size says nothing of a report.
    pub fn judge(self, report: &Report) -> (bool, String) {
        let measured = format!("measured {} on {}", decibels(report.sqnr_db()), count(report.samples, "sample"));
        let lost_parts = report.lost_parts();
        match (self, report.accuracy.first()) {
            (Self::Size(_), _) => self.verdict(true, &measured),
            _ if !lost_parts.is_empty() => self.verdict(false, &format!("{measured}, but in {}", lost_parts[0])),
            (Self::Sqnr(target), _) => self.verdict(report.sqnr_db() >= target, &measured),
            (Self::Drop(limit), Some(score)) => self.judge_drop(limit, score, report.samples),
            (Self::Drop(_), None) => self.verdict(false, "no sample has a label"),
        }
    }

    fn judge_drop(self, limit: f64, score: &Accuracy, samples: usize) -> (bool, String) {
        let [drop, least, most] = drop_of(score);
        let finding =
            format!("measured {drop:.2} on {} (95% interval {least:.2} to {most:.2})", count(samples, "sample"));
        if most <= limit || least > limit || drop.is_nan() {
            return self.verdict(drop <= limit, &finding);
        }
        // An interval narrows with the square root of the samples.
        let too_wide_by = (most - least) / 2.0 / (limit - drop);
        let needed = (samples as f64 * too_wide_by.powi(2)).ceil().max(samples as f64 + 1.0);
        let remedy = if needed < 1e9 {
            format!("about {needed} samples would settle it")
        } else {
            "no number of samples is sure to settle it".into()
        };
        (drop <= limit, format!("Target inconclusive: {self}; {finding}; {remedy}"))
    }
}
