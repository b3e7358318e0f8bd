//! Divides the samples, so that no mix is judged on those that it was fitted on or chosen by.

use super::Goal;
use crate::data::Dataset;
use crate::error::Result;

/// A drop in accuracy takes many more samples to see than noise does.
const MOST_SEARCHING: usize = 24;
const MOST_SEARCHING_WITH_LABELS: usize = 192;

pub struct Split {
    /// What the rungs are fitted on.
    pub fitting: Option<Dataset>,
    pub searching: Dataset,
    pub confirming: Dataset,
    /// The delivered model is fitted on all calibration samples, these among them.
    pub confirms_on_calibration: bool,
}

impl Split {
    pub fn new(goal: Goal, calibration: Option<&Dataset>, evaluation: Option<&Dataset>) -> Result<Self> {
        let needs_labels = matches!(goal, Goal::Drop(_));
        let pool =
            goal.check_samples(if needs_labels { evaluation.or(calibration) } else { calibration.or(evaluation) })?;
        let (fitting, [searching, confirming]) = match (calibration, evaluation) {
            (Some(_), Some(evaluation)) if !needs_labels => {
                let [fitting, searching] = hold_out(pool, 4);
                (Some(fitting), [searching, evaluation.clone()])
            }
            (Some(_), None) => {
                let [fitting, others] = hold_out(pool, 3);
                (Some(fitting), hold_out(&others, 2))
            }
            _ => (calibration.cloned(), hold_out(pool, 2)),
        };
        Ok(Self {
            fitting,
            searching: searching.spread(if needs_labels { MOST_SEARCHING_WITH_LABELS } else { MOST_SEARCHING }),
            confirming,
            confirms_on_calibration: evaluation.is_none(),
        })
    }
}

/// The others, and the last of every `period` samples. A set that is too small to divide is both.
fn hold_out(all: &Dataset, period: usize) -> [Dataset; 2] {
    if all.len() < 2 * period {
        return [all.clone(), all.clone()];
    }
    let (held_out, others): (Vec<_>, Vec<_>) = (0..all.len()).partition(|number| number % period == period - 1);
    [all.subset(others), all.subset(held_out)]
}
