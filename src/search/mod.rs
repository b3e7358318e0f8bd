//! Automatic mixed precision: raises the cheapest units from the preset until a goal holds.
//!
//! The model is quantized once per rung of a ladder of presets. Any mix of rungs can then be tried
//! by putting single units into the float model, and only the chosen mix is quantized for real.

mod bench;
mod goal;
mod groups;
mod ladder;
mod moves;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use goal::Goal;

use crate::dataset::Dataset;
use crate::error::{Result, error};
use crate::pipeline::{Evidence, Job, Network, Outcome};
use crate::recipe::Decision;
use crate::report::{self, CurvePoint, Report, SearchReport, sqnr_of};
use crate::spec::{Effort, Flags, Settings, Spec};
use crate::wording::count;
use bench::Bench;
use ladder::Ladder;
use moves::Path;

/// How often a miss on the confirming samples leads to another try. The last raises every unit.
const MOST_TRIES: usize = 4;

pub struct Finding {
    pub is_met: bool,
    pub verdict: String,
    pub report: SearchReport,
}

/// The samples, by what they are used for.
struct Split {
    /// What the rungs are fitted on.
    fitting: Option<Dataset>,
    searching: Dataset,
    confirming: Dataset,
    /// The delivered model is fitted on all calibration samples, these among them.
    confirms_on_calibration: bool,
}

impl Split {
    fn new(goal: Goal, calibration: Option<&Dataset>, evaluation: Option<&Dataset>) -> Result<Self> {
        const MOST_SEARCHING: [usize; 2] = [24, 192];
        let every = |all: &Dataset, period: usize, wanted: fn(usize) -> bool| {
            Some(all.subset((0..all.len()).filter(|number| wanted(number % period))))
                .filter(|_| all.len() >= 2 * period)
                .unwrap_or_else(|| all.clone())
        };
        let halves = |all: &Dataset| [every(all, 2, |place| place == 0), every(all, 2, |place| place == 1)];
        let needs_labels = matches!(goal, Goal::Drop(_));
        let pool =
            goal.check_samples(if needs_labels { evaluation.or(calibration) } else { calibration.or(evaluation) })?;
        let (fitting, [searching, confirming]) = match (calibration, evaluation) {
            (Some(_), Some(evaluation)) if !needs_labels => {
                (Some(every(pool, 4, |place| place != 3)), [every(pool, 4, |place| place == 3), evaluation.clone()])
            }
            (Some(_), None) => (Some(every(pool, 3, |place| place != 2)), halves(&every(pool, 3, |place| place == 2))),
            _ => (calibration.cloned(), halves(pool)),
        };
        Ok(Self {
            fitting,
            searching: searching.spread(MOST_SEARCHING[usize::from(needs_labels)]),
            confirming,
            confirms_on_calibration: evaluation.is_none(),
        })
    }
}

pub fn search(
    job: &Job,
    network: Network,
    spec: &Spec,
    flags: &Flags,
    goal: Goal,
    evaluation: Option<&Dataset>,
) -> Result<(Outcome, Finding)> {
    let split = Split::new(goal, job.evidence.samples, evaluation)?;
    let ladder = Ladder::new(spec, flags, &network.units, goal, job.output)?;
    let calibration =
        job.evidence.samples.filter(|_| job.evidence.statistics.is_none() && ladder.quantizes_activations());
    let statistics = calibration.map(|samples| network.clone().calibrate(samples, job.progress)).transpose()?;
    let job = Job {
        evidence: Evidence { statistics: statistics.as_ref().or(job.evidence.statistics), ..job.evidence },
        ..*job
    };

    let float = network.clone().fully_folded()?;
    let trial = Job { evidence: Evidence { samples: split.fitting.as_ref(), ..job.evidence }, ..job };
    let mut bench = Bench::new(&float)?;
    for (rung, settings) in ladder.rungs.iter().enumerate() {
        // The upper rungs add too little noise for their fitting to matter.
        let effort = if rung < 2 { settings.effort } else { Some(Effort::Quick) };
        let is_float =
            settings.units.iter().zip(&ladder.pinned).all(|(setting, &is_pinned)| is_pinned || setting.is_float());
        let outcome = (rung == 0 || !is_float)
            .then(|| trial.quantize(float.clone(), Settings { effort, ..settings.clone() }))
            .transpose()?;
        if outcome
            .iter()
            .flat_map(|outcome| &outcome.recipe.decisions)
            .any(|decision| matches!(decision, Decision::Kept))
        {
            return Err(error!("the search cannot raise units that the input has quantized already")
                .help("start from the float model"));
        }
        bench.add_rung(&float, outcome.as_ref().map(|outcome| &outcome.neutral))?;
    }
    let mut path = Path::new(&float.units, &ladder, &bench.effects(&ladder, &split.searching, job.progress)?, goal);

    let mut curve: Vec<_> =
        (0..=path.len()).map(|length| point(&path, length, sqnr_of(path.predicted_noise(length)), false)).collect();
    let mut length = path.len();
    let deliver = |job: &Job, rungs: &[usize], samples: &Dataset| -> Result<(Outcome, Report)> {
        let outcome = job.quantize(network.clone(), ladder.settings(rungs))?;
        let (delivered, _) = outcome.lowered(job.output)?;
        let report = report::compare(&outcome.float.model, &delivered, Some(samples), job.progress)?;
        Ok((outcome, report))
    };
    let mut shortest = |path: &Path, mut doubtful: Range<usize>| -> Result<usize> {
        while !doubtful.is_empty() {
            let middle = doubtful.start.midpoint(doubtful.end);
            let report = match bench.sees_every_unit() {
                true => bench.try_mix(&path.rungs(middle), &split.searching, job.progress)?,
                false => deliver(&trial, &path.rungs(middle), &split.searching)?.1,
            };
            curve.push(point(path, middle, report.sqnr_db(), true));
            doubtful = if goal.holds_with_margin(&report) { doubtful.start..middle } else { middle + 1..doubtful.end };
        }
        Ok(doubtful.end)
    };
    if !matches!(goal, Goal::Bits(_)) {
        length = shortest(&path, 0..length)?;
        // The last move may overshoot, and so make some before it needless.
        if length > 1 && length < path.len() && bench.sees_every_unit() {
            path.sort_by_gain(length);
            length = shortest(&path, 1..length)?;
        }
    }

    let confirm = |rungs: &[usize]| -> Result<(Outcome, Report)> {
        let (outcome, real) = deliver(&job, rungs, &split.confirming)?;
        let unseen =
            split.confirms_on_calibration.then(|| bench.try_mix(rungs, &split.confirming, job.progress)).transpose()?;
        Ok((outcome, unseen.filter(|unseen| unseen.sqnr_db() < real.sqnr_db()).unwrap_or(real)))
    };
    let mut tries = 1;
    loop {
        let (outcome, report) = confirm(&path.rungs(length))?;
        let (is_met, verdict) = goal.judge_mix(&report, path.average_bits(length));
        curve.push(point(&path, length, report.sqnr_db(), true));
        if is_met || length == path.len() {
            let verdict = format!("{verdict}; {} raised", count(path.raised_units(length), "unit"));
            return Ok((
                outcome,
                Finding {
                    is_met,
                    verdict,
                    report: SearchReport { goal: goal.to_string(), chosen: curve.len() - 1, curve },
                },
            ));
        }
        tries += 1;
        length = if tries == MOST_TRIES { path.len() } else { path.gaining(length, goal.shortfall_db(&report)) };
    }
}

fn point(path: &Path, length: usize, sqnr_db: f64, is_measured: bool) -> CurvePoint {
    CurvePoint {
        raised_units: path.raised_units(length),
        weight_bytes: path.bytes(length) as u64,
        sqnr_db,
        is_measured,
    }
}
