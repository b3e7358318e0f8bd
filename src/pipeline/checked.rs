//! Checks refinement on the whole network. Its steps are judged at each unit's output, and the results may disagree.
//!
//! The refined model is compared with that of `--effort quick` on a few samples. If it is not clearly better, the two
//! are compared on more samples, and the quick one is kept if that is clearly better.

use std::collections::BTreeSet;

use super::{Draft, Job, Variant};
use crate::data::Dataset;
use crate::error::Result;
use crate::flag::EFFORT_QUICK;
use crate::model::units::Unit;
use crate::options::spec::Effort;
use crate::report;

/// A smaller difference may be chance.
const LEAST_GAIN_DB: f64 = 0.3;
const LEAST_KL_RATIO: f64 = 1.2;

/// What one pass of each comparison may cost, and the fewest and the most samples that it takes. The first has only to
/// show a gain that is usually several decibels, which the few numbers of a small result can hide by chance.
const LOOKS: [(f64, [usize; 2]); 3] = [(3e10, [2, 32]), (1e11, [2, 32]), (5e11, [8, 128])];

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
        let mut quick = self.variant(draft, draft.quick.clone(), Effort::Quick, self.refinements)?;
        let flops = draft.float.units.iter().map(Unit::flops).sum::<f64>();
        let scores_on = |count: usize| -> Result<_> {
            let samples = samples.spread(count);
            Ok([self.score(draft, &refined, &samples)?, self.score(draft, &quick, &samples)?])
        };
        let [first, second, last] =
            LOOKS.map(|(most_flops, [fewest, most])| ((most_flops / flops) as usize).clamp(fewest, most));
        for count in BTreeSet::from([first, second]) {
            let [of_refined, of_quick] = scores_on(count)?;
            if of_refined.sqnr_db >= of_quick.sqnr_db + LEAST_GAIN_DB || of_refined.kl * LEAST_KL_RATIO < of_quick.kl {
                return Ok(refined);
            }
        }
        let [of_refined, of_quick] = scores_on(last)?;
        if !of_quick.beats(of_refined) {
            return Ok(refined);
        }
        let gain = of_quick.sqnr_db - of_refined.sqnr_db;
        quick.recipe.notes.push(format!(
            "the result is that of {EFFORT_QUICK}, with which the whole network keeps {gain:.1} dB more"
        ));
        Ok(quick)
    }

    fn score(&self, draft: &Draft, variant: &Variant, samples: &Dataset) -> Result<Score> {
        let report = report::compare(&draft.float.model, &variant.neutral, Some(samples), self.progress)?;
        Ok(Score { sqnr_db: report.sqnr_db(), kl: report.scored_outputs().filter_map(|output| output.kl).sum() })
    }
}
