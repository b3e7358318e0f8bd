//! Checks refinement on the whole network. Its steps are judged at each unit's output, and the results may disagree.
//!
//! The refined model always meets the quick one. Where it is not clearly ahead, or where that takes no time, it also
//! meets itself with each step left out, and under `high` the standard one.

use strum::VariantArray;

use super::{Draft, Job, Variant};
use crate::choice::Choice;
use crate::data::Dataset;
use crate::error::Result;
use crate::model::units::Unit;
use crate::options::spec::Effort;
use crate::refine::{Refinement, Refinements};
use crate::report;

/// A smaller difference may be chance.
const LEAST_GAIN_DB: f64 = 0.3;
const LEAST_KL_RATIO: f64 = 1.2;

/// What one pass of the first comparison may cost. It has only to show a gain that is usually several decibels.
const FIRST_LOOK_FLOPS: f64 = 3e10;
const FIRST_LOOK_SAMPLES: [usize; 2] = [2, 32];

/// The same for the comparison with each rival.
const RIVAL_FLOPS: f64 = 5e11;
const RIVAL_SAMPLES: [usize; 2] = [8, 128];

/// A model whose samples take no more than this is refined in a fraction of a second.
const NEGLIGIBLE_FLOPS: f64 = 1e9;

#[derive(Clone, Copy)]
struct Score {
    sqnr_db: f64,
    kl: f64,
}

impl Score {
    /// In both measures, since either can mislead: not all results are scores, and noise that is common to
    /// all scores does no harm.
    fn beats(self, other: Self) -> bool {
        self.sqnr_db >= other.sqnr_db + LEAST_GAIN_DB && self.kl <= other.kl
    }
}

impl Job<'_> {
    pub(super) fn checked(&self, draft: &Draft, samples: &Dataset) -> Result<Variant> {
        let refined = self.variant(draft, draft.quick.clone(), draft.effort, self.refinements)?;
        let flops = draft.float.units.iter().map(Unit::flops).sum::<f64>();
        let within =
            |budget: f64, [fewest, most]: [usize; 2]| samples.spread(((budget / flops) as usize).clamp(fewest, most));
        let (few, many) = (within(FIRST_LOOK_FLOPS, FIRST_LOOK_SAMPLES), within(RIVAL_FLOPS, RIVAL_SAMPLES));
        if flops * many.len() as f64 > NEGLIGIBLE_FLOPS {
            let quick = self.variant(draft, draft.quick.clone(), Effort::Quick, self.refinements)?;
            let [quick, own] = [self.score(draft, &quick, &few)?, self.score(draft, &refined, &few)?];
            if own.sqnr_db >= quick.sqnr_db + LEAST_GAIN_DB || own.kl * LEAST_KL_RATIO < quick.kl {
                return Ok(refined);
            }
        }
        // A journal holds the fits of one variant.
        Job { journal: None, ..*self }.best_of_rivals(draft, refined, &many)
    }

    fn best_of_rivals(&self, draft: &Draft, refined: Variant, samples: &Dataset) -> Result<Variant> {
        let own = self.score(draft, &refined, samples)?;
        let (mut best, mut best_db) = (refined, own.sqnr_db);
        for (flags, effort, steps) in self.rivals(draft) {
            let mut rival = self.variant(draft, draft.quick.clone(), effort, steps)?;
            let score = self.score(draft, &rival, samples)?;
            if score.beats(own) && score.sqnr_db > best_db {
                let gain = score.sqnr_db - own.sqnr_db;
                rival
                    .recipe
                    .notes
                    .push(format!("refined as by {flags}, with which the whole network keeps {gain:.1} dB more"));
                (best, best_db) = (rival, score.sqnr_db);
            }
        }
        Ok(best)
    }

    /// Each with the flags that would ask for it.
    fn rivals(&self, draft: &Draft) -> Vec<(String, Effort, Refinements)> {
        let mut rivals = Vec::new();
        for &effort in Effort::VARIANTS.iter().filter(|&&effort| effort < draft.effort) {
            rivals.push((format!("--effort {}", effort.name()), effort, self.refinements));
        }
        let has_ranges = draft.settings.units.iter().any(|own| own.activations.is_some() && !own.is_dynamic());
        for &step in Refinement::VARIANTS {
            let applies = match step {
                Refinement::Polish => draft.effort == Effort::High,
                Refinement::Ranges => has_ranges && draft.quick.between.is_none(),
                Refinement::Smoothing => draft.quick.between.is_none(),
                Refinement::Rounding | Refinement::Bias | Refinement::Spread => true,
            };
            if applies && self.refinements.has(step) {
                rivals.push((format!("--without {}", step.name()), draft.effort, self.refinements.without(&[step])));
            }
        }
        rivals
    }

    fn score(&self, draft: &Draft, variant: &Variant, samples: &Dataset) -> Result<Score> {
        let report = report::compare(&draft.float.model, &variant.neutral, Some(samples), self.progress)?;
        Ok(Score { sqnr_db: report.sqnr_db(), kl: report.scored_outputs().filter_map(|output| output.kl).sum() })
    }
}
